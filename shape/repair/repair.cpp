#include "shape/repair/repair.h"

#include <algorithm>

#include "graph/files/file.h"
#include "shape/conform/conform.h"
#include "shape/diagnose/check.h"
#include "shape/diagnose/promises.h"
#include "shape/dim/work_limit.h"
#include "shape/repair/annotate.h"
#include "shape/repair/apply.h"
#include "shape/repair/branches.h"
#include "shape/repair/fold.h"
#include "shape/repair/objections.h"
#include "shape/repair/rivals.h"
#include "shape/search/frozen_values.h"
#include "shape/search/order.h"
#include "shape/search/search.h"

namespace onnxrun {
namespace {

std::string indented(std::string text) {
  for (size_t at = 0; (at = text.find('\n', at)) != std::string::npos; at += 3)
    text.insert(at + 1, "  ");
  return "\n  " + text;
}

[[noreturn]] void refuse(const std::string& reason, const std::vector<Problem>& problems) {
  std::string message = reason + ", so nothing was written";
  for (const Problem& problem : problems) message += indented(problem.message);
  throw Error(ErrorKind::shape, message, problems.empty() ? "" : problems[0].node);
}

/// "Erfc 'tail' is spelled..." reads better than "Erfc 'tail': it is spelled...".
std::string described(const Breach& breach) {
  const std::string_view remedy = breach.remedy;
  return remedy.starts_with("it ") ? breach.subject + std::string(remedy.substr(2))
                                   : format("{}: {}", breach.subject, remedy);
}

/// Whether a node's weights leave room for one size only, as they do for channels.
bool is_fixed_by_weights(const SizeRule& rule, const Analysis& analysis) {
  constexpr std::array<std::string_view, 6> operators = {
      "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "MatMul"};
  if (rule.symbols.size() != 1 || std::ranges::count(operators, rule.node->op) == 0) return false;
  const Dims shape = analysis.facts()[rule.node->input(0)].shape.value_or(Dims{});
  const size_t axis = rule.node->is("MatMul") ? shape.size() - 1 : 1;
  return axis < shape.size() && shape[axis] == rule.symbols[0]->dim;
}

bool quantizes_dynamically(const Model& model) {
  return std::ranges::any_of(
      model.graph.nodes, [](const Node& node) { return node.op.starts_with("DynamicQuantize"); });
}

class Repairer {
 public:
  Repairer(const std::filesystem::path& path, const Loader& load)
      : file_(path, true), load_(load) {}

  Repairs repair(const std::filesystem::path& output, const RepairOptions& options) && {
    if (file_.is_stored_in(output))
      throw file_error(output, "is part of the original, which a repair never touches");
    const bool had_breaches = mend_breaches();
    const WorkLimit limit(file_.outline());
    for (const DynamicAxis& axis : options.dynamic) free_axis(axis);
    const bool is_edited = edit_nodes(options) || had_breaches;
    add(inline_known_branches(file_));
    file_.tidy();
    if (has_faulty_leftovers()) {
      file_.tidy(true);
      repairs_.changes.push_back(
          {"", "the nodes that no output depends on are dropped", "some of them are invalid"});
    }
    prove(options, is_edited);
    add(annotate(file_));
    repairs_.remaining = examine(file_).problems;
    std::ranges::move(find_unknown_ranks(file_.outline()), std::back_inserter(repairs_.remaining));
    try_out();
    file_.save(output);
    return std::move(repairs_);
  }

 private:
  void add(const std::vector<Change>& changes) {
    std::ranges::copy(changes, std::back_inserter(repairs_.changes));
  }

  /// Returns whether any kept the model from running.
  bool mend_breaches() {
    bool were_fatal = false;
    std::vector<Problem> fatal;
    for (const Breach& breach : conform(file_)) {
      if (breach.is_mended()) {
        repairs_.changes.push_back(
            {breach.node, described(breach),
             "it " + breach.complaint.substr(0, breach.complaint.find('\n'))});
        corrects_results_ |= breach.changes_results;
        were_fatal |= breach.stops_every_run;
      } else if (breach.stops_every_run || breach.is_ambiguous) {
        fatal.push_back(problem_of(breach, {}));
      }
    }
    if (!fatal.empty()) refuse("no repair fits", fatal);
    return were_fatal;
  }

  void try_out() {
    Evidence evidence = gather_evidence(load_, file_, traced_);
    if (evidence.mismatch && !corrects_results_)
      refuse("the repair that fits fails its test", {*evidence.mismatch});
    // The samples of some models depend on each other anyway, as with a shared quantization scale.
    if (const auto merger = mergers_.find(evidence.mixed_batch);
        merger != mergers_.end() && !quantizes_dynamically(file_.outline()))
      refuse("the repair that fits mixes the samples of a batch", {merger->second});
    repairs_.evidence = std::move(evidence.lines);
    std::ranges::move(evidence.failures, std::back_inserter(repairs_.remaining));
  }

  void free_axis(const DynamicAxis& wanted) {
    const auto refusal = [](const std::string& message) {
      return Error(ErrorKind::argument, message);
    };
    const Model model = file_.outline();
    std::vector<std::string> names;
    for (const ValueId id : model.graph.inputs) names.push_back(model.name(id));
    const auto found = std::ranges::find(names, wanted.input);
    if (found == names.end())
      throw refusal(format("the model has no input {}; {}", quote(wanted.input),
                           suggest(wanted.input, names)));
    const ValueId id = model.graph.inputs[found - names.begin()];
    Declaration declared = model.values[id].declared;
    if (!declared.is_plain()) {
      throw refusal(format("only a plain tensor's axes can be made dynamic, but input {} is {}",
                           quote(wanted.input), declared));
    }
    const int64_t rank = declared.shape ? std::ssize(*declared.shape) : 0;
    if (wanted.axis < -rank || wanted.axis >= rank) {
      throw refusal(
          format("input {} has no axis {}: it is {}", quote(wanted.input), wanted.axis, declared));
    }
    if (!is_axis_name(wanted.name))
      throw refusal(format("{} cannot be the name of an axis", quote(wanted.name)));

    const DeclaredDim old =
        std::exchange((*declared.shape)[(wanted.axis + rank) % rank], {{}, wanted.name});
    if (old.is_fixed() &&
        declared_sizes_.try_emplace(wanted.name, *old.size).first->second != old.size) {
      throw refusal(format("{} cannot name an axis of size {} and one of size {}",
                           quote(wanted.name), declared_sizes_[wanted.name], *old.size));
    }
    if (declared == model.values[id].declared) return;
    file_.declare(model, {{id, declared}});
    repairs_.changes.push_back({"",
                                format("input {}: {} becomes {}", quote(wanted.input),
                                       model.values[id].declared, declared),
                                "the axis was asked to be dynamic"});
  }

  /// Returns whether any node had to change.
  bool edit_nodes(const RepairOptions& options) {
    const Model model = with_late_resizes(file_.outline());
    Trace known;
    for (const auto& [name, size] : declared_sizes_)
      known.sizes[*known.declared.insert(intended_inputs(model).find(name)->name).first] = size;
    Solutions solutions = search_edits(model, Effort::repair, known);
    const size_t left_frozen = solutions.best[0]->score().frozen_symbols;
    const auto folded = left_frozen > 0 ? with_folded_tables(model, load_) : std::nullopt;
    if (folded) {
      Solutions others = search_edits(*folded, Effort::repair, known);
      if (others.best[0]->score().frozen_symbols < left_frozen) solutions = std::move(others);
    }
    if (!solutions.is_complete)
      refuse("there are too many ways to read this model's constants", examine(file_).problems);
    for (const DynamicAxis& axis : options.dynamic) {
      const auto& pinned = solutions.best[0]->hypothesis().pinned;
      const auto pin = pinned.find(intended_inputs(model).find(axis.name)->name);
      if (pin != pinned.end()) refuse("no repair fits", {pin_problem(pin->second, model)});
    }
    const Trial& best = *solutions.best[0];
    if (!best.changes().empty() || !known.sizes.empty()) {
      const bool is_trace_known = best.hypothesis().trace.sizes == known.sizes;
      if (const auto frozen = find_frozen_values(best, is_trace_known); !frozen.empty())
        refuse("a traced size went into values, where no repair can free it", frozen);
    }
    suspects_ = find_suspect_values(best);
    traced_ = best.hypothesis().trace.sizes;
    for (const Site* site : best.changes()) note_effects(*site, best);
    if (const auto rivals = find_rivals(solutions, file_, load_); !rivals.empty())
      refuse("several repairs fit, and they give different results", rivals);
    objections_ = find_objections(best);
    const std::vector<Change> changes = apply_edits(best, file_);
    add(changes);
    return !changes.empty();
  }

  void note_effects(const Site& site, const Trial& trial) {
    const Edit& edit = site.edit();
    corrects_results_ |= edit.kind == Edit::Kind::unmerge || edit.kind == Edit::Kind::perm;
    for (const Dim& size : edit.entries) {
      if (size.symbols().size() < 2) continue;
      const Problem merger{
          .message = format("{}: {}", describe(*site.node, trial.history().model()),
                            trial.describe_change(site)),
          .node = site.node->name};
      for (const Dim& symbol : size.symbols()) mergers_.try_emplace(to_string(symbol), merger);
    }
  }

  /// Other runtimes check even the nodes that nothing needs.
  bool has_faulty_leftovers() {
    const Model model = file_.outline();
    const Analysis analysis(model);
    return std::ranges::any_of(analysis.facts().findings(), [&](const Finding& finding) {
      return !analysis.is_live(*finding.node) && !stands_for_output(*finding.node);
    });
  }

  /// Infers again, on the file as it now stands.
  void prove(const RepairOptions& options, bool is_edited) {
    const Model model = file_.outline();
    const Analysis analysis(model);
    const std::vector<Problem> errors = find_errors(analysis);
    if (!errors.empty()) refuse("no repair fits", errors);
    for (const Finding& finding : analysis.facts().findings()) {
      if (finding.reach == Reach::sometimes && !is_edited)
        refuse("no repair fits", examine(file_).problems);
    }
    for (const BrokenPromise& promise : find_broken_promises(analysis)) {
      if (promise.culprit != nullptr) refuse("no repair fits", {describe(promise, analysis)});
    }
    for (const SizeRule& rule : analysis.rules()) {
      if (rule.kind != SizeRule::Kind::frozen) continue;
      const auto is_wanted = [&](const InputSymbol* symbol) {
        return std::ranges::count(options.dynamic, symbol->declared_name, &DynamicAxis::name) > 0;
      };
      if (std::ranges::any_of(rule.symbols, is_wanted) ||
          (!is_edited && !is_fixed_by_weights(rule, analysis))) {
        refuse("no repair fits", {frozen_problem(rule, analysis)});
      }
    }
    if (!objections_.empty()) refuse("no repair fits", objections_);
    if (!is_edited && options.dynamic.empty() && !suspects_.empty())
      refuse("a constant may be a traced size, but nothing tells which", suspects_);
  }

  ModelFile file_;
  const Loader& load_;
  /// The sizes at which the edits keep the results as they were, unless `corrects_results_`.
  Sizes traced_;
  bool corrects_results_ = false;
  /// For each symbol, the first edit that merges it with another.
  std::map<std::string, Problem> mergers_;
  /// The sizes that freed axes used to have, by their new names.
  Sizes declared_sizes_;
  /// To the edits. Inference on the edited file may have more to tell, and so goes first.
  std::vector<Problem> objections_;
  std::vector<Problem> suspects_;
  Repairs repairs_;
};

}  // namespace

Repairs repair_file(const std::filesystem::path& path, const std::filesystem::path& output,
                    const RepairOptions& options, const Loader& load) {
  return Repairer(path, load).repair(output, options);
}

}  // namespace onnxrun
