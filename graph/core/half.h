// The two 16-bit floating-point formats. They only store; arithmetic happens in wider types.
#pragma once

#include <bit>
#include <cstdint>

namespace onnxrun {

struct Float16 {
  uint16_t bits = 0;

  static Float16 from(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t sign = (word >> 16) & 0x8000;
    const uint32_t magnitude = word & 0x7fffffff;
    return {static_cast<uint16_t>(sign | narrow(magnitude))};
  }

  float to_float() const {
    const uint32_t sign = static_cast<uint32_t>(bits & 0x8000) << 16;
    const uint32_t shifted = static_cast<uint32_t>(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | shifted);
    // Multiplying rebases the exponent and normalises subnormals in one go.
    const float magnitude = std::bit_cast<float>(shifted) * 0x1p112F;
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(magnitude));
  }

 private:
  static uint32_t narrow(uint32_t magnitude) {
    if (magnitude > 0x7f800000) return 0x7e00;   // NaN
    if (magnitude >= 0x47800000) return 0x7c00;  // 65536 and beyond
    if (magnitude < 0x38800000) {
      // Next to 0.5 a float steps by 2^-24, as a subnormal half does, so the adder rounds for us.
      return std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    }
    return (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  }
};

struct BFloat16 {
  uint16_t bits = 0;

  static BFloat16 from(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    if ((word & 0x7fffffff) > 0x7f800000) return {static_cast<uint16_t>((word >> 16) | 0x40)};
    return {static_cast<uint16_t>((word + 0x7fff + ((word >> 16) & 1)) >> 16)};
  }

  float to_float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace onnxrun
