// The two halves of an instance, group or batch normalisation: taking the moments of each channel,
// and applying them. Both work on runs of pixels, so a neighbouring kernel can do them in passing.
#pragma once

#include "kernels/core/contexts.h"
#include "kernels/simd/channels.h"

namespace onnxrun {

/// A dense tensor as [images, pixels, channels]. Each plane of a row-major one is an image.
struct Pixels {
  explicit Pixels(const Operand& tensor);

  int64_t channels;
  int64_t images;
  /// In elements: an image, and the periods of simd/channels.h.
  int64_t image_size;
  int64_t period;

  /// Whole periods, which fit the first-level cache unless one alone does not.
  int64_t chunk() const { return std::max<int64_t>(4096 / period, 1) * period; }
};

/// Gathers moments in parts, of which each image has as many. A part belongs to one task.
class MomentSums {
 public:
  MomentSums(Routine& routine, const Pixels& pixels, int64_t parts_per_image);

  void clear(const Call& call, int64_t part) const;
  void add(const Call& call, int64_t part, const float* x, int64_t count) const;
  /// Gives the means and then the variances, as [2, N * C].
  void merge(const Call& call, float* moments) const;

 private:
  Pixels pixels_;
  int64_t parts_per_image_;
  Place parts_;
};

/// In a pass of its own. `moments` is float32 of [2, N * C].
void add_moments(Routine& routine, const Operand& x, const Place& moments);

struct ChannelNorm {
  /// Float32 of [2, N * C].
  Place moments;
  /// With an entry for each channel, or for each group.
  Operand scale;
  Operand shift;
  int64_t groups;
  float epsilon;
  std::span<const PostOp> post_ops;

  /// Of a node that has the inputs "scale" and "shift" at those places, and perhaps "moments".
  static ChannelNorm of(const BindContext& node, Routine& routine, const Operand& x, size_t scale);
};

class Normalizer {
 public:
  /// `x` and the residuals of `node` are dense in `layout`.
  Normalizer(const BindContext& node, Routine& routine, const Operand& x, const Layout& layout,
             const ChannelNorm& norm);

  /// Normalises whole pixels of one image, from `offset` on, and applies the post-ops.
  void operator()(const Call& call, int64_t offset, int64_t count, float* y) const;

 private:
  Pixels pixels_;
  Place x_;
  Place tables_;
  simd::Rectifier rectifier_;
  std::vector<std::pair<Unary, std::optional<Place>>> post_ops_;
};

/// In a pass of its own. `y` may be the memory of `x` or of a residual.
void add_channel_norm(const BindContext& node, Routine& routine, const Operand& x,
                      const Layout& layout, const ChannelNorm& norm, const Place& y);

}  // namespace onnxrun
