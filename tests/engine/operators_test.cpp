// The registries of rules and kernels, held against each other, against ONNX and against the docs.
#include <gtest/gtest.h>
#include <onnx/defs/schema.h>

#include <cstdlib>
#include <filesystem>
#include <list>
#include <map>
#include <set>

#include "graph/files/output_file.h"
#include "graph/onnx/compound.h"
#include "kernels/core/kernel.h"
#include "shape/rules/rule.h"

namespace onnxrun {
namespace {

Node node_for(std::string_view qualified_op, int64_t opset) {
  Node node = Node::of(qualified_op);
  node.opset = opset;
  return node;
}

/// The opsets that introduce or change each operator of ONNX.
std::map<std::string, std::set<int>> standard_versions() {
  std::map<std::string, std::set<int>> versions;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history())
    versions[Node{.op = schema.Name(), .domain = schema.domain()}.qualified_op()].insert(
        schema.since_version());
  return versions;
}

std::string inputs_of(const Rule& rule) {
  std::vector<std::string> names;
  for (const Parameter& parameter : rule.parameters()) {
    const std::string name =
        format("{0}{1}{0}", parameter.decides_sizes ? "**" : "", parameter.name);
    names.push_back(parameter.optional ? "[" + name + "]" : name);
  }
  return join(names, ", ") + (rule.is_variadic() ? "…" : "");
}

std::string operator_table() {
  std::map<std::string_view, const Rule*> newest;
  for (const Rule* rule : all_rules()) {
    if (!rule->op().starts_with("onnxrun.")) newest[rule->op()] = rule;
  }
  std::list<Rule> compounds;
  for (const Compound& compound : contrib_compounds())
    newest[compound.op] = &compounds.emplace_back(compound.op, compound.signature, nullptr);
  auto standard = standard_versions();
  std::string table = "| Operator | Opsets | Inputs |\n|---|---|---|\n";
  for (const auto& [op, rule] : newest) {
    std::vector<std::string> opsets;
    for (const int opset : standard[std::string(op)]) {
      if (find_rule(node_for(op, opset)) != nullptr) opsets.push_back(std::to_string(opset));
    }
    table += format("| {} | {} | {} |\n", op, opsets.empty() ? "1" : join(opsets, ", "),
                    inputs_of(*rule));
  }
  return table;
}

TEST(Operators, EveryVersionOfTheStandardHasARule) {
  for (const auto& [op, opsets] : standard_versions()) {
    // A Constant becomes a weight when it is read.
    const bool is_exempt = op == "Constant" || op == "ImageDecoder" ||
                           op.starts_with("ai.onnx.ml.") ||
                           op.starts_with("ai.onnx.preview.training.");
    for (const int opset : opsets) {
      EXPECT_EQ(find_rule(node_for(op, opset)) == nullptr, is_exempt) << op << " " << opset;
      EXPECT_LE(opset, newest_opset) << op;
    }
  }
}

TEST(Operators, EveryRuleHasAKernelUnlessThePlanRunsIt) {
  std::set<std::string_view> without;
  for (const Rule* rule : all_rules()) {
    if (find_kernel(node_for(rule->op(), rule->since())) == nullptr) without.insert(rule->op());
  }
  EXPECT_EQ(without,
            (std::set<std::string_view>{"If", "Loop", "OptionalHasElement", "Scan",
                                        "SequenceLength", "SequenceMap", "Shape", "Size"}));
}

TEST(Operators, TheTableInTheDocsIsCurrent) {
  const std::filesystem::path path = ONNXRUN_DOCS "/operators.md";
  const std::string text = InputFile(path).read_all();
  const std::string wanted = text.substr(0, text.find("| Operator | Opsets |")) + operator_table();
  if (std::getenv("ONNXRUN_UPDATE_DOCS") != nullptr) write_file(path, {wanted});
  EXPECT_TRUE(InputFile(path).read_all() == wanted) << "run ONNXRUN_UPDATE_DOCS=1 ./dev test";
}

}  // namespace
}  // namespace onnxrun
