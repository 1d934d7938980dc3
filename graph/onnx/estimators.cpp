#include "graph/onnx/estimators.h"

#include <algorithm>
#include <cfloat>
#include <numbers>
#include <numeric>

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "graph/onnx/compound.h"
#include "graph/onnx/lists.h"
#include "graph/onnx/trees.h"

namespace onnxrun {
namespace {

using DType::float32;
using DType::float64;

const Parts::Settings along_columns = {{"axis", int64_t{1}}};

/// A vector is one sample.
ValueId samples(Parts& parts) {
  return parts.add("Flatten", {parts.input(0)}, {{"axis", int64_t{-1}}});
}

/// The list in an attribute, as so many rows.
ValueId matrix(Parts& parts, std::string_view name, int64_t rows, DType type) {
  const Tensor list = required_list(parts.given(), {name});
  if (rows < 1 || list.size() % rows != 0)
    throw Fault::malformed(
        format("cannot cut the {} entries of {} into {} rows", list.size(), name, rows));
  return parts.cast(parts.constant(list.reshaped({rows, list.size() / rows})), type);
}

ValueId times_rows(Parts& parts, ValueId x, ValueId rows, ValueId bias = no_value) {
  return parts.add("Gemm", {x, rows, bias}, {{"transB", int64_t{1}}});
}

/// Winitzki's approximation, good to 0.2%, which both ONNX's reference and ONNX Runtime use.
ValueId probit(Parts& parts, ValueId p) {
  constexpr float a = 0.147F;
  const auto with = [&](std::string_view op, ValueId x, float number) {
    return parts.add(op, {x, parts.number(number, x)});
  };
  const auto square = [&](ValueId x) { return parts.add("Mul", {x, x}); };
  const ValueId u = with("Sub", with("Mul", p, 2), 1);
  const ValueId log = parts.add("Log1p", {parts.add("Neg", {square(u)})});
  const ValueId v = with("Add", with("Div", log, 2), 2 / (std::numbers::pi_v<float> * a));
  const ValueId root = parts.add("Sqrt", {parts.add("Sub", {square(v), with("Div", log, a)})});
  const ValueId size = parts.add("Sqrt", {with("Mul", parts.add("Sub", {root, v}), 2)});
  return parts.add("Mul", {size, parts.add("Sign", {u})});
}

ValueId transformed(Parts& parts, ValueId scores, std::string_view transform) {
  if (transform == "NONE") return scores;
  if (transform == "LOGISTIC") return parts.add("Sigmoid", {scores});
  if (transform == "PROBIT") return probit(parts, scores);
  if (transform == "SOFTMAX_ZERO") {
    const ValueId is_zero =
        parts.add("LessOrEqual", {parts.add("Abs", {scores}), parts.number(1e-7F, scores)});
    scores = parts.add("Where", {is_zero, parts.number(-FLT_MAX, scores), scores});
  }
  return parts.add("Softmax", {scores});
}

void give_scores(Parts& parts, size_t output, ValueId scores) {
  parts.give(output,
             transformed(parts, parts.cast(scores, float32), parts.given().text("post_transform")));
}

Tensor class_labels(const Parts& parts) {
  return required_list(parts.given(),
                       {"classlabels_strings", "classlabels_ints", "classlabels_int64s"});
}

/// By default the winner is the class with the best score.
void give_classes(Parts& parts, ValueId scores, ValueId winners = no_value) {
  if (winners == no_value)
    winners = parts.add("ArgMax", {scores}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
  parts.give(0, parts.add("Gather", {parts.constant(class_labels(parts)), winners}));
  give_scores(parts, 1, scores);
}

/// Two classes may come with the second one's score alone. The two then add up to `total`.
ValueId both_classes(Parts& parts, ValueId second, float total = 0) {
  const ValueId first = parts.add("Sub", {parts.number(total, second), second});
  return parts.add("Concat", {first, second}, along_columns);
}

ValueId linear_scores(Parts& parts, int64_t targets) {
  ValueId bias = no_value;
  if (const auto intercepts = find_list(parts.given(), {"intercepts"})) {
    require_length("intercepts", intercepts->size(), targets);
    bias = parts.constant(*intercepts);
  }
  return times_rows(parts, parts.cast(samples(parts), float32),
                    matrix(parts, "coefficients", targets, float32), bias);
}

/// Between each sample and each support vector. It is float64, since the decision is a sum of
/// terms that nearly cancel.
ValueId kernel_matrix(Parts& parts, int64_t vectors) {
  const ValueId x = parts.cast(samples(parts), float64);
  const ValueId supports = matrix(parts, "support_vectors", vectors, float64);
  const std::string_view kernel = parts.given().text("kernel_type");
  if (kernel == "LINEAR") return times_rows(parts, x, supports);
  const auto& given = parts.given().required<std::vector<float>>("kernel_params");
  require_length("kernel_params", given.size(), 3);
  const float gamma = given[0];
  if (kernel == "RBF") {
    // An infinite feature is merely far away, and its square must not meet another infinity.
    const ValueId near =
        parts.add("Clip", {x, parts.number(-FLT_MAX, x), parts.number(FLT_MAX, x)});
    const ValueId distances = squared_distances(parts, near, supports);
    return parts.add("Exp", {parts.add("Mul", {distances, parts.number(-gamma, x)})});
  }
  const ValueId products = parts.add("Gemm", {x, supports, parts.number(given[1], x)},
                                     {{"alpha", gamma}, {"transB", int64_t{1}}});
  return kernel == "SIGMOID" ? parts.add("Tanh", {products})
                             : parts.add("Pow", {products, parts.number(given[2], x)});
}

/// Adds the first entry of rho to each product of a row of `x` and a row of the coefficients.
ValueId decisions(Parts& parts, ValueId x, int64_t rows) {
  const ValueId rho = parts.constant(required_list(parts.given(), {"rho"}));
  const ValueId first = parts.cast(parts.add("Gather", {rho, parts.integer(0)}), float64);
  return times_rows(parts, parts.cast(x, float64), matrix(parts, "coefficients", rows, float64),
                    first);
}

/// One for each pair of classes. As in libsvm, a class's support vectors have a row of coefficients
/// for each of the other classes.
ValueId pairwise_decisions(Parts& parts, const Shape& counts) {
  const int64_t others = std::ssize(counts) - 1;
  const Tensor rho = required_list(parts.given(), {"rho"});
  require_length("rho", rho.size(), counts.size() * others / 2);
  if (std::ranges::min(counts) < 0 || std::ranges::max(counts) > INT32_MAX)
    throw Fault::malformed("has an impossible count in vectors_per_class");
  const auto by_class = [&](ValueId x) {
    std::vector<ValueId> pieces(counts.size());
    for (ValueId& piece : pieces) piece = parts.new_value("class");
    parts.add_node("Split", {x, parts.integers(counts)}, pieces, along_columns);
    return pieces;
  };
  std::vector<ValueId> sums =
      by_class(kernel_matrix(parts, std::accumulate(counts.begin(), counts.end(), int64_t{0})));
  const std::vector<ValueId> coefficients =
      by_class(matrix(parts, "coefficients", others, float64));
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = times_rows(parts, sums[i], coefficients[i]);
  const ValueId all = parts.add("Concat", sums, along_columns);

  Shape firsts;
  Shape seconds;
  for (int64_t i = 0; i < others; ++i) {
    for (int64_t j = i + 1; j <= others; ++j) {
      firsts.push_back((i * others) + j - 1);
      seconds.push_back((j * others) + i);
    }
  }
  ValueId y = parts.cast(parts.constant(rho), float64);
  for (const Shape& columns : {firsts, seconds})
    y = parts.add("Add", {parts.add("Gather", {all, parts.integers(columns)}, along_columns), y});
  return y;
}

/// A single base value serves the first target, as in ONNX Runtime.
ValueId plus_base(Parts& parts, ValueId scores, std::vector<double> base, int64_t targets) {
  if (base.empty()) return scores;
  if (base.size() == 1 && targets == 2) base.push_back(0);
  require_length("base_values", base.size(), targets);
  return parts.add("Add",
                   {scores, parts.cast(parts.constant(Tensor::of({targets}, base)), float32)});
}

std::vector<double> base_values(const Parts& parts) {
  return numbers_in(parts.given(), {"base_values", "base_values_as_tensor"});
}

std::string_view numbered(const Attributes& given, std::string_view attribute,
                          std::initializer_list<std::string_view> names) {
  const int64_t number = given.integer(attribute);
  if (number >= 0 && number < std::ssize(names)) return names.begin()[number];
  throw Fault::malformed(format("has the unknown {} {}", attribute, number));
}

}  // namespace

void linear_classifier(Parts& parts) {
  const int64_t classes = class_labels(parts).size();
  const auto intercepts = find_list(parts.given(), {"intercepts"});
  const bool is_single = classes == 2 && intercepts && intercepts->size() == 1;
  const ValueId scores = linear_scores(parts, is_single ? 1 : classes);
  give_classes(parts, is_single ? both_classes(parts, scores) : scores);
}

void linear_regressor(Parts& parts) {
  give_scores(parts, 0, linear_scores(parts, parts.given().positive("targets")));
}

void svm_classifier(Parts& parts) {
  const int64_t classes = class_labels(parts).size();
  const auto* counts = parts.given().find<Shape>("vectors_per_class");
  if (counts == nullptr || std::ranges::count(*counts, 0) == std::ssize(*counts))
    return give_classes(parts, decisions(parts, samples(parts), classes));
  require_length("vectors_per_class", counts->size(), classes);
  const ValueId pairs = pairwise_decisions(parts, *counts);

  Parts::Settings settings = {{"classes", classes}};
  std::vector<ValueId> results = {parts.new_value("winners")};
  ValueId scores = classes == 2 ? both_classes(parts, pairs) : pairs;
  if (find_list(parts.given(), {"prob_a"})) {
    for (const std::string name : {"prob_a", "prob_b"}) {
      const auto& list = parts.given().required<std::vector<float>>(name);
      require_length(name, list.size(), classes * (classes - 1) / 2);
      settings.emplace_back(name, list);
    }
    scores = results.emplace_back(parts.new_value("probabilities"));
  }
  parts.add_node("onnxrun.OneVsOne", {pairs}, results, settings);
  give_classes(parts, scores, results[0]);
}

void svm_regressor(Parts& parts) {
  const int64_t vectors = parts.given().integer("n_supports");
  ValueId y = decisions(parts, vectors > 0 ? kernel_matrix(parts, vectors) : samples(parts), 1);
  if (parts.given().flag("one_class")) {
    y = parts.add("Where", {parts.add("Greater", {y, parts.number(0, y)}), parts.number(1, y),
                            parts.number(-1, y)});
  }
  give_scores(parts, 0, y);
}

void tree_classifier(Parts& parts) {
  const Attributes& given = parts.given();
  const int64_t classes = class_labels(parts).size();
  const Shape& ids = given.required<Shape>("class_ids");
  const bool is_single =
      classes == 2 && std::ranges::adjacent_find(ids, std::not_equal_to{}) == ids.end();
  const int64_t targets = is_single ? 1 : classes;
  std::vector<double> base = base_values(parts);
  if (is_single && base.size() == 2)
    base.erase(base.begin() + (!ids.empty() && ids[0] == 1 ? 0 : 1));
  const ValueId scores = plus_base(
      parts, add_numbered_trees(parts, {samples(parts), targets, "SUM", is_single}, "class"), base,
      targets);
  if (!is_single) return give_classes(parts, scores);
  // A forest gives a probability, and boosting a margin.
  const std::string_view transform = given.text("post_transform");
  const auto weights = numbers_in(given, {"class_weights", "class_weights_as_tensor"});
  const bool is_probability =
      transform == "PROBIT" ||
      (transform == "NONE" && std::ranges::none_of(weights, [](double x) { return x < 0; }));
  give_classes(parts, both_classes(parts, scores, is_probability ? 1 : 0));
}

void tree_regressor(Parts& parts) {
  const Ensemble ensemble{samples(parts), parts.given().positive("n_targets"),
                          parts.given().text("aggregate_function")};
  const ValueId scores = add_numbered_trees(parts, ensemble, "target");
  give_scores(parts, 0, plus_base(parts, scores, base_values(parts), ensemble.targets));
}

void tree_ensemble(Parts& parts) {
  const Attributes& given = parts.given();
  const ValueId scores = add_indexed_trees(
      parts, {samples(parts), given.positive("n_targets"),
              numbered(given, "aggregate_function", {"AVERAGE", "SUM", "MIN", "MAX"})});
  parts.give(0, transformed(parts, scores,
                            numbered(given, "post_transform",
                                     {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"})));
}

}  // namespace onnxrun
