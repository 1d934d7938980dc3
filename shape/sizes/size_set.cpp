#include "shape/sizes/size_set.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "shape/sizes/requirements.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

constexpr int64_t longest_survey = 1 << 20;
constexpr size_t most_kept = 32;
constexpr size_t most_listed = 4;

/// How far one has to look to see all that an expression does. Both stop at `longest_survey`.
struct Scale {
  int64_t period = 1;
  int64_t constant = 1;

  void include(const Dim& dim, int64_t divisor = 1) {
    if (dim.is_number()) {
      constant =
          std::max(constant, std::abs(std::clamp(dim.number(), -longest_survey, longest_survey)));
    }
    period = std::min(std::lcm(period, divisor), longest_survey);
    const auto operation = decompose(dim);
    if (!operation) return;
    const Dims& operands = operation->operands;
    if (operation->kind == Operation::Kind::floor_div && operands[1].is_number()) {
      return include(operands[0], std::min(divisor * std::min(operands[1].number(), longest_survey),
                                           longest_survey));
    }
    for (const Dim& operand : operands) include(operand, divisor);
  }

  int64_t reach() const { return 64 + (2 * (constant + 2) * period); }
};

/// Whether it grows with its symbols or stays, as a length does behind any number of windows.
bool never_shrinks(const Dim& dim) {
  const auto operation = decompose(dim);
  if (!operation) return true;
  const auto& [kind, operands] = *operation;
  const auto is_non_negative = [](const Dim& factor) { return factor.bounds().low >= 0; };
  if (kind == Operation::Kind::broadcast ||
      (kind == Operation::Kind::product && !std::ranges::all_of(operands, is_non_negative)) ||
      (kind == Operation::Kind::floor_div &&
       (!operands[1].is_number() || operands[1].number() < 1)))
    return false;
  return std::ranges::all_of(operands, never_shrinks);
}

std::string either(const std::vector<int64_t>& numbers) {
  std::vector<std::string> words(numbers.size());
  std::ranges::transform(numbers, words.begin(), [](int64_t x) { return std::to_string(x); });
  if (words.size() == 1) return words[0];
  return join({words.begin(), words.end() - 1}, ", ") + " or " + words.back();
}

/// "1 to 3", or "1, 2 or 5"
std::string amounts(const std::vector<int64_t>& sorted) {
  const bool is_run = sorted.size() > 2 && sorted.back() - sorted.front() + 1 == std::ssize(sorted);
  return is_run ? format("{} to {}", sorted.front(), sorted.back()) : either(sorted);
}

/// It leads with the plain multiple if that works, since it is what people will choose.
std::string pattern_in_words(const std::vector<int64_t>& remainders, int64_t period) {
  const std::string multiple = format("a multiple of {}", period);
  if (remainders[0] != 0) return format("{} more than {}", amounts(remainders), multiple);
  // Rounding up admits a run of sizes below each multiple.
  std::vector<int64_t> more(remainders.begin() + 1, remainders.end());
  std::vector<int64_t> less;
  for (; !more.empty() && more.back() == period - 1 - std::ssize(less); more.pop_back())
    less.push_back(period - more.back());
  return multiple + (more.empty() ? "" : format(", or {} more", amounts(more))) +
         (less.empty() ? "" : format(", or {} less", amounts(less)));
}

}  // namespace

bool is_limit(const Requirement& requirement) {
  const auto& [kind, a, b] = requirement;
  return kind <= at_least && a.is_number() != b.is_number() && never_shrinks(a) && never_shrinks(b);
}

SizeSet::SizeSet(Dim symbol, std::span<const Requirement> requirements)
    : symbol_(std::move(symbol)), bounds_(symbol_.bounds()) {
  for (const Requirement& requirement : requirements) {
    if (!narrow(requirement)) tests_.push_back(requirement);
  }
  survey();
}

bool SizeSet::narrow(const Requirement& requirement) {
  if (!is_limit(requirement)) return false;
  const auto& [kind, a, b] = requirement;
  const bool symbol_first = b.is_number();
  const Dim& growing = symbol_first ? a : b;
  const int64_t limit = (symbol_first ? b : a).number();
  const auto first_where = [&](const auto& test) {
    const Bounds all = symbol_.bounds();
    return *std::ranges::partition_point(
        std::views::iota(all.low, all.high + 1), [&](int64_t size) {
          return !test(evaluate(growing, {{to_string(symbol_), size}}).value_or(INT64_MAX));
        });
  };
  if (kind == equal || symbol_first)
    bounds_.low = std::max(bounds_.low, first_where([&](int64_t x) { return x >= limit; }));
  if (kind == equal || !symbol_first)
    bounds_.high = std::min(bounds_.high, first_where([&](int64_t x) { return x > limit; }) - 1);
  return true;
}

bool SizeSet::contains(int64_t size) const {
  const Sizes sizes{{to_string(symbol_), size}};
  return size >= bounds_.low && size <= bounds_.high &&
         std::ranges::all_of(tests_, [&](const Requirement& test) { return holds(test, sizes); });
}

void SizeSet::survey() {
  Scale scale;
  for (const Requirement& test : tests_) {
    scale.include(test.a);
    scale.include(test.b);
  }
  // A survey that cannot be complete only looks for examples, and may stop sooner.
  const bool can_complete = std::min(scale.reach(), bounds_.high - bounds_.low) <= longest_survey;
  const int64_t end =
      std::min(bounds_.high, bounds_.low + (can_complete ? scale.reach() : longest_survey / 16));
  is_complete_ = end == bounds_.high || scale.reach() <= longest_survey;
  std::vector<int64_t> sizes;
  for (int64_t size = bounds_.low; size <= end; ++size) {
    if (contains(size)) sizes.push_back(size);
  }
  if (sizes.empty()) return;

  const bool goes_on = end < bounds_.high && sizes.back() + scale.period > end;
  smallest_.assign(sizes.begin(),
                   sizes.begin() + static_cast<ptrdiff_t>(std::min(sizes.size(), most_kept)));
  is_few_ = is_complete_ && !goes_on && sizes.size() <= most_listed;
  // A period that has reached the limit is not the true one.
  if (!is_complete_ && (!goes_on || scale.period == longest_survey)) return;
  const int64_t last = goes_on ? last_from(sizes.back(), scale.period) : sizes.back();
  // Sizes of other remainders may follow the last one that was found.
  if (!goes_on || last + scale.period <= bounds_.high) {
    int64_t high = last + (goes_on ? scale.period - 1 : 0);
    while (!contains(high)) --high;
    bounds_.high = high;
  }
  bounds_.low = sizes.front();
  find_pattern(sizes, scale.period);
  // Broadcasting lets a 1 through where its neighbours fail.
  if (period_ == 0 && sizes[0] == 1) find_pattern(std::span(sizes).subspan(1), scale.period);
}

int64_t SizeSet::last_from(int64_t size, int64_t step) const {
  for (int64_t steps = (bounds_.high - size) / step; steps > 0;) {
    const int64_t half = (steps + 1) / 2;
    if (contains(size + (half * step))) {
      size += half * step;
      steps -= half;
    } else {
      steps = half - 1;
    }
  }
  return size;
}

void SizeSet::find_pattern(std::span<const int64_t> sizes, int64_t period) {
  for (int64_t tried = 1; tried <= period && period_ == 0; ++tried) {
    if (period % tried != 0) continue;
    std::set<int64_t> remainders;
    for (const int64_t size : sizes) remainders.insert(size % tried);
    int64_t predicted = 0;
    for (int64_t size = sizes.front(); size <= sizes.back(); ++size) {
      predicted += remainders.contains(size % tried) ? 1 : 0;
    }
    if (predicted != std::ssize(sizes)) continue;
    first_ = sizes.front();
    period_ = tried;
    remainders_.assign(remainders.begin(), remainders.end());
  }
}

std::optional<int64_t> SizeSet::only_size() const {
  if (!is_few_) return std::nullopt;
  const bool broadcasts = std::ranges::any_of(
      tests_, [](const Requirement& test) { return test.kind > at_least && is_freezing(test); });
  const bool is_single =
      smallest_.size() == 1 || (broadcasts && smallest_.size() == 2 && smallest_[0] == 1);
  return is_single ? std::optional(smallest_.back()) : std::nullopt;
}

std::string SizeSet::limits_in_words() const {
  // The first size of the pattern goes without saying, unless the pattern has an earlier one.
  bool has_low = false;
  for (int64_t size = first_ - 1; size >= std::max<int64_t>(first_ - period_, 1); --size) {
    has_low |= std::ranges::binary_search(remainders_, size % period_);
  }
  const bool has_high = bounds_.high < INT32_MAX - 1;
  if (has_low && has_high) return format("between {} and {}", first_, bounds_.high);
  if (has_low) return format("at least {}", first_);
  return has_high ? format("at most {}", bounds_.high) : "";
}

std::optional<std::string> SizeSet::in_words() const {
  if (is_few_) return "must be " + either(smallest_);
  if (period_ == 0) return std::nullopt;
  std::string text = limits_in_words();
  if (period_ == 1 && text.empty()) return "";
  if (period_ > 1) {
    const std::string pattern = pattern_in_words(remainders_, period_);
    text = text.empty() ? pattern : format("{}, and {}", pattern, text);
  }
  return format("must be {}{}", first_ > bounds_.low ? "1, or else " : "", text);
}

}  // namespace onnxrun
