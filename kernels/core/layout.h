// The order of a tensor's axes in memory. Shapes always stay in the model's own order.
#pragma once

#include <onnxrun/tensor.h>

#include <vector>

namespace onnxrun {

/// Axes from outermost to innermost. Empty stands for row-major order, at any rank.
using Layout = std::vector<size_t>;

/// Axis 1 innermost: NWC, NHWC, NDHWC and so on.
Layout channels_last(size_t rank);

/// Spells out row-major order.
Layout spelled_out(const Layout& layout, size_t rank);

/// The one form of each layout: empty if it is row-major.
Layout canonical(Layout layout);

/// In elements.
Shape strides_of(const Shape& shape, const Layout& layout = {});

}  // namespace onnxrun
