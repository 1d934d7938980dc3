// Constants that tracing has folded a size into: arange(size), and one slice repeated size times.
#include <algorithm>
#include <cstring>

#include "shape/rules/rule.h"
#include "shape/search/edit.h"

namespace onnxrun {
namespace {

/// Whether it counts from 0 along that axis. A lone 0 in a list is too common to mean anything.
bool is_range(const Tensor& constant, size_t axis) {
  if (constant.type() != DType::int64 || constant.shape()[axis] != constant.size() ||
      constant.data() == nullptr)
    return false;
  for (int64_t i = 0; i < constant.size(); ++i) {
    if (constant.values<int64_t>()[i] != i) return false;
  }
  return constant.size() > 1 || constant.shape().size() > 1;
}

/// Whether a constant in this place has to have the sizes of the data beside it.
bool follows_data(const Node& node, size_t input, int64_t size) {
  const bool is_state =
      (node.is("LSTM") || node.is("GRU") || node.is("RNN")) && (input == 5 || input == 6);
  const bool broadcasts =
      node.is("Add") || node.is("Sub") || node.is("Mul") || node.is("Div") || node.is("Where");
  return is_state || node.is("Concat") || (broadcasts && size > 1);
}

}  // namespace

bool repeats_along(const Tensor& constant, size_t axis) {
  if (constant.data() == nullptr || constant.size() == 0 || constant.type() == DType::string)
    return false;
  const auto* bytes = static_cast<const std::byte*>(constant.data());
  const size_t slice =
      product(to_dims(constant.shape()), axis + 1).number() * size_of(constant.type());
  const size_t block = slice * constant.shape()[axis];
  for (size_t at = 0; at < constant.bytes(); at += block) {
    if (std::memcmp(bytes + at, bytes + at + slice, block - slice) != 0) return false;
  }
  return true;
}

std::vector<Edit> constant_edits(const Node& node, const Surroundings& around) {
  constexpr int64_t first_opset_with_expand = 8;
  constexpr int64_t first_opset_with_range = 11;
  if (around.traced_sizes.empty() || node.opset < first_opset_with_expand) return {};
  std::vector<Edit> edits;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const Tensor* constant = around.history.model().constant(node.inputs[input]);
    if (constant == nullptr || node.schema->input(input).decides_sizes) continue;
    for (size_t axis = 0; axis < constant->shape().size(); ++axis) {
      const int64_t written = constant->shape()[axis];
      for (const Dim& size : around.traced_sizes) {
        if (around.trace.at(size) != written) continue;
        Dims shape = to_dims(constant->shape());
        shape[axis] = size;
        const int cost = cost_of_freeing(written, size);
        if (node.opset >= first_opset_with_range && is_range(*constant, axis)) {
          edits.push_back({Edit::Kind::range, shape, cost, around.trace.blame(shape), input});
        } else if (follows_data(node, input, written) && repeats_along(*constant, axis)) {
          edits.push_back(
              {Edit::Kind::repeat, shape, cost + 1, around.trace.blame(shape), input, {axis}});
        }
      }
    }
  }
  if (!edits.empty()) edits.emplace(edits.begin());
  return edits;
}

}  // namespace onnxrun
