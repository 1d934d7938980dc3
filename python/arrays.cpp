#include "python/arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <onnxrun/error.h>

#include <algorithm>
#include <string_view>

#include "graph/types.h"

namespace nb = nanobind;

namespace onnxrun::python {
namespace {

nb::object helper(const char* name) { return nb::module_::import_("onnxrun._arrays").attr(name); }

/// Names from file names or from the command line may hold bytes that are not UTF-8.
std::string utf8(nb::handle text) {
  const auto bytes =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

DType type_where(std::string_view TypeTraits::* field, std::string_view value) {
  return dtype_from_onnx(std::ranges::find(type_traits, value, field) - type_traits.begin());
}

/// From a format of the struct module. Those of other byte orders give `undefined`.
DType type_of(const Py_buffer& view) {
  const std::string_view code = view.format != nullptr ? view.format : "B";
  const auto is_one_of = [&](std::string_view letters) {
    return code.size() == 1 && letters.find(code) != std::string_view::npos;
  };
  std::string kind;
  if (is_one_of("efd")) kind = "f";
  if (is_one_of("bhilq")) kind = "i";
  if (is_one_of("BHILQ")) kind = "u";
  if (code == "?") kind = "b";
  if (code == "Zf" || code == "Zd") kind = "c";
  return type_where(&TypeTraits::numpy, kind + std::to_string(view.itemsize));
}

nb::dlpack::dtype_code code_of(char numpy_kind) {
  switch (numpy_kind) {
    case 'f': return nb::dlpack::dtype_code::Float;
    case 'i': return nb::dlpack::dtype_code::Int;
    case 'b': return nb::dlpack::dtype_code::Bool;
    case 'c': return nb::dlpack::dtype_code::Complex;
    default: return nb::dlpack::dtype_code::UInt;
  }
}

}  // namespace

BorrowedFeeds::BorrowedFeeds(nb::handle mapping) {
  const nb::dict feeds = nb::isinstance<nb::dict>(mapping)
                             ? nb::borrow<nb::dict>(mapping)
                             : nb::cast<nb::dict>(helper("as_dict")(mapping));
  for (const auto [key, value] : feeds) {
    if (!nb::isinstance<nb::str>(key))
      throw Error(ErrorKind::argument, "the keys of the feeds must be input names");
    const std::string name = utf8(key);
    Tensor tensor = borrow(value, DType::undefined);
    if (tensor.type() == DType::undefined) {
      const auto [bits, type_name] =
          nb::cast<std::pair<nb::object, std::string>>(helper("as_bits")(key, value));
      const DType type = type_where(&TypeTraits::name, type_name);
      if (type == DType::undefined) {
        throw Error(ErrorKind::argument,
                    "the feed " + nb::cast<std::string>(nb::repr(key)) +
                        " is not an array of numbers, but of " + type_name,
                    {}, {name});
      }
      tensor = borrow(bits, type);
    }
    tensors_.set(name, std::move(tensor));
  }
}

Tensor BorrowedFeeds::borrow(nb::handle array, DType raw_type) {
  Py_buffer& view = exports_.emplace_back().view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return {};
  }
  const DType type = raw_type != DType::undefined ? raw_type : type_of(view);
  if (type == DType::undefined ||
      reinterpret_cast<uintptr_t>(view.buf) % std::min<size_t>(view.itemsize, 8) != 0)
    return {};
  return Tensor::borrow(type, Shape(view.shape, view.shape + view.ndim), view.buf);
}

nb::object to_array(const Tensor& tensor) {
  // NumPy knows the narrow floats only through ml_dtypes, so they cross over as their bits.
  const TypeTraits& type = traits(tensor.type());
  const bool is_native =
      is_arithmetic(tensor.type()) ? tensor.type() != DType::bfloat16 : type.numpy.starts_with('c');
  const nb::dlpack::dtype dtype{static_cast<uint8_t>(code_of(is_native ? type.numpy[0] : 'u')),
                                static_cast<uint8_t>(8 * size_of(tensor.type())), 1};
  auto* kept = new Tensor(tensor);
  const nb::capsule owner(kept,
                          [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  nb::object array = nb::ndarray<nb::numpy>(kept->mutable_data(), shape.size(), shape.data(), owner,
                                            nullptr, dtype)
                         .cast();
  return is_native ? array : helper("from_bits")(array, std::string(type.name));
}

}  // namespace onnxrun::python
