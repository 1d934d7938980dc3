// The canonical form, and the operations under which polynomials are closed.
#include "shape/dim/polynomial.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "graph/core/fault.h"
#include "shape/dim/work_limit.h"

namespace onnxrun {
namespace {

// Beyond this, a closed form would cost more than it tells.
constexpr size_t max_complexity = 256;
constexpr size_t work_per_sum = 4;
constexpr size_t work_per_term = 4;

[[noreturn]] void overflow() { throw Fault("has sizes that overflow 64 bits"); }

/// A monomial order, as long division needs: by degree, then factor by factor.
std::strong_ordering compare_factors(const Factors& a, const Factors& b) {
  if (a.size() != b.size()) return b.size() <=> a.size();
  return std::lexicographical_compare_three_way(
      a.begin(), a.end(), b.begin(), b.end(),
      [](const auto& x, const auto& y) { return compare_atoms(*x, *y); });
}

int64_t saturating_multiply(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  const auto infinite = [](int64_t x) { return x == INT64_MIN || x == INT64_MAX; };
  int64_t result = 0;
  if (!infinite(a) && !infinite(b) && !__builtin_mul_overflow(a, b, &result)) return result;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

Bounds multiply(Bounds a, Bounds b) {
  const auto [low, high] =
      std::minmax({saturating_multiply(a.low, b.low), saturating_multiply(a.low, b.high),
                   saturating_multiply(a.high, b.low), saturating_multiply(a.high, b.high)});
  return {low, high};
}

Bounds add(Bounds a, Bounds b) {
  const auto towards = [](int64_t x, int64_t y, int64_t infinity) {
    int64_t sum = 0;
    return x == infinity || y == infinity || __builtin_add_overflow(x, y, &sum) ? infinity : sum;
  };
  return {towards(a.low, b.low, INT64_MIN), towards(a.high, b.high, INT64_MAX)};
}

void summarize(Polynomial& polynomial) {
  polynomial.bounds = {0, 0};
  for (const Term& term : polynomial.terms) {
    Bounds bounds{term.coefficient, term.coefficient};
    polynomial.complexity += term.coefficient == 1 && !term.factors.empty() ? 0 : 1;
    for (const auto& atom : term.factors) {
      bounds = multiply(bounds, atom->bounds);
      polynomial.complexity += 1;
      polynomial.closed &= atom->kind != Atom::Kind::symbol || !atom->name.empty();
      for (const Dim& operand : atom->operands) {
        polynomial.complexity += operand.complexity();
        polynomial.closed &= operand.is_closed();
      }
    }
    polynomial.bounds = add(polynomial.bounds, bounds);
  }
}

void collect_symbols(const Dim& dim, Dims& found) {
  if (dim.is_number()) return;
  for (const Term& term : Polynomial::of(dim)->terms) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::symbol) found.push_back(from_term({1, {atom}}));
      for (const Dim& operand : atom->operands) collect_symbols(operand, found);
    }
  }
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) overflow();
  return result;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

std::strong_ordering compare_atoms(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.kind == Atom::Kind::symbol) return a.serial <=> b.serial;
  return std::lexicographical_compare_three_way(
      a.operands.begin(), a.operands.end(), b.operands.begin(), b.operands.end(),
      [](const Dim& x, const Dim& y) { return compare_forms(x, y); });
}

bool atom_before(const Factors::value_type& a, const Factors::value_type& b) {
  return compare_atoms(*a, *b) < 0;
}

std::strong_ordering compare_forms(const Dim& a, const Dim& b) {
  if (a.polynomial_ == b.polynomial_) return a.number_ <=> b.number_;
  if (a.is_number() != b.is_number()) return a.is_number() <=> b.is_number();
  const Terms& x = a.polynomial_->terms;
  const Terms& y = b.polynomial_->terms;
  return std::lexicographical_compare_three_way(
      x.begin(), x.end(), y.begin(), y.end(), [](const Term& s, const Term& t) {
        const auto order = compare_factors(s.factors, t.factors);
        return order != 0 ? order : s.coefficient <=> t.coefficient;
      });
}

Dim Polynomial::sum(Terms terms) {
  charge_work(work_per_sum + (work_per_term * terms.size()));
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    return compare_factors(a.factors, b.factors) < 0;
  });
  Polynomial polynomial;
  Terms& merged = polynomial.terms;
  for (Term& term : terms) {
    if (!merged.empty() && compare_factors(merged.back().factors, term.factors) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return 0;
  if (merged.front().factors.empty()) return merged.front().coefficient;
  if (std::ranges::count(merged, INT64_MIN, &Term::coefficient) > 0) return Dim::unknown({});

  summarize(polynomial);
  charge_work(polynomial.complexity);
  if (polynomial.complexity > max_complexity) return Dim::unknown(polynomial.bounds);
  Dim dim;
  dim.polynomial_ = std::make_shared<const Polynomial>(std::move(polynomial));
  return dim;
}

Terms Polynomial::terms_of(const Dim& dim) {
  if (!dim.is_number()) return dim.polynomial_->terms;
  return dim.number_ == 0 ? Terms{} : Terms{{dim.number_, {}}};
}

Dim from_term(Term term) { return Polynomial::sum({std::move(term)}); }

Dim from_atom(Atom atom) {
  if (atom.bounds.low == atom.bounds.high) return atom.bounds.low;
  return from_term({1, {std::make_shared<const Atom>(std::move(atom))}});
}

Dim combine(Atom::Kind kind, const Dim& a, const Dim& b) {
  switch (kind) {
    case Atom::Kind::floor_div: return floor_div(a, b);
    case Atom::Kind::min: return min(a, b);
    case Atom::Kind::max: return max(a, b);
    default: return broadcast(a, b);
  }
}

const Atom* linear_atom(const Term& term, Atom::Kind kind) {
  return term.factors.size() == 1 && term.factors[0]->kind == kind ? term.factors[0].get()
                                                                   : nullptr;
}

const Atom* as_atom(const Dim& dim, Atom::Kind kind) {
  if (dim.is_number()) return nullptr;
  const Terms& terms = Polynomial::of(dim)->terms;
  return terms.size() == 1 && terms[0].coefficient == 1 ? linear_atom(terms[0], kind) : nullptr;
}

Dim Dim::symbol(std::string name, Bounds bounds) {
  static std::atomic<uint64_t> serial = 0;
  return from_atom({.serial = ++serial, .name = std::move(name), .bounds = bounds});
}

int64_t Dim::number() const {
  if (!is_number()) throw std::logic_error("a size that should be known is " + to_string(*this));
  return number_;
}

bool Dim::is_symbol() const { return as_atom(*this, Atom::Kind::symbol) != nullptr; }
bool Dim::is_closed() const { return is_number() || polynomial_->closed; }
Bounds Dim::bounds() const { return is_number() ? Bounds{number_, number_} : polynomial_->bounds; }
size_t Dim::complexity() const { return is_number() ? 0 : polynomial_->complexity; }

Dims Dim::symbols() const {
  Dims found;
  collect_symbols(*this, found);
  std::ranges::sort(found, [](const Dim& a, const Dim& b) { return compare_forms(a, b) < 0; });
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

Dim Dim::substitute(const std::function<Dim(const Dim&)>& replacement) const {
  if (is_number()) return *this;
  Dim total = 0;
  for (const Term& term : polynomial_->terms) {
    Dim value = term.coefficient;
    for (const auto& atom : term.factors) {
      Dim factor = atom->operands.empty() ? replacement(from_term({1, {atom}}))
                                          : atom->operands[0].substitute(replacement);
      for (size_t i = 1; i < atom->operands.size(); ++i) {
        factor = combine(atom->kind, factor, atom->operands[i].substitute(replacement));
      }
      value = value * factor;
    }
    total = total + value;
  }
  return total;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return checked_add(a.number(), b.number());
  if (a == 0) return b;
  if (b == 0) return a;
  Terms terms = Polynomial::terms_of(a);
  std::ranges::move(Polynomial::terms_of(b), std::back_inserter(terms));
  return Polynomial::sum(std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return checked_multiply(a.number(), b.number());
  if (a == 1) return b;
  if (b == 1) return a;
  Terms terms;
  const Terms right = Polynomial::terms_of(b);
  for (const Term& x : Polynomial::terms_of(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(checked_multiply(x.coefficient, y.coefficient));
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_before);
    }
  }
  return Polynomial::sum(std::move(terms));
}

Dim product(const Dims& dims, size_t begin, size_t end) {
  Dim result = 1;
  for (size_t i = begin; i < std::min(end, dims.size()); ++i) result = result * dims[i];
  return result;
}

bool are_numbers(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_number); }

std::vector<int64_t> numbers(const Dims& dims) {
  std::vector<int64_t> sizes(dims.size());
  std::ranges::transform(dims, sizes.begin(), &Dim::number);
  return sizes;
}

Dims to_dims(const std::vector<int64_t>& sizes) { return {sizes.begin(), sizes.end()}; }

}  // namespace onnxrun
