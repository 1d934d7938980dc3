#include "kernels/core/convert.h"

#include <algorithm>
#include <cstring>

#include "graph/core/fault.h"
#include "graph/core/narrow.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "kernels/simd/casts.h"

namespace onnxrun {
namespace {

/// Bytes of any type.
template <size_t width>
void move_row(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
              int64_t count) {
  constexpr auto step = static_cast<int64_t>(width);
  if (from_stride == 1 && to_stride == 1) {
    std::memmove(to, from, count * width);
  } else if (from_stride == 0 && to_stride == 1) {
    std::array<std::byte, width> value{};
    std::memcpy(value.data(), from, width);
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + (i * step), value.data(), width);
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(to + (i * to_stride * step), from + (i * from_stride * step), width);
    }
  }
}

template <class T>
constexpr DType stored_type = dtype_of<T>;
template <>
constexpr DType stored_type<Float16> = DType::float16;
template <>
constexpr DType stored_type<BFloat16> = DType::bfloat16;

template <class From, class To>
void convert_row(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                 int64_t count) {
  constexpr int64_t worth_vectors = 16;
  if (simd::has_cast<From, To> && from_stride == 1 && to_stride == 1 && count >= worth_vectors)
    return simd::cast_between(stored_type<From>, stored_type<To>)(from, to, count);
  const auto* source = reinterpret_cast<const From*>(from);
  auto* target = reinterpret_cast<To*>(to);
  if (from_stride == 0 && to_stride == 1)
    return static_cast<void>(std::fill_n(target, count, convert<To>(*source)));
  for (int64_t i = 0; i < count; ++i) target[i * to_stride] = convert<To>(source[i * from_stride]);
}

template <DType type>
void widen_row(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
               int64_t count) {
  const auto& values = narrow_values(type);
  for (int64_t i = 0; i < count; ++i)
    reinterpret_cast<float*>(to)[i * to_stride] =
        values[static_cast<size_t>(from[i * from_stride])];
}

template <int candidate = 0>
Converter widener(DType type) {
  constexpr auto narrow = static_cast<DType>(candidate);
  if constexpr (is_narrow(narrow)) {
    if (type == narrow) return widen_row<narrow>;
  }
  if constexpr (candidate + 1 < type_traits.size()) return widener<candidate + 1>(type);
  return nullptr;
}

}  // namespace

Converter converter(DType from, DType to) {
  if (is_narrow(from) && to == DType::float32) return widener(from);
  if (from == to && !holds_objects(from)) {
    switch (size_of(from)) {
      case 1: return move_row<1>;
      case 2: return move_row<2>;
      case 4: return move_row<4>;
      case 8: return move_row<8>;
      default: return move_row<16>;
    }
  }
  if (!is_arithmetic(from) || !is_arithmetic(to)) {
    throw Fault::unsupported(format("is not supported for {}", is_arithmetic(from) ? to : from));
  }
  return visit(from, [&]<class From>(From) {
    return visit(to, []<class To>(To) -> Converter { return convert_row<From, To>; });
  });
}

}  // namespace onnxrun
