#include "kernels/onednn/weighted.h"

#include <algorithm>

#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"

namespace onnxrun::onednn {
namespace {

/// Returns false for a function that oneDNN lacks or gets wrong. Its clip and hard sigmoid turn a
/// NaN into a number, its elu and gelu by tanh lose the digits of small results, and its gelu by
/// erf overflows near the largest floats.
bool append_function(dnnl::post_ops& chain, const Unary& function) {
  using enum dnnl::algorithm;
  using Kind = Unary::Kind;
  const auto [kind, alpha, beta] = function;
  const auto append = [&](dnnl::algorithm algorithm, float a = 0, float b = 0) {
    chain.append_eltwise(algorithm, a, b);
    return true;
  };
  switch (kind) {
    case Kind::affine: return append(eltwise_linear, alpha, beta);
    // Its own relu drops a NaN. An elu that scales by zero does not.
    case Kind::relu: return append(eltwise_elu, -0.0F);
    case Kind::leaky_relu: return alpha != 0 && append(eltwise_relu, alpha);
    case Kind::hard_swish: return append(eltwise_hardswish, 1.0F / 6, 0.5F);
    case Kind::sigmoid: return append(eltwise_logistic);
    case Kind::swish: return append(eltwise_swish, alpha);
    case Kind::tanh: return append(eltwise_tanh);
    default: return false;
  }
}

dnnl::post_ops post_ops_of(Routine& routine, const BindContext& node,
                           const WeightedPrimitive& primitive, std::vector<Argument>& arguments) {
  dnnl::post_ops chain;
  for (const auto& [function, residual] : post_ops(node.node())) {
    if (residual) {
      Operand addend = primitive.y;
      addend.place = routine.read_as(node.in(*residual), DType::float32, primitive.layout).place;
      arguments.push_back(
          argument(DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len()) | DNNL_ARG_SRC_1, addend));
      chain.append_binary(dnnl::algorithm::binary_add, descriptor(addend));
    } else if (!append_function(chain, function)) {
      break;
    }
  }
  return chain;
}

/// oneDNN's favourite format changes with the sizes. One that exists already is as good, if the
/// same implementation takes it.
dnnl::primitive_desc choose_format(const WeightedPrimitive& primitive,
                                   const WeightedPrimitive::Describe& describe,
                                   const Weights* packed, const dnnl::post_ops& chain) {
  dnnl::primitive_attr attributes = base_attributes();
  attributes.set_post_ops(chain);
  if (primitive.scales) attributes.set_scales_mask(DNNL_ARG_WEIGHTS, primitive.scale_mask);
  if (primitive.zero_point) attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
  const Descriptor plain = descriptor(primitive.weights);
  if (packed == nullptr && !primitive.reorders_weights) return describe(plain, attributes);
  const auto type =
      primitive.x.type == DType::bfloat16 ? dnnl::memory::data_type::bf16 : plain.get_data_type();
  dnnl::primitive_desc favourite =
      describe({plain.get_dims(), type, dnnl::memory::format_tag::any}, attributes);
  // A format of bytes also holds sums, which serve only one type of data and its zero point.
  if (!favourite || packed == nullptr || primitive.weights.type != DType::float32) return favourite;
  const std::vector<Descriptor> formats = packed->formats();
  if (std::ranges::count(formats, favourite.weights_desc()) > 0) return favourite;
  for (const Descriptor& existing : formats) {
    dnnl::primitive_desc pinned = existing.get_dims() == plain.get_dims()
                                      ? describe(existing, attributes)
                                      : dnnl::primitive_desc();
    if (pinned && std::string_view(pinned.impl_info_str()) == favourite.impl_info_str())
      return pinned;
  }
  return favourite;
}

Place place_weights(Routine& routine, const Operand& weights, Weights* packed,
                    const Descriptor& wanted) {
  const Descriptor plain = descriptor(weights);
  if (packed != nullptr) return packed->in_format(routine, wanted, plain);
  if (wanted == plain) return weights.place;
  const Place staged =
      routine.temporary(DType::uint8, {static_cast<int64_t>(wanted.get_size())}).place;
  const dnnl::reorder::primitive_desc reorder(cpu_engine(), plain, cpu_engine(), wanted,
                                              base_attributes());
  add_primitive(routine, reorder,
                {argument(DNNL_ARG_FROM, weights), {DNNL_ARG_TO, wanted, staged}});
  return staged;
}

}  // namespace

std::optional<size_t> add_weighted(Routine& routine, const WeightedPrimitive& primitive,
                                   const WeightedPrimitive::Describe& describe, Weights* packed,
                                   const BindContext* node) {
  std::vector<Argument> arguments;
  dnnl::post_ops chain =
      node != nullptr ? post_ops_of(routine, *node, primitive, arguments) : dnnl::post_ops();
  const ThreadScope threads(threads_for(routine.flops));
  dnnl::primitive_desc chosen = choose_format(primitive, describe, packed, chain);
  // A deconvolution that wraps a convolution applies post-ops in reference code, which drops a NaN.
  if (chain.len() > 0 &&
      (!is_fast(chosen) || std::string_view(chosen.impl_info_str()).starts_with("conv:"))) {
    arguments.clear();
    chosen = choose_format(primitive, describe, packed, chain = {});
  }
  if (!is_fast(chosen)) return std::nullopt;

  const Descriptor format = chosen.weights_desc();
  arguments.push_back(
      {DNNL_ARG_WEIGHTS, format, place_weights(routine, primitive.weights, packed, format)});
  arguments.push_back(argument(DNNL_ARG_SRC, primitive.x));
  arguments.push_back(argument(DNNL_ARG_DST, primitive.y));
  if (primitive.bias) arguments.push_back(argument(DNNL_ARG_BIAS, *primitive.bias));
  if (primitive.scales)
    arguments.push_back(argument(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, *primitive.scales));
  if (primitive.zero_point)
    arguments.push_back(argument(DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, *primitive.zero_point));
  add_primitive(routine, chosen, std::move(arguments));
  return chain.len();
}

void add_dequantization(Routine& routine, const BindContext& node, int64_t channels,
                        WeightedPrimitive& primitive) {
  primitive.scales = routine.temporary(DType::float32, {channels});
  add_binary(routine, Binary::multiply, node.in(2).reshaped({}), node.in(3), *primitive.scales);
  if (node.has_input(4))
    primitive.zero_point = routine.read_as(node.in(4).reshaped({1}), DType::int32);
  if (node.has_input(6)) primitive.bias = routine.read_as(node.in(6), DType::float32);
}

}  // namespace onnxrun::onednn
