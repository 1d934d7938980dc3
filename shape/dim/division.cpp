// Floor division, simplified so that equal quotients get equal forms.
#include <algorithm>
#include <numeric>

#include "graph/core/fault.h"
#include "shape/dim/polynomial.h"

namespace onnxrun {
namespace {

/// Requires b > 0.
int64_t floor_quotient(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }

Dim quotient_atom(const Dim& a, const Dim& b) {
  const Bounds top = a.bounds();
  Bounds bounds;
  if (b.is_number()) {
    if (top.low != INT64_MIN) bounds.low = floor_quotient(top.low, b.number());
    if (top.high != INT64_MAX) bounds.high = floor_quotient(top.high, b.number());
  } else if (top.low >= 0 && b.bounds().low >= 0) {
    bounds = {0, top.high};
  }
  return from_atom({.kind = Atom::Kind::floor_div, .operands = {a, b}, .bounds = bounds});
}

/// Requires divisor > 0.
Dim divide_by_number(const Dim& a, int64_t divisor) {
  // Whatever divides exactly moves out, and the constant that stays is in [0, divisor).
  Terms whole;
  Terms rest;
  int64_t constant = 0;
  for (Term& term : Polynomial::terms_of(a)) {
    if (term.factors.empty()) {
      whole.emplace_back(floor_quotient(term.coefficient, divisor));
      constant = (term.coefficient % divisor) + (term.coefficient % divisor < 0 ? divisor : 0);
    } else if (term.coefficient % divisor == 0) {
      whole.emplace_back(term.coefficient / divisor, std::move(term.factors));
    } else {
      rest.push_back(std::move(term));
    }
  }
  Dim outside = Polynomial::sum(std::move(whole));
  if (rest.empty()) return outside;

  const int64_t common = std::gcd(content(rest), divisor);
  for (Term& term : rest) term.coefficient /= common;
  const Dim inside = Polynomial::sum(rest) + (constant / common);
  divisor /= common;

  // (x//c + y)//d is (x + c*y)//(c*d).
  for (const Term& term : rest) {
    const Atom* inner = linear_atom(term, Atom::Kind::floor_div);
    if (inner == nullptr || term.coefficient != 1 || !inner->operands[1].is_number()) continue;
    const Dim& c = inner->operands[1];
    if (c.number() > largest_size / divisor) break;
    return outside + floor_div(inner->operands[0] + (c * (inside - from_term(term))), c * divisor);
  }
  return outside + quotient_atom(inside, divisor);
}

Factors without(const Factors& factors, const Factors& removed) {
  Factors rest;
  std::ranges::set_difference(factors, removed, std::back_inserter(rest), atom_before);
  return rest;
}

/// Long division. Gives nothing unless it leaves no remainder.
std::optional<Dim> divide_exactly(Dim a, const Dim& b) {
  const Term lead = Polynomial::terms_of(b).front();
  Dim quotient = 0;
  while (a != 0) {
    const Term top = Polynomial::terms_of(a).front();
    if (!std::ranges::includes(top.factors, lead.factors, atom_before) ||
        top.coefficient % lead.coefficient != 0) {
      return std::nullopt;
    }
    const Dim part =
        from_term({top.coefficient / lead.coefficient, without(top.factors, lead.factors)});
    quotient = quotient + part;
    a = a - (part * b);
  }
  return quotient;
}

Dim divide_by_polynomial(const Dim& a, const Dim& b) {
  const Terms top = Polynomial::terms_of(a);
  const Terms bottom = Polynomial::terms_of(b);
  const int64_t scale = content(bottom);
  if (const auto quotient = divide_exactly(a, divide_terms(bottom, scale, {}))) {
    return floor_div(*quotient, scale);
  }

  Terms both = top;
  both.insert(both.end(), bottom.begin(), bottom.end());
  const Factors shared = shared_factors(both);
  const int64_t common = std::gcd(content(top), scale);
  if (shared.empty() && common == 1) return quotient_atom(a, b);
  return floor_div(divide_terms(top, common, shared), divide_terms(bottom, common, shared));
}

}  // namespace

int64_t content(const Terms& terms) {
  int64_t divisor = 0;
  for (const Term& term : terms) {
    // 2^63 does not fit, so half of it has to do.
    divisor = std::gcd(divisor, term.coefficient == INT64_MIN ? INT64_MIN / 2 : term.coefficient);
  }
  return divisor;
}

Factors shared_factors(const Terms& terms) {
  Factors shared = terms.front().factors;
  for (const Term& term : terms) shared = without(shared, without(shared, term.factors));
  return shared;
}

Dim divide_terms(Terms terms, int64_t coefficient, const Factors& factors) {
  for (Term& term : terms) term = {term.coefficient / coefficient, without(term.factors, factors)};
  return Polynomial::sum(std::move(terms));
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (!b.is_number()) return divide_by_polynomial(a, b);
  if (b == 0) throw Fault("divides a size by zero");
  if (b.number() < 0) return floor_div(-a, -b);
  return a.is_number() ? floor_quotient(a.number(), b.number()) : divide_by_number(a, b.number());
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (a.is_number() || b.bounds().low < 0) return -floor_div(-a, b);
  const Dim quotient = floor_div(a, b);
  return quotient * b == a ? quotient : floor_div(a + b - 1, b);
}

Dim mod(const Dim& a, const Dim& b) { return a - (b * floor_div(a, b)); }

}  // namespace onnxrun
