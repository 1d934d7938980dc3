// GGUF's block formats, as DequantizePacked names them.
#pragma once

#include <cstdint>
#include <string_view>

namespace onnxrun {

struct GgufFormat {
  std::string_view name;
  /// Of one block.
  int64_t elements;
  int64_t bytes;
  float (*decode)(const uint8_t* block, int element);
};

/// Throws a Fault for the formats that need a large codebook, and for a few rare ones.
const GgufFormat& gguf_format(std::string_view name);

}  // namespace onnxrun
