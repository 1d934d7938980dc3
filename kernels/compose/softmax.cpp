#include "kernels/compose/softmax.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/map.h"
#include "kernels/core/threads.h"
#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

void normalize(const float* x, float* y, int64_t count, SoftmaxForm form) {
  return form == SoftmaxForm::plain ? simd::softmax(x, y, count) : simd::log_softmax(x, y, count);
}

void normalize(const double* x, double* y, int64_t count, SoftmaxForm form) {
  const double largest = *std::max_element(x, x + count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::exp(x[i] - largest);
  const double logarithm = std::log(sum);
  for (int64_t i = 0; i < count; ++i)
    y[i] = form == SoftmaxForm::plain ? std::exp(x[i] - largest) / sum : x[i] - largest - logarithm;
}

}  // namespace

void add_softmax(Routine& routine, const Operand& x, size_t first, size_t last, const Operand& y,
                 SoftmaxForm form) {
  if (x.size() == 0) return;
  const Layout layout = x.layout_ending_in(first, last);
  const int64_t length = x.size(first, last);
  visit_real_type(x.type, [&]<class T>(T) {
    const Place from = routine.read_as(x, dtype_of<T>, layout).place;
    routine.write_as(y, dtype_of<T>, layout, [&](const Operand& result) {
      routine.add("simd", [=, to = result.place, rows = x.size() / length](const Call& call) {
        parallel_for(rows, 2 * length, [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row)
            normalize(call.at<T>(from) + (row * length), call.at<T>(to) + (row * length), length,
                      form);
        });
      });
    });
  });
}

}  // namespace onnxrun
