// Einsum, Det and Inverse.
#include <algorithm>
#include <cctype>
#include <map>

#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

constexpr char ellipsis = '.';

/// The terms of an equation, with one character for each ellipsis. The last is the result's.
class Terms {
 public:
  explicit Terms(std::string equation) : equation_(std::move(equation)) {
    std::string text = equation_;
    std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
    bool has_arrow = false;
    for (std::string_view rest = text; !rest.empty();) {
      const auto take = [&](std::string_view token) {
        const bool found = rest.starts_with(token);
        if (found) rest.remove_prefix(token.size());
        return found;
      };
      if (!has_arrow && take(",")) {
        terms_.emplace_back();
      } else if (!has_arrow && take("->")) {
        has_arrow = true;
        terms_.emplace_back();
      } else if (terms_.back().find(ellipsis) == std::string::npos && take("...")) {
        terms_.back() += ellipsis;
      } else if (std::isalpha(static_cast<unsigned char>(rest[0])) != 0 && rest[0] > 0) {
        terms_.back() += rest[0];
        rest.remove_prefix(1);
      } else {
        throw complaint(format("it cannot be read from {} on", quote(rest)));
      }
    }
    if (!has_arrow) terms_.push_back(implied_result());
  }

  std::span<const std::string> operands() const {
    return std::span(terms_).first(terms_.size() - 1);
  }
  const std::string& result() const { return terms_.back(); }

  Fault complaint(const std::string& reason, ErrorKind kind = ErrorKind::model) const {
    return Fault(format("has the equation {}, but {}", quote(equation_), reason), {}, kind);
  }

 private:
  /// The ellipsis, and then the letters that stand once, in the order of ASCII.
  std::string implied_result() const {
    std::map<char, int> counts;
    for (const std::string& term : terms_) {
      for (const char letter : term) ++counts[letter];
    }
    std::string term;
    for (const auto [letter, count] : counts) {
      if (count == 1 || letter == ellipsis) term += letter;
    }
    return term;
  }

  std::string equation_;
  std::vector<std::string> terms_ = {""};
};

/// Numbers the letters as they come. The axes under the ellipsis are aligned at their ends.
class Labels {
 public:
  std::vector<size_t> of(const std::string& term, size_t unnamed) {
    std::vector<size_t> labels;
    for (const char letter : term) {
      for (size_t back = letter == ellipsis ? unnamed : 1; back > 0; --back) {
        labels.push_back(numbers_.try_emplace({letter, back}, numbers_.size()).first->second);
      }
    }
    return labels;
  }

  size_t count() const { return numbers_.size(); }

  std::string name(size_t label) const {
    const char letter = std::ranges::find(numbers_, label, [](const auto& entry) {
                          return entry.second;
                        })->first.first;
    return letter == ellipsis ? "an axis under '...'" : quote({&letter, 1});
  }

 private:
  std::map<std::pair<char, size_t>, size_t> numbers_;
};

/// A size of 1 is broadcast between operands, but not along the diagonal of one.
Dims label_sizes(const NodeView& node, const Equation& equation, const Labels& labels) {
  Dims sizes(labels.count(), 1);
  std::vector<InputAxis> sources(labels.count());
  for (size_t i = 0; i < equation.inputs.size(); ++i) {
    const std::vector<size_t>& own = equation.inputs[i];
    for (size_t axis = 0; axis < own.size(); ++axis) {
      const size_t label = own[axis];
      const InputAxis at{i, axis};
      const size_t first = std::ranges::find(own, label) - own.begin();
      if (first != axis)
        node.require_equal({i, first}, at, format("the axes of {}", labels.name(label)));
      node.require({Requirement::Kind::broadcastable, sizes[label], node.size(at)}, [&] {
        return Fault(format("has two sizes for {}: {} and {}", labels.name(label), sizes[label],
                            node.size(at)),
                     {sources[label], at});
      });
      if (sizes[label] == 1) sources[label] = at;
      sizes[label] = broadcast(sizes[label], node.size(at));
    }
  }
  return sizes;
}

void einsum(const NodeView& node) {
  node.require_same_type();
  const Equation equation = einsum_equation(node);
  Dims result;
  for (const size_t label : equation.output) result.push_back(equation.sizes[label]);
  node.set_shape(0, result);
}

void require_square(const NodeView& node) {
  node.require_floating(0);
  node.require_min_rank(0, 2);
  node.require_equal({0, node.rank(0) - 2}, {0, node.rank(0) - 1}, "the sides of its matrices");
}

void inverse(const NodeView& node) {
  require_square(node);
  node.set_shape(0, node.shape(0));
}

void det(const NodeView& node) {
  require_square(node);
  node.set_shape(0, {node.shape(0).begin(), node.shape(0).end() - 2});
}

}  // namespace

Equation einsum_equation(const NodeView& node) {
  const Terms terms(node.attributes().required<std::string>("equation"));
  if (terms.operands().size() != node.input_count())
    throw terms.complaint(count_of(static_cast<int64_t>(node.input_count()), "input"));
  Equation equation;
  Labels labels;
  size_t most_unnamed = 0;
  for (size_t i = 0; const std::string& term : terms.operands()) {
    const size_t named = term.size() - std::ranges::count(term, ellipsis);
    if (named == term.size() ? node.rank(i) != named : node.rank(i) < named)
      throw terms.complaint(format("input {} has rank {}", i, node.rank(i)), ErrorKind::shape);
    const size_t unnamed = node.rank(i++) - named;
    most_unnamed = std::max(most_unnamed, unnamed);
    equation.inputs.push_back(labels.of(term, unnamed));
  }
  equation.sizes = label_sizes(node, equation, labels);
  equation.output = labels.of(terms.result(), most_unnamed);
  for (const size_t label : equation.output) {
    if (label >= equation.sizes.size())
      throw terms.complaint(format("{} is in no input", labels.name(label)));
    if (std::ranges::count(equation.output, label) > 1)
      throw terms.complaint(format("{} is in the result twice", labels.name(label)));
  }
  return equation;
}

std::vector<Rule> algebra_rules() {
  return {
      {"Det", det},
      {"Einsum", einsum},
      {"com.microsoft.Inverse", inverse},
  };
}

}  // namespace onnxrun
