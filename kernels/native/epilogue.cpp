#include "kernels/native/epilogue.h"

#include "kernels/compose/arithmetic.h"
#include "kernels/simd/simd.h"

namespace onnxrun {

Epilogue::Epilogue(Routine& routine, const std::optional<Operand>& bias) {
  if (bias) bias_ = routine.read_as(*bias, DType::float32).place;
}

Epilogue::Epilogue(const BindContext& node, Routine& routine, const std::optional<Operand>& bias,
                   const Layout& layout, std::optional<std::span<const PostOp>> given)
    : Epilogue(routine, bias) {
  for (const auto& [function, residual] : given.value_or(post_ops(node.node()))) {
    Pass& pass = passes_.emplace_back(function);
    if (residual) pass.residual = routine.read_as(node.in(*residual), DType::float32, layout).place;
  }
  // The registers take a residual and then a clamp, if the post-ops begin so.
  if (!passes_.empty() && passes_[0].residual) {
    residual_ = passes_[0].residual;
    passes_.erase(passes_.begin());
  }
  if (passes_.empty() || passes_[0].residual) return;
  const auto [kind, alpha, beta] = passes_[0].function;
  if (kind != Unary::Kind::relu && kind != Unary::Kind::clip) return;
  low_ = alpha;
  if (kind == Unary::Kind::clip) high_ = beta;
  passes_.erase(passes_.begin());
}

simd::Epilogue Epilogue::in_registers(const Call& call, int64_t column, int64_t offset) const {
  return {bias_ ? call.at<float>(*bias_) + column : nullptr,
          residual_ ? call.at<float>(*residual_) + offset : nullptr, low_, high_};
}

void Epilogue::in_cache(const Call& call, float* y, int64_t offset, int64_t count, int64_t rows,
                        int64_t stride) const {
  if (count == stride) count *= std::exchange(rows, 1);
  for (const auto& [function, residual] : passes_) {
    if (!residual) apply_unary(function, y + offset, y + offset, count, rows, stride);
    for (int64_t row = 0, at = offset; residual && row < rows; ++row, at += stride)
      simd::binary(Binary::add, y + at, call.at<float>(*residual) + at, y + at, count);
  }
}

void Epilogue::apply_all(const Call& call, float* y, int64_t column, int64_t offset,
                         int64_t count) const {
  const auto [bias, residual, low, high] = in_registers(call, column, offset);
  for (const float* addend : {bias, residual}) {
    if (addend != nullptr) simd::binary(Binary::add, y + offset, addend, y + offset, count);
  }
  if (low != -INFINITY || high != INFINITY)
    simd::unary({Unary::Kind::clip, low, high}, y + offset, y + offset, count);
  in_cache(call, y, offset, count);
}

}  // namespace onnxrun
