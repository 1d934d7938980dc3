#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>

namespace onnxrun {

/// Whether `path` is the model's file at `source`, or one of its files of external data.
bool holds_model(const std::filesystem::path& path, onnx::ModelProto& model,
                 const std::filesystem::path& source);

/// Writes a model that was read from `source`. ONNX lets no location leave the model's folder, so
/// in another folder the external data is copied too, under its own name where that is free.
void export_model(onnx::ModelProto& model, const std::filesystem::path& source,
                  const std::filesystem::path& path);

}  // namespace onnxrun
