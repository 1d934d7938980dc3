#include "kernels/native/panels.h"

#include <algorithm>
#include <cstring>

#include "graph/core/memory.h"
#include "kernels/core/threads.h"
#include "kernels/simd/integers.h"
#include "kernels/simd/simd.h"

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

PanelLayout PanelLayout::in_runs(int64_t groups, int64_t taps, int64_t length, int64_t columns,
                                 bool is_int16) {
  PanelLayout layout(groups, taps * (is_int16 ? simd::int16_words(length) : length), columns);
  layout.int16_length = is_int16 ? length : 0;
  return layout;
}

PanelLayout PanelLayout::quantized(int64_t groups, int64_t depth, int64_t columns) {
  const int64_t width = simd::quantized_panel_vectors * simd::registers().lanes;
  PanelLayout layout(0, depth, columns);
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t column = 0; column < columns; column += width) {
      layout.panels.push_back(
          {group, column, std::min(width, columns - column), width, layout.size});
      layout.size += depth * width;
    }
  }
  return layout;
}

int64_t PanelLayout::float_depth() const {
  return is_int16() ? depth / simd::int16_words(int16_length) * int16_length : depth;
}

void PanelLayout::fill(const Panel& panel, void* to,
                       const std::function<void(float*)>& pack) const {
  if (!is_int16()) return pack(static_cast<float*>(to) + panel.offset);
  std::vector<float> floats(float_depth() * panel.padded_width);
  pack(floats.data());
  convert(panel, floats.data(), to);
}

void PanelLayout::convert(const Panel& panel, const float* floats, void* to) const {
  const int64_t width = panel.padded_width;
  for (int64_t row = 0; row < depth; row += simd::int16_words(int16_length)) {
    simd::columns_to_int16(floats, int16_length, width,
                           static_cast<float*>(to) + panel.offset + (row * width));
    floats += int16_length * width;
  }
}

void pack_panel(const MatrixSource& source, int64_t depth, const Panel& panel, float* to) {
  const int64_t channels = depth / source.taps;
  const MatrixSource corner = source.advanced(panel.column * source.column_stride);
  if (panel.width < panel.padded_width) std::fill_n(to, depth * panel.padded_width, 0);
  if (source.row_stride == 1) {
    // A channel's taps lie side by side, and go to rows that are far apart.
    const bool has_taps = source.taps > 1;
    for (int64_t channel = 0; channel < (has_taps ? channels : 1); ++channel) {
      simd::transpose(corner.advanced(channel * source.taps).data, source.column_stride,
                      to + (channel * panel.padded_width),
                      (has_taps ? channels : 1) * panel.padded_width, panel.width,
                      has_taps ? source.taps : depth);
    }
    return;
  }
  for (int64_t row = 0; row < depth; ++row, to += panel.padded_width) {
    const MatrixSource from = corner.advanced(row * source.row_stride);
    if (source.column_stride == 1) std::memcpy(to, from.data, panel.width * sizeof(float));
    for (int64_t column = 0; source.column_stride != 1 && column < panel.width; ++column) {
      std::memcpy(to + column, from.advanced(column * source.column_stride).data, sizeof(float));
    }
  }
}

void for_each_panel(const PanelLayout& layout, const std::function<void(const Panel&)>& body) {
  const auto count = std::ssize(layout.panels);
  parallel_for(count, layout.size / count, [&](int64_t begin, int64_t end) {
    std::ranges::for_each(std::span(layout.panels).subspan(begin, end - begin), std::cref(body));
  });
}

Packing panel_packing(const PanelLayout& layout, Locate locate) {
  return {DType::float32, layout.size * int64_t{sizeof(float)},
          [layout, locate = std::move(locate)](const void* from, std::byte* to) {
            for_each_panel(layout, [&](const Panel& panel) {
              layout.fill(panel, to, [&](float* floats) {
                pack_panel(locate(from, panel.group), layout.float_depth(), panel, floats);
              });
            });
          }};
}

}  // namespace onnxrun
