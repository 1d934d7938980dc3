#include "shape/diagnose/promises.h"

#include <algorithm>
#include <ranges>

#include "graph/core/types.h"
#include "shape/infer/history.h"

namespace onnxrun {
namespace {

/// Whether the node takes a size from a list, into which tracing may have frozen a number.
bool reads_size_list(const Node* node, const Inference& facts) {
  if (node->is("Resize"))
    return node->input(3) != no_value && facts[node->input(3)].shape != Dims{0};
  constexpr std::array operators = {"ConstantOfShape", "Expand", "Pad",  "Range", "Reshape",
                                    "Slice",           "Split",  "Tile", "TopK"};
  return std::ranges::any_of(operators, [&](const char* op) { return node->is(op); });
}

/// Whether `size`, which varies, may have been equal to `symbol` in a traced run.
bool can_equal(const Dim& size, const InputSymbol& symbol) {
  if (size.symbols() != Dims{symbol.dim} || size.bounds().high < 1 << 24) return true;
  // Among tiny sizes, even a half that is rounded up equals the whole.
  return std::ranges::any_of(std::views::iota(8, 1024), [&](int64_t value) {
    return evaluate(size, {{symbol.name, value}}) == value;
  });
}

/// The axis into which the symbol has been merged with others, if there is one.
std::optional<size_t> merged_axis(const Dims& shape, const Dim& symbol) {
  const auto found = std::ranges::find_if(shape, [&](const Dim& size) {
    const Dims symbols = size.symbols();
    return symbols.size() > 1 && std::ranges::count(symbols, symbol) > 0;
  });
  return found != shape.end() ? std::optional(found - shape.begin()) : std::nullopt;
}

}  // namespace

std::vector<BrokenPromise> find_broken_promises(const Analysis& analysis) {
  const Model& model = analysis.model();
  const History history(model, analysis.facts());
  std::vector<BrokenPromise> broken;
  for (const ValueId id : model.graph.outputs) {
    const auto& declared = model.values[id].declared.shape;
    const Fact& fact = analysis.facts()[id];
    if (!declared || !fact.shape || holds_tensors(fact.type)) continue;
    const bool has_its_rank = declared->size() == fact.shape->size();
    for (size_t axis = 0; axis < declared->size(); ++axis) {
      const InputSymbol* symbol = analysis.inputs().find((*declared)[axis].name);
      if (symbol == nullptr || symbol->declared_name != (*declared)[axis].name) continue;
      const auto actual = has_its_rank ? axis : merged_axis(*fact.shape, symbol->dim);
      if (!actual || !analysis.can_differ(symbol->dim, (*fact.shape)[*actual])) continue;

      const std::vector<const Node*> shapers = history.shapers({id, *actual});
      const auto culprit = std::ranges::find_if(
          shapers, [&](const Node* node) { return reads_size_list(node, analysis.facts()); });
      const Dim& size = (*fact.shape)[*actual];
      if (size.is_number() ? culprit != shapers.end() : can_equal(size, *symbol))
        broken.push_back({{id, axis}, culprit != shapers.end() ? *culprit : nullptr});
    }
  }
  return broken;
}

Problem describe(const BrokenPromise& promise, const Analysis& analysis) {
  const Model& model = analysis.model();
  const Value& output = model.values[promise.at.value];
  return {.message = format("output {} is declared {}, but is {}", quote(output.name),
                            output.declared, analysis.facts()[promise.at.value]) +
                     detail_line("cause",
                                 format("{} keeps axis {} from being {}",
                                        describe(*promise.culprit, model), promise.at.axis,
                                        escape(output.declared.shape->at(promise.at.axis).name))) +
                     detail_line("help",
                                 "if it is the declaration that is wrong, `onnxrun shapes "
                                 "--save` corrects that"),
          .node = promise.culprit->name,
          .tensors = {output.name}};
}

}  // namespace onnxrun
