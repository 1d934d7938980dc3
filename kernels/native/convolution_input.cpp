#include "kernels/native/convolution_input.h"

#include "kernels/simd/winograd.h"

namespace onnxrun {

ConvolutionInput::ConvolutionInput(const BindContext& node, Routine& routine)
    : shape_(node.in(0).shape) {
  const auto given = [&](std::string_view name) {
    const auto input = node.node().schema->input_named(name);
    return input && node.has_input(*input) ? input : std::nullopt;
  };
  const Layout layout = channels_last(node.rank(0));
  const Operand x = parts_.emplace_back(routine.read_as(node.in(0), DType::float32, layout));
  if (const auto second = given("X2"))
    shape_[1] +=
        parts_.emplace_back(routine.read_as(node.in(*second), DType::float32, layout)).shape[1];
  if (const auto scale = given("scale")) {
    ChannelNorm norm = ChannelNorm::of(node, routine, x, *scale);
    norm.post_ops = node.attributes().required<std::vector<PostOp>>("prologue");
    normalize_.emplace(node, routine, x, layout, norm);
  }
}

const float* ConvolutionInput::read(const Call& call, int64_t offset, int64_t count,
                                    float* buffer) const {
  if (!is_staged()) return call.at<float>(parts_[0].place) + offset;
  if (normalize_) {
    (*normalize_)(call, offset, count, buffer);
    return buffer;
  }
  const simd::Scheme& copy = simd::schemes[0];
  const int64_t channels = shape_[1];
  for (float* to = buffer; const Operand& part : parts_) {
    const int64_t own = part.shape[1];
    const float* from = call.at<float>(part.place) + (offset / channels * own);
    simd::spread(copy, &from, to, 0, {own, count / channels, own, channels});
    to += own;
  }
  return buffer;
}

}  // namespace onnxrun
