#include "shape/sizes/requirements.h"

#include <algorithm>
#include <random>

namespace onnxrun {
namespace {

using enum Requirement::Kind;

constexpr int64_t largest_tried = 256;

/// The requirement on `kept`, when the other symbols have their sizes in `point`.
Requirement slice(const Requirement& requirement, const Dim& kept, const Sizes& point) {
  const auto fix = [&](const Dim& symbol) {
    return symbol == kept ? symbol : Dim(point.at(to_string(symbol)));
  };
  return cancelled(
      {requirement.kind, requirement.a.substitute(fix), requirement.b.substitute(fix)});
}

/// Sizes that meet the requirement, and are large enough not to do so by making something empty.
std::optional<Sizes> find_point(const Requirement& requirement, const Dims& symbols) {
  for (const int64_t common : {240, 256, 224, 241, 225}) {
    for (const Dim& varied : symbols) {
      Sizes point;
      for (const Dim& symbol : symbols) {
        point[to_string(symbol)] = std::clamp(common, symbol.bounds().low, symbol.bounds().high);
      }
      for (int64_t& size = point[to_string(varied)]; size >= varied.bounds().low; --size) {
        if (holds(requirement, point)) return point;
        if (size > largest_tried) break;
      }
    }
  }
  return std::nullopt;
}

/// Compares the two along lines that run parallel to an axis, near `point` and away from it.
bool is_equivalent(const Requirement& whole, const std::vector<Requirement>& parts,
                   const Dims& symbols, const Sizes& point) {
  std::minstd_rand random(1);
  for (int line = 0; line < 12 * std::ssize(symbols); ++line) {
    Sizes sizes = point;
    for (const Dim& symbol : symbols) {
      const auto [low, high] = symbol.bounds();
      if (random() % 3 != 0)
        sizes[to_string(symbol)] = std::min<int64_t>(low + 1 + (random() % 64), high);
    }
    const Dim& varied = symbols[line % symbols.size()];
    const auto [low, high] = varied.bounds();
    int64_t& size = sizes[to_string(varied)];
    for (size = low; size <= std::min(high, low + largest_tried); ++size) {
      const auto is_met = [&](const Requirement& part) { return holds(part, sizes); };
      if (is_met(whole) != std::ranges::all_of(parts, is_met)) return false;
    }
  }
  return true;
}

}  // namespace

Requirement cancelled(Requirement requirement) {
  if (requirement.kind == equal || requirement.kind == at_least) {
    std::tie(requirement.a, requirement.b) = cancel(requirement.a, requirement.b);
  }
  if (requirement.kind == equal && !requirement.a.is_number() && !requirement.b.is_number()) {
    // batch*(time-2) = 5 has its symbols on both sides by now.
    for (const Dim& difference : {requirement.a - requirement.b, requirement.b - requirement.a}) {
      const Dim constant = constant_term(difference);
      const Requirement gathered{equal, difference - constant, -constant};
      if (is_freezing(gathered)) return gathered;
    }
  }
  const bool is_symmetric = requirement.kind == equal || requirement.kind == broadcastable;
  // The newer symbol is the subject, and a number never is.
  if (is_symmetric && !requirement.b.is_number() &&
      (requirement.a.is_number() || compare_forms(requirement.a, requirement.b) < 0)) {
    std::swap(requirement.a, requirement.b);
  }
  return requirement;
}

bool holds(const Requirement& requirement, const Sizes& sizes) {
  const auto a = evaluate(requirement.a, sizes);
  const auto b = evaluate(requirement.b, sizes);
  return a && b && Requirement{requirement.kind, *a, *b}.is_proved();
}

Dims symbols_of(const Requirement& requirement) {
  Dim all = 0;
  for (const Dim& side : {requirement.a, requirement.b}) {
    for (const Dim& symbol : side.symbols()) all = all + symbol;
  }
  return all.symbols();
}

std::vector<Requirement> simplified(const Requirement& requirement) {
  const Requirement whole = cancelled(requirement);
  if (whole.is_proved()) return {};
  const Dims symbols = symbols_of(whole);
  const bool ties_two = whole.a.is_symbol() && whole.b.is_symbol();
  if (symbols.size() < 2 || ties_two || is_freezing(whole)) return {whole};
  const auto point = find_point(whole, symbols);
  if (!point) return {whole};

  std::vector<Requirement> parts;
  for (const Dim& symbol : symbols) parts.push_back(slice(whole, symbol, *point));
  std::erase_if(parts, [](const Requirement& part) { return part.is_proved(); });
  return is_equivalent(whole, parts, symbols, *point) ? parts : std::vector{whole};
}

bool is_freezing(const Requirement& requirement) {
  const bool a_is_fixed = requirement.a.is_number();
  if (requirement.kind == at_least || a_is_fixed == requirement.b.is_number()) return false;
  const Dim& variable = a_is_fixed ? requirement.b : requirement.a;
  const int64_t fixed = (a_is_fixed ? requirement.a : requirement.b).number();
  const Dims symbols = variable.symbols();
  return std::ranges::all_of(symbols, [&](const Dim& grown) {
    Sizes sizes;
    for (const Dim& symbol : symbols) sizes[to_string(symbol)] = symbol == grown ? INT32_MAX : 1024;
    // A remainder may be above the number too, but stays far below this.
    return evaluate(variable, sizes).value_or(INT64_MAX) > std::max<int64_t>(fixed, 1 << 14);
  });
}

bool ties_to_size(const Requirement& requirement) {
  return is_freezing(requirement) && requirement.a != 0 && requirement.b != 0;
}

bool is_unsolvable(const Requirement& requirement) {
  const auto& [kind, a, b] = requirement;
  const bool is_indivisible =
      kind == equal && b.is_number() && !a.is_number() && mod(b, common_divisor(a)) != 0;
  return is_indivisible || requirement.is_refuted();
}

std::string in_words(const Requirement& requirement,
                     const std::function<std::string(const Dim&)>& name) {
  const auto& [kind, a, b] = requirement;
  if (const auto remainder = kind == equal ? as_remainder(a - b) : std::nullopt) {
    const auto& [dividend, divisor] = *remainder;
    return format("{} must be a multiple of {}", name(dividend), divisor);
  }
  if (kind == at_least) {
    return a.is_number() ? format("{} must be at most {}", name(b), a)
                         : format("{} must be at least {}", name(a), name(b));
  }
  if (a.is_number()) return format("{} must be {}", name(b), a);
  std::string same = format("{} must {} {}", name(a), b.is_number() ? "be" : "equal", name(b));
  if (kind == equal || b == 1) return same;
  return same + (kind == stretchable || b.is_number() ? ", or be 1" : ", unless one of them is 1");
}

bool RequirementOrder::operator()(const Requirement& x, const Requirement& y) const {
  if (x.kind != y.kind) return x.kind < y.kind;
  const auto order = compare_forms(x.a, y.a);
  return (order != 0 ? order : compare_forms(x.b, y.b)) < 0;
}

}  // namespace onnxrun
