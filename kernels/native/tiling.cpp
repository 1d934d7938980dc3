#include "kernels/native/tiling.h"

#include <tuple>

#include "kernels/simd/product.h"

namespace onnxrun {
namespace {

constexpr int64_t least_tasks_per_thread = 4;

std::span<const Panel> share(std::span<const Panel> all, size_t index, size_t parts) {
  return all.first(all.size() * (index + 1) / parts).subspan(all.size() * index / parts);
}

}  // namespace

Tiling::Tiling(int64_t rows, const PanelLayout& layout, int64_t least_rows) : rows_(rows) {
  choose_grid(layout, threads_worth(static_cast<double>(rows) * static_cast<double>(layout.size)));
  // Weights that do not stay cached are fetched anew for each block, so blocks are then larger.
  if (layout.size / panel_parts_ > cached_floats) least_rows = std::max(least_rows, 10 * row_unit);
  const int64_t fitting = cached_floats / (layout.depth + layout.columns) / 2;
  block_rows_ = std::clamp(round_up(fitting, row_unit), least_rows, most_tile_rows);
  const int64_t part_rows = divide_up(rows, row_parts_);
  blocks_ = divide_up(part_rows, block_rows_);
  block_rows_ = std::min(round_up(divide_up(part_rows, blocks_), row_unit), block_rows_);
  // Small tasks let a thread that is done help the others.
  const int64_t part_panels = divide_up(std::ssize(layout.panels), panel_parts_);
  strips_ = threads() > 1 ? std::min(divide_up(least_tasks_per_thread, blocks_), part_panels) : 1;
}

/// Minimises one thread's work, which is its arithmetic and what it has to fetch of both operands.
void Tiling::choose_grid(const PanelLayout& layout, int64_t threads) {
  const auto panels = std::ssize(layout.panels);
  // In multiply-adds. Rows are cheaper if they are split, since the last node split them alike.
  const double fetch = static_cast<double>(simd::registers().lanes) / 2;
  double least = INFINITY;
  for (int64_t panel_parts = 1; panel_parts <= std::min(threads, panels); ++panel_parts) {
    const int64_t row_parts = std::min(threads / panel_parts, rows_);
    const auto height = static_cast<double>(round_up(divide_up(rows_, row_parts), 2));
    const auto width =
        static_cast<double>(divide_up(panels, panel_parts) * layout.panels[0].padded_width);
    const double cost = (height * width) + (fetch * (width + (height * (panel_parts > 1 ? 8 : 1))));
    if (cost < least)
      std::tie(least, row_parts_, panel_parts_) = std::tuple(cost, row_parts, panel_parts);
  }
}

Tile Tiling::tile_of(const PanelLayout& layout, int64_t task, Worker worker) const {
  const int64_t part = task / strips_ / blocks_;
  const int64_t row_part = part / panel_parts_;
  const int64_t first = (rows_ * row_part / row_parts_) + (task / strips_ % blocks_ * block_rows_);
  return {first, std::min((rows_ * (row_part + 1) / row_parts_) - first, block_rows_),
          share(share(layout.panels, part % panel_parts_, panel_parts_), task % strips_, strips_),
          worker};
}

}  // namespace onnxrun
