#include "kernels/native/channel_norm.h"

#include <numeric>

#include "graph/core/rounding.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"
#include "kernels/simd/product.h"
#include "kernels/simd/simd.h"

namespace onnxrun {
namespace {

/// Pools the moments of several samples. It works about the first mean, so that a large one cancels
/// nothing.
class MomentPool {
 public:
  void add(double count, double mean, double squares) {
    if (count == 0) return;
    if (count_ == 0) origin_ = mean;
    count_ += count;
    shifts_ += count * (mean - origin_);
    squares_ += squares + (count * (mean - origin_) * (mean - origin_));
  }

  double mean() const { return origin_ + (shifts_ / count_); }
  double variance() const { return (squares_ - (shifts_ * shifts_ / count_)) / count_; }

 private:
  double origin_ = 0;
  double count_ = 0;
  double shifts_ = 0;
  double squares_ = 0;
};

/// The work on a tensor, in parts of a few chunks that lie within one image.
struct PixelParts {
  explicit PixelParts(const Pixels& all)
      : pixels(all),
        size(pixels.chunk() * std::clamp<int64_t>(pixels.image_size / pixels.chunk() / 64, 1, 64)),
        per_image(divide_up(pixels.image_size, size)),
        threads(std::clamp<int64_t>(pixels.images * pixels.image_size / elements_per_thread, 1,
                                    thread_count())) {}

  /// Calls `body(part, offset, count, worker)`.
  template <class Body>
  void for_each(const Body& body) const {
    const int64_t count = pixels.images * per_image;
    const int64_t tasks = std::min(count, 16 * threads);
    parallel_tasks(tasks, threads, [&](int64_t task, Worker worker) {
      for (int64_t part = count * task / tasks; part < count * (task + 1) / tasks; ++part) {
        const int64_t first = part % per_image * size;
        body(part, (part / per_image * pixels.image_size) + first,
             std::min(size, pixels.image_size - first), worker);
      }
    });
  }

  Pixels pixels;
  int64_t size;
  int64_t per_image;
  int64_t threads;
};

/// For each image, the table that simd::normalize_channels takes.
Place add_tables(Routine& routine, const Operand& x, const Pixels& pixels,
                 const ChannelNorm& norm) {
  const int64_t channels = x.shape[1];
  const int64_t members = channels / norm.groups;
  const auto per_channel = [&](const Operand& given) {
    const Operand grouped = given.split(0, given.size() / norm.groups);
    return routine.read_as(grouped.broadcast_to({norm.groups, members}), DType::float32).place;
  };
  const Place tables = routine.temporary(DType::float32, {pixels.images, 3, pixels.period}).place;
  routine.add("simd", [=, scale = per_channel(norm.scale), shift = per_channel(norm.shift),
                       all = x.shape[0] * channels](const Call& call) {
    const float* means = call.at<float>(norm.moments);
    for (int64_t first = 0; first < all; first += members) {
      MomentPool group;
      for (int64_t i = first; i < first + members; ++i) group.add(1, means[i], means[all + i]);
      const auto mean = static_cast<float>(group.mean());
      const float deviation = std::sqrt(static_cast<float>(group.variance()) + norm.epsilon);
      for (int64_t i = first; i < first + members; ++i) {
        float* table = call.at<float>(tables) + (i / pixels.channels * 3 * pixels.period);
        const float factor = call.at<float>(scale)[i % channels] / deviation;
        for (int64_t at = i % pixels.channels; at < pixels.period; at += pixels.channels) {
          table[at] = mean;
          table[pixels.period + at] = factor;
          table[(2 * pixels.period) + at] = call.at<float>(shift)[i % channels];
        }
      }
    }
  });
  return tables;
}

}  // namespace

Pixels::Pixels(const Operand& tensor)
    : channels(tensor.has_layout(channels_last(tensor.rank())) ? tensor.shape[1] : 1),
      images(tensor.size(0, 2) / channels),
      image_size(tensor.size(2) * channels),
      period(channels < 64 ? std::lcm(channels, simd::registers().lanes) : channels) {}

MomentSums::MomentSums(Routine& routine, const Pixels& pixels, int64_t parts_per_image)
    : pixels_(pixels),
      parts_per_image_(parts_per_image),
      parts_(routine.temporary(DType::float32, {pixels.images, parts_per_image, 3, pixels.period})
                 .place) {}

void MomentSums::clear(const Call& call, int64_t part) const {
  std::fill_n(call.at<float>(parts_) + (part * 3 * pixels_.period), 3 * pixels_.period, 0);
}

void MomentSums::add(const Call& call, int64_t part, const float* x, int64_t count) const {
  for (int64_t done = 0, chunk = pixels_.chunk(); done < count; done += chunk)
    simd::accumulate_moments(x + done, std::min(chunk, count - done), pixels_.period,
                             call.at<float>(parts_) + (part * 3 * pixels_.period));
}

void MomentSums::merge(const Call& call, float* moments) const {
  const auto [channels, images, image_size, period] = pixels_;
  parallel_for(images * channels, 8 * parts_per_image_ * period / channels,
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   MomentPool pool;
                   const float* part =
                       call.at<float>(parts_) + (i / channels * parts_per_image_ * 3 * period);
                   for (int64_t left = parts_per_image_; left > 0; --left, part += 3 * period) {
                     for (int64_t at = i % channels; at < period; at += channels)
                       pool.add(part[at], part[period + at], part[(2 * period) + at]);
                   }
                   moments[i] = static_cast<float>(pool.mean());
                   moments[(images * channels) + i] = static_cast<float>(pool.variance());
                 }
               });
}

void add_moments(Routine& routine, const Operand& x, const Place& moments) {
  const PixelParts parts{Pixels(x)};
  routine.add("moments", [=, sums = MomentSums(routine, parts.pixels, parts.per_image),
                          from = x.place](const Call& call) {
    parts.for_each([&](int64_t part, int64_t offset, int64_t count, Worker) {
      sums.clear(call, part);
      sums.add(call, part, call.at<float>(from) + offset, count);
    });
    sums.merge(call, call.at<float>(moments));
  });
}

ChannelNorm ChannelNorm::of(const BindContext& node, Routine& routine, const Operand& x,
                            size_t scale) {
  const Attributes& given = node.attributes();
  const size_t input = node.node().schema->input_named("moments").value_or(SIZE_MAX);
  const Operand moments = node.has_input(input)
                              ? routine.read_as(node.in(input), DType::float32)
                              : routine.temporary(DType::float32, {2, x.size(0, 2)});
  if (!node.has_input(input)) add_moments(routine, x, moments.place);
  return {
      moments.place,         node.in(scale),
      node.in(scale + 1),    given.has("num_groups") ? given.positive("num_groups") : x.shape[1],
      given.real("epsilon"), onnxrun::post_ops(node.node())};
}

Normalizer::Normalizer(const BindContext& node, Routine& routine, const Operand& x,
                       const Layout& layout, const ChannelNorm& norm)
    : pixels_(x), x_(x.place), tables_(add_tables(routine, x, pixels_, norm)) {
  for (bool is_first = true; const auto& [function, residual] : norm.post_ops) {
    const bool may_rectify = std::exchange(is_first, false) && !residual;
    if (may_rectify && function.kind == Unary::Kind::relu) {
      rectifier_.low = 0;
    } else if (may_rectify && function.kind == Unary::Kind::leaky_relu) {
      rectifier_.slope = function.alpha;
    } else {
      post_ops_.emplace_back(function, std::nullopt);
      if (residual)
        post_ops_.back().second = routine.read_as(node.in(*residual), DType::float32, layout).place;
    }
  }
}

void Normalizer::operator()(const Call& call, int64_t offset, int64_t count, float* y) const {
  const float* table = call.at<float>(tables_) + (offset / pixels_.image_size * 3 * pixels_.period);
  for (int64_t length = 0; count > 0; count -= length, offset += length, y += length) {
    length = std::min(pixels_.chunk(), count);
    simd::normalize_channels(call.at<float>(x_) + offset, length, pixels_.period, table, rectifier_,
                             y);
    for (const auto& [function, residual] : post_ops_) {
      residual ? simd::binary(Binary::add, y, call.at<float>(*residual) + offset, y, length)
               : apply_unary(function, y, y, length);
    }
  }
}

void add_channel_norm(const BindContext& node, Routine& routine, const Operand& x,
                      const Layout& layout, const ChannelNorm& norm, const Place& y) {
  const PixelParts parts{Pixels(x)};
  const int64_t chunk = parts.pixels.chunk();
  // A residual must not be overwritten before it is read, so the result then waits in a buffer.
  const bool waits = std::ranges::any_of(
      norm.post_ops, [](const PostOp& each) { return each.residual.has_value(); });
  const Place buffers = routine.temporary(DType::float32, {waits ? parts.threads : 0, chunk}).place;
  routine.add("simd",
              [=, normalize = Normalizer(node, routine, x, layout, norm)](const Call& call) {
                parts.for_each([&](int64_t, int64_t offset, int64_t count, Worker worker) {
                  if (!waits) return normalize(call, offset, count, call.at<float>(y) + offset);
                  float* buffer = call.at<float>(buffers) + (worker * chunk);
                  for (const int64_t end = offset + count; offset < end; offset += chunk) {
                    normalize(call, offset, std::min(chunk, end - offset), buffer);
                    std::copy_n(buffer, std::min(chunk, end - offset), call.at<float>(y) + offset);
                  }
                });
              });
}

}  // namespace onnxrun
