// Lists of sizes other than a Reshape's: those of Expand, Tile, ConstantOfShape, Slice and Resize.
#include <algorithm>
#include <numeric>

#include "graph/core/rounding.h"
#include "shape/search/edit.h"

namespace onnxrun {
namespace {

constexpr size_t most_edits = 32;

/// What one entry may have stood for.
struct Reading {
  Dim entry;
  int cost = 0;
  std::optional<size_t> collapsed;
  bool is_scaled = false;
};

class Entries {
 public:
  Entries(const Node& node, const Surroundings& around)
      : node_(node), around_(around), data_(around.facts[node.input(0)].shape.value()) {}

  std::vector<Reading> readings(const Dims& written, size_t i) const {
    const Dim& entry = written[i];
    if (node_.is("Slice") || node_.is("Resize")) return of_listed_axis(entry, i, written.size());
    const size_t back = written.size() - i;
    if (!node_.is("Expand") || back > data_.size() || data_[data_.size() - back] == 1)
      return of_new_axis(entry, {});
    const size_t axis = data_.size() - back;
    const Tensor* constant = around_.history.model().constant(node_.input(0));
    if (constant != nullptr && repeats_along(*constant, axis)) {
      return entry.is_number() ? of_new_axis(entry, axis)
                               : std::vector<Reading>{{entry}, {entry, 1, axis}};
    }
    return {{entry != 1 && around_.trace.at(data_[axis]) == entry ? data_[axis] : entry}};
  }

 private:
  /// It could be any size that was the same in the traced run.
  std::vector<Reading> of_new_axis(const Dim& entry, std::optional<size_t> collapsed) const {
    std::vector<Reading> found = {{entry}};
    for (const Dim& size : around_.traced_sizes) {
      if (entry.is_number() && around_.trace.at(size) == entry)
        found.push_back({size, cost_of_freeing(entry, size), collapsed});
    }
    return found;
  }

  /// An end of a Slice or a size of a Resize: that of the axis itself, that of another tensor such
  /// as a skip connection, or a multiple of the axis.
  std::vector<Reading> of_listed_axis(const Dim& entry, size_t i, size_t count) const {
    std::vector<size_t> axes(count);
    std::iota(axes.begin(), axes.end(), 0);
    axes = NodeView(node_, around_.facts.inputs_of(node_))
               .axes(node_.is("Slice") ? 3 : SIZE_MAX, data_.size())
               .value_or(axes);
    if (i >= axes.size() || axes[i] >= data_.size() || !entry.is_number()) return {{entry}};
    const Dim& size = data_[axes[i]];
    const Dim traced = around_.trace.at(size);
    if (!traced.is_number() || traced.number() < 1) return {{entry}};
    const bool is_resized = node_.is("Resize") && axes[i] > 0;
    const bool keeps_axis = traced != size && traced == entry;
    // Those of the same cost are rivals, between which the rest of the model has to decide.
    std::vector<Reading> found;
    for (const Dim& other : around_.traced_sizes) {
      const bool is_related =
          other.symbols() == size.symbols() || (is_resized && size.is_number() && entry != 1);
      if (around_.trace.at(other) == entry && (is_related || (is_resized && entry != 1)))
        found.push_back({other, is_related && (is_resized || keeps_axis) ? 0 : 1});
    }
    if (is_resized || !keeps_axis || found.empty()) found.push_back({entry});
    if (is_resized && traced != size && !keeps_axis && entry.number() > 0) {
      if (const auto scaled = scaled_to(entry.number(), size, traced.number()))
        found.push_back({.entry = *scaled, .is_scaled = true});
    }
    return found;
  }

  /// A whole multiple or a whole fraction of `size`, that was `wanted` where that was `traced`.
  static std::optional<Dim> scaled_to(int64_t wanted, const Dim& size, int64_t traced) {
    if (wanted % traced == 0) return size * (wanted / traced);
    const int64_t divisor = (traced + (wanted / 2)) / wanted;
    if (wanted < 2 || divisor < 2) return std::nullopt;
    if (traced / divisor == wanted) return floor_div(size, divisor);
    if (divide_up(traced, divisor) == wanted) return ceil_div(size, divisor);
    return std::nullopt;
  }

  const Node& node_;
  const Surroundings& around_;
  const Dims& data_;
};

}  // namespace

std::vector<Edit> expansion_edits(const Node& node, const Surroundings& around) {
  if (around.trace.sizes.empty()) return {};
  const Dims written = written_entries(node, around.facts).value();
  std::vector<Edit> edits(1);
  for (size_t i = 0; i < written.size(); ++i) {
    std::vector<Edit> longer;
    for (const auto& [entry, cost, collapsed, is_scaled] :
         Entries(node, around).readings(written, i)) {
      for (Edit edit : edits) {
        edit.entries.push_back(entry);
        edit.cost += cost;
        edit.guesses_scale |= is_scaled;
        if (collapsed) edit.collapsed.push_back(*collapsed);
        longer.push_back(std::move(edit));
      }
    }
    std::ranges::stable_sort(longer, {}, &Edit::cost);
    longer.resize(std::min(longer.size(), most_edits));
    edits = std::move(longer);
  }
  for (Edit& edit : edits) {
    if (edit.entries == written && edit.collapsed.empty()) continue;
    edit.kind = Edit::Kind::unfreeze;
    edit.reason = around.trace.blame(edit.entries);
  }
  return edits;
}

}  // namespace onnxrun
