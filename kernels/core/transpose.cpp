#include "kernels/core/transpose.h"

#include <algorithm>

#include "graph/core/rounding.h"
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

}  // namespace

bool try_transposition(Routine& routine, const Operand& from, const Operand& to) {
  if (from.type != to.type || size_of(to.type) != sizeof(float)) return false;
  std::vector<Axis> outer = merged_axes(from, to);
  const auto found = std::ranges::find(outer, 1, &Axis::from_stride);
  if (found == outer.end() || found == outer.begin() || outer[0].to_stride != 1) return false;
  const Axis rows = outer[0];
  const Axis columns = *found;
  outer.erase(found);
  outer.erase(outer.begin());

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
        const float* source = call.at<float>(x) + (row * rows.from_stride) + column;
        float* target = call.at<float>(y) + (column * columns.to_stride) + row;
        for (int64_t rest = tile / per_matrix; const Axis& axis : outer) {
          source += rest % axis.size * axis.from_stride;
          target += rest % axis.size * axis.to_stride;
          rest /= axis.size;
        }
        simd::transpose(source, rows.from_stride, target, columns.to_stride,
                        std::min(height, rows.size - row), std::min(width, columns.size - column));
      }
    });
  });
  return true;
}

}  // namespace onnxrun
