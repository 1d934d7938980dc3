// The vector loops that serve several types, against plain ones on each target.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "kernels/simd/blends.h"
#include "kernels/simd/casts.h"
#include "kernels/simd/folds.h"
#include "kernels/simd/pairs.h"
#include "kernels/simd/simd.h"
#include "kernels/simd/wide_product.h"
#include "tests/kernels/targets.h"

namespace onnxrun::typed_loops {
namespace {

using test::for_each_target;

/// Small whole numbers, so that sums are exact in any order and ties are common.
template <class T>
std::vector<T> whole_numbers(int64_t count, unsigned seed = 0) {
  std::mt19937 random(count + seed);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(static_cast<int>(random() % 19) - 9);
  return values;
}

template <class T>
testing::AssertionResult are_same(const std::vector<T>& actual, const std::vector<T>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto got = convert<double>(actual[i]);
    const auto wanted = convert<double>(expected[i]);
    bool is_same = got == wanted && std::signbit(got) == std::signbit(wanted);
    if constexpr (std::is_integral_v<T>) is_same = actual[i] == expected[i];
    if (is_same || (std::isnan(got) && std::isnan(wanted))) continue;
    return testing::AssertionFailure() << "element " << i << " is " << got << ", not " << wanted;
  }
  return testing::AssertionSuccess();
}

template <class To, class From>
void check_cast(DType from, DType to, const std::vector<From>& x) {
  std::vector<To> expected(x.size() + 16);
  std::ranges::transform(x, expected.begin(), convert<To, From>);
  for_each_target([&] {
    std::vector<To> y(expected.size());
    simd::cast_between(from, to)(x.data(), y.data(), std::ssize(x));
    EXPECT_TRUE(are_same(y, expected)) << traits(from).name << " to " << traits(to).name;
  });
}

TEST(SimdCast, WidensEveryHalfAndRoundsAroundEachToTheNearestEven) {
  std::vector<Float16> halves;
  std::vector<float> floats = {65519.996F, 65520.0F, 1e30F, 1e-45F, 0x1p-25F, 0x1.000002p-25F};
  for (uint32_t bits = 0; bits <= 0x10000; ++bits) {
    halves.push_back({static_cast<uint16_t>(bits)});
    const float value = halves.back().to_float();
    const float tie = (value + Float16{static_cast<uint16_t>(bits + 1)}.to_float()) / 2;
    floats.insert(floats.end(),
                  {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
  }
  check_cast<float>(DType::float16, DType::float32, halves);
  check_cast<Float16>(DType::float32, DType::float16, floats);
  check_cast<BFloat16>(DType::float32, DType::bfloat16, floats);
}

TEST(SimdCast, TruncatesAndWrapsIntegersWhateverTheirNeighboursAre) {
  for (const float odd : {0.5F, -0x1p31F, 0x1p31F, 3e9F, 1e19F, -1e30F, INFINITY, NAN}) {
    for (const size_t position : {0, 36}) {
      std::vector<float> x = whole_numbers<float>(37);
      for (float& value : x) value *= 77.7F;
      x[position] = odd;
      check_cast<uint8_t>(DType::float32, DType::uint8, x);
      check_cast<int16_t>(DType::float32, DType::int16, x);
      check_cast<uint32_t>(DType::float32, DType::uint32, x);
      check_cast<int64_t>(DType::float32, DType::int64, x);
      check_cast<uint64_t>(DType::float32, DType::uint64, x);
      check_cast<uint8_t>(DType::float64, DType::uint8, std::vector<double>(x.begin(), x.end()));
    }
  }
  check_cast<float>(DType::uint64, DType::float32, whole_numbers<uint64_t>(37));
  check_cast<int64_t>(DType::int32, DType::int64, whole_numbers<int32_t>(37));
}

template <class T>
T plain_step(Binary function, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (function == Binary::add) return static_cast<T>(Wrapping(a) + Wrapping(b));
  if (function == Binary::subtract) return static_cast<T>(Wrapping(a) - Wrapping(b));
  if (function == Binary::multiply) return static_cast<T>(Wrapping(a) * Wrapping(b));
  return std::isnan(a) || (function == Binary::maximum ? a > b : a < b) ? a : b;
}

template <class T>
void check_lines(int64_t count, int64_t length, bool are_rows) {
  SCOPED_TRACE(testing::Message() << count << " lines of " << length << ", rows: " << are_rows);
  std::vector<T> x = whole_numbers<T>(count * length);
  std::ranges::replace(x, T{0}, T{1});
  if constexpr (std::is_floating_point_v<T>) {
    for (size_t i = 5; i < x.size() / 2; i += 41) x[i] = i % 3 == 0 ? -INFINITY : NAN;
  }
  const simd::Lines lines{dtype_of<T>,           x.data(), count,
                          are_rows ? length : 1, length,   are_rows ? 1 : count};
  const auto at = [&](int64_t n, int64_t i) { return x[(n * lines.spacing) + (i * lines.step)]; };
  for (const Binary function : {Binary::add, Binary::multiply, Binary::minimum, Binary::maximum}) {
    std::vector<T> results(count + 16);
    std::vector<int64_t> firsts(count + 16);
    std::vector<int64_t> lasts(count + 16);
    for (int64_t n = 0; n < count; ++n) {
      results[n] = at(n, 0);
      for (int64_t i = 1; i < length; ++i) results[n] = plain_step(function, results[n], at(n, i));
      const auto is_extreme = [&](int64_t i) {
        return at(n, i) == results[n] || std::isnan(at(n, i));
      };
      for (int64_t i = 0; i < length; ++i) {
        if (is_extreme(i)) lasts[n] = i;
        if (is_extreme(length - 1 - i)) firsts[n] = length - 1 - i;
      }
    }
    for_each_target([&] {
      std::vector<T> y(results.size());
      simd::fold_lines(function, lines, y.data());
      EXPECT_TRUE(are_same(y, results)) << "function " << static_cast<int>(function);
      if (function == Binary::add || function == Binary::multiply) return;
      for (const bool last : {false, true}) {
        std::vector<int64_t> positions(firsts.size());
        simd::find_extremes(function == Binary::maximum, last, lines, positions.data());
        EXPECT_EQ(positions, last ? lasts : firsts);
      }
    });
  }
}

template <class T>
class SimdLines : public testing::Test {};
using LineTypes = testing::Types<float, double, int32_t, int64_t, uint64_t>;
TYPED_TEST_SUITE(SimdLines, LineTypes);

TYPED_TEST(SimdLines, AreFoldedAndSearched) {
  for (const int64_t count : {1, 3, 16, 37}) {
    for (const int64_t length : {1, 2, 11, 12, 16, 33, 300}) {
      check_lines<TypeParam>(count, length, true);
      check_lines<TypeParam>(count, length, false);
    }
  }
}

template <class T>
void check_pairs() {
  constexpr int64_t count = 203;
  std::vector<T> a = whole_numbers<T>(count);
  std::vector<T> b = whole_numbers<T>(count, 1);
  std::ranges::replace(a, T{0}, T{1});
  if constexpr (std::is_floating_point_v<T>) a[3] = b[3] = a[4] = b[count - 1] = NAN;
  const std::array<const void*, 2> inputs = {a.data(), b.data()};
  for_each_target([&] {
    for (size_t test = 0; test < 5; ++test) {
      std::array<bool, count> y{};
      simd::comparison_loop(static_cast<simd::Comparison>(test), dtype_of<T>)(inputs.data(),
                                                                              y.data(), count);
      for (int64_t i = 0; i < count; ++i) {
        const std::array expected = {a[i] == b[i], (a[i] < b[i]), a[i] <= b[i], (a[i] > b[i]),
                                     a[i] >= b[i]};
        ASSERT_EQ(y[i], expected[test]) << "comparison " << test << " at " << i;
      }
    }
    using enum Binary;
    for (const Binary function : {add, subtract, multiply, minimum, maximum}) {
      if (sizeof(T) < 8) return;
      std::vector<T> expected(count + 16);
      std::vector<T> y(expected.size());
      for (int64_t i = 0; i < count; ++i) expected[i] = plain_step(function, a[i], b[i]);
      simd::wide_binary_loop(function, dtype_of<T>)(inputs.data(), y.data(), count);
      EXPECT_TRUE(are_same(y, expected)) << "function " << static_cast<int>(function);
    }
  });
}

TEST(SimdPairs, AreComparedAndCombined) {
  check_pairs<float>();
  check_pairs<double>();
  check_pairs<int64_t>();
  check_pairs<uint64_t>();
}

/// Tap t of run p reads run `p * step + t`, as far as there are runs.
template <class T>
void check_blend(simd::Blend blend, int64_t length, double step, int64_t before) {
  SCOPED_TRACE(testing::Message() << "runs of " << length << ", step " << step << ", of "
                                  << before);
  constexpr int64_t after = 45;
  const int64_t taps = blend == simd::Blend::copy ? 1 : 3;
  std::vector<T> x = whole_numbers<T>(before * length);
  std::tie(x[1], x[x.size() / 2]) = std::pair(INFINITY, NAN);
  const std::vector<T> weights = whole_numbers<T>(after * taps);
  const int64_t stride = (after * length) + simd::spare_entries;
  std::vector<int64_t> sources;
  std::vector<int32_t> elements(taps * stride);
  std::vector<T> element_weights(taps * stride);
  std::vector<T> expected(after * length, blend == simd::Blend::maximum ? -INFINITY : 0);
  for (int64_t entry = 0; entry < after * taps; ++entry) {
    const int64_t run = entry / taps;
    sources.push_back((static_cast<int64_t>(static_cast<double>(run) * step) + (entry % taps)) %
                      before);
    for (int64_t c = 0, i = run * length; c < length; ++c, ++i) {
      const int64_t listed = (entry % taps * stride) + i;
      elements[listed] = (sources.back() * length) + c;
      element_weights[listed] = weights[entry];
      const T value = x[elements[listed]];
      if (blend == simd::Blend::copy) expected[i] = value;
      if (blend == simd::Blend::copy || weights[entry] == 0) continue;
      expected[i] = blend == simd::Blend::sum ? expected[i] + (weights[entry] * value)
                                              : plain_step(Binary::maximum, expected[i], value);
    }
  }
  expected.erase(expected.begin(), expected.begin() + length);
  expected.resize(expected.size() + 16);
  for_each_target([&] {
    std::vector<T> y(expected.size());
    simd::blend_elements<T>(
        {blend, taps, stride, length, std::ssize(x), elements.data(), element_weights.data()},
        x.data(), length, after * length, y.data());
    EXPECT_TRUE(are_same(y, expected));
    if (blend == simd::Blend::copy) return;
    std::ranges::fill(y, 0);
    simd::blend_runs<T>({blend, taps, length, sources.data(), weights.data()}, x.data(), 1, after,
                        y.data());
    EXPECT_TRUE(are_same(y, expected));
  });
}

TEST(SimdBlend, ReadsTapsThatAreNearOrFarAndSkipsThoseWithoutWeight) {
  for (const auto blend : {simd::Blend::copy, simd::Blend::sum, simd::Blend::maximum}) {
    for (const int64_t length : {1, 3, 8, 115}) {
      for (const double step : {0.3, 1.0, 2.0, 3.4}) {
        for (const int64_t before : {5, 33, 160}) {
          check_blend<float>(blend, length, step, before);
          check_blend<double>(blend, length, step, before);
        }
      }
    }
  }
}

TEST(SimdBlend, WidensBytes) {
  constexpr int64_t length = 59;
  const std::vector<uint8_t> x = whole_numbers<uint8_t>(2 * length);
  const std::array<int64_t, 2> sources = {1, 0};
  const std::array weights = {0.25, 0.75};
  std::vector<double> expected(length + 16);
  for (int64_t i = 0; i < length; ++i) expected[i] = (0.25 * x[length + i]) + (0.75 * x[i]);
  for_each_target([&] {
    std::vector<double> y(expected.size());
    simd::blend_runs({simd::Blend::sum, 2, length, sources.data(), weights.data()}, x.data(), 0, 1,
                     y.data());
    EXPECT_EQ(y, expected);
  });
}

template <class T>
void check_wide_product(const simd::WideProduct& sizes) {
  const std::vector<T> a = whole_numbers<T>(sizes.rows * sizes.depth);
  const std::vector<T> b = whole_numbers<T>(sizes.depth * sizes.stride, 1);
  std::vector<T> expected(sizes.rows * sizes.stride, 7);
  for (int64_t r = 0; r < sizes.rows; ++r) {
    for (int64_t c = 0; c < sizes.columns; ++c) {
      T& sum = expected[(r * sizes.stride) + c] = 0;
      for (int64_t k = 0; k < sizes.depth; ++k)
        sum += a[(r * sizes.depth) + k] * b[(k * sizes.stride) + c];
    }
  }
  for_each_target([&] {
    std::vector<T> y(expected.size(), 7);
    simd::multiply_wide(sizes, a.data(), b.data(), y.data());
    EXPECT_EQ(y, expected);
  });
}

TEST(SimdWideProduct, HandlesEachRemainder) {
  for (const int64_t rows : {1, 6, 13}) {
    for (const int64_t depth : {1, 96, 200}) {
      for (const int64_t columns : {1, 8, 32, 45}) {
        check_wide_product<double>({rows, depth, columns, columns + 3});
        check_wide_product<uint64_t>({rows, depth, columns, columns + 3});
      }
    }
  }
}

template <class T>
void check_interleaving(int64_t channels, int64_t pixels) {
  const int64_t stride = pixels + 5;
  const std::vector<T> x = whole_numbers<T>(channels * pixels);
  std::vector<T> expected(channels * stride);
  for (int64_t i = 0; i < std::ssize(x); ++i)
    expected[(i % channels * stride) + (i / channels)] = x[i];
  for_each_target([&] {
    std::vector<T> planes(expected.size());
    std::vector<T> back(x.size());
    EXPECT_TRUE(simd::try_interleaving(sizeof(T), x.data(), channels, planes.data(), stride, pixels,
                                       channels));
    EXPECT_TRUE(simd::try_interleaving(sizeof(T), planes.data(), stride, back.data(), channels,
                                       channels, pixels));
    EXPECT_EQ(planes, expected);
    EXPECT_EQ(back, x);
  });
}

TEST(SimdInterleaving, SplitsPixelsIntoPlanesAndBack) {
  for (const int64_t channels : {2, 3, 4}) {
    for (const int64_t pixels : {1, 64, 151}) {
      check_interleaving<uint8_t>(channels, pixels);
      check_interleaving<uint32_t>(channels, pixels);
    }
  }
}

TEST(SimdWideUnary, KeepsFifteenDigitsAtEveryMagnitude) {
  using enum Unary::Kind;
  std::vector<double> x = {NAN,  INFINITY, -INFINITY, 0,     -0.0,  2.5,
                           -3.5, 709.7,    -745,      1e308, 5e-324};
  for (int step = -80 * 8; step < 60 * 8; ++step)
    x.insert(x.end(), {std::exp2(step / 8.0), -std::exp2(step / 8.0)});
  const std::vector<std::pair<Unary, double (*)(double)>> cases = {
      {{abs}, [](double v) { return std::abs(v); }},
      {{clip, -1, 6}, [](double v) { return std::clamp(v, -1.0, 6.0); }},
      {{exp}, [](double v) { return std::exp(v); }},
      {{negate}, [](double v) { return -v; }},
      {{relu}, [](double v) { return std::max(v, 0.0); }},
      {{round}, [](double v) { return std::nearbyint(v); }},
      {{sigmoid}, [](double v) { return 1 / (1 + std::exp(-v)); }},
      {{sqrt}, [](double v) { return std::sqrt(v); }},
      {{square}, [](double v) { return v * v; }},
      {{tanh}, [](double v) { return std::tanh(v); }},
  };
  for (const auto& each : cases) {
    for_each_target([&] {
      std::vector<double> y = x;
      ASSERT_TRUE(simd::try_unary(each.first, y.data(), y.data(), std::ssize(y)));
      for (size_t i = 0; i < x.size(); ++i) {
        const double wanted = each.second(x[i]);
        const bool is_near =
            std::isfinite(wanted) && std::abs(y[i] - wanted) <= 1e-15 * std::abs(wanted);
        ASSERT_TRUE(is_near || y[i] == wanted || (std::isnan(wanted) && std::isnan(y[i])))
            << "kind " << static_cast<int>(each.first.kind) << " of " << x[i] << " is " << y[i];
      }
    });
  }
}

}  // namespace
}  // namespace onnxrun::typed_loops
