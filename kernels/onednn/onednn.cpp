#include "kernels/onednn/onednn.h"

#include <sys/prctl.h>

#include <algorithm>

#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/native/convolution.h"
#include "kernels/onednn/operators.h"

namespace onnxrun::onednn {
namespace {

using Test = bool (*)(const PrepareContext& node);

/// Whether axis 0 of input 0 is a batch, whose samples the operator computes apart from each other.
enum class Samples { apart, with_matrix, mixed };

struct Operator {
  std::string_view op;
  /// Whether oneDNN gives the right answer.
  Test is_right;
  /// Whether `auto` takes it.
  Test is_faster;
  bool (*bind)(const BindContext& node, Routine& routine, Weights* weights);
  /// Input 1 is weights, which are packed if they are constant.
  bool has_weights = false;
  Samples samples = Samples::apart;
};

bool is_float32(const PrepareContext& node) { return node.type(0) == DType::float32; }

/// The narrower floats are computed in float32. oneDNN's integers go through floats, and lose
/// digits.
bool computes_float32(const PrepareContext& node) {
  return is_floating(node.type(0)) && compute_type(node.type(0)) == DType::float32;
}

/// It gives no indices.
bool is_plain_pool(const PrepareContext& node) {
  return computes_float32(node) && !node.has_output(1);
}

bool is_inference(const PrepareContext& node) {
  const BatchNormParameters parameters = batch_norm_parameters(node.node());
  return computes_float32(node) && !parameters.is_training && !parameters.is_per_activation;
}

/// oneDNN wants constant signed weights without zero points, and one scale and one zero point for
/// the data.
bool has_plain_bytes(const PrepareContext& node) {
  const auto is_single = [&](size_t i) {
    return !node.has_input(i) || product(node.shape(i)) == 1;
  };
  const Tensor* zero_points = node.constant(5);
  const bool is_symmetric =
      !node.has_input(5) ||
      (zero_points != nullptr && node.type(5) == DType::int8 &&
       std::ranges::count(zero_points->values<int8_t>(), 0) == zero_points->size());
  return node.options().cpu.has_vnni && node.constant(1) != nullptr &&
         node.type(1) == DType::int8 && is_symmetric && is_single(2) && is_single(4) &&
         node.type(2) == DType::float32 && node.rank(3) <= 1;
}

bool never(const PrepareContext& /*node*/) { return false; }
bool has_wider_vectors(const PrepareContext& node) { return node.options().cpu.sve_bits > 128; }
bool has_amx(const PrepareContext& node) { return node.options().cpu.has_amx; }

/// The native kernels leave lanes idle on narrow groups.
bool is_faster_conv(const PrepareContext& node) {
  if (has_wider_vectors(node)) return true;
  const auto filters = Filters::of_conv(node);
  if (!filters || filters->groups == 1 || filters->is_channelwise() || filters->are_few())
    return false;
  return 4 * filters->out_channels < simd::registers().lanes;
}

bool is_faster_conv_transpose(const PrepareContext& node) {
  if (has_wider_vectors(node)) return true;
  const auto filters = Filters::of_conv_transpose(node);
  return filters && filters->groups > 1 && !filters->are_few() &&
         filters->in_channels * filters->out_channels > 1 &&
         filters->out_channels < simd::registers().lanes;
}

template <BindProduct bind>
bool bind_with(const BindContext& node, Routine& routine, Weights* weights) {
  return bind_product(bind, node, routine, weights);
}

std::vector<Operator> operators() {
  using enum Samples;
  return {
      {"AveragePool", is_plain_pool, never, bind_pool},
      {"BatchNormalization", is_inference, never, bind_batch_norm},
      {"Conv", computes_float32, is_faster_conv, bind_conv, true},
      {"ConvTranspose", computes_float32, is_faster_conv_transpose, bind_conv_transpose, true},
      {"Gemm", computes_float32, has_wider_vectors, bind_with<bind_gemm>, true, mixed},
      {"GlobalAveragePool", computes_float32, never, bind_pool},
      {"MatMul", computes_float32, has_wider_vectors, bind_with<bind_matmul>, true, with_matrix},
      {"MaxPool", is_plain_pool, never, bind_pool},
      {"com.microsoft.FusedMatMul", computes_float32, has_wider_vectors,
       bind_with<bind_scaled_matmul>, true, mixed},
      {"com.microsoft.MatMulIntegerToFloat", has_plain_bytes, has_amx, bind_quantized_matmul, true,
       with_matrix},
      {"onnxrun.Linear", computes_float32, has_wider_vectors, bind_with<bind_matmul>, true,
       with_matrix},
      {"onnxrun.QuantizedConv", has_plain_bytes, has_amx, bind_quantized_conv, true},
      {"onnxrun.Reorder", is_float32, never, bind_reorder},
  };
}

/// oneDNN generates code for each size, which costs more than many runs. So `auto` takes it only
/// where the sizes are fixed, or where one primitive can serve each sample of a batch in turn.
bool has_fixed_sizes(const PrepareContext& node) {
  for (size_t i = 0; i < node.input_count(); ++i) {
    if (node.has_input(i) && !are_numbers(node.shape(i))) return false;
  }
  return true;
}

bool has_fixed_samples(const Operator& op, const PrepareContext& node) {
  // A sample of a matrix is one row, which is too little work for a primitive.
  if (node.rank(0) < 3 || !product(node.shape(0), 1).is_number()) return false;
  if (op.samples == Samples::with_matrix && node.rank(1) != 2) return false;
  return op.samples != Samples::mixed && (!op.has_weights || are_numbers(node.shape(1)));
}

bool takes_bfloat16(const Operator& op, const PrepareContext& node) {
  const Tensor* weights = op.has_weights ? node.constant(1) : nullptr;
  return node.options().precision == Precision::bfloat16 && weights != nullptr &&
         weights->type() == DType::float32;
}

class OnednnImplementation : public Implementation {
 public:
  OnednnImplementation(const Operator& op, const PrepareContext& node, Bind natively,
                       bool goes_by_sample)
      : bind_(op.bind), natively_(natively), goes_by_sample_(goes_by_sample) {
    const Tensor* constant = op.has_weights ? node.constant(1) : nullptr;
    if (constant != nullptr &&
        (constant->type() == DType::float32 || constant->type() == DType::int8))
      weights_ = std::make_unique<Weights>(*constant, takes_bfloat16(op, node));
  }

  void bind(const BindContext& node, Routine& routine) const override {
    // oneDNN refuses some empty inputs, and leaves the result of others unwritten.
    if (node.in(0).size() > 0 && binds_primitive(node, routine)) return;
    routine = {};
    natively_(weights_ ? node.with_input_at(1, weights_->as_given(routine)) : node, routine);
  }

  void pack() override {
    if (weights_) weights_->detach();
  }
  bool holds(size_t input) const override { return weights_ && input == 1; }
  Backend backend() const override { return Backend::onednn; }

 private:
  bool binds_primitive(const BindContext& node, Routine& routine) const {
    const auto bind_part = [&](const BindContext& part, Routine& into) {
      return bind_(part, into, weights_.get());
    };
    try {
      return goes_by_sample_ && node.rank(0) >= 3 ? bind_each_sample(node, routine, bind_part)
                                                  : bind_part(node, routine);
    } catch (const dnnl::error&) {
      return false;  // It finds some sizes to be beyond it only when it writes the code.
    }
  }

  decltype(Operator::bind) bind_;
  Bind natively_;
  bool goes_by_sample_;
  std::unique_ptr<Weights> weights_;
};

}  // namespace

CpuFeatures cpu_features() {
  // Each set of instructions has the bits of those that it includes.
  const auto has = [own = static_cast<unsigned>(dnnl::get_effective_cpu_isa())](dnnl::cpu_isa isa) {
    return (own & static_cast<unsigned>(isa)) == static_cast<unsigned>(isa);
  };
  const int sve_bytes = std::max(prctl(PR_SVE_GET_VL), 0) & PR_SVE_VL_LEN_MASK;
  return {has(dnnl::cpu_isa::avx512_core_vnni) || has(dnnl::cpu_isa::avx2_vnni),
          has(dnnl::cpu_isa::avx512_core_amx), 8 * sve_bytes, has(dnnl::cpu_isa::avx512_core_bf16)};
}

Prepared prepare(const PrepareContext& node, Bind natively) {
  static const auto* const all = new std::vector(by_operator<Operator>({operators}));
  const std::optional<Operator>& op = (*all)[node.node().schema->number];
  const Backend backend = node.options().backend;
  if (backend == Backend::native || !op || !op->is_right(node)) return nullptr;
  if (backend == Backend::onednn || takes_bfloat16(*op, node))
    return std::make_shared<OnednnImplementation>(*op, node, natively, false);
  if (node.is_being_bound() || !op->is_faster(node)) return nullptr;
  const bool is_fixed = has_fixed_sizes(node);
  if (!is_fixed && !has_fixed_samples(*op, node)) return nullptr;
  return std::make_shared<OnednnImplementation>(*op, node, natively, !is_fixed);
}

}  // namespace onnxrun::onednn
