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
  /// A tile that the model accepts, about as long as the scan or else as `side`.
  std::optional<Shape> tile_near(int64_t side);

 private:
  /// Null if the model has no input of that name.
  const Value* input_named(const std::string& name) const;
  /// Where the model declares one, along a tiled axis of a feed.
  std::optional<int64_t> fixed_size(const std::string& feed, size_t axis) const;
  std::vector<Fact> facts_of(const Shape& tile) const;
  /// Why not, if the result does not follow the tile along some axis.
  std::optional<std::string> obstacle(const Fact& exact, const Fact& symbolic, const Dims& symbols,
                                      const Shape& tile) const;

  const Model& model_;
  const Feeds& feeds_;
  const TileOptions& options_;
  Shape scan_;
  /// The largest comes first.
  std::vector<std::string> cut_;
  std::optional<Analysis> analysis_;
};

/// "96x96x96"
std::string tile_text(const Shape& tile);

}  // namespace onnxrun
