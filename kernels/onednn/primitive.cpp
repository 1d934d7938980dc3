#include "kernels/onednn/primitive.h"

#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

using dnnl::algorithm;

void append_activation(dnnl::post_ops& steps, const Unary& function) {
  using enum Unary::Kind;
  const auto append = [&](algorithm kind, float alpha = 0, float beta = 0) {
    steps.append_eltwise(kind, alpha, beta);
  };
  switch (function.kind) {
    case affine: return append(algorithm::eltwise_linear, function.alpha);
    case relu:
    case leaky_relu: return append(algorithm::eltwise_relu, function.alpha);
    case clip: return append(algorithm::eltwise_clip, function.alpha, function.beta);
    case elu: return append(algorithm::eltwise_elu, function.alpha);
    case hard_sigmoid: return append(algorithm::eltwise_hardsigmoid, function.alpha, function.beta);
    case hard_swish: return append(algorithm::eltwise_hardswish, 1.0F / 6, 0.5F);
    case sigmoid: return append(algorithm::eltwise_logistic);
    case swish: return append(algorithm::eltwise_swish, function.alpha);
    case tanh: return append(algorithm::eltwise_tanh);
    case gelu: return append(algorithm::eltwise_gelu_erf);
    default: return append(algorithm::eltwise_gelu_tanh);
  }
}

/// A primitive with its memory objects, so that a run only has to set their addresses.
class Execution {
 public:
  Execution(const dnnl::primitive_desc_base& primitive, const std::vector<Argument>& arguments)
      : primitive_(primitive.get()), stream_(cpu_engine()), threads_(thread_count()) {
    for (const auto& [role, description, place] : arguments) {
      const dnnl::memory& memory = memories_.emplace_back(description, cpu_engine(), nullptr);
      arguments_.push_back({role, memory.get()});
      places_.push_back(place);
    }
  }

  void operator()(const Call& call) const {
    const ThreadScope scope(threads_);
    for (size_t i = 0; i < memories_.size(); ++i) memories_[i].set_data_handle(call.at(places_[i]));
    // The C interface takes an array, where the C++ one would build a map on every call.
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()),
                               arguments_.data()),
        "could not execute a primitive");
  }

 private:
  dnnl::primitive primitive_;
  dnnl::stream stream_;
  int threads_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
  std::vector<Place> places_;
};

}  // namespace

const dnnl::engine& cpu_engine() {
  // Never destroyed: a Session in a static variable may outlive everything else here.
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::memory::desc descriptor(const Operand& operand) {
  return {operand.shape, dnnl::memory::data_type::f32, operand.strides};
}

dnnl::memory::desc any_format(const Shape& shape) {
  return {shape, dnnl::memory::data_type::f32, dnnl::memory::format_tag::any};
}

dnnl::primitive_attr base_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

bool is_fast(const dnnl::primitive_desc_base& primitive) {
  return primitive &&
         std::string_view(primitive.impl_info_str()).find("ref") == std::string_view::npos;
}

int threads_for(double flops) {
  constexpr double least_worth_sharing = 3e5;
  return flops < least_worth_sharing ? 1 : thread_count();
}

void add_primitive(Routine& routine, const dnnl::primitive_desc_base& primitive,
                   std::vector<Argument> arguments) {
  const dnnl::memory::desc scratchpad = primitive.scratchpad_desc();
  if (const auto bytes = static_cast<int64_t>(scratchpad.get_size()); bytes > 0) {
    arguments.push_back(
        {DNNL_ARG_SCRATCHPAD, scratchpad, routine.temporary(DType::uint8, {bytes}).place});
  }
  routine.add(format("onednn {}", primitive.impl_info_str()), Execution(primitive, arguments));
}

PostOps::PostOps(const BindContext& node, Routine& routine, const Layout& layout,
                 const std::function<Operand(const Operand&)>& view) {
  for (const PostOp& step : post_ops(node.node())) {
    if (!step.residual) {
      append_activation(steps_, step.function);
      continue;
    }
    // In any layout but the result's, the operand would send oneDNN to its reference code.
    const Operand operand = view(routine.read_as(node.in(*step.residual), DType::float32, layout));
    arguments_.push_back({DNNL_ARG_ATTR_MULTIPLE_POST_OP(steps_.len()) | DNNL_ARG_SRC_1,
                          descriptor(operand), operand.place});
    steps_.append_binary(algorithm::binary_add, descriptor(operand));
  }
}

dnnl::primitive_attr PostOps::attributes() const {
  dnnl::primitive_attr attributes = base_attributes();
  attributes.set_post_ops(steps_);
  return attributes;
}

}  // namespace onnxrun
