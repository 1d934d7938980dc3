#pragma once

#include <onnxrun/error.h>

#include <cfenv>
#include <stdexcept>
#include <string>
#include <vector>

namespace onnxrun {

/// Points at one axis of one input of a node.
struct InputAxis {
  size_t input;
  size_t axis;
};

/// A node's complaint, thrown by code that knows neither names nor history. Whoever walks the
/// graph catches it and turns it into an Error.
struct Fault : std::runtime_error {
  /// `complaint` follows the node's name: "cannot turn 6 elements into 8".
  explicit Fault(const std::string& complaint, std::vector<InputAxis> sizes = {},
                 ErrorKind fault_kind = ErrorKind::shape)
      : std::runtime_error(complaint), kind(fault_kind), blamed(std::move(sizes)) {}

  /// The node is wrong in itself, whatever reaches it.
  static Fault malformed(const std::string& complaint) {
    return Fault(complaint, {}, ErrorKind::model);
  }

  static Fault unsupported(const std::string& complaint) {
    return Fault(complaint, {}, ErrorKind::unsupported);
  }

  /// The values in `input` are to blame.
  static Fault in_data(const std::string& complaint, size_t input) {
    return Fault(complaint, {{input, 0}}, ErrorKind::data);
  }

  ErrorKind kind;
  /// The sizes whose history is worth telling.
  std::vector<InputAxis> blamed;
  /// Optional: what the node made of its second input's values, why that fails, and what to do.
  std::string reading;
  std::string cause;
  std::string help;
};

/// Rounds to nearest, keeps denormals and traps nothing, whatever the caller has set. Afterwards
/// the caller's settings and flags are as they were.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_{};
};

/// Throws the exception that is being handled as an Error.
[[noreturn]] void rethrow_as_error();

/// The boundary of a public function: every failure gets the one type that callers are promised.
template <class Function>
auto guarded(const Function& function) {
  const DefaultArithmetic arithmetic;
  try {
    return function();
  } catch (const std::exception&) {
    rethrow_as_error();
  }
}

}  // namespace onnxrun
