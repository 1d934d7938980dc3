#include "kernels/core/transpose.h"

#include <algorithm>

#include "graph/core/rounding.h"
#include "kernels/core/convert.h"
#include "kernels/core/threads.h"
#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

struct Axis {
  int64_t size;
  int64_t from_stride;
  int64_t to_stride;
};

/// Innermost in `to` first. Neighbours that are contiguous on both sides become one.
std::vector<Axis> merged_axes(const Operand& from, const Operand& to) {
  std::vector<Axis> axes;
  const Layout order = to.layout();
  for (auto i = order.rbegin(); i != order.rend(); ++i) {
    const Axis axis{to.shape[*i], from.strides[*i], to.strides[*i]};
    if (axis.size == 1) continue;
    if (!axes.empty() && axis.from_stride == axes.back().size * axes.back().from_stride &&
        axis.to_stride == axes.back().size * axes.back().to_stride) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

/// to[c][r] = from[r][c], for any types. It goes along the longer side, which takes fewer calls.
void transpose_by_lines(Converter convert, const std::byte* from, int64_t from_width, std::byte* to,
                        int64_t to_width, Axis rows, Axis columns) {
  if (rows.size < columns.size) std::swap(rows, columns);
  for (int64_t c = 0; c < columns.size; ++c) {
    convert(from + (c * columns.from_stride * from_width), rows.from_stride,
            to + (c * columns.to_stride * to_width), rows.to_stride, rows.size);
  }
}

}  // namespace

bool try_transposition(Routine& routine, const Operand& from, const Operand& to) {
  std::vector<Axis> outer = merged_axes(from, to);
  const auto found = std::ranges::find(outer, 1, &Axis::from_stride);
  if (found == outer.end() || found == outer.begin() || outer[0].to_stride != 1) return false;
  const Axis rows = outer[0];
  const Axis columns = *found;
  outer.erase(found);
  outer.erase(outer.begin());

  const Converter convert = converter(from.type, to.type);
  const auto from_width = static_cast<int64_t>(size_of(from.type));
  const auto to_width = static_cast<int64_t>(size_of(to.type));
  const bool is_alike = from.type == to.type;
  // A tile of the source and one of the target fit the first-level cache together.
  constexpr int64_t tile_elements = 2048;
  const int64_t height = std::min(rows.size, tile_elements / std::min<int64_t>(columns.size, 32));
  const int64_t width = std::min(columns.size, tile_elements / height);
  const int64_t across = divide_up(columns.size, width);
  const int64_t per_matrix = across * divide_up(rows.size, height);
  routine.add("transpose", [=, matrices = to.size() / rows.size / columns.size, x = from.place,
                            y = to.place](const Call& call) {
    parallel_for(matrices * per_matrix, height * width, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t row = tile % per_matrix / across * height;
        const int64_t column = tile % across * width;
        int64_t source = (row * rows.from_stride) + column;
        int64_t target = (column * columns.to_stride) + row;
        for (int64_t rest = tile / per_matrix; const Axis& axis : outer) {
          source += rest % axis.size * axis.from_stride;
          target += rest % axis.size * axis.to_stride;
          rest /= axis.size;
        }
        Axis down = rows;
        Axis along = columns;
        down.size = std::min(height, rows.size - row);
        along.size = std::min(width, columns.size - column);
        const std::byte* corner = call.at(x) + (source * from_width);
        std::byte* result = call.at(y) + (target * to_width);
        if (is_alike && simd::try_interleaving(to_width, corner, rows.from_stride, result,
                                               columns.to_stride, down.size, along.size))
          continue;
        if (is_alike && to_width == sizeof(float)) {
          simd::transpose(corner, rows.from_stride, result, columns.to_stride, down.size,
                          along.size);
        } else {
          transpose_by_lines(convert, corner, from_width, result, to_width, down, along);
        }
      }
    });
  });
  return true;
}

}  // namespace onnxrun
