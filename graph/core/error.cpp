#include <onnxrun/error.h>

#include <filesystem>
#include <utility>

#include "graph/core/fault.h"
#include "graph/core/text.h"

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
    case ErrorKind::cancelled: return "cancelled";
  }
  return "unknown";
}

void rethrow_as_error() {
  try {
    throw;
  } catch (const Error&) {
    throw;
  } catch (const Fault& fault) {
    throw Error(fault.kind, std::string("a node of the model ") + fault.what());
  } catch (const std::bad_alloc&) {
    throw Error(ErrorKind::memory, "out of memory");
  } catch (const std::length_error&) {
    throw Error(ErrorKind::memory, "a size is beyond any memory");
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error(ErrorKind::file,
                format("cannot use {}: {}", quote(error.path1().native()), error.code().message()));
  } catch (const std::exception& error) {
    throw Error(ErrorKind::unsupported,
                format("onnxrun cannot deal with this: {}", escape(error.what())));
  }
}

}  // namespace onnxrun
