// Facts about element types, and dispatch from a DType to a C++ type.
#pragma once

#include <onnxrun/dtype.h>
#include <onnxrun/error.h>

#include <array>
#include <string_view>
#include <type_traits>

#include "graph/core/half.h"

namespace onnxrun {

enum class TypeFamily { other, boolean, signed_integer, unsigned_integer, floating };

struct TypeTraits {
  std::string_view name;
  TypeFamily family;
  int bits;                ///< As ONNX stores it.
  std::string_view numpy;  ///< Kind and size in a .npy header. 'V' is opaque to NumPy.
};

inline constexpr auto type_traits = std::to_array<TypeTraits>({
    {"undefined", TypeFamily::other, 0, ""},
    {"float32", TypeFamily::floating, 32, "f4"},
    {"uint8", TypeFamily::unsigned_integer, 8, "u1"},
    {"int8", TypeFamily::signed_integer, 8, "i1"},
    {"uint16", TypeFamily::unsigned_integer, 16, "u2"},
    {"int16", TypeFamily::signed_integer, 16, "i2"},
    {"int32", TypeFamily::signed_integer, 32, "i4"},
    {"int64", TypeFamily::signed_integer, 64, "i8"},
    {"string", TypeFamily::other, 0, ""},
    {"bool", TypeFamily::boolean, 8, "b1"},
    {"float16", TypeFamily::floating, 16, "f2"},
    {"float64", TypeFamily::floating, 64, "f8"},
    {"uint32", TypeFamily::unsigned_integer, 32, "u4"},
    {"uint64", TypeFamily::unsigned_integer, 64, "u8"},
    {"complex64", TypeFamily::other, 64, "c8"},
    {"complex128", TypeFamily::other, 128, "c16"},
    {"bfloat16", TypeFamily::floating, 16, "V2"},
    {"float8e4m3fn", TypeFamily::other, 8, "V1"},
    {"float8e4m3fnuz", TypeFamily::other, 8, "V1"},
    {"float8e5m2", TypeFamily::other, 8, "f1"},
    {"float8e5m2fnuz", TypeFamily::other, 8, "V1"},
    {"uint4", TypeFamily::other, 4, "V1"},
    {"int4", TypeFamily::other, 4, "V1"},
    {"float4e2m1", TypeFamily::other, 4, "V1"},
    {"float8e8m0", TypeFamily::other, 8, "V1"},
    {"uint2", TypeFamily::other, 2, "V1"},
    {"int2", TypeFamily::other, 2, "V1"},
    {"float6e2m3", TypeFamily::other, 6, "V1"},
    {"float6e3m2", TypeFamily::other, 6, "V1"},
});

inline constexpr TypeTraits sequence_traits{"sequence", TypeFamily::other, 0, ""};
inline constexpr TypeTraits map_traits{"map", TypeFamily::other, 0, ""};

constexpr const TypeTraits& traits(DType type) {
  if (type == DType::map) return map_traits;
  return type == DType::sequence ? sequence_traits : type_traits.at(static_cast<size_t>(type));
}

/// The type that ONNX numbers `code`, or `undefined`.
constexpr DType dtype_from_onnx(int64_t code) {
  return code > 0 && code < std::ssize(type_traits) ? static_cast<DType>(code) : DType::undefined;
}

constexpr bool is_floating(DType type) { return traits(type).family == TypeFamily::floating; }
constexpr bool is_signed(DType type) { return traits(type).family == TypeFamily::signed_integer; }
constexpr bool is_integer(DType type) {
  return is_signed(type) || traits(type).family == TypeFamily::unsigned_integer;
}
constexpr bool holds_tensors(DType type) { return type == DType::sequence || type == DType::map; }
/// Its elements have constructors, and cannot be copied as bytes.
constexpr bool holds_objects(DType type) { return type == DType::string || holds_tensors(type); }

/// A type of 8 bits or fewer that only stores: see narrow.h.
constexpr bool is_narrow(DType type) {
  return type >= DType::float8e4m3fn && type <= DType::float6e3m2;
}

constexpr bool is_byte(DType type) { return type == DType::int8 || type == DType::uint8; }

/// Whether `visit` accepts the type.
constexpr bool is_arithmetic(DType type) { return traits(type).family != TypeFamily::other; }

/// Calls `function` with a zero of the C++ type that holds `type`.
template <class Function>
decltype(auto) visit(DType type, Function&& function) {
  switch (type) {
    case DType::float32: return function(float{});
    case DType::float64: return function(double{});
    case DType::float16: return function(Float16{});
    case DType::bfloat16: return function(BFloat16{});
    case DType::int8: return function(int8_t{});
    case DType::int16: return function(int16_t{});
    case DType::int32: return function(int32_t{});
    case DType::int64: return function(int64_t{});
    case DType::uint8: return function(uint8_t{});
    case DType::uint16: return function(uint16_t{});
    case DType::uint32: return function(uint32_t{});
    case DType::uint64: return function(uint64_t{});
    case DType::boolean: return function(bool{});
    default: throw Error(ErrorKind::unsupported, "cannot compute with " + to_string(type));
  }
}

/// Converts as ONNX's Cast does. Integers wrap, and no input is undefined behaviour.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(value.to_float());
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr From limit = 0x1p63;
    if (value >= -limit && value < limit) return static_cast<To>(static_cast<int64_t>(value));
    if (value > 0 && value < 2 * limit) return static_cast<To>(static_cast<uint64_t>(value));
    return static_cast<To>(INT64_MIN);
  } else {
    return static_cast<To>(value);
  }
}

/// Reads element `index` of an array of `type`, converted to T.
template <class T>
T read_element(DType type, const void* data, int64_t index) {
  return visit(type, [&]<class Stored>(Stored) {
    return convert<T>(static_cast<const Stored*>(data)[index]);
  });
}

template <class T>
void write_element(DType type, void* data, int64_t index, T value) {
  visit(type,
        [&]<class Stored>(Stored) { static_cast<Stored*>(data)[index] = convert<Stored>(value); });
}

}  // namespace onnxrun
