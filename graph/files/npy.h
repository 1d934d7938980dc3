// NumPy's .npy format. Errors are predicates that lack their subject: "is cut short".
#pragma once

#include <onnxrun/tensor.h>

#include <string>
#include <string_view>

namespace onnxrun {

bool is_npy(std::string_view bytes);

/// `opaque_type` is the type of an array that NumPy saved as anonymous bytes.
Tensor decode_npy(std::string_view bytes, DType opaque_type = DType::undefined);

/// The size of the whole file, from a prefix that includes the header.
uint64_t npy_file_size(std::string_view prefix);

/// A stretch of a file to be written. It ends in a view of a tensor's data, which may be large.
struct Encoded {
  std::string head;
  std::string_view data = {};
};

Encoded encode_npy(const Tensor& tensor);

}  // namespace onnxrun
