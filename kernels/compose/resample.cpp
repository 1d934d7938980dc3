#include "kernels/compose/resample.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

/// Calls `line(from, to, position)` for each run of elements below the axis. T sets the unit of the
/// pointers, and `inner` is in that unit.
template <class T, class Line>
void add_lines(Routine& routine, const Operand& x, const Operand& y, size_t axis, int64_t inner,
               Line line) {
  const int64_t before = x.shape[axis];
  const int64_t after = y.shape[axis];
  routine.add("resample", [=, lines = y.size() / y.strides[axis]](const Call& call) {
    parallel_for(lines, y.strides[axis], [&](int64_t begin, int64_t end) {
      const T* from = call.at<T>(x.place) + (begin / after * before * inner);
      T* to = call.at<T>(y.place);
      for (int64_t i = begin, position = begin % after; i < end; ++i) {
        line(from, to + (i * inner), position);
        if (++position < after) continue;
        position = 0;
        from += before * inner;
      }
    });
  });
}

void add_selection(Routine& routine, const Operand& x, const AxisSampling& sampling,
                   const Operand& y) {
  const int64_t bytes = y.strides[sampling.axis] * static_cast<int64_t>(size_of(y.type));
  add_lines<std::byte>(routine, x, y, sampling.axis, bytes,
                       [bytes, sampling, sources = sampling.sources()](
                           const std::byte* from, std::byte* to, int64_t position) {
                         // A constant size spares single floats the call.
                         if (bytes == 4) {
                           std::memcpy(to, from + (sources[position] * 4), 4);
                         } else {
                           std::memcpy(to, from + (sources[position] * bytes), bytes);
                         }
                       });
}

template <class T>
void add_blend(Routine& routine, const Operand& x, const AxisSampling& sampling, const Operand& y) {
  const int64_t inner = y.strides[sampling.axis];
  add_lines<T>(routine, x, y, sampling.axis, inner, [=](const T* from, T* to, int64_t position) {
    std::fill_n(to, inner, 0);
    for (int64_t tap = position * sampling.taps; tap < (position + 1) * sampling.taps; ++tap) {
      const auto weight = static_cast<T>(sampling.weights()[tap]);
      if (weight == 0) continue;  // An infinity next door must not leak in as NaN.
      const T* source = from + (sampling.sources()[tap] * inner);
      for (int64_t i = 0; i < inner; ++i) to[i] += weight * source[i];
    }
  });
}

void add_pass(Routine& routine, const Operand& x, const AxisSampling& sampling, const Operand& y) {
  if (sampling.taps == 0) return add_selection(routine, x, sampling, y);
  if (y.type == DType::float32) return add_blend<float>(routine, x, sampling, y);
  add_blend<double>(routine, x, sampling, y);
}

}  // namespace

AxisSampling::AxisSampling(size_t along, int64_t positions, int64_t taps_of_each)
    : axis(along),
      taps(taps_of_each),
      entries_(element_count({positions, std::max<int64_t>(taps, 1)})),
      // NOLINTNEXTLINE(modernize-avoid-c-arrays)
      tables_(new std::byte[entries_ * (sizeof(int64_t) + (taps > 0 ? sizeof(double) : 0))]) {}

void add_resampling(Routine& routine, const Operand& x, std::vector<AxisSampling> samplings,
                    const Operand& y) {
  if (samplings.empty()) return routine.copy(x, y);
  const bool blends = samplings[0].taps > 0;
  const DType type = blends && x.type != DType::float32 ? DType::float64 : x.type;
  const Layout layout = y.layout();
  // Short runs are the slowest, so their axes go first, while an enlarged tensor is still small.
  std::ranges::stable_sort(samplings, {}, [&](const AxisSampling& s) { return y.strides[s.axis]; });

  routine.write_as(y, type, layout, [&](const Operand& result) {
    Operand current = routine.read_as(x, type, layout);
    for (const AxisSampling& sampling : samplings) {
      Shape shape = current.shape;
      shape[sampling.axis] = y.shape[sampling.axis];
      const Operand next =
          &sampling == &samplings.back() ? result : routine.temporary(type, shape, layout);
      add_pass(routine, current, sampling, next);
      current = next;
    }
    if (!blends || !is_integer(y.type)) return;
    // Cubic weights overshoot, and a bright pixel must not wrap around to a dark one.
    const float span = std::ldexp(1.0F, traits(y.type).bits - (is_signed(y.type) ? 1 : 0));
    add_unary(routine, {Unary::Kind::round}, result, result);
    add_unary(routine,
              {Unary::Kind::clip, is_signed(y.type) ? -span : 0, std::nextafter(span, 0.0F)},
              result, result);
  });
}

}  // namespace onnxrun
