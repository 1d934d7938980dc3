#include "kernels/ops/pooling.h"

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>

#include "graph/core/narrow.h"
#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/indices.h"
#include "kernels/compose/reduce.h"
#include "kernels/compose/resample.h"
#include "kernels/core/threads.h"
#include "kernels/native/channelwise.h"
#include "kernels/native/unfold.h"
#include "kernels/ops/families.h"
#include "kernels/simd/simd.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// Larger windows are left to the plain loop, which needs no tables.
constexpr int64_t most_pooled_taps = 4096;

/// The taps of one window along one axis.
struct TapRange {
  int64_t first = 0;   ///< Position in the input of the first tap that is inside it.
  int64_t inside = 0;  ///< How many taps are.
  int64_t padded = 0;  ///< How many are inside the input or its declared padding.
};

std::vector<TapRange> tap_ranges(const WindowAxis& axis, int64_t size) {
  const auto taps_before = [&](int64_t start, int64_t limit) {
    return std::clamp<int64_t>(ceil_div(limit - start, axis.dilation).number(), 0,
                               axis.kernel.number());
  };
  std::vector<TapRange> all;
  for (int64_t i = 0; i < axis.output.number(); ++i) {
    const int64_t start = (i * axis.stride) - axis.pad_begin.number();
    const int64_t skipped = taps_before(start, 0);
    all.push_back({start + (skipped * axis.dilation), taps_before(start, size) - skipped,
                   taps_before(start, size + axis.pad_end.number())});
  }
  return all;
}

/// The lowest value of `type`, which may be narrower than T.
template <class T>
T lowest(DType type) {
  if (is_floating(type)) return convert<T>(-INFINITY);
  return convert<T>(is_signed(type) ? INT64_MIN >> (64 - traits(type).bits) : 0);
}

/// Pools channels-last data of any rank, of any type, with indices if they are wanted.
template <class T>
class PlainPooling {
 public:
  PlainPooling(const BindContext& node, Pooling kind, Operand x, Operand y,
               std::optional<Place> indices)
      : kind_(kind),
        start_(kind == Pooling::maximum ? lowest<T>(node.type(0)) : 0),
        x_(std::move(x)),
        y_(std::move(y)),
        indices_(indices) {
    for (size_t axis = 2; const WindowAxis& along : pool_window(node)) {
      tap_ranges_.push_back(tap_ranges(along, x_.shape[axis++]));
      dilations_.push_back(along.dilation);
    }
    Layout numbering = spelled_out({}, x_.rank());
    if (node.attributes().flag("storage_order"))
      std::reverse(numbering.begin() + 2, numbering.end());
    index_strides_ = strides_of(x_.shape, numbering);
  }

  void operator()(const Call& call) const {
    parallel_for(y_.size() / channels(), 8 * channels(), [&](int64_t begin, int64_t end) {
      std::vector<TapRange> window(tap_ranges_.size());
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        int64_t image = pixel;
        for (size_t i = window.size(); i-- > 0; image /= y_.shape[i + 2])
          window[i] = tap_ranges_[i][image % y_.shape[i + 2]];
        pool(call, image, window, pixel * channels());
      }
    });
  }

 private:
  int64_t channels() const { return x_.shape[1]; }

  void pool(const Call& call, int64_t image, const std::vector<TapRange>& window,
            int64_t target) const {
    T* result = call.at<T>(y_.place) + target;
    int64_t* chosen = indices_ ? call.at<int64_t>(*indices_) + target : nullptr;
    std::fill_n(result, channels(), start_);
    if (chosen != nullptr) std::fill_n(chosen, channels(), -1);

    int64_t taps = 1;
    int64_t divisor = 1;
    for (const TapRange& range : window) {
      taps *= range.inside;
      divisor *= kind_ == Pooling::average_with_padding ? range.padded : range.inside;
    }
    for (int64_t tap = 0; tap < taps; ++tap) {
      const T* source = call.at<T>(x_.place) + (image * x_.strides[0]);
      int64_t index = image * index_strides_[0];
      for (int64_t rest = tap, i = std::ssize(window); i-- > 0; rest /= window[i].inside) {
        const int64_t position = window[i].first + (rest % window[i].inside * dilations_[i]);
        source += position * x_.strides[i + 2];
        index += position * index_strides_[i + 2];
      }
      take(source, index, result, chosen);
    }
    if (kind_ == Pooling::maximum || divisor == 0) return;
    for (int64_t c = 0; c < channels(); ++c) result[c] /= static_cast<T>(divisor);
  }

  void take(const T* source, int64_t index, T* result, int64_t* chosen) const {
    const int64_t count = channels();
    if (kind_ != Pooling::maximum) {
      for (int64_t c = 0; c < count; ++c) result[c] += source[c];
      return;
    }
    for (int64_t c = 0; chosen != nullptr && c < count; ++c) {
      const bool wins = chosen[c] < 0 || source[c] > result[c] || std::isnan(source[c]);
      if (wins) chosen[c] = index + (c * index_strides_[1]);
    }
    for (int64_t c = 0; c < count; ++c)
      result[c] = std::isnan(source[c]) ? source[c] : std::max(result[c], source[c]);
  }

  Pooling kind_;
  T start_;
  Operand x_;
  Operand y_;
  std::optional<Place> indices_;
  std::vector<std::vector<TapRange>> tap_ranges_;
  Shape dilations_;
  Shape index_strides_;
};

bool try_vectors(const BindContext& node, Routine& routine, Pooling kind, const Operand& x,
                 const Operand& y) {
  const Window window = pool_window(node);
  // What ceil_mode adds to the padding does not count in an average.
  const bool ceils = node.attributes().flag("ceil_mode");
  if (x.type != DType::float32 || x.size() == 0 || tap_count(window) > most_pooled_taps ||
      (kind == Pooling::average_with_padding && ceils))
    return false;
  // A large window gets real padding, which an average would count and which has to fit in memory.
  const auto can_be_padded = [&](const WindowAxis& axis) {
    const Dim padding = axis.pad_begin + axis.pad_end;
    return kind == Pooling::average_of_data
               ? padding == 0 && !ceils
               : axis.dilation == 1 && padding.number() <= 2 * axis.kernel.number() &&
                     (!ceils || axis.stride <= most_pooled_taps);
  };
  if (tap_count(window) > most_masked_taps && !std::ranges::all_of(window, can_be_padded))
    return false;
  add_channelwise(routine, "simd", window, x, y, kind == Pooling::maximum ? -INFINITY : 0,
                  [kind](const Call&, const simd::Rows& rows) {
                    return kind == Pooling::maximum
                               ? simd::pool_maximum(rows)
                               : simd::pool_mean(rows, kind == Pooling::average_with_padding);
                  });
  return true;
}

/// A window of few taps on whole vectors of channels is fastest in one pass. Any other goes axis by
/// axis, which works in every layout and takes the sum of its sides in place of their product.
bool suits_separation(const BindContext& node) {
  constexpr int64_t few_taps = 9;
  constexpr int64_t most_entries = 1 << 22;
  const Operand& x = node.in(0);
  const Window window = pool_window(node);
  const auto has_small_table = [](const WindowAxis& axis) {
    return axis.kernel.number() <= std::min(most_pooled_taps, most_entries / axis.output.number());
  };
  if (x.size() == 0 || !std::ranges::all_of(window, has_small_table)) return false;
  return tap_count(window) > few_taps || x.shape[1] < simd::registers().lanes ||
         !node.out().has_layout(channels_last(x.rank()));
}

/// The products of one count from each axis, with size 1 along the axes whose counts are equal.
Operand divisors(Routine& routine, const std::vector<std::vector<float>>& counts) {
  Shape shape;
  std::vector<float> products = {1};
  for (std::span<const float> along : counts) {
    if (std::ranges::count(along, along[0]) == std::ssize(along)) along = along.first(1);
    shape.push_back(std::ssize(along));
    for (const float outer : std::exchange(products, {})) {
      for (const float count : along) products.push_back(outer * count);
    }
  }
  return routine.constant(Tensor::of(shape, products));
}

void pool_separably(const BindContext& node, Routine& routine, Pooling kind, const Operand& x,
                    const Operand& y) {
  std::vector<AxisSampling> samplings;
  std::vector<std::vector<float>> counts;
  for (size_t axis = 2; const WindowAxis& along : pool_window(node)) {
    const int64_t taps = along.kernel.number();
    const AxisSampling sampling(axis, y.shape[axis], taps);
    counts.emplace_back();
    for (int64_t entry = 0; const TapRange& range : tap_ranges(along, x.shape[axis])) {
      const int64_t count = kind == Pooling::average_with_padding ? range.padded : range.inside;
      counts.back().push_back(static_cast<float>(std::max<int64_t>(count, 1)));
      for (int64_t tap = 0; tap < taps; ++tap, ++entry) {
        const int64_t source = range.first + (std::min(tap, range.inside - 1) * along.dilation);
        sampling.sources()[entry] = range.inside > 0 ? source : 0;
        sampling.weights()[entry] = tap < range.inside ? 1 : 0;
      }
    }
    const bool is_identity =
        taps == 1 && along.stride == 1 && along.pad_begin == 0 && x.shape[axis] == y.shape[axis];
    if (!is_identity) samplings.push_back(sampling);
    ++axis;
  }
  add_resampling(routine, "separable simd",
                 kind == Pooling::maximum ? simd::Blend::maximum : simd::Blend::sum, x,
                 std::move(samplings), y);
  if (kind != Pooling::maximum)
    add_binary(routine, Binary::divide, y, divisors(routine, counts), y);
}

void pool(const BindContext& node, Routine& routine) {
  const Pooling kind = pooling_of(node);
  // Float32 holds every byte exactly, and has the fast kernels.
  const bool has_bytes = is_byte(node.type(0));
  const DType type = has_bytes ? DType::float32 : compute_type(node.type(0));
  const bool separates = type == DType::float32 && !node.has_output(1) && suits_separation(node);
  const Layout layout = separates ? node.out().layout() : channels_last(node.rank(0));
  const Operand x = routine.read_as(node.in(0), type, layout);
  const auto compute = [&](const Operand& y, std::optional<Place> indices) {
    if (separates) return pool_separably(node, routine, kind, x, y);
    if (!indices && try_vectors(node, routine, kind, x, y)) return;
    visit_compute_type(x.type, [&]<class T>(T) {
      routine.add("loop", PlainPooling<T>(node, kind, x, y, indices));
    });
  };
  routine.write_as(node.out(), x.type, layout, [&](const Operand& y) {
    if (node.has_output(1)) {
      routine.write_as(node.out(1), DType::int64, layout,
                       [&](const Operand& indices) { compute(y, indices.place); });
    } else {
      compute(y, {});
    }
    // A window of padding alone has given an infinity.
    if (has_bytes)
      add_binary(routine, Binary::maximum, y,
                 routine.scalar(type, integer_range(node.type(0))->first), y);
  });
}

/// Has `sum` add up the powers of the input, and takes the root of that.
void add_norms(const BindContext& node, Routine& routine,
               const std::function<void(const Operand&, const Operand&)>& sum) {
  const auto* fraction = std::get_if<float>(node.attributes().lookup("p"));
  const double p =
      fraction != nullptr ? *fraction : static_cast<double>(node.attributes().positive("p"));
  const DType type = compute_type(node.type(0));
  const Operand powers = routine.temporary(type, node.in(0).shape);
  add_unary(routine, {p == 2 ? Unary::Kind::square : Unary::Kind::abs}, node.in(0), powers);
  if (p != 2) add_binary(routine, Binary::power, powers, routine.scalar(type, p), powers);
  const Operand sums = routine.temporary(type, node.out().shape);
  sum(powers, sums);
  if (p == 2) return add_unary(routine, {Unary::Kind::sqrt}, sums, node.out());
  add_binary(routine, Binary::power, sums, routine.scalar(type, 1 / p), node.out());
}

void lp_pool(const BindContext& node, Routine& routine) {
  add_norms(node, routine, [&](const Operand& powers, Operand sums) {
    const Operand windows = unfolded(routine, powers, pool_window(node));
    while (sums.rank() < windows.rank()) sums = sums.unsqueezed(2);
    add_reduction(routine, Binary::add, routine.read_as(windows, windows.type), sums);
  });
}

void global_lp_pool(const BindContext& node, Routine& routine) {
  add_norms(node, routine, [&](const Operand& powers, const Operand& sums) {
    add_reduction(routine, Binary::add, powers, sums);
  });
}

void max_unpool(const BindContext& node, Routine& routine) {
  const Operand& x = node.in(0);
  const Operand& y = node.out();
  const Place indices = routine.read_as(node.in(1), DType::int64).place;
  routine.copy(routine.scalar(y.type, 0), y);
  routine.add(
      "scatter", [=, count = x.size(), size = y.size(), width = size_of(y.type)](const Call& call) {
        for (int64_t i = 0; i < count; ++i) {
          const int64_t index = call.at<int64_t>(indices)[i];
          if (index < 0 || index >= size)
            throw Fault::in_data(
                format("got index {}, but its result has {} elements", index, size), 1);
          copy_bytes(call.at(x.place) + (i * width), call.at(y.place) + (index * width), width);
        }
      });
}

}  // namespace

Pooling pooling_of(const NodeView& node) {
  if (node.node().is("MaxPool")) return Pooling::maximum;
  return node.attributes().flag("count_include_pad") ? Pooling::average_with_padding
                                                     : Pooling::average_of_data;
}

Routine::Action plain_pooling(const BindContext& node, const Operand& x, const Operand& y) {
  return PlainPooling<float>(node, pooling_of(node), x, y, {});
}

std::vector<Kernel> pooling_kernels() {
  return {
      {"AveragePool", pool, LayoutPolicy::follow},
      {"GlobalLpPool", global_lp_pool, LayoutPolicy::any_input},
      {"LpPool", lp_pool, LayoutPolicy::any_input},
      {"MaxPool", pool, LayoutPolicy::follow},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace onnxrun
