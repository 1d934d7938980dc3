#include "kernels/native/attention.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "graph/core/memory.h"
#include "kernels/simd/int16.h"
#include "tests/kernels/targets.h"

namespace onnxrun {
namespace {

using ScoreTermKind = simd::ScoreTerm::Kind;

/// Two heads with a bias each and one mask, in which the last query sees no key.
class AttentionCase {
 public:
  AttentionCase(int64_t queries, int64_t keys, int64_t depth, int64_t width)
      : queries_(queries),
        keys_(keys),
        depth_(depth),
        width_(width),
        q_(normal({heads, queries, depth})),
        k_(normal({heads, keys, depth})),
        v_(normal({heads, keys, width})),
        bias_(normal({heads, queries, keys})),
        mask_(DType::boolean, {queries, keys}) {
    for (int64_t i = 0; i < (queries - 1) * keys; ++i)
      mask_.mutable_values<bool>()[i] = i % keys == 0 || random_() % 4 != 0;
  }

  /// This changes no probability, but the exponentials may no longer fit a float.
  void shift_bias(float by) {
    for (float& value : bias_.mutable_values<float>()) value += by;
  }

  void check(bool is_causal, double cap, Attention::Zeroing zeroing,
             Precision precision = Precision::float32) const {
    Routine routine;
    Tensor y(DType::float32, {heads, queries_, width_});
    add_attention(
        routine,
        {.q = routine.constant(q_),
         .k = routine.constant(k_).permuted({0, 2, 1}),
         .v = routine.constant(v_),
         .y = Operand::dense(y.type(), y.shape(), {}, {.address = y.mutable_data()}),
         .terms = {{routine.constant(bias_), {heads}},
                   {routine.constant(mask_), {heads}, ScoreTermKind::fill_if_false, -INFINITY}},
         .scale = scale,
         .cap = cap,
         .zeroing = zeroing,
         .causal_offsets =
             is_causal ? std::optional(routine.scalar(DType::int64, offset)) : std::nullopt},
        precision);
    const bool is_int16 = precision == Precision::int16;
    ASSERT_EQ(routine.implementation().ends_with("int16"), is_int16);
    routine.run({.scratch = allocate(routine.scratch_bytes()).get()});

    for (int64_t row = 0; row < heads * queries_; ++row) {
      const int64_t seen = is_causal ? std::min(keys_, (row % queries_) + offset + 1) : keys_;
      for (int64_t c = 0; const double expected : plain_row(row, seen, cap)) {
        const float actual = y.values<float>()[(row * width_) + c++];
        if (std::isnan(expected) && zeroing == Attention::Zeroing::none) {
          ASSERT_TRUE(std::isnan(actual)) << row;
        } else {
          ASSERT_NEAR(actual, std::isnan(expected) ? 0 : expected, is_int16 ? 5e-3 : 2e-5) << row;
        }
      }
    }
  }

 private:
  static constexpr int64_t heads = 2;
  static constexpr int64_t offset = 13;
  static constexpr double scale = 0.4;

  Tensor normal(const Shape& shape) {
    Tensor tensor(DType::float32, shape);
    std::normal_distribution<float> distribution;
    for (float& value : tensor.mutable_values<float>()) value = distribution(random_);
    return tensor;
  }

  std::vector<double> plain_row(int64_t row, int64_t seen, double cap) const {
    std::vector<double> sums(width_);
    double total = 0;
    for (int64_t key = 0; key < seen; ++key) {
      if (!mask_.values<bool>()[(row % queries_ * keys_) + key]) continue;
      const int64_t at = (row / queries_ * keys_) + key;
      double score = 0;
      for (int64_t i = 0; i < depth_; ++i)
        score +=
            scale * q_.values<float>()[(row * depth_) + i] * k_.values<float>()[(at * depth_) + i];
      if (cap > 0) score = cap * std::tanh(score / cap);
      const double weight = std::exp(score + bias_.values<float>()[(row * keys_) + key]);
      total += weight;
      for (int64_t c = 0; c < width_; ++c)
        sums[c] += weight * v_.values<float>()[(at * width_) + c];
    }
    for (double& sum : sums) sum /= total;
    return sums;
  }

  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t width_;
  std::mt19937 random_{static_cast<unsigned>(queries_ + keys_)};
  Tensor q_;
  Tensor k_;
  Tensor v_;
  Tensor bias_;
  Tensor mask_;
};

TEST(Attention, EqualsPlainLoops) {
  test::for_each_target([] {
    for (const int64_t queries : {2, 9, 55}) {
      for (const int64_t keys : {1, 16, 37, 64, 115}) {
        for (const int64_t width : {1, 4, 5, 8, 9, 70}) {
          SCOPED_TRACE(testing::Message() << queries << " x " << keys << " x " << width);
          AttentionCase sample(queries, keys, 1 + (width % 7), width);
          sample.check(false, 0, Attention::Zeroing::none);
          sample.check(true, 0, Attention::Zeroing::every_nan);
          sample.check(true, 1.5, Attention::Zeroing::none);
          for (const float by : {-15.0F, -85.0F, 160.0F, 30.0F}) {
            sample.shift_bias(by);
            sample.check(false, 0, Attention::Zeroing::none);
          }
        }
      }
    }
  });
}

TEST(Attention, IsCloseWithScoresInInt16) {
  test::for_each_target([] {
    if (!simd::has_fast_int16()) return;
    AttentionCase(151, 133, 255, 20).check(false, 0, Attention::Zeroing::none, Precision::int16);
    AttentionCase(149, 170, 450, 7)
        .check(true, 30, Attention::Zeroing::every_nan, Precision::int16);
  });
}

}  // namespace
}  // namespace onnxrun
