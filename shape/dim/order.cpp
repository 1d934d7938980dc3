// Proofs that one Dim is at least another, and the operations that rest on them.
#include <algorithm>

#include "graph/core/fault.h"
#include "shape/dim/polynomial.h"

namespace onnxrun {
namespace {

using Kind = Atom::Kind;

// Each level may split a proof in two.
constexpr int proof_depth = 5;

bool non_negative(const Dim& dim, int depth);

/// Tries to prove `rest + scale*atom >= 0` by putting the atom's operands in its place.
bool non_negative_through(const Atom& atom, int64_t scale, const Dim& rest, int depth) {
  if (atom.kind == Kind::floor_div) {
    if (!atom.operands[1].is_number()) return false;
    // d*(x//d) lies in [x-d+1, x], and an integer above -1 is not negative.
    const Dim& d = atom.operands[1];
    const Dim worst = scale > 0 ? atom.operands[0] - d + 1 : atom.operands[0];
    return non_negative((d * rest) + (scale * worst) + d - 1, depth);
  }
  const auto holds = [&](const Dim& operand) {
    return non_negative(rest + (scale * operand), depth);
  };
  const bool one_is_enough = atom.kind == (scale > 0 ? Kind::max : Kind::min);
  return one_is_enough ? std::ranges::any_of(atom.operands, holds)
                       : std::ranges::all_of(atom.operands, holds);
}

bool non_negative(const Dim& dim, int depth) {
  const Bounds bounds = dim.bounds();
  if (bounds.low >= 0) return true;
  if (bounds.high < 0 || depth == 0) return false;
  const Terms& terms = Polynomial::of(dim)->terms;
  // The last atom is the outermost kind: opening it first lets the inner ones cancel.
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
    if (term->factors.size() != 1 || term->factors[0]->kind == Kind::symbol) continue;
    return non_negative_through(*term->factors[0], term->coefficient, dim - from_term(*term),
                                depth - 1);
  }
  return false;
}

/// An atom of an operation that is associative, commutative and idempotent.
Dim set_atom(Kind kind, const Dim& a, const Dim& b, Bounds bounds) {
  Dims operands;
  for (const Dim& dim : {a, b}) {
    const Atom* nested = as_atom(dim, kind);
    std::ranges::copy(nested != nullptr ? nested->operands : Dims{dim},
                      std::back_inserter(operands));
  }
  std::ranges::sort(operands, [](const Dim& x, const Dim& y) { return compare_forms(x, y) < 0; });
  operands.erase(std::ranges::unique(operands).begin(), operands.end());
  for (size_t i = operands.size(); kind != Kind::broadcast && i-- > 0;) {
    const auto beats_it = [&](const Dim& other) {
      if (&other == &operands[i]) return false;
      return kind == Kind::min ? provably_at_least(operands[i], other)
                               : provably_at_least(other, operands[i]);
    };
    if (std::ranges::any_of(operands, beats_it)) operands.erase(operands.begin() + i);
  }
  if (operands.size() == 1) return operands[0];
  return from_atom({.kind = kind, .operands = std::move(operands), .bounds = bounds});
}

}  // namespace

bool provably_at_least(const Dim& a, const Dim& b) {
  if (a.bounds().low >= b.bounds().high) return true;
  if (a.bounds().high < b.bounds().low) return false;
  try {
    return non_negative(a - b, proof_depth);
  } catch (const Fault&) {
    return false;  // The proof overflowed.
  }
}

bool provably_different(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return a != b;
  if (a.bounds().low > b.bounds().high || b.bounds().low > a.bounds().high) return true;
  const Dim gap = a - b;
  return provably_at_least(gap, 1) || provably_at_least(-1, gap);
}

Dim min(const Dim& a, const Dim& b) {
  if (provably_at_least(b, a)) return a;
  if (provably_at_least(a, b)) return b;
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  return set_atom(Kind::min, a, b, {std::min(x.low, y.low), std::min(x.high, y.high)});
}

Dim max(const Dim& a, const Dim& b) {
  if (provably_at_least(a, b)) return a;
  if (provably_at_least(b, a)) return b;
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  return set_atom(Kind::max, a, b, {std::max(x.low, y.low), std::max(x.high, y.high)});
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_number()) return b;
  if (a.is_number()) return a;
  if (provably_at_least(a, 1) && provably_at_least(b, 1)) return max(a, b);
  if (provably_at_least(a, 2)) return a;
  if (provably_at_least(b, 2)) return b;
  return set_atom(Kind::broadcast, a, b, {0, std::max(a.bounds().high, b.bounds().high)});
}

Dim is_less(const Dim& a, const Dim& b) {
  if (provably_at_least(a, b)) return 0;
  return a.is_number() && b.is_number() ? 1 : min(max(b - a, 0), 1);
}

Dim is_equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  return provably_different(a, b) ? 0 : 1 - is_less(a, b) - is_less(b, a);
}

Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  if (condition.is_number()) return condition == 0 ? if_false : if_true;
  return if_false + (condition * (if_true - if_false));
}

}  // namespace onnxrun
