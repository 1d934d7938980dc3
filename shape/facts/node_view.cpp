#include "shape/facts/node_view.h"

#include <algorithm>
#include <ranges>

#include "graph/core/index.h"
#include "graph/core/types.h"

namespace onnxrun {

using enum Requirement::Kind;

bool Requirement::is_proved() const {
  if (kind == at_least) return provably_at_least(a, b);
  return a == b || (kind != equal && a == 1) || (kind == broadcastable && b == 1);
}

bool Requirement::is_refuted() const {
  if (kind == at_least) return provably_at_least(b - 1, a);
  return provably_different(a, b) && (kind == equal || provably_different(a, 1)) &&
         (kind != broadcastable || provably_different(b, 1));
}

bool NodeView::admit(const Requirement& requirement) const {
  if (requirement.is_proved()) return true;
  if (requirement.is_refuted()) return false;
  if (ledger_ != nullptr) ledger_->open.push_back(requirement);
  return true;
}

const Fact& NodeView::input(size_t i) const {
  if (!has_input(i)) throw Fault::malformed(format("lacks its input {}", role(i)));
  return *inputs_[i];
}

const Dims& NodeView::shape(size_t i) const {
  const Fact& fact = input(i);
  if (!fact.shape) throw Undetermined();
  return *fact.shape;
}

std::string_view NodeView::role(size_t i) const { return node_.schema->input(i).name; }

Dims NodeView::integers(size_t i) const {
  require_type(i, is_integer, "an integer type");
  Dims values;
  if (const auto& elements = input(i).values) {
    for (const Element& element : *elements) values.push_back(element.numerator);
    return values;
  }
  const Dim count = product(shape(i));
  if (!count.is_number() || count.number() > max_tracked_values) throw Undetermined();
  while (std::ssize(values) < count.number()) values.push_back(Dim::unknown({}));
  return values;
}

Dim NodeView::integer(size_t i) const {
  require_single(i);
  return integers(i)[0];
}

Dims NodeView::whole_numbers(size_t i) const {
  if (!is_floating(type(i))) return integers(i);
  Dims values;
  for (const double value : reals(i)) values.emplace_back(convert<int64_t>(value));
  return values;
}

std::vector<double> NodeView::reals(size_t i) const {
  require_type(i, is_floating, "a floating-point type");
  if (!input(i).has_known_values()) throw Undetermined();
  std::vector<double> values;
  for (const Element& element : *input(i).values) values.push_back(*element.real);
  return values;
}

std::optional<Dims> NodeView::list(std::string_view attribute, size_t i) const {
  if (has_input(i)) return integers(i);
  const auto* values = attributes().find<std::vector<int64_t>>(attribute);
  return values != nullptr ? std::optional(to_dims(*values)) : std::nullopt;
}

std::optional<std::vector<size_t>> NodeView::axes(size_t i, size_t of_rank) const {
  const auto given = list("axes", i);
  if (!given) return std::nullopt;
  std::vector<size_t> result;
  for (const int64_t number : known(*given)) {
    const size_t normalized = normalize_axis(number, of_rank);
    if (std::ranges::count(result, normalized) > 0) {
      throw Fault(format("names axis {} twice in {}", normalized, *given));
    }
    result.push_back(normalized);
  }
  return result;
}

size_t NodeView::axis() const { return normalize_axis(attributes().integer("axis"), rank(0)); }

Dim NodeView::require_equal(InputAxis a, InputAxis b, std::string_view what) const {
  require({equal, size(a), size(b)}, [&] {
    return Fault(format("needs {} to match, but they are {} and {}", what, size(a), size(b)),
                 {a, b});
  });
  return simpler(size(a), size(b));
}

void NodeView::require_size(InputAxis at, const Dim& wanted, std::string_view why) const {
  require({equal, size(at), wanted}, [&] {
    return Fault(format("needs axis {} of {} to be {} ({}), but it is {}", at.axis, role(at.input),
                        wanted, why, size(at)),
                 {at});
  });
}

void NodeView::require_rank(size_t i, size_t wanted) const {
  if (rank(i) == wanted) return;
  throw Fault(format("needs {} to have rank {}, but it has rank {}", role(i), wanted, rank(i)));
}

void NodeView::require_min_rank(size_t i, size_t least) const {
  if (rank(i) >= least) return;
  throw Fault(
      format("needs {} to have rank {} or more, but it has rank {}", role(i), least, rank(i)));
}

void NodeView::require_single(size_t i) const {
  const Dim count = product(shape(i));
  require({equal, count, 1},
          [&] { return Fault(format("needs one value in {}, but it has {}", role(i), count)); });
}

void NodeView::require_shape(size_t i, const Dims& wanted) const {
  if (!has_input(i)) return;
  require_rank(i, wanted.size());
  for (size_t axis = 0; axis < wanted.size(); ++axis) {
    if (size({i, axis}) != wanted[axis])
      require_size({i, axis}, wanted[axis], format("so that it is {}", wanted));
  }
}

void NodeView::require_non_negative(const Dims& sizes, std::string_view what) const {
  for (const Dim& each : sizes) {
    require({at_least, each, 0},
            [&] { return Fault(format("has a negative size in {} {}", what, sizes)); });
  }
}

Dim NodeView::divide(InputAxis at, const Dim& divisor) const {
  const auto fault = [&] {
    return Fault(format("needs axis {} of {} to be a multiple of {}, but it is {}", at.axis,
                        role(at.input), divisor, size(at)),
                 {at});
  };
  require({at_least, divisor, 1}, fault);
  require({equal, mod(size(at), divisor), 0}, fault);
  return floor_div(size(at), divisor);
}

void NodeView::require_same_type(size_t first, size_t last) const {
  for (size_t i = first + 1; i <= last && i < input_count(); ++i) require_type_of(i, first);
}

void NodeView::require_type_of(size_t i, size_t other) const {
  if (!has_input(i) || type(i) == type(other)) return;
  Fault fault(format("cannot mix {} with {}", type(other), type(i)));
  fault.help = "cast one of them to the type of the other";
  throw fault;
}

void NodeView::require_type(size_t i, bool (*accepts)(DType), std::string_view wanted) const {
  if (accepts(type(i))) return;
  throw Fault(format("needs {} to have {}, but it is {}", role(i), wanted, type(i)));
}

void NodeView::require_floating(size_t i) const {
  if (has_input(i)) require_type(i, is_floating, "a floating-point type");
}

void NodeView::require_integer(size_t i) const {
  if (has_input(i)) require_type(i, is_integer, "an integer type");
}

void NodeView::require_stretchable(size_t i, const Dims& target) const {
  const auto complaint = [&] {
    return format("cannot broadcast {} from {} to {}", role(i), shape(i), target);
  };
  if (rank(i) > target.size()) throw Fault(complaint());
  for (size_t a = 0; a < rank(i); ++a) {
    require({stretchable, shape(i)[a], target[target.size() - rank(i) + a]},
            [&] { return Fault(complaint(), {{i, a}}); });
  }
}

Dims NodeView::broadcast_inputs(std::span<const size_t> which, size_t skipped) const {
  const size_t count = which.empty() ? input_count() : which.size();
  const auto inputs = std::views::iota(size_t{0}, count) |
                      std::views::transform([&](size_t i) { return which.empty() ? i : which[i]; });
  const auto kept = [&](size_t i) { return rank(i) - std::min(rank(i), skipped); };
  size_t result_rank = 0;
  for (const size_t i : inputs) result_rank = std::max(result_rank, kept(i));

  Dims result(result_rank, 1);
  for (size_t back = 1; back <= result_rank; ++back) {
    Dim& merged = result[result_rank - back];
    InputAxis source{};
    for (const size_t i : inputs) {
      if (kept(i) < back) continue;
      const InputAxis at{i, kept(i) - back};
      require({broadcastable, merged, size(at)}, [&] {
        return Fault(format("cannot broadcast {} with {}: {} and {} differ, and neither is 1",
                            shape(source.input), shape(i), merged, size(at)),
                     {source, at});
      });
      if (merged == 1) source = at;
      merged = broadcast(merged, size(at));
    }
  }
  return result;
}

void NodeView::set_type(size_t output, DType type) const {
  if (output < outputs_.size()) outputs_[output].type = type;
}

void NodeView::set_shape(size_t output, Dims shape) const {
  if (output < outputs_.size()) outputs_[output].shape = std::move(shape);
}

void NodeView::set_fact(size_t output, Fact fact) const {
  if (output < outputs_.size()) outputs_[output] = std::move(fact);
}

void NodeView::set_values(size_t output, std::optional<std::vector<Element>> values) const {
  if (output >= outputs_.size() || !values || !outputs_[output].has_known_shape()) return;
  if (std::ssize(*values) <= max_tracked_values) outputs_[output].values = std::move(values);
}

void NodeView::compute_values(size_t output, std::initializer_list<size_t> sources,
                              const ValueFunction& value) const {
  if (!std::ranges::all_of(sources, [&](size_t i) { return input(i).values.has_value(); })) return;
  if (output >= outputs_.size() || !outputs_[output].has_known_shape()) return;
  const int64_t count = product(*outputs_[output].shape).number();
  if (count > max_tracked_values) return;

  const std::vector<int64_t> sizes = numbers(*outputs_[output].shape);
  std::vector<int64_t> index(sizes.size(), 0);
  std::vector<Element> values;
  for (; std::ssize(values) < count; next_index(index, sizes)) {
    std::optional<Element> element = value(index);
    if (!element) return;
    values.push_back(std::move(*element));
  }
  outputs_[output].values = std::move(values);
}

const Element& NodeView::value_at(size_t i, std::span<const int64_t> index) const {
  index = index.last(rank(i));
  int64_t position = 0;
  for (size_t a = 0; a < index.size(); ++a) {
    const int64_t extent = shape(i)[a].number();
    position = (position * extent) + (extent == 1 ? 0 : index[a]);
  }
  return input(i).values.value().at(position);
}

std::vector<int64_t> known(const Dims& dims) {
  if (!are_numbers(dims)) throw Undetermined();
  return numbers(dims);
}

Dim simpler(const Dim& a, const Dim& b) {
  if (a.is_closed() != b.is_closed()) return a.is_closed() ? a : b;
  return b.complexity() < a.complexity() ? b : a;
}

}  // namespace onnxrun
