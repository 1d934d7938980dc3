#include "kernels/onednn/primitive.h"

#include <algorithm>

#include "graph/core/text.h"
#include "kernels/core/threads.h"
#include "kernels/onednn/code_cache.h"

namespace onnxrun::onednn {
namespace {

dnnl::memory::data_type data_type(DType type) {
  using enum dnnl::memory::data_type;
  if (type == DType::int8) return s8;
  if (type == DType::uint8) return u8;
  if (type == DType::bfloat16) return bf16;
  return type == DType::int32 ? s32 : f32;
}

/// A primitive with its memory objects, so that a run only has to set their addresses.
class Execution {
 public:
  Execution(const dnnl::primitive_desc_base& primitive, const std::vector<Argument>& arguments)
      : primitive_(compile(primitive)), stream_(cpu_engine()), threads_(thread_count()) {
    for (const auto& [role, description, place] : arguments) {
      const dnnl::memory& memory = memories_.emplace_back(description, cpu_engine(), nullptr);
      arguments_.push_back({role, memory.get()});
      places_.push_back(place);
    }
  }

  void operator()(const Call& call) const {
    const ThreadScope scope(threads_);
    if (threads_ > 1) rest_team();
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

bool is_fast(const dnnl::primitive_desc_base& primitive) {
  if (!primitive) return false;
  // The reference code for reorders is called "simple".
  const std::string_view name = primitive.impl_info_str();
  return name.find("ref") == std::string_view::npos && !name.starts_with("simple");
}

bool has_modest_steps(const Window& window) {
  constexpr int64_t longest = 1024;
  return std::ranges::all_of(window, [](const WindowAxis& axis) {
    return axis.stride <= longest && axis.dilation <= longest;
  });
}

int threads_for(double flops) {
  // All or one: libgomp would end the threads that a smaller team leaves out.
  return threads_worth(flops / 2) > 1 ? thread_count() : 1;
}

Descriptor descriptor(const Operand& operand) {
  return {operand.shape, data_type(operand.type), operand.strides};
}

dnnl::primitive_attr base_attributes() {
  dnnl::primitive_attr attributes;
  // With the default scratchpad, a primitive crashes on any thread but the one that made it.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // ONEDNN_DEFAULT_FPMATH_MODE could else lower the precision.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

void add_primitive(Routine& routine, const dnnl::primitive_desc_base& primitive,
                   std::vector<Argument> arguments) {
  const Descriptor scratchpad = primitive.scratchpad_desc();
  if (const auto bytes = static_cast<int64_t>(scratchpad.get_size()); bytes > 0)
    arguments.push_back(
        {DNNL_ARG_SCRATCHPAD, scratchpad, routine.temporary(DType::uint8, {bytes}).place});
  routine.add(format("onednn {}", primitive.impl_info_str()), Execution(primitive, arguments));
  routine.backend = Backend::onednn;
}

}  // namespace onnxrun::onednn
