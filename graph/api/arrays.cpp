#include <onnxrun/arrays.h>

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "graph/files/file.h"
#include "graph/files/npy.h"
#include "graph/files/npz.h"
#include "graph/files/output_file.h"
#include "graph/onnx/import.h"

namespace onnxrun {
namespace {

/// Runs a codec, and gives its complaints the file as their subject.
template <class Codec>
auto about(const std::filesystem::path& path, const Codec& codec) {
  try {
    return guarded(codec);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::memory) throw;
    throw file_error(path, error.what());
  }
}

template <class Encoder>
void save(const std::filesystem::path& path, const Encoder& encode) {
  const std::vector<Encoded> stretches = about(path, encode);
  guarded([&] {
    std::vector<std::string_view> parts;
    for (const auto& [head, data] : stretches) parts.insert(parts.end(), {head, data});
    write_file(path, parts);
  });
}

NamedTensors decode_any(std::string_view bytes, const TypeHint& hint) {
  if (is_npy(bytes)) return {{"", decode_npy(bytes, hint ? hint("") : DType::undefined)}};
  if (is_npz(bytes)) return decode_npz(bytes, hint);
  std::string_view kind = recognize(bytes);
  if (kind.empty()) {
    if (const auto tensor = import_tensor(bytes)) return {*tensor};
    if (looks_like_model(bytes)) kind = "an ONNX model";
  }
  const std::string_view wanted = "a .npy, .npz or TensorProto .pb file";
  throw Error(ErrorKind::file,
              kind.empty() ? format("is not {}", wanted) : format("is {}, not {}", kind, wanted));
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) {
  const std::string bytes = guarded([&] { return InputFile(path).read_all(); });
  return about(path, [&] { return decode_npy(bytes); });
}

NamedTensors load_arrays(const std::filesystem::path& path, const TypeHint& hint) {
  const std::string bytes = guarded([&] { return InputFile(path).read_all(); });
  return about(path, [&] { return decode_any(bytes, hint); });
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  save(path, [&] { return std::vector{encode_npy(tensor)}; });
}

void save_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  save(path, [&] { return encode_npz(tensors); });
}

}  // namespace onnxrun
