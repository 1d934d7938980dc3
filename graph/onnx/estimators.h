// The operators of ai.onnx.ml that predict: linear models, support vector machines and trees.
#pragma once

#include "graph/onnx/parts.h"

namespace onnxrun {

void linear_classifier(Parts& parts);
void linear_regressor(Parts& parts);
void svm_classifier(Parts& parts);
void svm_regressor(Parts& parts);
void tree_classifier(Parts& parts);
void tree_regressor(Parts& parts);
void tree_ensemble(Parts& parts);

}  // namespace onnxrun
