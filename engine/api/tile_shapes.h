// What a tile of some size means for a model: which feeds are cut, and what comes of each piece.
#pragma once

#include <onnxrun/session.h>

#include <optional>

#include "shape/sizes/analysis.h"

namespace onnxrun {

struct TileResult {
  std::string name;
  DType type;
  /// Of one tile's.
  Shape shape;
};

class TileShapes {
 public:
  /// Throws unless some feed has the axes to be tiled.
  TileShapes(const Model& model, const Feeds& feeds, const TileOptions& options);

  /// The sizes along the tiled axes of the feeds that are cut.
  const Shape& scan() const { return scan_; }
  bool is_cut(const std::string& feed) const { return std::ranges::count(cut_, feed) > 0; }

  /// The feeds as one run sees them, with their types and shapes but not their data.
  Feeds pieces(const Shape& tile) const;

  /// Throws if the model does not accept the tile, or if a result cannot be put together.
  std::vector<TileResult> results(const Shape& tile) const;

  /// Whether the model fixes the size along every tiled axis.
  bool is_fixed() const;
  /// A tile that the model accepts and its results follow, about as large as this one.
  std::optional<Shape> tile_near(Shape tile);
  /// Lines for a message about a tile that `results` has refused.
  std::string advice(const Shape& tile);

 private:
  /// Null if the model has no input of that name.
  const Value* input_named(const std::string& name) const;
  /// Where the model declares one, along a tiled axis of a feed.
  std::optional<int64_t> fixed_size(const std::string& feed, size_t axis) const;
  /// Whether the last axis holds what would not be tiled, as in a model from Keras.
  bool has_channels_last() const;
  std::vector<ValueId> wanted_tensors() const;
  std::vector<Fact> facts_of(const Shape& tile) const;
  /// Those of the wanted tensors, with symbols for the tile's sizes.
  std::vector<Fact> symbolic_facts(const Shape& tile) const;
  std::optional<Shape> accepted_near(Shape tile) const;
  /// Why not, if the result cannot be put together.
  std::optional<std::string> obstacle(const Fact& exact, const Fact& symbolic,
                                      const Shape& tile) const;
  std::optional<std::string> disproportion(const Shape& shape, const Dims& formulas,
                                           const Shape& tile) const;

  const Model& model_;
  const Feeds& feeds_;
  const TileOptions& options_;
  Shape scan_;
  /// The largest comes first.
  std::vector<std::string> cut_;
  /// These two wait for `tile_near`. The results follow tiles that are multiples of the grains.
  std::optional<Analysis> analysis_;
  Shape grains_;
};

/// "96x96x96"
std::string tile_text(const Shape& tile);

}  // namespace onnxrun
