#include "kernels/native/epilogue.h"

#include "kernels/compose/arithmetic.h"
#include "kernels/simd/simd.h"

namespace onnxrun {

Epilogue::Epilogue(Routine& routine, const std::optional<Operand>& bias) {
  if (bias) bias_ = routine.read_as(*bias, DType::float32).place;
}

Epilogue::Epilogue(const BindContext& node, Routine& routine, const std::optional<Operand>& bias,
                   const Layout& layout)
    : Epilogue(routine, bias) {
  for (const PostOp& step : node.node().epilogue.steps) {
    if (step.kind == PostOp::Kind::add) {
      later_.push_back({routine.read_as(node.in(step.operand), DType::float32, layout).place});
    } else {
      later_.push_back({std::nullopt, to_unary(step)});
    }
  }
  move_into_registers();
}

Epilogue::Epilogue(Routine& routine, const Expansion& expansion)
    : Epilogue(routine, routine.constant(expansion.bias)) {
  for (const PostOp& step : expansion.steps) later_.push_back({std::nullopt, to_unary(step)});
  move_into_registers();
}

void Epilogue::move_into_registers() {
  const auto take_first = [&] { later_.erase(later_.begin()); };
  if (!later_.empty() && later_[0].addend) {
    residual_ = later_[0].addend;
    take_first();
  }
  if (later_.empty() || later_[0].addend) return;
  const auto [kind, alpha, beta] = later_[0].function;
  if (kind != Unary::Kind::relu && kind != Unary::Kind::clip) return;
  low_ = alpha;
  if (kind == Unary::Kind::clip) high_ = beta;
  take_first();
}

simd::Epilogue Epilogue::in_registers(const Call& call, int64_t column, int64_t offset) const {
  return {bias_ ? call.at<float>(*bias_) + column : nullptr,
          residual_ ? call.at<float>(*residual_) + offset : nullptr, low_, high_};
}

void Epilogue::apply_post_ops(const Call& call, float* y, int64_t offset, int64_t count,
                              int64_t rows, int64_t stride) const {
  if (count == stride) count *= std::exchange(rows, 1);
  for (const auto& [addend, function] : later_) {
    if (!addend) simd::unary(function, y + offset, y + offset, count, rows, stride);
    for (int64_t row = 0, at = offset; addend && row < rows; ++row, at += stride) {
      simd::binary(Binary::add, y + at, call.at<float>(*addend) + at, y + at, count);
    }
  }
}

}  // namespace onnxrun
