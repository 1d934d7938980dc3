#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/cli/commands.h"
#include "engine/cli/inputs.h"
#include "engine/cli/terminal.h"
#include "graph/core/text.h"

namespace onnxrun::cli {
namespace {

/// The first are the cause, and most of the others only follow from them.
constexpr size_t diverging_shown = 5;

Feeds feeds_to_compare_on(const Arguments& arguments) {
  // Only its signature is needed.
  const Session session(arguments.model, {.threads = arguments.threads});
  Feeds feeds = read_feeds(arguments, session);
  if (arguments.inputs.empty() && !session.inputs().empty()) {
    print_note(
        "the inputs are random, and real ones may give other errors; give them with --input");
    add_random_feeds(feeds, arguments, session);
  }
  return feeds;
}

Json differences_json(const std::vector<Difference>& differences) {
  Json all = Json::array();
  for (const auto& [tensor, node, op, error, note] : differences) {
    all.push_back({{"tensor", tensor},
                   {"node", node},
                   {"op", op},
                   {"error", std::isfinite(error) ? Json(error) : Json("inf")},
                   {"note", note}});
  }
  return all;
}

void print_differences(std::string_view heading, std::span<const Difference> differences) {
  std::vector<std::vector<std::string>> rows = {{std::string(heading), "node", "error"}};
  for (const auto& [tensor, node, op, error, note] : differences) {
    rows.push_back({escape(tensor), escape(op) + (node.empty() ? "" : " " + quote(node)),
                    note.empty() ? format("{:.2e}", error) : note});
  }
  print_table(rows, "lll");
}

}  // namespace

int compare(const Arguments& arguments) {
  const auto [passed, outputs, diverging, compared, warnings] =
      onnxrun::compare(arguments.model, feeds_to_compare_on(arguments),
                       {session_options(arguments), arguments.other, arguments.tolerance});
  for (const std::string& warning : warnings) print_note(warning);
  if (arguments.json) {
    print_json({{"passed", passed},
                {"outputs", differences_json(outputs)},
                {"diverging", differences_json(diverging)},
                {"compared", compared},
                {"warnings", warnings}});
    return passed ? 0 : 1;
  }
  print_differences("output", outputs);
  print_line(format("\n{} of {} tensors are past a relative error of {:g}", diverging.size(),
                    compared, arguments.tolerance));
  if (!diverging.empty())
    print_differences("the first",
                      std::span(diverging).first(std::min(diverging.size(), diverging_shown)));
  if (!passed) print_error("an output is past the tolerance, or cannot be measured");
  return passed ? 0 : 1;
}

}  // namespace onnxrun::cli
