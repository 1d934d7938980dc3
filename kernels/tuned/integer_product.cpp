#include "kernels/tuned/integer_product.h"

#include <array>
#include <cstring>

#include "graph/memory.h"
#include "kernels/map.h"
#include "kernels/simd/integers.h"

namespace onnxrun {
namespace {

/// Weights of uint8 are stored as int8 that are smaller by this.
int16_t shift_of(DType type) { return type == DType::uint8 ? 128 : 0; }

int64_t padded_channels(const Operand& weights) {
  return round_up(weights.shape[2], simd::integer_run_unit);
}

PanelLayout layout_of(const Operand& weights) {
  return PanelLayout::quantized(weights.shape[0], weights.shape[1] * padded_channels(weights),
                                weights.shape[3]);
}

void pack_integers(const uint8_t* from, const Operand& view, const PanelLayout& layout,
                   uint8_t* to) {
  const auto flip = static_cast<uint8_t>(shift_of(view.type));
  const int64_t channels = view.shape[2];
  const int64_t channel_stride = view.strides[2];
  const int64_t column_stride = view.strides[3];
  parallel_for(
      std::ssize(layout.panels), layout.size / std::ssize(layout.panels),
      [&](int64_t begin, int64_t end) {
        for (const Panel panel : std::span(layout.panels).subspan(begin, end - begin)) {
          std::memset(to + panel.offset, 0, layout.depth * panel.padded_width);
          for (int64_t tap = 0; tap < view.shape[1]; ++tap) {
            const uint8_t* source = from + (panel.group * view.strides[0]) +
                                    (tap * view.strides[1]) + (panel.column * column_stride);
            uint8_t* rows = to + panel.offset + (tap * padded_channels(view) * panel.padded_width);
            for (int64_t k = 0; k < channels; ++k, source += channel_stride) {
              uint8_t* row = rows + ((k - (k % 2)) * panel.padded_width) + (k % 2);
              for (int64_t c = 0; c < panel.width; ++c)
                row[2 * c] = source[c * column_stride] ^ flip;
            }
          }
        }
      });
}

Panels panels_of(Routine& routine, const IntegerProduct& product) {
  if (product.packed != nullptr) return product.packed->panels();
  const PanelLayout layout = layout_of(product.weights);
  const Place packed = routine.temporary(DType::int8, {layout.size}).place;
  routine.add("packing", [=, view = product.weights](const Call& call) {
    pack_integers(call.at<uint8_t>(view.place), view, layout, call.at<uint8_t>(packed));
  });
  return {layout, packed};
}

template <class Byte>
void subtract_bytes(const void* const* inputs, void* output, int64_t count) {
  const auto* x = static_cast<const Byte*>(inputs[0]);
  const auto* zero_points = static_cast<const Byte*>(inputs[1]);
  for (int64_t i = 0; i < count; ++i)
    static_cast<int16_t*>(output)[i] = static_cast<int16_t>(x[i] - zero_points[i]);
}

/// y = x - zero_point, of which `y` is int16.
void add_centring(Routine& routine, const Operand& x, const Operand& zero_point, const Operand& y) {
  add_map(routine, "integer", {{x, x.type}, {zero_point, x.type}}, {y, y.type},
          x.type == DType::int8 ? subtract_bytes<int8_t> : subtract_bytes<uint8_t>);
}

/// Where the rows of a product lie, in elements.
struct Geometry {
  int64_t rows;
  std::optional<Walk> walk;
  int64_t x_stride = 0;
  int64_t y_stride = 0;
  /// From each group to the next.
  int64_t x_step;
  int64_t y_step;
  std::vector<int64_t> run_offsets = {0};
};

class IntegerAction {
 public:
  IntegerAction(Routine& routine, const IntegerProduct& product, const Place& x, Operand y,
                Geometry geometry)
      : weights_(panels_of(routine, product)),
        x_(x),
        y_(std::move(y)),
        geometry_(std::move(geometry)),
        tiling_(geometry_.rows, weights_.layout),
        rescaling_(product.rescaling) {
    const Shape columns = {product.weights.shape[0] * product.weights.shape[3]};
    const auto read = [&](std::optional<Operand>& operand, DType type, const Shape& shape) {
      if (operand) operand = routine.read_as(operand->broadcast_to(shape), type);
    };
    read(rescaling_.offsets, DType::int32, columns);
    read(rescaling_.scales, DType::float32, columns);
    read(rescaling_.zero_point, DType::int32, {});
    read(rescaling_.scale, DType::float32, {});

    const DType type = product.weights.type;
    const Operand zero_points = routine.temporary(DType::int16, columns);
    add_centring(routine, routine.read_as(product.weight_zero_points, type),
                 routine.scalar(type, shift_of(type)), zero_points);
    zero_points_ = zero_points.place;
    routine.flops =
        2.0 * static_cast<double>(y_.size()) * static_cast<double>(product.weights.size(1, 3));
  }

  void operator()(const Call& call) const {
    tiling_.for_each(weights_.layout, [&](const Tile& tile) { run(call, tile); });
  }

 private:
  simd::IntegerFinish finish_of(const Call& call, int64_t column, int64_t offset) const {
    using enum simd::IntegerFinish::Result;
    simd::IntegerFinish finish{sums};
    if (rescaling_.offsets) finish.offsets = call.at<int32_t>(rescaling_.offsets->place) + column;
    if (!rescaling_.scales) return finish;
    finish.result = rescaling_.zero_point ? quantized : reals;
    finish.scales = call.at<float>(rescaling_.scales->place) + column;
    finish.real = rescaling_.finisher.in_registers(call, column, offset);
    if (rescaling_.zero_point) {
      finish.format = {rescaling_.scale ? *call.at<float>(rescaling_.scale->place) : 1,
                       *call.at<int32_t>(rescaling_.zero_point->place), y_.type == DType::int8};
    }
    return finish;
  }

  void run(const Call& call, const Tile& tile) const {
    const auto& [all_rows, walk, x_stride, y_stride, x_step, y_step, run_offsets] = geometry_;
    std::array<simd::Position, most_tile_rows> positions;
    if (walk) walk->positions(tile.first, tile.count, positions.data());
    const int64_t skipped = walk ? 0 : tile.first;
    const size_t width = size_of(y_.type);
    for (const Panel& panel : tile.panels) {
      const int64_t column = (panel.group * weights_.layout.columns) + panel.column;
      const int64_t target = (panel.group * y_step) + panel.column;
      const int64_t offset = (skipped * y_stride) + target;
      simd::multiply_integers(
          {.x = call.at<int16_t>(x_) + (skipped * x_stride) + (panel.group * x_step),
           .y = call.at(y_.place) + (offset * width),
           .count = tile.count,
           .positions = walk ? positions.data() : nullptr,
           .x_stride = x_stride,
           .y_stride = y_stride,
           .run_offsets = run_offsets.data(),
           .runs = std::ssize(run_offsets),
           .length = weights_.layout.depth / std::ssize(run_offsets)},
          {call.at<int8_t>(weights_.data) + panel.offset, panel.width,
           call.at<int16_t>(zero_points_) + column},
          finish_of(call, column, offset));
      rescaling_.finisher.apply_later_steps(call, call.at<float>(y_.place),
                                            (tile.first * y_stride) + target, panel.width,
                                            tile.count, y_stride);
    }
  }

  Panels weights_;
  Place x_;
  Operand y_;
  Geometry geometry_;
  Tiling tiling_;
  Rescaling rescaling_;
  Place zero_points_;
};

void add_zeros(Routine& routine, const Operand& y) {
  routine.add("integer", [to = y.place, bytes = y.size() * size_of(y.type)](const Call& call) {
    std::memset(call.at(to), 0, bytes);
  });
}

}  // namespace

PackedIntegers::PackedIntegers(Tensor weights, Operand view, size_t input)
    : weights_(std::move(weights)),
      view_(std::move(view)),
      input_(input),
      layout_(layout_of(view_)) {}

void PackedIntegers::pack() {
  data_ = allocate(layout_.size);
  pack_integers(static_cast<const uint8_t*>(weights_.data()), view_, layout_,
                reinterpret_cast<uint8_t*>(data_.get()));
  weights_ = {};
}

void add_integer_matmul(Routine& routine, const Operand& a, const Operand& zero_point,
                        const IntegerProduct& product, const Operand& y) {
  const int64_t rows = a.shape[1];
  const int64_t columns = product.weights.shape[3];
  const Operand wide =
      routine.temporary(DType::int16, {a.shape[0], rows, padded_channels(product.weights)});
  if (wide.shape != a.shape) add_zeros(routine, wide);
  add_centring(routine, a, zero_point, wide.sliced(2, 0, a.shape[2]));
  routine.add("integer", IntegerAction(routine, product, wide.place, y,
                                       {.rows = rows,
                                        .x_stride = wide.shape[2],
                                        .y_stride = columns,
                                        .x_step = wide.size(1),
                                        .y_step = rows * columns}));
}

void add_integer_convolution(Routine& routine, const Operand& x, const Operand& zero_point,
                             Window window, const IntegerProduct& product, const Operand& y) {
  const int64_t groups = product.weights.shape[0];
  const int64_t channels = product.weights.shape[2];
  const int64_t run = padded_channels(product.weights);
  Shape shape = x.shape;
  shape[1] = groups * run;
  for (size_t i = 0; i < window.size(); ++i)
    shape[i + 2] += (window[i].pad_begin + window[i].pad_end).number();
  const Operand wide = routine.temporary(DType::int16, shape, channels_last(x.rank()));
  if (shape != x.shape) add_zeros(routine, wide);
  Operand interior = wide;
  for (size_t i = 0; i < window.size(); ++i) {
    interior =
        interior.sliced(i + 2, std::exchange(window[i].pad_begin, 0).number(), x.shape[i + 2]);
    window[i].pad_end = 0;
  }
  add_centring(routine, x.split(1, channels), zero_point,
               interior.split(1, run).sliced(2, 0, channels));

  Geometry geometry{.rows = y.size() / y.shape[1],
                    .x_stride = shape[1],
                    .y_stride = y.shape[1],
                    .x_step = run,
                    .y_step = y.shape[1] / groups};
  if (!is_pointwise(window)) {
    const std::vector<int64_t>& taps = geometry.walk.emplace(window, wide, y).tap_offsets();
    // Taps that lie side by side are one run.
    const size_t merged =
        groups == 1 && window.back().dilation == 1 ? window.back().kernel.number() : 1;
    for (size_t tap = merged; tap < taps.size(); tap += merged)
      geometry.run_offsets.push_back(taps[tap]);
  }
  routine.add("integer", IntegerAction(routine, product, wide.place, y, std::move(geometry)));
}

}  // namespace onnxrun
