// Lists of sizes that make a tensor larger: those of Expand, Tile and ConstantOfShape.
#include <algorithm>

#include "shape/repair/edit.h"

namespace onnxrun {
namespace {

constexpr size_t most_edits = 32;

struct Reading {
  Dim entry;
  int cost;
};

/// What an entry may have stood for. `own` is the size that Expand's data has on that axis.
std::vector<Reading> readings_of(const Dim& entry, const Dim& own, const Surroundings& around) {
  const auto matches = [&](const Dim& size) { return around.trace.at(size) == entry; };
  if (!entry.is_number() || !own.is_number()) {
    return {{entry.is_number() && entry != 1 && matches(own) ? own : entry, 0}};
  }
  std::vector<Reading> readings;
  for (const Dim& size : around.traced_sizes) {
    if (own == 1 && matches(size)) readings.push_back({size, cost_of_freeing(entry, size)});
  }
  readings.push_back({entry, 0});
  return readings;
}

}  // namespace

std::vector<Edit> expansion_edits(const Node& node, const Surroundings& around) {
  if (around.trace.sizes.empty()) return {};
  const Dims written = written_entries(node, around.facts).value();
  Dims own = node.is("Expand") ? around.facts[node.input(0)].shape.value() : Dims{};
  own.insert(own.begin(), written.size(), 1);

  std::vector<Edit> edits(1);
  for (size_t i = 0; i < written.size(); ++i) {
    std::vector<Edit> longer;
    for (const auto& [entry, cost] :
         readings_of(written[i], own[own.size() - written.size() + i], around)) {
      for (Edit edit : edits) {
        edit.entries.push_back(entry);
        edit.cost += cost;
        longer.push_back(std::move(edit));
      }
    }
    std::ranges::stable_sort(longer, {}, &Edit::cost);
    longer.resize(std::min(longer.size(), most_edits));
    edits = std::move(longer);
  }
  for (Edit& edit : edits) {
    if (edit.entries == written) continue;
    edit.kind = Edit::Kind::unfreeze;
    edit.reason = around.trace.blame(edit.entries);
  }
  return edits;
}

}  // namespace onnxrun
