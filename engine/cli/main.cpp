#include <onnxrun/onnxrun.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>

#include "engine/cli/commands.h"
#include "engine/cli/outputs.h"
#include "engine/cli/terminal.h"

namespace onnxrun::cli {
namespace {

constexpr int usage_status = 2;

/// A flag that takes one value each time, so that it cannot swallow the model's path.
CLI::Option* repeatable(CLI::Option* option, const std::string& type_name) {
  return option->type_name(type_name)->allow_extra_args(false);
}

void parse_dims(const std::vector<std::string>& texts, Arguments& arguments) {
  for (const std::string& text : texts) {
    const size_t equals = text.rfind('=');
    int64_t size = -1;
    const char* end = text.data() + text.size();
    if (equals == std::string::npos || std::from_chars(&text[equals + 1], end, size).ptr != end ||
        size < 0) {
      throw CLI::ValidationError("--dim", "expected NAME=SIZE, but got " + text);
    }
    arguments.dims[text.substr(0, equals)] = size;
  }
}

/// An input's name may hold ':' and '=' too, so the text is read from its end.
DynamicAxis parse_dynamic(const std::string& text) {
  const size_t equals = text.rfind('=');
  const size_t colon = text.rfind(':', equals);
  DynamicAxis axis;
  if (equals == std::string::npos || colon == std::string::npos || equals + 1 == text.size() ||
      colon + 1 == equals ||
      std::from_chars(&text[colon + 1], &text[equals], axis.axis) !=
          std::from_chars_result{&text[equals], {}}) {
    throw CLI::ValidationError("--dynamic", "expected INPUT:AXIS=NAME, but got " + text);
  }
  axis.input = text.substr(0, colon);
  axis.name = text.substr(equals + 1);
  return axis;
}

/// "96x96x96", or "auto" for none.
Shape parse_tile(const std::string& text) {
  Shape tile;
  for (size_t at = 0; text != "auto" && at <= text.size();) {
    const size_t end = std::min(text.find_first_of("x,", at), text.size());
    if (std::from_chars(&text[at], &text[end], tile.emplace_back()) !=
        std::from_chars_result{&text[end], {}})
      throw CLI::ValidationError("--tile",
                                 "expected sizes such as 96x96x96, or auto, but got " + text);
    at = end + 1;
  }
  return tile;
}

void add_tile_options(CLI::App& app, Arguments& arguments) {
  TileOptions& tiling = arguments.tiling;
  const auto set_tile = [&](const std::string& text) {
    arguments.is_tiled = true;
    tiling.tile = parse_tile(text);
  };
  CLI::Option* tile =
      app.add_option_function<std::string>("--tile", set_tile,
                                           "Run on overlapping tiles, such as 96x96x96, or auto")
          ->type_name("SIZES");
  app.add_option("--overlap", tiling.overlap,
                 "The part of a tile that the next covers (default: 0.25)")
      ->needs(tile);
  app.add_option("--blend", tiling.blend, "How tiles are weighed: gaussian (default) or constant")
      ->type_name("NAME")
      ->needs(tile);
  app.add_flag("--argmax", tiling.argmax, "Give the best class along axis 1 in place of the scores")
      ->needs(tile);
}

void add_common_options(CLI::App& app, Arguments& arguments) {
  repeatable(app.add_option_function<std::vector<std::string>>(
                 "--dim", [&](const auto& texts) { parse_dims(texts, arguments); },
                 "The size of a dynamic axis"),
             "NAME=SIZE");
  app.add_option("--threads", arguments.threads, "Threads to use (default: one per CPU)")
      ->type_name("N")
      ->check(CLI::Range(0, 1024).description(""));
  app.add_flag("--json", arguments.json, "Print the result as JSON");
  app.set_version_flag("--version", "onnxrun " + version());
}

void add_session_options(CLI::App& app, Arguments& arguments) {
  repeatable(app.add_option("--input", arguments.inputs,
                            "A .npy, .npz or .pb file; unnamed ones go to the inputs in order"),
             "[NAME=]FILE");
  app.add_flag("--no-optimize", arguments.no_optimize,
               "Turn off folding, fusion and the choice of layouts");
  app.add_flag("--direct-convolution", arguments.direct_convolution, "Use no Winograd convolution");
  app.add_option("--backend", arguments.backend,
                 "Whose kernels to use: auto (default), onednn or native")
      ->type_name("NAME");
  app.add_option("--precision", arguments.precision,
                 "What to compute products in: float32 (default), fast or bfloat16")
      ->type_name("NAME");
  app.add_option("--memory-limit", arguments.memory_limit,
                 "The most that the tensors of a run may take, as 512MB")
      ->type_name("SIZE")
      ->transform(CLI::AsSizeValue(false).description(""));
}

void describe_run(CLI::App& app, Arguments& arguments) {
  add_session_options(app, arguments);
  app.add_option("--output", arguments.output,
                 "Write the results to a .npy, a .npz, a folder or - (standard output)")
      ->type_name("PATH");
  repeatable(app.add_option("--expect", arguments.expected, "Compare a result with this file"),
             "[NAME=]FILE");
  const auto tolerance = CLI::NonNegativeNumber.description("");
  app.add_option("--rtol", arguments.rtol, "Relative tolerance of --expect (default: 1e-4)")
      ->check(tolerance);
  app.add_option("--atol", arguments.atol, "Absolute tolerance of --expect (default: 1e-4)")
      ->check(tolerance);
  repeatable(app.add_option("--fetch", arguments.fetched,
                            "Give this tensor, or what this node makes, instead of the outputs"),
             "NAME");
  add_tile_options(app, arguments);
}

void describe_shapes(CLI::App& app, Arguments& arguments) {
  app.add_option("--save", arguments.output, "Write the model with every tensor annotated")
      ->type_name("OUT.onnx");
}

void describe_check(CLI::App& app, Arguments& arguments) {
  app.add_flag("--strict", arguments.strict, "Exit with 1 on warnings too");
}

void describe_repair(CLI::App& app, Arguments& arguments) {
  app.add_option("--output", arguments.output, "Where to write the mended model")
      ->type_name("OUT.onnx")
      ->required();
  const auto add_axes = [&](const std::vector<std::string>& texts) {
    std::ranges::transform(texts, std::back_inserter(arguments.dynamic), parse_dynamic);
  };
  repeatable(app.add_option_function<std::vector<std::string>>(
                 "--dynamic", add_axes, "Free an axis that is declared fixed"),
             "INPUT:AXIS=NAME");
}

void describe_bench(CLI::App& app, Arguments& arguments) {
  add_session_options(app, arguments);
  app.add_option("--profile", arguments.trace, "Write a trace that Perfetto opens")
      ->type_name("TRACE.json");
  app.add_option("--runs", arguments.runs, "Timed runs (default: as many as fit in two seconds)")
      ->type_name("N")
      ->check(CLI::Range(1, 100'000'000).description(""));
}

void describe_compare(CLI::App& app, Arguments& arguments) {
  app.add_option("other", arguments.other, "A file to try in the model's place")
      ->type_name("")
      ->check(
          [](const std::string& name) { return name.empty() ? "the file's name is empty" : ""; });
  add_session_options(app, arguments);
  app.add_option("--tolerance", arguments.tolerance, "Of the relative error (default: 1e-2)")
      ->check(CLI::NonNegativeNumber.description(""));
}

struct Command {
  std::string_view name;
  std::string_view summary;
  void (*describe)(CLI::App&, Arguments&);
  int (*act)(const Arguments&);
};

constexpr auto commands = std::to_array<Command>({
    {"run", "Run an ONNX model on the CPU.", describe_run, run},
    {"shapes", "Print each tensor's shape in terms of the inputs' sizes.", describe_shapes, shapes},
    {"check", "Find a model's faults, and the sizes that it accepts.", describe_check, check},
    {"repair", "Write a copy of a model with its shape faults mended.", describe_repair, repair},
    {"bench", "Time a model and each of its nodes. Inputs that are not given are random.",
     describe_bench, bench},
    {"compare", "Measure how far other settings, or another file, are from the model as written.",
     describe_compare, compare},
});

std::string other_commands() {
  std::string text = "OTHER COMMANDS:";
  for (const Command& command : std::span(commands).subspan(1)) {
    text += "\n  onnxrun " + std::string(command.name) + " MODEL: " + std::string(command.summary);
  }
  return text;
}

/// Null if the words begin with no command. "run" is optional, and may also be a model's file.
const Command* named_command(const std::vector<std::string>& words) {
  const auto* named = std::ranges::find(commands, words.empty() ? "" : words[0], &Command::name);
  const bool is_path = named == commands.begin() && std::filesystem::is_regular_file(words[0]) &&
                       (words.size() == 1 || words[1].starts_with('-'));
  return named != commands.end() && !is_path ? named : nullptr;
}

int dispatch(std::vector<std::string> words) {
  const Command* named = named_command(words);
  const Command& command = named != nullptr ? *named : commands[0];
  const std::string program = named != nullptr ? "onnxrun " + words[0] : "onnxrun";
  if (named != nullptr) words.erase(words.begin());

  Arguments arguments;
  CLI::App app(std::string(command.summary), program);
  app.add_option("model", arguments.model, "The .onnx file")->type_name("")->required();
  command.describe(app, arguments);
  add_common_options(app, arguments);
  if (named == nullptr) app.footer(other_commands());
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    print_error(std::string(error.what()) + "\n  see `" + program + " --help`");
    return usage_status;
  }

  try {
    claim_standard_output(arguments.output, true);
    claim_standard_output(arguments.trace, false);
    const int status = command.act(arguments);
    if (std::fflush(stdout) != 0) throw Error(ErrorKind::file, "cannot write to standard output");
    return status;
  } catch (const Error& error) {
    if (arguments.json) print_json_error(error);
    throw;
  }
}

}  // namespace
}  // namespace onnxrun::cli

int main(int argc, char** argv) {
  try {
    return onnxrun::cli::dispatch({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    onnxrun::cli::print_error(error.what());
    return 1;
  }
}
