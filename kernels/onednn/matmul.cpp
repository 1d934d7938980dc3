#include "kernels/compose/arithmetic.h"
#include "kernels/onednn/operators.h"
#include "kernels/onednn/weighted.h"

namespace onnxrun::onednn {
namespace {

/// oneDNN steps through the batch wrongly if a leading axis of size 1 is not the outermost.
Operand with_leading_ones_outermost(Operand operand) {
  for (size_t axis = 0; axis + 2 < operand.rank() && operand.shape[axis] == 1; ++axis)
    operand.strides[axis] = operand.size();
  return operand;
}

std::optional<size_t> add_matmul(Routine& routine, WeightedPrimitive primitive, Weights* weights,
                                 const BindContext* node) {
  if (primitive.y.rank() > DNNL_MAX_NDIMS) return std::nullopt;
  primitive.reorders_weights = false;
  primitive.x = with_leading_ones_outermost(primitive.x);
  primitive.weights = with_leading_ones_outermost(primitive.weights);
  if (primitive.bias) primitive.bias = primitive.bias->with_rank(primitive.y.rank());
  const auto describe = [&](const Descriptor& format, const dnnl::primitive_attr& attributes) {
    return dnnl::matmul::primitive_desc(cpu_engine(), descriptor(primitive.x), format,
                                        primitive.bias_descriptor(), descriptor(primitive.y),
                                        attributes, true);
  };
  return add_weighted(routine, primitive, describe, weights, node);
}

}  // namespace

bool bind_product(BindProduct bind, const BindContext& node, Routine& routine, Weights* weights) {
  // A batch of constant matrices gets another shape with each rank of the data, so it is not
  // packed.
  if (weights != nullptr && node.rank(1) != 2)
    return bind_product(bind, node.with_input_at(1, weights->as_given(routine)), routine, nullptr);
  std::optional<size_t> applied;
  bind(node, routine, [&](Routine&, const Product& product, const BindContext* fused) {
    routine.flops = product.flops();
    const auto dense = [&](const Operand& operand) {
      return routine.read_as(operand, DType::float32);
    };
    // Strided float32 is tried as it lies. For row-major, `dense` only tidies the strides of axes
    // of size 1.
    const auto in_place = [&](const Operand& operand) {
      return operand.type == DType::float32 && !operand.has_layout({}) ? operand : dense(operand);
    };
    WeightedPrimitive primitive{.x = Weights::data_for(weights, routine, in_place(product.a)),
                                .weights = in_place(product.b),
                                .y = product.y};
    if (product.bias) primitive.bias = dense(*product.bias);
    applied = add_matmul(routine, primitive, weights, fused);
    if (!applied) {
      // Its fast code takes only some strides.
      primitive.x = routine.read_as(primitive.x, primitive.x.type);
      if (weights == nullptr) primitive.weights = dense(primitive.weights);
      applied = add_matmul(routine, primitive, weights, fused);
    }
    return applied.value_or(0);
  });
  return applied.has_value();
}

bool bind_quantized_matmul(const BindContext& node, Routine& routine, Weights* weights) {
  if (node.rank(1) != 2) return false;
  const int64_t depth = node.in(1).shape[0];
  const int64_t columns = node.in(1).shape[1];
  const int64_t rows = node.in(0).size() / depth;
  std::optional<size_t> applied;
  routine.write_as(node.out(), DType::float32, {}, [&](const Operand& y) {
    WeightedPrimitive primitive{
        .x = routine.read_as(node.in(0), node.type(0)).reshaped({rows, depth}),
        .weights = node.in(1),
        .y = y.reshaped({rows, columns}),
        .scale_mask = 2};
    routine.flops = Product{primitive.x, {}, primitive.y}.flops();
    add_dequantization(routine, node, columns, primitive);
    applied = add_matmul(routine, primitive, weights, &node);
    add_epilogue(routine, node, y, applied.value_or(0));
  });
  return applied.has_value();
}

}  // namespace onnxrun::onednn
