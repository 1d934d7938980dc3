// Text from a model, a file name or the command line may hold bytes that are not UTF-8.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace onnxrun::python {

/// Of a str or of bytes.
inline std::string utf8(nanobind::handle text) {
  namespace nb = nanobind;
  const auto bytes =
      nb::isinstance<nb::bytes>(text)
          ? nb::borrow<nb::bytes>(text)
          : nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

/// A str that can be printed.
inline nanobind::object text(const std::string& bytes) {
  return nanobind::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

/// A str that `utf8` turns back into the same bytes, so that it still finds its tensor.
inline nanobind::object tensor_name(const std::string& bytes) {
  return nanobind::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "surrogateescape"));
}

}  // namespace onnxrun::python
