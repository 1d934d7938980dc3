#include "shape/dim/dim.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cctype>
#include <random>
#include <span>

#include "graph/core/fault.h"

namespace onnxrun {

void PrintTo(const Dim& dim, std::ostream* out) { *out << to_string(dim); }

namespace {

class DimTest : public testing::Test {
 public:
  const Dim batch = Dim::symbol("batch", {1, largest_size});
  const Dim time = Dim::symbol("time", {1, largest_size});
  const Dim h = Dim::symbol("h", {0, largest_size});
};

TEST_F(DimTest, EqualPolynomialsHaveOneForm) {
  EXPECT_EQ(batch * time, time * batch);
  EXPECT_EQ((h + 1) * (h - 1), (h * h) - 1);
  EXPECT_EQ((h + batch - h - batch + 3).number(), 3);
  EXPECT_NE(Dim::symbol("h", h.bounds()), h);
}

TEST_F(DimTest, DivisionCancelsCommonFactors) {
  EXPECT_EQ(floor_div(batch * time * 512, batch * 64), 8 * time);
  EXPECT_EQ(floor_div((batch * time) + batch, time + 1), batch);
  EXPECT_EQ(floor_div((2 * h) + 2, 4), floor_div(h + 1, 2));
  EXPECT_EQ(mod((6 * h) + 5, 3), 2);
}

TEST_F(DimTest, NestedDivisionsMerge) {
  EXPECT_EQ(floor_div(floor_div(h, 2), 2), floor_div(h, 4));
  EXPECT_EQ(ceil_div(ceil_div(h, 2), 2), ceil_div(h, 4));
}

TEST_F(DimTest, NumbersDivideAsInPython) {
  EXPECT_EQ(floor_div(-7, 2), -4);
  EXPECT_EQ(floor_div(7, -2), -4);
  EXPECT_EQ(ceil_div(-7, 2), -3);
  EXPECT_EQ(mod(-7, 2), 1);
  EXPECT_EQ(mod(7, -2), -1);
}

TEST_F(DimTest, BoundsSettleMinimaMaximaAndBroadcasts) {
  EXPECT_EQ(max(batch, 1), batch);
  EXPECT_EQ(min(h, floor_div(h, 2)), floor_div(h, 2));
  EXPECT_EQ(min(min(h, batch), time), min(h, min(time, batch)));
  EXPECT_EQ(broadcast(h, 1), h);
  EXPECT_EQ(broadcast(h, 5), 5);
  EXPECT_EQ(broadcast(batch, time), max(batch, time));
  EXPECT_NE(broadcast(h, time), max(h, time));
}

TEST_F(DimTest, ProvesOnlyWhatAlwaysHolds) {
  EXPECT_TRUE(provably_at_least(h, 2 * floor_div(h, 2)));
  EXPECT_TRUE(provably_at_least(max(h, time), min(h, 5)));
  EXPECT_TRUE(provably_different(h + 1, h));
  EXPECT_FALSE(provably_at_least(h, 1));
  EXPECT_FALSE(provably_different(2 * h, h));
}

TEST_F(DimTest, PrintsAsAPersonWouldWrite) {
  EXPECT_EQ(to_string(Dims{batch, 3, ceil_div(h, 2)}), "[batch, 3, (h+1)//2]");
  EXPECT_EQ(to_string(floor_div(h - 3, 2) + 1), "(h-1)//2");
  EXPECT_EQ(to_string(time * 8 * batch), "8*batch*time");
  EXPECT_EQ(to_string(5 - h), "5-h");
  EXPECT_EQ(to_string(mod(h, 4)), "h%4");
  EXPECT_EQ(to_string(-floor_div(h, 2)), "-(h//2)");
  EXPECT_EQ(to_string(h + Dim::unknown()), "?");
}

TEST_F(DimTest, OverflowAndDivisionByZeroAreFaults) {
  EXPECT_THROW(Dim(INT64_MAX) + 1, Fault);
  EXPECT_THROW(-Dim(INT64_MIN), Fault);
  EXPECT_THROW(h * largest_size * largest_size, Fault);
  EXPECT_THROW(floor_div(INT64_MIN, -1), Fault);
  EXPECT_THROW(floor_div(h, 0), Fault);
}

TEST_F(DimTest, AnExpressionThatGrowsTooLongBecomesUnknown) {
  Dim size = h;
  for (int i = 0; i < 12; ++i) size = size * (Dim::symbol("a", {0, 9}) + 1);
  EXPECT_FALSE(size.is_closed());
  EXPECT_TRUE(provably_at_least(size, 0));
}

/// Values of the symbols a, b and c.
using Point = std::array<int64_t, 3>;

int64_t python_quotient(int64_t a, int64_t b) {
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Evaluates a printed Dim by Python's rules.
class Reader {
 public:
  Reader(std::string_view text, Point point) : rest_(text), point_(point) {}

  int64_t sum() {
    for (int64_t value = term();;) {
      if (accept("+")) {
        value += term();
      } else if (accept("-")) {
        value -= term();
      } else {
        return value;
      }
    }
  }

 private:
  bool accept(std::string_view token) {
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  int64_t term() {
    for (int64_t value = factor();;) {
      if (accept("*")) {
        value *= factor();
      } else if (accept("//")) {
        value = python_quotient(value, factor());
      } else if (accept("%")) {
        const int64_t divisor = factor();
        value -= divisor * python_quotient(value, divisor);
      } else {
        return value;
      }
    }
  }

  int64_t factor() {
    if (accept("-")) return -factor();
    if (const bool least = accept("min("); least || accept("max(") || accept("(")) {
      int64_t value = sum();
      while (accept(", ")) value = least ? std::min(value, sum()) : std::max(value, sum());
      EXPECT_TRUE(accept(")"));
      return value;
    }
    size_t length = 1;
    const int64_t value = std::isdigit(rest_.at(0)) != 0 ? std::stoll(std::string(rest_), &length)
                                                         : point_.at(rest_[0] - 'a');
    rest_.remove_prefix(length);
    return value;
  }

  std::string_view rest_;
  Point point_;
};

/// An expression, and what plain integers give at each point where it is defined.
struct Sample {
  Dim dim;
  std::vector<std::optional<int64_t>> values;
};

struct Operation {
  Dim (*on_dims)(const Dim&, const Dim&);
  std::optional<int64_t> (*on_integers)(int64_t, int64_t);
};

using Number = std::optional<int64_t>;

const auto operations = std::to_array<Operation>({
    {operator+, [](int64_t a, int64_t b) -> Number { return a + b; }},
    {operator-, [](int64_t a, int64_t b) -> Number { return a - b; }},
    {operator*, [](int64_t a, int64_t b) -> Number { return a * b; }},
    {floor_div, [](int64_t a, int64_t b) { return b == 0 ? Number() : python_quotient(a, b); }},
    {ceil_div, [](int64_t a, int64_t b) { return b == 0 ? Number() : -python_quotient(-a, b); }},
    {mod, [](int64_t a, int64_t b) { return b == 0 ? Number() : a - (b * python_quotient(a, b)); }},
    {min, [](int64_t a, int64_t b) -> Number { return std::min(a, b); }},
    {max, [](int64_t a, int64_t b) -> Number { return std::max(a, b); }},
    {is_less, [](int64_t a, int64_t b) -> Number { return a < b ? 1 : 0; }},
    {is_equal, [](int64_t a, int64_t b) -> Number { return a == b ? 1 : 0; }},
    {broadcast,
     [](int64_t a, int64_t b) -> Number {
       if (a < 0 || b < 0 || (a != b && a != 1 && b != 1)) return {};
       return a == 1 ? b : a;
     }},
});

class RandomDims : public testing::Test {
 public:
  RandomDims() {
    for (const int64_t a : {0, 1, 2, 7}) {
      for (const int64_t b : {1, 2, 12}) {
        for (const int64_t c : {-5, 0, 1, 6}) points.push_back({a, b, c});
      }
    }
  }

  Sample draw(int depth) {
    if (depth == 0 || random() % 6 == 0) return leaf();
    const Operation& operation = operations.at(random() % operations.size());
    Sample left = draw(depth - 1);
    const Sample right = draw(depth - 1);
    Sample result;
    for (size_t i = 0; i < points.size(); ++i) {
      const bool defined = left.values[i] && right.values[i];
      result.values.push_back(defined ? operation.on_integers(*left.values[i], *right.values[i])
                                      : Number());
    }
    if (result.values == std::vector<Number>(points.size())) return left;
    result.dim = operation.on_dims(left.dim, right.dim);
    return result;
  }

  int64_t substitute(const Dim& dim, const Point& point) const {
    const auto value_of = [&](const Dim& symbol) { return point.at(to_string(symbol)[0] - 'a'); };
    return dim.substitute(value_of).number();
  }

  std::mt19937 random{1};
  std::vector<Point> points;
  const std::array<Dim, 3> symbols = {Dim::symbol("a", {0, largest_size}),
                                      Dim::symbol("b", {1, 12}), Dim::symbol("c", {-5, 6})};

 private:
  Sample leaf() {
    const size_t choice = random() % 5;
    const int64_t number = static_cast<int64_t>(random() % 10) - 3;
    Sample sample{choice < symbols.size() ? symbols[choice] : number};
    for (const Point& point : points)
      sample.values.emplace_back(choice < symbols.size() ? point[choice] : number);
    return sample;
  }
};

TEST_F(RandomDims, EvaluateAndPrintLikePlainIntegers) {
  int checked = 0;
  for (int round = 0; round < 3000; ++round) {
    const auto [dim, values] = draw(3);
    const std::string text = to_string(dim);
    for (size_t i = 0; i < points.size(); ++i) {
      if (!values[i]) continue;
      const auto where = [&] { return text + " at " + testing::PrintToString(points[i]); };
      ASSERT_GE(*values[i], dim.bounds().low) << where();
      ASSERT_LE(*values[i], dim.bounds().high) << where();
      if (!dim.is_closed()) continue;
      ASSERT_EQ(substitute(dim, points[i]), *values[i]) << where();
      ASSERT_EQ(Reader(text, points[i]).sum(), *values[i]) << where();
      ++checked;
    }
  }
  EXPECT_GT(checked, 50'000);
}

TEST_F(RandomDims, GiveAFaultOrTheRightValueAtTheEndsOfInt64) {
  const Dim& c = symbols[2];
  Dims operands = {1 - c, -c};
  for (const int64_t end : {INT64_MIN, INT64_MIN + 1, INT64_MIN / 2, INT64_MAX})
    operands.insert(operands.end(), {end, c + end, c * end, floor_div(c, 2) * end});

  int checked = 0;
  const auto check = [&](const Operation& operation, const Dim& x, const Dim& y) {
    const Dim result = operation.on_dims(x, y);
    const std::string text = to_string(result);
    cancel(x, result);
    as_remainder(result);
    for (const int64_t size : {-1, 0, 1, 2}) {
      const auto at = [&](const Dim& dim) { return evaluate(dim, {{"c", size}}); };
      if (!at(x) || !at(y) || !at(result)) continue;
      ASSERT_EQ(*at(result), operation.on_dims(*at(x), *at(y)).number()) << text;
      ++checked;
    }
  };
  // The last one, a broadcast, is for sizes only.
  for (const Operation& operation : std::span(operations).first(operations.size() - 1)) {
    for (size_t pair = 0; pair < operands.size() * operands.size(); ++pair) {
      try {
        check(operation, operands[pair / operands.size()], operands[pair % operands.size()]);
      } catch (const Fault& fault) {
        EXPECT_THAT(fault.what(), testing::ContainsRegex("overflow|by zero"));
      }
    }
  }
  EXPECT_GT(checked, 1000);
}

TEST_F(RandomDims, KeepEveryProvedClaim) {
  int proofs = 0;
  for (int round = 0; round < 5000; ++round) {
    const Sample x = draw(2);
    const Sample y = draw(2);
    const bool at_least = provably_at_least(x.dim, y.dim);
    const bool different = provably_different(x.dim, y.dim);
    proofs += at_least || different ? 1 : 0;
    for (size_t i = 0; i < points.size(); ++i) {
      if (!x.values[i] || !y.values[i]) continue;
      const auto where = [&] {
        return to_string(Dims{x.dim, y.dim}) + " at " + testing::PrintToString(points[i]);
      };
      ASSERT_FALSE(at_least && *x.values[i] < *y.values[i]) << where();
      ASSERT_FALSE(different && *x.values[i] == *y.values[i]) << where();
    }
  }
  EXPECT_GT(proofs, 1000);
}

}  // namespace
}  // namespace onnxrun
