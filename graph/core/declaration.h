// The type and shape that a file states for a tensor.
#pragma once

#include <onnxrun/dtype.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace onnxrun {

/// One axis as the file describes it: a size, a name, or nothing.
struct DeclaredDim {
  std::optional<int64_t> size;
  std::string name;

  /// Exporters write 0 and -1 for "unknown", so only a positive size is believed.
  bool is_fixed() const { return size.value_or(0) > 0; }

  bool operator==(const DeclaredDim&) const = default;
};

/// What the file claims about a tensor. It binds a graph's inputs, and is a hint everywhere else.
struct Declaration {
  DType type = DType::undefined;
  std::optional<std::vector<DeclaredDim>> shape;
  /// The type and the shape are then those of its items.
  bool is_sequence = false;
  bool is_optional = false;
  /// Set for a map, whose values have `type`.
  DType key_type = DType::undefined;

  bool is_plain() const { return !is_sequence && !is_optional && key_type == DType::undefined; }

  bool operator==(const Declaration&) const = default;
};

/// "float32[batch, 3, ?]", with sizes as the file has them.
std::string to_string(const Declaration& declared);

/// "optional sequence of " and the like, to put before the type of a tensor.
std::string describe_container(bool is_sequence, bool is_optional,
                               DType key_type = DType::undefined);

}  // namespace onnxrun
