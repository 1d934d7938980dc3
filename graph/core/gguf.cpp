#include "graph/core/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "graph/core/fault.h"
#include "graph/core/half.h"
#include "graph/core/narrow.h"
#include "graph/core/text.h"

namespace onnxrun {
namespace {

using Block = const uint8_t*;

template <class T>
T stored_at(Block bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

float half_at(Block bytes) { return stored_at<Float16>(bytes).to_float(); }
float times(float scale, int code) { return scale * static_cast<float>(code); }
int with_sign(uint8_t byte) { return std::bit_cast<int8_t>(byte); }

/// Code `i`, where `run` codes in a row lie in the low bits of as many bytes, and the next ones in
/// the bits above those.
int code_at(Block bytes, int i, int bits, int run) {
  const int layers = 8 / bits;
  return (bytes[(i / run / layers * run) + (i % run)] >> (i / run % layers * bits)) &
         ((1 << bits) - 1);
}

int five_bits(Block bytes, int i) {
  return (code_at(bytes, i, 1, 1) << 4) | code_at(bytes + 4, i, 4, 16);
}

/// Of Q4_K and Q5_K, where each 32 elements have a scale and an offset of six bits.
float scaled_by_part(Block block, int i, int code) {
  const int part = i / 32;
  const auto six_bits = [&](int which) {
    const Block low = block + 4 + (std::ptrdiff_t{4} * which) + (part % 4);
    return part < 4 ? *low & 63 : ((block[8 + part] >> (4 * which)) & 15) | (*low >> 6 << 4);
  };
  return times(times(half_at(block), six_bits(0)), code) - times(half_at(block + 2), six_bits(1));
}

int nonlinear(Block bytes, int i) {
  constexpr std::array levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};
  return levels.at(code_at(bytes, i, 4, 16));
}

float q2_k(Block b, int i) {
  return times(times(half_at(b + 80), b[i / 16] & 15), code_at(b + 16, i, 2, 32)) -
         times(half_at(b + 82), b[i / 16] >> 4);
}

float q3_k(Block b, int i) {
  const int scale = code_at(b + 96, i / 16, 4, 8) | (code_at(b + 104, i / 16, 2, 4) << 4);
  return times(times(half_at(b + 108), scale - 32),
               (code_at(b + 32, i, 2, 32) | (code_at(b, i, 1, 32) << 2)) - 4);
}

float q6_k(Block b, int i) {
  return times(times(half_at(b + 208), with_sign(b[192 + (i / 16)])),
               (code_at(b, i, 4, 64) | (code_at(b + 128, i, 2, 32) << 4)) - 32);
}

float iq4_xs(Block b, int i) {
  const int scale = code_at(b + 4, i / 32, 4, 1) | (code_at(b + 2, i / 32, 2, 1) << 4);
  return times(times(half_at(b), scale - 32), nonlinear(b + 8, i));
}

float mxfp4(Block b, int i) {
  return std::ldexp(narrow_values(DType::float4e2m1).at(code_at(b + 1, i, 4, 16)), b[0] - 127);
}

constexpr auto gguf_formats = std::to_array<GgufFormat>({
    {"gguf:q4_0", 32, 18,
     [](Block b, int i) { return times(half_at(b), code_at(b + 2, i, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](Block b, int i) { return times(half_at(b), code_at(b + 4, i, 4, 16)) + half_at(b + 2); }},
    {"gguf:q5_0", 32, 22,
     [](Block b, int i) { return times(half_at(b), five_bits(b + 2, i) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](Block b, int i) { return times(half_at(b), five_bits(b + 4, i)) + half_at(b + 2); }},
    {"gguf:q8_0", 32, 34, [](Block b, int i) { return times(half_at(b), with_sign(b[2 + i])); }},
    {"gguf:q8_1", 32, 36, [](Block b, int i) { return times(half_at(b), with_sign(b[4 + i])); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144,
     [](Block b, int i) { return scaled_by_part(b, i, code_at(b + 16, i, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](Block b, int i) {
       return scaled_by_part(b, i, code_at(b + 48, i, 4, 32) | (code_at(b + 16, i, 1, 32) << 4));
     }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292,
     [](Block b, int i) { return times(stored_at<float>(b), with_sign(b[4 + i])); }},
    {"gguf:iq4_nl", 32, 18, [](Block b, int i) { return times(half_at(b), nonlinear(b + 2, i)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:mxfp4", 32, 17, mxfp4},
});

}  // namespace

const GgufFormat& gguf_format(std::string_view name) {
  const auto* found = std::ranges::find(gguf_formats, name, &GgufFormat::name);
  if (found != gguf_formats.end()) return *found;
  std::vector<std::string> known;
  for (const GgufFormat& each : gguf_formats) known.emplace_back(each.name);
  throw Fault::unsupported(
      format("is not supported with the format {}, but with {}", quote(name), enumerate(known)));
}

}  // namespace onnxrun
