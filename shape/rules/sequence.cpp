// Sequences and optionals.

#include <algorithm>
#include <numeric>

#include "shape/rules/families.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

const Dim& length_of(const NodeView& node) { return node.size({0, 0}); }

/// Input `i`, if present, is a position in the sequence, or just past its end if that is allowed.
void require_position(const NodeView& node, size_t i, bool allows_end = false) {
  if (!node.has_input(i)) return;
  const Dim position = node.integer(i);
  if (!position.is_number()) return;
  const Dim needed = position.number() < 0 ? -position : position + (allows_end ? 0 : 1);
  node.require({at_least, length_of(node), needed}, [&] {
    return Fault(format("has no position {} in a sequence of {}", position, length_of(node)),
                 {{0, 0}});
  });
}

void require_items(const NodeView& node) {
  node.require({at_least, length_of(node), 1},
               [] { return Fault("gets an empty sequence", {{0, 0}}); });
}

void empty(const NodeView& node) {
  node.set_fact(0, Fact::sequence({node.attributes().element_type("dtype")}, 0));
}

void construct(const NodeView& node) {
  node.require_same_type();
  Fact item = node.input(0);
  for (size_t i = 1; i < node.input_count(); ++i) item = either(item, node.input(i));
  node.set_fact(0, Fact::sequence(item, static_cast<int64_t>(node.input_count())));
}

void length(const NodeView& node) {
  node.set_fact(0, {DType::int64, Dims{}});
  node.set_values(0, {{Element{length_of(node)}}});
}

void at(const NodeView& node) {
  node.set_fact(0, node.input(0).any_item());
  require_position(node, 1);
  if (!node.input(0).any_item().shape) throw Undetermined();
}

void insert(const NodeView& node) {
  const Fact old = node.input(0).any_item();
  if (old.type != DType::undefined && old.type != node.type(1))
    throw Fault(format("cannot put {} into a sequence of {}", node.type(1), old.type));
  const bool is_first = length_of(node) == 0;
  node.set_fact(0, Fact::sequence(is_first ? node.input(1) : either(old, node.input(1)),
                                  length_of(node) + 1));
  require_position(node, 2, true);
}

void erase(const NodeView& node) {
  node.set_fact(0, Fact::sequence(node.input(0).any_item(), length_of(node) - 1));
  require_items(node);
  require_position(node, 1);
}

void split_to_sequence(const NodeView& node) {
  node.set_fact(0, Fact::sequence({node.type(0)}, Dim::unknown()));
  const InputAxis at{0, node.axis()};
  Dims item = node.shape(0);
  Dim count = node.size(at);
  if (!node.has_input(1)) {
    item[at.axis] = 1;
    if (!node.attributes().flag("keepdims"))
      item.erase(item.begin() + static_cast<ptrdiff_t>(at.axis));
  } else if (node.rank(1) == 0) {
    const Dim size = node.integer(1);
    node.require({at_least, size, 1},
                 [&] { return Fault(format("cannot split into parts of {}", size)); });
    item[at.axis] = mod(count, size) == 0 ? size : Dim::unknown();
    count = ceil_div(count, size);
  } else {
    const Dims sizes = node.integers(1);
    node.require_non_negative(sizes, "split");
    node.require_size(at, std::accumulate(sizes.begin(), sizes.end(), Dim(0)),
                      "the sum of the parts");
    const bool are_alike =
        !sizes.empty() && std::ranges::count(sizes, sizes[0]) == std::ssize(sizes);
    item[at.axis] = are_alike ? sizes[0] : Dim::unknown();
    count = std::ssize(sizes);
  }
  node.set_fact(0, Fact::sequence({node.type(0), item}, count));
}

void concat_from_sequence(const NodeView& node) {
  const auto given = node.attributes().integer("axis");
  Fact result = node.input(0).any_item();
  node.set_type(0, result.type);
  require_items(node);
  if (!result.shape) throw Undetermined();
  Dims& shape = *result.shape;
  if (node.attributes().flag("new_axis")) {
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(normalize_axis(given, shape.size() + 1)),
                 length_of(node));
  } else {
    Dim& size = shape[normalize_axis(given, shape.size())];
    size = size.is_closed() ? size * length_of(node) : Dim::unknown();
  }
  node.set_fact(0, result);
}

/// What is known of the content, for an optional or out of one.
void set_content(const NodeView& node, Fact content, bool is_optional) {
  content.values.reset();
  content.is_optional = is_optional;
  node.set_fact(0, content);
  if (!content.shape) throw Undetermined();
}

void optional(const NodeView& node) {
  if (node.has_input(0)) return set_content(node, node.input(0), true);
  const auto& declared = node.attributes().required<Declaration>("type");
  Fact content{declared.type};
  if (declared.shape) content.shape.emplace(declared.shape->size(), Dim::unknown());
  set_content(node, declared.is_sequence ? Fact::sequence({declared.type}, 0) : renewed(content),
              true);
}

void get_element(const NodeView& node) {
  if (node.type(0) == DType::undefined) throw Fault::in_data("gets an empty optional", 0);
  set_content(node, node.input(0), false);
}

void has_element(const NodeView& node) {
  node.set_fact(0, {DType::boolean, Dims{}});
  if (node.has_input(0) && node.input(0).is_optional) return;
  node.set_values(0, {{Element{node.has_input(0) && node.type(0) != DType::undefined ? 1 : 0}}});
}

}  // namespace

std::vector<Rule> sequence_rules() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Optional", optional},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", at},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", empty},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace onnxrun
