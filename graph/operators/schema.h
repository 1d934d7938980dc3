// An operator's one home: its inputs, its attributes with their defaults, what differs between its
// opsets, and its traits. Other layers ask the schema, and keep no lists of operators. libonnx has
// schemas too, but waking its registry would add 20 ms and 7 MB to every process.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>

#include "graph/operators/attributes.h"

namespace onnxrun {

/// The latest version of the standard operators whose meanings are known.
inline constexpr int64_t newest_opset = 29;

/// The domain of the operators that only lowering and rewrites make. A file cannot use them.
inline constexpr std::string_view internal_domain = "onnxrun";

enum class Trait : uint16_t {
  none = 0,
  /// It has subgraphs, which the engine runs.
  control_flow = 1 << 0,
  /// Its rule gives its result, so it needs no kernel and its input needs no data.
  reads_shape_only = 1 << 1,
  /// It gives other numbers in each run, so it is never folded.
  random = 1 << 2,
  /// Import replaces it with other operators, so it has neither rule nor kernel.
  compound = 1 << 3,
  /// Its specification allows attributes of any name.
  any_attribute = 1 << 4,
  /// It only copies elements, or only compares them. So it also runs on strings, by way of numbers
  /// that stand in for them.
  moves = 1 << 5,
  compares = 1 << 6,
  /// In a float16 model it computes in float32, and hands that on without rounding.
  widens = 1 << 7,
  /// It gains nothing from float32, but hands that on if its data has it already.
  stays_wide = 1 << 8,
  /// Its kernel can apply activations to its result, and with the second trait add residuals too.
  takes_activations = 1 << 9,
  takes_residuals = 1 << 10,
  /// It is fused into the node before it. Its kernel must be a `Formula`.
  activation = 1 << 11,
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<uint16_t>(a) | static_cast<uint16_t>(b));
}

struct InputSchema {
  enum class Takes { tensor, sequence, map, anything };

  std::string_view name;
  bool is_optional = false;
  /// The sizes of the outputs depend on this input's values.
  bool decides_sizes = false;
  Takes takes = Takes::tensor;
};

struct AttributeSchema {
  /// An attribute without a default. families.h has the functions that make the others.
  // NOLINTNEXTLINE(google-explicit-constructor)
  AttributeSchema(const char* attribute) : name(attribute) {}

  /// Limit it to some opsets. An attribute whose default has changed has an entry for each default.
  AttributeSchema since(int64_t opset) &&;
  AttributeSchema before(int64_t opset) &&;

  bool holds_in(int64_t opset) const { return first_opset <= opset && opset < end_opset; }

  std::string_view name;
  std::optional<Attributes::Entry> fallback;
  /// The values that a string may have. Empty if it may have any.
  std::vector<std::string_view> choices;
  int64_t first_opset = INT64_MIN;
  int64_t end_opset = INT64_MAX;
  /// No file may state it. It tells rules and kernels what its opsets do differently, so that they
  /// need not know a node's opset.
  bool is_implied = false;
};

struct Schema {
  /// `signature` names the inputs, as in "data $axes?". `$` marks one whose values decide sizes,
  /// `@` a sequence, `%` a map, `*` one that may be any of those or an empty optional, `?` one that
  /// may be left out, and `...` a last one that repeats.
  Schema(std::string_view qualified_op, std::string_view signature,
         std::vector<AttributeSchema> declared = {}, Trait marks = Trait::none);

  bool has(Trait trait) const { return (traits | trait) == traits; }
  /// Of a node's input, which may be a repetition of the last.
  const InputSchema& input(size_t index) const;
  std::optional<size_t> input_named(std::string_view input_name) const;
  /// The entry for that opset, or else one for a later opset: ONNX gives a new attribute the
  /// default that means what the operator did before. Null if there is neither.
  const AttributeSchema* attribute(std::string_view attribute_name, int64_t opset) const;

  bool has_in_some_opset(std::string_view attribute_name) const;
  /// Throws a Fault unless a file may state that attribute. One that nothing read would leave its
  /// node running with a default, and silently wrong.
  void check_attribute(std::string_view attribute_name, int64_t opset) const;

  /// With its domain, unless that is the standard one.
  std::string name;
  /// An operator whose inputs have changed has a schema for each form.
  int64_t first_opset = 1;
  std::vector<InputSchema> inputs;
  bool is_variadic = false;
  std::vector<AttributeSchema> attributes;
  Trait traits;
  /// The operator's place in the tables of rules and of kernels. All its forms have the same.
  size_t number = 0;
  /// An operator that takes activations has a fused form, such as onnxrun.FusedConv for Conv. That
  /// has residuals as further inputs and the attribute `epilogue`, and shares the rule and the
  /// kernel.
  const Schema* fused = nullptr;
  const Schema* unfused = nullptr;
};

/// Sorted by operator, and then by opset. The fused forms are not among them.
std::span<const Schema> all_schemas();

/// Null if onnxrun does not support the operator at that opset.
const Schema* find_schema(std::string_view qualified_op, int64_t opset = newest_opset);

/// Arranges the rows of some tables by `Schema::number`. Each row names its operator in `op`.
template <class Row>
std::vector<std::optional<Row>> by_operator(std::initializer_list<std::vector<Row> (*)()> tables) {
  std::vector<std::optional<Row>> rows(all_schemas().size());
  for (const auto& table : tables) {
    for (Row& row : table()) {
      const Schema* schema = find_schema(row.op);
      if (schema == nullptr) throw std::logic_error(std::string(row.op) + " has no schema");
      rows[schema->number] = std::move(row);
    }
  }
  return rows;
}

}  // namespace onnxrun
