#include "engine/rewrite/passes.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/verify.h"
#include "shape/conform/corrections.h"

namespace onnxrun {
namespace {

struct Pass {
  std::string_view name;
  /// One of these is set. One inference serves all passes on graphs in a row, so later ones have
  /// no facts of the values that such a pass adds, unless those are constants.
  void (*on_model)(Model& model) = nullptr;
  void (*on_graph)(Editor& editor) = nullptr;
  /// If set, the pass runs only on a model that has such a node.
  bool (*is_needed_for)(const Node& node) = nullptr;
  /// It would take convolutions away from oneDNN.
  bool is_native = false;
  bool needs_winograd = false;
};

void fold_all(Model& model) { fold(model); }
void fold_but_keep_quantized(Model& model) { fold(model, true); }

/// The one pass that changes what a model means.
void correct_phases(Editor& editor) {
  for (const auto [test, choice] : find_phase_slips(editor.model(), editor.graph(), editor.facts()))
    editor.replace(*test, successor_of(*test, "GreaterOrEqual", test->inputs));
}

bool is_quantized(const Node& node) {
  return node.is("DequantizeLinear") || node.is("MatMulInteger") || node.is("ConvInteger");
}

bool is_instance_norm(const Node& node) { return node.is("InstanceNormalization"); }
bool is_group_norm(const Node& node) { return node.is("GroupNormalization"); }

/// What worked out the shapes of repeated heads would else be resolved again for each token.
bool repeats_heads(const Node& node) { return node.attributes.has("repeats"); }

constexpr auto passes = std::to_array<Pass>({
    {.name = "widen_halves", .on_model = widen_halves},
    {.name = "fold", .on_model = fold_but_keep_quantized},
    {.name = "quantized", .on_graph = fuse_quantized, .is_needed_for = is_quantized},
    {.name = "lookups", .on_graph = fuse_lookups, .is_needed_for = is_quantized},
    {.name = "fold", .on_model = fold_all, .is_needed_for = is_quantized},
    {.name = "correct_phases", .on_graph = correct_phases},
    {.name = "group_normalizations",
     .on_graph = fuse_group_normalizations,
     .is_needed_for = is_instance_norm},
    // Without the Reshapes, inference knows the sizes again, and so can prove more.
    {.name = "fold", .on_model = fold_all, .is_needed_for = is_group_norm},
    {.name = "normalizations", .on_graph = fuse_normalizations},
    {.name = "activations", .on_graph = fuse_activations},
    {.name = "masked_attention", .on_graph = fuse_masked_attention},
    {.name = "attention", .on_graph = fuse_attention},
    {.name = "operands", .on_graph = fuse_operands},
    {.name = "epilogues", .on_graph = fuse_epilogues},
    {.name = "expansions", .on_graph = fuse_expansions, .is_native = true},
    {.name = "gathers", .on_graph = fuse_gathers},
    {.name = "block_convolutions",
     .on_graph = fuse_block_convolutions,
     .is_native = true,
     .needs_winograd = true},
    {.name = "fold", .on_model = fold_all, .is_needed_for = repeats_heads},
    {.name = "free_slices", .on_model = free_slices},
});

bool is_needed(const Pass& pass, const Model& model) {
  bool is_found = pass.is_needed_for == nullptr;
  for_each_graph(model.graph, [&](const Graph& graph) {
    is_found = is_found || std::ranges::any_of(graph.nodes, pass.is_needed_for);
  });
  return is_found;
}

}  // namespace

void prune(Model& model) {
  remove_unused(model.graph, [](const Node&) { return true; });
}

std::vector<std::string> optimize(Model& model, const KernelOptions& options) {
  std::optional<Verifier> verifier;
  // It takes an inference for each pass, which only tests can afford.
  if (std::getenv("ONNXRUN_VERIFY_REWRITES") != nullptr) verifier.emplace(model);
  std::optional<Inference> facts;
  std::vector<std::string> missed;
  for (const Pass& pass : passes) {
    if ((pass.is_native && options.prefers_onednn()) ||
        (pass.needs_winograd && options.direct_convolution) || !is_needed(pass, model))
      continue;
    if (pass.on_model != nullptr) {
      facts.reset();
      pass.on_model(model);
    } else {
      Inference& known = facts ? *facts : facts.emplace(model, any_inputs(model).facts).run();
      for_each_graph(model.graph, [&](Graph& graph) {
        auto added = static_cast<ValueId>(model.values.size());
        Editor editor(model, graph, known, missed);
        pass.on_graph(editor);
        for (; added < std::ssize(model.values); ++added) {
          const Tensor* constant = model.constant(added);
          known.set(added, constant != nullptr ? Fact::of(*constant) : Fact{});
        }
      });
    }
    if (verifier) verifier->verify(pass.name);
  }
  return missed;
}

}  // namespace onnxrun
