#include "kernels/core/layout.h"

#include <algorithm>
#include <numeric>

namespace onnxrun {

Layout channels_last(size_t rank) {
  Layout layout = spelled_out({}, rank);
  if (rank > 2) std::rotate(layout.begin() + 1, layout.begin() + 2, layout.end());
  return canonical(layout);
}

Layout spelled_out(const Layout& layout, size_t rank) {
  if (!layout.empty()) return layout;
  Layout axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Layout canonical(Layout layout) {
  if (std::ranges::is_sorted(layout)) layout.clear();
  return layout;
}

Shape strides_of(const Shape& shape, const Layout& layout) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    const size_t axis = layout.empty() ? i : layout[i];
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace onnxrun
