#include "kernels/native/product.h"

namespace onnxrun {

void TiledProduct::multiply(const Call& call, const Block& block, const Place& x,
                            const float* panel, const float* padding) const {
  simd::multiply({.x = call.at<float>(x) + block.source,
                  .y = call.at<float>(y) + block.target,
                  .count = block.count,
                  .positions = block.positions,
                  .x_stride = rows.x_stride,
                  .y_stride = rows.y_stride,
                  .tap_offsets = rows.run_offsets.data(),
                  .taps = std::ssize(rows.run_offsets),
                  .length = run_length(),
                  .padding = padding},
                 panel, block.panel.width, in_registers(call, block));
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

void add_panel_product(Routine& routine, std::string_view implementation, const Place& x,
                       const Place& weights, TiledProduct product) {
  const bool meets_padding = product.rows.windows && product.rows.windows->meets_padding();
  const Place zeros = meets_padding
                          ? routine.constant(Tensor(DType::float32, {product.run_length()})).place
                          : Place{};
  routine.add(implementation, [=, product = std::move(product)](const Call& call) {
    product.run(call, [&](const Block& block) {
      product.multiply(call, block, x, call.at<float>(weights) + block.panel.offset,
                       meets_padding ? call.at<float>(zeros) : nullptr);
    });
  });
}

}  // namespace onnxrun
