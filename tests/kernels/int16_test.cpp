// Products in int16, against plain loops: on every SIMD target, and with the rows that would break
// a careless scheme.
#include <numeric>

#include "tests/kernels/plain_loops.h"

namespace onnxrun::test {
namespace {

const Options fast = {.precision = "fast"};

using NativeInt16 = Seeded;

INSTANTIATE_TEST_SUITE_P(Seeds, NativeInt16, testing::Range(0U, 9U));

TEST_P(NativeInt16, MatrixProduct) {
  const int64_t rows = std::array{1, 2, 3, 5, 7, 8, 13, 50, 401}[GetParam()];
  const int64_t depth = rows > 50 ? 65 : draw.one_of({64, 99, 256, 257, 1025});
  const int64_t columns = draw.one_of({49, 64, 70, 96, 131});
  Feeds feeds{{"x", draw.tensor({rows, depth})}};
  const NamedTensors weights{{"w", draw.tensor({columns, depth})}, {"b", draw.tensor({columns})}};
  Tensor expected = convolve(feeds["x"].reshaped({rows, depth, 1}),
                             weights["w"].reshaped({columns, depth, 1}), weights["b"], {{1}})
                        .reshaped({rows, columns});
  const std::string epilogue = add_epilogue(draw, expected, feeds);
  expect_everywhere("c = Gemm<transB = 1>(x, w, b)" + epilogue, feeds, weights, expected,
                    "packed int16", fast);
}

TEST_P(NativeInt16, DirectConvolution) {
  Sliding window = Sliding::random(draw, rank, 2);
  window.kernel[0] = 4;
  window.strides.assign(rank, 1);
  window.strides[0] = draw.between(1, 2);
  const Shape input = joined({2, rank < 3 ? 259 : 65}, window.room(draw, 3));
  check_convolution(draw, window, input, draw.one_of({70, 81}), 1, "direct int16",
                    {.direct_convolution = true, .precision = "fast"});
}

TEST_P(NativeInt16, Winograd) {
  Sliding window{Shape(rank, 3)};
  window.pads.assign(2 * rank, 1);
  if (rank > 1 && GetParam() > 5) window.kernel.back() = 1;
  const Shape sizes =
      draw.several(rank, std::array{300, 17, 7}[rank - 1], std::array{400, 21, 8}[rank - 1]);
  check_convolution(draw, window, joined({draw.between(1, 2), draw.one_of({64, 67})}, sizes),
                    draw.one_of({64, 70}), 1, "winograd int16", fast);
}

TEST_P(NativeInt16, ConvTranspose) {
  const bool overlaps = GetParam() % 2 == 0;
  Sliding window{Shape(rank, overlaps ? 3 : 2), Shape(rank, 2)};
  if (overlaps) window.pads = draw.several(2 * rank, 0, 1);
  const Tensor x = draw.tensor(joined({2, 117}, draw.several(rank, 2, 4)));
  const NamedTensors weights{{"w", draw.tensor(joined({117, 68}, window.kernel))},
                             {"b", draw.tensor({68})}};
  expect_everywhere(format("y = ConvTranspose<{}>(x, w, b)", window.attributes()), {{"x", x}},
                    weights, convolve_transposed(x, weights["w"], weights["b"], window),
                    overlaps ? "phases int16" : "upsampling int16", fast);
}

/// Each result must be within the documented bound, which no overflow could meet.
void expect_bounded(const Tensor& x, const Tensor& w) {
  const int64_t depth = x.shape()[1];
  const int64_t columns = w.shape()[0];
  const std::string bytes = model_bytes(
      format("g ({} x) => (y) {{ y = Gemm<transB = 1>(x, w) }}", declared(x)), 20, {{"w", w}});
  for_each_target([&] {
    if (!simd::has_fast_int16()) return;
    const Session session = open_bytes(bytes, fast);
    ASSERT_EQ(session.profile({{"x", x}}).nodes[0].kernel, "packed int16");
    const Tensor y = session.run({{"x", x}})[0];
    for (int64_t i = 0; i < y.size(); ++i) {
      const auto row = x.values<float>().subspan(i / columns * depth, depth);
      const auto column = w.values<float>().subspan(i % columns * depth, depth);
      const auto dot = [](std::span<const float> a, std::span<const float> b) {
        return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus{},
                                  std::multiplies<double>{});
      };
      const double bound = 5e-4 * std::sqrt(dot(row, row)) * std::sqrt(dot(column, column));
      const float result = y.values<float>()[i];
      ASSERT_TRUE(std::isfinite(bound) ? std::abs(result - dot(row, column)) <= bound
                                       : std::isnan(result))
          << result << " for " << dot(row, column) << " in row " << i / columns << ", column "
          << i % columns;
    }
  });
}

/// Rows of one sign or of both, of ones alone, with one outlier, and of zeros.
Tensor hard_rows(int64_t count, int64_t depth, float magnitude) {
  Tensor rows = Draw(1).tensor({count, depth});
  for (int64_t i = 0; float& value : rows.mutable_values<float>()) {
    const int64_t row = i / depth;
    const bool is_outlier = i++ % depth == row;
    value =
        magnitude * std::array{value, std::abs(value), 1.0F, -1.0F, is_outlier ? -1 : value * 1e-6F,
                               0.0F}[row % 6];
  }
  return rows;
}

TEST(Int16, RowsThatAreParallelToColumnsDoNotOverflow) {
  for (const int64_t depth : {80, 255, 256, 1000, 40'001})
    expect_bounded(hard_rows(6, depth, 1), hard_rows(50, depth, 1));
}

TEST(Int16, TinyAndHugeNumbersKeepTheirDigits) {
  for (const auto& [x, w] : std::vector<std::pair<float, float>>{{1e-37F, 1e20F},
                                                                 {1e-30F, 1},
                                                                 {1e-17F, 1e-17F},
                                                                 {1e19F, 1e15F},
                                                                 {1e35F, 1},
                                                                 {3.4e38F, 1e-10F},
                                                                 {1, 1e-30F},
                                                                 {1e-3F, 1e35F}})
    expect_bounded(hard_rows(6, 300, x), hard_rows(50, 300, w));
}

TEST(Int16, WhatIsNotFiniteGivesNaNWhereverItIsReadAndNowhereElse) {
  for (const float odd : {NAN, INFINITY, -INFINITY}) {
    Tensor x = hard_rows(12, 301, 1);
    Tensor w = hard_rows(50, 301, 1);
    for (const int64_t at : {0, 1000, (6 * 301) - 1})
      x.mutable_values<float>()[at] = w.mutable_values<float>()[at] = odd;
    expect_bounded(x, w);
  }
}

}  // namespace
}  // namespace onnxrun::test
