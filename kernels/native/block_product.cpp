#include "kernels/native/block_product.h"

#include "graph/core/memory.h"

namespace onnxrun {
namespace {

constexpr int64_t word_bits = 32;
/// With more rows it is cheaper to make floats of a panel once, for all of them.
constexpr int64_t most_direct_rows = 3;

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
  const std::shared_ptr<std::byte> memory =
      allocate(((layout_.size / per_word) + (layout_.size / sizes_.block_size)) * sizeof(float));
  words_ = {memory, reinterpret_cast<float*>(memory.get())};
  packed_scales_ = {words_, words_.get() + (layout_.size / per_word)};
  if (zero_points_) packed_zero_points_.resize(layout_.size / sizes_.block_size);
  for_each_panel(layout_, [&](const Panel& panel) {
    pack_panel({weights_.data(), 1, words}, words, panel, words_.get() + (panel.offset / per_word));
    pack_parameters(panel);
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
  routine.add(rounds ? "4-bit by int8" : "4-bit",
              [=, this,
               product = TiledProduct(layout_, {count, sizes_.depth, sizes_.columns}, y.place,
                                      epilogue)](const Call& call) {
                const simd::PreparedRows rows{call.at(values), call.at<float>(groups), group_count,
                                              group_size, rounds};
                parallel_for(count, layout_.depth, [&](int64_t begin, int64_t end) {
                  for (int64_t row = begin; row < end; ++row)
                    simd::prepare_row(call.at<float>(x.place) + (row * sizes_.depth), sizes_.depth,
                                      rows, row);
                });
                product.run(call, [&](const Block& block) {
                  simd::multiply_nibbles(rows, block.first, block.count, panel_at(block.panel),
                                         call.at<float>(product.y) + block.target, sizes_.columns,
                                         product.in_registers(call, block));
                });
              });
}

void PackedBlocks::add_dequantizing(Routine& routine, const Operand& x, const Operand& y,
                                    const Epilogue& epilogue) const {
  TiledProduct product(layout_, {x.shape[0], sizes_.depth, sizes_.columns}, y.place, epilogue,
                       most_tile_rows);
  product.layout.depth = sizes_.depth;  // The rows of `x` end before the last block does.
  const int64_t panel_size = layout_.depth * layout_.panels[0].padded_width;
  const Place buffers = routine.temporary(DType::float32, {product.threads(), panel_size}).place;
  routine.add("dequantizing", [=, this](const Call& call) {
    product.run(call, [&](const Block& block) {
      float* weights = call.at<float>(buffers) + (block.worker * panel_size);
      simd::dequantize_panel(panel_at(block.panel), weights);
      product.multiply(call, block, product.rows_of(call, block, x.place), weights);
    });
  });
}

}  // namespace onnxrun
