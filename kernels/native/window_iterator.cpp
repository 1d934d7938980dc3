#include "kernels/native/window_iterator.h"

#include <algorithm>

namespace onnxrun {

int64_t tap_count(const Window& window) {
  Dim taps = 1;
  for (const WindowAxis& axis : window) taps = taps * axis.kernel;
  return taps.number();
}

bool is_pointwise(const Window& window) {
  return std::ranges::all_of(window, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
  });
}

Operand with_real_padding(Routine& routine, const Operand& x, Window& window, const Layout& layout,
                          float filler) {
  Shape shape = x.shape;
  Shape starts;
  for (size_t i = 2; WindowAxis& axis : window) {
    const int64_t start = starts.emplace_back(max(axis.pad_begin, 0).number());
    axis.pad_begin = axis.pad_begin - start;
    const int64_t reached =
        (((axis.output - 1) * axis.stride) + axis.span() - axis.pad_begin).number();
    shape[i] = std::max(start + x.shape[i], reached);
    axis.pad_end = 0;
    ++i;
  }
  if (shape == x.shape) return routine.read_as(x, DType::float32, layout);
  Operand padded = routine.temporary(DType::float32, shape, layout);
  Operand interior = padded;
  for (size_t i = 0; i < starts.size(); ++i)
    interior = interior.sliced(i + 2, starts[i], x.shape[i + 2]);
  routine.copy(routine.scalar(DType::float32, filler), padded);
  routine.copy(x, interior);
  return padded;
}

WindowIterator::WindowIterator(const Window& window, const Operand& x, const Operand& y)
    : size_(y.shape[0] * y.size(2)), tap_offsets_(tap_count(window)) {
  axes_.push_back({x.strides[0], y.strides[0], std::vector<uint64_t>(y.shape[0])});
  int64_t inner_taps = std::ssize(tap_offsets_);
  for (size_t i = 2; const WindowAxis& along : window) {
    const int64_t kernel = along.kernel.number();
    const int64_t pad = along.pad_begin.number();
    inner_taps /= kernel;
    origin_ -= pad * x.strides[i];
    Axis& axis = axes_.emplace_back(along.stride * x.strides[i], y.strides[i],
                                    std::vector<uint64_t>(y.shape[i]));
    std::vector<uint64_t> taps_at(kernel);
    for (int64_t tap = 0; tap < std::ssize(tap_offsets_); ++tap) {
      const int64_t k = tap / inner_taps % kernel;
      tap_offsets_[tap] += k * along.dilation * x.strides[i];
      if (tap < most_masked_taps) taps_at[k] |= uint64_t{1} << tap;
    }
    const int64_t span = along.span().number();
    for (int64_t at = 0; at < y.shape[i]; ++at) {
      const int64_t start = (at * along.stride) - pad;
      if (start >= 0 && start + span <= x.shape[i]) continue;
      meets_padding_ = true;
      for (int64_t k = 0, read = start; k < kernel; ++k, read += along.dilation) {
        if (read < 0 || read >= x.shape[i]) axis.outside[at] |= taps_at[k];
      }
    }
    ++i;
  }
}

void WindowIterator::positions(int64_t first, int64_t count, simd::Position* out) const {
  const Axis& inner = axes_.back();
  const auto columns = std::ssize(inner.outside);
  for (const int64_t end = first + count; first < end;) {
    simd::Position row{origin_, 0, 0};
    int64_t rest = first / columns;
    for (auto axis = axes_.rbegin() + 1; axis != axes_.rend();
         rest /= std::ssize(axis->outside), ++axis) {
      const int64_t at = rest % std::ssize(axis->outside);
      row = {row.source + (at * axis->source_step), row.target + (at * axis->target_step),
             row.outside | axis->outside[at]};
    }
    for (int64_t at = first % columns; at < columns && first < end; ++at, ++first) {
      *out++ = {row.source + (at * inner.source_step), row.target + (at * inner.target_step),
                row.outside | inner.outside[at]};
    }
  }
}

}  // namespace onnxrun
