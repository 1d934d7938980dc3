#include "shape/diagnose/explain.h"

#include <algorithm>
#include <ranges>

#include "graph/core/types.h"
#include "shape/conform/conform.h"
#include "shape/dim/work_limit.h"
#include "shape/infer/history.h"
#include "shape/infer/input_facts.h"
#include "shape/rules/rule.h"
#include "shape/search/search.h"
#include "shape/sizes/analysis.h"

namespace onnxrun {
namespace {

constexpr size_t most_values_shown = 12;
constexpr size_t most_operands_shown = 6;

/// Writes the message for one fault, from the sizes that met it and those the author had in mind.
class Explanation {
 public:
  Explanation(const Model& model, const Node& node, const Fault& fault, const Inference& actual,
              const Inference& intended)
      : model_(model),
        node_(node),
        fault_(fault),
        actual_(actual),
        intended_(intended),
        history_(model, actual) {}

  /// `advice` holds further lines.
  Error to_error(const std::string& advice = {}) const {
    std::string message = format("{} {}", describe(node_, model_), fault_.what());
    std::vector<std::string> tensors;
    for (size_t i = 0; i < node_.inputs.size() && node_.schema != nullptr; ++i) {
      if (node_.inputs[i] == no_value || (i >= most_operands_shown && !is_blamed(i))) continue;
      message += detail_line(node_.schema->input(i).name, operand(i));
      tensors.push_back(model_.name(node_.inputs[i]));
    }
    for (bool first = true; const std::string& cause : causes()) {
      message += detail_line(std::exchange(first, false) ? "cause" : "", cause);
    }
    if (const std::string text = note(); !text.empty()) message += detail_line("note", text);
    message += advice;
    if (!fault_.help.empty()) message += detail_line("help", fault_.help);
    return {fault_.kind, message, node_.name, tensors};
  }

 private:
  bool is_blamed(size_t input) const {
    return std::ranges::count(fault_.blamed, input, &InputAxis::input) > 0;
  }

  /// "'x'  float32[batch, 3] = [2, 3]", or the values where it is they that matter.
  std::string operand(size_t i) const {
    const ValueId id = node_.inputs[i];
    const Fact& actual = actual_[id];
    const Fact& intended = intended_[id];
    std::string text = quote(model_.name(id)) + "  ";
    const bool shows_values = node_.schema->input(i).decides_sizes && actual.values &&
                              actual.values->size() <= most_values_shown;
    if (shows_values) {
      if (model_.constant(id) != nullptr) text = "constant ";
      const bool symbolic = intended.values && !intended.has_known_values();
      if (symbolic && intended.values != actual.values) text += values_to_string(intended) + " = ";
      text += values_to_string(actual);
      return i == 1 && !fault_.reading.empty() ? text + " = " + fault_.reading : text;
    }
    if (actual.type == DType::sequence && actual.has_known_shape()) {
      return format("{}{}, with {}", text, actual.item ? to_string(actual) : "sequence",
                    count_of(actual.shape->front().number(), "item"));
    }
    if (!intended.shape || !actual.shape || intended.has_known_shape())
      return text + to_string(actual);
    const bool same = to_string(intended) == to_string(actual);
    return text + to_string(intended) + (same ? "" : " = " + to_string(*actual.shape));
  }

  std::vector<std::string> causes() const {
    std::vector<std::string> lines;
    if (!fault_.cause.empty()) lines.push_back(fault_.cause);
    if (fault_.kind == ErrorKind::data) {
      for (const InputAxis blamed : fault_.blamed) lines.push_back(source_of_values(blamed.input));
      return lines;
    }
    for (const TensorAxis at : sizes_to_trace()) {
      for (const std::string& line : history_.trace(at)) {
        if (std::ranges::count(lines, line) == 0) lines.push_back(line);
      }
    }
    return lines;
  }

  std::string source_of_values(size_t input) const {
    const std::string_view role = node_.schema->input(input).name;
    std::vector<std::string> sources;
    for (const ValueId id : history_.inputs_behind(node_.input(input))) {
      sources.push_back(history_.describe_value(id));
    }
    return format("the values of {} come from {}", role,
                  sources.empty() ? "constants of the model" : enumerate(sources));
  }

  /// Where a rule blames many axes, those that change with the input are the likely culprits.
  std::vector<TensorAxis> sizes_to_trace() const {
    std::vector<TensorAxis> all;
    std::vector<TensorAxis> variable;
    for (const auto [input, axis] : fault_.blamed) {
      const ValueId id = node_.input(input);
      if (id == no_value || !actual_[id].shape || axis >= actual_[id].shape->size()) continue;
      all.push_back({id, axis});
      const auto& intended = intended_[id].shape;
      if (!intended || axis >= intended->size() || !(*intended)[axis].is_number()) {
        variable.push_back({id, axis});
      }
    }
    const bool blames_whole_tensor = node_.is("Reshape") && !variable.empty();
    return blames_whole_tensor ? variable : all;
  }

  std::string note() const {
    if (fault_.kind != ErrorKind::shape) return {};
    for (const Finding& finding : intended_.findings()) {
      if (finding.node == &node_ && finding.reach == Reach::always) {
        return "this fails for every non-empty input";
      }
    }
    return {};
  }

  const Model& model_;
  const Node& node_;
  const Fault& fault_;
  const Inference& actual_;
  const Inference& intended_;
  History history_;
};

const Node* find_node(const Model& model, int32_t origin) {
  const Node* found = nullptr;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (node.origin == origin) found = &node;
    }
  });
  return found;
}

/// For a node that a rewrite made, and that fails where the rules accept the user's own nodes.
Error blame_rewrite(const Node& original, const RunFailure& failure, const Model& model) {
  return {ErrorKind::unsupported,
          format("onnxrun cannot deal with this: the {} that it made of {} {}", escape(failure.op),
                 describe(original, model), failure.fault.what()) +
              detail_line("help",
                          "this is no fault of the model; run it with --no-optimize, or "
                          "with the option optimize off"),
          original.name};
}

std::string nearest_sizes(const Analysis& analysis, const InputSymbol& symbol, const Sizes& sizes) {
  std::vector<std::string> nearest;
  for (const int64_t size : analysis.nearest(symbol, sizes))
    nearest.push_back(std::to_string(size));
  if (nearest.empty()) return {};
  return format("; the nearest {} {}",
                nearest.size() == 1 ? "size that works is" : "sizes that work are",
                enumerate(nearest));
}

/// A line for each of the model's rules on sizes that the feeds break.
std::string broken_rules(const Model& model, const Analysis& analysis,
                         const Observations& observed) {
  const auto size_of = [&](TensorAxis at) {
    return observed.at(at.value).shape.value().at(at.axis).number();
  };
  if (!std::ranges::all_of(model.graph.inputs, [&](ValueId id) { return observed.contains(id); }))
    return {};
  std::string lines;
  Sizes sizes;
  for (const InputSymbol& symbol : analysis.inputs().symbols) {
    const int64_t size = sizes[symbol.name] = size_of({symbol.input, symbol.axis});
    for (const TensorAxis sharer : symbol.sharers) {
      const std::string rule = size_of(sharer) != size ? analysis.sharing_rule(symbol, sharer) : "";
      if (!rule.empty())
        lines +=
            detail_line("rule", format("{}, but they are {} and {}", rule, size_of(sharer), size));
    }
  }
  // The rules are silent about empty inputs.
  Sizes non_empty = sizes;
  for (auto& [name, size] : non_empty) size = std::max<int64_t>(size, 1);
  for (const SizeRule& rule : analysis.rules()) {
    if (rule.kind == SizeRule::Kind::impossible || rule.symbols.empty() || rule.holds(non_empty))
      continue;
    std::vector<std::string> given;
    for (const InputSymbol* symbol : rule.symbols) {
      given.push_back(format("{} is {}", rule.symbols.size() > 1 ? analysis.name_of(*symbol) : "it",
                             sizes[symbol->name]));
    }
    const InputSymbol& last = *rule.symbols.back();
    const std::string nearest =
        rule.kind == SizeRule::Kind::frozen ? "" : nearest_sizes(analysis, last, sizes);
    lines += detail_line("rule", format("{}, but {}{}", rule.text, enumerate(given), nearest));
  }
  return lines;
}

std::shared_ptr<const Trial> quick_repair(const Model& model) {
  return search_edits(model, Effort::hint).best[0];
}

void require_supported(const Model& model) {
  const auto missing = unsupported_operators(model);
  if (missing.empty()) return;

  std::string message = format("the model uses {} that onnxrun does not support",
                               count_of(std::ssize(missing), "operator"));
  for (const auto& [op, nodes] : missing) {
    message += format("\n  {} in {}", op, describe(*nodes[0], model));
    if (nodes.size() > 1) message += format(" and {} more", nodes.size() - 1);
  }
  for (const auto& [op, nodes] : missing) {
    if (const std::string help = help_for_unsupported(*nodes[0]); !help.empty())
      throw Error(ErrorKind::unsupported, message + help, nodes[0]->name);
  }
  const Node& first = *missing.begin()->second[0];
  if (can_conform(model, first)) message += detail_line("help", repair_command(model));
  throw Error(ErrorKind::unsupported, message, first.name);
}

/// Even in a branch that is never taken: rewrites and plans count on a node's inputs being there.
void require_inputs(const Model& model) {
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      try {
        check_inputs(node);
      } catch (const Fault& fault) {
        throw Error(fault.kind, format("{} {}", describe(node, model), fault.what()), node.name);
      }
    }
  });
}

}  // namespace

std::string repair_command(const Model& model) {
  return format("onnxrun repair {} --output fixed.onnx",
                model.path.empty() ? "MODEL" : shell_word(model.path));
}

std::string repair_advice(const Trial& trial, const Node& node) {
  const Model& model = trial.history().model();
  const auto is_here = [&](const Defect& defect) {
    return defect.kind != Defect::Kind::doubt && defect.value == node.output(0);
  };
  if (node.output(0) == no_value || std::ranges::any_of(trial.defects(), is_here)) return {};
  const std::vector<bool> ancestry = trial.history().ancestry(node.output(0));
  const std::vector<const Site*> changes = trial.changes();
  for (const Site* site : changes | std::views::reverse) {
    if (!ancestry[site->node->output(0)]) continue;
    const std::string where = site->node == &node ? "" : " in " + describe(*site->node, model);
    return detail_line("help", format("{} would fit{}: {}", site->edit().describe(), where,
                                      repair_command(model)));
  }
  return {};
}

Error explain(const Model& model, const Finding& finding, const Inference& facts) {
  return Explanation(model, *finding.node, finding.fault, facts, facts).to_error();
}

Error Explainer::explain(const RunFailure& failure) {
  const WorkLimit limit(model_);
  Inference actual(model_, any_inputs(model_).facts, failure.observed);
  Inference intended(model_, intended_inputs(model_));
  actual.run();
  intended.run();

  // The rules complain about the user's node, where the run may have met a fused one.
  const Finding* finding =
      failure.fault.kind == ErrorKind::shape ? actual.fatal_finding() : nullptr;
  if (finding != nullptr) {
    return Explanation(model_, *finding->node, finding->fault, actual, intended)
        .to_error(advice(failure.observed, *finding->node));
  }
  const Node* node = find_node(model_, failure.origin);
  if (node == nullptr) return {failure.fault.kind, format("the model {}", failure.fault.what())};
  const bool is_about_node =
      failure.fault.kind == ErrorKind::model || failure.fault.kind == ErrorKind::shape;
  if (node->op != failure.op && is_about_node && actual.findings().empty())
    return blame_rewrite(*node, failure, model_);
  return Explanation(model_, *node, failure.fault, actual, intended).to_error();
}

std::string Explainer::advice(const Observations& observed, const Node& node) {
  const std::scoped_lock lock(mutex_);
  if (is_too_intricate_) return {};
  try {
    if (!analysis_) analysis_ = std::make_shared<const Analysis>(model_);
    if (!best_repair_) best_repair_ = quick_repair(model_);
    return broken_rules(model_, *analysis_, observed) + repair_advice(*best_repair_, node);
  } catch (const OutOfWork&) {
    is_too_intricate_ = true;
    return {};  // The failure itself is still worth telling.
  }
}

void require_runnable(const Model& model) {
  require_supported(model);
  Inference any(model, any_inputs(model).facts);
  const Finding* finding = any.run().fatal_finding();
  if (finding == nullptr) return require_inputs(model);

  // The author's own names for the sizes read better, if they lead to the same place.
  Inference intended(model, intended_inputs(model));
  const auto& findings = intended.run().findings();
  const auto same = std::ranges::find(findings, finding->node, &Finding::node);
  const bool is_same = same != findings.end();
  throw Explanation(model, *finding->node, is_same ? same->fault : finding->fault,
                    is_same ? intended : any, intended)
      .to_error(can_conform(model, *finding->node)
                    ? detail_line("help", repair_command(model))
                    : repair_advice(*quick_repair(model), *finding->node));
}

}  // namespace onnxrun
