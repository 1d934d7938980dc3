// What the C++ tests and the microbenchmarks share: models from ONNX's text syntax.
#pragma once

#include <onnxrun/onnxrun.h>

#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/ir.h"
#include "shape/facts/fact.h"

namespace onnxrun::test {

/// A serialized model of a graph in ONNX's text syntax. Each of `weights` becomes an initializer.
/// A text that starts with its own `<opset_import: ...>` keeps that.
std::string model_bytes(std::string_view graph, int opset = 17, const NamedTensors& weights = {});

/// A serialized message from protobuf's text format, for what ONNX's syntax cannot express.
std::string tensor_bytes(const std::string& tensor_proto);

Model parse_model(std::string_view graph, int opset = 17);

Session open_bytes(std::string_view bytes, const Options& options = {});
Session open_session(std::string_view graph, const Options& options = {});

/// What inference finds for the inputs as their author meant them.
struct Inferred {
  Model model;
  std::vector<Fact> facts;
  /// The complaints of the nodes that fail.
  std::vector<std::string> faults;

  /// "float32[batch, 6]"
  std::string of(std::string_view tensor) const;
  /// "[batch, 6]"
  std::string values_of(std::string_view tensor) const;
};

Inferred infer(std::string_view graph, int opset = 17);

/// The first value of that name.
ValueId id_of(const Model& model, std::string_view name);

/// Seeded, and from the standard normal distribution.
Tensor normal(const Shape& shape);

template <class T>
std::vector<T> values(const Tensor& tensor) {
  const auto all = tensor.values<T>();
  return {all.begin(), all.end()};
}

/// The Error that `action` must throw.
template <class Action>
Error error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("an Error was expected, but none was thrown");
}

}  // namespace onnxrun::test
