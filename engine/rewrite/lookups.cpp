// An activation or a Concat between a DequantizeLinear and a QuantizeLinear. A byte has so few
// values that a table can hold what the nodes' own kernels make of each.
#include <algorithm>
#include <numeric>

#include "engine/rewrite/editor.h"
#include "engine/rewrite/passes.h"
#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/dispatch/bind.h"

namespace onnxrun {
namespace {

Tensor every_byte(DType type) {
  Tensor bytes(type, {UINT8_MAX + 1});
  auto* data = static_cast<uint8_t*>(bytes.mutable_data());
  std::iota(data, data + bytes.size(), 0);
  return bytes;
}

class Tabulator {
 public:
  explicit Tabulator(Editor& editor) : editor_(editor) {}

  void try_fusion(const Node& last) const {
    if (!last.is("QuantizeLinear") || !is_byte(editor_.fact(last.output(0)).type)) return;
    const Node* middle = editor_.producer(last.input(0));
    if (middle == nullptr || editor_.sole_reader(last.input(0)) != &last) return;
    if (middle->is("Concat")) return fuse_concat(*middle, last);
    const Node* first = middle->has(Trait::activation) ? dequantizer(middle->input(0)) : nullptr;
    const auto table = first != nullptr ? tabulate({first, middle, &last}) : std::nullopt;
    if (!table) return;
    Node fused = successor_of(last, "onnxrun.Lookup", {first->input(0), add_table(*table, last)});
    fused.name = middle->name;
    editor_.replace(last, std::move(fused));
    editor_.remove(*middle);
    editor_.remove_if_unread(*first);
  }

 private:
  const Node* dequantizer(ValueId id) const {
    const Node* node = editor_.producer(id, "DequantizeLinear");
    return node != nullptr && is_byte(editor_.fact(node->input(0)).type) ? node : nullptr;
  }

  ValueId add_table(const Tensor& table, const Node& last) const {
    return editor_.model().add_value(last.name, table);
  }

  /// Nothing unless all other inputs of the nodes are single constants.
  std::optional<Tensor> tabulate(const std::vector<const Node*>& chain) const {
    Tensor values = every_byte(editor_.fact(chain[0]->input(0)).type);
    for (const Node* node : chain) {
      const Fact& result = editor_.fact(node->output(0));
      if (!result.shape || result.shape != editor_.fact(node->input(0)).shape) return std::nullopt;
      std::vector<const Tensor*> tensors = {&values};
      for (const ValueId id : std::span(node->inputs).subspan(1)) {
        const Tensor* tensor = editor_.model().constant(id);
        if (id != no_value &&
            (tensor == nullptr || tensor->size() != 1 || tensor->shape().size() > 1))
          return std::nullopt;
        tensors.push_back(editor_.model().aligned_constant(id));
      }
      const Fact data = Fact::without_values(values);
      std::vector<const Fact*> facts = editor_.facts().inputs_of(*node);
      facts[0] = &data;
      const std::vector<Fact> outputs = {{result.type, data.shape}};
      try {
        values = evaluate(*node, facts, tensors, outputs)[0];
      } catch (const std::exception&) {
        return std::nullopt;  // The run that reaches the node will report it.
      }
    }
    return values;
  }

  void fuse_concat(const Node& concat, const Node& last) const {
    std::vector<std::pair<const Node*, Tensor>> sources;
    for (const ValueId id : concat.inputs) {
      const Node* first = dequantizer(id);
      const auto table = first != nullptr ? tabulate({first, &last}) : std::nullopt;
      if (!table) return;
      sources.emplace_back(first, *table);
    }
    std::vector<ValueId> inputs;
    for (const auto& [first, table] : sources) {
      const ValueId bytes = first->input(0);
      inputs.push_back(
          are_identical(table, every_byte(editor_.fact(bytes).type))
              ? bytes
              : editor_.insert_before(last, "onnxrun.Lookup", {bytes, add_table(table, last)}));
    }
    Node fused = successor_of(last, concat, "Concat", inputs);
    editor_.replace(last, std::move(fused));
    editor_.remove(concat);
    for (const auto& [first, table] : sources) editor_.remove_if_unread(*first);
  }

  Editor& editor_;
};

}  // namespace

void fuse_lookups(Editor& editor) {
  const Tabulator tabulator(editor);
  for (const Node& node : editor.graph().nodes) tabulator.try_fusion(node);
}

}  // namespace onnxrun
