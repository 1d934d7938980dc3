// The libFuzzer targets. ONNXRUN_FUZZ_TARGET says which one runs. An Error is a fine outcome.
#include <onnxrun/onnxrun.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>

#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "graph/files/output_file.h"

namespace onnxrun {
namespace {

constexpr size_t memory_limit = size_t{1} << 20;
constexpr int64_t most_fed_elements = 4096;

/// An exception that nothing expected is a finding, although the caller gets an Error for it.
bool tells_of_the_unexpected(std::string_view text) {
  return text.find("onnxrun cannot deal with this") != std::string_view::npos;
}

struct TemporaryFolder {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / format("onnxrun-fuzz-{}", getpid());

  TemporaryFolder() { std::filesystem::create_directory(path); }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }
};

std::filesystem::path temporary(const std::string& name, std::string_view contents = {}) {
  static const TemporaryFolder folder;
  write_file(folder.path / name, {contents});
  return folder.path / name;
}

template <class Action>
void attempt(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (tells_of_the_unexpected(error.what())) throw;
  }
}

Tensor random_tensor(const TensorInfo& info, int64_t free_size, std::mt19937& random) {
  Shape shape;
  for (const Extent& extent : info.shape.value_or(std::vector<Extent>(random() % 4)))
    shape.push_back(extent.size.value_or(random() % 8 == 0 ? random() % 4 : free_size));
  if (element_count(shape) > most_fed_elements) throw Error(ErrorKind::memory, "too slow to fuzz");
  Tensor tensor(info.type, shape);
  const bool is_wild = random() % 4 == 0;
  for (int64_t i = 0; is_arithmetic(info.type) && i < tensor.size(); ++i) {
    const auto wild = std::to_array<double>({-1, -5, 0.5, 1e9, -1e19, 1e19, NAN, INFINITY});
    write_element<double>(info.type, tensor.mutable_data(), i,
                          is_wild ? wild[random() % wild.size()] : random() % 3);
  }
  return info.is_sequence ? Tensor::sequence({tensor, tensor}) : tensor;
}

void fuzz_load(std::string_view bytes) {
  const Session session(ModelFiles{std::string(bytes)}, {.threads = 1});
  session.outputs();
}

void fuzz_run(std::string_view bytes) {
  std::mt19937 random(bytes.size());
  const Session session(ModelFiles{std::string(bytes)},
                        {.threads = 1,
                         .optimize = random() % 4 != 0,
                         .memory_limit = memory_limit,
                         .backend = random() % 4 == 0 ? "onednn" : "auto",
                         .precision = random() % 3 == 0 ? "fast" : "float32"});
  for (const int64_t free_size : {3, 0, 8}) {
    attempt([&] {
      Feeds feeds;
      for (const TensorInfo& input : session.inputs())
        feeds.set(input.name, random_tensor(input, free_size, random));
      int steps = 0;
      const RunOptions options{.is_cancelled = [&] { return ++steps > 1000; }};
      session.run(feeds, options);
      if (free_size != 8) return;
      const Shape tile(random() % 4, static_cast<int64_t>(1 + (random() % 10)));
      session.run_tiled(feeds, {.tile = tile, .argmax = random() % 4 == 0}, options);
    });
  }
}

void fuzz_repair(std::string_view bytes) {
  const std::filesystem::path model = temporary("model.onnx", bytes);
  attempt([&] { shapes(model); });
  attempt([&] { check(model); });
  repair(model, temporary("fixed.onnx"));
}

void fuzz_arrays(std::string_view bytes) {
  const NamedTensors arrays =
      load_arrays(temporary("arrays", bytes), [](std::string_view) { return DType::bfloat16; });
  save_npz(temporary("saved.npz"), arrays);
}

using Target = void (*)(std::string_view bytes);

Target chosen_target() {
  const std::map<std::string, Target> targets = {
      {"arrays", fuzz_arrays}, {"load", fuzz_load}, {"repair", fuzz_repair}, {"run", fuzz_run}};
  const char* name = std::getenv("ONNXRUN_FUZZ_TARGET");
  if (name != nullptr && targets.contains(name)) return targets.at(name);
  std::fputs("ONNXRUN_FUZZ_TARGET must be arrays, load, repair or run\n", stderr);
  std::exit(2);
}

}  // namespace
}  // namespace onnxrun

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace onnxrun;
  static const Target target = chosen_target();
  const MemoryBudget budget(16 * memory_limit);
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  // libFuzzer learns those words from the comparison, and writes them into names.
  if (!tells_of_the_unexpected(bytes)) attempt([&] { target(bytes); });
  return 0;
}
