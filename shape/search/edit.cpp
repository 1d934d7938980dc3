#include "shape/search/edit.h"

#include <algorithm>
#include <set>

namespace onnxrun {
namespace {

/// The sizes of its one symbol around `size` that give `dim` the same value.
Bounds sizes_alike(const Dim& dim, const std::string& symbol, int64_t size) {
  const auto value = evaluate(dim, {{symbol, size}});
  const auto last_towards = [&](int64_t direction) {
    int64_t last = size;
    for (int64_t leap = 1, is_growing = 1; leap > 0; leap = is_growing != 0 ? 2 * leap : leap / 2) {
      const int64_t next = last + (direction * leap);
      const bool is_alike =
          next > 0 && next < largest_size && evaluate(dim, {{symbol, next}}) == value;
      if (is_alike) last = next;
      if (!is_alike) is_growing = 0;
    }
    return last;
  };
  return {last_towards(-1), last_towards(1)};
}

}  // namespace

std::string Edit::describe() const {
  if (kind == Kind::rewrite) return words;
  return starts.empty() ? to_string(entries) : format("{} to {}", starts, entries);
}

Dims Edit::sizes() const {
  Dims all = entries;
  all.insert(all.end(), starts.begin(), starts.end());
  return all;
}

Dim Trace::at(const Dim& dim) const {
  return dim.substitute([&](const Dim& symbol) {
    const auto found = sizes.find(to_string(symbol));
    return found != sizes.end() ? found->second : symbol;
  });
}

Dims Trace::at(Dims dims) const {
  for (Dim& dim : dims) dim = at(dim);
  return dims;
}

bool Trace::affects(const Dim& dim) const {
  return !sizes.empty() && !dim.is_number() &&
         std::ranges::any_of(dim.symbols(),
                             [&](const Dim& symbol) { return sizes.contains(to_string(symbol)); });
}

std::optional<int64_t> Trace::number(const Dim& dim) const {
  return dim.is_closed() && affects(dim) ? evaluate(dim, sizes) : std::nullopt;
}

std::string Trace::describe(const Dims& dims, std::string_view verb) const {
  std::map<std::string, Bounds> ranges;
  Dims joint;
  for (const Dim& dim : dims) {
    const Dims symbols = dim.symbols();
    for (const Dim& symbol : symbols) {
      const std::string name = to_string(symbol);
      if (!affects(symbol)) continue;
      const int64_t size = sizes.at(name);
      if (!declared.contains(name) && symbols.size() > 1) {
        joint.push_back(dim);
        continue;
      }
      const Bounds own =
          declared.contains(name) ? Bounds{size, size} : sizes_alike(dim, name, size);
      Bounds& range = ranges[name];
      range = {std::max(range.low, own.low), std::min(range.high, own.high)};
    }
  }
  std::set<std::string> parts;
  for (const auto& [name, range] : ranges) {
    const auto [low, high] = range;
    parts.insert(format("{} {} {}", name, verb, low) +
                 (low == high ? "" : format(" {} {}", low + 1 == high ? "or" : "to", high)));
  }
  const auto has_range = [&](const Dim& symbol) { return ranges.contains(to_string(symbol)); };
  for (const Dim& dim : joint) {
    if (!std::ranges::all_of(dim.symbols(), has_range))
      parts.insert(format("{} {} {}", dim, verb, at(dim)));
  }
  return enumerate({parts.begin(), parts.end()});
}

std::string Trace::blame(const Dims& dims) const {
  return format("tracing froze {} into it", describe(dims));
}

int cost_of_freeing(const Dim& number, const Dim& size) {
  // A 1 is seldom a size in disguise. Any other number is as likely to be one as not.
  return (number == 1 ? 1 : 0) + (size.is_symbol() ? 0 : 1);
}

std::optional<size_t> size_list_input(const Node& node) {
  if (node.is("Reshape") || node.is("Expand") || node.is("Split") || node.is("Tile")) return 1;
  if (node.is("Slice")) return 2;
  if (node.is("Resize")) return 3;
  return node.is("ConstantOfShape") ? std::optional<size_t>(0) : std::nullopt;
}

std::optional<Dims> written_entries(const Node& node, const Inference& facts) {
  if (node.is("Transpose")) {
    const auto* perm = node.attributes.find<Shape>("perm");
    return perm != nullptr ? std::optional(to_dims(*perm)) : std::nullopt;
  }
  const auto input = size_list_input(node);
  if (!input || node.input(*input) == no_value) return std::nullopt;
  const Fact& list = facts[node.input(*input)];
  if (!list.values || list.type != DType::int64 || list.shape->size() != 1) return std::nullopt;
  Dims entries;
  for (const Element& element : *list.values) entries.push_back(element.numerator);
  return entries;
}

Fact size_list(const Dims& entries) {
  std::vector<Element> values;
  for (const Dim& entry : entries) values.push_back({entry});
  return {DType::int64, Dims{std::ssize(entries)}, values};
}

std::vector<Edit> possible_edits(const Node& node, const Surroundings& around) {
  std::vector<Edit> edits;
  try {
    if (node.schema == nullptr || node.output(0) == no_value || node.input(0) == no_value)
      return {};
    if (!written_entries(node, around.facts) || !around.facts[node.input(0)].shape) {
      if (!around.traced_sizes.empty()) edits = attribute_edits(node, around);
      if (edits.empty()) edits = constant_edits(node, around);
    } else if (node.is("Transpose")) {
      edits = transpose_edits(node, around);
    } else {
      edits = node.is("Reshape") ? reshape_edits(node, around) : expansion_edits(node, around);
      for (Edit& edit : edits) edit.input = size_list_input(node).value();
    }
  } catch (const Fault&) {
    return {};  // The node is malformed, which inference reports.
  } catch (const Undetermined&) {
    return {};  // Its meaning depends on data.
  }
  std::ranges::stable_sort(edits, {}, &Edit::cost);
  std::vector<Edit> distinct;
  for (Edit& edit : edits) {
    const auto is_same = [&](const Edit& other) {
      return other.entries == edit.entries && other.input == edit.input &&
             other.collapsed == edit.collapsed && other.starts == edit.starts;
    };
    if (std::ranges::none_of(distinct, is_same)) distinct.push_back(std::move(edit));
  }
  return distinct;
}

}  // namespace onnxrun
