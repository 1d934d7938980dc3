// Convolution with one filter for each channel, of channels-last float32.
#pragma once

#include "kernels/native/convolution.h"

namespace onnxrun {

/// Its weights have a run of channels for each tap.
class DepthwiseWindows {
 public:
  /// The pixels of `y` need not be dense, unless the epilogue has more than a bias. With more than
  /// `most_masked_taps`, `x` must be in memory already.
  DepthwiseWindows(Routine& routine, Window window, Operand x, Operand y, const Place& weights,
                   Epilogue epilogue);

  /// The positions [begin, end). `x` may hold only what those read, from its element `origin` on.
  void convolve(const Call& call, const float* x, int64_t origin, int64_t begin, int64_t end) const;

  /// One of so many shares of all positions, which has whole rows if there are enough.
  void convolve_share(const Call& call, int64_t share, int64_t shares) const;
  int64_t cost() const { return y_.size() * (1 + (taps_ / 4)); }

 private:
  void slide(const Call& call, const float* x, int64_t origin, int64_t begin, int64_t end) const;

  struct Axis {
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t pad;
  };

  int64_t taps_;
  std::vector<Axis> axes_;
  /// Unless it slides.
  std::optional<WindowIterator> windows_;
  Operand x_;
  Operand y_;
  Place weights_;
  Place zeros_;
  Epilogue epilogue_;
};

/// Each thread takes the same share of all the parts, which for the phases of a ConvTranspose is
/// the same memory.
void add_depthwise(Routine& routine, std::string_view implementation,
                   std::vector<DepthwiseWindows> parts);

}  // namespace onnxrun
