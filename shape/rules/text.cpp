// Operators on strings.
#include <algorithm>

#include "graph/core/types.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

void require_strings(const NodeView& node) {
  for (size_t i = 0; i < node.input_count(); ++i)
    node.require_type(i, [](DType type) { return type == DType::string; }, "type string");
}

void string_concat(const NodeView& node) {
  require_strings(node);
  node.set_shape(0, node.broadcast_inputs());
}

void full_match(const NodeView& node) {
  node.set_type(0, DType::boolean);
  require_strings(node);
  node.set_shape(0, node.shape(0));
}

void string_split(const NodeView& node) {
  node.set_type(1, DType::int64);
  require_strings(node);
  Dims parts = node.shape(0);
  node.set_shape(1, parts);
  parts.push_back(Dim::unknown());
  node.set_shape(0, parts);
}

void normalizer(const NodeView& node) {
  require_strings(node);
  if (node.rank(0) != 1) {
    node.require_rank(0, 2);
    node.require_size({0, 0}, 1, "one row of words");
  }
  Dims result = node.shape(0);
  result.back() = Dim::unknown({1, largest_size});
  node.set_shape(0, result);
}

void tf_idf(const NodeView& node) {
  node.set_type(0, DType::float32);
  if (node.type(0) != DType::string) node.require_integer(0);
  if (node.rank(0) != 1) node.require_rank(0, 2);
  const auto& columns = node.attributes().required<Shape>("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0)
    throw Fault::malformed("needs ngram_indexes, and none may be negative");
  Dims result = node.shape(0);
  result.back() = Dim(std::ranges::max(columns)) + 1;
  node.set_shape(0, result);
}

void tokenizer(const NodeView& node) {
  require_strings(node);
  if (node.rank(0) != 1) node.require_rank(0, 2);
  Dims tokens = node.shape(0);
  tokens.push_back(Dim::unknown());
  node.set_shape(0, tokens);
}

void murmur_hash(const NodeView& node) {
  node.set_type(0, node.attributes().flag("positive") ? DType::uint32 : DType::int32);
  node.require_type(
      0,
      [](DType type) {
        return type == DType::string || (is_arithmetic(type) && size_of(type) >= 4);
      },
      "type string, or numbers of 32 or 64 bits");
  node.set_shape(0, node.shape(0));
}

}  // namespace

std::vector<Rule> text_rules() {
  return {
      {"RegexFullMatch", full_match},
      {"StringConcat", string_concat},
      {"StringNormalizer", normalizer},
      {"StringSplit", string_split},
      {"TfIdfVectorizer", tf_idf},
      {"com.microsoft.MurmurHash3", murmur_hash},
      {"com.microsoft.Tokenizer", tokenizer},
  };
}

}  // namespace onnxrun
