#include "shape/sizes/analysis.h"

#include <algorithm>
#include <random>
#include <ranges>
#include <set>

#include "graph/core/types.h"
#include "shape/dim/work_limit.h"
#include "shape/sizes/requirements.h"

namespace onnxrun {
namespace {

constexpr int most_passes = 4;
constexpr size_t most_attempts = 16;
constexpr int64_t farthest_neighbour = 1 << 16;

std::map<std::string, Bounds> bounds_from(const Model& model, const Sizes& dims) {
  const InputFacts inputs = intended_inputs(model);
  std::map<std::string, Bounds> bounds;
  for (const auto& [name, size] : dims) {
    const InputSymbol* symbol = inputs.find(name);
    if (symbol == nullptr) {
      std::vector<std::string> names;
      for (const InputSymbol& other : inputs.symbols) names.push_back(other.name);
      throw Error(ErrorKind::argument, format("the model has no dynamic axis {}; {}", quote(name),
                                              suggest(name, names)));
    }
    if (size < 0 || size > largest_size)
      throw Error(ErrorKind::argument, format("{} cannot be {}", symbol->name, size));
    bounds[symbol->name] = {size, size};
  }
  return bounds;
}

/// The name that tf2onnx and ONNX's own inference give to what they do not know.
bool is_made_up(const InputSymbol& symbol) {
  return symbol.declared_name.empty() || symbol.declared_name.starts_with("unk__");
}

bool is_band(const SizeSet& set) {
  const std::vector<int64_t>& sizes = set.smallest();
  // Broadcasting lets a 1 through, far below the others.
  const bool skips = sizes.size() > 1 && sizes[0] == 1 && sizes[1] > 2;
  return set.only_size() ||
         set.bounds().high / 2 < std::max<int64_t>(skips ? sizes[1] : set.bounds().low, 1);
}

/// The past and the new tokens of a decoder may have to fill a cache together, and both still vary.
bool is_sum_of_symbols(Dim dim) {
  for (const Dim& symbol : dim.symbols()) dim = dim - symbol;
  return dim.is_number();
}

}  // namespace

Analysis::Analysis(const Model& model, const Sizes& dims, std::optional<int64_t> work)
    : model_(model),
      live_(live_nodes(model.graph)),
      given_(bounds_from(model, dims)),
      bounds_(given_) {
  const WorkLimit limit(model);
  infer();
  // Shapes are much simpler once no window can be empty, and so are the rules that they lead to.
  if (learn_limits()) infer();
  for (int pass = 1; find_rules_within(work) && pass < most_passes; ++pass) infer();
}

void Analysis::infer() {
  inputs_ = intended_inputs(model_, bounds_);
  facts_.emplace(model_, inputs_).run();
}

bool Analysis::must_hold(const Condition& condition) const {
  return condition.reach == Reach::always && condition.requirement.a.is_closed() &&
         condition.requirement.b.is_closed() && is_live(*condition.node);
}

bool Analysis::learn_limits() {
  std::map<std::string, std::vector<Requirement>> limits;
  for (const Condition& condition : facts_->conditions()) {
    const Requirement limit = cancelled(condition.requirement);
    // An upper limit may conflict with another demand, and the rules must then name both nodes.
    if (must_hold(condition) && limit.kind == Requirement::Kind::at_least && limit.b.is_number() &&
        is_limit(limit) && limit.a.symbols().size() == 1)
      limits[to_string(limit.a.symbols()[0])].push_back(limit);
  }
  bool learnt = false;
  for (const auto& [name, requirements] : limits) {
    const Dim& symbol = inputs_.find(name)->dim;
    const Bounds bounds = SizeSet(symbol, requirements).bounds();
    if (bounds.low <= symbol.bounds().low || bounds.low >= bounds.high) continue;
    bounds_[name] = bounds;
    learnt = true;
  }
  return learnt;
}

bool Analysis::find_rules_within(std::optional<int64_t> work) {
  if (!work) return find_rules();
  try {
    const WorkLimit limit(*work);
    return find_rules();
  } catch (const OutOfWork&) {
    rules_.clear();
    return false;
  }
}

bool Analysis::find_rules() {
  std::set<Requirement, RequirementOrder> raw;
  std::set<Requirement, RequirementOrder> simple;
  std::map<std::string, Demands> own;
  Demands joint;
  for (const Condition& condition : facts_->conditions()) {
    if (!must_hold(condition) || !raw.insert(condition.requirement).second) continue;
    for (const Requirement& part : simplified(condition.requirement)) {
      if (!simple.insert(part).second) continue;
      const Dims symbols = symbols_of(part);
      Demands& demands = symbols.size() == 1 ? own[to_string(symbols[0])] : joint;
      demands.requirements.push_back(part);
      demands.nodes.push_back(condition.node);
    }
  }

  rules_.clear();
  sets_.clear();
  bool learnt = false;
  for (const InputSymbol& symbol : inputs_.symbols) {
    if (symbol.dim.is_number()) continue;
    add_rule(symbol, own[symbol.name]);
    // A frozen symbol stays a symbol, so that it can be seen where it gets lost.
    const SizeSet& set = sets_.at(symbol.name);
    const bool is_frozen =
        is_band(set) || std::ranges::any_of(own[symbol.name].requirements, ties_to_size);
    // An axis that is declared 0 and has to be 0 means what it says.
    if (set.is_empty() || (is_frozen && set.bounds().high > 0)) continue;
    learnt |=
        set.bounds().low > symbol.dim.bounds().low || set.bounds().high < symbol.dim.bounds().high;
    bounds_[symbol.name] = set.bounds();
  }
  for (size_t i = 0; i < joint.nodes.size(); ++i) add_rule(joint.requirements[i], joint.nodes[i]);
  return learnt;
}

void Analysis::add_rule(const InputSymbol& symbol, const Demands& demands) {
  const std::span all(demands.requirements);
  const SizeSet& set = sets_.try_emplace(symbol.name, symbol.dim, all).first->second;
  SizeRule rule{.symbols = {&symbol},
                .holds = [&](const Sizes& sizes) { return set.contains(sizes.at(symbol.name)); }};
  const auto words = [&](const Requirement& requirement) {
    return in_words(requirement, [&](const Dim& dim) {
      return dim == symbol.dim ? name_of(symbol) : to_string(dim);
    });
  };
  /// The position of the first requirement that makes `is_reached` true.
  const auto first_to = [&](const auto& is_reached) {
    return *std::ranges::partition_point(
        std::views::iota(size_t{0}, all.size() - 1),
        [&](size_t last) { return !is_reached(SizeSet(symbol.dim, all.first(last + 1))); });
  };

  if (set.is_empty()) {
    const size_t culprit = first_to([](const SizeSet& so_far) { return so_far.is_empty(); });
    const auto earlier = SizeSet(symbol.dim, all.first(culprit)).in_words().value_or("");
    rule.kind = SizeRule::Kind::impossible;
    rule.node = demands.nodes[culprit];
    rule.text = words(all[culprit]);
    if (!earlier.empty() && !SizeSet(symbol.dim, all.subspan(culprit, 1)).is_empty()) {
      rule.text += format(", while for other nodes it {}", earlier);
    }
  } else if (const auto text = set.in_words()) {
    if (text->empty()) return;
    rule.text = format("{} {}", name_of(symbol), *text);
  } else {
    std::vector<std::string> each(all.size());
    std::ranges::transform(all, each.begin(), words);
    rule.text = enumerate(each);
  }
  // Broadcasting also lets the sizes through that shrink to 1, far below the band.
  const size_t tie = std::ranges::find_if(all, ties_to_size) - all.begin();
  if (!set.is_empty() && set.bounds().high > 0 && !all.empty() &&
      (tie < all.size() || is_band(set))) {
    rule.kind = SizeRule::Kind::frozen;
    rule.node = demands.nodes[std::min(tie, first_to(is_band))];
  }
  rules_.push_back(std::move(rule));
}

void Analysis::add_rule(const Requirement& requirement, const Node* node) {
  SizeRule rule{.holds = [=](const Sizes& sizes) { return holds(requirement, sizes); }};
  std::vector<std::string> legend;
  const bool ties_two = requirement.a.is_symbol() && requirement.b.is_symbol();
  for (const Dim& dim : symbols_of(requirement)) {
    const InputSymbol& symbol = *rule.symbols.emplace_back(inputs_.find(to_string(dim)));
    if (is_made_up(symbol) && !ties_two)
      legend.push_back(format("{} is {}", symbol.name, name_of(symbol)));
  }
  rule.text = in_words(requirement, [&](const Dim& dim) {
    const InputSymbol* symbol = ties_two ? inputs_.find(to_string(dim)) : nullptr;
    return symbol != nullptr ? name_of(TensorAxis{symbol->input, symbol->axis}) : to_string(dim);
  });
  if (!legend.empty()) rule.text += ", where " + enumerate(legend);
  if (ties_to_size(requirement) && !is_sum_of_symbols(requirement.a)) {
    rule.kind = SizeRule::Kind::frozen;
    rule.node = node;
  }
  if (is_unsolvable(requirement)) {
    rule.kind = SizeRule::Kind::impossible;
    rule.node = node;
  }
  rules_.push_back(std::move(rule));
}

const Inference& Analysis::unshared_facts() const {
  if (std::ranges::all_of(inputs_.symbols, [](const InputSymbol& s) { return s.sharers.empty(); }))
    return facts();
  if (!unshared_facts_) unshared_facts_.emplace(model_, non_empty_inputs(model_, given_)).run();
  return *unshared_facts_;
}

std::string Analysis::sharing_rule(const InputSymbol& symbol, TensorAxis sharer) const {
  const TensorAxis first{symbol.input, symbol.axis};
  const Inference& unshared = unshared_facts();
  const auto size = [&](TensorAxis at) { return unshared[at.value].shape.value()[at.axis]; };
  const bool is_needed =
      std::ranges::any_of(unshared.conditions(), [&](const Condition& condition) {
        const Dims symbols = symbols_of(condition.requirement);
        return condition.reach == Reach::always && std::ranges::count(symbols, size(first)) > 0 &&
               std::ranges::count(symbols, size(sharer)) > 0;
      });
  return is_needed ? format("{} must equal {}", name_of(sharer), name_of(first)) : "";
}

bool Analysis::meets_rules(const InputSymbol& symbol, const Sizes& sizes) const {
  return std::ranges::all_of(rules_, [&](const SizeRule& rule) {
    return std::ranges::count(rule.symbols, &symbol) == 0 || rule.holds(sizes);
  });
}

std::vector<int64_t> Analysis::nearest(const InputSymbol& symbol, Sizes sizes) const {
  const auto set = sets_.find(symbol.name);
  if (set == sets_.end() || set->second.is_empty()) return {};
  const auto [low, high] = set->second.bounds();
  int64_t& size = sizes.at(symbol.name);
  const int64_t own = size;
  std::vector<int64_t> found;
  for (const int64_t step : {-1, 1}) {
    size = step < 0 ? std::min(own - 1, high) : std::max(own + 1, low);
    for (int64_t tries = 0; size >= low && size <= high && tries < farthest_neighbour;
         size += step, ++tries) {
      if (!meets_rules(symbol, sizes)) continue;
      found.push_back(size);
      break;
    }
  }
  return found;
}

std::vector<Sizes> Analysis::samples() const {
  std::minstd_rand random(1);
  std::vector<Sizes> samples;
  for (int attempt = 0; attempt < 6; ++attempt) {
    Sizes sizes;
    for (const auto& [name, set] : sets_) {
      // A size of 1 hides too much, so it is the last resort.
      std::vector<int64_t> choices = set.smallest();
      if (choices.empty()) return {};
      if (choices.back() > 1) std::erase_if(choices, [](int64_t size) { return size <= 1; });
      sizes[name] = choices[random() % std::min<size_t>(choices.size(), 4)];
    }
    if (adjust(sizes)) samples.push_back(sizes);
  }
  return samples;
}

bool Analysis::can_differ(const Dim& a, const Dim& b) const {
  if (!a.is_closed() || !b.is_closed() || a == b) return false;
  if (!probes_) {
    probes_ = samples();
    // A Slice with a frozen end changes only the sizes beyond that end.
    for (const int64_t large : {(1 << 20) + 1, (1 << 20) + 2}) {
      Sizes sizes = smallest();
      for (const InputSymbol& symbol : inputs_.symbols) {
        if (symbol.dim.is_number()) continue;
        const int64_t small = std::exchange(sizes[symbol.name], large);
        if (meets_rules(symbol, sizes)) continue;
        const std::vector<int64_t> near = nearest(symbol, sizes);
        sizes[symbol.name] = near.empty() ? small : near.back();
      }
      if (adjust(sizes)) probes_->push_back(sizes);
    }
  }
  return std::ranges::any_of(*probes_, [&](const Sizes& sizes) {
    const auto x = evaluate(a, sizes);
    const auto y = evaluate(b, sizes);
    return x && y && x != y;
  });
}

Sizes Analysis::smallest() const {
  // Where a rule ties several symbols, their least sizes may have no partner that meets it.
  const auto attempt = [&](size_t rank) {
    Sizes sizes;
    for (const auto& [name, set] : sets_) {
      const std::vector<int64_t>& choices = set.smallest();
      const size_t first = choices.size() > 1 && choices[0] == 0 ? 1 : 0;
      sizes[name] = choices.empty() ? 1 : set.only_size().value_or(choices[first]);
    }
    for (const SizeRule& rule : rules_) {
      if (rule.symbols.size() < 2 || rule.holds(sizes)) continue;
      for (const InputSymbol* symbol : rule.symbols) {
        const std::vector<int64_t>& choices = sets_.at(symbol->name).smallest();
        if (rank < choices.size()) sizes[symbol->name] = choices[rank];
      }
    }
    return sizes;
  };
  for (size_t rank = 0; rank < most_attempts; ++rank) {
    if (Sizes sizes = attempt(rank); adjust(sizes)) return sizes;
  }
  return attempt(0);
}

std::optional<Sizes> Analysis::accepted_near(Sizes wanted) const {
  return adjust(wanted) ? std::optional(wanted) : std::nullopt;
}

bool Analysis::adjust(Sizes& sizes) const {
  for (const InputSymbol& symbol : inputs_.symbols | std::views::reverse) {
    if (symbol.dim.is_number() || meets_rules(symbol, sizes)) continue;
    if (const auto near = nearest(symbol, sizes); !near.empty()) sizes[symbol.name] = near.back();
  }
  return std::ranges::all_of(rules_, [&](const SizeRule& rule) { return rule.holds(sizes); });
}

std::string Analysis::name_of(const InputSymbol& symbol) const {
  return is_made_up(symbol) ? name_of(TensorAxis{symbol.input, symbol.axis}) : symbol.name;
}

std::string Analysis::name_of(TensorAxis at) const {
  return format("axis {} of {}", at.axis, escape(model_.name(at.value)));
}

std::string to_string(const TensorInfo& info) {
  const std::string type =
      describe_container(info.is_sequence, info.is_optional, info.key_type) + to_string(info.type);
  if (!info.shape) return type + "[...]";
  std::vector<std::string> sizes;
  for (const Extent& extent : *info.shape)
    sizes.push_back(extent.expression.empty() ? "?" : extent.expression);
  return format("{}[{}]", type, join(sizes, ", "));
}

TensorInfo info_of(const Value& value, const Fact& whole) {
  const bool is_known = whole.type != DType::undefined;
  const Fact fact = holds_tensors(whole.type) ? whole.any_item() : whole;
  TensorInfo info{.name = value.name,
                  .type = fact.type != DType::undefined ? fact.type : value.declared.type,
                  .is_sequence = is_known ? whole.is_sequence() : value.declared.is_sequence,
                  .is_optional = is_known ? whole.is_optional : value.declared.is_optional,
                  .key_type = is_known ? whole.key_type : value.declared.key_type};
  if (value.declared.shape) {
    info.declared_shape.emplace();
    for (const DeclaredDim& dim : *value.declared.shape)
      info.declared_shape->push_back({dim.is_fixed() ? dim.size : std::nullopt, dim.name});
  }
  if (!fact.shape) return info;
  info.shape.emplace();
  for (const Dim& dim : *fact.shape) {
    info.shape->push_back({dim.is_number() ? std::optional(dim.number()) : std::nullopt,
                           dim.is_closed() ? to_string(dim) : ""});
  }
  return info;
}

}  // namespace onnxrun
