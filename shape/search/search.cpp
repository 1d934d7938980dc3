#include "shape/search/search.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "graph/core/limits.h"
#include "shape/dim/work_limit.h"
#include "shape/search/traces.h"
#include "shape/sizes/requirements.h"

namespace onnxrun {
namespace {

using enum Defect::Kind;
using TrialPtr = std::shared_ptr<const Trial>;

constexpr size_t most_hypotheses = 8;
/// How many of the sites before a defect are tried when one, two or three change together.
constexpr std::array<size_t, 3> nearest_sites = {64, 6, 4};
constexpr size_t most_alternatives_combined = 3;
/// A rival that costs this much more is not expected to recover.
constexpr int largest_lead = 10;

/// The work after which no new trial is begun.
int64_t budget_for(const Model& model, Effort effort) {
  const int64_t allowed =
      limits::search_work + (limits::search_work_per_value * std::ssize(model.values));
  // Nobody has asked for a hint, so it must not keep an error waiting.
  return std::min(static_cast<int64_t>(effort), effort == Effort::hint ? allowed / 32 : allowed);
}

bool by_score(const TrialPtr& a, const TrialPtr& b) { return a->score() < b->score(); }

/// The first defect that has to go, other than those at `waived` positions. Null if there is none.
const Defect* first_defect(const Trial& trial, const std::set<size_t>& waived) {
  const auto found = std::ranges::find_if(trial.defects(), [&](const Defect& defect) {
    return defect.kind != doubt && !waived.contains(defect.position);
  });
  return found == trial.defects().end() ? nullptr : &*found;
}

bool is_far_behind(const Score& rival, const Score& leader) {
  return rival.unknowns >= leader.unknowns && rival.cost > leader.cost + largest_lead;
}

bool is_traced(const Trial& trial, const Defect& defect) {
  return defect.evidence && trial.hypothesis().trace.affects(defect.evidence->a);
}

class Search {
 public:
  Search(const Model& model, Effort effort) : subject_(model), budget_(budget_for(model, effort)) {}

  Solutions solve(const Trace& known) && {
    subject_.trusts_fixed_outputs = known.sizes.empty();
    const TrialPtr first = attempt({known}, {});
    // A trial that is under way gets some room to finish.
    limit_.emplace(budget_ + (budget_ / 4));
    try {
      explore(first);
    } catch (const OutOfWork&) {
      pool_.push_back(first);
    }
    std::ranges::stable_sort(pool_, by_score);
    Solutions solutions{.is_complete = has_budget()};
    std::set<std::string> seen;
    for (const TrialPtr& trial : pool_) {
      if (trial->score() == pool_[0]->score() && seen.insert(trial->summary()).second)
        solutions.best.push_back(trial);
    }
    return solutions;
  }

 private:
  using Test = std::function<bool(const Trial&)>;

  bool has_budget() const { return limit_.value().spent() < budget_; }

  TrialPtr attempt(const Hypothesis& hypothesis, const Choices& choices) const {
    return std::make_shared<const Trial>(subject_, hypothesis, choices);
  }

  /// Adds the best that can be done under a trial's hypothesis, and under those that it leads to.
  void explore(TrialPtr trial) {
    trial = settle(std::move(trial));
    for (const Defect& defect : trial->defects()) {
      if (defect.kind == frozen && is_traced(*trial, defect))
        return explore(attempt(pinning(*trial, defect), {}));
    }
    trial = weigh_ties(std::move(trial));
    for (const std::vector<Requirement>& equations : evidence_in(*trial)) {
      for (const TrialPtr& next : promising_trials(*trial, equations)) explore(next);
    }
  }

  static Hypothesis pinning(const Trial& trial, const Defect& defect) {
    Hypothesis hypothesis = trial.hypothesis();
    const Dim& size = defect.evidence.value().a;
    const std::string demand = hypothesis.trace.describe({size}, "is");
    for (const Dim& symbol : size.symbols()) {
      if (const auto traced = hypothesis.trace.sizes.extract(to_string(symbol))) {
        hypothesis.pinned[traced.key()] = {traced.mapped(), trial.history().producer(defect.value),
                                           demand};
      }
    }
    return hypothesis;
  }

  /// Sets of equations that tell the traced sizes of further symbols. What nodes demand is certain,
  /// so it goes before what outputs declare.
  static std::vector<std::vector<Requirement>> evidence_in(const Trial& trial) {
    std::vector<Requirement> demanded;
    std::vector<std::vector<Requirement>> declared;
    for (const Defect& defect : trial.defects()) {
      if (!defect.evidence || is_traced(trial, defect)) continue;
      if (defect.kind == frozen && std::ranges::count(demanded, *defect.evidence) == 0)
        demanded.push_back(*defect.evidence);
      if (defect.kind == doubt && std::ranges::count(declared, std::vector{*defect.evidence}) == 0)
        declared.push_back({*defect.evidence});
    }
    return demanded.empty() ? declared : std::vector<std::vector<Requirement>>{demanded};
  }

  std::vector<TrialPtr> promising_trials(const Trial& trial,
                                         const std::vector<Requirement>& equations) {
    std::set<Requirement, RequirementOrder> conditions;
    for (const Condition& condition : trial.facts().conditions()) {
      if (condition.reach == Reach::always && subject_.live.contains(condition.node))
        conditions.insert(condition.requirement);
    }
    const auto goes_on = [&] { return has_budget(); };
    std::vector<Sizes> traces =
        possible_traces(equations, {conditions.begin(), conditions.end()}, goes_on);
    if (traces.empty()) traces = possible_traces({equations[0]}, {}, goes_on);

    std::vector<TrialPtr> trials;
    std::set<std::string> seen;
    for (const Sizes& sizes : traces) {
      if (!has_budget()) break;
      Hypothesis hypothesis = trial.hypothesis();
      hypothesis.trace.sizes.insert(sizes.begin(), sizes.end());
      const TrialPtr next = attempt(hypothesis, {});
      if (!seen.insert(format("{} {}", next->score().cost, next->summary())).second) continue;
      trials.insert(std::ranges::upper_bound(trials, next, by_score), next);
      trials.resize(std::min(trials.size(), most_hypotheses));
    }
    return trials;
  }

  /// Mends the defects, and then the doubts. A rival of `leader` keeps its choice for `locked`, and
  /// is given up once it cannot catch up.
  TrialPtr settle(TrialPtr trial, const Trial* leader = nullptr, const Node* locked = nullptr) {
    bool goes_on = mend_defects(trial, leader, locked);
    for (size_t i = 0; goes_on && i < trial->defects().size();) {
      const Defect& defect = trial->defects()[i++];
      if (defect.kind != doubt) continue;
      TrialPtr mended = mend(*trial, defect, locked, [&](const Trial& next) {
        return next.score() < trial->score() && next.score().doubts < trial->score().doubts;
      });
      // That may cause a defect whose only cure brings the doubt back.
      const bool is_open = mended && mend_defects(mended, leader, locked);
      if (mended && (!is_open || by_score(mended, trial))) {
        trial = mended;
        goes_on = is_open;
        i = 0;
      } else if (leader != nullptr && trial->score().doubts > leader->score().doubts) {
        break;
      }
    }
    return trial;
  }

  /// One by one, from the front. Returns whether the trial is worth more work.
  bool mend_defects(TrialPtr& trial, const Trial* leader, const Node* locked) {
    std::set<size_t> waived;
    if (leader != nullptr) {
      for (const Defect& defect : leader->defects()) {
        if (defect.kind != doubt) waived.insert(defect.position);
      }
    }
    while (const Defect* defect = first_defect(*trial, waived)) {
      const size_t position = defect->position;
      const TrialPtr mended = mend(*trial, *defect, locked, [&](const Trial& next) {
        const Defect* first = first_defect(next, waived);
        return (first == nullptr || first->position > position) &&
               next.score().unknowns <= trial->score().unknowns;
      });
      // Behind a size that stays frozen, other sizes are not what they will be once it is pinned.
      if (!mended && defect->kind == frozen && is_traced(*trial, *defect)) return false;
      if (leader != nullptr && (!mended || is_far_behind(mended->score(), leader->score())))
        return false;
      if (mended) {
        trial = mended;
      } else {
        waived.insert(position);
      }
    }
    return true;
  }

  /// Changes as few of the choices that lead to the defect as will do, the nearest first.
  TrialPtr mend(const Trial& trial, const Defect& defect, const Node* locked,
                const Test& is_better) {
    const std::vector<bool> ancestry = trial.history().ancestry(defect.value);
    std::vector<const Site*> sites;
    for (const Site& site : trial.sites() | std::views::reverse) {
      if (site.edits.size() > 1 && site.node != locked && ancestry[site.node->output(0)])
        sites.push_back(&site);
    }
    // Doubts and rivals are many, so each gets less attention.
    const bool is_thorough = defect.kind != doubt && locked == nullptr;
    for (size_t count = 1; count <= (defect.kind == doubt ? 1 : nearest_sites.size()); ++count) {
      const size_t reach = nearest_sites[count == 1 && !is_thorough ? 1 : count - 1];
      const auto nearest = std::span(sites).first(std::min(sites.size(), reach));
      if (TrialPtr mended = change(trial, nearest, count, trial.choices(), is_better))
        return mended;
    }
    return nullptr;
  }

  /// Tries each way to change `count` of the sites.
  TrialPtr change(const Trial& trial, std::span<const Site* const> sites, size_t count,
                  const Choices& choices, const Test& is_better) {
    for (size_t i = 0; i + count <= sites.size(); ++i) {
      const Site& site = *sites[i];
      const size_t limit = count > 1 ? most_alternatives_combined + 1 : SIZE_MAX;
      TrialPtr best;
      for (size_t edit = 0; edit < std::min(site.edits.size(), limit) && has_budget(); ++edit) {
        if (edit == site.chosen) continue;
        Choices changed = choices;
        changed[site.node] = edit;
        const TrialPtr next =
            count > 1 ? change(trial, sites.subspan(i + 1), count - 1, changed, is_better)
                      : attempt(trial.hypothesis(), changed);
        if (next && is_better(*next) && (!best || by_score(next, best))) best = next;
      }
      if (best) return best;
    }
    return nullptr;
  }

  /// Where two edits of a node cost the same, the rest of the model has to decide. Adds all that
  /// it cannot tell apart to the pool, and returns one of them.
  TrialPtr weigh_ties(TrialPtr best) {
    pool_.push_back(best);
    Choices earlier;
    for (size_t i = 0; i < best->sites().size(); ++i) {
      const TrialPtr current = best;
      const Site& site = current->sites()[i];
      for (size_t edit = 0; edit < site.edits.size() && has_budget(); ++edit) {
        if (edit == site.chosen || site.edits[edit].cost != site.edit().cost) continue;
        earlier[site.node] = edit;
        const TrialPtr rival = settle(attempt(best->hypothesis(), earlier), best.get(), site.node);
        if (!by_score(best, rival)) pool_.push_back(rival);
        if (by_score(rival, best)) best = rival;
      }
      if (i < best->sites().size()) earlier[site.node] = best->sites()[i].chosen;
    }
    return best;
  }

  Subject subject_;
  int64_t budget_;
  std::optional<WorkLimit> limit_;
  std::vector<TrialPtr> pool_;
};

}  // namespace

Solutions search_edits(const Model& model, Effort effort, const Trace& known) {
  return Search(model, effort).solve(known);
}

}  // namespace onnxrun
