#include "kernels/compose/mosaic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <utility>

#include "graph/core/index.h"
#include "graph/core/memory.h"
#include "kernels/core/convert.h"
#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

/// Cells of this many floats stay cached, and the allocator recycles them without a page fault.
constexpr int64_t cell_floats = 1 << 16;
/// As in MONAI. A tile's corners would else weigh too little to divide by.
constexpr float least_weight = 1e-3F;

}  // namespace

int64_t TiledAxis::overlap(int64_t index) const {
  if (starts.size() < 2) return 0;
  const auto start = index < 0 ? starts.end() + index : starts.begin() + index;
  return start[-1] + tile() - start[0];
}

void for_each_tile(const Shape& counts, std::span<const size_t> order,
                   const std::function<void(const Shape&)>& visit) {
  Shape steps;
  for (const size_t axis : order) steps.push_back(counts[axis]);
  steps[0] = std::max<int64_t>(steps[0] - 1, 1);
  Shape step(order.size());
  Shape index(order.size());
  do {
    for (size_t i = 0; i < order.size(); ++i) index[order[i]] = step[i];
    visit(index);
    if (++index[order[0]] == counts[order[0]] - 1) visit(index);
  } while (next_index(step, steps));
}

/// A rectangle along the last two axes.
struct Mosaic::Cell {
  int64_t number = 0;
  int64_t rows = 1;
  int64_t columns = 1;
  /// Where it begins in one channel of the tile, and of the result.
  int64_t source = 0;
  int64_t target = 0;
  /// The weight of the outer axes, and those of its rows and its columns.
  float weight = 1;
  const float* row_weights = nullptr;
  const float* column_weights = nullptr;
  bool is_first = true;
  bool is_last = true;
  float* sums = nullptr;
};

/// One thread's work on the cells of a tile.
class Mosaic::Blender {
 public:
  Blender(const Mosaic& mosaic, const float* scores, Tensor& result)
      : mosaic_(mosaic), scores_(scores), result_(result) {
    for (const TiledAxis& axis : mosaic.axes_) {
      tile_size_ *= axis.tile();
      result_size_ *= axis.end - axis.begin;
    }
  }

  void blend(const Cell& cell) {
    const int64_t size = cell.rows * cell.columns;
    for (auto* each : {&weights_, &totals_, &values_, &best_}) each->resize(size);
    for (int64_t row = 0; row < cell.rows; ++row) {
      const float outer = cell.weight * cell.row_weights[row];
      std::transform(cell.column_weights, cell.column_weights + cell.columns,
                     &weights_[row * cell.columns],
                     [outer](float weight) { return std::max(outer * weight, least_weight); });
    }
    float* const totals = cell.is_last ? totals_.data() : cell.sums + (mosaic_.channels_ * size);
    for (int64_t i = 0; i < size; ++i)
      totals[i] = weights_[i] + (cell.is_first ? 0 : cell.sums[(mosaic_.channels_ * size) + i]);

    if (cell.is_last && mosaic_.takes_argmax_) return write_labels(cell);
    for (int64_t channel = 0; channel < mosaic_.channels_; ++channel) {
      accumulate(cell, channel, cell.is_last ? values_.data() : cell.sums + (channel * size));
      if (!cell.is_last) continue;
      std::ranges::transform(values_, totals_, values_.begin(), std::divides{});
      write(cell, channel, values_);
    }
  }

 private:
  /// `to` gets the cell's sums with this tile's scores added.
  void accumulate(const Cell& cell, int64_t channel, float* to) const {
    const float* scores = scores_ + (channel * tile_size_) + cell.source;
    const int64_t columns = cell.columns;
    for (int64_t at = 0; at < cell.rows * columns;
         at += columns, scores += mosaic_.axes_.back().tile()) {
      const float* weights = &weights_[at];
      if (cell.is_first) {
        std::transform(scores, scores + columns, weights, to + at, std::multiplies{});
        continue;
      }
      const float* sums = cell.sums + (channel * cell.rows * columns) + at;
      for (int64_t i = 0; i < columns; ++i) to[at + i] = sums[i] + (scores[i] * weights[i]);
    }
  }

  /// The totals are positive, so the best sum is the best score. As in NumPy, a NaN beats all.
  void write_labels(const Cell& cell) {
    const int64_t stride = mosaic_.class_stride_;
    for (int64_t plane = 0; plane < mosaic_.channels_ / mosaic_.classes_; ++plane) {
      const int64_t first = (plane / stride * mosaic_.classes_ * stride) + (plane % stride);
      accumulate(cell, first, best_.data());
      labels_.assign(best_.size(), 0);
      for (int32_t label = 1; label < mosaic_.classes_; ++label) {
        accumulate(cell, first + (label * stride), values_.data());
        keep_better(values_.data(), label, best_.data(), labels_.data(), std::ssize(best_));
      }
      write(cell, plane, labels_);
    }
  }

  static void keep_better(const float* values, int32_t label, float* best, int32_t* labels,
                          int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      // Masks in place of branches, so that the compiler can use vectors.
      const int32_t wins = -static_cast<int32_t>(!(values[i] <= best[i])) &
                           -static_cast<int32_t>(!std::isnan(best[i]));
      labels[i] ^= (labels[i] ^ label) & wins;
      const auto bits = std::bit_cast<int32_t>(best[i]);
      best[i] = std::bit_cast<float>(bits ^ ((bits ^ std::bit_cast<int32_t>(values[i])) & wins));
    }
  }

  template <class T>
  void write(const Cell& cell, int64_t channel, const std::vector<T>& values) const {
    const Converter convert = converter(dtype_of<T>, result_.type());
    const size_t bytes = size_of(result_.type());
    const int64_t width = mosaic_.axes_.back().end - mosaic_.axes_.back().begin;
    auto* to = static_cast<std::byte*>(result_.mutable_data()) +
               (((channel * result_size_) + cell.target) * bytes);
    for (int64_t row = 0; row < cell.rows; ++row, to += width * bytes)
      convert(reinterpret_cast<const std::byte*>(&values[row * cell.columns]), 1, to, 1,
              cell.columns);
  }

  const Mosaic& mosaic_;
  const float* scores_;
  Tensor& result_;
  /// Of one channel.
  int64_t tile_size_ = 1;
  int64_t result_size_ = 1;
  std::vector<float> weights_;
  std::vector<float> totals_;
  std::vector<float> values_;
  std::vector<float> best_;
  std::vector<int32_t> labels_;
};

Mosaic::Mosaic(const Shape& leading, std::vector<TiledAxis> axes, bool takes_argmax)
    : axes_(std::move(axes)),
      channels_(element_count(leading)),
      classes_(takes_argmax ? leading[1] : 1),
      class_stride_(takes_argmax ? element_count({leading.begin() + 2, leading.end()}) : 1),
      takes_argmax_(takes_argmax),
      intervals_(axes_.size()) {
  int64_t room = std::max<int64_t>(cell_floats / (channels_ + 1), 64);
  for (size_t i = axes_.size(); i-- > 0;) {
    const TiledAxis& axis = axes_[i];
    const int64_t longest = i + 2 < axes_.size() ? 1 : std::clamp<int64_t>(room, 1, axis.tile());
    room /= longest;
    for (int64_t at = axis.begin, first = 0, last = 0; at < axis.end;
         at += intervals_[i].back().length) {
      while (axis.starts[first] + axis.tile() <= at) ++first;
      while (last + 1 < std::ssize(axis.starts) && axis.starts[last + 1] <= at) ++last;
      const int64_t next = last + 1 < std::ssize(axis.starts) ? axis.starts[last + 1] : axis.end;
      const int64_t end =
          std::min({at + longest, axis.starts[first] + axis.tile(), next, axis.end});
      intervals_[i].push_back({at, end - at, first, last});
    }
  }
}

/// Along each axis there waits an overlap, which is as wide as a tile along the slower axes and
/// spans the faster ones. The cells of the tile itself come on top.
double Mosaic::held_bytes(std::span<const size_t> order) const {
  const TiledAxis& slowest = axes_[order[0]];
  double waiting = slowest.starts.size() > 2 ? static_cast<double>(slowest.overlap(1)) : 0;
  auto tile =
      static_cast<double>(std::min((2 * slowest.tile()) - slowest.overlap(-1), slowest.end));
  auto shared_by_pair = static_cast<double>(slowest.overlap(-1));
  for (const size_t i : order.subspan(1)) {
    const TiledAxis& axis = axes_[i];
    waiting = (waiting * static_cast<double>(axis.end - axis.begin)) +
              (tile * static_cast<double>(axis.overlap(-1)));
    tile *= static_cast<double>(axis.tile());
    shared_by_pair *= static_cast<double>(axis.tile());
  }
  waiting += shared_by_pair;
  return (waiting + std::min(waiting, tile)) * static_cast<double>(channels_ + 1) * sizeof(float);
}

std::vector<Mosaic::Cell> Mosaic::cells_of(std::span<const int64_t> tile) const {
  static constexpr float whole = 1;
  std::vector<Cell> cells = {{.row_weights = &whole, .column_weights = &whole}};
  for (size_t i = 0; i < axes_.size(); ++i) {
    const TiledAxis& axis = axes_[i];
    const std::vector<Interval>& all = intervals_[i];
    const auto first = std::ranges::lower_bound(all, tile[i], {}, &Interval::last_tile);
    const auto last = std::ranges::upper_bound(all, tile[i], {}, &Interval::first_tile);
    // Each axis in turn is the columns, and pushes the others outwards.
    for (const Cell& outer : std::exchange(cells, {})) {
      for (auto interval = first; interval < last; ++interval) {
        const int64_t within = interval->begin - axis.starts[tile[i]];
        cells.push_back({(outer.number * std::ssize(all)) + (interval - all.begin()), outer.columns,
                         interval->length, (outer.source * axis.tile()) + within,
                         (outer.target * (axis.end - axis.begin)) + interval->begin - axis.begin,
                         outer.weight * *outer.row_weights, outer.column_weights,
                         &axis.weights[within], outer.is_first && interval->first_tile == tile[i],
                         outer.is_last && interval->last_tile == tile[i]});
      }
    }
  }
  return cells;
}

void Mosaic::add(std::span<const int64_t> tile, const float* scores, Tensor& result) {
  if (result.size() == 0) return;
  std::vector<Cell> cells = cells_of(tile);
  for (Cell& cell : cells) {
    if (cell.is_first && cell.is_last) continue;
    std::shared_ptr<std::byte>& sums = sums_[cell.number];
    if (cell.is_first) sums = allocate((channels_ + 1) * cell.rows * cell.columns * sizeof(float));
    cell.sums = reinterpret_cast<float*>(sums.get());
  }
  const int64_t cost = cells.empty() ? 0 : channels_ * cells[0].rows * cells[0].columns;
  parallel_for(std::ssize(cells), cost, [&](int64_t begin, int64_t end) {
    Blender blender(*this, scores, result);
    for (int64_t i = begin; i < end; ++i) blender.blend(cells[i]);
  });
  for (const Cell& cell : cells) {
    if (cell.is_last) sums_.erase(cell.number);
  }
}

}  // namespace onnxrun
