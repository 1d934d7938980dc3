#include "kernels/compose/softmax.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/compose/reduce.h"
#include "kernels/core/map.h"
#include "kernels/core/threads.h"
#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

void normalize(const float* x, float* y, int64_t count, SoftmaxForm form) {
  return form == SoftmaxForm::plain ? simd::softmax(x, y, count) : simd::log_softmax(x, y, count);
}

void normalize(const double* x, double* y, int64_t count, SoftmaxForm form) {
  const double* top = std::max_element(x, x + count);
  const double largest = *top;
  // The largest term is 1, next to which the others would lose their digits.
  double rest = 0;
  for (int64_t i = 0; i < count; ++i) rest += std::exp(x[i] - largest) - (x + i == top ? 1 : 0);
  const double sum = 1 + rest;
  const double logarithm = std::log1p(rest);
  for (int64_t i = 0; i < count; ++i)
    y[i] = form == SoftmaxForm::plain ? std::exp(x[i] - largest) / sum : x[i] - largest - logarithm;
}

/// Below this length, a lane for each row is faster than vectors along the rows.
constexpr int64_t short_softmax = 24;

void normalize_short_rows(const float* x, float* y, int64_t rows, int64_t length, bool takes_log) {
  constexpr int64_t block = 128;
  std::array<float, block * short_softmax> columns;
  for (int64_t first = 0; first < rows; first += block) {
    const int64_t count = std::min(block, rows - first);
    const auto transpose = [](auto... arguments) {
      if (!simd::try_interleaving(sizeof(float), arguments...)) simd::transpose(arguments...);
    };
    transpose(x + (first * length), length, columns.data(), block, count, length);
    simd::softmax_columns(columns.data(), columns.data(), length, block, count, takes_log);
    transpose(columns.data(), block, y + (first * length), length, length, count);
  }
}

/// For one axis of a few classes, with many positions inside it, as in a row-major segmentation.
bool try_columns(Routine& routine, const Operand& x, size_t axis, const Operand& y,
                 bool takes_log) {
  constexpr int64_t most_classes = 256;
  constexpr int64_t width = 256;
  const Layout layout = x.layout();
  const int64_t inner = x.strides[axis];
  if (x.type != DType::float32 || y.type != x.type || !x.has_layout(layout) ||
      !y.has_layout(layout) || inner < 16 || x.shape[axis] < 2 || x.shape[axis] > most_classes)
    return false;
  const Slabs slabs{x.size() / x.shape[axis] / inner, x.shape[axis], inner};
  routine.add("simd", [=, from = x.place, to = y.place](const Call& call) {
    slabs.for_each_block(width, [&](int64_t source, int64_t /*target*/, int64_t columns) {
      simd::softmax_columns(call.at<float>(from) + source, call.at<float>(to) + source,
                            slabs.length, inner, columns, takes_log);
    });
  });
  return true;
}

}  // namespace

void add_softmax(Routine& routine, const Operand& x, size_t first, size_t last, const Operand& y,
                 SoftmaxForm form) {
  if (x.size() == 0) return;
  const bool takes_log = form != SoftmaxForm::plain;
  if (last == first + 1 && try_columns(routine, x, first, y, takes_log)) return;
  const Layout layout = x.layout_ending_in(first, last);
  const int64_t length = x.size(first, last);
  visit_real_type(x.type, [&]<class T>(T) {
    const Place from = routine.read_as(x, dtype_of<T>, layout).place;
    routine.write_as(y, dtype_of<T>, layout, [&](const Operand& result) {
      routine.add("simd", [=, to = result.place, rows = x.size() / length](const Call& call) {
        parallel_for(rows, 2 * length, [&](int64_t begin, int64_t end) {
          if (std::is_same_v<T, float> && length < short_softmax) {
            return normalize_short_rows(call.at<float>(from) + (begin * length),
                                        call.at<float>(to) + (begin * length), end - begin, length,
                                        takes_log);
          }
          for (int64_t row = begin; row < end; ++row)
            normalize(call.at<T>(from) + (row * length), call.at<T>(to) + (row * length), length,
                      form);
        });
      });
    });
  });
}

}  // namespace onnxrun
