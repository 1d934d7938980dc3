#include "engine/cli/trace.h"

#include <nlohmann/json.hpp>

#include "engine/cli/terminal.h"
#include "graph/core/text.h"
#include "graph/files/output_file.h"

namespace onnxrun::cli {

void write_trace(const std::filesystem::path& path, std::span<const Profile> runs) {
  Json events = Json::array();
  const auto add = [&](const std::string& name, const std::string& category, double start,
                       double seconds, Json details) {
    events.push_back({{"name", name},
                      {"cat", category},
                      {"ph", "X"},
                      {"ts", 1e6 * start},
                      {"dur", 1e6 * seconds},
                      {"pid", 1},
                      {"tid", 1},
                      {"args", std::move(details)}});
  };
  double clock = 0;
  for (int number = 1; const Profile& run : runs) {
    add(format("run {}", number++), "run", clock, run.seconds, Json::object());
    for (const NodeProfile& node : run.nodes) {
      add(node.name, node.op, clock + node.start_seconds, node.seconds,
          {{"operator", node.op},
           {"backend", node.backend},
           {"kernel", node.kernel},
           {"GFLOP/s", node.seconds > 0 ? node.flops / node.seconds / 1e9 : 0}});
    }
    clock += run.seconds + 1e-6;  // Slices that touch could overlap after rounding.
  }
  write_file(path,
             {Json{{"traceEvents", events}}.dump(-1, ' ', true, Json::error_handler_t::replace)});
}

}  // namespace onnxrun::cli
