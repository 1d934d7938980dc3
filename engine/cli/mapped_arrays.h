// The .npy files of a tiled run, which may be larger than memory.
#pragma once

#include <onnxrun/session.h>

#include <deque>
#include <filesystem>
#include <optional>
#include <span>

#include "graph/files/output_file.h"

namespace onnxrun::cli {

/// Its tensors are valid while it lives.
class MappedArrays {
 public:
  MappedArrays() = default;
  MappedArrays(const MappedArrays&) = delete;
  MappedArrays& operator=(const MappedArrays&) = delete;
  ~MappedArrays();

  /// Nothing if the file is small, or has to be decoded, or checked to become integers of that
  /// type.
  std::optional<Tensor> open(const std::filesystem::path& path, DType wanted);
  bool holds(const Tensor& tensor) const { return strides_.contains(tensor.data()); }
  /// Of the feeds that `open` gave in Fortran's order.
  std::map<std::string, Shape> strides_of(const Feeds& feeds) const;

  /// A tensor in a draft of that file.
  Tensor create(const std::filesystem::path& path, DType type, const Shape& shape);
  bool has_draft() const { return !drafts_.empty(); }
  /// Gives the one draft its name.
  void commit();

  /// The system's cache keeps the pages for as long as it likes, but they no longer count as ours.
  void drop_pages() const;

 private:
  std::deque<InputFile> inputs_;
  /// By the tensors' data. Empty for a row-major one.
  std::map<const void*, Shape> strides_;
  std::deque<Draft> drafts_;
  std::vector<std::span<char>> outputs_;
};

}  // namespace onnxrun::cli
