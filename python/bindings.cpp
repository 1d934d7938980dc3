// The extension module. What users see is the typed wrapper in onnxrun/.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <onnxrun/onnxrun.h>

#include "python/arrays.h"
#include "python/text.h"
#include "python/watch.h"

namespace nb = nanobind;

namespace onnxrun::python {
namespace {

using Path = std::filesystem::path;

nb::list texts(const std::vector<std::string>& all) {
  nb::list list;
  for (const std::string& each : all) list.append(text(each));
  return list;
}

template <class Function>
auto without_gil(const Function& function) {
  const nb::gil_scoped_release unlocked;
  return function();
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::list tensors = texts(error.tensors());
    const nb::object type = nb::module_::import_("onnxrun._error").attr("Error");
    PyErr_SetObject(
        type.ptr(),
        type(text(error.what()), to_string(error.kind()), text(error.node()), tensors).ptr());
  }
}

/// Each size is an int, an expression or None.
nb::object describe(const std::optional<std::vector<Extent>>& shape) {
  if (!shape) return nb::none();
  nb::list sizes;
  for (const auto& [size, expression] : *shape) {
    if (size) {
      sizes.append(*size);
    } else {
      sizes.append(expression.empty() ? nb::none() : text(expression));
    }
  }
  return nb::tuple(sizes);
}

nb::list describe(const std::vector<TensorInfo>& tensors) {
  nb::list all;
  for (const TensorInfo& info : tensors) {
    all.append(nb::make_tuple(tensor_name(info.name), to_string(info.type), describe(info.shape),
                              info.is_sequence, info.is_optional,
                              info.key_type != DType::undefined
                                  ? std::optional(to_string(info.key_type))
                                  : std::nullopt));
  }
  return all;
}

nb::list describe(const std::vector<Problem>& problems) {
  nb::list all;
  for (const auto& [is_error, message, node, tensors] : problems) {
    all.append(nb::make_tuple(is_error, text(message), text(node), nb::tuple(texts(tensors))));
  }
  return all;
}

nb::tuple find_shapes(const Path& model, const Sizes& dims, const std::optional<Path>& save) {
  const Shapes found = without_gil([&] { return shapes(model, {dims, save.value_or("")}); });
  nb::list symbols;
  for (const auto& [input, axis, name] : found.symbols)
    symbols.append(nb::make_tuple(text(input), axis, name));
  return nb::make_tuple(symbols, texts(found.assumptions), describe(found.tensors),
                        describe(found.problems));
}

nb::tuple check_model(const Path& model, const Sizes& dims) {
  const Checkup checkup = without_gil([&] { return check(model, {dims}); });
  return nb::make_tuple(describe(checkup.problems), texts(checkup.rules));
}

nb::tuple repair_model(const Path& model, const Path& output,
                       const std::vector<std::tuple<std::string, int64_t, std::string>>& dynamic) {
  RepairOptions options;
  for (const auto& [input, axis, name] : dynamic) options.dynamic.push_back({input, axis, name});
  const Repairs repairs = without_gil([&] { return repair(model, output, options); });
  nb::list changes;
  for (const auto& [node, description, reason] : repairs.changes) {
    changes.append(nb::make_tuple(text(node), text(description), text(reason)));
  }
  return nb::make_tuple(changes, describe(repairs.remaining), texts(repairs.evidence));
}

nb::dict to_dict(const NamedTensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[tensor_name(name)] = to_array(tensor);
  return arrays;
}

std::vector<std::string> names_in(nb::handle iterable) {
  std::vector<std::string> names;
  for (const nb::handle name : iterable) {
    if (!nb::isinstance<nb::str>(name))
      throw Error(ErrorKind::argument, "the outputs must be names of tensors");
    names.push_back(utf8(name));
  }
  return names;
}

nb::tuple describe(const Profile& profile) {
  nb::list nodes;
  for (const NodeProfile& node : profile.nodes) {
    nodes.append(nb::make_tuple(tensor_name(node.name), node.op, node.kernel, node.seconds,
                                node.flops, node.start_seconds, node.backend));
  }
  return nb::make_tuple(nodes, profile.seconds, profile.arena_bytes, profile.peak_live_bytes,
                        profile.scratch_bytes, profile.allocated_bytes,
                        texts(profile.missed_fusions));
}

/// A result that has a buffer is the caller's own array.
nb::dict with_buffers(const Outputs& results, const Outputs& buffers, nb::handle out) {
  nb::dict arrays;
  for (const auto& [name, tensor] : results) {
    const nb::object key = tensor_name(name);
    arrays[key] = buffers.find(name) != nullptr ? nb::object(out[key]) : to_array(tensor);
  }
  return arrays;
}

/// Appends the profile of the run to `profiles`, unless that is None.
nb::dict run(const Session& session, nb::handle feeds, nb::handle outputs,
             std::optional<double> timeout, nb::handle cancel, nb::handle out,
             nb::handle profiles) {
  const auto names = outputs.is_none() ? std::nullopt : std::optional(names_in(outputs));
  Borrower borrower;
  const Feeds borrowed = borrower.feeds(feeds, &session);
  Profile profile;
  Watch watch(timeout, cancel);
  watch.options().out = borrower.buffers(out);
  if (!profiles.is_none()) watch.options().profile = &profile;
  const Outputs results = watch.over([&](const RunOptions& options) {
    return names ? session.run(borrowed, *names, options) : session.run(borrowed, options);
  });
  if (!profiles.is_none()) profiles.attr("append")(describe(profile));

  return with_buffers(results, watch.options().out, out);
}

nb::dict run_tiled(const Session& session, nb::handle feeds, nb::handle outputs, const Shape& tile,
                   double overlap, nb::handle blend, bool argmax, nb::handle progress,
                   std::optional<double> timeout, nb::handle cancel, nb::handle out) {
  TileOptions tiling{tile, overlap, utf8(blend), argmax};
  if (!outputs.is_none()) tiling.outputs = names_in(outputs);
  Borrower borrower;
  const Feeds borrowed = borrower.feeds(feeds, &session, &tiling.strides);
  Watch watch(timeout, cancel);
  watch.options().out = borrower.buffers(out);
  if (!progress.is_none())
    tiling.progress = [&](int64_t done, int64_t total) { watch.call(progress, done, total); };
  const Outputs results = watch.over(
      [&](const RunOptions& options) { return session.run_tiled(borrowed, tiling, options); });
  return with_buffers(results, watch.options().out, out);
}

nb::dict run_stream(Stream& stream, const Session& session, nb::handle feeds,
                    std::optional<double> timeout, nb::handle cancel) {
  Borrower borrower;
  const Feeds borrowed = borrower.feeds(feeds, &session);
  return to_dict(Watch(timeout, cancel).over([&](const RunOptions& options) {
    return stream.run(borrowed, options);
  }));
}

std::string string_of(nb::handle object) {
  const auto bytes = nb::cast<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

nb::bytes bytes_of(const std::string& string) { return nb::bytes(string.data(), string.size()); }

Options options_of(const nb::dict& given, Borrower& borrower) {
  return {.threads = nb::cast<int>(given["threads"]),
          .optimize = nb::cast<bool>(given["optimize"]),
          .direct_convolution = nb::cast<bool>(given["direct_convolution"]),
          .memory_limit = nb::cast<size_t>(given["memory_limit"]),
          .weights = borrower.feeds(given["weights"], nullptr),
          .backend = nb::cast<std::string>(given["backend"]),
          .precision = nb::cast<std::string>(given["precision"])};
}

nb::list describe(const std::vector<Difference>& differences) {
  nb::list all;
  for (const auto& [tensor, node, op, error, note] : differences)
    all.append(nb::make_tuple(tensor_name(tensor), text(node), text(op), error, text(note)));
  return all;
}

nb::tuple compare_model(const Path& model, nb::handle feeds, const std::optional<Path>& other,
                        const nb::dict& given, double tolerance) {
  Borrower borrower;
  const CompareOptions options{options_of(given, borrower), other.value_or(""), tolerance};
  const Feeds borrowed = [&] {
    // Lists take the types of the model's inputs.
    const Session session = without_gil([&] { return Session(model, {.optimize = false}); });
    return borrower.feeds(feeds, &session);
  }();
  const Comparison found = without_gil([&] { return compare(model, borrowed, options); });
  return nb::make_tuple(found.passed, describe(found.outputs), describe(found.diverging),
                        found.compared, texts(found.warnings));
}

Session from_file(const Path& path, const nb::dict& given) {
  Borrower borrower;
  const Options options = options_of(given, borrower);
  return without_gil([&] { return Session(path, options); });
}

Session from_bytes(const nb::bytes& model, const nb::dict& external_data, const Path& data_folder,
                   const nb::dict& given) {
  ModelFiles files{string_of(model)};
  for (const auto [location, contents] : external_data)
    files.external_data[string_of(location)] = string_of(contents);
  Borrower borrower;
  Options options = options_of(given, borrower);
  options.data_folder = data_folder;
  return without_gil([&] { return Session(std::move(files), options); });
}

nb::tuple files_of(const Session& session) {
  ModelFiles files = without_gil([&] { return session.files(); });
  nb::dict external_data;
  for (auto& [location, contents] : files.external_data)
    external_data[bytes_of(location)] = bytes_of(std::exchange(contents, {}));
  return nb::make_tuple(bytes_of(files.model), external_data);
}

nb::tuple metadata_of(const Session& session) {
  const Metadata& about = session.metadata();
  nb::dict properties;
  for (const auto& [key, value] : about.properties) properties[text(key)] = text(value);
  return nb::make_tuple(text(about.producer), text(about.domain), about.version,
                        text(about.description), text(about.graph_name),
                        text(about.graph_description), properties);
}

/// Of each input, and then of each output.
nb::list declared_shapes(const Session& session) {
  nb::list all;
  for (const auto* infos : {&session.inputs(), &session.outputs()}) {
    for (const TensorInfo& info : *infos) all.append(describe(info.declared_shape));
  }
  return all;
}

void bind(nb::module_& module) {
  nb::register_exception_translator(translate);
  // Sessions in daemon threads, or in cycles, are still alive at exit.
  nb::set_leak_warnings(false);
  prepare_arrays(module);
  module.def("version", version);
  module.def("shapes", find_shapes, nb::arg(), nb::arg(), nb::arg().none());
  module.def("check", check_model);
  module.def("repair", repair_model);
  module.def("compare", compare_model, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(),
             nb::arg());
  nb::class_<Session>(module, "Session")
      .def_static("from_file", from_file)
      .def_static("from_bytes", from_bytes)
      .def("files", files_of)
      .def("metadata", metadata_of)
      .def("declared_shapes", declared_shapes)
      .def("release_memory", &Session::release_memory, nb::call_guard<nb::gil_scoped_release>())
      .def("inputs", [](const Session& session) { return describe(session.inputs()); })
      .def("outputs", [](const Session& session) { return describe(session.outputs()); })
      .def("overridable_weights",
           [](const Session& session) { return describe(session.overridable_weights()); })
      .def("warnings", [](const Session& session) { return texts(session.warnings()); })
      .def("run", run, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none(),
           nb::arg().none(), nb::arg().none())
      .def("run_tiled", run_tiled, nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(),
           nb::arg().none());
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<const Session&, const std::map<std::string, std::string>&>())
      .def("run", run_stream, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("state", [](const Stream& stream) { return to_dict(stream.state()); })
      .def("reset", &Stream::reset);
}

}  // namespace
}  // namespace onnxrun::python

NB_MODULE(_core, module) { onnxrun::python::bind(module); }
