#include "kernels/native/product.h"

namespace onnxrun {
namespace {

/// Each thread converts a block of rows as it comes to it, and keeps that for the next panels.
void add_int16_product(Routine& routine, std::string_view implementation, const Place& x,
                       const Place& weights, TiledProduct product) {
  const int64_t words = product.layout.depth;
  const Operand buffers = routine.temporary(
      DType::float32, {product.threads(), round_up(product.block_rows() * words, 16)});
  routine.add(implementation, [=, product = std::move(product)](const Call& call) {
    std::vector<int64_t> held(product.threads(), -1);
    product.run(call, [&](const Block& block) {
      simd::Rows rows = product.rows_of(call, block, x);
      float* buffer = call.at<float>(buffers.place) + (block.worker * buffers.strides[0]);
      if (held[block.worker] != block.first) {
        simd::rows_to_int16({rows.x, rows.count, rows.x_stride, rows.length}, buffer, words);
        held[block.worker] = block.first;
      }
      rows.x = buffer;
      rows.x_stride = words;
      product.multiply(call, block, rows, call.at<float>(weights) + block.panel.offset);
    });
  });
}

}  // namespace

simd::Rows TiledProduct::rows_of(const Call& call, const Block& block, const Place& x,
                                 const float* padding) const {
  return {.x = call.at<float>(x) + block.source,
          .y = call.at<float>(y) + block.target,
          .count = block.count,
          .positions = block.positions,
          .x_stride = rows.x_stride,
          .y_stride = rows.y_stride,
          .tap_offsets = rows.run_offsets.data(),
          .taps = std::ssize(rows.run_offsets),
          .length = layout.is_int16() ? layout.int16_length : run_length(),
          .padding = padding};
}

void TiledProduct::finish(const Call& call, const Tile& tile) const {
  const auto column_of = [&](const Panel& panel) {
    return rows.groups[panel.group].target + panel.column;
  };
  const int64_t left = column_of(tile.panels.front());
  const int64_t width = column_of(tile.panels.back()) + tile.panels.back().width - left;
  epilogue.in_cache(call, call.at<float>(y), (tile.first * rows.y_stride) + left, width, tile.count,
                    rows.y_stride);
}

Operand pixels_for(Routine& routine, const PanelLayout& layout, const Operand& x) {
  if (!layout.is_int16()) return x;
  const Operand converted = routine.temporary(DType::float32, x.shape, channels_last(x.rank()));
  const int64_t channels = x.shape[1];
  routine.add("conversion", [=, pixels = x.size() / channels](const Call& call) {
    parallel_for(pixels, channels, [&](int64_t begin, int64_t end) {
      simd::rows_to_int16(
          {call.at<float>(x.place) + (begin * channels), end - begin, channels, channels},
          call.at<float>(converted.place) + (begin * channels), channels);
    });
  });
  return converted;
}

void add_panel_product(Routine& routine, std::string_view implementation, const Place& x,
                       const Place& weights, TiledProduct product) {
  const std::string name =
      std::string(implementation) + (product.layout.is_int16() ? " int16" : "");
  if (product.layout.is_int16() && !product.rows.windows)
    return add_int16_product(routine, name, x, weights, std::move(product));
  const bool meets_padding = product.rows.windows && product.rows.windows->meets_padding();
  const Place zeros = meets_padding
                          ? routine.constant(Tensor(DType::float32, {product.run_length()})).place
                          : Place{};
  routine.add(name, [=, product = std::move(product)](const Call& call) {
    const float* padding = meets_padding ? call.at<float>(zeros) : nullptr;
    product.run(call, [&](const Block& block) {
      product.multiply(call, block, product.rows_of(call, block, x, padding),
                       call.at<float>(weights) + block.panel.offset);
    });
  });
}

}  // namespace onnxrun
