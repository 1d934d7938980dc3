// RNN, GRU and LSTM.
#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

void recurrent(const NodeView& node) {
  const auto [time, batch, hidden, directions, gates, batch_first] = recurrence(node);
  node.require_floating(0);
  node.require_same_type(0, 3);
  for (size_t i = 5; i < node.input_count(); ++i) node.require_type_of(i, 0);
  node.require_rank(1, 3);
  node.require_equal({0, 2}, {1, 2}, "the features of X and of W");
  node.require_shape(1, {directions, gates * hidden, node.size({1, 2})});
  node.require_shape(2, {directions, gates * hidden, hidden});
  node.require_shape(3, {directions, 2 * gates * hidden});
  node.require_integer(4);
  node.require_shape(4, {batch});
  const Dims state =
      batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  for (const size_t i : {5, 6}) node.require_shape(i, state);
  node.require_shape(7, {directions, 3 * hidden});
  node.set_shape(0, batch_first ? Dims{batch, time, directions, hidden}
                                : Dims{time, directions, batch, hidden});
  node.set_shape(1, state);
  if (node.node().is("LSTM")) node.set_shape(2, state);
}

}  // namespace

Recurrence recurrence(const NodeView& node) {
  const std::string_view direction = node.attributes().text("direction");
  node.require_rank(0, 3);
  node.require_rank(2, 3);
  const bool batch_first = node.attributes().flag("layout");
  const auto* declared = node.attributes().find<int64_t>("hidden_size");
  if (declared != nullptr) node.require_size({2, 2}, *declared, "as hidden_size says");
  const int64_t gates = node.node().is("LSTM") ? 4 : (node.node().is("GRU") ? 3 : 1);
  return {node.size({0, batch_first ? 1U : 0U}),
          node.size({0, batch_first ? 0U : 1U}),
          declared != nullptr ? *declared : node.size({2, 2}),
          direction == "bidirectional" ? 2 : 1,
          gates,
          batch_first};
}

std::vector<Rule> recurrent_rules() {
  return {
      {"GRU", recurrent},
      {"LSTM", recurrent},
      {"RNN", recurrent},
  };
}

}  // namespace onnxrun
