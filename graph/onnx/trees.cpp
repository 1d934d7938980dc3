#include "graph/onnx/trees.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <ranges>
#include <tuple>

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "graph/onnx/lists.h"
#include "graph/operators/forest.h"

namespace onnxrun {
namespace {

/// In the order of TreeEnsemble's numbers for them.
enum class Branch { less_or_equal, less, greater_or_equal, greater, equal, unequal, member, leaf };
constexpr std::array<std::string_view, 8> branch_names = {
    "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "", "LEAF"};

void require_index(std::string_view what, int64_t index, int64_t count) {
  if (index >= 0 && index < count) return;
  throw Fault::malformed(
      format("has a tree that names {} {}, which is not among the {}", what, index, count));
}

template <class Row>
Tensor table_of(const std::vector<Row>& rows) {
  Tensor table(DType::float64, {std::ssize(rows), sizeof(Row) / sizeof(double)});
  if (!rows.empty()) std::memcpy(table.mutable_data(), rows.data(), table.bytes());
  return table;
}

/// Trees under construction. Their nodes may share children, as LightGBM's categories do.
class Forest {
 public:
  /// The first `count` nodes are leaves until they are made into something else.
  Forest(const Ensemble& ensemble, size_t count) : ensemble_(ensemble), nodes_(count) {}

  void add_weight(size_t leaf, int64_t target, double value) {
    require_index("target", target, ensemble_.merges_targets ? 2 : ensemble_.targets);
    nodes_[leaf].weights.push_back(
        {value, ensemble_.merges_targets ? 0 : static_cast<double>(target), 0});
  }

  struct Decision {
    Branch branch;
    int64_t feature;
    /// The threshold, or the members of a set.
    std::span<const double> values;
    size_t yes;
    size_t no;
    bool is_nan_yes;
  };

  void decide(size_t node, const Decision& decision) {
    auto [branch, feature, values, yes, no, is_nan_yes] = decision;
    require_index("feature", feature, INT32_MAX);
    features_ = std::max(features_, feature + 1);
    if (branch == Branch::unequal) {
      std::swap(yes, no);
      is_nan_yes = false;
    }
    constexpr double far = INFINITY;
    Test test{.feature = feature, .outside = no, .inside = yes};
    if (branch >= Branch::equal) {
      // A chain of tests, whose last one tells NaN from the other strangers.
      if (is_nan_yes) test.outside = append({-far, far, feature, yes, no});
      for (const double value : values) {
        if (&value != values.data()) test.outside = append(test);
        test.low = test.high = value;
      }
    } else if (const double limit = values[0]; std::isnan(limit)) {
      if (is_nan_yes) test = {-far, far, feature, yes, no};
    } else {
      // The range is the side that NaN does not take.
      const bool is_below = (branch <= Branch::less) != is_nan_yes;
      const bool is_open = (branch == Branch::less || branch == Branch::greater) != is_nan_yes;
      const double end = is_below ? -far : far;
      const double edge = is_open ? std::nextafter(limit, end) : limit;
      if (!is_open || limit != end) std::tie(test.low, test.high) = std::minmax(edge, end);
      if (is_nan_yes) std::swap(test.outside, test.inside);
    }
    nodes_[node].test = test;
  }

  ValueId add(Parts& parts, const std::vector<size_t>& roots, bool keeps_type) const {
    if (roots.empty()) throw Fault::malformed("has no trees");
    const bool averages = ensemble_.aggregate == "AVERAGE";
    std::vector<TreeNode> rows;
    std::vector<LeafWeight> weights;
    // Children lie side by side, so a node has a copy for each of its parents.
    std::vector<size_t> order = roots;
    for (const auto& [test, own] : nodes_) {
      const size_t next = test.feature < 0 ? weights.size() : order.size();
      rows.push_back(
          {test.low, test.high, static_cast<double>(test.feature), static_cast<double>(next)});
      if (test.feature >= 0) {
        order.insert(order.end(), {test.outside, test.inside});
        continue;
      }
      if (own.empty()) weights.push_back({0, -1, 0});
      weights.insert(weights.end(), own.begin(), own.end());
      weights.back().is_last = 1;
    }
    if (std::max({order.size(), weights.size(), static_cast<size_t>(ensemble_.targets)}) >
        INT32_MAX)
      throw Fault::unsupported("has more than 2^31 nodes, weights or targets");
    for (LeafWeight& weight : weights)
      weight.value /= averages ? static_cast<double>(roots.size()) : 1;
    std::vector<TreeNode> nodes(order.size());
    std::ranges::transform(order, nodes.begin(), [&](size_t node) { return rows[node]; });
    return parts.add(
        "onnxrun.TreeEnsemble",
        {ensemble_.x, parts.constant(table_of(nodes)), parts.constant(table_of(weights))},
        {{"aggregate", std::string(averages ? "SUM" : ensemble_.aggregate)},
         {"features", features_},
         {"keeps_type", int64_t{keeps_type ? 1 : 0}},
         {"targets", ensemble_.targets},
         {"depths", depths_of(roots)}});
  }

 private:
  /// By default it is a leaf's, and its range is empty.
  struct Test {
    double low = 1;
    double high = 0;
    int64_t feature = -1;
    size_t outside = 0;
    size_t inside = 0;
  };

  struct Fork {
    Test test;
    std::vector<LeafWeight> weights;
  };

  size_t append(const Test& test) {
    nodes_.push_back({test});
    return nodes_.size() - 1;
  }

  /// The longest way from each root to a leaf. Taking away nodes without parents sorts them, and
  /// leaves those on a cycle.
  Shape depths_of(const std::vector<size_t>& roots) const {
    std::vector<size_t> parents(nodes_.size());
    const auto for_each_child = [&](size_t node, const auto& visit) {
      const Test& test = nodes_[node].test;
      if (test.feature >= 0) std::ranges::for_each(std::array{test.outside, test.inside}, visit);
    };
    for (size_t node = 0; node < nodes_.size(); ++node)
      for_each_child(node, [&](size_t child) { ++parents[child]; });
    std::vector<size_t> taken;
    for (size_t node = 0; node < nodes_.size(); ++node) {
      if (parents[node] == 0) taken.push_back(node);
    }
    for (size_t i = 0; i < taken.size(); ++i) {
      for_each_child(taken[i], [&](size_t child) {
        if (--parents[child] == 0) taken.push_back(child);
      });
    }
    if (taken.size() < nodes_.size()) throw Fault::malformed("has a tree with a cycle");
    Shape all(nodes_.size());
    for (const size_t node : std::views::reverse(taken))
      for_each_child(node, [&](size_t child) { all[node] = std::max(all[node], all[child] + 1); });
    Shape depths;
    for (const size_t root : roots) depths.push_back(all[root]);
    return depths;
  }

  const Ensemble& ensemble_;
  std::vector<Fork> nodes_;
  int64_t features_ = 0;
};

/// A list of integers with an entry for each of `count` things.
const Shape& column(const Attributes& given, std::string_view name, size_t count) {
  const Shape& list = given.required<Shape>(name);
  require_length(name, list.size(), count);
  return list;
}

Shape nan_directions(const Attributes& given, size_t count) {
  const std::string name = "nodes_missing_value_tracks_true";
  return find_list(given, {name}) ? column(given, name, count) : Shape(count);
}

}  // namespace

ValueId add_numbered_trees(Parts& parts, const Ensemble& ensemble, const std::string& prefix) {
  const Attributes& given = parts.given();
  const auto& modes = given.required<std::vector<std::string>>("nodes_modes");
  const size_t count = modes.size();
  const Shape& trees = column(given, "nodes_treeids", count);
  const Shape& numbers = column(given, "nodes_nodeids", count);
  const Shape& features = column(given, "nodes_featureids", count);
  const Shape& yes = column(given, "nodes_truenodeids", count);
  const Shape& no = column(given, "nodes_falsenodeids", count);
  const Shape nan = nan_directions(given, count);
  const auto values = numbers_in(given, {"nodes_values", "nodes_values_as_tensor"});
  require_length("nodes_values", values.size(), count);

  const auto id_of = [&](size_t node) { return std::pair(trees[node], numbers[node]); };
  std::vector<size_t> sorted(count);
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {}, id_of);
  const auto find = [&](int64_t tree, int64_t number) {
    const auto found = std::ranges::equal_range(sorted, std::pair(tree, number), {}, id_of);
    if (found.size() == 1) return found[0];
    throw Fault::malformed(format("names node {} of tree {}, {}", number, tree,
                                  found.empty() ? "which does not exist" : "which exists twice"));
  };
  // A tree's root is the first of its nodes in the file.
  std::vector<size_t> roots;
  for (const size_t node : sorted) {
    if (roots.empty() || trees[roots.back()] != trees[node]) roots.push_back(node);
    roots.back() = std::min(roots.back(), node);
  }

  Forest forest(ensemble, count);
  for (size_t i = 0; i < count; ++i) {
    const auto* name = std::ranges::find(branch_names, modes[i]);
    if (name == branch_names.end() || name->empty())
      throw Fault::malformed(format("has the unknown mode {} in a tree", quote(modes[i])));
    if (const auto branch = static_cast<Branch>(name - branch_names.begin());
        branch != Branch::leaf)
      forest.decide(i, {branch,
                        features[i],
                        {&values[i], 1},
                        find(trees[i], yes[i]),
                        find(trees[i], no[i]),
                        nan[i] != 0});
  }
  const auto weights = numbers_in(given, {prefix + "_weights", prefix + "_weights_as_tensor"});
  const Shape& targets = column(given, prefix + "_ids", weights.size());
  const Shape& weighted_trees = column(given, prefix + "_treeids", weights.size());
  const Shape& weighted_nodes = column(given, prefix + "_nodeids", weights.size());
  for (size_t i = 0; i < weights.size(); ++i)
    forest.add_weight(find(weighted_trees[i], weighted_nodes[i]), targets[i], weights[i]);
  return forest.add(parts, roots, false);
}

ValueId add_indexed_trees(Parts& parts, const Ensemble& ensemble) {
  const Attributes& given = parts.given();
  const auto modes = numbers_in(given, {"nodes_modes"});
  const size_t count = modes.size();
  const Shape& features = column(given, "nodes_featureids", count);
  const Shape nan = nan_directions(given, count);
  const auto splits = numbers_in(given, {"nodes_splits"});
  require_length("nodes_splits", splits.size(), count);
  const auto weights = numbers_in(given, {"leaf_weights"});
  const Shape& targets = column(given, "leaf_targetids", weights.size());

  // The leaves come after the other nodes.
  const auto children = [&](const std::string& side) {
    Shape ids = column(given, format("nodes_{}nodeids", side), count);
    const Shape& are_leaves = column(given, format("nodes_{}leafs", side), count);
    for (size_t i = 0; i < count; ++i) {
      const bool is_leaf = are_leaves[i] != 0;
      require_index(is_leaf ? "leaf" : "node", ids[i], std::ssize(is_leaf ? weights : modes));
      if (is_leaf) ids[i] += std::ssize(modes);
    }
    return std::vector<size_t>(ids.begin(), ids.end());
  };
  const std::vector<size_t> yes = children("true");
  const std::vector<size_t> no = children("false");

  Forest forest(ensemble, count + weights.size());
  const auto all_members = numbers_in(given, {"membership_values"});
  std::span<const double> members = all_members;
  for (size_t i = 0; i < count; ++i) {
    if (!(modes[i] >= 0) || modes[i] >= static_cast<double>(Branch::leaf))
      throw Fault::malformed(format("has the unknown mode {} in a tree", modes[i]));
    const auto branch = static_cast<Branch>(modes[i]);
    std::span<const double> values(&splits[i], 1);
    if (branch == Branch::member) {
      if (members.empty()) throw Fault::malformed("has too few sets in membership_values");
      values = {members.begin(),
                std::ranges::find_if(members, [](double x) { return std::isnan(x); })};
      members = members.subspan(std::min(values.size() + 1, members.size()));
    }
    forest.decide(i, {branch, features[i], values, yes[i], no[i], nan[i] != 0});
  }
  for (size_t i = 0; i < weights.size(); ++i) forest.add_weight(count + i, targets[i], weights[i]);
  const Shape& roots = given.required<Shape>("tree_roots");
  for (const int64_t root : roots) require_index("node", root, std::ssize(modes));
  return forest.add(parts, {roots.begin(), roots.end()}, true);
}

}  // namespace onnxrun
