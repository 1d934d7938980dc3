// Matrix products and convolutions of quantized tensors.
#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/quantize.h"
#include "kernels/native/channelwise.h"
#include "kernels/native/integer_product.h"
#include "kernels/native/matrices.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

using DType::float32;
constexpr size_t absent = SIZE_MAX;

/// Where an operator has its inputs. The data is always the first.
struct Inputs {
  size_t weights;
  size_t data_zero_point;
  size_t weights_zero_point;
  size_t data_scale = absent;
  size_t weights_scale = absent;
  size_t result_scale = absent;
  size_t result_zero_point = absent;
  size_t integer_bias = absent;
  size_t real_bias = absent;
};

constexpr Inputs integer_inputs{1, 2, 3};
constexpr Inputs linear_inputs{3, 2, 5, 1, 4, 6, 7, 8};
constexpr Inputs scaled_inputs{1, 4, 5, 2, 3, 7, 8, absent, 6};

/// [groups, taps, channels, filters], from row-major weights as ONNX has them.
Operand filter_matrices(const Operand& weights, int64_t groups) {
  return weights.reshaped({groups, weights.shape[0] / groups, weights.shape[1], weights.size(2)})
      .permuted({0, 3, 2, 1});
}

Operand without_axis(Operand operand, size_t axis) {
  for (Shape* list : {&operand.shape, &operand.strides})
    list->erase(list->begin() + static_cast<ptrdiff_t>(axis));
  return operand;
}

/// Each filter sees one channel, and has so few taps that float32 holds its sums exactly.
bool is_depthwise(const Shape& weights, int64_t groups) {
  return weights[0] == groups && weights[1] == 1 &&
         product(to_dims(weights), 2).number() <= most_masked_taps;
}

class QuantizedProduct {
 public:
  QuantizedProduct(const BindContext& node, Routine& routine, const Inputs& at,
                   std::optional<Place> packed)
      : packed_(packed),
        node_(node),
        routine_(routine),
        at_(at),
        x_(node.in(0)),
        weights_(node.in(at.weights)),
        is_quantized_(size_of(node.out().type) == 1) {}

  void multiply() {
    const size_t row_axis = weights_.rank() > 1 ? 2 : 1;
    const Operand x_zero_point = parameter(at_.data_zero_point, 2);
    const Operand weights_zero_point = parameter(at_.weights_zero_point, 1);
    if (is_narrow(x_.type) || is_narrow(weights_.type) || x_.size() == 0) {
      const Operand sums = routine_.temporary(float32, node_.out().shape);
      add_matmul(routine_, centred(x_, x_zero_point), centred(weights_, weights_zero_point), sums);
      return finish(sums, row_axis, 1);
    }

    const bool scales_are_columns =
        parameter(at_.data_scale, 2).rank() == 0 && parameter(at_.weights_scale, 1).rank() < 2;
    const auto compute = [&](const Rescaling& rescaling, const Operand& y) {
      add_matrices(x_zero_point, weights_zero_point, rescaling, y);
    };
    if (scales_are_columns && weights_.rank() <= 2 && !is_narrow(node_.out().type))
      return write({}, compute);
    const Operand sums = routine_.temporary(DType::int32, node_.out().shape);
    compute({}, sums);
    finish(sums, row_axis, 1);
  }

  void convolve() {
    const Window window = conv_window(node_, at_.weights);
    const int64_t groups = node_.attributes().integer("group");
    const Layout layout = channels_last(x_.rank());
    const Operand x_zero_point = parameter(at_.data_zero_point, 1);
    if (x_.size() == 0 || is_depthwise(weights_.shape, groups)) {
      const Operand sums = routine_.temporary(float32, node_.out().shape, layout);
      if (x_.size() == 0) {
        routine_.copy(routine_.scalar(float32, 0), sums);
      } else {
        add_depthwise(window, centred(x_, x_zero_point, layout), sums);
      }
      return finish(sums, 1, sums.rank() - 1);
    }

    const Operand filters =
        filter_matrices(packed_ ? weights_ : routine_.read_as(weights_, weights_.type), groups);
    write(layout, [&](const Rescaling& rescaling, const Operand& y) {
      add_integer_convolution(routine_, x_, x_zero_point, window,
                              {filters, packed_, parameter(at_.weights_zero_point, 1), rescaling},
                              y);
    });
  }

 private:
  /// Input `i` as a scalar, or else with a vector of it lying along the axis `back` from the end.
  Operand parameter(size_t i, size_t back) const {
    Operand given = node_.in_or(i, routine_, DType::int8, 0);
    if (given.size() == 1) return given.broadcast_to({});
    for (size_t missing = given.rank() == 1 ? back - 1 : 0; missing > 0; --missing)
      given = given.unsqueezed(given.rank());
    return given;
  }

  Operand centred(const Operand& x, const Operand& zero_point, const Layout& layout = {}) const {
    Operand result = routine_.temporary(float32, x.shape, layout);
    add_dequantize(routine_, x, {routine_.scalar(float32, 1), zero_point}, result);
    return result;
  }

  /// The QLinear operators take the result's scale into the factor, and so round as others do.
  bool scales_once() const { return at_.real_bias == absent; }

  /// Fills `factors` with what makes a result of a sum.
  void add_factors(size_t row_axis, size_t column_axis, const Operand& factors) const {
    Operand rows = parameter(at_.data_scale, row_axis);
    Operand columns = parameter(at_.weights_scale, column_axis);
    // A product with a vector lacks an axis that the scales of the other operand have.
    if (weights_.rank() == 1 && rows.rank() > 1) rows = without_axis(rows, rows.rank() - 1);
    if (x_.rank() == 1 && columns.rank() > 1) columns = without_axis(columns, columns.rank() - 2);
    add_binary(routine_, Binary::multiply, routine_.read_as(rows, float32), columns, factors);
    if (scales_once())
      add_binary(routine_, Binary::divide, factors, parameter(at_.result_scale, 1), factors);
  }

  /// Has `compute` do all that follows the sums while they are in registers.
  void write(const Layout& layout,
             const std::function<void(const Rescaling&, const Operand&)>& compute) const {
    Rescaling rescaling{node_.optional(at_.integer_bias)};
    if (at_.data_scale != absent) {
      rescaling.scales = routine_.temporary(float32, parameter(at_.weights_scale, 1).shape);
      add_factors(1, 1, *rescaling.scales);
      rescaling.epilogue = Epilogue(node_, routine_, node_.optional(at_.real_bias), layout);
    }
    if (is_quantized_) rescaling.zero_point = node_.in(at_.result_zero_point);
    if (is_quantized_ && !scales_once()) rescaling.scale = node_.in(at_.result_scale);
    const DType type = node_.out().type;
    routine_.write_as(node_.out(), is_floating(type) ? float32 : type, layout,
                      [&](const Operand& y) { compute(rescaling, y); });
  }

  /// Does the same in passes over the sums. The axes count from the end.
  void finish(const Operand& sums, size_t row_axis, size_t column_axis) const {
    if (at_.data_scale == absent) return routine_.copy(sums, node_.out());
    const Layout layout = sums.layout();
    const Operand real = routine_.temporary(float32, sums.shape, layout);
    add_factors(row_axis, column_axis, real);
    if (node_.has_input(at_.integer_bias))
      add_binary(routine_, Binary::add, sums, parameter(at_.integer_bias, column_axis), sums);
    add_binary(routine_, Binary::multiply, real, sums, real);
    if (node_.has_input(at_.real_bias))
      add_binary(routine_, Binary::add, real, parameter(at_.real_bias, column_axis), real);
    add_epilogue(routine_, node_, real);
    if (!is_quantized_) return routine_.copy(real, node_.out());
    const Operand scale =
        scales_once() ? routine_.scalar(float32, 1) : parameter(at_.result_scale, 1);
    add_quantize(routine_, real, {scale, parameter(at_.result_zero_point, 1)}, node_.out());
  }

  /// Each matrix of the weights is a group. With only one, the batch is only more rows.
  void add_matrices(const Operand& x_zero_point, const Operand& weights_zero_point,
                    const Rescaling& rescaling, const Operand& y) const {
    const Operand a = x_.with_rank(2);
    const Operand b = weights_.rank() == 1 ? weights_.unsqueezed(1) : weights_;
    const int64_t depth = a.shape.back();
    const int64_t columns = b.shape.back();
    const bool is_batched = b.rank() > 2;
    const int64_t rows = is_batched ? a.shape[a.rank() - 2] : a.size() / depth;
    const int64_t groups = y.size() / rows / columns;
    const Shape batch(y.shape.begin(),
                      y.shape.end() - std::min<ptrdiff_t>(
                                          std::ssize(y.shape),
                                          (x_.rank() > 1 ? 1 : 0) + (weights_.rank() > 1 ? 1 : 0)));
    const auto stacked = [&](const Operand& operand, int64_t height, int64_t width) {
      Shape shape = batch;
      shape.insert(shape.end(), {height, width});
      const Operand dense = routine_.read_as(operand.broadcast_to(shape), operand.type);
      return dense.reshaped({groups, dense.size() / groups / width, width});
    };
    const int64_t height = a.shape[a.rank() - 2];
    const Operand matrices = is_batched ? stacked(b, depth, columns) : b.unsqueezed(0);
    const Operand zero_points =
        is_batched ? stacked(weights_zero_point, 1, columns).reshaped({groups * columns})
                   : weights_zero_point.broadcast_to({columns});
    add_integer_matmul(routine_, stacked(a, height, depth),
                       x_zero_point.rank() > 0 ? stacked(x_zero_point, height, 1) : x_zero_point,
                       {matrices.unsqueezed(1), packed_, zero_points, rescaling}, y);
  }

  void add_depthwise(const Window& window, const Operand& x, const Operand& sums) const {
    Layout taps_first = spelled_out({}, weights_.rank());
    std::ranges::rotate(taps_first, taps_first.begin() + 1);
    const Place weights =
        centred(weights_, parameter(at_.weights_zero_point, weights_.rank()), taps_first).place;
    add_channelwise(routine_, "depthwise", window, x, sums, 0,
                    [weights](const Call& call, const simd::Rows& rows) {
                      simd::convolve_depthwise(rows, call.at<float>(weights), {});
                    });
  }

  std::optional<Place> packed_;
  const BindContext& node_;
  Routine& routine_;
  const Inputs& at_;
  const Operand& x_;
  const Operand& weights_;
  bool is_quantized_;
};

template <const Inputs& at, bool is_convolution>
void bind_with(const BindContext& node, Routine& routine, const std::optional<Place>& packed) {
  QuantizedProduct product(node, routine, at, packed);
  return is_convolution ? product.convolve() : product.multiply();
}

template <const Inputs& at, bool is_convolution>
Prepared packed_integers(const PrepareContext& node) {
  const Tensor* weights = node.constant(at.weights);
  if (weights == nullptr || weights->size() == 0 || is_narrow(weights->type()) ||
      is_narrow(node.type(0)))
    return nullptr;
  const Operand dense = Operand::dense(weights->type(), weights->shape(), {}, {});
  const int64_t groups = is_convolution ? node.attributes().positive("group") : 1;
  // While the rank of any input is unknown, the rule may not have come to the weights.
  const bool suits = is_convolution ? dense.rank() >= 3 && dense.shape[0] % groups == 0 &&
                                          !is_depthwise(dense.shape, groups)
                                    : dense.rank() == 2;
  if (!suits) return nullptr;
  const Operand matrices = is_convolution ? filter_matrices(dense, groups) : dense.with_rank(4);
  return with_packed_input(node, at.weights, integer_packing(matrices),
                           bind_with<at, is_convolution>);
}

template <const Inputs& at, bool is_convolution>
Kernel kernel(std::string_view op) {
  return choice_of(op, is_convolution ? LayoutPolicy::channels_last : LayoutPolicy::any_input,
                   {packed_integers<at, is_convolution>},
                   [](const BindContext& node, Routine& routine) {
                     bind_with<at, is_convolution>(node, routine, {});
                   });
}

}  // namespace

std::vector<Kernel> quantized_product_kernels() {
  return {
      kernel<integer_inputs, true>("ConvInteger"),
      kernel<integer_inputs, false>("MatMulInteger"),
      kernel<linear_inputs, true>("QLinearConv"),
      kernel<linear_inputs, false>("QLinearMatMul"),
      kernel<scaled_inputs, false>("com.microsoft.MatMulIntegerToFloat"),
      kernel<scaled_inputs, true>("onnxrun.QuantizedConv"),
  };
}

}  // namespace onnxrun
