#include "engine/api/tile_shapes.h"

#include <algorithm>
#include <set>

#include "engine/api/fetch.h"
#include "engine/run/feeds.h"
#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "shape/diagnose/explain.h"
#include "shape/dim/work_limit.h"

namespace onnxrun {
namespace {

Shape last_sizes(const Shape& shape, size_t count) {
  return {shape.end() - static_cast<ptrdiff_t>(count), shape.end()};
}

std::string size_name(size_t axis) { return format("tile[{}]", axis); }

/// The formula's value where the tile has that size along one axis.
Dim at_size(const Dim& formula, const Shape& tile, size_t axis, int64_t size) {
  return formula.substitute([&](const Dim& symbol) {
    for (size_t i = 0; i < tile.size(); ++i) {
      if (to_string(symbol) == size_name(i)) return Dim(i == axis ? size : tile[i]);
    }
    return symbol;
  });
}

/// The least size of whose multiples the formula is a fixed part, or 1 if there is none.
int64_t grain_of(const Dim& formula, const Shape& tile, size_t axis) {
  constexpr int64_t many = 1 << 18;  // Enough for any remainder to show.
  for (int64_t grain = 1; formula.is_closed() && !formula.is_number() && grain <= 4096; ++grain) {
    if (at_size(formula, tile, axis, many * grain) * (many + 1) ==
        at_size(formula, tile, axis, (many + 1) * grain) * many)
      return grain;
  }
  return 1;
}

/// An export for one size may have frozen its shapes, and leaves only their ratios to go by. Those
/// must be whole and alike, lest classes or features pass for a smaller image.
bool has_plain_ratio(const Shape& shape, const Shape& tile, const Shape& scan) {
  const Shape sizes = last_sizes(shape, tile.size());
  std::set<double> ratios;
  for (size_t i = 0; i < tile.size(); ++i) {
    if (tile[i] == scan[i]) continue;
    const auto [least, most] = std::minmax(sizes[i], tile[i]);
    if (least != most && (sizes[i] <= 1 || most % least != 0 || shape.size() < tile.size() + 2))
      return false;
    ratios.insert(static_cast<double>(sizes[i]) / static_cast<double>(tile[i]));
  }
  return ratios.size() == 1 && (tile.size() > 1 || sizes[0] >= tile[0]);
}

}  // namespace

std::string tile_text(const Shape& tile) {
  std::vector<std::string> sizes;
  for (const int64_t size : tile) sizes.push_back(std::to_string(size));
  return join(sizes, "x");
}

TileShapes::TileShapes(const Model& model, const Feeds& feeds, const TileOptions& options)
    : model_(model), feeds_(feeds), options_(options) {
  // An embedding of a fixed size may be larger than a short recording.
  const auto may_be_cut = [&](const std::string& name, const Shape& sizes) {
    for (size_t axis = 0; axis < options.tile.size(); ++axis) {
      const int64_t wanted = options.tile[axis] > 0 ? options.tile[axis] : sizes[axis];
      if (fixed_size(name, axis).value_or(wanted) != wanted) return false;
    }
    return true;
  };
  std::pair<bool, int64_t> best(false, -1);
  Shape largest;
  for (const auto& [name, feed] : feeds) {
    const size_t rank = feed.shape().size();
    const size_t axes = options.tile.empty() ? std::max<size_t>(rank, 3) - 2 : options.tile.size();
    if (rank < axes || !is_arithmetic(feed.type())) continue;
    scan_ = last_sizes(feed.shape(), axes);
    if (const std::pair merit(may_be_cut(name, scan_), element_count(scan_)); merit > best) {
      std::tie(best, largest) = std::pair(merit, scan_);
      cut_ = {name};
    }
  }
  if (cut_.empty()) {
    throw Error(ErrorKind::argument,
                format("no feed is an array of numbers with {} to tile",
                       count_of(std::max<int64_t>(std::ssize(options.tile), 1), "axis", "axes")));
  }
  scan_ = largest;
  for (const auto& [name, feed] : feeds) {
    if (name != cut_[0] && is_arithmetic(feed.type()) && feed.shape().size() >= scan_.size() &&
        last_sizes(feed.shape(), scan_.size()) == scan_ && may_be_cut(name, scan_))
      cut_.push_back(name);
  }
}

const Value* TileShapes::input_named(const std::string& name) const {
  for (const ValueId id : model_.graph.inputs) {
    if (model_.name(id) == name) return &model_.values[id];
  }
  return nullptr;
}

std::optional<int64_t> TileShapes::fixed_size(const std::string& feed, size_t axis) const {
  const Value* input = input_named(feed);
  if (input == nullptr || !input->declared.shape || input->declared.shape->size() < scan_.size())
    return std::nullopt;
  const DeclaredDim& dim =
      input->declared.shape->end()[static_cast<ptrdiff_t>(axis - scan_.size())];
  return dim.is_fixed() ? dim.size : std::nullopt;
}

bool TileShapes::has_channels_last() const {
  if (fixed_size(cut_[0], scan_.size() - 1) != scan_.back()) return false;
  const auto& declared = *input_named(cut_[0])->declared.shape;
  const Shape& fed = feeds_[cut_[0]].shape();
  return declared.size() > 2 && fed.size() > 2 && declared[1].size != fed[1];
}

std::vector<ValueId> TileShapes::wanted_tensors() const {
  if (options_.outputs.empty()) return model_.graph.outputs;
  std::vector<ValueId> wanted;
  for (const std::string& name : options_.outputs) wanted.push_back(find_tensor(model_, name));
  return wanted;
}

Feeds TileShapes::pieces(const Shape& tile) const {
  Feeds pieces;
  for (const auto& [name, feed] : feeds_) {
    const Value* input = input_named(name);
    const bool is_converted =
        input != nullptr && is_floating(input->declared.type) && is_arithmetic(feed.type());
    Shape shape = feed.shape();
    if (is_cut(name)) std::ranges::copy_backward(tile, shape.end());
    pieces.set(name, is_arithmetic(feed.type())
                         ? Tensor::borrow(is_converted ? input->declared.type : feed.type(), shape,
                                          feed.data())
                         : feed);
  }
  return pieces;
}

std::vector<Fact> TileShapes::facts_of(const Shape& tile) const {
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    if (fixed_size(cut_[0], axis).value_or(tile[axis]) == tile[axis]) continue;
    throw Error(ErrorKind::argument,
                format("the model does not accept the tile {}: input {} is {}", tile_text(tile),
                       quote(cut_[0]), input_named(cut_[0])->declared),
                {}, {cut_[0]});
  }
  Feeds given;
  for (const auto& [name, piece] : pieces(tile)) {
    const auto is_it = [&](ValueId id) { return model_.name(id) == name; };
    if (std::ranges::none_of(model_.optional_inputs, is_it)) given.set(name, piece);
  }
  std::vector<Fact> facts;
  for (const Tensor& piece : match_feeds(model_, model_.graph.inputs, given)) {
    // Only a feed that is used as it is has its values, such as a factor of scale.
    const std::string& name = model_.name(model_.graph.inputs[facts.size()]);
    const bool is_as_fed = !is_cut(name) && !options_.strides.contains(name) &&
                           piece.type() != DType::undefined && piece.type() == feeds_[name].type();
    facts.push_back(is_as_fed ? Fact::of(piece) : Fact::without_values(piece));
  }
  return facts;
}

std::vector<Fact> TileShapes::symbolic_facts(const Shape& tile) const {
  std::vector<Fact> inputs = facts_of(tile);
  Dims symbols;
  for (size_t i = 0; i < tile.size(); ++i)
    symbols.push_back(Dim::symbol(size_name(i), {tile[i], INT32_MAX - 1}));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_cut(model_.name(model_.graph.inputs[i])))
      std::ranges::copy_backward(symbols, inputs[i].shape->end());
  }
  Inference inference(model_, InputFacts{.facts = inputs, .as_intended = true});
  inference.run();
  std::vector<Fact> facts;
  for (const ValueId id : wanted_tensors()) facts.push_back(inference[id]);
  return facts;
}

std::optional<std::string> TileShapes::obstacle(const Fact& exact, const Fact& symbolic,
                                                const Shape& tile) const {
  if (exact.type == DType::undefined || !exact.has_known_shape())
    return "its shape depends on data";
  if (!is_floating(exact.type))
    return format("it is {}, and only floats can be blended", exact.type);
  const Shape shape = numbers(*exact.shape);
  if (shape.size() < tile.size())
    return format("a tile makes it {}, which lacks the tiled axes", exact);
  if (options_.argmax && (shape.size() < tile.size() + 2 || shape[1] < 2 || has_channels_last()))
    return format("a tile makes it {}, where axis 1 has no classes for argmax to choose from",
                  exact);
  const bool has_formulas = symbolic.shape && symbolic.shape->size() == shape.size();
  return disproportion(shape, has_formulas ? *symbolic.shape : Dims(shape.size(), Dim::unknown()),
                       tile);
}

std::optional<std::string> TileShapes::disproportion(const Shape& shape, const Dims& formulas,
                                                     const Shape& tile) const {
  const size_t first = shape.size() - tile.size();
  for (size_t i = 0; i < tile.size(); ++i) {
    const size_t own = first + i;
    // A tile that is the whole axis gives all of the result along it, whatever size that has.
    if (tile[i] == scan_[i] && shape[own] > 0) continue;
    const auto at_multiple = [&](size_t axis, int64_t factor) {
      return at_size(formulas[axis], tile, i, factor * tile[i]);
    };
    const int64_t most = std::max<int64_t>((INT32_MAX - 1) / tile[i], 2);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axis != own && formulas[axis].is_closed() &&
          at_multiple(axis, most) != at_multiple(axis, 1))
        return format("its axis {} follows tile[{}], as only its axis {} may", axis, i, own);
    }
    const bool follows =
        at_multiple(own, 2) == 2 * shape[own] && at_multiple(own, most) == Dim(most) * shape[own];
    const bool is_frozen =
        !formulas[own].is_closed() || (formulas[own].is_number() && fixed_size(cut_[0], i));
    if (shape[own] > 0 && (follows || (is_frozen && has_plain_ratio(shape, tile, scan_)))) continue;
    if (is_frozen) return format("a tile makes it {}, which is not the tile at some scale", shape);
    return format("its axis {} is {}, which does not grow in proportion to tile[{}] = {}", own,
                  formulas[own], i, tile[i]);
  }
  return std::nullopt;
}

std::vector<TileResult> TileShapes::results(const Shape& tile) const {
  const WorkLimit limit(model_);
  const std::vector<Fact> inputs = facts_of(tile);
  Inference exact(model_, inputs);
  if (const Finding* finding = exact.run().fatal_finding()) {
    RunFailure failure(finding->fault, *finding->node);
    for (size_t i = 0; i < inputs.size(); ++i) failure.observed[model_.graph.inputs[i]] = inputs[i];
    const Error error = Explainer(model_).explain(failure);
    throw Error(error.kind(),
                format("the model does not accept the tile {}: {}", tile_text(tile), error.what()),
                error.node(), error.tensors());
  }

  const std::vector<Fact> symbolic = symbolic_facts(tile);
  std::vector<TileResult> results;
  for (size_t i = 0; const ValueId id : wanted_tensors()) {
    const std::string& name = model_.name(id);
    if (const auto reason = obstacle(exact[id], symbolic[i++], tile)) {
      throw Error(
          ErrorKind::argument,
          format("output {} cannot be tiled: {}", quote(name), *reason) +
              detail_line("help", "`outputs`, or --fetch, chooses other tensors of the model"),
          {}, {name});
    }
    if (std::ranges::count(results, name, &TileResult::name) > 0) continue;
    results.push_back({name, exact[id].type, numbers(*exact[id].shape)});
  }
  return results;
}

bool TileShapes::is_fixed() const {
  for (size_t axis = 0; axis < scan_.size(); ++axis) {
    if (!fixed_size(cut_[0], axis)) return false;
  }
  return true;
}

std::optional<Shape> TileShapes::tile_near(Shape tile) {
  const WorkLimit limit(model_);
  for (size_t i = 0; i < tile.size(); ++i) tile[i] = fixed_size(cut_[0], i).value_or(tile[i]);
  if (!analysis_) {
    grains_.assign(tile.size(), 1);
    for (const Fact& result : symbolic_facts(tile)) {
      for (size_t i = 0; result.shape && result.shape->size() >= tile.size() && i < tile.size();
           ++i) {
        const Dim& formula = result.shape->at(result.shape->size() - tile.size() + i);
        grains_[i] = std::max(grains_[i], grain_of(formula, tile, i));
      }
    }
    analysis_.emplace(model_);
  }
  // A U-Net may accept one less than a multiple of 8 too, and round its result up.
  for (int round = 0; round < 4; ++round) {
    for (size_t i = 0; i < tile.size(); ++i) {
      if (!fixed_size(cut_[0], i)) tile[i] = (tile[i] + grains_[i] - 1) / grains_[i] * grains_[i];
    }
    const std::optional<Shape> accepted = accepted_near(tile);
    if (!accepted || *accepted == tile) return accepted;
    tile = *accepted;
  }
  return tile;
}

std::optional<Shape> TileShapes::accepted_near(Shape tile) const {
  const std::vector<Fact> facts = facts_of(tile);
  Sizes wanted;
  for (const InputSymbol& symbol : analysis_->inputs().symbols) {
    const size_t input =
        std::ranges::find(model_.graph.inputs, symbol.input) - model_.graph.inputs.begin();
    wanted[symbol.name] = facts[input].shape->at(symbol.axis).number();
  }
  const std::optional<Sizes> accepted = analysis_->accepted_near(wanted);
  if (!accepted) return std::nullopt;
  const auto& declared = analysis_->facts()[find_tensor(model_, cut_[0])].shape;
  for (size_t i = 0; declared && i < tile.size(); ++i)
    tile[i] =
        evaluate((*declared)[declared->size() - tile.size() + i], *accepted).value_or(tile[i]);
  return std::ranges::min(tile) > 0 ? std::optional(tile) : std::nullopt;
}

std::string TileShapes::advice(const Shape& tile) {
  std::string note = feeds_.size() > 1
                         ? detail_line("note", format("the tiles are cut from {}", quote(cut_[0])))
                         : "";
  if (has_channels_last())
    return note +
           detail_line("help", "with channels last, end the tile with -1 and take no argmax");
  try {
    if (const auto near = tile_near(tile); near && !results(*near).empty())
      return note + detail_line("help", format("the tile {} would fit", tile_text(*near)));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): no tile near it fits either.
  }
  return note;
}

}  // namespace onnxrun
