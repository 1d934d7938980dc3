// Sizes as numbers or as expressions of symbols.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace onnxrun {

/// Inclusive limits. The ends of int64 stand for infinity.
struct Bounds {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;
};

/// More than any axis of a tensor in memory.
inline constexpr int64_t largest_size = int64_t{1} << 56;

struct Polynomial;

/// An integer, or a canonical polynomial whose factors are symbols, floor divisions, minima, maxima
/// and broadcasts. `==` compares forms: true proves that two Dims are equal, false proves nothing.
/// Arithmetic throws a Fault on overflow, and allocates nothing while the operands are numbers.
class Dim {
 public:
  Dim() = default;
  Dim(int64_t number) : number_(number) {}  // NOLINT(google-explicit-constructor)

  /// A new symbol, distinct from all others whatever its name.
  static Dim symbol(std::string name, Bounds bounds);
  /// A new nameless symbol: a size that depends on data.
  static Dim unknown(Bounds bounds = {0, largest_size}) { return symbol({}, bounds); }

  bool is_number() const { return !polynomial_; }
  /// Requires `is_number()`.
  int64_t number() const;
  bool is_symbol() const;
  /// Whether it is made of numbers and named symbols only.
  bool is_closed() const;
  Bounds bounds() const;
  /// A measure of how long it is to write down. Numbers have 0.
  size_t complexity() const;

  /// The distinct symbols in it, oldest first.
  std::vector<Dim> symbols() const;
  /// Replaces each symbol with what `replacement` gives for it.
  Dim substitute(const std::function<Dim(const Dim& symbol)>& replacement) const;

  friend bool operator==(const Dim& a, const Dim& b) {
    return a.is_number() && b.is_number() ? a.number_ == b.number_ : compare_forms(a, b) == 0;
  }
  /// An arbitrary but stable order, for sorting and for maps.
  friend std::strong_ordering compare_forms(const Dim& a, const Dim& b);

 private:
  friend Polynomial;

  int64_t number_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

using Dims = std::vector<Dim>;

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);

/// These take a symbolic divisor to be non-zero, so common factors cancel.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
/// Has the sign of `b`, as in Python.
Dim mod(const Dim& a, const Dim& b);

Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// The size that `a` and `b` broadcast to, supposing that they do.
Dim broadcast(const Dim& a, const Dim& b);

/// These give 1 or 0.
Dim is_less(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
/// `condition` must be 1 or 0.
Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false);

/// True only if it holds for all values of the symbols.
bool provably_at_least(const Dim& a, const Dim& b);
bool provably_different(const Dim& a, const Dim& b);

Dim product(const Dims& dims, size_t begin = 0, size_t end = SIZE_MAX);
bool are_numbers(const Dims& dims);
/// Requires `are_numbers(dims)`.
std::vector<int64_t> numbers(const Dims& dims);
Dims to_dims(const std::vector<int64_t>& sizes);

/// The outermost operation of a Dim that is neither a number nor a symbol.
struct Operation {
  enum class Kind { sum, product, floor_div, min, max, broadcast };

  Kind kind;
  Dims operands;
};

std::optional<Operation> decompose(const Dim& dim);

/// The value when each symbol has the size of its name. Nothing if one has none, or on overflow.
std::optional<int64_t> evaluate(const Dim& dim, const std::map<std::string, int64_t>& sizes);

/// Two Dims that compare as `a` and `b` do, without common terms, positive factors or minus signs.
std::pair<Dim, Dim> cancel(const Dim& a, const Dim& b);

Dim constant_term(const Dim& dim);
/// The largest number that divides all of its terms.
int64_t common_divisor(const Dim& dim);

/// x and d, if `dim` is a number times x % d.
std::optional<std::pair<Dim, Dim>> as_remainder(const Dim& dim);

/// A Python integer expression, or "?" if it is not closed.
std::string to_string(const Dim& dim);
/// "[batch, 3, (h+1)//2]"
std::string to_string(const Dims& dims);

}  // namespace onnxrun
