#pragma once

#include <onnxrun/api.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace onnxrun {

enum class ErrorKind {
  file,         ///< A file cannot be read or written, or is not what it should be.
  model,        ///< The model is malformed.
  unsupported,  ///< The model is valid, but uses something that onnxrun lacks.
  argument,     ///< A feed, a name or an option does not suit the model.
  shape,        ///< A node cannot accept the sizes or types that reach it.
  data,         ///< A node cannot accept the values that reach it.
  memory,       ///< Memory ran out, or the run would pass its limit.
  cancelled,    ///< The run was cancelled, or passed its deadline.
};

ONNXRUN_API std::string to_string(ErrorKind kind);

/// Every failure of the library. `what()` is written for the person who runs the model.
class ONNXRUN_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, std::string node = {},
        std::vector<std::string> tensors = {});

  ErrorKind kind() const noexcept { return kind_; }
  /// The name of the node that failed, or empty.
  const std::string& node() const noexcept { return node_; }
  /// The names of the tensors involved.
  const std::vector<std::string>& tensors() const noexcept { return tensors_; }

 private:
  ErrorKind kind_;
  std::string node_;
  std::vector<std::string> tensors_;
};

}  // namespace onnxrun
