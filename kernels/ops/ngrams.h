// TfIdfVectorizer, which counts the n-grams that it lists.
#pragma once

#include "kernels/core/kernel.h"

namespace onnxrun {

Binder count_ngrams(const PrepareContext& node);

}  // namespace onnxrun
