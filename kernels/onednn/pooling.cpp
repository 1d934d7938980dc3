#include "kernels/ops/pooling.h"

#include <atomic>
#include <cfloat>
#include <cmath>

#include "kernels/core/threads.h"
#include "kernels/onednn/operators.h"
#include "kernels/simd/simd.h"
#include "shape/rules/parameters.h"

namespace onnxrun::onednn {
namespace {

/// The code that oneDNN writes grows with the window.
constexpr int64_t most_unrolled_taps = 1024;

Window whole_image(const Operand& x) {
  Window window;
  for (const int64_t size : std::span(x.shape).subspan(2))
    window.push_back({.kernel = size, .output = 1});
  return window;
}

dnnl::pooling_forward::primitive_desc describe_pool(Pooling kind, const Window& window,
                                                    const Operand& x, const Operand& y) {
  if (!has_modest_steps(window)) return {};
  Shape kernel;
  Shape strides;
  Shape pad_begin;
  Shape pad_end;
  for (size_t i = 2; const WindowAxis& axis : window) {
    // oneDNN has no ceil_mode. More padding does the same, unless padding counts in an average.
    const Dim needed =
        ((axis.output - 1) * axis.stride) + axis.kernel - x.shape[i++] - axis.pad_begin;
    const int64_t end = max(needed, axis.pad_end).number();
    if (kind == Pooling::average_with_padding && end != axis.pad_end) return {};
    if (axis.dilation != 1 || max(axis.pad_begin, end).number() >= axis.kernel.number() ||
        axis.kernel.number() > most_unrolled_taps)
      return {};
    kernel.push_back(axis.kernel.number());
    strides.push_back(axis.stride);
    pad_begin.push_back(axis.pad_begin.number());
    pad_end.push_back(end);
  }
  auto algorithm = dnnl::algorithm::pooling_max;
  if (kind == Pooling::average_of_data) algorithm = dnnl::algorithm::pooling_avg_exclude_padding;
  if (kind == Pooling::average_with_padding)
    algorithm = dnnl::algorithm::pooling_avg_include_padding;
  return {cpu_engine(),
          dnnl::prop_kind::forward_inference,
          algorithm,
          descriptor(x),
          descriptor(y),
          strides,
          kernel,
          Shape(kernel.size(), 0),
          pad_begin,
          pad_end,
          base_attributes(),
          true};
}

/// oneDNN's maximum skips a NaN, and starts from -FLT_MAX where a mask has put -inf. Data with
/// either is pooled again.
void add_correction(const BindContext& node, Routine& routine, const Operand& x, const Operand& y) {
  routine.add("check", [x, exact = plain_pooling(node, x, y)](const Call& call) {
    std::atomic<bool> is_suspect = false;
    parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
      const float least = simd::fold(Binary::minimum, call.at<float>(x.place) + begin, end - begin);
      if (std::isnan(least) || least < -FLT_MAX) is_suspect = true;
    });
    if (is_suspect) exact(call);
  });
}

}  // namespace

bool bind_pool(const BindContext& node, Routine& routine, Weights* /*weights*/) {
  // oneDNN adds up one after another, which loses digits over a large image.
  const bool is_global = node.node().is("GlobalAveragePool");
  if (node.rank(0) < 3 || node.rank(0) > 5 ||
      (is_global && node.in(0).size(2) > most_unrolled_taps))
    return false;
  const Pooling kind = is_global ? Pooling::average_of_data : pooling_of(node);
  const Layout layout = channels_last(node.rank(0));
  const Operand x = routine.read_as(node.in(0), DType::float32, layout);
  bool is_bound = false;
  routine.write_as(node.out(), DType::float32, layout, [&](const Operand& y) {
    const auto primitive =
        describe_pool(kind, is_global ? whole_image(x) : pool_window(node), x, y);
    is_bound = is_fast(primitive);
    if (!is_bound) return;
    add_primitive(routine, primitive, {argument(DNNL_ARG_SRC, x), argument(DNNL_ARG_DST, y)});
    if (kind == Pooling::maximum) add_correction(node, routine, x, y);
  });
  return is_bound;
}

}  // namespace onnxrun::onednn
