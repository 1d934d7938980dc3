// NumPy arrays as Tensors and back, without copying.
#pragma once

#include <nanobind/nanobind.h>
#include <onnxrun/session.h>

#include <deque>
#include <string>

namespace onnxrun::python {

/// Makes tensors that borrow from Python objects while it lives. It needs the GIL.
class Borrower {
 public:
  /// Whatever is not a contiguous, aligned array in the machine's byte order is copied into one.
  /// The session, if any, tells which lists are sequences, and the types of the others.
  /// With `strides` to fill, an array in another order is not copied either.
  NamedTensors feeds(nanobind::handle mapping, const Session* session,
                     std::map<std::string, Shape>* strides = nullptr);
  /// Arrays to be written, so nothing is copied. Accepts None.
  NamedTensors buffers(nanobind::handle mapping);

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
  /// Likewise for an array of numbers that is not row-major.
  Tensor borrow_strided(nanobind::handle array, Shape& strides);

  std::deque<Export> exports_;
};

/// Must be called before `to_array`.
void prepare_arrays(nanobind::module_& module);

/// An array that keeps the tensor's memory alive, a list for a sequence, a dict for a map, or None
/// for no tensor.
nanobind::object to_array(const Tensor& tensor);

}  // namespace onnxrun::python
