#pragma once

#include <onnxrun/tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shape/dim/dim.h"

namespace onnxrun {

/// One element of a small tensor: an integer, a float, or a float that is a fraction of sizes.
struct Element {
  /// How float32 rounding may have moved a fraction away from its exact value.
  struct Rounding {
    bool happened = false;
    bool can_miss_floor = false;
    bool can_miss_ceil = false;

    bool operator==(const Rounding&) const = default;
  };

  Dim numerator;
  int64_t denominator = 1;
  Rounding rounding;
  /// Set, in place of the fraction, for a float that is known.
  std::optional<double> real;

  bool is_known() const { return real || numerator.is_number(); }
  bool operator==(const Element& other) const;
};

/// Tensors with more elements than this carry no values through inference.
inline constexpr int64_t max_tracked_values = 256;

/// What is known about a tensor. The type is `undefined` when nothing is.
struct Fact {
  DType type = DType::undefined;
  /// Absent if even the rank is unknown.
  std::optional<Dims> shape;
  /// In row-major order. Present only if the shape is all numbers.
  std::optional<std::vector<Element>> values;
  /// For a sequence, whose own shape is its length: what holds for each of its items, if known. A
  /// size there that is not closed may differ from item to item. For a map, its values.
  std::shared_ptr<const Fact> item;
  /// It may be absent, and all the rest holds only if it is not. In a run, an absent one has no
  /// type.
  bool is_optional = false;
  /// Of a map, if its `item` is known.
  DType key_type = DType::undefined;

  /// The tensor's type and shape, and its values if they are few enough to be about sizes.
  static Fact of(const Tensor& tensor);
  static Fact with_values(const Tensor& tensor);
  static Fact without_values(const Tensor& tensor) {
    return {tensor.type(), to_dims(tensor.shape())};
  }

  static Fact sequence(const Fact& item, const Dim& length);
  static Fact map(DType keys, const Fact& values);

  /// What holds for some one item of a sequence.
  Fact any_item() const;

  /// Whether it is a sequence, or a map with a row of values for each sample.
  bool is_sequence() const;
  bool has_known_shape() const { return shape && are_numbers(*shape); }
  bool has_known_values() const;
  /// Requires `has_known_values()`.
  Tensor to_tensor() const;

  bool operator==(const Fact& other) const;
};

/// What holds for a tensor that is `a` if `condition` is 1, and else `b`.
Fact either(const Fact& a, const Fact& b, const std::optional<Dim>& condition = {});

/// The same, with a new symbol for each size that depends on data.
Fact renewed(Fact fact);

/// "float32[batch, 3]", or "float32[...]" if the rank is unknown.
std::string to_string(const Fact& fact);

/// "[batch, -1]", or "0.5" for a scalar. Requires values.
std::string values_to_string(const Fact& fact);

}  // namespace onnxrun
