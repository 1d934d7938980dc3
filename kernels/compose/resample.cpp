#include "kernels/compose/resample.h"

#include <algorithm>
#include <cmath>

#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/indices.h"
#include "kernels/core/threads.h"
#include "kernels/simd/product.h"

namespace onnxrun {
namespace {

using simd::Blend;

/// Takes the sampled axes from the outermost in. Each position on one is blended to a slice, which
/// the next axis reads while it is cached, so that no whole tensor lies between two axes.
/// A copy moves elements of any type, and has float for T.
template <class T>
class Resampler {
 public:
  /// `x` and `y` are dense and row-major, and the samplings are in the order of their axes.
  Resampler(Routine& routine, Blend blend, const Operand& x,
            const std::vector<AxisSampling>& samplings, const Operand& y)
      : blend_(blend),
        x_(x.place),
        y_(y.place),
        x_width_(static_cast<int64_t>(size_of(x.type))),
        width_(static_cast<int64_t>(size_of(y.type))) {
    int64_t cost = 0;
    for (size_t next = 0; const AxisSampling& sampling : samplings) {
      const size_t axis = sampling.axis;
      Stage& stage = stages_.emplace_back(
          Stage{sampling, x.size(std::exchange(next, axis + 1), axis), x.shape[axis], y.shape[axis],
                x.size(axis + 1), y.size(axis + 1)});
      cost += y.size(0, axis + 1) * stage.x_run * (1 + (sampling.taps / 4));
      const bool is_last = &sampling == &samplings.back();
      const bool reads_bytes = stages_.size() == 1 && x_width_ != width_;
      if (is_last && !reads_bytes && suits_elements(stage)) {
        list_elements(stage);
      } else if (blend != Blend::copy) {
        stage.weights.assign(sampling.weights(), sampling.weights() + (stage.after * stage.taps()));
      }
    }
    threads_ = std::clamp<int64_t>(cost / elements_per_thread / 2, 1, thread_count());
    threads_ = std::min(threads_, stages_[0].outer * stages_[0].after);
    for (size_t i = 0; blend != Blend::copy && i + 1 < stages_.size(); ++i) {
      // Whole cache lines, so that threads share none.
      stages_[i].slices = routine.temporary(y.type, {threads_, round_up(stages_[i].x_run, 16)});
    }
  }

  void operator()(const Call& call) const {
    const Stage& top = stages_[0];
    const int64_t positions = top.outer * top.after;
    const int64_t tasks = std::min(positions, threads_ == 1 ? 1 : 4 * threads_);
    parallel_tasks(tasks, threads_, [&](int64_t task, Worker worker) {
      const int64_t end = positions * (task + 1) / tasks;
      for (int64_t i = positions * task / tasks, count = 0; i < end; i += count) {
        const int64_t first = i % top.after;
        count = std::min(top.after - first, end - i);
        sample(call, worker, 0, call.at(x_) + (i / top.after * top.before * top.x_run * x_width_),
               first, first + count, call.at(y_) + (i * top.y_run * width_));
      }
    });
  }

 private:
  /// One axis, which turns [outer, before, x_run] into [outer, after, y_run].
  struct Stage {
    int64_t taps() const { return std::max<int64_t>(sampling.taps, 1); }
    int64_t table_stride() const { return (after * x_run) + simd::spare_entries; }

    AxisSampling sampling;
    int64_t outer;  ///< Of the axes since the stage before.
    int64_t before;
    int64_t after;
    int64_t x_run;
    int64_t y_run;
    /// Empty unless the stage has `simd::ElementTaps`, whose weights it then has too.
    std::vector<int32_t> elements;
    std::vector<T> weights;
    Operand slices;  ///< One for each worker.
  };

  /// A table of elements must be small, or not much larger than that of the runs.
  bool suits_elements(const Stage& stage) const {
    constexpr int64_t most_entries = 1 << 20;
    return width_ == sizeof(T) && 2 * stage.x_run <= simd::registers().lanes &&
           stage.before * stage.x_run <= INT32_MAX &&
           ((stage.x_run == 1 && stage.after >= simd::spare_entries) ||
            stage.table_stride() * stage.taps() <= most_entries);
  }

  void list_elements(Stage& stage) const {
    stage.elements.resize(stage.taps() * stage.table_stride());
    stage.weights.resize(blend_ == Blend::copy ? 0 : stage.elements.size());
    for (int64_t tap = 0; tap < stage.taps(); ++tap) {
      int64_t entry = tap * stage.table_stride();
      for (int64_t i = tap; i < stage.after * stage.taps(); i += stage.taps()) {
        for (int64_t c = 0; c < stage.x_run; ++c, ++entry) {
          stage.elements[entry] = (stage.sampling.sources()[i] * stage.x_run) + c;
          if (blend_ != Blend::copy) stage.weights[entry] = stage.sampling.weights()[i];
        }
      }
      std::fill_n(&stage.elements[entry], simd::spare_entries, stage.elements[entry - 1]);
    }
  }

  /// Writes the positions [first, last) of a stage from `y` on, with all stages below it applied.
  void sample(const Call& call, Worker worker, size_t level, const std::byte* x, int64_t first,
              int64_t last, std::byte* y) const {
    const Stage& stage = stages_[level];
    if (level + 1 == stages_.size()) return apply(stage, x, first, last, y);
    const Stage& next = stages_[level + 1];
    const int64_t* sources = stage.sampling.sources();
    const int64_t bytes = stage.y_run * width_;
    for (int64_t i = first; i < last; ++i, y += bytes) {
      const std::byte* slice = nullptr;
      if (blend_ != Blend::copy) {
        std::byte* own = call.at(stage.slices.place) + (worker * stage.slices.strides[0] * width_);
        apply(stage, x, i, i + 1, own);
        slice = own;
      } else if (i > first && sources[i] == sources[i - 1]) {
        std::copy_n(y - bytes, bytes, y);
        continue;
      } else {
        slice = x + (sources[i] * stage.x_run * width_);
      }
      for (int64_t part = 0; part < next.outer; ++part) {
        sample(call, worker, level + 1, slice + (part * next.before * next.x_run * width_), 0,
               next.after, y + (part * next.after * next.y_run * width_));
      }
    }
  }

  /// Likewise for that stage alone.
  void apply(const Stage& stage, const std::byte* x, int64_t first, int64_t last,
             std::byte* y) const {
    const auto* from = reinterpret_cast<const T*>(x);
    auto* to = reinterpret_cast<T*>(y);
    const int64_t run = stage.x_run;
    if (!stage.elements.empty()) {
      return simd::blend_elements<T>(
          {blend_, stage.taps(), stage.table_stride(), run, stage.before * run,
           stage.elements.data(), stage.weights.data()},
          from, first * run, last * run, to);
    }
    const int64_t* sources = stage.sampling.sources();
    if (blend_ == Blend::copy)
      return copy_rows(x, {sources + first, sources + last}, run * width_, y);
    const simd::RunTaps<T> table{blend_, stage.taps(), run, sources, stage.weights.data()};
    if constexpr (std::is_same_v<T, double>) {
      if (&stage == stages_.data() && x_width_ == 1)
        return simd::blend_runs(table, reinterpret_cast<const uint8_t*>(x), first, last, to);
    }
    simd::blend_runs(table, from, first, last, to);
  }

  Blend blend_;
  Place x_;
  Place y_;
  int64_t x_width_;  ///< It differs from the width of `y` only if `x` is uint8.
  int64_t width_;
  int64_t threads_;
  std::vector<Stage> stages_;
};

/// Cubic weights overshoot, and a bright pixel must not wrap around to a dark one.
Formula saturation(DType type) {
  const float span = std::ldexp(1.0F, traits(type).bits - (is_signed(type) ? 1 : 0));
  return {{Unary::Kind::round},
          {Unary::Kind::clip, is_signed(type) ? -span : 0, std::nextafter(span, 0.0F)}};
}

}  // namespace

AxisSampling::AxisSampling(size_t along, int64_t positions, int64_t taps_of_each)
    : axis(along),
      taps(taps_of_each),
      entries_(element_count({positions, std::max<int64_t>(taps, 1)})),
      // NOLINTNEXTLINE(modernize-avoid-c-arrays)
      tables_(new std::byte[entries_ * (sizeof(int64_t) + (taps > 0 ? sizeof(double) : 0))]) {}

void add_resampling(Routine& routine, std::string_view implementation, Blend blend,
                    const Operand& x, std::vector<AxisSampling> samplings, const Operand& y) {
  if (samplings.empty()) return routine.copy(x, y);
  const Layout layout = y.layout();
  for (AxisSampling& sampling : samplings)
    sampling.axis = std::ranges::find(layout, sampling.axis) - layout.begin();
  std::ranges::sort(samplings, {}, &AxisSampling::axis);

  DType type = x.type;
  if (blend != Blend::copy) type = is_floating(type) ? compute_type(type) : DType::float64;
  const bool has_long_runs = x.permuted(layout).size(samplings[0].axis + 1) >= 8;
  const Operand source =
      routine.read_as(x, x.type == DType::uint8 && has_long_runs ? x.type : type, layout);
  const auto produce = [&](const Operand& result) {
    visit_real_type(blend == Blend::copy ? DType::float32 : type, [&]<class T>(T) {
      routine.add(implementation, Resampler<T>(routine, blend, source.permuted(layout), samplings,
                                               result.permuted(layout)));
    });
  };
  if (blend == Blend::copy || !is_integer(y.type))
    return routine.write_as(y, type, layout, produce);
  const Operand exact = routine.temporary(type, y.shape, layout);
  produce(exact);
  add_formula(routine, saturation(y.type), exact, y);
}

}  // namespace onnxrun
