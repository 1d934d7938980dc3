#include "shape/repair/rivals.h"

#include <algorithm>

#include "shape/repair/apply.h"

namespace onnxrun {
namespace {

constexpr size_t most_rivals_listed = 4;

/// Sizes that round differently may agree on all the small inputs that a comparison can run.
bool resize_alike(const Trial& a, const Trial& b) {
  return std::ranges::all_of(a.sites(), [&](const Site& site) {
    const auto same = std::ranges::find(b.sites(), site.node, &Site::node);
    return !(site.node->is("Resize") || site.node->is("Slice")) || same == b.sites().end() ||
           same->edit().describe() == site.edit().describe();
  });
}

/// For each trial, the changes that not all the others make too.
std::vector<Problem> differences(const std::vector<const Trial*>& trials) {
  std::vector<Problem> listed;
  for (const Trial* trial : trials) {
    Problem problem{.message = listed.empty() ? "either" : "or"};
    for (const Site& site : trial->sites()) {
      const auto makes_it = [&](const Trial* other) {
        const auto same = std::ranges::find(other->sites(), site.node, &Site::node);
        return same != other->sites().end() && same->edit().describe() == site.edit().describe();
      };
      if (std::ranges::all_of(trials, makes_it)) continue;
      const bool stays = site.edit().kind == Edit::Kind::none;
      problem.message += format("\n  {}: {}", describe(*site.node, trial->history().model()),
                                stays ? "stays as it is" : trial->describe_change(site));
      if (problem.node.empty()) problem.node = site.node->name;
    }
    listed.push_back(std::move(problem));
  }
  return listed;
}

}  // namespace

std::vector<Problem> find_rivals(const Solutions& solutions, const ModelFile& file,
                                 const Loader& load) {
  if (solutions.best.size() == 1 || solutions.best[0]->score().faults > 0) return {};
  const auto with_edits = [&](const Trial& trial) {
    ModelFile copy(file);
    apply_edits(trial, copy);
    return copy;
  };
  ModelFile first = with_edits(*solutions.best[0]);
  const Model outline = first.outline();
  const std::vector<Sizes> samples = Analysis(outline).samples();
  std::vector<const Trial*> rivals = {solutions.best[0].get()};
  for (const auto& other : std::span(solutions.best).subspan(1)) {
    if (rivals.size() < most_rivals_listed &&
        !(resize_alike(*rivals[0], *other) &&
          agree(load, first.load(), with_edits(*other).load(), samples)))
      rivals.push_back(other.get());
  }
  return rivals.size() > 1 ? differences(rivals) : std::vector<Problem>{};
}

}  // namespace onnxrun
