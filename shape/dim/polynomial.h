// The representation of a Dim, shared by the files of this folder alone.
#pragma once

#include "shape/dim/dim.h"

namespace onnxrun {

/// A factor that the polynomial algebra cannot open.
struct Atom {
  enum class Kind { symbol, floor_div, min, max, broadcast };

  Kind kind = Kind::symbol;
  uint64_t serial = 0;  ///< A symbol's identity.
  std::string name;
  Dims operands;
  Bounds bounds;
};

using Factors = std::vector<std::shared_ptr<const Atom>>;

struct Term {
  int64_t coefficient = 1;
  Factors factors;  ///< Sorted. A power repeats its factor.
};

using Terms = std::vector<Term>;

struct Polynomial {
  /// Highest degree first, so a constant comes last. No two have the same factors, and each
  /// coefficient can be negated.
  Terms terms;
  Bounds bounds;
  size_t complexity = 0;
  bool closed = true;

  /// The canonical Dim for a sum of terms in any order.
  static Dim sum(Terms terms);
  static Terms terms_of(const Dim& dim);
  /// Null for a number.
  static const Polynomial* of(const Dim& dim) { return dim.polynomial_.get(); }
};

Dim from_atom(Atom atom);
Dim from_term(Term term);
/// Applies the operation that atoms of that kind stand for.
Dim combine(Atom::Kind kind, const Dim& a, const Dim& b);
/// The atom, if `dim` is nothing more than one of that kind.
const Atom* as_atom(const Dim& dim, Atom::Kind kind);
/// The atom, if `term` is a number times one of that kind.
const Atom* linear_atom(const Term& term, Atom::Kind kind);

std::strong_ordering compare_atoms(const Atom& a, const Atom& b);
bool atom_before(const Factors::value_type& a, const Factors::value_type& b);

/// The greatest common divisor of the coefficients.
int64_t content(const Terms& terms);
/// The factors that every term has.
Factors shared_factors(const Terms& terms);
/// The number and the factors must divide every term.
Dim divide_terms(Terms terms, int64_t coefficient, const Factors& factors);

int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);

}  // namespace onnxrun
