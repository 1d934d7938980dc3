#pragma once

#include <onnxrun/api.h>
#include <onnxrun/model.h>
#include <onnxrun/shapes.h>
#include <onnxrun/tensor.h>

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace onnxrun {

/// The library's version, as "major.minor.patch".
ONNXRUN_API std::string version();

using Feeds = NamedTensors;
using Outputs = NamedTensors;

struct Options {
  /// How many threads one run uses. 0 means one for each CPU that the process may use, and
  /// at most OMP_NUM_THREADS.
  int threads = 0;
  /// False turns off every rewrite: folding, fusion and the choice of layouts.
  bool optimize = true;
  /// Where a model that comes from bytes keeps its external data.
  std::filesystem::path data_folder = {};
  /// Rules out Winograd convolution, which is faster, but spreads a NaN or an infinity over a tile.
  bool direct_convolution = false;
  /// The most bytes that the tensors of one run may take, weights and feeds aside. 0 means no
  /// limit.
  size_t memory_limit = 0;
  /// They are copied, and take the place of the main graph's weights of those names, whose types
  /// and shapes they must have.
  NamedTensors weights = {};
  /// Whose kernels run the model. "auto" takes the faster for each node, "onednn" takes oneDNN
  /// wherever that gives the right answer, and "native" never does.
  std::string backend = "auto";
  /// What products with weights are computed in. "fast" is 16-bit integers, about as accurate as
  /// float16, and "bfloat16" is oneDNN's. Where one is out of reach, there is a warning and
  /// float32.
  std::string precision = "float32";
};

struct NodeProfile {
  std::string name;    ///< The node's, or else that of its first output.
  std::string op;      ///< With the operators that were fused into it, as "Conv+Relu".
  std::string kernel;  ///< For people to read; it differs between CPUs and between releases.
  double seconds = 0;
  double flops = 0;          ///< Of a direct computation. 0 where arithmetic does not dominate.
  double start_seconds = 0;  ///< Since the run began.
  std::string backend = {};  ///< "native" or "onednn".
};

/// Where the time and the memory of one run went.
struct Profile {
  /// The nodes that computed something, in order. A node with subgraphs includes those.
  std::vector<NodeProfile> nodes;
  /// Of the whole run.
  double seconds = 0;
  /// The memory that holds intermediate tensors, and the most that they need at any one time.
  size_t arena_bytes = 0;
  size_t peak_live_bytes = 0;
  /// The kernels' working memory.
  size_t scratch_bytes = 0;
  /// The tensor memory that this run had to allocate, its outputs included.
  size_t allocated_bytes = 0;
  /// Each fusion that nearly matched, with the reason why it did not. For people to read.
  std::vector<std::string> missed_fusions = {};
};

struct RunOptions {
  /// These two end a run early, between two nodes, with an Error of kind `cancelled`.
  std::optional<std::chrono::steady_clock::time_point> deadline = {};
  /// Asked before each node, on the thread that calls `run`.
  std::function<bool()> is_cancelled = {};
  /// The caller's memory for some of the results, which then share it. Each must have its result's
  /// type and shape, and overlap no feed and no other. After an Error its contents are undefined.
  Outputs out = {};
  /// If set, it gets the profile of the run.
  Profile* profile = nullptr;
};

struct TileOptions {
  /// Its sizes along the last axes, where -1 is the whole axis. If it is empty, all axes after the
  /// first two are tiled, by the largest tile that the model accepts and its memory limit allows.
  Shape tile;
  /// The part of a tile that the next one covers too, from 0 to below 1.
  double overlap = 0.25;
  /// How overlapping tiles are weighed: "gaussian" trusts their middles, and "constant" averages.
  std::string blend = "gaussian";
  /// Reduces axis 1 of each result to size 1 and the position of its best score. That is a uint8 if
  /// there are at most 256, and else an int64.
  bool argmax = false;
  /// The tensors to give. By default, the model's outputs.
  std::vector<std::string> outputs = {};
  /// Called after each tile, on the thread that runs them.
  std::function<void(int64_t done, int64_t total)> progress = {};
  /// In elements, for the feeds that are not row-major, such as a NIfTI file's voxels.
  std::map<std::string, Shape> strides = {};
  /// If set, it provides the memory of each result that `RunOptions::out` lacks.
  std::function<Tensor(const std::string& name, DType type, const Shape& shape)> allocate = {};
  /// If set, it gets the tile that is used, before the first call of `progress`.
  Shape* chosen_tile = nullptr;
};

class Observer;
class Program;

/// A loaded model. Any number of threads may run it at once, each with shapes of its own.
/// Everything here throws `Error`, and a failed run leaves the Session as it was.
class ONNXRUN_API Session {
 public:
  explicit Session(const std::filesystem::path& model, const Options& options = {});
  /// Copies the bytes.
  explicit Session(std::span<const std::byte> model, const Options& options = {});
  explicit Session(ModelFiles model, const Options& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// The inputs that need a feed.
  const std::vector<TensorInfo>& inputs() const;
  /// Their shapes suppose that no input is empty, and that axes with one name have one size.
  const std::vector<TensorInfo>& outputs() const;
  /// The weights that the file also lists as inputs. A feed may replace them.
  std::vector<TensorInfo> overridable_weights() const;
  /// Small sizes that the model accepts, for each dynamic axis of `inputs()` that is not `given`.
  Sizes smallest_sizes(const Sizes& given = {}) const;
  /// What the user should know although the model has loaded, such as that its opset is too new.
  const std::vector<std::string>& warnings() const;
  const Metadata& metadata() const;
  /// With the same Options, they make the same Session elsewhere. It reads the model's files again.
  ModelFiles files() const;

  /// The results own their memory, and the feeds are only read. An optional input may be left out.
  Outputs run(const Feeds& feeds, const RunOptions& options = {}) const;
  /// Returns the named tensors, which may be any of the main graph's. A node's name stands for its
  /// output, or for a sequence of them. A tensor that is not an output of the model makes the
  /// Session read its model again, unless it is among the four latest such requests.
  Outputs run(const Feeds& feeds, const std::vector<std::string>& outputs,
              const RunOptions& options = {}) const;

  /// Runs the model on overlapping tiles of a large input, and blends the results as MONAI's
  /// `sliding_window_inference` does. The largest feed is tiled, and so is any other that ends in
  /// the same sizes. Feeds of any type of numbers are converted to the floats that the model wants.
  Outputs run_tiled(const Feeds& feeds, const TileOptions& tiling,
                    const RunOptions& options = {}) const;

  /// Runs once, with a clock on each node.
  Profile profile(const Feeds& feeds) const;

  /// Gives back the memory that is kept from run to run, except that of runs under way.
  void release_memory() const;

 private:
  friend class Stream;
  friend class ObservedRun;
  std::shared_ptr<const Program> program() const;
  Outputs observe(const Feeds& feeds, Observer& observer) const;

  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace onnxrun
