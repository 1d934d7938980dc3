// The domain ai.onnx.ml, and the few operators that graph/onnx/classical.cpp reduces it to.
#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> classical_schemas() {
  using enum Trait;
  const AttributeSchema transform =
      choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  const AttributeList defaults = {integer("default_int64", -1), text("default_string", "_Unused")};
  const AttributeList labels = {"classlabels_ints", "classlabels_strings"};
  const AttributeList linear = {"coefficients", "intercepts", transform};
  const AttributeList svm = {
      "coefficients", "kernel_params", choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}),
      transform,      "rho",           "support_vectors"};
  const AttributeList nodes = {"nodes_falsenodeids", "nodes_featureids",
                               "nodes_hitrates",     "nodes_missing_value_tracks_true",
                               "nodes_modes",        "nodes_truenodeids"};
  const AttributeList trees =
      with(nodes, {"base_values", plain("base_values_as_tensor").since(3),
                   plain("nodes_hitrates_as_tensor").since(3), "nodes_nodeids", "nodes_treeids",
                   "nodes_values", plain("nodes_values_as_tensor").since(3), transform});
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", "X Y", {}, compound},
      {"ai.onnx.ml.Binarizer", "X", {real("threshold", 0)}, compound},
      {"ai.onnx.ml.CastMap",
       "%X",
       {choice("cast_to", {"TO_FLOAT", "TO_INT64", "TO_STRING"}),
        choice("map_form", {"DENSE", "SPARSE"}), integer("max_map", 1)},
       compound},
      {"ai.onnx.ml.CategoryMapper", "X", with(defaults, {"cats_int64s", "cats_strings"})},
      {"ai.onnx.ml.DictVectorizer", "%X", {"int64_vocabulary", "string_vocabulary"}, compound},
      {"ai.onnx.ml.FeatureVectorizer", "X...", {"inputdimensions"}, compound},
      {"ai.onnx.ml.Imputer",
       "X",
       {"imputed_value_floats", "imputed_value_int64s", real("replaced_value_float", 0),
        integer("replaced_value_int64", 0)},
       compound},
      {"ai.onnx.ml.LabelEncoder", "X", with(defaults, {"classes_strings"}), compound},
      since(2, {"ai.onnx.ml.LabelEncoder", "X",
                with(defaults,
                     {real("default_float", -0.0F), plain("default_tensor").since(4), "keys_floats",
                      "keys_int64s", "keys_strings", plain("keys_tensor").since(4), "values_floats",
                      "values_int64s", "values_strings", plain("values_tensor").since(4)}),
                compound}),
      {"ai.onnx.ml.LinearClassifier", "X", with(with(linear, labels), {"multi_class"}), compound},
      {"ai.onnx.ml.LinearRegressor", "X", with(linear, {integer("targets", 1)}), compound},
      {"ai.onnx.ml.Normalizer", "X", {choice("norm", {"MAX", "L1", "L2"})}, compound},
      {"ai.onnx.ml.OneHotEncoder",
       "X",
       {"cats_int64s", "cats_strings", flag("zeros", true)},
       compound},
      {"ai.onnx.ml.SVMClassifier", "X",
       with(with(svm, labels), {"prob_a", "prob_b", "vectors_per_class"}), compound},
      {"ai.onnx.ml.SVMRegressor", "X", with(svm, {integer("n_supports", 0), flag("one_class")}),
       compound},
      {"ai.onnx.ml.Scaler", "X", {"offset", "scale"}, compound},
      {"ai.onnx.ml.TreeEnsemble", "X",
       with(nodes, {integer("aggregate_function", 1), "leaf_targetids", "leaf_weights",
                    "membership_values", "n_targets", "nodes_falseleafs", "nodes_splits",
                    "nodes_trueleafs", integer("post_transform", 0), "tree_roots"}),
       compound},
      {"ai.onnx.ml.TreeEnsembleClassifier", "X",
       with(trees, {"class_ids", "class_nodeids", "class_treeids", "class_weights",
                    plain("class_weights_as_tensor").since(3), "classlabels_int64s",
                    "classlabels_strings"}),
       compound},
      {"ai.onnx.ml.TreeEnsembleRegressor", "X",
       with(trees, {choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}), "n_targets",
                    "target_ids", "target_nodeids", "target_treeids", "target_weights",
                    plain("target_weights_as_tensor").since(3)}),
       compound},
      {"ai.onnx.ml.ZipMap", "X", {"classlabels_int64s", "classlabels_strings"}},
      // The keys and the values of a map.
      {"onnxrun.Entries", "%X"},
      // The position of the last key that equals each element, or else the number of keys.
      {"onnxrun.Find", "X keys", {flag("must_find")}},
      // From a score for each pair of classes: the class with most votes, and the probabilities.
      {"onnxrun.OneVsOne", "scores", {"classes", "prob_a", "prob_b"}},
      // See forest.h.
      {"onnxrun.TreeEnsemble",
       "X nodes weights",
       {choice("aggregate", {"SUM", "MIN", "MAX"}), "depths", "features", flag("keeps_type"),
        "targets"}},
  };
}

}  // namespace onnxrun::schemas
