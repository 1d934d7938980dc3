#include "shape/diagnose/check.h"

#include <algorithm>

#include "shape/conform/conform.h"
#include "shape/diagnose/annotations.h"
#include "shape/diagnose/explain.h"
#include "shape/diagnose/lapses.h"
#include "shape/dim/work_limit.h"
#include "shape/rules/rule.h"
#include "shape/search/frozen_values.h"
#include "shape/search/order.h"
#include "shape/search/search.h"

namespace onnxrun {
namespace {

constexpr size_t most_culprits_listed = 20;
constexpr size_t most_tensors_listed = 3;

Problem problem_of(const Error& error, bool is_error, std::string_view note = {}) {
  return {is_error, error.what() + (note.empty() ? "" : detail_line("note", note)), error.node(),
          error.tensors()};
}

bool is_about_support(const Finding& finding) { return finding.node->schema == nullptr; }

/// The node that needs a rule, the sizes that it gets, and where the fixed ones among them arise.
std::string describe_demand(const SizeRule& rule, const Analysis& analysis) {
  const Model& model = analysis.model();
  const History history(model, analysis.facts());
  std::string text = detail_line("cause", describe(*rule.node, model) + " needs that");
  for (size_t i = 0; i < rule.node->inputs.size(); ++i) {
    const ValueId id = rule.node->inputs[i];
    if (id == no_value) continue;
    const Fact& fact = analysis.facts()[id];
    const InputSchema& parameter = rule.node->schema->input(i);
    text += detail_line(
        parameter.name,
        format("{}  {}", history.describe_value(id),
               parameter.decides_sizes && fact.values ? values_to_string(fact) : to_string(fact)));
  }
  return text;
}

class Examiner {
 public:
  Examiner(const Model& model, const Sizes& dims)
      : model_(model),
        analysis_(model, dims),
        solution_(search_edits(model, Effort::diagnosis).best[0]) {}

  Checkup examine(const std::vector<Breach>& breaches) && {
    for (const Breach& breach : breaches) {
      if (!breach.is_side_effect) checkup_.problems.push_back(problem_of(breach, model_));
    }
    for (Problem& problem : find_errors(analysis_))
      add_help(checkup_.problems.emplace_back(std::move(problem)));
    add_hidden_faults();
    add_lesser_faults();
    add_frozen_constants();
    add(find_suspect_values(*solution_));
    add(find_lapses(analysis_));
    add_annotations();
    add_rules();
    for (const std::string& warning : model_.warnings)
      checkup_.problems.push_back({.message = warning});
    std::ranges::stable_partition(checkup_.problems, &Problem::is_error);
    return std::move(checkup_);
  }

 private:
  void add(const std::vector<Problem>& problems) {
    std::ranges::copy(problems, std::back_inserter(checkup_.problems));
  }

  void add_help(Problem& problem) const {
    for (const Site* site : solution_->changes()) {
      const bool is_its_own =
          std::ranges::count(problem.tensors, model_.name(site->node->input(0))) > 0 &&
          site->node->name == problem.node;
      if (is_its_own && problem.message.find("\n  help ") == std::string::npos)
        problem.message += repair_advice(*solution_, *site->node);
    }
  }

  /// Behind a node that fails nothing is known, unless a repair shows what it was meant to give.
  void add_hidden_faults() {
    const auto is_hidden = [&](const Node& node) {
      return std::ranges::any_of(
          reads(node), [&](ValueId id) { return analysis_.facts()[id].type == DType::undefined; });
    };
    const auto reveal = [&](const Finding& finding) {
      if (!is_hidden(*finding.node) || is_about_support(finding) ||
          !analysis_.is_live(*finding.node))
        return;
      failing_.insert(finding.node);
      checkup_.problems.push_back(
          problem_of(explain(model_, finding, solution_->facts()), finding.reach == Reach::always));
      add_help(checkup_.problems.back());
    };
    for (const Site* site : solution_->changes()) {
      Fact output;
      try {
        apply_rule(*site->node, solution_->facts().inputs_of(*site->node), {&output, 1});
      } catch (const Fault& fault) {
        reveal({site->node, fault,
                analysis_.facts().fatal_finding() != nullptr ? Reach::always : Reach::sometimes});
      }
    }
    std::ranges::for_each(solution_->facts().findings(), reveal);
  }

  void add_lesser_faults() {
    for (const Finding& finding : analysis_.facts().findings()) {
      if (!analysis_.is_live(*finding.node) && stands_for_output(*finding.node)) continue;
      failing_.insert(finding.node);
      std::string_view note = "it fails whenever axes with one name have one size";
      if (finding.reach == Reach::sometimes) note = "it fails whenever its branch or loop runs";
      if (finding.reach == Reach::never)
        note = "its branch is never taken, but other runtimes may refuse the model";
      if (!analysis_.is_live(*finding.node))
        note = "no output depends on it, but other runtimes may refuse the model";
      const auto& certain = analysis_.unshared_facts().findings();
      const bool is_reported = analysis_.is_live(*finding.node) &&
                               (is_about_support(finding) ||
                                (finding.reach == Reach::always &&
                                 std::ranges::count(certain, finding.node, &Finding::node) > 0));
      if (is_reported) continue;
      checkup_.problems.push_back(
          problem_of(explain(model_, finding, analysis_.facts()), false, note));
      add_help(checkup_.problems.back());
    }
  }

  /// A constant is to blame if changing it frees a size. Else only the node that needs it is known.
  void add_frozen_constants() {
    std::vector<const Site*> culprits = solution_->changes();
    std::erase_if(culprits, [&](const Site* site) { return failing_.contains(site->node); });
    std::map<std::string, std::vector<const Site*>> by_reason;
    for (const Site* site : culprits) {
      const Edit& edit = site->edit();
      if (edit.kind == Edit::Kind::perm) continue;
      const bool is_traced = edit.kind != Edit::Kind::unmerge;
      by_reason[is_traced ? traced_symbols(edit.sizes()) : edit.reason].push_back(site);
    }
    const auto values =
        by_reason.empty() ? std::vector<Problem>{} : find_frozen_values(*solution_, false);
    for (const auto& [reason, sites] : by_reason) add_culprits(sites, values.empty());
    add(values);
    for (const SizeRule& rule : analysis_.rules()) {
      const auto is_freed = [&](const InputSymbol* symbol) {
        return solution_->hypothesis().trace.sizes.contains(symbol->name);
      };
      const bool is_explained =
          std::ranges::any_of(rule.symbols, is_freed) ||
          (rule.node != nullptr && follows_an_edit(rule.node->output(0), Edit::Kind::unmerge));
      if (rule.kind == SizeRule::Kind::frozen && !is_explained)
        checkup_.problems.push_back(frozen_problem(rule, analysis_));
    }
  }

  std::string traced_symbols(const Dims& sizes) const {
    std::set<std::string> names;
    for (const Dim& size : sizes) {
      for (const Dim& symbol : size.symbols()) {
        if (solution_->hypothesis().trace.affects(symbol)) names.insert(to_string(symbol));
      }
    }
    return enumerate({names.begin(), names.end()});
  }

  void add_culprits(const std::vector<const Site*>& sites, bool can_be_repaired) {
    const Edit& edit = sites[0]->edit();
    Dims sizes;
    for (const Site* site : sites)
      std::ranges::copy(site->edit().sizes(), std::back_inserter(sizes));
    Problem problem{.node = sites[0]->node->name};
    problem.message = edit.kind != Edit::Kind::unmerge
                          ? format("the model is declared dynamic, but is right only for {}",
                                   solution_->hypothesis().trace.describe(sizes))
                          : format("{} runs, but not as it was meant to: {}",
                                   describe(*sites[0]->node, model_), edit.reason);
    for (size_t i = 0; i < std::min(sites.size(), most_culprits_listed); ++i) {
      const Node& node = *sites[i]->node;
      problem.message +=
          detail_line(i == 0 ? "cause" : "",
                      format("{} has the constant {}, where {} would fit", describe(node, model_),
                             solution_->describe_written(*sites[i]), sites[i]->edit().describe()));
      problem.tensors.push_back(model_.name(node.input(sites[i]->edit().input)));
    }
    if (sites.size() > most_culprits_listed)
      problem.message +=
          detail_line("", format("and so have {} more", sites.size() - most_culprits_listed));
    if (can_be_repaired) problem.message += detail_line("help", repair_command(model_));
    checkup_.problems.push_back(std::move(problem));
  }

  bool follows_an_edit(ValueId id, std::optional<Edit::Kind> kind = {}) const {
    const std::vector<const Site*> changes = solution_->changes();
    if (changes.empty() || id == no_value) return false;
    const std::vector<bool> ancestry = solution_->history().ancestry(id);
    return std::ranges::any_of(changes, [&](const Site* site) {
      return ancestry[site->node->output(0)] && (!kind || site->edit().kind == kind);
    });
  }

  void add_annotations() {
    const History history(model_, analysis_.facts());
    for (const std::vector<Discrepancy>& group : find_discrepancies(analysis_)) {
      const auto [kind, id, axis] = group[0];
      const bool is_about_size =
          kind == Discrepancy::Kind::size || kind == Discrepancy::Kind::stale;
      if (is_about_size && follows_an_edit(id)) continue;
      const Node* maker = history.producer(id);
      Problem problem{.message = format("{} is declared {}, but is {}", history.describe_value(id),
                                        model_.values[id].declared, analysis_.facts()[id]),
                      .node = maker != nullptr ? maker->name : ""};
      problem.message += detail_line("cause", in_words(group[0], analysis_));
      if (maker != nullptr)
        problem.message += detail_line("", format("the two part at {}", describe(*maker, model_)));
      std::vector<std::string> others;
      for (const Discrepancy& each : group) {
        problem.tensors.push_back(model_.name(each.value));
        if (each.value != id && others.size() < most_tensors_listed)
          others.push_back(quote(model_.name(each.value)));
      }
      if (group.size() > others.size() + 1)
        others.push_back(format("{} more", group.size() - others.size() - 1));
      if (!others.empty())
        problem.message += detail_line("note", "the same goes for " + enumerate(others));
      checkup_.problems.push_back(std::move(problem));
    }
  }

  void add_rules() {
    for (const SizeRule& rule : analysis_.rules()) {
      if (rule.kind != SizeRule::Kind::impossible) checkup_.rules.push_back(rule.text);
    }
    for (const InputSymbol& symbol : analysis_.inputs().symbols) {
      for (const TensorAxis sharer : symbol.sharers) {
        if (std::string rule = analysis_.sharing_rule(symbol, sharer); !rule.empty())
          checkup_.rules.push_back(std::move(rule));
      }
    }
  }

  const Model& model_;
  Analysis analysis_;
  std::shared_ptr<const Trial> solution_;
  /// The nodes that have been reported for a fault of their own.
  std::unordered_set<const Node*> failing_;
  Checkup checkup_;
};

}  // namespace

std::vector<Problem> find_errors(const Analysis& analysis) {
  const Model& model = analysis.model();
  std::vector<Problem> errors;
  for (auto [op, nodes] : unsupported_operators(model)) {
    std::erase_if(nodes, [&](const Node* node) { return !analysis.is_live(*node); });
    if (nodes.empty()) continue;
    const std::string others = nodes.size() > 1 ? format(" and {} more", nodes.size() - 1) : "";
    errors.push_back({true,
                      format("onnxrun does not support {}, which is in {}{}", op,
                             describe(*nodes[0], model), others) +
                          help_for_unsupported(*nodes[0]),
                      nodes[0]->name});
  }
  const auto& named = analysis.facts().findings();
  for (const Finding& finding : analysis.unshared_facts().findings()) {
    if (finding.reach != Reach::always || is_about_support(finding) ||
        !analysis.is_live(*finding.node))
      continue;
    // The author's own names for the sizes read better, if they lead to the same place.
    const auto same = std::ranges::find(named, finding.node, &Finding::node);
    errors.push_back(problem_of(same != named.end()
                                    ? explain(model, *same, analysis.facts())
                                    : explain(model, finding, analysis.unshared_facts()),
                                true));
  }
  for (const SizeRule& rule : analysis.rules()) {
    if (rule.kind != SizeRule::Kind::impossible) continue;
    errors.push_back(
        {true,
         format("no input can run the model: {}{}", rule.text, describe_demand(rule, analysis)),
         rule.node->name});
  }
  return errors;
}

Problem frozen_problem(const SizeRule& rule, const Analysis& analysis) {
  return {
      false,
      format("the model is declared dynamic, but {}{}", rule.text, describe_demand(rule, analysis)),
      rule.node->name};
}

Problem problem_of(const Breach& breach, const Model& model) {
  std::string message = format("{} {}", breach.subject, breach.complaint);
  if (!breach.stops_every_run && !breach.is_ambiguous && message.find('\n') == std::string::npos)
    message += detail_line("note", "other runtimes may refuse the model");
  if (breach.is_mended())
    message += detail_line("help", format("{}: {}", breach.remedy, repair_command(model)));
  return {breach.stops_every_run, message, breach.node, breach.tensors};
}

Checkup examine(ModelFile& file, const Sizes& dims) {
  const std::vector<Breach> breaches = conform(file);
  const Model model = with_late_resizes(file.outline());
  const WorkLimit limit(model);
  return Examiner(model, dims).examine(breaches);
}

Checkup check(const std::filesystem::path& model, const CheckOptions& options) {
  return guarded([&] {
    ModelFile file(model, true);
    return examine(file, options.dims);
  });
}

}  // namespace onnxrun
