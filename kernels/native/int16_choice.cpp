#include "kernels/native/int16_choice.h"

#include "kernels/simd/int16.h"

namespace onnxrun {
namespace {

/// Floats are more exact, and so win a near tie.
bool beats_floats(double cost, int64_t length) { return cost < 0.9 * static_cast<double>(length); }

}  // namespace

bool allows_int16(const PrepareContext& node) {
  const Tensor* constant = node.constant(1);
  return node.options().precision == Precision::int16 && constant != nullptr &&
         constant->type() == DType::float32;
}

double int16_product_cost(int64_t length) {
  return (simd::int16_time() * static_cast<double>(length)) +
         static_cast<double>(5 * simd::int16_blocks(length));
}

double int16_conversion_cost(int64_t length) {
  return static_cast<double>(12 + (6 * divide_up(length, simd::registers().lanes)));
}

bool int16_pays(int64_t length, int64_t columns) {
  const auto vectors = static_cast<double>(divide_up(columns, simd::registers().lanes));
  return beats_floats(int16_product_cost(length) + (int16_conversion_cost(length) / vectors),
                      length);
}

bool int16_scores_pay(int64_t depth, int64_t queries, int64_t keys) {
  if (queries == 0 || keys == 0) return false;
  // Float scores get their scale and masks in registers, and these in a pass of their own.
  constexpr double finishing = 16;
  const auto vectors = static_cast<double>(divide_up(keys, simd::registers().lanes));
  const double converting = (int16_conversion_cost(depth) / vectors) +
                            (6 * static_cast<double>(depth) / static_cast<double>(queries));
  return beats_floats(int16_product_cost(depth) + finishing + converting, depth);
}

}  // namespace onnxrun
