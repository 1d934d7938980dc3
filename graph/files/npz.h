// NumPy's .npz format: a zip of .npy files. Errors lack their subject, as in npy.h.
#pragma once

#include <onnxrun/arrays.h>

#include <string_view>
#include <vector>

#include "graph/files/npy.h"

namespace onnxrun {

bool is_npz(std::string_view bytes);

NamedTensors decode_npz(std::string_view bytes, const TypeHint& hint);

std::vector<Encoded> encode_npz(const NamedTensors& tensors);

}  // namespace onnxrun
