#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <functional>

#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/core/map.h"
#include "kernels/ops/families.h"
#include "kernels/simd/pairs.h"

namespace onnxrun {
namespace {

using Kind = Unary::Kind;

template <Kind kind>
Formula plain(const NodeView& /*node*/) {
  return {{kind}};
}

template <Kind kind>
Formula with_alpha(const NodeView& node) {
  return {{kind, node.attributes().real("alpha"), 1}};
}

Formula selu(const NodeView& node) {
  return {{Kind::elu, node.attributes().real("alpha"), node.attributes().real("gamma")}};
}

Formula hard_sigmoid(const NodeView& node) {
  return {{Kind::hard_sigmoid, node.attributes().real("alpha"), node.attributes().real("beta")}};
}

Formula scaled_tanh(const NodeView& node) {
  const Attributes& given = node.attributes();
  return {{Kind::affine, given.real("beta")}, {Kind::tanh}, {Kind::affine, given.real("alpha")}};
}

Formula shrink(const NodeView& node) {
  return {{Kind::shrink, node.attributes().real("lambd"), node.attributes().real("bias")}};
}

Formula gelu(const NodeView& node) {
  return {{node.attributes().text("approximate") == "tanh" ? Kind::gelu_tanh : Kind::gelu}};
}

void apply_formula(const BindContext& node, Routine& routine, const Formula& formula) {
  add_formula(routine, formula, node.in(0), node.out());
}

/// The kernel of an operator that is a function of one number.
template <Formula (*formula)(const NodeView&)>
Kernel unary(std::string_view op) {
  return {.op = op,
          .bind = [](const BindContext& node,
                     Routine& routine) { apply_formula(node, routine, formula(node)); },
          .formula = formula};
}

/// The value of a float32 scalar input, if the facts have it.
std::optional<float> known_scalar(const NodeView& node, size_t i) {
  const Fact& fact = node.input(i);
  if (fact.type != DType::float32 || !fact.values || fact.values->size() != 1) return std::nullopt;
  return fact.values->front().real;
}

/// What an absent limit of a Clip stands for. Integers need none.
std::optional<double> largest_finite(DType type) {
  switch (type) {
    case DType::float16: return 0x1.FFCp15;
    case DType::bfloat16: return 0x1.FEp127;
    case DType::float32: return FLT_MAX;
    case DType::float64: return DBL_MAX;
    default: return std::nullopt;
  }
}

Formula known_clip(const NodeView& node) {
  const auto limit = [&](size_t i, std::string_view name, float none) {
    if (const auto* old = node.attributes().find<float>(name)) return std::optional(*old);
    if (node.has_input(i)) return known_scalar(node, i);
    return node.type(0) == DType::float32 ? std::optional(none) : std::nullopt;
  };
  const auto low = limit(1, "min", -FLT_MAX);
  const auto high = limit(2, "max", FLT_MAX);
  return low && high && is_floating(node.type(0)) ? Formula{{Kind::clip, *low, *high}} : Formula{};
}

void clip(const BindContext& node, Routine& routine) {
  if (const Formula known = known_clip(node); !known.empty())
    return apply_formula(node, routine, known);
  const DType type = node.type(0);
  const auto limit = [&](size_t i, double sign) -> std::optional<Operand> {
    if (node.has_input(i)) return node.in(i);
    if (const auto largest = largest_finite(type)) return routine.scalar(type, sign * *largest);
    return std::nullopt;
  };
  const auto low = limit(1, -1);
  const auto high = limit(2, 1);
  // A limit could be the very memory that the result takes over, so the first pass avoids that.
  Operand current = node.in(0);
  if (low) {
    current = high ? routine.temporary(type, current.shape, node.out().layout()) : node.out();
    add_binary(routine, Binary::maximum, node.in(0), *low, current);
  }
  if (high) add_binary(routine, Binary::minimum, current, *high, node.out());
  if (!low && !high) routine.copy(current, node.out());
}

template <Binary function>
void binary(const BindContext& node, Routine& routine) {
  add_binary(routine, function, node.in(0), node.in(1), node.out());
}

void combine_inputs(const BindContext& node, Routine& routine, Binary function, const Operand& y) {
  if (node.input_count() == 1) routine.copy(node.in(0), y);
  for (size_t i = 1; i < node.input_count(); ++i)
    add_binary(routine, function, i == 1 ? node.in(0) : y, node.in(i), y);
}

template <Binary function>
void extreme(const BindContext& node, Routine& routine) {
  combine_inputs(node, routine, function, node.out());
}

template <bool averages>
void sum(const BindContext& node, Routine& routine) {
  // A partial sum may be out of a narrow type's range where the result is not.
  const Operand& result = node.out();
  routine.write_as(result, compute_type(result.type), result.layout(), [&](const Operand& y) {
    combine_inputs(node, routine, Binary::add, y);
    if (!averages) return;
    const Operand count = routine.scalar(y.type, static_cast<double>(node.input_count()));
    add_binary(routine, Binary::divide, y, count, y);
  });
}

void power(const BindContext& node, Routine& routine) {
  const auto exponent = node.type(0) == DType::float32 ? known_scalar(node, 1) : std::nullopt;
  if (exponent == 2) return apply_formula(node, routine, {{Kind::square}});
  if (exponent == 3) return apply_formula(node, routine, {{Kind::cube}});
  binary<Binary::power>(node, routine);
}

void modulo(const BindContext& node, Routine& routine) {
  const bool truncates = node.attributes().flag("fmod");
  add_binary(routine, truncates ? Binary::remainder : Binary::modulo, node.in(0), node.in(1),
             node.out());
}

void bit_shift(const BindContext& node, Routine& routine) {
  const bool left = node.attributes().required<std::string>("direction") == "LEFT";
  add_binary(routine, left ? Binary::shift_left : Binary::shift_right, node.in(0), node.in(1),
             node.out());
}

/// A test of the first and the last input, which are the same for a unary one.
template <class T, class Test>
void add_test(const BindContext& node, Routine& routine, Test test) {
  const std::vector<MapOperand> inputs = {{node.in(0), dtype_of<T>},
                                          {node.in(node.input_count() - 1), dtype_of<T>}};
  add_map(routine, "loop", inputs, {node.out(), DType::boolean},
          [test](const void* const* in, void* out, int64_t count) {
            const auto* a = static_cast<const T*>(in[0]);
            std::transform(a, a + count, static_cast<const T*>(in[1]), static_cast<bool*>(out),
                           test);
          });
}

template <simd::Comparison test>
void comparison(const BindContext& node, Routine& routine) {
  const DType type = compute_type(node.type(0));
  add_map(routine, "simd", {{node.in(0), type}, {node.in(1), type}}, {node.out(), DType::boolean},
          simd::comparison_loop(test, type));
}

template <class Test>
void logical(const BindContext& node, Routine& routine) {
  add_test<bool>(node, routine, Test{});
}

void logical_not(const BindContext& node, Routine& routine) {
  add_test<bool>(node, routine, [](bool x, bool) { return !x; });
}

template <class Test>
void add_float_test(const BindContext& node, Routine& routine, Test test) {
  visit_real_type(is_narrow(node.type(0)) ? DType::float32 : node.type(0), [&]<class T>(T) {
    add_test<T>(node, routine, [test](T x, T) { return test(x); });
  });
}

void is_nan(const BindContext& node, Routine& routine) {
  add_float_test(node, routine, [](auto x) { return std::isnan(x); });
}

void is_inf(const BindContext& node, Routine& routine) {
  const bool positive = node.attributes().flag("detect_positive");
  const bool negative = node.attributes().flag("detect_negative");
  add_float_test(node, routine,
                 [=](auto x) { return std::isinf(x) && (x > 0 ? positive : negative); });
}

/// An element is `words` of type Bits. There is no branch, so that the compiler can use vectors.
template <class Bits, int64_t words = 1>
void choose(const void* const* inputs, void* output, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(inputs[0]);
  const auto* a = static_cast<const std::byte*>(inputs[1]);
  const auto* b = static_cast<const std::byte*>(inputs[2]);
  for (int64_t i = 0; i < count * words; ++i) {
    Bits first = 0;
    Bits second = 0;
    std::memcpy(&first, a + (i * sizeof(Bits)), sizeof(Bits));
    std::memcpy(&second, b + (i * sizeof(Bits)), sizeof(Bits));
    const auto mask = static_cast<Bits>(-static_cast<Bits>(condition[i / words] != 0));
    const Bits chosen = (first & mask) | (second & ~mask);
    std::memcpy(static_cast<std::byte*>(output) + (i * sizeof(Bits)), &chosen, sizeof(Bits));
  }
}

void where(const BindContext& node, Routine& routine) {
  const DType type = node.out().type;
  constexpr std::array by_width = {choose<uint8_t>, choose<uint16_t>, choose<uint32_t>,
                                   choose<uint64_t>, choose<uint64_t, 2>};
  add_map(routine, "loop", {{node.in(0), DType::boolean}, {node.in(1), type}, {node.in(2), type}},
          {node.out(), type}, by_width.at(std::countr_zero(size_of(type))));
}

}  // namespace

std::vector<Kernel> elementwise_kernels() {
  std::vector<Kernel> kernels = {
      unary<plain<Kind::abs>>("Abs"),
      unary<plain<Kind::acos>>("Acos"),
      unary<plain<Kind::acosh>>("Acosh"),
      {"Add", binary<Binary::add>},
      {"And", logical<std::bit_and<>>},
      unary<plain<Kind::asin>>("Asin"),
      unary<plain<Kind::asinh>>("Asinh"),
      unary<plain<Kind::atan>>("Atan"),
      unary<plain<Kind::atanh>>("Atanh"),
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<Binary::bitwise_and>},
      unary<plain<Kind::bitwise_not>>("BitwiseNot"),
      {"BitwiseOr", binary<Binary::bitwise_or>},
      {"BitwiseXor", binary<Binary::bitwise_xor>},
      unary<plain<Kind::ceil>>("Ceil"),
      unary<with_alpha<Kind::celu>>("Celu"),
      {.op = "Clip", .bind = clip, .formula = known_clip},
      unary<plain<Kind::cos>>("Cos"),
      unary<plain<Kind::cosh>>("Cosh"),
      {"Div", binary<Binary::divide>},
      unary<with_alpha<Kind::elu>>("Elu"),
      {"Equal", comparison<simd::Comparison::equal>},
      unary<plain<Kind::erf>>("Erf"),
      unary<plain<Kind::exp>>("Exp"),
      unary<plain<Kind::expm1>>("Expm1"),
      unary<plain<Kind::floor>>("Floor"),
      unary<gelu>("Gelu"),
      {"Greater", comparison<simd::Comparison::greater>},
      {"GreaterOrEqual", comparison<simd::Comparison::greater_or_equal>},
      unary<hard_sigmoid>("HardSigmoid"),
      unary<plain<Kind::hard_swish>>("HardSwish"),
      {"IsInf", is_inf},
      {"IsNaN", is_nan},
      unary<with_alpha<Kind::leaky_relu>>("LeakyRelu"),
      {"Less", comparison<simd::Comparison::less>},
      {"LessOrEqual", comparison<simd::Comparison::less_or_equal>},
      unary<plain<Kind::log>>("Log"),
      unary<plain<Kind::log1p>>("Log1p"),
      unary<plain<Kind::mish>>("Mish"),
      {"Mod", modulo},
      {"Mul", binary<Binary::multiply>},
      unary<plain<Kind::negate>>("Neg"),
      {"Not", logical_not},
      {"Or", logical<std::bit_or<>>},
      {"Pow", power},
      {"PRelu", binary<Binary::prelu>},
      unary<plain<Kind::reciprocal>>("Reciprocal"),
      unary<plain<Kind::relu>>("Relu"),
      unary<plain<Kind::round>>("Round"),
      unary<scaled_tanh>("ScaledTanh"),
      unary<selu>("Selu"),
      unary<shrink>("Shrink"),
      unary<plain<Kind::sigmoid>>("Sigmoid"),
      unary<plain<Kind::sign>>("Sign"),
      unary<plain<Kind::sin>>("Sin"),
      unary<plain<Kind::sinh>>("Sinh"),
      unary<plain<Kind::softplus>>("Softplus"),
      unary<plain<Kind::softsign>>("Softsign"),
      unary<plain<Kind::sqrt>>("Sqrt"),
      {"Sub", binary<Binary::subtract>},
      unary<with_alpha<Kind::swish>>("Swish"),
      unary<plain<Kind::tan>>("Tan"),
      unary<plain<Kind::tanh>>("Tanh"),
      unary<with_alpha<Kind::thresholded_relu>>("ThresholdedRelu"),
      {"Where", where},
      {"Xor", logical<std::bit_xor<>>},
  };
  for (Kernel& kernel : kernels) kernel.in_place = true;
  // These make several passes, so they need memory of their own.
  kernels.insert(kernels.end(), {
                                    {"Max", extreme<Binary::maximum>},
                                    {"Mean", sum<true>},
                                    {"Min", extreme<Binary::minimum>},
                                    {"Sum", sum<false>},
                                });
  for (Kernel& kernel : kernels) kernel.layouts = LayoutPolicy::follow;
  return kernels;
}

}  // namespace onnxrun
