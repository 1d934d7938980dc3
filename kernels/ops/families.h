// The tables of kernels, one per family of operators.
#pragma once

#include <vector>

#include "kernels/core/kernel.h"

namespace onnxrun {

std::vector<Kernel> algebra_kernels();
std::vector<Kernel> attention_kernels();
std::vector<Kernel> blocks_kernels();
std::vector<Kernel> cast_kernels();
std::vector<Kernel> classical_kernels();
std::vector<Kernel> contrib_attention_kernels();
std::vector<Kernel> convolution_kernels();
std::vector<Kernel> detection_kernels();
std::vector<Kernel> elementwise_kernels();
std::vector<Kernel> index_kernels();
std::vector<Kernel> matmul_kernels();
std::vector<Kernel> movement_kernels();
std::vector<Kernel> normalization_kernels();
std::vector<Kernel> packing_kernels();
std::vector<Kernel> pooling_kernels();
std::vector<Kernel> quantization_kernels();
std::vector<Kernel> quantized_product_kernels();
std::vector<Kernel> random_kernels();
std::vector<Kernel> recurrent_kernels();
std::vector<Kernel> reduction_kernels();
std::vector<Kernel> reshape_kernels();
std::vector<Kernel> resize_kernels();
std::vector<Kernel> sampling_kernels();
std::vector<Kernel> selection_kernels();
std::vector<Kernel> sequence_kernels();
std::vector<Kernel> signal_kernels();
std::vector<Kernel> softmax_kernels();
std::vector<Kernel> source_kernels();
std::vector<Kernel> stateful_kernels();
std::vector<Kernel> text_kernels();

}  // namespace onnxrun
