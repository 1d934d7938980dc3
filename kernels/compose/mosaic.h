// Blends overlapping tiles of scores into one result. The tiles' edges cut the result into cells,
// and a cell holds memory only from its first tile to its last.
#pragma once

#include <onnxrun/tensor.h>

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

namespace onnxrun {

struct TiledAxis {
  /// Of the tiles, in order.
  Shape starts;
  /// One for each position in a tile.
  std::vector<float> weights;
  /// What the result keeps of the tiles' span.
  int64_t begin;
  int64_t end;

  int64_t tile() const { return std::ssize(weights); }
  /// The most that one tile shares with the next.
  int64_t overlap() const;
};

class Mosaic {
 public:
  /// A tile's shape is `leading` and then its size along the `axes`. With `takes_argmax`, the
  /// result has the best position along axis 1 of that.
  Mosaic(const Shape& leading, std::vector<TiledAxis> axes, bool takes_argmax);

  /// A bound, if the tiles come with the first axis in `order` changing slowest.
  double held_bytes(std::span<const size_t> order) const;

  /// Takes each tile once, in the order of some nested loops, and writes the parts that are
  /// finished.
  void add(std::span<const int64_t> tile, const float* scores, Tensor& result);

 private:
  /// A stretch of an axis that the same tiles cover.
  struct Interval {
    int64_t begin;
    int64_t length;
    int64_t first_tile;
    int64_t last_tile;
  };
  struct Cell;
  class Blender;

  std::vector<Cell> cells_of(std::span<const int64_t> tile) const;

  std::vector<TiledAxis> axes_;
  int64_t channels_;
  /// Of the axis that the argmax reduces, and of the channels inside it.
  int64_t classes_;
  int64_t class_stride_;
  bool takes_argmax_;
  std::vector<std::vector<Interval>> intervals_;
  /// By the cell's number: the weighted sums of each channel, and then the sums of the weights.
  std::unordered_map<int64_t, std::shared_ptr<std::byte>> sums_;
};

}  // namespace onnxrun
