// Blends overlapping tiles of scores into one result. The tiles' edges cut the result into cells,
// and a cell holds memory only from its first tile to its last.
#pragma once

#include <onnxrun/tensor.h>

#include <functional>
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
  /// What a tile shares with the one before, where -1 is the last. Only that may share more.
  int64_t overlap(int64_t index) const;
};

/// Calls `visit` with each tile's index. The first axis in `order` changes slowest, but its last
/// two tiles come in pairs: they may overlap almost wholly, and all that would wait across the
/// scan.
void for_each_tile(const Shape& counts, std::span<const size_t> order,
                   const std::function<void(const Shape&)>& visit);

class Mosaic {
 public:
  /// A tile's shape is `leading` and then its size along the `axes`. With `takes_argmax`, the
  /// result has the best position along axis 1 of that.
  Mosaic(const Shape& leading, std::vector<TiledAxis> axes, bool takes_argmax);

  /// A bound, if the tiles come as `for_each_tile` has them.
  double held_bytes(std::span<const size_t> order) const;

  /// Takes each tile once, after those before it along each axis, and writes what is finished.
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
