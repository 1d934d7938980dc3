// The operators of ai.onnx.ml that prepare features, and the table of all that are compound.
#include <array>
#include <cmath>
#include <numeric>

#include "graph/core/fault.h"
#include "graph/core/splice.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "graph/onnx/compound.h"
#include "graph/onnx/estimators.h"
#include "graph/onnx/lists.h"

namespace onnxrun {
namespace {

const Parts::Settings along_last = {{"axis", int64_t{-1}}};

/// A vector becomes one row, and anything larger stays as it is.
ValueId at_least_a_row(Parts& parts, ValueId x) {
  return parts.add("Expand", {x, parts.integers({1, 1})});
}

void extract_features(Parts& parts) {
  const ValueId indices = parts.add("Reshape", {parts.input(1), parts.integers({-1})});
  parts.give(0, at_least_a_row(parts, parts.add("Gather", {parts.input(0), indices}, along_last)));
}

void binarizer(Parts& parts) {
  const ValueId x = parts.cast(parts.input(0), DType::float64);
  const ValueId threshold = parts.number(parts.given().real("threshold"), x);
  parts.give(0, parts.add("CastLike", {parts.add("Greater", {x, threshold}), parts.input(0)}));
}

/// Each input is cut or filled to its stated width.
void feature_vectorizer(Parts& parts) {
  const Shape& widths = parts.given().required<Shape>("inputdimensions");
  require_length("inputdimensions", widths.size(), parts.whole().inputs.size());
  std::vector<ValueId> columns;
  for (size_t i = 0; i < widths.size(); ++i) {
    if (widths[i] < 0) throw Fault::malformed("has a negative size in inputdimensions");
    const ValueId rows = at_least_a_row(parts, parts.cast(parts.input(i), DType::float32));
    const ValueId filled =
        parts.add("Pad", {parts.add("Flatten", {rows}), parts.integers({0, 0, 0, widths[i]})});
    columns.push_back(parts.add(
        "Slice", {filled, parts.integers({0}), parts.integers({widths[i]}), parts.integers({1})}));
  }
  parts.give(0, parts.add("Concat", columns, along_last));
}

void imputer(Parts& parts) {
  const Attributes& given = parts.given();
  const ValueId x = parts.input(0);
  const Tensor values = required_list(given, {"imputed_value_floats", "imputed_value_int64s"});
  const auto like_x = [&](ValueId id) { return parts.add("CastLike", {id, x}); };
  const float real = given.real("replaced_value_float");
  const ValueId missing = is_integer(values.type())
                              ? like_x(parts.integer(given.integer("replaced_value_int64")))
                              : parts.number(real, x);
  const ValueId is_missing = !is_integer(values.type()) && std::isnan(real)
                                 ? parts.add("IsNaN", {x})
                                 : parts.add("Equal", {x, missing});
  const ValueId y = parts.add("Where", {is_missing, like_x(parts.constant(values)), x});
  parts.give(0, parts.shaped_like(y, x));
}

void row_normalizer(Parts& parts) {
  const std::string_view norm = parts.given().text("norm");
  const ValueId x = parts.cast(parts.input(0), DType::float32);
  const ValueId size =
      parts.add(norm == "MAX" ? "ReduceMax" : format("Reduce{}", norm), {x, parts.integers({-1})});
  const ValueId is_zero = parts.add("Equal", {size, parts.number(0, x)});
  parts.give(0, parts.add("Div", {x, parts.add("Where", {is_zero, parts.number(1, x), size})}));
}

/// A float64 feature, such as a time, may differ from its offset only past float32's digits.
void scaler(Parts& parts) {
  ValueId y = parts.input(0);
  if (const auto offset = find_list(parts.given(), {"offset"})) {
    y = parts.add("Sub", {parts.cast(y, DType::float64),
                          parts.cast(parts.constant(*offset), DType::float64)});
  }
  y = parts.cast(y, DType::float32);
  if (const auto scale = find_list(parts.given(), {"scale"}))
    y = parts.add("Mul", {y, parts.constant(*scale)});
  parts.give(0, parts.shaped_like(y, parts.input(0)));
}

void one_hot_encoder(Parts& parts) {
  const Tensor categories = required_list(parts.given(), {"cats_strings", "cats_int64s"});
  const ValueId x =
      is_integer(categories.type()) ? parts.cast(parts.input(0), DType::int64) : parts.input(0);
  const ValueId found = parts.add("onnxrun.Find", {x, parts.constant(categories)},
                                  {{"must_find", int64_t{parts.given().flag("zeros") ? 0 : 1}}});
  parts.give(0, parts.add("OneHot", {found, parts.integer(categories.size()),
                                     parts.constant(Tensor::of<float>({2}, {0, 1}))}));
}

/// What a key that is not listed turns into.
Tensor fallback_of(const Attributes& given, DType type) {
  if (const auto stated = find_list(given, {"default_tensor"})) {
    if (stated->type() == type && stated->size() == 1) return *stated;
    throw Fault::malformed(format("needs one {} as its default_tensor", type));
  }
  if (type == DType::string)
    return Tensor::of<std::string>({1}, {std::string(given.text("default_string"))});
  Tensor number(type, {1});
  if (is_floating(type)) {
    write_element(type, number.mutable_data(), 0, given.real("default_float"));
  } else if (is_integer(type)) {
    write_element(type, number.mutable_data(), 0, given.integer("default_int64"));
  }
  return number;
}

/// The first version translates either way between its classes and their positions.
void old_label_encoder(Parts& parts) {
  const auto& classes = parts.given().required<std::vector<std::string>>("classes_strings");
  Shape positions(classes.size());
  std::iota(positions.begin(), positions.end(), 0);
  Parts::Settings settings = parts.given({"default_int64", "default_string"});
  settings.insert(settings.end(), {{"cats_strings", classes}, {"cats_int64s", positions}});
  parts.give(0, parts.add("ai.onnx.ml.CategoryMapper", {parts.input(0)}, settings));
}

void label_encoder(Parts& parts) {
  if (parts.whole().opset < 2) return old_label_encoder(parts);
  const Attributes& given = parts.given();
  const Tensor keys =
      required_list(given, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"});
  const Tensor values =
      required_list(given, {"values_strings", "values_int64s", "values_floats", "values_tensor"});
  require_length("its values", values.size(), keys.size());
  const Tensor table = concatenate(std::array{values, fallback_of(given, values.type())}, 0);
  const ValueId found = parts.add("onnxrun.Find", {parts.input(0), parts.constant(keys)});
  parts.give(0, parts.add("Gather", {parts.constant(table), found}));
}

std::vector<ValueId> entries_of(Parts& parts) {
  return parts
      .add_node("onnxrun.Entries", {parts.input(0)},
                {parts.new_value("keys"), parts.new_value("values")})
      .outputs;
}

/// A row with the value of each key that is wanted, and zero for those that the map lacks.
void give_values(Parts& parts, ValueId wanted, ValueId keys, ValueId values) {
  const ValueId found = parts.add("onnxrun.Find", {wanted, keys});
  const ValueId table = parts.add("Pad", {values, parts.integers({0, 1})});
  parts.give(0, at_least_a_row(parts, parts.add("Gather", {table, found})));
}

void dict_vectorizer(Parts& parts) {
  const Tensor vocabulary = required_list(parts.given(), {"string_vocabulary", "int64_vocabulary"});
  const std::vector<ValueId> entries = entries_of(parts);
  give_values(parts, parts.constant(vocabulary), entries[0], entries[1]);
}

void cast_map(Parts& parts) {
  const Attributes& given = parts.given();
  const std::string_view to = given.text("cast_to");
  const DType number = to == "TO_FLOAT" ? DType::float32 : DType::int64;
  const std::vector<ValueId> entries = entries_of(parts);
  const ValueId wanted =
      given.text("map_form") == "DENSE"
          ? parts.add("Unique", {entries[0]})
          : parts.add("Range", {parts.integer(0), parts.integer(given.positive("max_map")),
                                parts.integer(1)});
  give_values(parts, wanted, entries[0],
              parts.cast(entries[1], to == "TO_STRING" ? DType::string : number));
}

constexpr auto classical_table = std::to_array<Compound>({
    {"ai.onnx.ml.ArrayFeatureExtractor", extract_features},
    {"ai.onnx.ml.Binarizer", binarizer},
    {"ai.onnx.ml.CastMap", cast_map},
    {"ai.onnx.ml.DictVectorizer", dict_vectorizer},
    {"ai.onnx.ml.FeatureVectorizer", feature_vectorizer},
    {"ai.onnx.ml.Imputer", imputer},
    {"ai.onnx.ml.LabelEncoder", label_encoder},
    {"ai.onnx.ml.LinearClassifier", linear_classifier},
    {"ai.onnx.ml.LinearRegressor", linear_regressor},
    {"ai.onnx.ml.Normalizer", row_normalizer},
    {"ai.onnx.ml.OneHotEncoder", one_hot_encoder},
    {"ai.onnx.ml.SVMClassifier", svm_classifier},
    {"ai.onnx.ml.SVMRegressor", svm_regressor},
    {"ai.onnx.ml.Scaler", scaler},
    {"ai.onnx.ml.TreeEnsemble", tree_ensemble},
    {"ai.onnx.ml.TreeEnsembleClassifier", tree_classifier},
    {"ai.onnx.ml.TreeEnsembleRegressor", tree_regressor},
});

}  // namespace

std::span<const Compound> classical_compounds() { return classical_table; }

}  // namespace onnxrun
