#include "engine/cli/tiles.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "engine/cli/outputs.h"
#include "engine/cli/terminal.h"
#include "graph/core/text.h"

namespace onnxrun::cli {
namespace {

/// One line on a terminal, which is gone again at the end.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { draw(""); }

  void show(int64_t done, int64_t total) {
    constexpr int64_t width = 30;
    const Clock::time_point now = Clock::now();
    if (done > 1 && now - drawn_ < std::chrono::milliseconds(100)) return;
    drawn_ = now;
    const double pace =
        std::chrono::duration<double>(now - start_).count() / static_cast<double>(done);
    const auto left = static_cast<int64_t>(pace * static_cast<double>(total - done));
    draw(format("[{:-<{}}] {} of {} tiles, {}:{:02} left", std::string(width * done / total, '#'),
                width, done, total, left / 60, left % 60));
  }

 private:
  using Clock = std::chrono::steady_clock;

  static void draw(const std::string& line) {
    if (isatty(STDERR_FILENO) != 0) std::fprintf(stderr, "\r%s\033[K", line.c_str());
  }

  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_;
};

}  // namespace

Outputs run_tiles(const Session& session, const Feeds& feeds, const Arguments& arguments,
                  MappedArrays& files) {
  const std::filesystem::path output = arguments.output;
  TileOptions tiling = arguments.tiling;
  Shape tile;
  tiling.chosen_tile = &tile;
  tiling.outputs = arguments.fetched;
  tiling.strides = files.strides_of(feeds);
  // The drafts for an archive or a folder are only copied from.
  const std::filesystem::path beside = draft_place(output);
  if (!output.empty() && takes_draft(beside)) {
    tiling.allocate = [&](const std::string& /*name*/, DType type, const Shape& shape) {
      return files.create(beside, type, shape);
    };
  }

  ProgressBar bar;
  tiling.progress = [&](int64_t done, int64_t total) {
    if (done == 1 && arguments.tiling.tile.empty()) print_note(format("taking tiles of {}", tile));
    bar.show(done, total);
    files.drop_pages();
  };
  return session.run_tiled(feeds, tiling);
}

}  // namespace onnxrun::cli
