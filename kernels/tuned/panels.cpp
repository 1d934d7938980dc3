#include "kernels/tuned/panels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "graph/memory.h"
#include "kernels/simd/product.h"

namespace onnxrun {

PanelLayout::PanelLayout(int64_t groups, int64_t matrix_depth, int64_t matrix_columns)
    : depth(matrix_depth), columns(matrix_columns) {
  const auto [lanes, widest] = simd::registers();
  const int64_t vectors = divide_up(columns, lanes);
  const int64_t count = divide_up(columns, widest);
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = divide_up(vectors * i, count) * lanes;
      const int64_t end = divide_up(vectors * (i + 1), count) * lanes;
      panels.push_back({group, begin, std::min(end, columns) - begin, end - begin, size});
      size += depth * (end - begin);
    }
  }
}

void pack_panel(const MatrixSource& source, int64_t depth, const Panel& panel, float* to) {
  // So many rows at a time keep a transposition within a few cache lines on both sides.
  constexpr int64_t block = 16;
  const int64_t channels = depth / source.taps;
  if (panel.width < panel.padded_width) std::fill_n(to, depth * panel.padded_width, 0);
  for (int64_t first = 0, channel = 0, tap = 0; first < depth; first += block) {
    const int64_t count = std::min(block, depth - first);
    std::array<float*, block> rows{};
    for (int64_t i = 0; i < count; ++i) {
      rows[i] = to + (((tap * channels) + channel) * panel.padded_width);
      if (++tap == source.taps) std::tie(tap, channel) = std::pair(0, channel + 1);
    }
    const MatrixSource corner =
        source.advanced((first * source.row_stride) + (panel.column * source.column_stride));
    if (source.column_stride == 1) {
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(rows[i], corner.advanced(i * source.row_stride).data, panel.width * 4);
      continue;
    }
    for (int64_t column = 0; column < panel.width; ++column) {
      const MatrixSource top = corner.advanced(column * source.column_stride);
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(rows[i] + column, top.advanced(i * source.row_stride).data, 4);
    }
  }
}

std::shared_ptr<float> allocate_floats(int64_t count) {
  const std::shared_ptr<std::byte> memory = allocate(count * sizeof(float));
  return {memory, reinterpret_cast<float*>(memory.get())};
}

}  // namespace onnxrun
