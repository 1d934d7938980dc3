// Matrix products with packed weights, shared out among the threads. Convolutions are such products
// too: their rows are windows.
#pragma once

#include <array>

#include "kernels/native/epilogue.h"
#include "kernels/native/tiling.h"
#include "kernels/native/window_iterator.h"

namespace onnxrun {

/// Where the rows of the left operand and of the result lie, in elements of whatever type they
/// have.
struct ProductRows {
  int64_t count;
  int64_t x_stride = 0;
  int64_t y_stride = 0;
  /// Without windows, the rows are evenly spaced by those strides.
  std::optional<WindowIterator> windows;
  /// A row is read in equal runs, from these offsets.
  std::vector<int64_t> run_offsets = {0};

  /// For each group of the weights: where it reads in a row, where it writes, and the number of its
  /// first column in a vector that has an entry for each, such as a bias.
  struct Group {
    int64_t source;
    int64_t target;
    int64_t column;
  };
  std::vector<Group> groups = {{0, 0, 0}};
};

/// Some rows times one panel: the work of one call of an inner loop.
struct Block {
  const Panel& panel;
  int64_t first;
  int64_t count;
  /// Null unless the rows are windows.
  const simd::Position* positions;
  /// As in a Group, but for this panel. Evenly spaced rows count from the block's first.
  int64_t source;
  int64_t target;
  int64_t column;
  Worker worker;
  /// Its worker has just had the same rows of the same group, with the panel before.
  bool continues;
};

/// All of a product but its inner loop, and so the same for every type of element.
class TiledProduct {
 public:
  /// Post-ops that do not fit the registers need a float32 `y` of whole rows, `y_stride` apart.
  TiledProduct(PanelLayout panel_layout, ProductRows product_rows, Place result, Epilogue post_ops,
               int64_t least_rows = row_unit)
      : layout(std::move(panel_layout)),
        rows(std::move(product_rows)),
        y(result),
        epilogue(std::move(post_ops)),
        tiling_(rows.count, layout, least_rows) {}

  int64_t threads() const { return tiling_.threads(); }
  int64_t block_rows() const { return tiling_.block_rows(); }
  int64_t run_length() const { return layout.depth / std::ssize(rows.run_offsets); }
  simd::Epilogue in_registers(const Call& call, const Block& block) const {
    return epilogue.in_registers(call, block.column, block.target);
  }

  /// Calls `multiply(block)` for each Block, on all threads.
  template <class Multiply>
  void run(const Call& call, const Multiply& multiply) const {
    tiling_.for_each(layout, [&](const Tile& tile) {
      std::array<simd::Position, most_tile_rows> positions;
      if (rows.windows) rows.windows->positions(tile.first, tile.count, positions.data());
      const int64_t skipped = rows.windows ? 0 : tile.first;
      for (int64_t group = -1; const Panel& panel : tile.panels) {
        const auto [source, target, column] = rows.groups[panel.group];
        multiply(Block{panel, tile.first, tile.count, rows.windows ? positions.data() : nullptr,
                       (skipped * rows.x_stride) + source,
                       (skipped * rows.y_stride) + target + panel.column, column + panel.column,
                       tile.worker, std::exchange(group, panel.group) == panel.group});
      }
      finish(call, tile);
    });
  }

  /// What the inner loop reads of `x`. `padding` is a run of zeros, if any window needs one.
  simd::Rows rows_of(const Call& call, const Block& block, const Place& x,
                     const float* padding = nullptr) const;
  void multiply(const Call& call, const Block& block, const simd::Rows& left,
                const float* panel) const {
    layout.inner_loop()(left, panel, block.panel.width, in_registers(call, block));
  }

  PanelLayout layout;
  ProductRows rows;
  Place y;
  Epilogue epilogue;

 private:
  void finish(const Call& call, const Tile& tile) const;

  Tiling tiling_;
};

/// Of float32 rows. For panels in int16, all groups must read the same rows.
void add_panel_product(Routine& routine, std::string_view implementation, const Place& x,
                       const Place& weights, TiledProduct product);

}  // namespace onnxrun
