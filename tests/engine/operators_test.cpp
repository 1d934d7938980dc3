// The schemas, rules and kernels, held against each other, against ONNX and against the docs.
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>

#include "graph/files/output_file.h"
#include "kernels/dispatch/registry.h"
#include "shape/rules/rule.h"
#include "tests/onnx_schemas.h"

namespace onnxrun {
namespace {

std::string inputs_of(const Schema& schema) {
  std::vector<std::string> names;
  for (const InputSchema& input : schema.inputs) {
    const std::string name = format("{0}{1}{0}", input.decides_sizes ? "**" : "", input.name);
    names.push_back(input.is_optional ? "[" + name + "]" : name);
  }
  return join(names, ", ") + (schema.is_variadic ? "…" : "");
}

/// The names of the files in a folder of the source that have a row for the operator.
std::set<std::string> families_of(const std::string& op, const std::string& folder) {
  static std::map<std::filesystem::path, std::string> tables;
  std::set<std::string> found;
  for (const auto& file : std::filesystem::directory_iterator(ONNXRUN_DOCS "/../" + folder)) {
    const auto [table, is_new] = tables.try_emplace(file.path());
    if (is_new) {
      const std::string text = InputFile(file.path()).read_all();
      const size_t start = text.rfind("> " + file.path().stem().string() + "_");
      table->second = start == std::string::npos ? "" : text.substr(start);
    }
    if (table->second.find('"' + op + '"') != std::string::npos) found.insert(file.path().stem());
  }
  if (found.size() > 1) found.erase("compound");  // It names activations.
  return found;
}

std::string operator_table() {
  std::map<std::string, const Schema*> newest;
  for (const Schema& schema : all_schemas()) {
    if (!schema.name.starts_with(internal_domain)) newest[schema.name] = &schema;
  }
  auto standard = test::onnx_schemas();
  std::string table = "| Operator | Opsets | Inputs | Family |\n|---|---|---|---|\n";
  for (const auto& [op, schema] : newest) {
    std::vector<std::string> opsets;
    for (const auto& [opset, theirs] : standard[op]) {
      if (find_schema(op, opset) != nullptr) opsets.push_back(std::to_string(opset));
    }
    table += format("| {} | {} | {} | {} |\n", op, opsets.empty() ? "1" : join(opsets, ", "),
                    inputs_of(*schema), *families_of(op, "graph/operators").begin());
  }
  return table;
}

TEST(Operators, EveryVersionOfTheStandardHasASchema) {
  for (const auto& [op, versions] : test::onnx_schemas()) {
    // A Constant becomes a weight when it is read.
    const bool is_exempt =
        op == "Constant" || op == "ImageDecoder" || op.starts_with("ai.onnx.preview.training.");
    for (const auto& [opset, theirs] : versions) {
      EXPECT_EQ(find_schema(op, opset) == nullptr, is_exempt) << op << " " << opset;
      EXPECT_LE(opset, newest_opset) << op;
    }
  }
}

TEST(Operators, DefaultsAreThoseOfTheStandard) {
  int compared = 0;
  for (const auto& [op, versions] : test::onnx_schemas()) {
    for (const auto& [opset, standard] : versions) {
      const Node node = Node::of(op, opset);
      for (const auto& [name, theirs] : standard.defaults) {
        const Attributes::Entry* ours = node.attributes.lookup(name);
        const auto* text = std::get_if<std::string>(&theirs);
        // One is renamed, and the other a misprint.
        if (ours == nullptr || (text != nullptr && (*text == "bilinear" || *text == "foward")))
          continue;
        SCOPED_TRACE(format("{} {} {}", op, opset, name));
        ++compared;
        if (text != nullptr) {
          EXPECT_EQ(std::get<std::string>(*ours), *text);
        } else if (const auto* real = std::get_if<float>(&theirs)) {
          EXPECT_EQ(std::get<float>(*ours), *real);
        } else {
          EXPECT_EQ(std::get<int64_t>(*ours), std::get<int64_t>(theirs));
        }
      }
    }
  }
  EXPECT_GT(compared, 400);
}

TEST(Operators, EachHasARuleAndAKernelInTheFilesOfItsFamily) {
  for (const Schema& schema : all_schemas()) {
    if (schema.has(Trait::compound)) continue;
    const Node node = Node::of(schema.name, schema.first_opset);
    const std::set<std::string> family = families_of(schema.name, "graph/operators");
    const bool has_kernel = !node.has(Trait::control_flow) && !node.has(Trait::reads_shape_only);
    SCOPED_TRACE(schema.name);
    EXPECT_NE(find_rule(node), nullptr);
    EXPECT_EQ(find_kernel(node) != nullptr, has_kernel);
    EXPECT_EQ(family.size(), 1);
    EXPECT_EQ(families_of(schema.name, "shape/rules"), family);
    EXPECT_EQ(families_of(schema.name, "kernels/ops"),
              has_kernel ? family : std::set<std::string>{});
  }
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
