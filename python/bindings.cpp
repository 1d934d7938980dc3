// The extension module. What users see is the typed wrapper in onnxrun/.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <onnxrun/onnxrun.h>

#include "python/arrays.h"

namespace nb = nanobind;

namespace onnxrun::python {
namespace {

/// Names in a model need not be UTF-8.
nb::object text(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    nb::list tensors;
    for (const std::string& name : error.tensors()) tensors.append(text(name));
    const nb::object type = nb::module_::import_("onnxrun._error").attr("Error");
    PyErr_SetObject(
        type.ptr(),
        type(text(error.what()), to_string(error.kind()), text(error.node()), tensors).ptr());
  }
}

/// (name, type, shape), with each size an int, an expression or None.
nb::list describe(const std::vector<TensorInfo>& tensors) {
  nb::list all;
  for (const TensorInfo& info : tensors) {
    nb::list sizes;
    for (const Extent& extent : info.shape.value_or(std::vector<Extent>{})) {
      if (extent.size) {
        sizes.append(*extent.size);
      } else {
        sizes.append(extent.expression.empty() ? nb::none() : text(extent.expression));
      }
    }
    all.append(nb::make_tuple(text(info.name), to_string(info.type),
                              info.shape ? nb::object(nb::tuple(sizes)) : nb::none()));
  }
  return all;
}

nb::dict run(const Session& session, nb::handle feeds,
             const std::optional<std::vector<std::string>>& names) {
  const BorrowedFeeds borrowed(feeds);
  Outputs outputs;
  {
    const nb::gil_scoped_release unlocked;
    outputs = names ? session.run(borrowed.tensors(), *names) : session.run(borrowed.tensors());
  }
  nb::dict arrays;
  for (const auto& [name, tensor] : outputs) arrays[text(name)] = to_array(tensor);
  return arrays;
}

Session from_file(const std::filesystem::path& path, int threads, bool optimize) {
  const nb::gil_scoped_release unlocked;
  return Session(path, {threads, optimize});
}

Session from_bytes(const nb::bytes& model, int threads, bool optimize,
                   const std::optional<std::filesystem::path>& data_folder) {
  const std::span bytes(static_cast<const std::byte*>(model.data()), model.size());
  const nb::gil_scoped_release unlocked;
  return Session(bytes, {threads, optimize, data_folder.value_or("")});
}

void bind(nb::module_& module) {
  nb::register_exception_translator(translate);
  module.def("version", version);
  nb::class_<Session>(module, "Session")
      .def_static("from_file", from_file)
      .def_static("from_bytes", from_bytes, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("inputs", [](const Session& session) { return describe(session.inputs()); })
      .def("outputs", [](const Session& session) { return describe(session.outputs()); })
      .def("run", run, nb::arg().none(), nb::arg().none());
}

}  // namespace
}  // namespace onnxrun::python

NB_MODULE(_core, module) { onnxrun::python::bind(module); }
