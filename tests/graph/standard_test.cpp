// Our tables of what ONNX demands, against its own schemas.
#include "graph/operators/standard.h"

#include <gtest/gtest.h>

#include "graph/core/text.h"
#include "graph/operators/schema.h"
#include "tests/onnx_schemas.h"

namespace onnxrun::test {
namespace {

bool admits(const OnnxSchema::Input& input, DType type) {
  const std::string name = type == DType::float32 ? "float" : to_string(type);
  return input.types.contains("tensor(" + name + ")");
}

/// Calls `check(op, opset, theirs, newest)` for each operator that onnxrun has, in each opset.
template <class Check>
void for_each_form(const Check& check) {
  for (const Schema& ours : all_schemas()) {
    const auto versions = onnx_schemas().find(ours.name);
    if (versions == onnx_schemas().end() || ours.name.starts_with("ai.onnx.")) continue;
    for (int opset = oldest_mended_opset; opset <= newest_opset; ++opset) {
      SCOPED_TRACE(format("{} {}", ours.name, opset));
      const auto later = versions->second.upper_bound(opset);
      const bool exists = later != versions->second.begin();
      ASSERT_EQ(exists, opset >= first_opset_of(ours.name));
      if (exists)
        check(ours.name, opset, std::prev(later)->second, versions->second.rbegin()->second);
    }
  }
}

TEST(Standard, OperatorsInputsAndTypesComeWithTheirOpsets) {
  for_each_form(
      [](const std::string& op, int opset, const OnnxSchema& theirs, const OnnxSchema& newest) {
        if (newest.inputs.empty() || op == "Scan" || op.starts_with("Optional")) return;
        for (size_t i = 0; i < newest.inputs.size(); ++i)
          EXPECT_EQ(i < theirs.inputs.size(), opset >= first_opset_of_input(op, i)) << i;
        for (const DType type :
             {DType::float32, DType::int64, DType::int32, DType::uint8, DType::boolean}) {
          EXPECT_TRUE(ever_takes(op, type) || !admits(theirs.inputs[0], type)) << to_string(type);
          if (!admits(newest.inputs[0], type)) continue;
          EXPECT_EQ(admits(theirs.inputs[0], type), opset >= first_opset_of_type(op, type))
              << to_string(type);
        }
      });
}

TEST(Standard, InputsHaveTheirTypes) {
  for_each_form([](const std::string& op, int opset, const OnnxSchema& theirs, const OnnxSchema&) {
    const auto& inputs = theirs.inputs;
    for (size_t i = 0; i < inputs.size() && op != "Scan"; ++i) {
      const auto [group, allowed] = type_constraint(op, opset, i);
      for (const DType type : allowed) EXPECT_TRUE(admits(inputs[i], type)) << i;
      const bool is_control = i > 0 && inputs[i].types.size() <= 2 &&
                              (admits(inputs[i], DType::int64) || inputs[i].types.size() == 1) &&
                              !op.starts_with("String");
      EXPECT_TRUE(allowed.size() == inputs[i].types.size() || (allowed.empty() && !is_control))
          << i;
      for (size_t other = 0; other < i && allowed.size() != 1; ++other) {
        EXPECT_EQ(group != 0 && group == type_constraint(op, opset, other).group,
                  inputs[i].group == inputs[other].group)
            << other << " " << i;
      }
    }
  });
}

}  // namespace
}  // namespace onnxrun::test
