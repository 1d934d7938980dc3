#include "kernels/native/product.h"

namespace onnxrun {
namespace {

/// Converts what one tap of some windows reads, into a run of `words` for each window. A tap that
/// is outside is left out, since the inner loop reads the padding for it.
void tap_to_int16(const simd::Rows& windows, int64_t tap, float* to, int64_t words) {
  const simd::Position* at = windows.positions;
  const auto is_inside = [&](int64_t row) {
    return row < windows.count && (windows.padding == nullptr || (at[row].outside >> tap & 1) == 0);
  };
  for (int64_t first = 0, end = 1; first < windows.count; first = end++) {
    if (!is_inside(first)) continue;
    const int64_t stride = is_inside(end) ? at[end].source - at[first].source : 0;
    while (is_inside(end) && at[end].source - at[end - 1].source == stride) ++end;
    simd::rows_to_int16({windows.x + at[first].source + windows.tap_offsets[tap], end - first,
                         stride, windows.length},
                        to + (first * words), words);
  }
}

/// Packs a thread's block of rows as int16, tap by tap, and keeps that for the next panels.
class Int16Rows {
 public:
  Int16Rows(Routine& routine, const TiledProduct& product)
      : words_(product.run_length()), block_rows_(product.block_rows()) {
    for (int64_t at = 0; at < product.layout.depth; at += words_)
      tap_offsets_.push_back(at * block_rows_);
    constexpr int64_t line = 16;
    buffers_ = routine.temporary(
        DType::float32, {product.threads(), round_up(block_rows_ * product.layout.depth, line)});
  }

  /// What a thread has packed last.
  struct Held {
    int64_t first = -1;
    std::vector<simd::Position> positions;
  };

  simd::Rows operator()(const Call& call, const Block& block, simd::Rows rows, Held& held) const {
    float* buffer = call.at<float>(buffers_.place) + (block.worker * buffers_.strides[0]);
    if (std::exchange(held.first, block.first) != block.first) pack(rows, buffer, held.positions);
    rows.x = buffer;
    rows.x_stride = words_;
    rows.tap_offsets = tap_offsets_.data();
    if (rows.positions != nullptr) rows.positions = held.positions.data();
    return rows;
  }

 private:
  void pack(const simd::Rows& rows, float* to, std::vector<simd::Position>& positions) const {
    if (rows.positions == nullptr)
      return simd::rows_to_int16({rows.x, rows.count, rows.x_stride, rows.length}, to, words_);
    for (int64_t tap = 0; tap < rows.taps; ++tap)
      tap_to_int16(rows, tap, to + tap_offsets_[tap], words_);
    positions.assign(rows.positions, rows.positions + rows.count);
    for (int64_t row = 0; row < rows.count; ++row) positions[row].source = row * words_;
  }

  int64_t words_;
  int64_t block_rows_;
  std::vector<int64_t> tap_offsets_;
  Operand buffers_;
};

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

void add_panel_product(Routine& routine, std::string_view implementation, const Place& x,
                       const Place& weights, TiledProduct product) {
  const bool meets_padding = product.rows.windows && product.rows.windows->meets_padding();
  const Place zeros = meets_padding
                          ? routine.constant(Tensor(DType::float32, {product.run_length()})).place
                          : Place{};
  std::optional<Int16Rows> to_int16;
  if (product.layout.is_int16()) to_int16.emplace(routine, product);
  const std::string name = std::string(implementation) + (to_int16 ? " int16" : "");
  routine.add(name, [=, product = std::move(product)](const Call& call) {
    const float* padding = meets_padding ? call.at<float>(zeros) : nullptr;
    std::vector<Int16Rows::Held> held(to_int16 ? product.threads() : 0);
    product.run(call, [&](const Block& block) {
      simd::Rows rows = product.rows_of(call, block, x, padding);
      if (to_int16) rows = (*to_int16)(call, block, rows, held[block.worker]);
      product.multiply(call, block, rows, call.at<float>(weights) + block.panel.offset);
    });
  });
}

}  // namespace onnxrun
