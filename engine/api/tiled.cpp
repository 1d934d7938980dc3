// Session::run_tiled. Tiles, weights and padding are those of MONAI's sliding_window_inference.
#include <onnxrun/session.h>

#include <algorithm>
#include <cmath>

#include "engine/api/tile_shapes.h"
#include "engine/run/buffers.h"
#include "engine/run/program.h"
#include "engine/run/shortage.h"
#include "graph/core/types.h"
#include "kernels/compose/mosaic.h"
#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

[[noreturn]] void refuse_tiling(const std::string& message) {
  throw Error(ErrorKind::argument, message);
}

void check_options(const Feeds& feeds, const TileOptions& tiling, const RunOptions& options) {
  if (!(tiling.overlap >= 0) || tiling.overlap >= 1)
    refuse_tiling(format("overlap must be from 0 to below 1, not {}", tiling.overlap));
  if (tiling.blend != "gaussian" && tiling.blend != "constant")
    refuse_tiling(format("blend must be 'gaussian' or 'constant', not {}", quote(tiling.blend)));
  if (std::ranges::any_of(tiling.tile,
                          [](int64_t size) { return size == 0 || size < -1 || size >= INT32_MAX; }))
    refuse_tiling(
        format("a tile's sizes must be positive and below 2^31, or -1, not {}", tiling.tile));
  if (options.profile != nullptr) refuse_tiling("a tiled run takes no profile");
  for (const auto& [name, strides] : tiling.strides) {
    if (strides.size() != feeds[name].shape().size() || !is_arithmetic(feeds[name].type()))
      refuse_tiling(format("the strides {} do not suit the feed {}", strides, quote(name)));
  }
}

/// One axis of the scan. If it is shorter than the tile, it lies in the middle of that.
struct ScanAxisTiles {
  ScanAxisTiles(int64_t length, int64_t tile_size, double overlap)
      : size(length), tile(tile_size), padding(std::max<int64_t>(tile - size, 0) / 2) {
    const int64_t step =
        std::max<int64_t>(static_cast<int64_t>(static_cast<double>(tile) * (1 - overlap)), 1);
    while (starts.back() + tile < size)
      starts.push_back(std::min(starts.back() + step, size - tile));
  }

  /// The same for a result whose tile has those weights, and so perhaps another size.
  TiledAxis scaled(std::vector<float> weights) const {
    const auto length = std::ssize(weights);
    Shape moved = starts;
    for (int64_t& start : moved) start = start * length / tile;
    if (size >= tile) return {moved, std::move(weights), 0, moved.back() + length};
    const auto rounded = [&](int64_t position) {
      return std::llrint(static_cast<double>(position * length) / static_cast<double>(tile));
    };
    return {moved, std::move(weights), rounded(padding), rounded(padding + size)};
  }

  int64_t size;
  int64_t tile;
  int64_t padding;
  Shape starts = {0};
};

std::vector<float> tile_weights(int64_t size, bool is_gaussian) {
  std::vector<float> weights(size, 1);
  for (int64_t i = 0; is_gaussian && i < size; ++i) {
    const double sigmas = 4 * static_cast<double>((2 * i) - size + 1) / static_cast<double>(size);
    weights[i] = static_cast<float>(std::exp(-sigmas * sigmas / 2));
  }
  return weights;
}

std::vector<float> nearest_weights(const std::vector<float>& weights, int64_t size) {
  std::vector<float> resized(size);
  for (int64_t i = 0; i < size; ++i)
    resized[i] = weights[((2 * i) + 1) * std::ssize(weights) / (2 * size)];
  return resized;
}

Operand operand_at(const Tensor& tensor) {
  return Operand::dense(tensor.type(), tensor.shape(), {}, {.address = tensor.data()});
}

void copy_now(const Operand& from, const Operand& to) {
  Routine routine;
  routine.copy(from, to);
  routine.run({.scratch = allocate(routine.scratch_bytes()).get()});
}

double bytes_of(DType type, const Shape& shape) {
  return static_cast<double>(element_count(shape)) * static_cast<double>(size_of(type));
}

/// All the runs for one size of tile.
class TiledRun {
 public:
  TiledRun(const Session& session, const Program& program, const TileShapes& shapes,
           const Feeds& feeds, const TileOptions& tiling, const RunOptions& options,
           const Shape& tile, const std::vector<TileResult>& results)
      : session_(session),
        program_(program),
        shapes_(shapes),
        feeds_(feeds),
        tiling_(tiling),
        options_(options),
        tile_(tile),
        run_bytes_(forecast_run()) {
    require_room();  // The weights of a long recording take time and memory too.
    std::vector<std::vector<float>> weights;
    for (size_t i = 0; i < tile.size(); ++i) {
      axes_.emplace_back(shapes.scan()[i], tile[i], tiling.overlap);
      weights.push_back(tile_weights(tile[i], tiling.blend == "gaussian"));
    }
    for (const TileResult& result : results) add_result(result, weights);

    Feeds dense;
    for (const auto& [name, feed] : feeds) {
      if (!tiling.strides.contains(name)) dense.set(name, feed);
    }
    check_buffers(options.out, names_, dense);
    // What waits for later tiles is mostly one overlap across the slowest axis.
    order_ = spelled_out({}, tile.size());
    std::ranges::stable_sort(order_, std::greater{},
                             [&](size_t i) { return axes_[i].starts.size(); });
  }

  bool has_begun() const { return done_ > 0; }

  Outputs run() {
    const size_t limit = program_.memory_limit();
    require_room();
    if (tiling_.chosen_tile != nullptr) *tiling_.chosen_tile = tile_;
    Feeds pieces = make_pieces();
    RunOptions each{.deadline = options_.deadline, .is_cancelled = options_.is_cancelled};
    for (const Result& result : results_)
      each.out.set(result.of_tile.name,
                   uninitialized_tensor(result.of_tile.type, result.of_tile.shape));

    Shape counts;
    for (const ScanAxisTiles& axis : axes_) counts.push_back(std::ssize(axis.starts));
    for_each_tile(counts, order_, [&](const Shape& index) {
      for (const auto& [name, piece] : pieces) {
        if (shapes_.is_cut(name)) read_tile(name, index, piece);
      }
      run_tile(pieces, each, limit > 0 ? limit - static_cast<size_t>(own_bytes()) : 0);
      for (Result& result : results_) blend(result, index, each.out[result.of_tile.name]);
      ++done_;
      if (tiling_.progress) tiling_.progress(done_, element_count(counts));
    });

    Outputs outputs;
    for (const Result& result : results_) outputs.set(result.of_tile.name, result.whole);
    return outputs;
  }

 private:
  struct Result {
    TileResult of_tile;
    Mosaic mosaic;
    DType type;
    Shape shape;
    Tensor whole;
  };

  /// As in MONAI, a result of another size takes its weights from those of the result before.
  void add_result(const TileResult& result, std::vector<std::vector<float>>& weights) {
    Shape shape(result.shape.begin(), result.shape.end() - std::ssize(tile_));
    const Shape leading = shape;
    std::vector<TiledAxis> axes;
    for (size_t i = 0; i < tile_.size(); ++i) {
      const int64_t size = result.shape[shape.size()];
      weights[i] = size == tile_[i] ? tile_weights(size, tiling_.blend == "gaussian")
                                    : nearest_weights(weights[i], size);
      axes.push_back(axes_[i].scaled(weights[i]));
      shape.push_back(axes[i].end - axes[i].begin);
    }
    DType type = result.type;
    if (tiling_.argmax)
      type = std::exchange(shape[1], 1) <= UINT8_MAX + 1 ? DType::uint8 : DType::int64;
    const Tensor* buffer = options_.out.find(result.name);
    if (buffer != nullptr) require_fit(result.name, *buffer, type, shape);
    results_.push_back({result, Mosaic(leading, std::move(axes), tiling_.argmax), type, shape,
                        buffer != nullptr ? *buffer : Tensor()});
    names_.push_back(result.name);
  }

  double score_bytes() const {
    double bytes = 0;
    for (const Result& result : results_)
      bytes += bytes_of(result.of_tile.type, result.of_tile.shape);
    return bytes;
  }

  /// All but what the runs themselves allocate.
  double own_bytes() const {
    double bytes = score_bytes();
    for (const int64_t size : tile_) bytes += bytes_of(DType::float32, {size});
    for (const auto& [name, piece] : shapes_.pieces(tile_)) {
      if (needs_copy(name, piece)) bytes += bytes_of(piece.type(), piece.shape());
    }
    for (const auto& [of_tile, mosaic, type, shape, whole] : results_) {
      bytes += mosaic.held_bytes(order_);
      if (of_tile.type != DType::float32) bytes += bytes_of(DType::float32, of_tile.shape);
      if (options_.out.find(of_tile.name) == nullptr && !tiling_.allocate)
        bytes += bytes_of(type, shape);
    }
    return bytes;
  }

  /// What the shapes alone tell of one run's memory.
  double forecast_run() const {
    const Model& model = program_.outline();
    const Feeds pieces = shapes_.pieces(tile_);
    std::vector<Tensor> inputs;
    for (const ValueId id : model.graph.inputs) {
      const Tensor* piece = pieces.find(model.name(id));
      inputs.push_back(piece != nullptr ? *piece : Tensor());
    }
    return static_cast<double>(forecast(program_.plans().plain, inputs));
  }

  double least_bytes() const { return own_bytes() + std::max(run_bytes_ - score_bytes(), 0.0); }

  void require_room() const {
    const auto limit = static_cast<double>(program_.memory_limit());
    if (limit > 0 && least_bytes() >= limit) throw shortage();
  }

  Error shortage(std::string_view cause = {}) const {
    const auto limit = static_cast<double>(program_.memory_limit());
    return {ErrorKind::memory,
            format("tiles of {} need at least {:.0f} bytes, and the memory limit is {:.0f}",
                   tile_text(tile_), std::max(least_bytes(), limit + 1), limit) +
                detail_line("note",
                            format("{:.0f} or more are for a tile, the scores that wait for later "
                                   "ones, and results that have no `out` or --output",
                                   own_bytes())) +
                (cause.empty() ? "" : detail_line("cause", cause))};
  }

  bool needs_copy(const std::string& name, const Tensor& piece) const {
    return shapes_.is_cut(name) || tiling_.strides.contains(name) ||
           piece.type() != feeds_[name].type();
  }

  Operand feed_named(const std::string& name) const {
    Operand feed = operand_at(feeds_[name]);
    if (tiling_.strides.contains(name)) feed.strides = tiling_.strides.at(name);
    return feed;
  }

  /// Their padding is zeros, and stays so.
  Feeds make_pieces() const {
    Feeds pieces;
    for (const auto& [name, piece] : shapes_.pieces(tile_)) {
      const bool is_copied = needs_copy(name, piece);
      pieces.set(name, is_copied ? Tensor(piece.type(), piece.shape()) : feeds_[name]);
      if (is_copied && !shapes_.is_cut(name)) copy_now(feed_named(name), operand_at(pieces[name]));
    }
    return pieces;
  }

  void read_tile(const std::string& name, const Shape& index, const Tensor& piece) const {
    Operand from = feed_named(name);
    Operand to = operand_at(piece);
    for (size_t i = 0, axis = from.rank() - axes_.size(); i < axes_.size(); ++i, ++axis) {
      const int64_t length = std::min(axes_[i].size, axes_[i].tile);
      from = from.sliced(axis, axes_[i].starts[index[i]], length);
      to = to.sliced(axis, axes_[i].padding, length);
    }
    copy_now(from, to);
  }

  void run_tile(const Feeds& pieces, const RunOptions& options, size_t limit) const {
    try {
      const MemoryBudget budget(limit);
      session_.run(pieces, names_, options);
    } catch (const Error& error) {
      if (limit == 0 || error.kind() != ErrorKind::memory) throw;
      throw shortage(error.what());
    }
  }

  /// The result gets its memory only once a tile has proved to fit.
  void blend(Result& result, const Shape& index, const Tensor& scores) const {
    if (result.whole.type() == DType::undefined) {
      const std::string& name = result.of_tile.name;
      result.whole = tiling_.allocate ? tiling_.allocate(name, result.type, result.shape)
                                      : uninitialized_tensor(result.type, result.shape);
      require_fit(name, result.whole, result.type, result.shape);
    }
    Tensor floats = scores;
    if (scores.type() != DType::float32) {
      floats = uninitialized_tensor(DType::float32, scores.shape());
      copy_now(operand_at(scores), operand_at(floats));
    }
    result.mosaic.add(index, floats.values<float>().data(), result.whole);
  }

  const Session& session_;
  const Program& program_;
  const TileShapes& shapes_;
  const Feeds& feeds_;
  const TileOptions& tiling_;
  const RunOptions& options_;
  Shape tile_;
  double run_bytes_;
  std::vector<ScanAxisTiles> axes_;
  /// The tiled axes, from the one that changes slowest.
  Layout order_;
  std::vector<Result> results_;
  std::vector<std::string> names_;
  int64_t done_ = 0;
};

std::vector<TileResult> results_of(TileShapes& shapes, const Shape& tile) {
  try {
    return shapes.results(tile);
  } catch (const Error& error) {
    throw Error(error.kind(), error.what() + shapes.advice(tile), error.node(), error.tensors());
  }
}

/// The sizes of a tile that is `side` long, or as long as the scan where that is shorter.
Shape cube_within(Shape scan, int64_t side) {
  for (int64_t& size : scan) size = std::clamp<int64_t>(size, 1, side);
  return scan;
}

/// Tries ever smaller tiles. One that needs too much fails before it computes.
template <class Plan>
Outputs run_largest(TileShapes& shapes, size_t limit, const Plan& plan) {
  if (limit == 0 && !shapes.is_fixed())
    refuse_tiling("the model leaves the tile free, so choosing one needs a memory limit");
  std::optional<Error> refusal;
  std::optional<Error> shortage;
  std::optional<Shape> previous;
  for (int64_t side = std::clamp<int64_t>(std::ranges::max(shapes.scan()), 1, INT32_MAX / 2);
       side > 0; side -= 1 + (side / 64)) {
    const std::optional<Shape> tile = shapes.tile_near(cube_within(shapes.scan(), side));
    if (!tile || std::exchange(previous, tile) == tile) continue;
    std::optional<TiledRun> attempt;
    try {
      attempt.emplace(plan(*tile));
      return attempt->run();
    } catch (const Error& error) {
      const bool is_short = error.kind() == ErrorKind::memory;
      if (attempt && (attempt->has_begun() || !is_short)) throw;
      // Any result suits a tile that is the whole scan, so that one's shortage says the least.
      if (is_short && *tile != shapes.scan()) shortage = error;
      if (!refusal || (!is_short && refusal->kind() == ErrorKind::memory)) refusal = error;
    }
  }
  if (shortage || refusal) throw Error(shortage ? *shortage : *refusal);
  refuse_tiling("no tile was found that the model accepts");
}

}  // namespace

Outputs Session::run_tiled(const Feeds& feeds, const TileOptions& tiling,
                           const RunOptions& options) const {
  return guarded([&] {
    check_options(feeds, tiling, options);
    const std::shared_ptr<const Program> own = program();
    const ThreadScope scope(own->threads());
    TileShapes shapes(own->outline(), feeds, tiling);
    const auto plan = [&](const Shape& tile) {
      return TiledRun(*this, *own, shapes, feeds, tiling, options, tile, results_of(shapes, tile));
    };
    if (tiling.tile.empty()) return run_largest(shapes, own->memory_limit(), plan);
    Shape tile = tiling.tile;
    for (size_t i = 0; i < tile.size(); ++i) {
      if (tile[i] < 0) tile[i] = std::max<int64_t>(shapes.scan()[i], 1);
    }
    return plan(tile).run();
  });
}

}  // namespace onnxrun
