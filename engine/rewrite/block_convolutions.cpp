// A Winograd convolution has each block of its input and of its result in the cache for a while. So
// it can spare its neighbours their passes over memory: a Concat or a normalisation before it, and
// the moments of a normalisation after it.
#include <algorithm>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/passes.h"
#include "kernels/native/winograd_plan.h"

namespace onnxrun {
namespace {

bool is_form_of(const Node& node, std::string_view op) {
  return node.schema != nullptr && node.schema->number == find_schema(op)->number;
}

bool is_channel_norm(const Node* node) {
  return node != nullptr &&
         (is_form_of(*node, "InstanceNormalization") || is_form_of(*node, "GroupNormalization") ||
          is_form_of(*node, "onnxrun.ChannelNorm"));
}

/// Gives `to` the epilogue of `from`.
void copy_post_ops(const Node& from, Node& to) {
  for (const auto& [function, residual] : post_ops(from))
    to.add_post_op(function, residual ? from.input(*residual) : no_value);
}

class BlockFusion {
 public:
  BlockFusion(Editor& editor, const Node& conv)
      : editor_(editor),
        conv_(conv),
        fused_(successor_of(conv, conv, "onnxrun.BlockConv",
                            {conv.input(0), conv.input(1), conv.input(2)})) {
    fused_.label = label_of(conv);
  }

  void run() {
    const Node* before =
        editor_.sole_reader(conv_.input(0)) != nullptr ? editor_.producer(conv_.input(0)) : nullptr;
    const bool takes_before = before != nullptr && (take_concat(*before) || take_norm(*before));
    if (takes_before) {
      fused_.label = label_of(*before) + "+" + fused_.label;
      editor_.remove(*before);
    }
    if (!give_moments() && !takes_before) return;
    copy_post_ops(conv_, fused_);
    editor_.replace(conv_, std::move(fused_));
  }

 private:
  bool take_concat(const Node& node) {
    const auto is_part = [&](ValueId id) {
      const Fact& fact = editor_.fact(id);
      return editor_.is_ranked_float(id) && fact.shape->size() >= 3 &&
             provably_at_least((*fact.shape)[1], 1);
    };
    if (!node.is("Concat") || node.inputs.size() != 2 ||
        !std::ranges::all_of(node.inputs, is_part) ||
        NodeView(node, editor_.facts().inputs_of(node)).axis() != 1)
      return false;
    fused_.inputs = {node.input(0), conv_.input(1), conv_.input(2), node.input(1)};
    return true;
  }

  bool take_norm(const Node& node) {
    if (!is_sound_norm(&node) || std::ranges::any_of(post_ops(node), [](const PostOp& each) {
          return each.residual.has_value();
        }))
      return false;
    fused_.inputs = {node.input(0), conv_.input(1), conv_.input(2), no_value,
                     node.input(1), node.input(2),  node.input(3)};
    copy_settings(node, fused_);
    fused_.attributes.set("prologue", std::vector(post_ops(node).begin(), post_ops(node).end()));
    return true;
  }

  bool give_moments() {
    const std::span<const Node* const> readers = editor_.readers(conv_.output(0));
    const auto found = std::ranges::find_if(readers, [&](const Node* reader) {
      return is_sound_norm(reader) && reader->input(0) == conv_.output(0);
    });
    if (found == readers.end()) return false;
    const Node& norm = **found;
    Model& model = editor_.model();
    const ValueId moments = model.add_value(model.name(conv_.output(0)) + " moments");
    fused_.outputs.push_back(moments);
    Node informed = successor_of(norm, "onnxrun.ChannelNorm",
                                 {norm.input(0), norm.input(1), norm.input(2), moments});
    informed.label = label_of(norm);
    copy_settings(norm, informed);
    copy_post_ops(norm, informed);
    editor_.replace(norm, std::move(informed));
    return true;
  }

  /// The fused nodes leave out the checks of its rule, so those must be proved.
  bool is_sound_norm(const Node* node) const {
    if (!is_channel_norm(node) || !editor_.is_ranked_float(node->output(0))) return false;
    return std::ranges::all_of(std::span(node->inputs).first(3),
                               [&](ValueId id) { return editor_.is_ranked_float(id); }) &&
           (*editor_.fact(node->input(0)).shape)[1].is_number() &&
           editor_.fact(node->input(1)).has_known_shape() &&
           editor_.fact(node->input(2)).has_known_shape();
  }

  static void copy_settings(const Node& norm, Node& to) {
    to.attributes.set("epsilon", norm.attributes.real("epsilon"));
    if (norm.attributes.has("num_groups"))
      to.attributes.set("num_groups", norm.attributes.integer("num_groups"));
  }

  Editor& editor_;
  const Node& conv_;
  Node fused_;
};

bool will_use_winograd(const Editor& editor, const Node& node) {
  if (!is_form_of(node, "Conv") || !editor.is_ranked_float(node.output(0))) return false;
  std::vector<const Tensor*> constants;
  for (const ValueId id : node.inputs) constants.push_back(editor.model().constant(id));
  return suits_winograd({NodeView(node, editor.facts().inputs_of(node)), {}, constants});
}

}  // namespace

void fuse_block_convolutions(Editor& editor) {
  for (const Node& node : editor.graph().nodes) {
    if (will_use_winograd(editor, node)) BlockFusion(editor, node).run();
  }
}

}  // namespace onnxrun
