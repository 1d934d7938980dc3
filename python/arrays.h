// NumPy arrays as Tensors and back, without copying.
#pragma once

#include <nanobind/nanobind.h>
#include <onnxrun/session.h>

#include <deque>
#include <string>

namespace onnxrun::python {

/// Feeds that borrow from Python objects. Create and destroy it while holding the GIL.
class BorrowedFeeds {
 public:
  /// Whatever is not a contiguous, aligned array in the machine's byte order is copied into one.
  /// The session tells which lists are sequences, and the types of the others.
  BorrowedFeeds(nanobind::handle mapping, const Session& session);

  const NamedTensors& tensors() const { return tensors_; }

 private:
  /// While a buffer is exported, its array can be neither freed nor resized.
  struct Export {
    Py_buffer view{};

    Export() = default;
    Export(const Export&) = delete;
    Export& operator=(const Export&) = delete;
    ~Export() { PyBuffer_Release(&view); }
  };

  Tensor convert(nanobind::handle name, nanobind::handle value);
  /// Gives a tensor without a type if the object cannot be used as it is.
  Tensor borrow(nanobind::handle array, DType raw_type);

  std::deque<Export> exports_;
  NamedTensors tensors_;
};

/// Must be called before `to_array`.
void prepare_arrays(nanobind::module_& module);

/// An array that keeps the tensor's memory alive, a list for a sequence, or None for no tensor.
nanobind::object to_array(const Tensor& tensor);

}  // namespace onnxrun::python
