#include "shape/conform/opsets.h"

#include <algorithm>

#include "graph/operators/standard.h"
#include "shape/conform/menders.h"

namespace onnxrun {
namespace {

/// The first opset that has all that a node uses, and what calls for it.
struct Need {
  int64_t opset = 1;
  std::string cause;
  bool is_for_attribute = false;
};

Need need_of(const Node& node, DType data) {
  Need need;
  const Schema* newest = node.domain.empty() ? find_schema(node.op) : nullptr;
  if (newest == nullptr) return need;
  const auto note = [&](int64_t opset, std::string cause, bool is_for_attribute = false) {
    if (opset > need.opset) need = {opset, std::move(cause), is_for_attribute};
  };
  note(first_opset_of(node.op), "exists");
  note(first_opset_of_type(node.op, data), format("takes {}", data));
  for (size_t i = 1; i < std::min(node.inputs.size(), newest->inputs.size()); ++i)
    note(first_opset_of_input(node.op, i), format("takes the input {}", newest->input(i).name));
  for (const auto& [name, value] : node.attributes.all()) {
    int64_t first = INT64_MAX;
    for (const AttributeSchema& each : newest->attributes) {
      if (each.name == name && !each.is_implied) first = std::min(first, each.first_opset);
    }
    if (first != INT64_MAX) note(first, format("takes the attribute {}", quote(name)), true);
  }
  if (node.is("Gemm") && node.inputs.size() == 2) note(11, "does without C");
  const auto* axes = std::get_if<Shape>(node.attributes.given("axes"));
  const auto* axis = std::get_if<int64_t>(node.attributes.given("axis"));
  if (((node.is("Squeeze") || node.is("Unsqueeze")) && axes != nullptr &&
       std::ranges::any_of(*axes, [](int64_t each) { return each < 0; })) ||
      (node.is("Flatten") && axis != nullptr && *axis < 0))
    note(11, "takes a negative axis");
  return need;
}

/// The last opset that has the node's form.
int64_t last_opset_of(const Node& node) {
  if (!node.domain.empty() || node.schema == nullptr) return newest_opset;
  int64_t last = node.is("Upsample") ? 9 : newest_opset;
  if (node.is("Scatter") || (node.is("Resize") && node.inputs.size() == 2)) last = 10;
  for (const auto& [name, value] : node.attributes.all()) {
    int64_t end = 0;
    for (const AttributeSchema& each : node.schema->attributes) {
      if (each.name == name && !each.is_implied) end = std::max(end, each.end_opset);
    }
    if (end > 0) last = std::min(last, end - 1);
  }
  return last;
}

/// Before opset 13, Softmax and its kin took all axes from theirs on together, and began at 1.
bool changed_in_opset_13(const Mending& mending) {
  const Node& node = mending.node;
  if (!node.is("Softmax") && !node.is("LogSoftmax") && !node.is("Hardmax")) return false;
  const int64_t axis = node.attributes.has("axis") ? node.attributes.integer("axis") : 1;
  return axis != -1 && std::cmp_not_equal(axis, mending.rank(0).value_or(0) - 1);
}

void keep_softmax(Mending& mending, const std::string& complaint) {
  const Node node = mending.node;
  const int64_t axis = node.attributes.integer("axis");
  mending.report(complaint, "its input is flattened, and its result reshaped");
  const ValueId rows = mending.add("Flatten", node.inputs, {{"axis", axis}});
  mending.become("Reshape", {mending.add(node.op, {rows}), mending.add("Shape", node.inputs)});
}

/// Makes the node say outright what it would no longer mean at a later opset.
void keep_meaning(Mending& mending, int64_t opset) {
  Node& node = mending.node;
  if (!node.domain.empty() || node.schema == nullptr) return;
  const auto passes = [&](std::string_view op, int64_t change) {
    return node.is(op) && node.opset < change && change <= opset;
  };
  const std::string complaint = format("would mean something else in opset {}", opset);
  if (passes(node.op, 13) && changed_in_opset_13(mending)) return keep_softmax(mending, complaint);
  if (passes("Resize", 11) && node.inputs.size() == 2)
    mending.report(complaint, update_resize(mending) ? "it names its old coordinates" : "");
  for (const auto& [op, change, attribute] :
       {std::tuple("RoiAlign", 16, "coordinate_transformation_mode"), {"DFT", 20, "axis"}}) {
    if (!passes(op, change) || node.attributes.has(attribute) ||
        (node.is("DFT") && node.inputs.size() > 2))
      continue;
    mending.report(complaint, format("it names its old {}", attribute));
    node.attributes.set(attribute, *node.attributes.lookup(attribute));
  }
  const bool has_by_products = node.outputs.size() > 1;
  if (passes("GroupNormalization", 21) || passes("OneHot", 11) || passes("Scan", 9) ||
      passes("HammingWindow", 29) || (passes("Gemm", 29) && mending.rank(0) == 1) ||
      (has_by_products && (passes("BatchNormalization", 14) || passes("Dropout", 10))))
    mending.report(complaint);
}

}  // namespace

std::vector<Breach> supply_missing_opset(ModelFile& file) {
  // The last opset that each version of the IR, from 3 on, was released with.
  constexpr std::array<int64_t, 11> newest_by_ir = {8, 9, 10, 11, 14, 18, 20, 22, 23, 24, 27};
  const int64_t ir = file.ir_version() - 3;
  if (file.opset() || ir < 0) return {};
  int64_t low = oldest_mended_opset;
  int64_t high = ir < std::ssize(newest_by_ir) ? newest_by_ir.at(ir) : newest_opset;
  file.set_opset(high);
  const Model model = file.outline();
  bool is_needed = false;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (node.is_inlined) continue;
      is_needed |= node.domain.empty();
      low = std::max(low, need_of(node, DType::undefined).opset);
      high = std::min(high, last_opset_of(node));
    }
  });
  if (!is_needed) return {};
  file.set_opset(low);
  const MendingPass differences(file.outline(), low,
                                [&](Mending& each) { keep_meaning(each, high); });
  if (const auto found = differences.breaches(); !found.empty()) {
    throw Error(
        ErrorKind::model,
        format("the model names no standard opset; {} to {} would fit, but {} {} than in {}", low,
               high, found[0].subject, found[0].complaint, low),
        found[0].node);
  }
  // Most runtimes have this one.
  const int64_t opset = std::max(low, std::min<int64_t>(high, 17));
  file.set_opset(opset);
  return {{.subject = "the model",
           .complaint = "uses standard operators, but names no opset for them",
           .remedy = format("it gets opset {}, which fits its nodes", opset),
           .stops_every_run = true}};
}

std::vector<Breach> find_relabelled_softmaxes(const Model& model, int64_t opset) {
  bool is_relabelled = false;
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      const bool tells =
          !node.is_inlined && node.domain.empty() && first_opset_of_input(node.op, 1) == 13;
      is_relabelled |= tells && (opset < 13 ? node.inputs.size() > 1 : last_opset_of(node) < 13);
    }
  });
  if (!is_relabelled) return {};
  const auto doubt = [&](Mending& mending) {
    // Exporters of the old opsets name the last axis or none, so another is meant in the new way.
    if (!changed_in_opset_13(mending) || (opset >= 13 && mending.node.attributes.has("axis")))
      return;
    mending
        .report(format("changed its meaning in opset 13; the model says {}, but has nodes from the "
                       "other side of that",
                       opset))
        .is_ambiguous = true;
  };
  return MendingPass(model, opset, doubt).breaches();
}

std::vector<Breach> raise_opset(ModelFile& file) {
  const int64_t opset = file.opset().value_or(0);
  int64_t needed = opset;
  std::vector<Breach> breaches =
      MendingPass(file.outline(), opset, [&](Mending& mending) {
        const Need need = need_of(mending.node, mending.type(0));
        if (need.opset <= mending.node.opset) return;
        needed = std::max(needed, need.opset);
        mending
            .report(format("{} only from opset {} on, but the model has opset {}", need.cause,
                           need.opset, mending.node.opset))
            .stops_every_run = need.is_for_attribute || mending.node.schema == nullptr;
      }).breaches();
  if (breaches.empty() || file.has_functions() || opset < oldest_mended_opset) return breaches;

  const MendingPass migration(file.outline(), opset, [&](Mending& mending) {
    if (!mending.node.domain.empty()) return;
    keep_meaning(mending, needed);
    mending.move_to(needed);
    update_form(mending);
  });
  std::vector<Breach> side_effects = migration.breaches();
  const auto obstacle = std::ranges::find(side_effects, false, &Breach::is_mended);
  if (obstacle != side_effects.end()) {
    breaches[0].complaint += detail_line("note", format("the opset cannot be raised, since {} {}",
                                                        obstacle->subject, obstacle->complaint));
    return breaches;
  }
  migration.write(file);
  file.set_opset(needed);
  for (Breach& breach : breaches) breach.remedy = format("the model's opset becomes {}", needed);
  for (Breach& breach : side_effects) {
    breach.is_side_effect = true;
    breaches.push_back(std::move(breach));
  }
  return breaches;
}

}  // namespace onnxrun
