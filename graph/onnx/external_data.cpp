#include "graph/onnx/external_data.h"

#include <algorithm>

#include "graph/text.h"

namespace onnxrun {
namespace fs = std::filesystem;
namespace {

bool lies_under(const fs::path& real_path, const fs::path& root) {
  std::error_code error;
  const fs::path real_root = fs::canonical(root, error);
  return !error && std::ranges::mismatch(real_root, real_path).in1 == real_root.end();
}

}  // namespace

ExternalData::ExternalData(fs::path folder, fs::path other_root)
    : folder_(std::move(folder)), other_root_(std::move(other_root)) {}

ExternalData ExternalData::beside(const fs::path& model) {
  // The Hugging Face cache links a model and its data into one folder of blobs elsewhere.
  std::error_code error;
  return {fs::absolute(model).parent_path(), fs::canonical(model, error).parent_path()};
}

const InputFile& ExternalData::open(const std::string& location) {
  const auto refusal = [&](std::string_view reason) {
    return Error(ErrorKind::file, format("is stored in {}, {}", quote(location), reason));
  };
  if (in_memory_ != nullptr && in_memory_->contains(location)) {
    current_ = std::make_unique<InputFile>(location, in_memory_->at(location));
    return *current_;
  }
  if (folder_.empty()) throw refusal("but no folder for external data was given");

  std::error_code error;
  fs::path path = folder_ / location;
  // A link to the model alone leaves its data beside the real file.
  if (!fs::exists(path, error) && !other_root_.empty() && fs::exists(other_root_ / location, error))
    path = other_root_ / location;
  if (current_ && current_->stamp().path == path) return *current_;

  const fs::path real_path = fs::weakly_canonical(path, error);
  if (fs::path(location).is_absolute() ||
      (!lies_under(real_path, folder_) && !lies_under(real_path, other_root_))) {
    throw refusal("which is outside the model's folder");
  }
  if (!fs::is_regular_file(real_path, error)) {
    throw refusal(format("but there is no such file in {}", quote(folder_.native())));
  }
  current_ = std::make_unique<InputFile>(path);
  std::string head(std::min<uint64_t>(current_->stamp().size, 256), '\0');
  current_->read(0, std::as_writable_bytes(std::span(head)));
  if (is_failed_download(head)) throw refusal(format("which is {}", recognize(head)));
  stamps_.emplace(location, current_->stamp());
  return *current_;
}

}  // namespace onnxrun
