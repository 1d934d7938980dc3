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
};

Need need_of(const Node& node, DType data) {
  Need need;
  const Schema* newest = node.domain.empty() ? find_schema(node.op) : nullptr;
  if (newest == nullptr) return need;
  const auto note = [&](int64_t opset, std::string cause) {
    if (opset > need.opset) need = {opset, std::move(cause)};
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
    if (first != INT64_MAX) note(first, format("takes the attribute {}", quote(name)));
  }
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

/// Before opset 13, these took all axes from theirs on together.
void keep_softmax(Mending& mending, const std::string& complaint) {
  const Node node = mending.node;
  const int64_t axis = node.attributes.integer("axis");
  if (axis == -1 || (mending.rank(0) && std::cmp_equal(axis + 1, *mending.rank(0)))) return;
  mending.report(complaint, "its input is flattened, and its result reshaped");
  const ValueId rows = mending.add("Flatten", node.inputs, {{"axis", axis}});
  mending.become("Reshape", {mending.add(node.op, {rows}), mending.add("Shape", node.inputs)});
}

/// Opset 10 has no choice of coordinates, and rounds down unless it shrinks.
void keep_resize(Mending& mending, const std::string& complaint) {
  Node& node = mending.node;
  const auto scales = mending.fact(1).values;
  const bool enlarges =
      scales && std::ranges::all_of(*scales, [](const Element& scale) { return scale.real >= 1; });
  if (node.attributes.text("mode") == "nearest" && !enlarges)
    return void(mending.report(complaint));
  mending.report(complaint, "it names its old coordinates");
  node.attributes.set("coordinate_transformation_mode", "asymmetric");
  node.attributes.set("nearest_mode", "floor");
  node.inputs.insert(node.inputs.begin() + 1, mending.add(Tensor(DType::float32, {0})));
}

/// Makes the node say outright what it would no longer mean at a later opset.
void keep_meaning(Mending& mending, int64_t opset) {
  Node& node = mending.node;
  if (!node.domain.empty() || node.schema == nullptr) return;
  const auto passes = [&](std::string_view op, int64_t change) {
    return node.is(op) && node.opset < change && change <= opset;
  };
  const std::string complaint = format("would mean something else in opset {}", opset);
  if (passes("Softmax", 13) || passes("LogSoftmax", 13) || passes("Hardmax", 13))
    return keep_softmax(mending, complaint);
  if (passes("Resize", 11) && node.inputs.size() == 2) return keep_resize(mending, complaint);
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
      (has_by_products && (passes("BatchNormalization", 14) || passes("Dropout", 10))))
    mending.report(complaint);
}

}  // namespace

std::vector<Breach> supply_missing_opset(ModelFile& file) {
  // The last opset that each version of the IR, from 3 on, was released with.
  constexpr std::array<int64_t, 10> newest_by_ir = {8, 9, 10, 11, 14, 18, 20, 22, 23, 24};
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
            .stops_every_run =
            need.cause.starts_with("takes the attribute") || mending.node.schema == nullptr;
      }).breaches();
  if (breaches.empty() || file.has_functions()) return breaches;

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
