#pragma once

#include <onnxrun/api.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace onnxrun {

/// Element types, numbered as in ONNX. Types narrower than a byte take a whole byte each, as they
/// do in NumPy, and a string is a `std::string`.
enum class DType {
  undefined,
  float32,
  uint8,
  int8,
  uint16,
  int16,
  int32,
  int64,
  string,
  boolean,
  float16,
  float64,
  uint32,
  uint64,
  complex64,
  complex128,
  bfloat16,
  float8e4m3fn,
  float8e4m3fnuz,
  float8e5m2,
  float8e5m2fnuz,
  uint4,
  int4,
  float4e2m1,
  float8e8m0,
  uint2,
  int2,
  float6e2m3,
  float6e3m2,
  /// A map is a Tensor whose two elements are Tensors: its keys, and a value for each. With a row
  /// of values for each sample, it stands for a sequence of maps.
  map = 254,
  /// A sequence is a Tensor of rank 1 whose elements are Tensors.
  sequence = 255,
};

ONNXRUN_API std::string to_string(DType type);

/// The bytes that one element takes in a Tensor.
ONNXRUN_API size_t size_of(DType type);

// clang-format off
/// The DType of a C++ type.
template <class T> inline constexpr DType dtype_of = DType::undefined;
template <> inline constexpr DType dtype_of<float> = DType::float32;
template <> inline constexpr DType dtype_of<double> = DType::float64;
template <> inline constexpr DType dtype_of<int8_t> = DType::int8;
template <> inline constexpr DType dtype_of<int16_t> = DType::int16;
template <> inline constexpr DType dtype_of<int32_t> = DType::int32;
template <> inline constexpr DType dtype_of<int64_t> = DType::int64;
template <> inline constexpr DType dtype_of<uint8_t> = DType::uint8;
template <> inline constexpr DType dtype_of<uint16_t> = DType::uint16;
template <> inline constexpr DType dtype_of<uint32_t> = DType::uint32;
template <> inline constexpr DType dtype_of<uint64_t> = DType::uint64;
template <> inline constexpr DType dtype_of<bool> = DType::boolean;
template <> inline constexpr DType dtype_of<std::string> = DType::string;
// clang-format on

}  // namespace onnxrun
