#include "kernels/native/block_product.h"

namespace onnxrun {
namespace {

constexpr int64_t word_bits = 32;
/// With more rows it is cheaper to make floats of a panel once, for all of them.
constexpr int64_t most_direct_rows = 3;

void finish(const Call& call, const Epilogue& epilogue, const Operand& y, const Tile& tile) {
  const int64_t left = tile.panels.front().column;
  const int64_t width = tile.panels.back().column + tile.panels.back().width - left;
  epilogue.in_cache(call, call.at<float>(y.place), (tile.first * y.shape[1]) + left, width,
                    tile.count, y.shape[1]);
}

}  // namespace

PackedBlocks::PackedBlocks(const BlockMatrix& sizes, Tensor weights, Tensor scales,
                           std::optional<Tensor> zero_points)
    : sizes_(sizes),
      layout_(PanelLayout::quantized(1, sizes.blocks * sizes.block_size, sizes.columns)),
      weights_(std::move(weights)),
      scales_(std::move(scales)),
      zero_points_(std::move(zero_points)) {}

void PackedBlocks::pack() {
  const int64_t per_word = word_bits / sizes_.bits;
  const int64_t words = layout_.depth / per_word;
  // Words and scales share one allocation, which is then more often large enough for huge pages.
  words_ = allocate_floats((layout_.size / per_word) + (layout_.size / sizes_.block_size));
  packed_scales_ = {words_, words_.get() + (layout_.size / per_word)};
  if (zero_points_) packed_zero_points_.resize(layout_.size / sizes_.block_size);
  parallel_for(std::ssize(layout_.panels), layout_.depth, [&](int64_t begin, int64_t end) {
    for (const Panel& panel : std::span(layout_.panels).subspan(begin, end - begin)) {
      pack_panel({weights_.data(), 1, words}, words, panel,
                 words_.get() + (panel.offset / per_word));
      pack_parameters(panel);
    }
  });
  weights_ = scales_ = {};
  zero_points_.reset();
}

void PackedBlocks::pack_parameters(const Panel& panel) {
  const int64_t first = panel.offset / sizes_.block_size;
  pack_panel({scales_.data(), 1, sizes_.blocks}, sizes_.blocks, panel,
             packed_scales_.get() + first);
  for (int64_t c = 0; zero_points_ && c < panel.width; ++c) {
    const uint8_t* given =
        zero_points_->values<uint8_t>().data() + ((panel.column + c) * sizes_.zero_point_bytes());
    for (int64_t block = 0; block < sizes_.blocks; ++block)
      packed_zero_points_[first + (block * panel.padded_width) + c] =
          unpack(given, block, sizes_.bits);
  }
}

simd::BlockPanel PackedBlocks::panel_at(const Panel& panel) const {
  const int64_t first = panel.offset / sizes_.block_size;
  return {reinterpret_cast<const int32_t*>(words_.get()) + (panel.offset * sizes_.bits / word_bits),
          packed_scales_.get() + first,
          packed_zero_points_.empty() ? nullptr : packed_zero_points_.data() + first,
          panel.width,
          sizes_.blocks,
          sizes_.block_size,
          sizes_.bits};
}

void PackedBlocks::add(Routine& routine, const Operand& x, const Operand& y,
                       const Epilogue& epilogue, bool may_round) const {
  if (sizes_.bits == 4 && (may_round || x.shape[0] <= most_direct_rows))
    return add_direct(routine, x, y, epilogue, may_round);
  add_dequantizing(routine, x, y, epilogue);
}

void PackedBlocks::add_direct(Routine& routine, const Operand& x, const Operand& y,
                              const Epilogue& epilogue, bool rounds) const {
  const int64_t count = x.shape[0];
  const int64_t group_size = std::min(sizes_.block_size, simd::longest_group);
  const int64_t group_count = layout_.depth / group_size;
  const Place values =
      routine.temporary(rounds ? DType::int8 : DType::float32, {count, layout_.depth}).place;
  const Place groups = routine.temporary(DType::float32, {count, group_count, 2}).place;
  routine.add(rounds ? "4-bit by int8" : "4-bit", [=, this, tiling = Tiling(count, layout_)](
                                                      const Call& call) {
    const simd::PreparedRows rows{call.at(values), call.at<float>(groups), group_count, group_size,
                                  rounds};
    parallel_for(count, layout_.depth, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        simd::prepare_row(call.at<float>(x.place) + (row * sizes_.depth), sizes_.depth, rows, row);
    });
    tiling.for_each(layout_, [&](const Tile& tile) {
      for (const Panel& panel : tile.panels) {
        const int64_t offset = (tile.first * sizes_.columns) + panel.column;
        simd::multiply_nibbles(rows, tile.first, tile.count, panel_at(panel),
                               call.at<float>(y.place) + offset, sizes_.columns,
                               epilogue.in_registers(call, panel.column, offset));
      }
      finish(call, epilogue, y, tile);
    });
  });
}

void PackedBlocks::add_dequantizing(Routine& routine, const Operand& x, const Operand& y,
                                    const Epilogue& epilogue) const {
  const Tiling tiling(x.shape[0], layout_, most_tile_rows);
  const int64_t panel_size = layout_.depth * layout_.panels[0].padded_width;
  const Place buffers = routine.temporary(DType::float32, {tiling.threads(), panel_size}).place;
  routine.add("dequantizing", [=, this](const Call& call) {
    tiling.for_each(layout_, [&](const Tile& tile) {
      float* weights = call.at<float>(buffers) + (tile.worker * panel_size);
      for (const Panel& panel : tile.panels) {
        const int64_t offset = (tile.first * sizes_.columns) + panel.column;
        simd::dequantize_panel(panel_at(panel), weights);
        simd::multiply({.x = call.at<float>(x.place) + (tile.first * sizes_.depth),
                        .y = call.at<float>(y.place) + offset,
                        .count = tile.count,
                        .x_stride = sizes_.depth,
                        .y_stride = sizes_.columns,
                        .length = sizes_.depth},
                       weights, panel.width, epilogue.in_registers(call, panel.column, offset));
      }
      finish(call, epilogue, y, tile);
    });
  });
}

}  // namespace onnxrun
