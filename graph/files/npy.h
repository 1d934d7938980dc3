// NumPy's .npy format. Errors are predicates that lack their subject: "is cut short".
#pragma once

#include <onnxrun/tensor.h>

#include <optional>
#include <string>
#include <string_view>

namespace onnxrun {

bool is_npy(std::string_view bytes);

/// `opaque_type` is the type of an array that NumPy saved as anonymous bytes.
Tensor decode_npy(std::string_view bytes, DType opaque_type = DType::undefined);

/// The numbers of a file, where they lie in it.
struct NpyView {
  Tensor tensor;
  bool is_column_major;
};

/// Nothing if they have to be decoded, or are not all there.
std::optional<NpyView> view_npy(std::string_view bytes);

/// The size of the whole file, from a prefix that includes the header.
uint64_t npy_file_size(std::string_view prefix);

/// A stretch of a file to be written. It ends in a view of a tensor's data, which may be large.
struct Encoded {
  std::string head;
  std::string_view data = {};
};

Encoded encode_npy(const Tensor& tensor);

/// What comes before the numbers in a file.
std::string npy_header(DType type, const Shape& shape);

}  // namespace onnxrun
