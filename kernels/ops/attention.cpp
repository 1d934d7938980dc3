// softmax(scale * Q K + mask) V, a few rows at a time, so that the scores never leave the cache.
#include <algorithm>
#include <numeric>

#include "kernels/ops/families.h"
#include "kernels/simd/simd.h"
#include "kernels/threads.h"
#include "kernels/tuned/product.h"

namespace onnxrun {
namespace {

constexpr int64_t block_rows = 24;

/// The operand as a matrix of that size for each index of `batch`.
Operand as_matrices(const Operand& operand, Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return operand.broadcast_to(batch);
}

class Attention {
 public:
  Attention(const Site& site, Routine& routine, Operand y)
      : y_(std::move(y)),
        batch_rank_(y_.rank() - 2),
        rows_(y_.shape[batch_rank_]),
        scale_(site.attributes().real("scale", 1)),
        zeroes_nan_(site.attributes().flag("zeroes_nan")),
        keys_(1, site.in(0).shape.back(), site.in(2).shape[batch_rank_]),
        values_(1, keys_.columns, y_.shape.back()),
        score_stride_(round_up(keys_.columns, 16)) {
    const Shape batch(y_.shape.begin(), y_.shape.end() - 2);
    const auto with_dense_rows = [&](const Operand& operand, int64_t columns) {
      Shape shape = operand.rank() > 0 ? operand.shape : Shape{1};
      shape.back() = columns;
      const Operand full = operand.broadcast_to(shape);
      return as_matrices(full.strides.back() == 1 ? full : routine.read_as(full, DType::float32),
                         batch, rows_, columns);
    };
    q_ = with_dense_rows(site.in(0), keys_.depth);
    k_ = as_matrices(site.in(1), batch, keys_.depth, keys_.columns);
    v_ = as_matrices(site.in(2), batch, values_.depth, values_.columns);
    if (site.has_input(3)) mask_ = with_dense_rows(site.in(3), keys_.columns);

    routine.flops = 2.0 * static_cast<double>(y_.size(0, batch_rank_ + 1)) *
                    static_cast<double>(keys_.columns * (keys_.depth + values_.columns));
    parts_ = threads_worth(routine.flops);
    buffers_ = routine.temporary(DType::float32, {parts_, buffer_size()}).place;
  }

  void operator()(const Call& call) const {
    // Heads are split only where they are too few, since each part packs its keys and values.
    const int64_t heads = y_.size(0, batch_rank_);
    const int64_t splits =
        heads >= 4 * parts_ ? 1 : std::min(parts_ / std::gcd(parts_, heads), rows_);
    parallel_tasks(heads * splits, parts_, [&](int64_t task, Worker worker) {
      const int64_t first = rows_ * (task % splits) / splits;
      const int64_t count = (rows_ * ((task % splits) + 1) / splits) - first;
      attend(call, task / splits, first, count,
             call.at<float>(buffers_) + (worker * buffer_size()));
    });
  }

 private:
  int64_t buffer_size() const {
    return round_up(keys_.size + values_.size + (block_rows * score_stride_), 16);
  }

  float* row_of(const Call& call, const Operand& operand, int64_t head, int64_t row) const {
    int64_t offset = row * operand.strides[batch_rank_];
    for (size_t axis = batch_rank_; axis-- > 0; head /= y_.shape[axis])
      offset += head % y_.shape[axis] * operand.strides[axis];
    return call.at<float>(operand.place) + offset;
  }

  void pack(const Call& call, const Operand& operand, int64_t head, const PanelLayout& layout,
            float* to) const {
    const MatrixSource source{row_of(call, operand, head, 0), operand.strides[batch_rank_],
                              operand.strides.back()};
    for (const Panel& panel : layout.panels)
      pack_panel(source, layout.depth, panel, to + panel.offset);
  }

  static void multiply(simd::Rows rows, const PanelLayout& layout, const float* packed) {
    float* y = rows.y;
    rows.length = layout.depth;
    for (const Panel& panel : layout.panels) {
      rows.y = y + panel.column;
      simd::multiply(rows, packed + panel.offset, panel.width, {});
    }
  }

  void attend(const Call& call, int64_t head, int64_t first, int64_t count, float* keys) const {
    float* values = keys + keys_.size;
    float* scores = values + values_.size;
    pack(call, k_, head, keys_, keys);
    pack(call, v_, head, values_, values);
    for (int64_t row = first; row < first + count; row += block_rows) {
      const int64_t rows = std::min(block_rows, first + count - row);
      multiply({.x = row_of(call, q_, head, row),
                .y = scores,
                .count = rows,
                .x_stride = q_.strides[batch_rank_],
                .y_stride = score_stride_},
               keys_, keys);
      simd::masked_softmax(scores, score_stride_, scale_,
                           mask_ ? row_of(call, *mask_, head, row) : nullptr,
                           mask_ ? mask_->strides[batch_rank_] : 0, rows, keys_.columns);
      for (int64_t i = 0; zeroes_nan_ && i < rows; ++i) {
        if (std::isnan(scores[i * score_stride_]))
          std::fill_n(scores + (i * score_stride_), keys_.columns, 0);
      }
      multiply({.x = scores,
                .y = row_of(call, y_, head, row),
                .count = rows,
                .x_stride = score_stride_,
                .y_stride = y_.strides[batch_rank_]},
               values_, values);
    }
  }

  Operand y_;
  size_t batch_rank_;
  int64_t rows_;
  float scale_;
  bool zeroes_nan_;
  PanelLayout keys_;
  PanelLayout values_;
  int64_t score_stride_;
  Operand q_;
  Operand k_;
  Operand v_;
  std::optional<Operand> mask_;
  int64_t parts_;
  Place buffers_;
};

void attention(const Site& site, Routine& routine) {
  const Operand& out = site.out();
  if (site.in(2).size() == 0) return routine.copy(routine.scalar(out.type, 0), out);
  const Layout layout = out.strides.back() == 1 ? out.layout() : Layout{};
  routine.write_as(out, DType::float32, layout, [&](const Operand& y) {
    routine.add("attention", Attention(site, routine, y));
  });
}

}  // namespace

std::vector<Kernel> attention_kernels() {
  return {{"onnxrun.Attention", attention, Layouts::follow}};
}

}  // namespace onnxrun
