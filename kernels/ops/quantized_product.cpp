// Matrix products and convolutions of quantized tensors.

#include "graph/types.h"
#include "kernels/arithmetic.h"
#include "kernels/matrices.h"
#include "kernels/ops/families.h"
#include "kernels/quantize.h"
#include "kernels/unfold.h"

namespace onnxrun {
namespace {

/// Input `i` as a scalar, or else with a vector of it lying along the axis `back` from the end.
Operand parameter(const Site& site, Routine& routine, size_t i, size_t back) {
  Operand given = site.in_or(i, routine, DType::int8, 0);
  if (given.size() == 1) return given.broadcast_to({});
  for (size_t missing = given.rank() == 1 ? back - 1 : 0; missing > 0; --missing)
    given = given.unsqueezed(given.rank());
  return given;
}

/// Without its zero point, in a type that holds the sums of a product.
Operand centred(Routine& routine, const Operand& x, const Operand& zero_point) {
  const DType type = is_narrow(x.type) ? DType::float32 : DType::int64;
  Operand result = routine.temporary(type, x.shape);
  add_binary(routine, Binary::subtract, routine.read_as(x, type), routine.read_as(zero_point, type),
             result);
  return result;
}

/// Where the data, the weights and their zero points are among the inputs.
struct Inputs {
  size_t data_zero_point;
  size_t weights;
  size_t weights_zero_point;
};

constexpr Inputs integer_inputs{2, 1, 3};
constexpr Inputs linear_inputs{2, 3, 5};

Operand matmul_sums(const Site& site, Routine& routine, Inputs at) {
  const Operand a = centred(routine, site.in(0), parameter(site, routine, at.data_zero_point, 2));
  const Operand b =
      centred(routine, site.in(at.weights), parameter(site, routine, at.weights_zero_point, 1));
  Operand sums = routine.temporary(a.type == b.type ? a.type : DType::float32, site.out().shape);
  add_matmul(routine, a, b, sums);
  return sums;
}

Operand conv_sums(const Site& site, Routine& routine, Inputs at) {
  const Operand x = centred(routine, site.in(0), parameter(site, routine, at.data_zero_point, 1));
  const Operand weights = centred(routine, site.in(at.weights),
                                  parameter(site, routine, at.weights_zero_point, x.rank()));
  Operand sums = routine.temporary(x.type, site.out().shape);
  add_filters(routine, unfolded(routine, x, conv_window(site, at.weights)), weights,
              site.attributes().integer("group", 1), sums);
  return sums;
}

void requantize(const Site& site, Routine& routine, const Operand& sums, const Operand& data_scale,
                const Operand& weights_scale) {
  const Operand real = routine.temporary(DType::float32, sums.shape);
  add_binary(routine, Binary::multiply, routine.read_as(data_scale, real.type), weights_scale,
             real);
  add_binary(routine, Binary::divide, real, site.in(6).broadcast_to({}), real);
  add_binary(routine, Binary::multiply, real, routine.read_as(sums, real.type), real);
  add_quantize(routine, real, {routine.scalar(real.type, 1), site.in(7).broadcast_to({})},
               site.out());
}

void matmul_integer(const Site& site, Routine& routine) {
  routine.copy(matmul_sums(site, routine, integer_inputs), site.out());
}

void conv_integer(const Site& site, Routine& routine) {
  routine.copy(conv_sums(site, routine, integer_inputs), site.out());
}

void qlinear_matmul(const Site& site, Routine& routine) {
  requantize(site, routine, matmul_sums(site, routine, linear_inputs),
             parameter(site, routine, 1, site.rank(3) > 1 ? 2 : 1), parameter(site, routine, 4, 1));
}

void qlinear_conv(const Site& site, Routine& routine) {
  const Operand sums = conv_sums(site, routine, linear_inputs);
  if (site.has_input(8))
    add_binary(routine, Binary::add, sums, per_channel(site.in(8), sums.rank()), sums);
  requantize(site, routine, sums, parameter(site, routine, 1, 1),
             parameter(site, routine, 4, sums.rank() - 1));
}

}  // namespace

std::vector<Kernel> quantized_product_kernels() {
  return {
      {"ConvInteger", conv_integer, Layouts::any_input},
      {"MatMulInteger", matmul_integer, Layouts::any_input},
      {"QLinearConv", qlinear_conv, Layouts::any_input},
      {"QLinearMatMul", qlinear_matmul, Layouts::any_input},
  };
}

}  // namespace onnxrun
