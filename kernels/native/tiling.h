// How the threads share the result of a product with panels.
#pragma once

#include <span>

#include "kernels/core/threads.h"
#include "kernels/native/panels.h"

namespace onnxrun {

/// A multiple of the height of everything that fits the registers.
inline constexpr int64_t row_unit = 24;
inline constexpr int64_t most_tile_rows = 16 * row_unit;

struct Tile {
  int64_t first;
  int64_t count;
  std::span<const Panel> panels;
  Worker worker;
};

/// Each thread has a rectangle, which is cut into blocks of rows and strips of panels.
class Tiling {
 public:
  /// Blocks have `least_rows` rows at least, if there are so many.
  Tiling(int64_t rows, const PanelLayout& layout, int64_t least_rows = row_unit);

  int64_t threads() const { return row_parts_ * panel_parts_; }
  int64_t block_rows() const { return std::min(block_rows_, rows_); }

  template <class Body>
  void for_each(const PanelLayout& layout, const Body& body) const {
    parallel_tasks(threads() * blocks_ * strips_, threads(), [&](int64_t task, Worker worker) {
      const Tile tile = tile_of(layout, task, worker);
      if (tile.count > 0 && !tile.panels.empty()) body(tile);
    });
  }

 private:
  void choose_grid(const PanelLayout& layout, int64_t threads);
  Tile tile_of(const PanelLayout& layout, int64_t task, Worker worker) const;

  int64_t rows_;
  int64_t row_parts_ = 1;
  int64_t panel_parts_ = 1;
  int64_t block_rows_;
  int64_t blocks_;
  int64_t strips_;
};

}  // namespace onnxrun
