// Dims as Python expressions, the way a person would write them.
#include <algorithm>

#include "graph/core/text.h"
#include "shape/dim/polynomial.h"

namespace onnxrun {
namespace {

/// How tightly an expression holds together, loosest first.
enum Binding { sum, quotient, term_product, atom };

struct Piece {
  std::string text;
  Binding binding = atom;

  std::string at_least(Binding needed) const { return binding < needed ? "(" + text + ")" : text; }
};

Piece print(const Dim& dim);

Piece print_division(const Dim& a, std::string_view sign, const Dim& b) {
  return {format("{}{}{}", print(a).at_least(term_product), sign, print(b).at_least(atom)),
          quotient};
}

Piece print(const Atom& factor) {
  if (factor.kind == Atom::Kind::symbol) return {factor.name};
  if (factor.kind == Atom::Kind::floor_div) {
    return print_division(factor.operands[0], "//", factor.operands[1]);
  }
  std::vector<std::string> operands;
  operands.reserve(factor.operands.size());
  for (const Dim& operand : factor.operands) operands.push_back(print(operand).text);
  const std::string list = join(operands, ", ");
  if (factor.kind == Atom::Kind::broadcast) {
    return {format("max({0})*min({0}, 1)", list),
            term_product};  // 0 beats 1; otherwise the larger wins.
  }
  return {format("{}({})", factor.kind == Atom::Kind::min ? "min" : "max", list)};
}

struct Summand {
  int64_t coefficient;
  std::vector<Piece> factors;

  Piece magnitude() const {
    const std::string number = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (number == "1" && factors.size() == 1) return factors[0];
    std::vector<std::string> parts;
    if (number != "1" || factors.empty()) parts.push_back(number);
    for (const Piece& factor : factors) parts.push_back(factor.at_least(term_product));
    return {join(parts, "*"), parts.size() == 1 ? atom : term_product};
  }
};

/// Takes one x - d*(x//d) out of `dim`, if that leaves fewer terms.
std::optional<Summand> take_remainder(Dim& dim) {
  const Terms terms = Polynomial::terms_of(dim);
  for (const Term& term : terms) {
    const Atom* division = linear_atom(term, Atom::Kind::floor_div);
    if (division == nullptr || !division->operands[1].is_number()) continue;
    const Dim& x = division->operands[0];
    const int64_t d = division->operands[1].number();
    if (term.coefficient % d != 0) continue;
    const int64_t times = -term.coefficient / d;
    const Dim rest = dim - from_term(term) - (times * x);
    if (Polynomial::terms_of(rest).size() + 1 >= terms.size()) continue;
    Summand remainder{times, {print_division(x, "%", d)}};
    dim = rest;
    return remainder;
  }
  return std::nullopt;
}

/// (h+1)//2 - 1 is canonical, but (h-1)//2 is shorter.
std::optional<Piece> print_shifted_quotient(const Terms& terms) {
  if (terms.size() != 2 || terms[0].coefficient != 1 || !terms[1].factors.empty()) return {};
  const Atom* division = linear_atom(terms[0], Atom::Kind::floor_div);
  if (division == nullptr || !division->operands[1].is_number()) return {};
  const Dim& x = division->operands[0];
  const Dim& d = division->operands[1];
  if (!Polynomial::terms_of(x).back().factors.empty()) return {};
  return print_division(x + (d * terms[1].coefficient), "//", d);
}

Piece print(const Dim& dim) {
  if (dim.is_number()) return {std::to_string(dim.number()), dim.number() < 0 ? sum : atom};
  if (const auto shifted = print_shifted_quotient(Polynomial::terms_of(dim))) return *shifted;

  Dim rest = dim;
  std::vector<Summand> summands;
  while (const auto remainder = take_remainder(rest)) summands.push_back(*remainder);
  for (const Term& term : Polynomial::terms_of(rest)) {
    Summand& summand = summands.emplace_back(term.coefficient);
    for (const auto& factor : term.factors) summand.factors.push_back(print(*factor));
  }
  std::ranges::stable_partition(summands, [](const Summand& s) { return s.coefficient > 0; });
  if (summands.size() == 1 && summands[0].coefficient > 0) return summands[0].magnitude();

  std::string text;
  for (const Summand& summand : summands) {
    // A leading minus binds tighter than // does.
    const std::string term = summand.magnitude().at_least(
        text.empty() && summand.coefficient < 0 ? term_product : quotient);
    if (summand.coefficient < 0 || !text.empty()) text += summand.coefficient < 0 ? '-' : '+';
    text += term;
  }
  return {text, sum};
}

}  // namespace

std::string to_string(const Dim& dim) {
  if (!dim.is_closed()) return "?";
  // Searches ask for the names of symbols all the time.
  const Atom* symbol = as_atom(dim, Atom::Kind::symbol);
  return symbol != nullptr ? symbol->name : print(dim).text;
}

std::string to_string(const Dims& dims) {
  std::vector<std::string> parts;
  parts.reserve(dims.size());
  for (const Dim& dim : dims) parts.push_back(to_string(dim));
  return "[" + join(parts, ", ") + "]";
}

}  // namespace onnxrun
