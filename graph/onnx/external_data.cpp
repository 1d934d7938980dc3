#include "graph/onnx/external_data.h"

#include <algorithm>

#include "graph/core/text.h"

namespace onnxrun {
namespace fs = std::filesystem;
namespace {

// The Hugging Face cache links REPOSITORY/snapshots/REVISION/FILE to REPOSITORY/blobs/HASH. That is
// the file, or another link to blobs/XX/HASH in a store beside the repositories.
bool is_shared_store(const fs::path& folder) {
  std::error_code missing;
  return fs::exists(folder / ".huggingface-shared-blobs", missing);
}

std::optional<fs::path> repository_of(const fs::path& real_folder) {
  for (fs::path at = real_folder; at.has_relative_path(); at = at.parent_path()) {
    fs::path parent = at.parent_path();
    if (at.filename() == "snapshots" && parent.filename().native().find("--") != std::string::npos)
      return parent;
  }
  return std::nullopt;
}

bool lies_under(const fs::path& real_path, const std::vector<fs::path>& real_folders) {
  return std::ranges::any_of(real_folders, [&](const fs::path& folder) {
    return std::ranges::mismatch(folder, real_path).in1 == folder.end();
  });
}

}  // namespace

ExternalData::ExternalData(const ModelFiles& files, const fs::path& folder)
    : in_memory_(&files.external_data) {
  if (!folder.empty()) add_folder(folder);
}

ExternalData ExternalData::beside(const fs::path& model) {
  ExternalData external;
  // A link to the model alone leaves its data beside what the link leads to.
  for (const fs::path& link : follow_links(model)) external.add_folder(link.parent_path());
  return external;
}

void ExternalData::add_folder(const fs::path& folder) {
  folders_.push_back(folder);
  std::error_code missing;
  const fs::path real = fs::canonical(folder, missing);
  if (missing) return;
  // A model's neighbours in a shared store belong to other models.
  if (is_shared_store(real.parent_path())) return stores_.push_back(real.parent_path());
  roots_.push_back(real);
  if (const auto repository = repository_of(real)) {
    roots_.push_back(*repository / "blobs");
    const fs::path store = repository->parent_path() / "blobs";
    if (is_shared_store(store)) stores_.push_back(store);
  }
}

bool ExternalData::is_within_reach(const fs::path& path) const {
  std::error_code error;
  const fs::path real_path = fs::weakly_canonical(path, error);
  const auto is_own_link = [&](const fs::path& link) {
    return fs::is_symlink(link, error) &&
           lies_under(fs::canonical(link.parent_path(), error), roots_);
  };
  return lies_under(real_path, roots_) ||
         (lies_under(real_path, stores_) && std::ranges::any_of(follow_links(path), is_own_link));
}

const InputFile& ExternalData::open(const std::string& location) {
  const auto refusal = [&](std::string_view reason) {
    return Error(ErrorKind::file, format("is stored in {}, {}", quote(location), reason));
  };
  if (in_memory_ != nullptr && in_memory_->contains(location)) {
    current_ = std::make_unique<InputFile>(location, in_memory_->at(location));
    return *current_;
  }
  if (folders_.empty()) throw refusal("but no folder for external data was given");

  std::error_code error;
  const auto holder = std::ranges::find_if(
      folders_, [&](const fs::path& folder) { return fs::exists(folder / location, error); });
  const fs::path path = (holder != folders_.end() ? *holder : folders_[0]) / location;
  if (current_ && current_->stamp().path == path) return *current_;

  if (fs::path(location).is_absolute() || !is_within_reach(path))
    throw refusal("which is outside the model's folder");
  if (!fs::is_regular_file(path, error))
    throw refusal(format("but there is no such file in {}", quote(folders_[0].native())));
  current_ = std::make_unique<InputFile>(path);
  std::string head(std::min<uint64_t>(current_->stamp().size, 256), '\0');
  current_->read(0, std::as_writable_bytes(std::span(head)));
  if (is_failed_download(head)) throw refusal(format("which is {}", recognize(head)));
  stamps_.emplace(location, current_->stamp());
  return *current_;
}

}  // namespace onnxrun
