#include "graph/onnx/lower.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "graph/onnx/compound.h"

namespace onnxrun {
namespace {

/// What later opsets have renamed or retyped.
void update_attributes(Node& node) {
  Attributes& given = node.attributes;
  if (node.is("Cast") && node.opset < 6) {
    const auto* name = std::get_if<std::string>(given.lookup("to"));
    onnx::TensorProto::DataType type{};
    if (name != nullptr && onnx::TensorProto::DataType_Parse(*name, &type))
      given.set("to", int64_t{type});
  }
  if (node.is("Pad") && node.opset < 2 && given.has("paddings"))
    given.set("pads", *given.lookup("paddings"));
  if (node.is("Upsample") && node.opset < 7 && !given.has("scales")) {
    given.set("scales", std::vector{1.0F, 1.0F, given.required<float>("height_scale"),
                                    given.required<float>("width_scale")});
  }
}

/// Before opset 7, the axis of input 0 at which input 1 begins, unless they end together.
std::optional<int64_t> broadcast_axis(const Node& node) {
  if (node.opset >= 7 || node.input(0) == no_value || node.input(1) == no_value)
    return std::nullopt;
  if (node.is("PRelu")) return 1;
  // Gemm has the flag too, but no axis.
  if (node.schema == nullptr || node.schema->attribute("broadcast", node.opset) == nullptr ||
      !node.attributes.flag("broadcast") || !node.attributes.has("axis"))
    return std::nullopt;
  return node.attributes.integer("axis");
}

class Lowering {
 public:
  Lowering(Model& model, const NewOrigin& new_origin) : model_(model), new_origin_(new_origin) {}

  void lower(Graph& graph) {
    for (Node& node : graph.nodes) {
      for (Graph& subgraph : node.subgraphs) Lowering(model_, new_origin_).lower(subgraph);
      try {
        lower(node);
      } catch (const Fault& fault) {
        throw Error(fault.kind, format("{} {}", describe(node, model_), fault.what()), node.name);
      }
    }
    graph.nodes = std::move(lowered_);
  }

 private:
  void lower(Node& node) {
    if (!node.subgraphs.empty() && node.subgraphs[0].role == function_role)
      return inline_call(node);
    if (node.qualified_op() == "ai.onnx.preview.FlexAttention" && !node.subgraphs.empty())
      return open_attention(node);
    if (node.has(Trait::compound) || (node.is("Gemm") && node.opset >= 29))
      return lower_compound(parts_of(node));
    if (node.is("BatchNormalization") && node.opset < 14 && node.outputs.size() > 1)
      return drop_saved_statistics(node);
    update_attributes(node);
    if (const auto axis = broadcast_axis(node)) {
      node.inputs[1] =
          parts_of(node).add("onnxrun.Align", {node.input(1), node.input(0)}, {{"axis", *axis}});
      node.is_inlined = true;
    }
    lowered_.push_back(std::move(node));
  }

  void inline_call(Node& call) {
    Graph& body = call.subgraphs[0];
    splice(body);
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      parts_of(call).give(i, body.outputs[i]);
    }
  }

  /// An old BatchNormalization with several outputs trains, unless it has `is_test`. Runtimes
  /// differ on what its last two outputs hold, so those are refused if anything reads them.
  void drop_saved_statistics(const Node& whole) {
    Parts parts = parts_of(whole);
    Node& node = lowered_.emplace_back(whole);
    node.outputs.resize(whole.attributes.flag("is_test") ? 1 : 3, no_value);
    for (ValueId& id : std::span(node.outputs).subspan(1)) {
      if (id == no_value) id = parts.new_value("statistics");
    }
    parts.refuse_other_outputs();
  }

  /// Puts the nodes that modify scores and probabilities between the steps of an attention.
  void open_attention(Node& node) {
    Parts parts = parts_of(node);
    const auto modified = [&](ValueId id, std::string_view role) {
      const auto modifier = std::ranges::find(node.subgraphs, role, &Graph::role);
      if (modifier == node.subgraphs.end()) return id;
      if (modifier->inputs.size() != 1 || modifier->outputs.size() != 1)
        throw Fault::malformed(format("needs one input and one output in its {}", role));
      model_.values[modifier->inputs[0]].is_hidden = true;
      parts.add_node("Identity", {id}, {modifier->inputs[0]});
      splice(*modifier);
      return modifier->outputs[0];
    };
    const ValueId scores = parts.add("onnxrun.AttentionScores", node.inputs, node.attributes.all());
    const ValueId weights = parts.add("Softmax", {modified(scores, "score_mod")});
    parts.add_node("onnxrun.AttentionValues", {modified(weights, "prob_mod"), node.input(2)},
                   {node.output(0)});
    parts.refuse_other_outputs();
  }

  void splice(Graph& graph) {
    for (Node& node : graph.nodes) {
      node.is_inlined = true;
      for (const ValueId id : node.outputs) {
        if (id != no_value) model_.values[id].is_hidden = true;
      }
      lowered_.push_back(std::move(node));
    }
  }

  Parts parts_of(const Node& whole) { return {model_, new_origin_, whole, lowered_}; }

  Model& model_;
  const NewOrigin& new_origin_;
  std::vector<Node> lowered_;
};

}  // namespace

void lower(Model& model, const NewOrigin& new_origin) {
  Lowering(model, new_origin).lower(model.graph);
}

}  // namespace onnxrun
