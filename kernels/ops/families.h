// The tables of kernels, one per family of operators.
#pragma once

#include <vector>

#include "kernels/kernel.h"

namespace onnxrun {

std::vector<Kernel> attention_kernels();
std::vector<Kernel> convolution_kernels();
std::vector<Kernel> elementwise_kernels();
std::vector<Kernel> index_kernels();
std::vector<Kernel> matmul_kernels();
std::vector<Kernel> movement_kernels();
std::vector<Kernel> normalization_kernels();
std::vector<Kernel> pooling_kernels();
std::vector<Kernel> recurrent_kernels();
std::vector<Kernel> reduction_kernels();
std::vector<Kernel> resize_kernels();

}  // namespace onnxrun
