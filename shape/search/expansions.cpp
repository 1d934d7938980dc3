// Lists of sizes other than a Reshape's: of Expand, Tile, ConstantOfShape, Split, Slice and Resize.
#include <algorithm>
#include <numeric>

#include "graph/core/rounding.h"
#include "shape/search/edit.h"
#include "shape/search/tables.h"

namespace onnxrun {
namespace {

constexpr size_t most_edits = 32;

/// What one entry may have stood for.
struct Reading {
  Dim entry;
  int cost = 0;
  std::optional<size_t> collapsed;
  bool is_scaled = false;
  /// Of a Slice, if that changes too.
  std::optional<Dim> start;
  /// It crops the centre, and the margin may be odd.
  bool halves_margin = false;
};

class Entries {
 public:
  Entries(const Node& node, const Surroundings& around)
      : node_(node), around_(around), data_(around.facts[node.input(0)].shape.value()) {}

  std::vector<Reading> readings(const Dims& written, size_t i) const {
    const Dim& entry = written[i];
    if (node_.is("Slice") || node_.is("Resize")) return of_listed_axis(entry, i, written.size());
    if (node_.is("Split")) return of_part(written, i);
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

  /// The size of a tensor that went into the whole, an equal share, or all but some single slices.
  std::vector<Reading> of_part(const Dims& parts, size_t i) const {
    const size_t axis = normalize_axis(node_.attributes.integer("axis"), data_.size());
    const Dim& total = data_[axis];
    if (!around_.trace.affects(total)) return {{parts[i]}};
    std::vector<Reading> found = of_new_axis(parts[i], {});
    for (Reading& reading : found) reading.cost += 2;
    // The whole varies, so some part has to.
    found[0].cost = 5;
    const TensorAxis source = around_.history.skip_copies({node_.input(0), axis});
    const Node* join = around_.history.producer(source.value);
    if (join != nullptr && join->is("Concat") && join->inputs.size() == parts.size()) {
      const Dim& joined = around_.facts[join->input(i)].shape.value()[source.axis];
      if (around_.trace.at(joined) == parts[i]) found.push_back({joined, 1});
    }
    if (const auto share = equal_share(parts, total, around_)) found.push_back({*share, 4});
    const int64_t others = std::ssize(parts) - 1;
    if (std::ranges::count(parts, 1) == others && parts[i].is_number() && parts[i].number() > 2)
      found.push_back({total - others, 4});
    return found;
  }

  /// A Slice that cut another tensor's size out of the centre or the end of an axis.
  void add_crops(const Dim& end, size_t i, const Dim& size, std::vector<Reading>& found) const {
    const std::vector<const Fact*> inputs = around_.facts.inputs_of(node_);
    const NodeView view(node_, inputs);
    const Dims starts = view.integers(1);
    const auto traced = around_.trace.number(size);
    if (!traced || i >= starts.size() || !starts[i].is_number() ||
        (view.has_input(4) && view.integers(4) != Dims(starts.size(), 1)))
      return;
    const int64_t start = starts[i].number();
    for (const Dim& other : around_.traced_sizes) {
      const int64_t length = around_.trace.number(other).value_or(0);
      if (length < 2 || length >= *traced || other.symbols() != size.symbols()) continue;
      if (start == -length && end.number() >= *traced)
        found.push_back({.entry = end, .cost = 1, .start = size - other});
      if (start < 1 || start >= *traced || end != start + length) continue;
      // Nearly all code rounds an odd margin down, unless the trace shows otherwise.
      for (const Dim& margin : {floor_div(size - other, 2), ceil_div(size - other, 2)}) {
        if (around_.trace.at(margin) != start) continue;
        found.push_back({.entry = margin + other,
                         .cost = 1,
                         .start = margin,
                         .halves_margin = mod(size - other, 2) != 0});
        break;
      }
    }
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
    bool restores_input = false;
    for (const Dim& other : around_.traced_sizes) {
      if (around_.trace.at(other) != entry) continue;
      const bool restores =
          other.is_symbol() && size.symbols() == Dims{other} &&
          (is_resized ? traced.number() < entry.number()
                      : (size - other).is_number() && traced.number() > entry.number());
      const bool is_related =
          other.symbols() == size.symbols() || (is_resized && size.is_number() && entry != 1);
      if (is_related || ((is_resized || size.is_number()) && entry != 1))
        found.push_back({other, is_related && (is_resized || keeps_axis || restores) ? 0 : 1});
      restores_input |= restores;
    }
    // It is no coincidence if a map is enlarged, or its padding cut, to the very size of its input.
    const int otherwise = restores_input ? 1 : 0;
    if (is_resized || !keeps_axis || found.empty()) found.push_back({entry, otherwise});
    if (is_resized && traced != size && !keeps_axis && entry.number() > 0) {
      if (const auto scaled = scaled_to(entry.number(), size, traced.number()))
        found.push_back({.entry = *scaled, .cost = otherwise, .is_scaled = true});
    }
    if (node_.is("Slice")) add_crops(entry, i, size, found);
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

std::optional<Dim> equal_share(const Dims& parts, const Dim& total, const Surroundings& around) {
  if (parts.empty() || std::ranges::count(parts, parts[0]) != std::ssize(parts) ||
      !around.trace.number(total))
    return std::nullopt;
  const Dim share = floor_div(total, std::ssize(parts));
  // Parts of size 1 are more likely the steps of a loop that tracing has unrolled.
  // A sum of several sizes has parts of its own.
  const bool is_likely =
      (parts[0] != 1 && total.symbols().size() == 1) || share * std::ssize(parts) == total;
  return is_likely && around.trace.at(share) == parts[0] ? std::optional(share) : std::nullopt;
}

std::vector<Edit> expansion_edits(const Node& node, const Surroundings& around) {
  if (around.trace.sizes.empty()) return {};
  const Dims written = written_entries(node, around.facts).value();
  std::vector<Edit> edits(1);
  for (size_t i = 0; i < written.size(); ++i) {
    std::vector<Edit> longer;
    for (const auto& [entry, cost, collapsed, is_scaled, start, halves_margin] :
         Entries(node, around).readings(written, i)) {
      for (Edit edit : edits) {
        edit.entries.push_back(entry);
        edit.cost += cost;
        edit.guesses_scale |= is_scaled;
        if (collapsed) edit.collapsed.push_back(*collapsed);
        if (start && edit.starts.empty())
          edit.starts = NodeView(node, around.facts.inputs_of(node)).integers(1);
        if (start) edit.starts[i] = *start;
        if (halves_margin)
          edit.reason =
              "; an odd margin is halved by //, where torchvision's center_crop would round";
        longer.push_back(std::move(edit));
      }
    }
    std::ranges::stable_sort(longer, {}, &Edit::cost);
    longer.resize(std::min(longer.size(), most_edits));
    edits = std::move(longer);
  }
  for (Edit& edit : edits) {
    if (edit.entries == written && edit.collapsed.empty() && edit.starts.empty()) continue;
    edit.kind = Edit::Kind::unfreeze;
    edit.reason = around.trace.blame(edit.sizes()) + edit.reason;
  }
  return edits;
}

}  // namespace onnxrun
