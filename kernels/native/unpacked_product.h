// Float32 products whose right operand changes from run to run: an activation, or weights that are
// fed.
#pragma once

#include "kernels/native/matrices.h"

namespace onnxrun {

/// No operand is empty. `epilogue` takes the place of the product's bias.
void add_unpacked_product(Routine& routine, Product product, Epilogue epilogue);

/// Whether its right operand is so small that plain loops beat vectors.
bool is_tiny(const Product& product);
/// Leaves out the bias.
void add_tiny_product(Routine& routine, Product product);

}  // namespace onnxrun
