#include "python/arrays.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <onnxrun/error.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "graph/core/types.h"
#include "python/text.h"

namespace nb = nanobind;

namespace onnxrun::python {
namespace {

nb::object helper(const char* name) { return nb::module_::import_("onnxrun._arrays").attr(name); }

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

bool is_list(nb::handle value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

/// Python's own numbers have no width, so they take the type of their input.
bool is_untyped(nb::handle value) {
  return is_list(value) || PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr());
}

const TensorInfo* input_named(const std::string& name, const Session& session) {
  const auto found = std::ranges::find(session.inputs(), name, &TensorInfo::name);
  return found != session.inputs().end() ? &*found : nullptr;
}

int export_bytes(PyObject* object, Py_buffer* view, int flags) {
  Tensor& tensor = *nb::inst_ptr<Tensor>(object);
  return PyBuffer_FillInfo(view, object, tensor.mutable_data(),
                           static_cast<Py_ssize_t>(tensor.bytes()), 0, flags);
}

nb::object to_number(const Tensor& tensor, int64_t i) {
  if (is_floating(tensor.type()))
    return nb::float_(read_element<double>(tensor.type(), tensor.data(), i));
  return nb::int_(read_element<int64_t>(tensor.type(), tensor.data(), i));
}

nb::object to_scalar(const Tensor& tensor, int64_t i) {
  return tensor.type() == DType::string ? tensor_name(tensor.values<std::string>()[i])
                                        : to_number(tensor, i);
}

/// A dict, or a list of them. As in ONNX Runtime, their keys are in order.
nb::object to_dicts(const Tensor& keys, const Tensor& values) {
  std::vector<std::pair<nb::object, int64_t>> columns;
  for (int64_t i = 0; i < keys.size(); ++i) columns.emplace_back(to_scalar(keys, i), i);
  std::ranges::stable_sort(columns, [](const auto& a, const auto& b) { return a.first < b.first; });
  const auto dict_of = [&](int64_t row) {
    nb::dict entries;
    for (const auto& [key, i] : columns) entries[key] = to_scalar(values, (row * keys.size()) + i);
    return entries;
  };
  if (values.shape().size() == 1) return dict_of(0);
  nb::list rows;
  for (int64_t row = 0; row < values.shape()[0]; ++row) rows.append(dict_of(row));
  return rows;
}

nb::object to_objects(const Tensor& tensor) {
  if (tensor.type() == DType::map)
    return to_dicts(tensor.values<Tensor>()[0], tensor.values<Tensor>()[1]);
  nb::list items;
  if (tensor.type() == DType::sequence) {
    for (const Tensor& item : tensor.values<Tensor>()) items.append(to_array(item));
    return items;
  }
  for (const std::string& text : tensor.values<std::string>())
    items.append(nb::bytes(text.data(), text.size()));
  return helper("as_strings")(items, tensor.shape());
}

/// Looking these up would take longer than a small model does. They live as long as the process.
struct NumPy {
  nb::handle ndarray;
  std::array<nb::handle, type_traits.size()> dtypes;
} numpy;

}  // namespace

NamedTensors Borrower::feeds(nb::handle mapping, const Session* session,
                             std::map<std::string, Shape>* strides) {
  NamedTensors tensors;
  const nb::dict feeds = nb::isinstance<nb::dict>(mapping)
                             ? nb::borrow<nb::dict>(mapping)
                             : nb::cast<nb::dict>(helper("as_dict")(mapping));
  for (const auto [key, value] : feeds) {
    if (!nb::isinstance<nb::str>(key))
      throw Error(ErrorKind::argument, "the keys of the feeds must be input names");
    const std::string name = utf8(key);
    const TensorInfo* input =
        session != nullptr && (is_untyped(value) || nb::isinstance<nb::dict>(value))
            ? input_named(name, *session)
            : nullptr;
    const auto typed = [&](nb::handle data) {
      if (input == nullptr || !is_untyped(data)) return convert(key, data);
      return convert(key, helper("as_type")(key, data, to_string(input->type)));
    };
    Shape steps;
    if (value.is_none()) {
      tensors.set(name, {});
    } else if (const Tensor view = strides != nullptr ? borrow_strided(value, steps) : Tensor();
               view.type() != DType::undefined) {
      tensors.set(name, view);
      (*strides)[name] = steps;
    } else if (input != nullptr && input->key_type != DType::undefined) {
      if (!nb::isinstance<nb::dict>(value))
        throw Error(ErrorKind::argument, "input '" + name + "' is a map, so it needs one dict");
      const auto entries = nb::borrow<nb::dict>(value);
      const nb::object keys = helper("as_type")(key, entries.keys(), to_string(input->key_type));
      tensors.set(name, Tensor::map(convert(key, keys), typed(entries.values())));
    } else if (input != nullptr && input->is_sequence && is_list(value)) {
      std::vector<Tensor> items;
      for (const nb::handle item : value) items.push_back(typed(item));
      tensors.set(name, Tensor::sequence(items));
    } else {
      tensors.set(name, typed(value));
    }
  }
  return tensors;
}

NamedTensors Borrower::buffers(nb::handle mapping) {
  return mapping.is_none() ? NamedTensors{} : feeds(helper("as_buffers")(mapping), nullptr);
}

Tensor Borrower::convert(nb::handle name, nb::handle value) {
  if (Tensor tensor = borrow(value, DType::undefined); tensor.type() != DType::undefined)
    return tensor;
  const auto [bits, type_name] =
      nb::cast<std::pair<nb::object, std::string>>(helper("as_bits")(name, value));
  const DType type = type_where(&TypeTraits::name, type_name);
  if (type == DType::undefined) {
    throw Error(ErrorKind::argument,
                "the feed " + nb::cast<std::string>(nb::repr(name)) +
                    " is not an array of numbers or of strings, but of " + type_name,
                {}, {utf8(name)});
  }
  if (type != DType::string) return borrow(bits, type);
  std::vector<std::string> strings;
  for (const nb::handle item : bits.attr("flat")) strings.push_back(utf8(item));
  return Tensor::of(nb::cast<Shape>(bits.attr("shape")), strings);
}

Tensor Borrower::borrow(nb::handle array, DType raw_type) {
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

Tensor Borrower::borrow_strided(nb::handle array, Shape& strides) {
  Py_buffer& view = exports_.emplace_back().view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return {};
  }
  const DType type = type_of(view);
  if (!is_arithmetic(type) || PyBuffer_IsContiguous(&view, 'C') != 0 ||
      reinterpret_cast<uintptr_t>(view.buf) % view.itemsize != 0)
    return {};
  for (const Py_ssize_t bytes : std::span(view.strides, view.ndim)) {
    if (bytes % view.itemsize != 0) return {};
    strides.push_back(bytes / view.itemsize);
  }
  return Tensor::borrow(type, Shape(view.shape, view.shape + view.ndim), view.buf);
}

void prepare_arrays(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_bytes)}, {}}};
  const nb::class_<Tensor> memory(module, "Memory", nb::type_slots(slots.data()));
  numpy.ndarray = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
}

nb::object to_array(const Tensor& tensor) {
  if (tensor.type() == DType::undefined) return nb::none();
  if (holds_objects(tensor.type())) return to_objects(tensor);
  nb::handle& dtype = numpy.dtypes.at(static_cast<size_t>(tensor.type()));
  if (!dtype) dtype = helper("dtype_named")(to_string(tensor.type())).release();
  const auto shape = nb::steal<nb::tuple>(PyTuple_New(std::ssize(tensor.shape())));
  if (!shape.is_valid()) throw nb::python_error();
  for (Py_ssize_t axis = 0; const int64_t size : tensor.shape())
    PyTuple_SetItem(shape.ptr(), axis++, nb::int_(size).release().ptr());
  return numpy.ndarray(shape, dtype, nb::cast(tensor, nb::rv_policy::copy));
}

}  // namespace onnxrun::python
