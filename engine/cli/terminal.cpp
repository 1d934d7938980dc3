#include "engine/cli/terminal.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "graph/core/text.h"

namespace onnxrun::cli {
namespace {

enum Colour { red = 31, yellow = 33, cyan = 36 };

std::FILE* results = stdout;

void print_labelled(std::FILE* stream, std::string_view label, Colour colour,
                    std::string_view message) {
  const bool coloured = isatty(fileno(stream)) != 0 && std::getenv("NO_COLOR") == nullptr;
  std::fflush(stdout);
  const std::string head = coloured
                               ? format("\033[1;{}m{}:\033[0m", static_cast<int>(colour), label)
                               : format("{}:", label);
  std::fputs(format("{} {}\n", head, message).c_str(), stream);
}

}  // namespace

void print_results_to_stderr() { results = stderr; }

void print_line(std::string_view text) { std::fputs(format("{}\n", text).c_str(), results); }

void print_problem(const Problem& problem) {
  print_labelled(results, problem.is_error ? "error" : "warning", problem.is_error ? red : yellow,
                 problem.message);
}

void print_json(const Json& json) {
  print_line(json.dump(-1, ' ', true, Json::error_handler_t::replace));
}

void print_json_error(const Error& error) {
  print_json({{"error",
               {{"kind", to_string(error.kind())},
                {"message", error.what()},
                {"node", error.node()},
                {"tensors", error.tensors()}}}});
}

void print_error(std::string_view message) { print_labelled(stderr, "error", red, message); }
void print_note(std::string_view message) { print_labelled(stderr, "note", cyan, message); }

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignments) {
  std::vector<size_t> widths(alignments.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += (alignments[i] == 'r' ? padding + row[i] : row[i] + padding) + "  ";
    }
    print_line(line.erase(line.find_last_not_of(' ') + 1));
  }
}

}  // namespace onnxrun::cli
