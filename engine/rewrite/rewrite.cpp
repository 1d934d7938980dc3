#include "engine/rewrite/rewrite.h"

#include <cstdlib>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/verify.h"
#include "shape/infer/input_facts.h"

namespace onnxrun {
namespace {

struct Pass {
  std::string_view name;
  void (*rewrite)(Model& model, Graph& graph, const Inference& facts);
};

class Optimizer {
 public:
  explicit Optimizer(Model& model) : model_(model) {
    // It takes an inference for each pass, which only tests can afford.
    if (std::getenv("ONNXRUN_VERIFY_REWRITES") != nullptr) verifier_.emplace(model);
  }

  void run() {
    widen_halves(model_);
    verify("widen_halves");
    fold_constants(true);
    if (has_node([](const Node& node) {
          return node.is("DequantizeLinear") || node.is("MatMulInteger") || node.is("ConvInteger");
        })) {
      apply({{"quantized", recognize_quantized}});
      fold_constants(false);
    }
    apply({{"phases", recognize_phases},
           {"normalizations", recognize_normalizations},
           {"activations", recognize_activations},
           {"attention", recognize_attention},
           {"fuse", fuse},
           {"expansions", fuse_expansions}});
    // What worked out the shapes of repeated heads would else be resolved again for each token.
    if (has_node([](const Node& node) { return node.attributes.has("repeats"); }))
      fold_constants(false);
  }

 private:
  void fold_constants(bool keeps_quantized) {
    fold(model_, keeps_quantized);
    verify("fold");
  }

  /// The passes share one inference.
  void apply(std::initializer_list<Pass> passes) {
    Inference facts(model_, any_inputs(model_).facts);
    facts.run();
    auto inferred = static_cast<ValueId>(model_.values.size());
    for (const Pass& pass : passes) {
      for_each_graph(model_.graph, [&](Graph& graph) {
        pass.rewrite(model_, graph, facts);
        // The only values that these rewrites add are constants.
        for (; inferred < std::ssize(model_.values); ++inferred)
          facts.set(inferred, Fact::of(*model_.constant(inferred)));
      });
      verify(pass.name);
    }
  }

  void verify(std::string_view pass) {
    if (verifier_) verifier_->verify(pass);
  }

  bool has_node(bool (*matches)(const Node&)) const {
    bool is_found = false;
    for_each_graph(model_.graph, [&](const Graph& graph) {
      is_found |= std::ranges::any_of(graph.nodes, matches);
    });
    return is_found;
  }

  Model& model_;
  std::optional<Verifier> verifier_;
};

}  // namespace

void prune(Model& model) {
  remove_unused(model.graph, [](const Node&) { return true; });
}

void optimize(Model& model) { Optimizer(model).run(); }

}  // namespace onnxrun
