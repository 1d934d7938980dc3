#include "shape/conform/conform.h"

#include <algorithm>

#include "graph/core/types.h"
#include "graph/operators/standard.h"
#include "shape/conform/corrections.h"
#include "shape/conform/menders.h"
#include "shape/conform/opsets.h"
#include "shape/dim/work_limit.h"
#include "shape/infer/input_facts.h"

namespace onnxrun {
namespace {

/// A remedy may add nodes that need one in turn, such as a later opset.
constexpr int most_rounds = 4;

void mend_node(Mending& mending) {
  if (mending.node.domain.empty() && mending.node.opset < oldest_mended_opset) return;
  for (const auto& mender :
       {spell_foreign_operator, update_form, cast_control_inputs, unify_types, cast_unfit_data,
        keep_size_in_expand, spare_wide_axes_in_squeeze, give_gemm_a_matrix})
    mender(mending);
}

void append(std::vector<Breach>& all, std::vector<Breach> more) {
  std::ranges::move(more, std::back_inserter(all));
}

std::vector<Breach> mend_nodes(ModelFile& file) {
  std::vector<Breach> all;
  for (int round = 1;; ++round) {
    const MendingPass pass(file.outline(), file.opset().value_or(1), mend_node);
    pass.write(file);
    std::vector<Breach> found = pass.breaches();
    append(found, raise_opset(file));
    const bool is_last = round == most_rounds || std::ranges::none_of(found, &Breach::is_mended);
    if (!is_last) std::erase_if(found, std::not_fn(&Breach::is_mended));
    append(all, std::move(found));
    if (is_last) return all;
  }
}

/// A file as it stood at one time. Its facts refer to its model, so it stays where it is.
struct Snapshot {
  explicit Snapshot(Model outline)
      : model(std::move(outline)), facts(model, any_inputs(model).facts) {
    facts.run();
  }
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  DType output_type(size_t output) const { return facts[model.graph.outputs[output]].type; }

  Model model;
  Inference facts;
};

/// Casts may have widened the results, but callers count on the types that the outputs declare.
std::vector<Breach> restore_output_types(ModelFile& file, const Snapshot& before,
                                         const Snapshot& after) {
  const Model& model = after.model;
  std::vector<Breach> casts;
  for (size_t i = 0; i < model.graph.outputs.size(); ++i) {
    const ValueId id = model.graph.outputs[i];
    const DType type = after.output_type(i);
    const DType declared = model.values[id].declared.type;
    if (before.output_type(i) == type || declared == type || !is_arithmetic(type) ||
        traits(declared).family != traits(type).family ||
        std::ranges::find(model.graph.outputs, id) !=
            model.graph.outputs.begin() + static_cast<ptrdiff_t>(i))
      continue;
    file.cast_output(model, id, declared);
    casts.push_back({.subject = "output " + quote(model.name(id)),
                     .complaint = format("would now be {}", type),
                     .remedy = format("it is cast back to {}", declared),
                     .is_side_effect = true});
  }
  return casts;
}

std::vector<Breach> find_unlike_branches(const Model& model, const Inference& facts) {
  std::vector<Breach> found;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (!node.is("If") || node.subgraphs.size() != 2) continue;
      const auto& [one, other] = std::tie(node.subgraphs[0].outputs, node.subgraphs[1].outputs);
      for (size_t i = 0; i < std::min(one.size(), other.size()); ++i) {
        const DType a = facts[one[i]].type;
        const DType b = facts[other[i]].type;
        if (a != b && is_arithmetic(a) && is_arithmetic(b))
          found.push_back({describe(node, model),
                           format("gets {} from one branch and {} from the other", a, b),
                           {},
                           node.name});
      }
    }
  });
  return found;
}

std::vector<Breach> correct_phases(ModelFile& file, const Model& model, const Inference& facts) {
  std::vector<Breach> slips;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const auto [test, choice] : find_phase_slips(model, graph, facts)) {
      const std::string& y = model.name(test->input(0));
      slips.push_back(
          {.subject = describe(*test, model),
           .complaint =
               "gives a negative real bin of a spectrum the phase -pi, where PyTorch gives pi" +
               detail_line(
                   "note",
                   "onnxrun corrects that unless `optimize` is off, but other runtimes do not"),
           .node = test->name,
           .tensors = {y},
           .changes_results = true});
      if (test->is_inlined || choice->is_inlined) continue;
      slips.back().remedy = "it becomes a GreaterOrEqual";
      file.set_input(*choice, 0,
                     file.add_node(*choice, y, "GreaterOrEqual", {y, model.name(test->input(1))}));
    }
  });
  return slips;
}

std::vector<Breach> drop_repeated_weights(ModelFile& file, const Model& model) {
  std::vector<Breach> copies;
  copies.reserve(model.repeated_weights.size());
  for (const ValueId id : model.repeated_weights) {
    copies.push_back({.subject = "weight " + quote(model.name(id)),
                      .complaint = "is stored twice",
                      .remedy = "a copy is dropped",
                      .tensors = {model.name(id)}});
  }
  if (!copies.empty()) file.drop_repeated_weights();
  return copies;
}

}  // namespace

std::vector<Breach> conform(ModelFile& file) {
  std::vector<Breach> breaches = file.mend_names();
  append(breaches, supply_missing_opset(file));
  append(breaches, file.mend_constants());
  Model outline = file.outline();
  const WorkLimit limit(outline);
  const Snapshot before(std::move(outline));
  append(breaches, correct_phases(file, before.model, before.facts));
  append(breaches, find_relabelled_softmaxes(before.model, file.opset().value_or(1)));
  append(breaches, mend_nodes(file));
  const Snapshot after(file.outline());
  append(breaches, find_unlike_branches(after.model, after.facts));
  append(breaches, restore_output_types(file, before, after));
  append(breaches, drop_repeated_weights(file, after.model));
  return breaches;
}

bool can_conform(const Model& model, const Node& node) {
  bool has_remedy = false;
  const int64_t opset = node.domain.empty() ? node.opset : newest_opset;
  const MendingPass pass(without_weights(model), opset, [&](Mending& mending) {
    mend_node(mending);
    has_remedy |= mending.node.origin == node.origin &&
                  std::ranges::any_of(mending.breaches, &Breach::is_mended);
  });
  return has_remedy && !node.is_inlined;
}

}  // namespace onnxrun
