#include "engine/compile/layouts.h"

#include <algorithm>

#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

Layout without_ones(const Dims& shape, const Layout& layout) {
  Layout axes = spelled_out(layout, shape.size());
  std::erase_if(axes, [&](size_t axis) { return shape[axis] == 1; });
  return axes;
}

/// A run of axes before a reshape, and the run that holds the same elements after it.
struct Group {
  Layout before;
  Layout after;
};

/// Cuts both shapes wherever the sizes so far are proved to have the same product.
std::vector<Group> groups_of(const Dims& before, const Dims& after) {
  std::vector<Group> groups(1);
  size_t next = 0;
  for (size_t axis = 0; axis < before.size(); ++axis) {
    groups.back().before.push_back(axis);
    const Dim so_far = product(before, 0, axis + 1);
    for (size_t end = next + 1; end <= after.size() && before[axis] != 1; ++end) {
      if (product(after, 0, end) != so_far) continue;
      while (next < end) groups.back().after.push_back(next++);
      groups.emplace_back();
      break;
    }
  }
  while (next < after.size()) groups.back().after.push_back(next++);
  return groups;
}

/// Each group must be contiguous in memory, and moves to where its innermost axis is now.
LayoutChoice reshape_view(const Dims& before, const Dims& after, const Layout& current) {
  std::vector<Group> groups = groups_of(before, after);
  const Layout order = without_ones(before, current);
  std::ranges::stable_sort(groups, {}, [&](const Group& group) {
    const auto innermost =
        std::find_first_of(order.rbegin(), order.rend(), group.before.begin(), group.before.end());
    return order.rend() - innermost;
  });
  Layout input;
  Layout output;
  for (const Group& group : groups) {
    input.insert(input.end(), group.before.begin(), group.before.end());
    output.insert(output.end(), group.after.begin(), group.after.end());
  }
  if (std::ranges::is_sorted(without_ones(after, output))) output.clear();
  return {{canonical(input)}, {canonical(output)}, true};
}

LayoutChoice transpose_view(const NodeView& node, const Layout& current) {
  const std::vector<size_t> perm = permutation(node);
  Layout output = spelled_out(current, perm.size());
  for (size_t& axis : output) axis = std::ranges::find(perm, axis) - perm.begin();
  return {{std::nullopt}, {canonical(output)}, true};
}

/// The first layout among the inputs of that rank that differs from row-major.
Layout leading_layout(const NodeView& node, std::span<const Layout> current, size_t rank) {
  for (size_t i = 0; i < current.size(); ++i) {
    if (current[i].size() == rank && !same_order(node.input(i), current[i], {})) return current[i];
  }
  return {};
}

/// The result follows the queries alone. A bias or a mask needs dense rows, and gets them from a
/// step of its own, since that may not have to run each time.
LayoutChoice attention_layouts(const NodeView& node, std::span<const Layout> current, size_t rank) {
  constexpr size_t first_term = 3;
  LayoutChoice choice{std::vector<std::optional<Layout>>(current.size()),
                      {leading_layout(node, current.first(1), rank)}};
  for (size_t i = first_term; i < current.size(); ++i) {
    if (!current[i].empty() && current[i].back() + 1 != current[i].size())
      choice.inputs[i] = Layout{};
  }
  return choice;
}

}  // namespace

bool same_order(const Fact& fact, const Layout& a, const Layout& b) {
  return a == b || (fact.shape && without_ones(*fact.shape, a) == without_ones(*fact.shape, b));
}

LayoutChoice row_major_layouts(const Node& node, const Kernel& kernel) {
  return {std::vector<std::optional<Layout>>(node.inputs.size(), Layout{}),
          std::vector<Layout>(node.outputs.size()), kernel.layouts == LayoutPolicy::alias};
}

LayoutChoice choose_layouts(const NodeView& node, const Kernel& kernel,
                            std::span<const Layout> current, std::span<const Fact> outputs) {
  LayoutChoice choice = row_major_layouts(node.node(), kernel);
  const bool ranked =
      std::ranges::all_of(outputs, [](const Fact& fact) { return fact.shape.has_value(); });
  if (!ranked || outputs.empty() || !node.has_input(0) || !node.input(0).shape) return choice;
  if (node.node().is("Transpose")) return transpose_view(node, current[0]);
  if (const std::string_view op = node.node().schema->name;
      op == "onnxrun.Attention" || op == "onnxrun.MaskedAttention")
    return attention_layouts(node, current, outputs[0].shape->size());

  switch (kernel.layouts) {
    case LayoutPolicy::row_major: break;
    case LayoutPolicy::alias:
      if (same_order(node.input(0), current[0], {})) break;
      choice = reshape_view(node.shape(0), *outputs[0].shape, current[0]);
      choice.inputs.resize(node.input_count(), Layout{});
      break;
    case LayoutPolicy::channels_last:
      choice.inputs[0] = channels_last(node.rank(0));
      if (const auto second = node.node().schema->input_named("X2");
          second && node.has_input(*second))
        choice.inputs[*second] = choice.inputs[0];
      for (const PostOp& post_op : post_ops(node.node())) {
        if (post_op.residual) choice.inputs[*post_op.residual] = choice.inputs[0];
      }
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].shape->size() == node.rank(0)) choice.outputs[i] = *choice.inputs[0];
      }
      break;
    case LayoutPolicy::follow:
      for (size_t i = 0; i < outputs.size(); ++i) {
        choice.outputs[i] = leading_layout(node, current, outputs[i].shape->size());
      }
      [[fallthrough]];
    case LayoutPolicy::any_input: std::ranges::fill(choice.inputs, std::nullopt); break;
  }
  return choice;
}

}  // namespace onnxrun
