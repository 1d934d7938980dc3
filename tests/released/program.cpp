// Uses the C++ interface as 5d7988b released it. A release adds to this file, and changes nothing.
#include <onnxrun/onnxrun.h>

#include <chrono>
#include <iostream>
#include <map>
#include <source_location>
#include <span>
#include <string>
#include <vector>

using namespace onnxrun;

namespace {

int failures = 0;

void expect(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  ++failures;
  std::cerr << "line " << where.line() << " fails\n";
}

bool holds(const Tensor& tensor, const std::vector<float>& values) {
  return std::ranges::equal(tensor.values<float>(), values);
}

template <class Action>
Error error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorKind::model, "nothing was thrown"};
}

void use_tensors() {
  Tensor zeros(DType::int64, Shape{2, 3});
  zeros.mutable_values<int64_t>()[1] = 7;
  expect(zeros.size() == 6 && zeros.bytes() == 48 && zeros.data() == zeros.mutable_data());
  expect(zeros.reshaped({6}).values<int64_t>()[1] == 7 && Tensor().type() == DType::undefined);
  expect(to_string(dtype_of<float>) == "float32" && size_of(DType::bfloat16) == 2);
  expect(Tensor::sequence({zeros, zeros}).values<Tensor>().size() == 2);

  NamedTensors named{{"a", zeros}};
  named.set("b", Tensor::of<std::string>({1}, {"text"}));
  expect(named.size() == 2 && named.find("c") == nullptr && named[1].type() == DType::string);
  save_npy("a.npy", named["a"]);
  save_npz("all.npz", named);
  expect(load_npy("a.npy").shape() == zeros.shape());
  const TypeHint hint = [](std::string_view) { return DType::undefined; };
  for (const auto& [name, tensor] : load_arrays("all.npz", hint))
    expect(tensor.type() == named[name].type());
}

void use_sessions() {
  const Session session("model.onnx", {.threads = 2,
                                       .optimize = true,
                                       .data_folder = {},
                                       .direct_convolution = false,
                                       .memory_limit = 1 << 20});
  const std::vector<float> x = {1, -2};
  const Feeds feeds{{"x", Tensor::borrow(DType::float32, {1, 2}, x.data())},
                    {"state", Tensor::of<float>({1, 2}, {1, 1})}};
  const Outputs outputs = session.run(feeds);
  expect(holds(outputs["y"], {2, 0}) && holds(outputs[1], {2, -1}));
  expect(holds(session.run(feeds, {"flat"})["flat"], {2, -1}));

  const TensorInfo& input = session.inputs()[0];
  expect(input.name == "x" && input.type == DType::float32 && !input.is_sequence &&
         !input.is_optional);
  expect(input.shape->at(0).expression == "n" && input.declared_shape->at(1).size == 2);
  expect(to_string(session.outputs()[1]) == "float32[n, 2]" && session.warnings().empty());
  const Metadata& about = session.metadata();
  expect(about.producer == "tests" && about.graph_name == "g" && about.version == 0 &&
         about.properties.empty() &&
         (about.domain + about.description + about.graph_description).empty());

  const Profile profile = session.profile(feeds);
  const NodeProfile& node = profile.nodes.at(0);
  expect(node.name == "sum" && node.op == "Add" && !node.kernel.empty() && node.flops == 0);
  expect(node.start_seconds + node.seconds <= profile.seconds && profile.allocated_bytes > 0);
  expect(profile.peak_live_bytes <= profile.arena_bytes + profile.scratch_bytes);
  session.release_memory();

  const ModelFiles files = session.files();
  expect(files.external_data.empty() && holds(Session(files).run(feeds)[0], {2, 0}));
  expect(Session(std::as_bytes(std::span(files.model)), Options{1, false}).inputs().size() == 2);

  const RunOptions stop{.deadline = std::chrono::steady_clock::now() + std::chrono::hours(1),
                        .is_cancelled = [] { return true; }};
  expect(error_of([&] { session.run(feeds, stop); }).kind() == ErrorKind::cancelled);
  const Error error = error_of([&] { session.run({{"x", feeds["x"]}}); });
  expect(to_string(error.kind()) == "argument" && error.node().empty() &&
         error.tensors().at(0) == "state");

  Stream stream(session, {{"next", "state"}});
  for (int i = 0; i < 3; ++i) stream.run({{"x", feeds["x"]}});
  expect(holds(stream.state()["state"], {3, -6}));
  stream.reset();
  expect(stream.state().size() == 0 && !version().empty());
}

void use_shapes() {
  const Shapes found = shapes("model.onnx", {.dims = Sizes{}, .save = "annotated.onnx"});
  const DynamicAxis& symbol = found.symbols.at(0);
  expect(symbol.input == "x" && symbol.axis == 0 && symbol.name == "n");
  expect(!found.assumptions.empty() && !found.tensors.empty() && found.problems.empty());

  const Checkup checkup = check("model.onnx", {.dims = {}});
  const Problem& problem = checkup.problems.at(0);
  expect(!problem.is_error && problem.node == "frozen" && !problem.message.empty());
  expect(problem.tensors.at(0) == "target" && checkup.rules.at(0) == "n must be 1");

  const Repairs repairs = repair("model.onnx", "fixed.onnx", {.dynamic = {{"x", 0, "n"}}});
  const Change& change = repairs.changes.at(0);
  expect(change.node == "frozen" && !change.description.empty() && !change.reason.empty());
  expect(repairs.remaining.empty());
}

}  // namespace

int main() {
  use_tensors();
  use_sessions();
  use_shapes();
  return failures;
}
