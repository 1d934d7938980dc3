#include "engine/cli/mapped_arrays.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <numeric>

#include "graph/core/types.h"
#include "graph/files/npy.h"

namespace onnxrun::cli {

MappedArrays::~MappedArrays() {
  for (const std::span<char> mapping : outputs_) munmap(mapping.data(), mapping.size());
}

std::optional<Tensor> MappedArrays::open(const std::filesystem::path& path, DType wanted) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) ||
      std::filesystem::file_size(path, ignored) < InputFile::block_bytes)
    return std::nullopt;
  const auto view = view_npy(inputs_.emplace_back(path).contents().view());
  if (!view || (!is_floating(wanted) && view->tensor.type() != wanted)) return std::nullopt;
  Shape& strides = strides_[view->tensor.data()];
  const Shape& shape = view->tensor.shape();
  if (view->is_column_major)
    std::exclusive_scan(shape.begin(), shape.end(), std::back_inserter(strides), int64_t{1},
                        std::multiplies{});
  return view->tensor;
}

std::map<std::string, Shape> MappedArrays::strides_of(const Feeds& feeds) const {
  std::map<std::string, Shape> strides;
  for (const auto& [name, feed] : feeds) {
    if (holds(feed) && !strides_.at(feed.data()).empty()) strides[name] = strides_.at(feed.data());
  }
  return strides;
}

Tensor MappedArrays::create(const std::filesystem::path& path, DType type, const Shape& shape) {
  const Tensor outline = Tensor::borrow(type, shape, nullptr);
  const std::string head = npy_header(type, shape);
  const size_t size = head.size() + outline.bytes();
  const int descriptor = drafts_.emplace_back(path).descriptor();
  // A disk that fills up under a mapping would end the process with a signal.
  if (const int code = posix_fallocate(descriptor, 0, static_cast<off_t>(size)); code != 0)
    throw system_failure("write", path, code);
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (mapping == MAP_FAILED) throw system_failure("write", path, errno);
  const std::span<char> bytes = outputs_.emplace_back(static_cast<char*>(mapping), size);
  head.copy(bytes.data(), head.size());
  return Tensor::borrow(type, shape, bytes.subspan(head.size()).data());
}

void MappedArrays::commit() { drafts_.front().commit(); }

void MappedArrays::drop_pages() const {
  for (const InputFile& file : inputs_) file.contents().lend(file.contents().view());
  for (const std::span<char> mapping : outputs_)
    madvise(mapping.data(), mapping.size(), MADV_DONTNEED);
}

}  // namespace onnxrun::cli
