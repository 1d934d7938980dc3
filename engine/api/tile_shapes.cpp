#include "engine/api/tile_shapes.h"

#include <algorithm>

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
    const int64_t fixed = fixed_size(cut_[0], axis).value_or(tile[axis]);
    if (fixed == tile[axis]) continue;
    Shape needed = tile;
    for (size_t i = 0; i < tile.size(); ++i) needed[i] = fixed_size(cut_[0], i).value_or(tile[i]);
    throw Error(ErrorKind::argument,
                format("the model does not accept the tile {}: input {} is {}", tile_text(tile),
                       quote(cut_[0]), input_named(cut_[0])->declared) +
                    detail_line("help", format("the tile {} would fit", tile_text(needed))),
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

std::optional<std::string> TileShapes::obstacle(const Fact& exact, const Fact& symbolic,
                                                const Dims& symbols, const Shape& tile) const {
  if (exact.type == DType::undefined || !exact.has_known_shape())
    return "its shape depends on data";
  if (!is_floating(exact.type))
    return format("it is {}, and only floats can be blended", exact.type);
  const Shape shape = numbers(*exact.shape);
  if (shape.size() < tile.size())
    return format("a tile makes it {}, which lacks the tiled axes", exact);
  if (options_.argmax && (shape.size() < tile.size() + 2 || shape[1] == 0))
    return format("a tile makes it {}, which has no classes along axis 1 for argmax", exact);

  for (size_t i = 0, axis = shape.size() - tile.size(); i < tile.size(); ++i, ++axis) {
    // A tile that is the whole axis gives all of the result along it, whatever size that has.
    if (tile[i] == scan_[i] && shape[axis] > 0) continue;
    const Dim size = symbolic.shape && symbolic.shape->size() == shape.size()
                         ? (*symbolic.shape)[axis]
                         : Dim::unknown();
    const auto at_multiple = [&](int64_t factor) {
      return size.substitute([&](const Dim& symbol) {
        const size_t which = std::ranges::find(symbols, symbol) - symbols.begin();
        return which < tile.size() ? Dim(tile[which] * (which == i ? factor : 1)) : symbol;
      });
    };
    const bool follows = at_multiple(2) == 2 * shape[axis] && at_multiple(3) == 3 * shape[axis];
    // An export for one size has frozen its shapes, and so has only their ratio to go by.
    const bool is_frozen = !size.is_closed() || (size.is_number() && fixed_size(cut_[0], i));
    const bool has_ratio = shape[axis] == tile[i] ||
                           (shape[axis] > 1 && shape.size() >= tile.size() + 2 &&
                            std::max(shape[axis], tile[i]) % std::min(shape[axis], tile[i]) == 0);
    if (shape[axis] > 0 && (follows || (is_frozen && has_ratio))) continue;
    const std::string formula = size.is_closed() && !size.is_number() ? format("{} = ", size) : "";
    return format("its axis {} is {}{} for a tile of {}, and does not grow in proportion", axis,
                  formula, shape[axis], tile[i]);
  }
  return std::nullopt;
}

std::vector<TileResult> TileShapes::results(const Shape& tile) const {
  const WorkLimit limit(model_);
  std::vector<Fact> inputs = facts_of(tile);
  Inference exact(model_, inputs);
  if (const Finding* finding = exact.run().fatal_finding()) {
    RunFailure failure(finding->fault, *finding->node);
    for (size_t i = 0; i < inputs.size(); ++i) failure.observed[model_.graph.inputs[i]] = inputs[i];
    const Error error = Explainer(model_).explain(failure);
    throw Error(error.kind(),
                format("the model does not accept the tile {}: {}", tile_text(tile), error.what()),
                error.node(), error.tensors());
  }

  Dims symbols;
  for (size_t i = 0; i < tile.size(); ++i)
    symbols.push_back(Dim::symbol(format("tile{}", i), {tile[i], INT32_MAX - 1}));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_cut(model_.name(model_.graph.inputs[i])))
      std::ranges::copy_backward(symbols, inputs[i].shape->end());
  }
  Inference symbolic(model_, InputFacts{.facts = inputs, .as_intended = true});
  symbolic.run();

  std::vector<ValueId> wanted = model_.graph.outputs;
  if (!options_.outputs.empty()) wanted.clear();
  for (const std::string& name : options_.outputs) wanted.push_back(find_tensor(model_, name));
  std::vector<TileResult> results;
  for (const ValueId id : wanted) {
    const std::string& name = model_.name(id);
    if (std::ranges::count(results, name, &TileResult::name) > 0) continue;
    if (const auto reason = obstacle(exact[id], symbolic[id], symbols, tile)) {
      throw Error(
          ErrorKind::argument,
          format("output {} cannot be tiled: {}", quote(name), *reason) +
              detail_line("help", "`outputs`, or --fetch, chooses other tensors of the model"),
          {}, {name});
    }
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

std::optional<Shape> TileShapes::tile_near(int64_t side) {
  const WorkLimit limit(model_);
  if (!analysis_) analysis_.emplace(model_);
  Shape tile(scan_.size());
  for (size_t i = 0; i < tile.size(); ++i)
    tile[i] = fixed_size(cut_[0], i).value_or(std::clamp<int64_t>(scan_[i], 1, side));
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
  return tile;
}

}  // namespace onnxrun
