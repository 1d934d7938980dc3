#include <onnxrun/error.h>

#include <utility>

namespace onnxrun {

Error::Error(ErrorKind kind, const std::string& message, std::string node,
             std::vector<std::string> tensors)
    : std::runtime_error(message),
      kind_(kind),
      node_(std::move(node)),
      tensors_(std::move(tensors)) {}

std::string to_string(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::file: return "file";
    case ErrorKind::model: return "model";
    case ErrorKind::unsupported: return "unsupported";
    case ErrorKind::argument: return "argument";
    case ErrorKind::shape: return "shape";
    case ErrorKind::data: return "data";
    case ErrorKind::memory: return "memory";
  }
  return "unknown";
}

}  // namespace onnxrun
