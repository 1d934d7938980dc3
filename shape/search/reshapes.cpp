// Reshape targets that were written for an earlier shape, or for the sizes of one traced run.
#include <algorithm>

#include "shape/dim/work_limit.h"
#include "shape/rules/rule.h"
#include "shape/search/merges.h"

namespace onnxrun {
namespace {

// An input's axis should stay whole and in order. These are the prices of the alternatives.
constexpr int edit_cost = 1;
constexpr int written_merge_cost = 3;  ///< The author's own entry, such as a -1, merges it.
constexpr int frozen_merge_cost = 10;  ///< A number has to be read as a product with it.
constexpr int unmerge_cost = 20;
constexpr int scramble_cost = 90;  ///< The target is left as it is, and cuts across the axes.
constexpr int frozen_cost = 1000;  ///< Likewise, and no -1 lets the sizes vary.
constexpr int split_cost = 100;
constexpr size_t most_matches = 64;

std::optional<Dims> reshaped(const Node& node, const Dims& data, const Dims& entries) {
  const Fact input{DType::float32, data};
  const Fact target = size_list(entries);
  Fact output;
  Ledger ledger{.takes_sizes_literally = true};
  try {
    apply_rule(node, std::array{&input, &target}, {&output, 1}, &ledger);
  } catch (const Fault&) {
    return std::nullopt;
  }
  return output.shape;
}

/// Deals the data's sizes out to a target's entries, so that each gets the size that it had in the
/// traced run. There is a choice wherever a size was 1 then, or has to be cut in two.
class Matcher {
 public:
  /// `meant` is the target with each 0 replaced, and `traced` the result in the traced run.
  Matcher(const Dims& data, const Dims& meant, const Dims& traced, const Trace& trace)
      : data_(data), meant_(meant), traced_(traced), trace_(trace) {}

  std::vector<Edit> match(const Dims& sizes) && {
    Dims pending;
    for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
      const bool joins =
          !pending.empty() && !trace_.affects(*size) && !trace_.affects(pending.back());
      if (joins) {
        pending.back() = pending.back() * *size;
      } else {
        pending.push_back(*size);
      }
    }
    start_entry({}, pending);
    return std::move(matches_);
  }

 private:
  /// `pending` has the outermost size last.
  void start_entry(const Edit& so_far, const Dims& pending) {
    if (so_far.entries.size() < traced_.size())
      return fill(so_far, pending, {}, traced_[so_far.entries.size()]);
    if (pending.empty()) matches_.push_back(so_far);
  }

  void finish_entry(Edit so_far, const Dims& pending, const Dims& group) {
    const Dim& meant = meant_[so_far.entries.size()];
    const Dim size = product(group);
    const bool stays = meant == -1 || meant == size;
    if (trace_.affects(size)) {
      so_far.cost +=
          static_cast<int>(group.size() - 1) * (stays ? written_merge_cost : frozen_merge_cost);
    }
    // An entry with the very size of an axis is most likely that axis alone.
    const auto is_that_axis = [&](const Dim& part) {
      return trace_.at(part) == meant && std::ranges::count(data_, part) > 0;
    };
    if (!stays && group.size() > 1 && std::ranges::any_of(group, is_that_axis)) ++so_far.cost;
    so_far.entries.push_back(stays ? meant : size);
    start_entry(so_far, pending);
  }

  void fill(const Edit& so_far, const Dims& pending, const Dims& group, const Dim& need) {
    if (matches_.size() >= most_matches) return;
    charge_work(so_far.entries.size() + pending.size() + group.size());
    // A size that was 1 most likely leads an entry, so that is tried first.
    if (need == 1 && !group.empty()) finish_entry(so_far, pending, group);
    if (!pending.empty()) take_next(so_far, pending, group, need);
    if (need == 1 && group.empty()) finish_entry(so_far, pending, group);
  }

  void take_next(const Edit& so_far, const Dims& pending, const Dims& group, const Dim& need) {
    const auto take = [&](const Dim& outer, const Dim& inner, const Dim& still_needed, int cost) {
      Edit edit = so_far;
      Dims rest(pending.begin(), pending.end() - 1);
      Dims larger = group;
      edit.cost += cost;
      if (inner != 1) rest.push_back(inner);
      larger.push_back(outer);
      fill(edit, rest, larger, still_needed);
    };
    const Dim& size = pending.back();
    if (const auto rest = exact_quotient(need, trace_.at(size))) return take(size, 1, *rest, 0);
    const auto inner = need != 1 ? exact_quotient(trace_.at(size), need) : std::nullopt;
    if (!inner) return;
    if (!trace_.affects(size)) return take(need, *inner, 1, 0);
    take(floor_div(size, *inner), *inner, 1, split_cost);
    take(need, floor_div(size, need), 1, split_cost);
  }

  const Dims& data_;
  const Dims& meant_;
  const Dims& traced_;
  const Trace& trace_;
  std::vector<Edit> matches_;
};

class ReshapeEdits {
 public:
  ReshapeEdits(const Node& node, const Surroundings& around)
      : node_(node),
        around_(around),
        data_(around.facts[node.input(0)].shape.value()),
        written_(written_entries(node, around.facts).value()),
        zero_copies_(!node.attributes.flag("allowzero")) {}

  std::vector<Edit> find() && {
    if (reshaped(node_, data_, written_)) add({Edit::Kind::none, read_against(data_)});
    if (zero_copies_ && std::ranges::count(written_, 0) > 0) {
      for (const auto& [shape, merger] : earlier_shapes(node_.input(0), around_)) {
        if (!reshaped(node_, shape, written_) || read_against(shape) == read_against(data_))
          continue;
        add({Edit::Kind::unmerge, read_against(shape), unmerge_cost,
             format("it was written for {}, whose axes {} has merged", shape,
                    describe(*merger, around_.history.model()))});
      }
    }
    return std::move(edits_);
  }

 private:
  Dims read_against(const Dims& shape) const {
    Dims entries = written_;
    for (size_t axis = 0; zero_copies_ && axis < std::min(entries.size(), shape.size()); ++axis) {
      if (entries[axis] == 0) entries[axis] = shape[axis];
    }
    return entries;
  }

  /// Adds a reading of the target, and the ways to take the trace out of it.
  void add(Edit reading) {
    const Trace& trace = around_.trace;
    if (std::ranges::any_of(data_, [&](const Dim& size) { return trace.affects(size); })) {
      for (Edit& match : matches(reading.entries)) {
        match.cost += reading.cost;
        match.kind = reading.kind;
        match.reason = reading.reason;
        if (match.entries != reading.entries) mark_unfrozen(match);
        edits_.push_back(std::move(match));
      }
      reading.cost += std::ranges::count(written_, -1) > 0 ? scramble_cost : frozen_cost;
      reading.scrambles = are_numbers(reading.entries) && std::ranges::count(written_, -1) > 0;
    }
    edits_.push_back(std::move(reading));
  }

  void mark_unfrozen(Edit& edit) const {
    edit.cost += edit_cost;
    edit.reason += (edit.reason.empty() ? "" : ", and ") + around_.trace.blame(edit.entries);
    if (edit.kind == Edit::Kind::none) edit.kind = Edit::Kind::unfreeze;
  }

  std::vector<Edit> matches(const Dims& meant) const {
    const Trace& trace = around_.trace;
    const auto traced = reshaped(node_, trace.at(data_), trace.at(meant));
    if (!traced) return {};
    std::vector<Edit> found =
        Matcher(data_, meant, *traced, trace).match(nested_sizes(node_.input(0), around_));
    if (!found.empty()) return found;
    // The inner axes do not line up, but the outer ones may.
    Dims entries = meant;
    for (size_t axis = 0; axis < std::min(data_.size(), entries.size()); ++axis) {
      if (trace.at(data_[axis]) != entries[axis]) break;
      entries[axis] = data_[axis];
    }
    if (entries != meant) found.push_back({.entries = entries, .cost = frozen_merge_cost});
    return found;
  }

  const Node& node_;
  const Surroundings& around_;
  const Dims& data_;
  Dims written_;
  bool zero_copies_;
  std::vector<Edit> edits_;
};

}  // namespace

std::vector<Edit> reshape_edits(const Node& node, const Surroundings& around) {
  return ReshapeEdits(node, around).find();
}

}  // namespace onnxrun
