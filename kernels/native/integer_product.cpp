#include "kernels/native/integer_product.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "graph/core/memory.h"
#include "kernels/core/map.h"
#include "kernels/simd/integers.h"

namespace onnxrun {
namespace {

// The inner loop multiplies inputs that are unsigned by weights that are signed. Flipping the top
// bit of the others, and of their zero points, changes no difference between the two.
constexpr uint8_t top_bit = 0x80;
uint8_t input_flip(DType type) { return type == DType::int8 ? top_bit : 0; }
uint8_t weight_flip(DType type) { return type == DType::uint8 ? top_bit : 0; }

DType input_type() { return simd::inputs_per_word() == 4 ? DType::uint8 : DType::int16; }

int64_t padded_channels(const Operand& weights) {
  return round_up(weights.shape[2], simd::integer_run_unit);
}

PanelLayout layout_of(const Operand& weights) {
  return PanelLayout::quantized(weights.shape[0], weights.shape[1] * padded_channels(weights),
                                weights.shape[3]);
}

/// The panels, and behind them the sum of each column.
int64_t packed_bytes(const PanelLayout& layout) {
  return layout.size + (layout.size / layout.depth * int64_t{sizeof(int32_t)});
}

void pack_panel(const uint8_t* from, const Operand& view, const Panel& panel, int8_t* to,
                uint32_t* sums) {
  const uint8_t flip = weight_flip(view.type);
  const int64_t per_word = simd::inputs_per_word();
  const int64_t column_stride = view.strides[3];
  std::memset(to, 0, view.shape[1] * padded_channels(view) * panel.padded_width);
  std::fill_n(sums, panel.width, 0);
  for (int64_t tap = 0; tap < view.shape[1];
       ++tap, to += padded_channels(view) * panel.padded_width) {
    const uint8_t* source = from + (panel.group * view.strides[0]) + (tap * view.strides[1]) +
                            (panel.column * column_stride);
    for (int64_t k = 0; k < view.shape[2]; ++k, source += view.strides[2]) {
      const int64_t place = k & (per_word - 1);
      int8_t* row = to + ((k - place) * panel.padded_width) + place;
      for (int64_t c = 0; c < panel.width; ++c)
        sums[c] += row[per_word * c] = static_cast<int8_t>(source[c * column_stride] ^ flip);
    }
  }
}

Place packed_weights(Routine& routine, const IntegerProduct& product) {
  return product.packed
             ? *product.packed
             : add_packing(routine, integer_packing(product.weights), product.weights.place);
}

/// Writes bytes as the inner loop takes them.
void add_staging(Routine& routine, const Operand& x, const Operand& y) {
  const auto stage = [&]<class Input>(Input) {
    add_map(routine, "integer", {{x, x.type}}, {y, y.type},
            [flip = input_flip(x.type)](const void* const* inputs, void* output, int64_t count) {
              const auto* bytes = static_cast<const uint8_t*>(inputs[0]);
              std::transform(bytes, bytes + count, static_cast<Input*>(output),
                             [flip](uint8_t byte) { return static_cast<Input>(byte ^ flip); });
            });
  };
  y.type == DType::uint8 ? stage(uint8_t{}) : stage(int16_t{});
}

/// The left operand of a product, in `input_type`.
struct Inputs {
  Place values;
  /// A scalar, or [groups, rows, 1].
  Operand zero_points;
  /// How many of a row's inputs have been shifted by its zero point. The others are 0.
  int64_t shifted;
};

/// The sum of (x - a)(w - b) is that of xw, less a times the sum of w, less b times that of (x -
/// a).
class IntegerAction {
 public:
  IntegerAction(Routine& routine, const IntegerProduct& product, Inputs x, Operand y,
                ProductRows rows)
      : weights_(packed_weights(routine, product)),
        x_(std::move(x)),
        y_(std::move(y)),
        product_(layout_of(product.weights), std::move(rows), y_.place, product.rescaling.epilogue,
                 2 * row_unit),
        rescaling_(product.rescaling),
        columns_(product.weights.shape[0] * product.weights.shape[3]),
        given_zero_points_(routine.read_as(product.weight_zero_points, product.weights.type)
                               .broadcast_to({columns_})),
        zero_points_(routine.temporary(DType::int32, {columns_}).place),
        offsets_(routine.temporary(DType::int32, {columns_}).place),
        row_terms_(routine.temporary(DType::int32, {product_.threads(), 2, most_tile_rows}).place) {
    const auto read = [&](std::optional<Operand>& operand, DType type, const Shape& shape) {
      if (operand) operand = routine.read_as(operand->broadcast_to(shape), type);
    };
    read(rescaling_.offsets, DType::int32, {columns_});
    read(rescaling_.scales, DType::float32, {columns_});
    read(rescaling_.zero_point, DType::int32, {});
    read(rescaling_.scale, DType::float32, {});
    routine.flops =
        2.0 * static_cast<double>(y_.size()) * static_cast<double>(product.weights.size(1, 3));
  }

  void operator()(const Call& call) const {
    const bool is_symmetric = prepare_columns(call);
    product_.run(call, [&](const Block& block) { multiply(call, block, is_symmetric); });
  }

 private:
  bool has_row_zero_points() const { return x_.zero_points.rank() > 0; }
  int32_t input_zero_point(const Call& call, int64_t row) const {
    return call.at<uint8_t>(x_.zero_points.place)[has_row_zero_points() ? row : 0] ^
           input_flip(x_.zero_points.type);
  }
  const int32_t* column_sums(const Call& call) const {
    return reinterpret_cast<const int32_t*>(call.at(weights_) + product_.layout.size);
  }

  /// Fills the zero points and the offsets, and says whether all of the former are 0.
  bool prepare_columns(const Call& call) const {
    const auto* given = call.at<uint8_t>(given_zero_points_.place);
    const auto* bias = rescaling_.offsets ? call.at<uint32_t>(rescaling_.offsets->place) : nullptr;
    const uint32_t shift = has_row_zero_points() ? 0 : input_zero_point(call, 0);
    const uint8_t flip = weight_flip(given_zero_points_.type);
    const int32_t* sums = column_sums(call);
    auto* zero_points = call.at<int32_t>(zero_points_);
    auto* offsets = call.at<uint32_t>(offsets_);
    for (int64_t c = 0; c < columns_; ++c) {
      zero_points[c] = (given[c * given_zero_points_.strides[0]] ^ flip ^ top_bit) - top_bit;
      offsets[c] = (bias != nullptr ? bias[c] : 0) - (shift * sums[c]);
    }
    return std::count(zero_points, zero_points + columns_, 0) == columns_;
  }

  template <class Input>
  void sum_rows(const simd::IntegerRows& rows, const int32_t* zero_points, int32_t* sums) const {
    for (int64_t r = 0; r < rows.count; ++r) {
      const Input* x = static_cast<const Input*>(rows.x) +
                       (rows.positions != nullptr ? rows.positions[r].source : r * rows.x_stride);
      auto sum = static_cast<uint32_t>(-x_.shifted * zero_points[r]);
      for (const int64_t run : product_.rows.run_offsets)
        sum = std::accumulate(x + run, x + run + rows.length, sum);
      sums[r] = static_cast<int32_t>(sum);
    }
  }

  simd::IntegerEpilogue epilogue_of(const Call& call, int64_t column, int64_t offset) const {
    using enum simd::IntegerEpilogue::Result;
    simd::IntegerEpilogue epilogue{sums, call.at<int32_t>(offsets_) + column};
    if (!rescaling_.scales) return epilogue;
    epilogue.result = rescaling_.zero_point ? quantized : reals;
    epilogue.scales = call.at<float>(rescaling_.scales->place) + column;
    epilogue.real = rescaling_.epilogue.in_registers(call, column, offset);
    if (rescaling_.zero_point) {
      epilogue.format = {rescaling_.scale ? *call.at<float>(rescaling_.scale->place) : 1,
                         *call.at<int32_t>(rescaling_.zero_point->place), y_.type == DType::int8};
    }
    return epilogue;
  }

  void multiply(const Call& call, const Block& block, bool is_symmetric) const {
    const ProductRows& all = product_.rows;
    const simd::IntegerRows rows{.x = call.at(x_.values) + (block.source * (4 / per_word_)),
                                 .y = call.at(y_.place) + (block.target * size_of(y_.type)),
                                 .count = block.count,
                                 .per_word = per_word_,
                                 .positions = block.positions,
                                 .x_stride = all.x_stride,
                                 .y_stride = all.y_stride,
                                 .run_offsets = all.run_offsets.data(),
                                 .runs = std::ssize(all.run_offsets),
                                 .length = product_.run_length()};
    int32_t* row_zero_points = call.at<int32_t>(row_terms_) + (block.worker * 2 * most_tile_rows);
    int32_t* row_sums = row_zero_points + most_tile_rows;
    if (!block.continues && (has_row_zero_points() || !is_symmetric)) {
      for (int64_t r = 0; r < block.count; ++r)
        row_zero_points[r] =
            input_zero_point(call, (block.panel.group * all.count) + block.first + r);
      if (!is_symmetric && per_word_ == 4) sum_rows<uint8_t>(rows, row_zero_points, row_sums);
      if (!is_symmetric && per_word_ == 2) sum_rows<int16_t>(rows, row_zero_points, row_sums);
    }
    const std::array<simd::OuterProduct, 2> corrections = {
        {{row_zero_points, column_sums(call) + block.column},
         {row_sums, call.at<int32_t>(zero_points_) + block.column}}};
    simd::IntegerEpilogue epilogue = epilogue_of(call, block.column, block.target);
    epilogue.corrections =
        std::span(corrections).first(is_symmetric ? 1 : 2).subspan(has_row_zero_points() ? 0 : 1);
    simd::multiply_integers(
        rows, {call.at<int8_t>(weights_) + block.panel.offset, block.panel.width}, epilogue);
  }

  Place weights_;
  Inputs x_;
  Operand y_;
  TiledProduct product_;
  Rescaling rescaling_;
  int64_t per_word_ = simd::inputs_per_word();
  int64_t columns_;
  Operand given_zero_points_;
  Place zero_points_;
  Place offsets_;
  /// For each worker, the zero points and the sums of the rows that it has.
  Place row_terms_;
};

/// Sets all of a dense operand to a scalar byte, as `add_staging` would write that.
void add_filling(Routine& routine, const Operand& value, const Operand& y) {
  routine.add("integer", [value, y](const Call& call) {
    const uint8_t byte = *call.at<uint8_t>(value.place) ^ input_flip(value.type);
    if (y.type == DType::uint8) std::fill_n(call.at<uint8_t>(y.place), y.size(), byte);
    if (y.type == DType::int16) std::fill_n(call.at<int16_t>(y.place), y.size(), byte);
  });
}

}  // namespace

Packing integer_packing(const Operand& weights) {
  const PanelLayout layout = layout_of(weights);
  return {weights.type, packed_bytes(layout), [=](const void* from, std::byte* to) {
            for_each_panel(layout, [&](const Panel& panel) {
              pack_panel(static_cast<const uint8_t*>(from), weights, panel,
                         reinterpret_cast<int8_t*>(to) + panel.offset,
                         reinterpret_cast<uint32_t*>(to + layout.size) +
                             (panel.group * layout.columns) + panel.column);
            });
          }};
}

void add_integer_matmul(Routine& routine, const Operand& a, const Operand& zero_point,
                        const IntegerProduct& product, const Operand& y) {
  const int64_t rows = a.shape[1];
  const int64_t columns = product.weights.shape[3];
  const Shape shape = {a.shape[0], rows, padded_channels(product.weights)};
  const bool is_ready = a.type == input_type() && a.shape == shape && a.has_layout({});
  const Operand staged = is_ready ? a : routine.temporary(input_type(), shape);
  if (shape != a.shape) add_filling(routine, routine.scalar(DType::uint8, 0), staged);
  if (!is_ready) add_staging(routine, a, staged.sliced(2, 0, a.shape[2]));
  const Operand zero_points =
      zero_point.rank() > 0 ? zero_point.broadcast_to({a.shape[0], rows, 1}) : zero_point;
  ProductRows all{rows, shape[2], columns};
  for (int64_t group = 1; group < a.shape[0]; ++group)
    all.groups.push_back({group * staged.size(1), group * rows * columns, group * columns});
  routine.add("integer",
              IntegerAction(routine, product,
                            {staged.place, routine.read_as(zero_points, a.type), a.shape[2]}, y,
                            std::move(all)));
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
  const Layout layout = channels_last(x.rank());
  const bool is_ready = x.type == input_type() && x.shape == shape;
  const Operand staged = is_ready ? routine.read_as(x, x.type, layout)
                                  : routine.temporary(input_type(), shape, layout);
  const Inputs inputs{staged.place, routine.read_as(zero_point, x.type),
                      product.weights.shape[1] * run};
  if (run != channels) add_filling(routine, inputs.zero_points, staged);
  Operand interior = staged;
  for (size_t i = 0; i < window.size(); ++i) {
    const int64_t begin = std::exchange(window[i].pad_begin, 0).number();
    const int64_t end = begin + x.shape[i + 2];
    for (const Operand& border :
         {interior.sliced(i + 2, 0, begin), interior.sliced(i + 2, end, shape[i + 2] - end)}) {
      if (run == channels && border.size() > 0) add_staging(routine, inputs.zero_points, border);
    }
    interior = interior.sliced(i + 2, begin, x.shape[i + 2]);
    window[i].pad_end = 0;
  }
  if (!is_ready)
    add_staging(routine, x.split(1, channels), interior.split(1, run).sliced(2, 0, channels));

  const int64_t columns = y.shape[1] / groups;
  ProductRows rows{y.size() / y.shape[1], shape[1], y.shape[1]};
  for (int64_t group = 1; group < groups; ++group)
    rows.groups.push_back({group * run, group * columns, group * columns});
  if (!is_pointwise(window)) {
    const std::vector<int64_t>& taps = rows.windows.emplace(window, staged, y).tap_offsets();
    // Taps that lie side by side are one run.
    const size_t merged =
        groups == 1 && window.back().dilation == 1 ? window.back().kernel.number() : 1;
    for (size_t tap = merged; tap < taps.size(); tap += merged)
      rows.run_offsets.push_back(taps[tap]);
  }
  routine.add("integer", IntegerAction(routine, product, inputs, y, std::move(rows)));
}

}  // namespace onnxrun
