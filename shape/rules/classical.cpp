// What remains of ai.onnx.ml once it is lowered: lookups, maps, votes and trees.
#include "graph/core/types.h"
#include "shape/rules/families.h"

namespace onnxrun {
namespace {

void category_mapper(const NodeView& node) {
  const bool reads_strings = node.type(0) == DType::string;
  node.set_type(0, reads_strings ? DType::int64 : DType::string);
  if (!reads_strings) node.require_integer(0);
  if (node.attributes().required<Shape>("cats_int64s").size() !=
      node.attributes().required<std::vector<std::string>>("cats_strings").size())
    throw Fault::malformed("needs as many cats_int64s as cats_strings");
  node.set_shape(0, node.shape(0));
}

void find_keys(const NodeView& node) {
  node.set_type(0, DType::int64);
  const auto both = [&](bool (*test)(DType)) { return test(node.type(0)) && test(node.type(1)); };
  if (!both(is_integer) && !both(is_floating) &&
      !both([](DType type) { return type == DType::string; }))
    throw Fault(format("cannot look {} up among keys of {}", node.type(0), node.type(1)));
  node.require_rank(1, 1);
  node.set_shape(0, node.shape(0));
}

void zip_map(const NodeView& node) {
  const auto* strings = node.attributes().find<std::vector<std::string>>("classlabels_strings");
  const bool has_strings = strings != nullptr && !strings->empty();
  const int64_t count = has_strings
                            ? std::ssize(*strings)
                            : std::ssize(node.attributes().required<Shape>("classlabels_int64s"));
  const auto set_rows = [&](const Dim& rows) {
    node.set_fact(0, Fact::map(has_strings ? DType::string : DType::int64,
                               {node.type(0), Dims{rows, count}}));
  };
  set_rows(Dim::unknown());
  node.require_floating(0);
  if (node.rank(0) != 1) node.require_rank(0, 2);
  node.require_size({0, node.rank(0) - 1}, count, "one for each label");
  set_rows(node.rank(0) == 1 ? 1 : node.size({0, 0}));
}

void entries(const NodeView& node) {
  const Fact values = node.input(0).any_item();
  node.set_fact(0, {node.input(0).key_type});
  node.set_fact(1, values);
  if (!values.shape) throw Undetermined();
  node.set_shape(0, {values.shape->back()});
}

void one_vs_one(const NodeView& node) {
  node.set_type(0, DType::int64);
  node.set_shape(0, {node.size({0, 0})});
  node.set_shape(1, {node.size({0, 0}), node.attributes().integer("classes")});
}

void tree_scores(const NodeView& node) {
  const Attributes& given = node.attributes();
  if (!given.flag("keeps_type")) node.set_type(0, DType::float32);
  node.require_type(0, given.flag("keeps_type") ? is_floating : is_arithmetic, "a type of numbers");
  const int64_t features = given.integer("features");
  node.require({Requirement::Kind::at_least, node.size({0, 1}), features}, [&] {
    return Fault(format("has a tree that reads feature {}, but gets only {} features", features - 1,
                        node.size({0, 1})),
                 {{0, 1}});
  });
  node.set_shape(0, {node.size({0, 0}), given.integer("targets")});
}

}  // namespace

std::vector<Rule> classical_rules() {
  return {
      {"ai.onnx.ml.CategoryMapper", category_mapper},
      {"ai.onnx.ml.ZipMap", zip_map},
      {"onnxrun.Entries", entries},
      {"onnxrun.Find", find_keys},
      {"onnxrun.OneVsOne", one_vs_one},
      {"onnxrun.TreeEnsemble", tree_scores},
  };
}

}  // namespace onnxrun
