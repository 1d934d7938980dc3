// The commands that look at a model without running it: shapes, check and repair.
#include <onnxrun/onnxrun.h>

#include <nlohmann/json.hpp>

#include "engine/cli/commands.h"
#include "engine/cli/terminal.h"
#include "graph/core/text.h"

namespace onnxrun::cli {
namespace {

Json to_json(const std::vector<Problem>& problems) {
  Json all = Json::array();
  for (const auto& [is_error, message, node, tensors] : problems) {
    all.push_back({{"severity", is_error ? "error" : "warning"},
                   {"message", message},
                   {"node", node},
                   {"tensors", tensors}});
  }
  return all;
}

Json to_json(const TensorInfo& tensor) {
  Json shape = tensor.shape ? Json::array() : Json();
  for (const auto& [size, expression] : tensor.shape.value_or(std::vector<Extent>{})) {
    shape.push_back(size ? Json(*size) : (expression.empty() ? Json() : Json(expression)));
  }
  Json fields = {{"dtype", tensor.type != DType::undefined ? Json(to_string(tensor.type)) : Json()},
                 {"shape", shape}};
  if (tensor.is_sequence) fields["sequence"] = true;
  if (tensor.key_type != DType::undefined) fields["keys"] = to_string(tensor.key_type);
  if (tensor.is_optional) fields["optional"] = true;
  return fields;
}

Json to_json(const Shapes& shapes) {
  Json symbols = Json::object();
  for (const auto& [input, axis, name] : shapes.symbols)
    symbols[name] = {{"input", input}, {"axis", axis}};
  // The names are distinct, and adding them by key would search the whole list each time.
  Json::object_t tensors;
  for (const TensorInfo& tensor : shapes.tensors)
    tensors.emplace_back(tensor.name, to_json(tensor));
  return {{"symbols", symbols},
          {"assumptions", shapes.assumptions},
          {"tensors", tensors},
          {"problems", to_json(shapes.problems)}};
}

void print_text(const Shapes& shapes) {
  std::vector<std::vector<std::string>> rows;
  for (const TensorInfo& tensor : shapes.tensors) {
    rows.push_back(
        {escape(tensor.name), tensor.type != DType::undefined ? to_string(tensor) : "unknown"});
  }
  print_table(rows, "ll");
  if (!shapes.symbols.empty() || !shapes.assumptions.empty()) print_line("");
  for (const auto& [input, axis, name] : shapes.symbols)
    print_line(format("{} is axis {} of input {}", name, axis, quote(input)));
  for (const std::string& assumption : shapes.assumptions)
    print_line("this assumes that " + assumption);
  for (const Problem& problem : shapes.problems) print_error(problem.message);
}

}  // namespace

int shapes(const Arguments& arguments) {
  const Shapes found = onnxrun::shapes(arguments.model, {arguments.dims, arguments.output});
  if (arguments.json) {
    print_json(to_json(found));
  } else {
    print_text(found);
  }
  return found.problems.empty() ? 0 : 1;
}

int check(const Arguments& arguments) {
  const auto [problems, rules] = onnxrun::check(arguments.model, {arguments.dims});
  const auto errors = std::ranges::count_if(problems, &Problem::is_error);
  if (arguments.json) {
    print_json({{"problems", to_json(problems)}, {"rules", rules}});
  } else {
    for (const Problem& problem : problems) print_problem(problem);
    if (!rules.empty()) print_line("the sizes that the model accepts:\n  " + join(rules, "\n  "));
    print_line(problems.empty() ? "no faults found"
                                : format("{}, {}", count_of(errors, "error"),
                                         count_of(std::ssize(problems) - errors, "warning")));
  }
  return errors > 0 || (arguments.strict && !problems.empty()) ? 1 : 0;
}

int repair(const Arguments& arguments) {
  if (!arguments.dims.empty()) {
    throw Error(
        ErrorKind::argument,
        "a repair holds for all sizes; to fix a size, use `onnxrun shapes --dim NAME=SIZE --save`");
  }
  const auto [changes, remaining, evidence] =
      onnxrun::repair(arguments.model, arguments.output, {arguments.dynamic});
  if (arguments.json) {
    Json listed = Json::array();
    for (const auto& [node, description, reason] : changes) {
      listed.push_back({{"node", node}, {"description", description}, {"reason", reason}});
    }
    print_json({{"changes", listed}, {"remaining", to_json(remaining)}, {"evidence", evidence}});
    return 0;
  }
  for (const Change& change : changes)
    print_line(change.description + detail_line("because", change.reason));
  print_line("tried on random inputs:\n  " + join(evidence, "\n  "));
  for (const Problem& problem : remaining) print_problem(problem);
  print_line(
      format("wrote {} with {}", quote(arguments.output), count_of(std::ssize(changes), "change")));
  return 0;
}

}  // namespace onnxrun::cli
