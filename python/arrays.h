// NumPy arrays as Tensors and back, without copying.
#pragma once

#include <nanobind/nanobind.h>
#include <onnxrun/tensor.h>

#include <deque>
#include <string>

namespace onnxrun::python {

/// Feeds that borrow from Python objects. Create and destroy it while holding the GIL.
class BorrowedFeeds {
 public:
  /// Whatever is not a contiguous, aligned array in the machine's byte order is copied into one.
  explicit BorrowedFeeds(nanobind::handle mapping);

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

  /// Gives a tensor without a type if the object cannot be used as it is.
  Tensor borrow(nanobind::handle array, DType raw_type);

  std::deque<Export> exports_;
  NamedTensors tensors_;
};

/// Must be called before `to_array`.
void prepare_arrays(nanobind::module_& module);

/// An array that keeps the tensor's memory alive.
nanobind::object to_array(const Tensor& tensor);

}  // namespace onnxrun::python
