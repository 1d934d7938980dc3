#include "kernels/simd/integers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "kernels/simd/blocks.h"
#include "tests/kernels/targets.h"

namespace onnxrun {
namespace {

using test::for_each_target;

constexpr int unwritten = 77;

int64_t panel_width() { return simd::quantized_panel_vectors * simd::registers().lanes; }

/// Half of them lie at the ends of the range, where a sum of 16 bits would saturate.
template <class T>
std::vector<T> integers(int64_t count, int low, int high, unsigned seed = 0) {
  std::mt19937 random(count + seed);
  std::uniform_int_distribution<int> wider(low - ((high - low) / 2), high + ((high - low) / 2));
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(std::clamp(wider(random), low, high));
  return values;
}

uint8_t to_byte(double quotient, int zero_point, bool is_signed) {
  const double low = is_signed ? INT8_MIN : 0;
  return static_cast<uint8_t>(
      static_cast<int>(std::clamp(std::nearbyint(quotient) + zero_point, low, low + UINT8_MAX)));
}

template <class Input>
void check_integer_product(int64_t rows, int64_t width, int64_t depth, int64_t x_stride) {
  constexpr int64_t per_word = 4 / sizeof(Input);
  const int64_t stride = panel_width();
  const auto x = integers<Input>(rows * depth, 0, UINT8_MAX);
  const auto weights = integers<int8_t>(depth * stride, INT8_MIN, INT8_MAX);
  const auto by_row = integers<int32_t>(rows, -1000, 1000);
  const auto by_column = integers<int32_t>(width, INT8_MIN, INT8_MAX);
  const simd::OuterProduct correction{by_row.data(), by_column.data()};
  const auto offsets = integers<int32_t>(width, -1000, 1000);
  const std::vector<float> scales(width, 0x1p-10F);

  std::vector<int32_t> sums(rows * stride, unwritten);
  std::vector<uint8_t> bytes(sums.size(), unwritten);
  auto expected_sums = sums;
  auto expected_bytes = bytes;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t c = 0; c < width; ++c) {
      int32_t sum = offsets[c] - (by_row[row] * by_column[c]);
      for (int64_t k = 0; k < depth; ++k)
        sum += x[(row * x_stride) + k] *
               weights[(k / per_word * per_word * stride) + (per_word * c) + (k % per_word)];
      expected_sums[(row * stride) + c] = sum;
      expected_bytes[(row * stride) + c] = to_byte(sum * 0x1p-12, -9, true);
    }
  }

  const auto multiply = [&](void* y, simd::IntegerEpilogue::Result result) {
    simd::multiply_integers(
        {.x = x.data(),
         .y = y,
         .count = rows,
         .per_word = per_word,
         .x_stride = x_stride,
         .y_stride = stride,
         .length = depth},
        {weights.data(), width},
        {result, offsets.data(), {&correction, 1}, scales.data(), {}, {4, -9, true}});
  };
  multiply(sums.data(), simd::IntegerEpilogue::Result::sums);
  multiply(bytes.data(), simd::IntegerEpilogue::Result::quantized);
  EXPECT_EQ(sums, expected_sums);
  EXPECT_EQ(bytes, expected_bytes);
}

TEST(Integers, ProductsAreExact) {
  for_each_target([] {
    for (const int64_t rows : {1, 2, 6, 21}) {
      for (int64_t width = 1; width <= panel_width(); ++width) {
        // The second has rows that overlap as windows do.
        for (const auto [depth, stride] : {std::array{76, 76}, {60, 20}}) {
          check_integer_product<int16_t>(rows, width, depth, stride);
          if (simd::inputs_per_word() == 4)
            check_integer_product<uint8_t>(rows, width, depth, stride);
        }
      }
    }
  });
}

TEST(Integers, EveryByteIsLookedUp) {
  const auto table = integers<uint8_t>(UINT8_MAX + 1, 0, UINT8_MAX);
  std::vector<uint8_t> x(777);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<uint8_t>(i * 37);
  std::vector<uint8_t> expected(x.size() + 64, unwritten);
  std::ranges::transform(x, expected.begin(), [&](uint8_t byte) { return table[byte]; });
  for_each_target([&] {
    std::vector<uint8_t> y(expected.size(), unwritten);
    simd::look_up(x.data(), table.data(), y.data(), std::ssize(x));
    EXPECT_EQ(y, expected);
  });
}

void check_byte_columns(int64_t rows, int64_t columns, bool is_signed) {
  const auto x = integers<uint8_t>(rows * columns, 0, UINT8_MAX);
  const auto means = integers<float>(columns, 0, UINT8_MAX);
  const auto shifts = integers<float>(columns, -9, 9, 1);
  const std::vector<float> factors(columns, 0.75F);
  std::vector<int32_t> expected_sums(2 * columns);
  std::vector<uint8_t> expected(x.size() + 16, unwritten);
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int value = is_signed ? static_cast<int8_t>(x[i]) + 128 : x[i];
    const int64_t c = i % columns;
    expected_sums[c] += value;
    expected_sums[columns + c] += value * value;
    expected[i] = to_byte(((value - double{means[c]}) * factors[c]) + shifts[c], 5, !is_signed);
  }
  const simd::ByteMatrix matrix{x.data(), rows, columns, is_signed};
  std::vector<int32_t> sums(2 * columns);
  std::vector<uint8_t> y(expected.size(), unwritten);
  simd::sum_byte_columns(matrix, sums.data(), sums.data() + columns);
  simd::normalize_byte_columns(matrix, means.data(), factors.data(), shifts.data(),
                               {1, 5, !is_signed}, y.data());
  EXPECT_EQ(sums, expected_sums);
  EXPECT_EQ(y, expected);
}

TEST(Integers, ColumnsOfBytesAreSummedAndNormalized) {
  for_each_target([] {
    for (const int64_t columns : {1, 16, 37}) {
      check_byte_columns(7, columns, true);
      check_byte_columns(simd::ByteMatrix::most_rows, columns, false);
    }
  });
}

TEST(Integers, QuantizingRoundsTiesToEvenAndSaturates) {
  std::vector<float> x = {NAN, -INFINITY, INFINITY, -3e9F, 3e9F};
  for (int i = -600; i < 600; ++i) x.push_back(static_cast<float>(i));
  const std::vector<float> scales(x.size(), 2);
  const std::vector<float> zero_points(x.size(), 3);
  for_each_target([&] {
    for (const bool is_signed : {false, true}) {
      std::vector<uint8_t> y(x.size() + 16, unwritten);
      auto expected = y;
      for (size_t i = 0; i < x.size(); ++i)
        expected[i] = to_byte(std::isnan(x[i]) ? -INFINITY : x[i] / 2, 3, is_signed);
      simd::quantize(x.data(), scales.data(), zero_points.data(), is_signed, y.data(),
                     std::ssize(x));
      EXPECT_EQ(y, expected);
    }
  });
}

TEST(Integers, SumsAreRequantized) {
  const auto a = integers<uint8_t>(1003, 0, UINT8_MAX);
  const auto b = integers<uint8_t>(1003, 0, UINT8_MAX, 1);
  for_each_target([&] {
    for (const bool is_signed : {false, true}) {
      const std::array<simd::ByteFormat, 3> formats = {
          {{0.5F, 100, is_signed}, {0.25F, 7, is_signed}, {1, 31, is_signed}}};
      const auto real = [&](uint8_t byte, const simd::ByteFormat& format) {
        const int value = is_signed ? static_cast<int8_t>(byte) : byte;
        return static_cast<float>(value - format.zero_point) * format.scale;
      };
      std::vector<uint8_t> y(a.size() + 16, unwritten);
      auto expected = y;
      for (size_t i = 0; i < a.size(); ++i)
        expected[i] = to_byte(real(a[i], formats[0]) + real(b[i], formats[1]), 31, is_signed);
      simd::add_quantized(a.data(), b.data(), formats.data(), y.data(), std::ssize(a));
      EXPECT_EQ(y, expected);
    }
  });
}

/// Its scales are small integers, so that products with integers are exact.
class Blocks {
 public:
  static constexpr int64_t count = 3;

  Blocks(int bits, int64_t size, bool has_zero_points)
      : bits_(bits),
        size_(size),
        words_(integers<uint8_t>(depth() * panel_width() * bits / 8, 0, UINT8_MAX)),
        scales_(integers<float>(count * panel_width(), -2, 3)),
        zero_points_(
            integers<uint8_t>(has_zero_points ? count * panel_width() : 0, 0, (1 << bits) - 1)) {}

  int64_t depth() const { return count * size_; }

  simd::BlockPanel panel(int64_t width) const {
    return {reinterpret_cast<const int32_t*>(words_.data()),
            scales_.data(),
            zero_points_.empty() ? nullptr : zero_points_.data(),
            width,
            count,
            size_,
            bits_};
  }

  float at(int64_t row, int64_t column) const {
    const int64_t bit = row * bits_;
    const int byte = words_[(4 * ((bit / 32 * panel_width()) + column)) + (bit % 32 / 8)];
    const int64_t block = (row / size_ * panel_width()) + column;
    const int zero_point = zero_points_.empty() ? 1 << (bits_ - 1) : zero_points_[block];
    return static_cast<float>(((byte >> (bit % 8)) & ((1 << bits_) - 1)) - zero_point) *
           scales_[block];
  }

 private:
  int bits_;
  int64_t size_;
  std::vector<uint8_t> words_;
  std::vector<float> scales_;
  std::vector<uint8_t> zero_points_;
};

TEST(Blocks, PanelsAreDequantized) {
  for_each_target([] {
    for (const int bits : {2, 4, 8}) {
      for (const int64_t width : {simd::registers().lanes, panel_width()}) {
        const Blocks blocks(bits, 16, width == panel_width());
        std::vector<float> weights((blocks.depth() * width) + 16, unwritten);
        auto expected = weights;
        for (int64_t i = 0; i < blocks.depth() * width; ++i)
          expected[i] = blocks.at(i / width, i % width);
        simd::dequantize_panel(blocks.panel(width), weights.data());
        EXPECT_EQ(weights, expected) << bits << " bits";
      }
    }
  });
}

void check_nibble_product(int64_t block_size, bool has_zero_points, bool is_rounded) {
  constexpr int64_t rows = 6;
  const Blocks blocks(4, block_size, has_zero_points);
  const int64_t depth = blocks.depth() - 5;
  const int64_t stride = panel_width();
  const int64_t width = stride - 1;
  const int64_t group_size = std::min(block_size, simd::longest_group);
  auto x = integers<float>(rows * depth, -INT8_MAX, INT8_MAX);
  std::vector<float> values(rows * blocks.depth());
  std::vector<float> groups(2 * values.size() / group_size);
  const simd::PreparedRows prepared{values.data(), groups.data(), blocks.depth() / group_size,
                                    group_size, is_rounded};
  std::vector<float> y(rows * stride, unwritten);
  auto expected = y;
  for (int64_t row = 0; row < rows; ++row) {
    // Rounding to int8 then changes nothing.
    for (int64_t k = 0; k < depth; k += group_size) x[(row * depth) + k] = INT8_MAX;
    simd::prepare_row(&x[row * depth], depth, prepared, row);
    for (int64_t c = 0; c < width; ++c) {
      float& sum = expected[(row * stride) + c] = 0;
      for (int64_t k = 0; k < depth; ++k) sum += x[(row * depth) + k] * blocks.at(k, c);
    }
  }
  simd::multiply_nibbles(prepared, 0, 1, blocks.panel(width), y.data(), stride, {});
  simd::multiply_nibbles(prepared, 1, rows - 1, blocks.panel(width), &y[stride], stride, {});
  EXPECT_EQ(y, expected) << "blocks of " << block_size << (is_rounded ? ", rounded" : "");
}

TEST(Blocks, ProductsWithIntegersAreExact) {
  for_each_target([] {
    for (const int64_t block_size : {16, 32, 128}) {
      for (const bool has_zero_points : {false, true}) {
        for (const bool is_rounded : {false, true})
          check_nibble_product(block_size, has_zero_points, is_rounded);
      }
    }
  });
}

}  // namespace
}  // namespace onnxrun
