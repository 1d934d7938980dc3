#include "kernels/simd/simd.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <random>

#include "kernels/simd/channels.h"
#include "tests/kernels/targets.h"

namespace onnxrun {
namespace {

using test::for_each_target;
using Floats = std::vector<float>;
using Doubles = std::vector<double>;
using Kind = Unary::Kind;

// Around each vector width, and beyond a block of the sums.
constexpr std::array<int64_t, 14> lengths = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 257, 4111};
constexpr std::array folds = {Binary::add, Binary::minimum, Binary::maximum};
constexpr float untouched = -12345;
constexpr double relative_tolerance = 2e-6;
// For results that are a difference of numbers near 1.
constexpr double cancellation = 1e-6;

Floats noise(int64_t count, float mean = 0, unsigned seed = 0) {
  std::mt19937 random(count + seed);
  std::normal_distribution<float> normal(mean, 1);
  Floats values(count);
  for (float& value : values) value = normal(random);
  return values;
}

Floats special_values() {
  Floats values = {NAN};
  for (const float x : {0.0F, 1e-45F, 1e-40F, FLT_MIN, 0.5F, 1.0F, 1.5F, 2.5F, 88.5F, 88.8F, 103.0F,
                        8388607.5F, FLT_MAX, INFINITY})
    values.insert(values.end(), {x, -x});
  return values;
}

/// Has room for a vector more than `count`, to catch writes past the end.
Floats output(int64_t count) { return Floats(count + 16, untouched); }

bool is_close(float actual, double expected, double absolute) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(static_cast<float>(expected))) return actual == static_cast<float>(expected);
  return std::abs(actual - expected) <= absolute + (relative_tolerance * std::abs(expected));
}

testing::AssertionResult matches(const Floats& actual, const Doubles& expected,
                                 double absolute = FLT_MIN) {
  for (size_t i = 0; i < actual.size(); ++i) {
    const double wanted = i < expected.size() ? expected[i] : untouched;
    if (is_close(actual[i], wanted, absolute)) continue;
    return testing::AssertionFailure() << "element " << i << " of " << expected.size() << " is "
                                       << actual[i] << ", not " << wanted;
  }
  return testing::AssertionSuccess();
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }

struct UnaryCase {
  Unary function;
  double (*plain)(double);
  double absolute = FLT_MIN;
};

const auto unary_cases = std::to_array<UnaryCase>({
    {{Kind::abs}, [](double x) { return std::abs(x); }},
    {{Kind::affine, 0.75F, -2}, [](double x) { return (0.75 * x) - 2; }, cancellation},
    {{Kind::ceil}, [](double x) { return std::ceil(x); }},
    {{Kind::clip, -1, 6}, [](double x) { return std::clamp(x, -1.0, 6.0); }},
    {{Kind::cube}, [](double x) { return x * x * x; }},
    {{Kind::elu, 1.5F, 0.5F}, [](double x) { return 0.5 * (x > 0 ? x : 1.5 * std::expm1(x)); }},
    {{Kind::erf}, [](double x) { return std::erf(x); }},
    {{Kind::exp}, [](double x) { return std::exp(x); }},
    {{Kind::floor}, [](double x) { return std::floor(x); }},
    {{Kind::gelu},
     [](double x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2)); },
     cancellation},
    {{Kind::gelu_tanh},
     [](double x) {
       const double inner = std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x));
       return x / 2 * (1 + std::tanh(inner));
     },
     cancellation},
    {{Kind::hard_sigmoid, 0.25F, 0.5F},
     [](double x) { return std::clamp((x / 4) + 0.5, 0.0, 1.0); },
     cancellation},
    {{Kind::hard_swish},
     [](double x) { return x * std::clamp((x / 6) + 0.5, 0.0, 1.0); },
     cancellation},
    {{Kind::leaky_relu, 0.125F}, [](double x) { return x < 0 ? x / 8 : x; }},
    {{Kind::log}, [](double x) { return std::log(x); }},
    {{Kind::mish}, [](double x) { return x * std::tanh(softplus(x)); }},
    {{Kind::negate}, [](double x) { return -x; }},
    {{Kind::reciprocal}, [](double x) { return 1 / x; }},
    {{Kind::relu}, [](double x) { return x < 0 ? 0 : x; }},
    {{Kind::round}, [](double x) { return std::nearbyint(x); }},
    {{Kind::sigmoid}, logistic},
    {{Kind::softplus}, softplus},
    {{Kind::softsign}, [](double x) { return x / (1 + std::abs(x)); }},
    {{Kind::sqrt}, [](double x) { return std::sqrt(x); }},
    {{Kind::square}, [](double x) { return x * x; }},
    // A sigmoid may flush to 0 below FLT_MIN, which swish then multiplies by x.
    {{Kind::swish, 2}, [](double x) { return x * logistic(2 * x); }, 64 * FLT_MIN},
    {{Kind::thresholded_relu, 0.5F}, [](double x) { return x > 0.5 ? x : 0; }},
    {{Kind::tanh}, [](double x) { return std::tanh(x); }},
    {{Kind::atan}, [](double x) { return std::atan(x); }},
    {{Kind::cos}, [](double x) { return std::cos(x); }},
    {{Kind::sign}, [](double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x); }},
    {{Kind::sin}, [](double x) { return std::sin(x); }},
});

void check_unary(const Floats& x) {
  for (const auto& [function, plain, absolute] : unary_cases) {
    SCOPED_TRACE(testing::Message() << "kind " << static_cast<int>(function.kind));
    Doubles expected(x.size());
    std::ranges::transform(x, expected.begin(), plain);
    for_each_target([&] {
      Floats y = output(std::ssize(x));
      simd::unary(function, x.data(), y.data(), std::ssize(x));
      EXPECT_TRUE(matches(y, expected, absolute));
      y = x;
      simd::unary(function, y.data(), y.data(), std::ssize(x));
      EXPECT_TRUE(matches(y, expected, absolute)) << "in place";
    });
  }
}

TEST(SimdUnary, HasACaseForEachVectorForm) {
  for (size_t i = 0; i < unary_cases.size(); ++i)
    EXPECT_EQ(unary_cases[i].function.kind, static_cast<Kind>(i));
  EXPECT_FALSE(simd::has_vector_form(static_cast<Kind>(unary_cases.size())));
}

TEST(SimdUnary, HandlesAnyLength) {
  check_unary({});
  for (const int64_t length : lengths) check_unary(noise(length));
}

TEST(SimdUnary, IsAccurateAtEveryMagnitude) {
  Floats x;
  for (int step = -149 * 16; step < 128 * 16; ++step) {
    const auto magnitude = static_cast<float>(std::exp2(step / 16.0));
    x.insert(x.end(), {magnitude, -magnitude});
  }
  check_unary(x);
}

TEST(SimdUnary, IsAccurateNearTheZerosOfSineAndCosine) {
  Floats x;
  for (int quarter = 1; quarter < 30'000; ++quarter)
    x.push_back(static_cast<float>(quarter * std::numbers::pi / 2));
  check_unary(x);
}

TEST(SimdUnary, KeepsNanAndTheInfinities) { check_unary(special_values()); }

double plain(Binary function, double a, double b) {
  switch (function) {
    case Binary::add: return a + b;
    case Binary::subtract: return a - b;
    case Binary::multiply: return a * b;
    case Binary::divide: return a / b;
    case Binary::minimum: return std::isunordered(a, b) ? NAN : std::min(a, b);
    case Binary::maximum: return std::isunordered(a, b) ? NAN : std::max(a, b);
    case Binary::prelu: return a < 0 ? a * b : a;
    default: throw std::logic_error("a vector form has no plain one");
  }
}

void check_binary(const Floats& a, const Floats& b) {
  for (int code = 0; simd::has_vector_form(static_cast<Binary>(code)); ++code) {
    const auto function = static_cast<Binary>(code);
    Doubles expected(a.size());
    for (size_t i = 0; i < a.size(); ++i) expected[i] = plain(function, a[i], b[i]);
    for_each_target([&] {
      Floats y = output(std::ssize(a));
      std::ranges::copy(b, y.begin());
      simd::binary(function, a.data(), y.data(), y.data(), std::ssize(a));
      EXPECT_TRUE(matches(y, expected)) << "function " << code;
    });
  }
}

TEST(SimdBinary, HandlesAnyLength) {
  for (const int64_t length : lengths) check_binary(noise(length), noise(length, 0, 1));
}

TEST(SimdBinary, HandlesEachPairOfSpecialValues) {
  const Floats special = special_values();
  for (const float b : special) check_binary(special, Floats(special.size(), b));
}

double plain_fold(Binary function, const float* x, int64_t count, int64_t stride = 1) {
  double result = x[0];
  for (int64_t i = 1; i < count; ++i) result = plain(function, result, x[i * stride]);
  return result;
}

void check_fold(const Floats& x) {
  for (const Binary function : folds) {
    for_each_target([&] {
      EXPECT_TRUE(matches({simd::fold(function, x.data(), std::ssize(x))},
                          {plain_fold(function, x.data(), std::ssize(x))}))
          << "function " << static_cast<int>(function) << " of " << x.size();
    });
  }
}

/// Calls `check` with each special value at each position of an array that ends in a short vector.
void with_special_values(void (*check)(const Floats&)) {
  for (const float special : {NAN, INFINITY, -INFINITY}) {
    for (size_t position = 0; position < 35; ++position) {
      SCOPED_TRACE(testing::Message() << special << " at " << position);
      Floats x = noise(35, 5);
      x[position] = special;
      check(x);
    }
  }
}

TEST(SimdFold, IgnoresTheLanesBeyondTheEnd) {
  for (const int64_t length : lengths) {
    check_fold(noise(length, 10));
    check_fold(noise(length, -10));
  }
}

TEST(SimdFold, FindsASpecialValueAnywhere) { with_special_values(check_fold); }

TEST(SimdFold, SumsAMillionTermsAccurately) { check_fold(noise(1'000'003, 10)); }

TEST(SimdFold, FoldsEachColumnOfAStridedMatrix) {
  for (const int64_t rows : {1, 2, 256, 257, 600}) {
    for (const int64_t columns : {1, 7, 16, 35}) {
      const int64_t stride = columns + 3;
      Floats x = noise(rows * stride, 10);
      if (columns > 2)
        std::tie(x[0], x[((rows - 1) * stride) + 1], x[2]) = std::tuple(NAN, NAN, -INFINITY);
      for (const Binary function : folds) {
        Doubles expected(columns);
        for (int64_t c = 0; c < columns; ++c)
          expected[c] = plain_fold(function, &x[c], rows, stride);
        for_each_target([&] {
          Floats y = output(columns);
          simd::fold_columns(function, x.data(), rows, stride, y.data(), columns);
          EXPECT_TRUE(matches(y, expected)) << rows << " rows";
        });
      }
    }
  }
}

void check_softmax(const Floats& x) {
  const double top = plain_fold(Binary::maximum, x.data(), std::ssize(x));
  double total = 0;
  for (const float value : x) total += std::exp(value - top);
  Doubles shares;
  Doubles logarithms;
  for (const float value : x) {
    shares.push_back(std::exp(value - top) / total);
    logarithms.push_back(value - top - std::log(total));
  }
  for_each_target([&] {
    Floats y = output(std::ssize(x));
    simd::softmax(x.data(), y.data(), std::ssize(x));
    EXPECT_TRUE(matches(y, shares));
    std::ranges::copy(x, y.begin());
    simd::log_softmax(y.data(), y.data(), std::ssize(x));
    EXPECT_TRUE(matches(y, logarithms, cancellation));
    if (x.size() > 256) return;
    simd::softmax_columns(x.data(), y.data(), std::ssize(x), 1, 1, false);
    EXPECT_TRUE(matches(y, shares));
    simd::softmax_columns(x.data(), y.data(), std::ssize(x), 1, 1, true);
    EXPECT_TRUE(matches(y, logarithms, cancellation));
  });
}

TEST(SimdSoftmax, HandlesAnyLengthAndOffset) {
  for (const int64_t length : lengths) {
    for (const float mean : {0.0F, 1000.0F, -1000.0F}) check_softmax(noise(length, mean));
  }
}

TEST(SimdSoftmax, FindsASpecialValueAnywhere) { with_special_values(check_softmax); }

TEST(SimdSoftmax, TellsTheTwoKindsOfMaskApart) {
  check_softmax(Floats(19, -INFINITY));
  check_softmax(Floats(19, -FLT_MAX));
}

/// The mean, and the sum of the squared deviations from it.
std::pair<double, double> plain_moments(const float* x, int64_t count, int64_t stride = 1) {
  const double mean = plain_fold(Binary::add, x, count, stride) / static_cast<double>(count);
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) squares += std::pow(x[i * stride] - mean, 2);
  return {mean, squares};
}

void check_moments(const Floats& x) {
  const auto [mean, squares] = plain_moments(x.data(), std::ssize(x));
  for_each_target([&] {
    const simd::Moments moments = simd::moments(x.data(), std::ssize(x));
    EXPECT_TRUE(matches({moments.mean, moments.variance},
                        {mean, squares / static_cast<double>(x.size())}, cancellation));
  });
}

TEST(SimdMoments, StayAccurateFarFromZero) {
  for (const int64_t length : lengths) {
    for (const float mean : {0.0F, 1000.0F}) check_moments(noise(length, mean));
  }
}

TEST(SimdMoments, FindASpecialValueAnywhere) { with_special_values(check_moments); }

/// Takes in the first `split` elements of a matrix, and then the rest of its first `count`.
void check_column_moments(Floats x, int64_t columns, int64_t split, int64_t count) {
  if (columns > 2) x[0] = NAN;
  Doubles expected(3 * columns);
  for (int64_t c = 0; c < columns; ++c) {
    const int64_t rows = (count - c + columns - 1) / columns;
    expected[c] = static_cast<double>(rows);
    std::tie(expected[columns + c], expected[(2 * columns) + c]) =
        plain_moments(&x[c], rows, columns);
  }
  for_each_target([&] {
    Floats moments = output(3 * columns);
    std::fill_n(moments.begin(), 3 * columns, 0);
    simd::accumulate_moments(x.data(), split, columns, moments.data());
    simd::accumulate_moments(&x[split], count - split, columns, moments.data());
    EXPECT_TRUE(matches(moments, expected, cancellation));
  });
}

TEST(SimdMoments, AreTakenOfEachColumn) {
  for (const int64_t rows : {1, 3, 64}) {
    for (const int64_t columns : lengths) {
      Floats x = noise(rows * columns, 100);
      if (columns > 2) x[1] = INFINITY;
      check_column_moments(x, columns, 0, rows * columns);
    }
  }
}

TEST(SimdMoments, AccumulateOverRunsAndAShortLastRow) {
  for (const int64_t columns : lengths)
    check_column_moments(noise(64 * columns), columns, 21 * columns,
                         (63 * columns) + (columns / 2));
}

TEST(SimdNormalize, ScalesAndShiftsRowsAndColumns) {
  constexpr int64_t rows = 3;
  for (const int64_t columns : lengths) {
    Floats x = noise(rows * columns);
    if (columns > 2) std::tie(x[0], x[1]) = std::pair(NAN, INFINITY);
    const Floats means = noise(columns, 0, 1);
    const Floats scale = noise(columns, 0, 2);
    const Floats shift = noise(columns, 0, 3);
    Floats table;
    for (const Floats* part : {&means, &scale, &shift})
      table.insert(table.end(), part->begin(), part->begin() + columns);
    Doubles row;
    Doubles matrix;
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t c = i % columns;
      if (i < columns) row.push_back(((x[i] - 0.25) * 1.5 * scale[c]) + shift[c]);
      matrix.push_back(((static_cast<double>(x[i]) - means[c]) * scale[c]) + shift[c]);
    }
    for_each_target([&] {
      Floats y = output(rows * columns);
      simd::normalize(x.data(), 0.25F, 1.5F, scale.data(), shift.data(), y.data(), columns);
      EXPECT_TRUE(matches(y, row, cancellation));
      simd::normalize_channels(x.data(), rows * columns, columns, table.data(), {}, y.data());
      EXPECT_TRUE(matches(y, matrix, cancellation));
    });
  }
}

}  // namespace
}  // namespace onnxrun
