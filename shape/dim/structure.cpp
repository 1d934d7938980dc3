// Looking inside a Dim, for those who have to explain or to rebuild it.
#include <algorithm>

#include "graph/core/fault.h"
#include "shape/dim/polynomial.h"
#include "shape/dim/work_limit.h"

namespace onnxrun {
namespace {

using Sizes = std::map<std::string, int64_t>;

std::optional<int64_t> evaluate(const Atom& atom, const Sizes& sizes) {
  if (atom.kind == Atom::Kind::symbol) {
    const auto found = sizes.find(atom.name);
    return found == sizes.end() ? std::nullopt : std::optional(found->second);
  }
  std::optional<int64_t> value = evaluate(atom.operands[0], sizes);
  for (size_t i = 1; value && i < atom.operands.size(); ++i) {
    const auto next = evaluate(atom.operands[i], sizes);
    if (!next || (atom.kind == Atom::Kind::floor_div && *next <= 0)) return std::nullopt;
    value = combine(atom.kind, *value, *next).number();
  }
  return value;
}

}  // namespace

std::optional<Operation> decompose(const Dim& dim) {
  if (dim.is_number() || dim.is_symbol()) return std::nullopt;
  const Terms& terms = Polynomial::of(dim)->terms;
  Dims operands;
  if (terms.size() > 1) {
    for (const Term& term : terms) operands.push_back(from_term(term));
    return Operation{Operation::Kind::sum, operands};
  }
  const auto& [coefficient, factors] = terms[0];
  if (coefficient != 1 || factors.size() > 1) {
    for (const auto& factor : factors) operands.push_back(from_term({1, {factor}}));
    if (coefficient != 1) operands.emplace_back(coefficient);
    return Operation{Operation::Kind::product, operands};
  }
  switch (const Atom& atom = *factors[0]; atom.kind) {
    case Atom::Kind::floor_div: return Operation{Operation::Kind::floor_div, atom.operands};
    case Atom::Kind::min: return Operation{Operation::Kind::min, atom.operands};
    case Atom::Kind::max: return Operation{Operation::Kind::max, atom.operands};
    default: return Operation{Operation::Kind::broadcast, atom.operands};
  }
}

std::optional<int64_t> evaluate(const Dim& dim, const Sizes& sizes) {
  if (dim.is_number()) return dim.number();
  charge_work(1 + Polynomial::of(dim)->terms.size());
  int64_t total = 0;
  for (const Term& term : Polynomial::of(dim)->terms) {
    int64_t value = term.coefficient;
    for (const auto& atom : term.factors) {
      const auto factor = evaluate(*atom, sizes);
      if (!factor || __builtin_mul_overflow(value, *factor, &value)) return std::nullopt;
    }
    if (__builtin_add_overflow(total, value, &total)) return std::nullopt;
  }
  return total;
}

std::pair<Dim, Dim> cancel(const Dim& a, const Dim& b) {
  Terms terms;
  try {
    terms = Polynomial::terms_of(a - b);
  } catch (const Fault&) {
    return {a, b};  // Too far apart to subtract.
  }
  if (terms.empty()) return {0, 0};
  Factors positive = shared_factors(terms);
  std::erase_if(positive, [](const auto& atom) { return atom->bounds.low < 1; });
  const Dim difference = divide_terms(terms, content(terms), positive);
  Terms left = Polynomial::terms_of(difference);
  std::erase_if(left, [](const Term& term) { return term.coefficient < 0; });
  const Dim larger = Polynomial::sum(std::move(left));
  return {larger, larger - difference};
}

Dim constant_term(const Dim& dim) {
  const Terms terms = Polynomial::terms_of(dim);
  return !terms.empty() && terms.back().factors.empty() ? terms.back().coefficient : 0;
}

int64_t common_divisor(const Dim& dim) { return content(Polynomial::terms_of(dim)); }

std::optional<std::pair<Dim, Dim>> as_remainder(const Dim& dim) {
  for (const Term& term : Polynomial::terms_of(dim)) {
    const Atom* division = linear_atom(term, Atom::Kind::floor_div);
    if (division == nullptr || !division->operands[1].is_number()) continue;
    const Dim& x = division->operands[0];
    const Dim& d = division->operands[1];
    if (dim == floor_div(-term.coefficient, d) * mod(x, d)) return std::pair(x, d);
  }
  return std::nullopt;
}

}  // namespace onnxrun
