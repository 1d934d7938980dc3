// What the command prints. Results go to stdout, and everything about them to stderr.
#pragma once

#include <onnxrun/error.h>
#include <onnxrun/shapes.h>

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace onnxrun::cli {

using Json = nlohmann::ordered_json;

/// For when standard output carries a file.
void print_results_to_stderr();

void print_line(std::string_view text);
void print_problem(const Problem& problem);
void print_json(const Json& json);
void print_json_error(const Error& error);

void print_error(std::string_view message);
void print_note(std::string_view message);

/// `alignments` has an 'l' or an 'r' for each column.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignments);

}  // namespace onnxrun::cli
