#include "kernels/native/byte_normalization.h"

#include <algorithm>
#include <cmath>

#include "graph/core/rounding.h"
#include "graph/core/types.h"
#include "kernels/core/threads.h"
#include "kernels/simd/integers.h"

namespace onnxrun {
namespace {

/// Works on blocks of pixels of channels-last images. Its sums are exact.
class ByteNormalizer {
 public:
  ByteNormalizer(Routine& routine, ByteNormalization normalization)
      : of_(std::move(normalization)),
        images_(of_.x.shape[0]),
        channels_(of_.x.shape[1]),
        pixels_(of_.x.size(2)),
        block_pixels_(std::max(block_bytes / channels_, least_block_pixels)),
        blocks_(divide_up(pixels_, block_pixels_)),
        sums_(routine.temporary(DType::int32, {images_, blocks_, 2, channels_}).place),
        terms_(routine.temporary(DType::float32, {images_, 3, channels_}).place) {}

  void operator()(const Call& call) const {
    for_each_block(call, [&](const simd::ByteMatrix& x, int64_t block, int64_t) {
      int32_t* sums = call.at<int32_t>(sums_) + (2 * block * channels_);
      simd::sum_byte_columns(x, sums, sums + channels_);
    });
    for (int64_t i = 0; i < images_ * channels_; ++i) set_terms(call, i / channels_, i % channels_);
    const simd::ByteFormat format{
        1, read_element<int32_t>(of_.y.type, call.at(of_.y_zero_point.place), 0),
        of_.y.type == DType::int8};
    for_each_block(call, [&](const simd::ByteMatrix& x, int64_t block, int64_t offset) {
      const float* terms = call.at<float>(terms_) + (3 * (block / blocks_) * channels_);
      simd::normalize_byte_columns(x, terms, terms + channels_, terms + (2 * channels_), format,
                                   call.at<uint8_t>(of_.y.place) + offset);
    });
  }

 private:
  /// A block stays in the first-level cache while vectors go down its columns.
  static constexpr int64_t block_bytes = 16384;
  static constexpr int64_t least_block_pixels = 64;
  static_assert(block_bytes <= simd::ByteMatrix::most_rows);

  template <class Body>
  void for_each_block(const Call& call, const Body& body) const {
    parallel_for(
        images_ * blocks_, std::min(block_pixels_, pixels_) * channels_,
        [&](int64_t begin, int64_t end) {
          for (int64_t block = begin; block < end; ++block) {
            const int64_t first = block % blocks_ * block_pixels_;
            const int64_t offset = ((block / blocks_ * pixels_) + first) * channels_;
            body({call.at<uint8_t>(of_.x.place) + offset, std::min(block_pixels_, pixels_ - first),
                  channels_, of_.x.type == DType::int8},
                 block, offset);
          }
        });
  }

  /// Sets a channel's mean, factor and shift.
  void set_terms(const Call& call, int64_t image, int64_t channel) const {
    const int32_t* sums = call.at<int32_t>(sums_) + (2 * image * blocks_ * channels_) + channel;
    double sum = 0;
    double squares = 0;
    for (int64_t block = 0; block < blocks_; ++block) {
      sum += sums[2 * block * channels_];
      squares += sums[((2 * block) + 1) * channels_];
    }
    const double mean = sum / static_cast<double>(pixels_);
    const double variance = std::max((squares / static_cast<double>(pixels_)) - (mean * mean), 0.0);
    const double x_scale = *call.at<float>(of_.x_scale.place);
    const double y_scale = *call.at<float>(of_.y_scale.place);
    const double factor = x_scale * call.at<float>(of_.factors.place)[channel] /
                          std::sqrt((variance * x_scale * x_scale) + of_.epsilon) / y_scale;
    // A whole number is subtracted exactly, and the rest of the mean goes into the shift.
    const double whole = std::round(mean);
    const double shift = call.at<float>(of_.shifts.place)[channel] / y_scale;
    float* terms = call.at<float>(terms_) + (3 * image * channels_) + channel;
    terms[0] = static_cast<float>(whole);
    terms[channels_] = static_cast<float>(factor);
    terms[2 * channels_] = static_cast<float>(shift - ((mean - whole) * factor));
  }

  ByteNormalization of_;
  int64_t images_;
  int64_t channels_;
  int64_t pixels_;
  int64_t block_pixels_;
  int64_t blocks_;
  Place sums_;
  Place terms_;
};

}  // namespace

void add_byte_normalization(Routine& routine, ByteNormalization normalization) {
  const Operand y = normalization.y;
  const Layout layout = channels_last(y.rank());
  normalization.x = routine.read_as(normalization.x, normalization.x.type, layout);
  routine.write_as(y, y.type, layout, [&](const Operand& result) {
    normalization.y = result;
    routine.add("simd", ByteNormalizer(routine, normalization));
  });
}

}  // namespace onnxrun
