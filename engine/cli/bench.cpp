#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "engine/cli/commands.h"
#include "engine/cli/inputs.h"
#include "engine/cli/terminal.h"
#include "engine/cli/trace.h"
#include "graph/core/text.h"

namespace onnxrun::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double default_seconds = 2;
constexpr double seconds_between_reports = 5;
constexpr size_t most_missed_fusions = 10;
constexpr size_t least_runs = 5;
constexpr size_t most_profiled_runs = 25;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double percentile(std::vector<double> samples, double percent) {
  std::ranges::sort(samples);
  return samples[std::lround(percent / 100 * static_cast<double>(samples.size() - 1))];
}

std::vector<double> time_runs(const Session& session, const Feeds& feeds, size_t runs) {
  std::vector<double> times;
  const auto begin = Clock::now();
  double next_report = seconds_between_reports;
  while (runs > 0 ? times.size() < runs
                  : times.size() < least_runs || seconds_since(begin) < default_seconds) {
    const auto start = Clock::now();
    session.run(feeds);
    times.push_back(seconds_since(start));
    if (seconds_since(begin) < next_report) continue;
    print_note(format("{} so far{}", count_of(std::ssize(times), "run"),
                      runs > 0 ? format(", of {}", runs) : ""));
    next_report = seconds_since(begin) + seconds_between_reports;
  }
  return times;
}

/// Each node has its median time.
Profile typical_profile(const std::vector<Profile>& profiles) {
  Profile typical = profiles.back();
  std::vector<double> times(profiles.size());
  for (size_t i = 0; i < typical.nodes.size(); ++i) {
    std::ranges::transform(profiles, times.begin(),
                           [&](const Profile& profile) { return profile.nodes[i].seconds; });
    typical.nodes[i].seconds = percentile(times, 50);
  }
  return typical;
}

struct Measurements {
  double load_seconds;
  double first_run_seconds;
  std::vector<double> times;
  Profile profile;
};

constexpr auto percentiles = std::to_array<std::pair<const char*, double>>(
    {{"min", 0}, {"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}});

std::string milliseconds(double seconds) {
  return format("{:.{}f}", 1e3 * seconds, seconds < 1e-4 ? 4 : 3);
}
std::string memory(size_t bytes) {
  if (bytes < 100'000) return format("{} bytes", bytes);
  return format("{:.2f} MB", static_cast<double>(bytes) / 1e6);
}

void print_text(const Feeds& feeds, const Measurements& measured) {
  const Profile& profile = measured.profile;
  double total = 0;
  for (const NodeProfile& node : profile.nodes) total += node.seconds;
  std::vector<std::vector<std::string>> rows = {
      {"node", "operator", "ms", "share", "GFLOP/s", "backend", "kernel"}};
  for (const NodeProfile& node : profile.nodes) {
    rows.push_back({escape(node.name), node.op, milliseconds(node.seconds),
                    format("{:.1f}%", 100 * node.seconds / total),
                    node.flops > 0 ? format("{:.1f}", node.flops / node.seconds / 1e9) : "",
                    node.backend, node.kernel});
  }
  print_table(rows, "llrrrll");
  print_line("");

  rows.clear();
  for (const auto& [name, tensor] : feeds)
    rows.push_back({"input", format("{}  {}{}", escape(name), tensor.type(), tensor.shape())});
  rows.push_back({"start", format("{} ms to load, {} ms for the first run",
                                  milliseconds(measured.load_seconds),
                                  milliseconds(measured.first_run_seconds))});
  std::string latency;
  for (const auto& [label, percent] : percentiles)
    latency += format("{} {}  ", label, milliseconds(percentile(measured.times, percent)));
  rows.push_back(
      {"latency", format("{}ms over {}", latency, count_of(std::ssize(measured.times), "run"))});
  rows.push_back(
      {"arena", format("{} for a peak of {} live, and {} of scratch", memory(profile.arena_bytes),
                       memory(profile.peak_live_bytes), memory(profile.scratch_bytes))});
  const std::vector<std::string>& missed = profile.missed_fusions;
  for (size_t i = 0; i < std::min(missed.size(), most_missed_fusions); ++i)
    rows.push_back({i == 0 ? "not fused" : "", missed[i]});
  if (missed.size() > most_missed_fusions)
    rows.push_back(
        {"", format("and {} more, which --json lists", missed.size() - most_missed_fusions)});
  print_table(rows, "ll");
}

Json to_json(const Feeds& feeds, const Measurements& measured) {
  Json report = {{"inputs", Json::object()},
                 {"load_ms", 1e3 * measured.load_seconds},
                 {"first_run_ms", 1e3 * measured.first_run_seconds},
                 {"runs", measured.times.size()}};
  for (const auto& [name, tensor] : feeds)
    report["inputs"][name] = {{"dtype", to_string(tensor.type())}, {"shape", tensor.shape()}};
  for (const auto& [label, percent] : percentiles)
    report["latency_ms"][label] = 1e3 * percentile(measured.times, percent);
  const Profile& profile = measured.profile;
  report["arena_bytes"] = profile.arena_bytes;
  report["peak_live_bytes"] = profile.peak_live_bytes;
  report["scratch_bytes"] = profile.scratch_bytes;
  report["allocated_bytes"] = profile.allocated_bytes;
  report["missed_fusions"] = profile.missed_fusions;
  report["nodes"] = Json::array();
  for (const NodeProfile& node : profile.nodes) {
    report["nodes"].push_back({{"name", node.name},
                               {"op", node.op},
                               {"backend", node.backend},
                               {"kernel", node.kernel},
                               {"ms", 1e3 * node.seconds},
                               {"flops", node.flops}});
  }
  return report;
}

}  // namespace

int bench(const Arguments& arguments) {
  Measurements measured{};
  auto start = Clock::now();
  const Session session = open_session(arguments);
  measured.load_seconds = seconds_since(start);

  Feeds feeds = read_feeds(arguments, session);
  add_random_feeds(feeds, arguments, session);
  start = Clock::now();
  session.run(feeds);
  measured.first_run_seconds = seconds_since(start);
  measured.times = time_runs(session, feeds, arguments.runs);
  std::vector<Profile> profiles(std::min(measured.times.size(), most_profiled_runs));
  for (Profile& profile : profiles) profile = session.profile(feeds);
  measured.profile = typical_profile(profiles);
  if (!arguments.trace.empty()) write_trace(arguments.trace, profiles);

  if (arguments.json) {
    print_json(to_json(feeds, measured));
  } else {
    print_text(feeds, measured);
  }
  return 0;
}

}  // namespace onnxrun::cli
