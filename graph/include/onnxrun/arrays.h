// Tensors in files. Every writer replaces its file whole or not at all.
#pragma once

#include <onnxrun/api.h>
#include <onnxrun/tensor.h>

#include <filesystem>
#include <functional>
#include <string_view>

namespace onnxrun {

/// NumPy saves bfloat16 and most narrower types as anonymous bytes. Given the name of such an
/// array, this says which type it has.
using TypeHint = std::function<DType(std::string_view name)>;

ONNXRUN_API Tensor load_npy(const std::filesystem::path& path);

/// Reads a .npy, a .npz or an ONNX TensorProto, told apart by content. The one tensor of a .npy has
/// an empty name.
ONNXRUN_API NamedTensors load_arrays(const std::filesystem::path& path, const TypeHint& hint = {});

ONNXRUN_API void save_npy(const std::filesystem::path& path, const Tensor& tensor);

ONNXRUN_API void save_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace onnxrun
