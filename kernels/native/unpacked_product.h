// Float32 products whose right operand changes from run to run: an activation, or weights that are
// fed.
#pragma once

#include "kernels/native/matrices.h"

namespace onnxrun {

/// No operand is empty. `epilogue` takes the place of the product's bias.
void add_unpacked_product(Routine& routine, Product product, Epilogue epilogue);

}  // namespace onnxrun
