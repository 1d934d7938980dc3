#include "engine/compile/caches.h"

#include <algorithm>
#include <array>

#include "graph/core/memory.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

class CacheSearch {
 public:
  CacheSearch(const Model& model, const Inference& facts) : model_(model), facts_(facts) {
    for_each_graph(model.graph, [&](const Graph& graph) {
      for (const ValueId id : graph.outputs) ++uses_[id];
      for (const Node& node : graph.nodes) {
        for (const ValueId id : node.inputs) uses_[id] += node.is("Shape") ? 0 : 1;
      }
    });
  }

  /// Their `output` is a position among those of `graph`.
  std::vector<Cache> in(const Graph& graph) const {
    std::vector<Cache> found;
    for (const Node& node : graph.nodes) {
      for (Cache& cache : made_by(node)) {
        const ValueId present = cache.presents.back();
        const auto& shape = facts_[present].shape;
        const auto has_it = [&](const Cache& other) { return other.presents.back() == present; };
        if (std::ranges::count(graph.outputs, present) != 1 || !shape ||
            shape->size() != cache.layout.size() || std::ranges::any_of(found, has_it))
          continue;
        cache.output = std::ranges::find(graph.outputs, present) - graph.outputs.begin();
        found.push_back(std::move(cache));
      }
    }
    return found;
  }

 private:
  std::vector<Cache> made_by(const Node& node) const {
    std::vector<Cache> found;
    const auto consider = [&](ValueId past, ValueId present, int64_t axis) {
      const auto& inputs = model_.graph.inputs;
      const size_t input = std::ranges::find(inputs, past) - inputs.begin();
      if (input == inputs.size() || present == no_value || uses_.at(past) != 1 ||
          !is_floating(facts_[past].type) || facts_[past].is_optional || !facts_[past].shape ||
          !facts_[present].shape)
        return;
      Layout layout = spelled_out({}, facts_[past].shape->size());
      const auto growing =
          layout.begin() + static_cast<ptrdiff_t>(normalize_axis(axis, layout.size()));
      std::rotate(layout.begin(), growing, growing + 1);
      found.push_back({input, 0, layout, past, {present}});
    };
    if (node.is("Concat")) consider(node.input(0), node.output(0), node.attributes.integer("axis"));
    // An attention's past keys and past values grow along axis 2, into its outputs 1 and 2.
    const auto keys = node.schema->input_named("past_key");
    // A cache that slides would drop tokens in place, which a failed run could not undo.
    if (keys && !node.attributes.flag("sliding_window_cache")) {
      for (const size_t i : {0, 1}) consider(node.input(*keys + i), node.output(1 + i), 2);
    }
    for (size_t i = 0; node.is("If") && i < node.subgraphs.size(); ++i) {
      for (Cache& cache : in(node.subgraphs[i])) {
        if (node.output(cache.output) == no_value) continue;
        cache.presents.push_back(node.output(cache.output));
        found.push_back(std::move(cache));
      }
    }
    return found;
  }

  const Model& model_;
  const Inference& facts_;
  std::unordered_map<ValueId, int> uses_;
};

}  // namespace

std::vector<Cache> find_caches(const Model& model, const Inference& facts) {
  return CacheSearch(model, facts).in(model.graph);
}

Tensor Headroom::extend(const void* past, DType type, Shape shape) {
  const size_t bytes = element_count(shape) * size_of(type);
  const auto found = blocks_.find(past);
  std::shared_ptr<std::byte> memory = found != blocks_.end() && bytes <= found->second.capacity
                                          ? found->second.memory.lock()
                                          : nullptr;
  if (!memory) {
    std::erase_if(blocks_, [](const auto& entry) { return entry.second.memory.expired(); });
    // Doubling keeps the copies below one for each element. Pages count only once they are touched.
    memory = allocate(2 * bytes);
    blocks_[memory.get()] = {memory, 2 * bytes};
  }
  return Tensor::borrow(type, std::move(shape), memory.get(), memory);
}

}  // namespace onnxrun
