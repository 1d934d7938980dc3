// clang-format off
#include "kernels/simd/folds.h"
#include <algorithm>
#include "kernels/simd/simd.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/folds.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/typed-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// Sums go in blocks of this many terms per lane, so that rounding errors do not pile up.
constexpr int64_t block_terms = 256;
/// Below this length, a lane for each row is faster than vectors along the rows.
constexpr int64_t short_row = 12;

template <class Function>
void visit_line_type(DType type, const Function& function) {
  switch (type) {
    case DType::float32: return function(float{});
    case DType::float64: return function(double{});
    case DType::int32: return function(int32_t{});
    case DType::int64: return function(int64_t{});
    case DType::uint64: return function(uint64_t{});
    default: HWY_ABORT("no vector form");
  }
}

/// Gives each line a lane. Calls `body(d, n, access, element)` for the lines from n on, where
/// `element(i)` is a vector of tag `d` with element i of each.
template <class T, class Body>
HWY_INLINE void across_lines(const Lines& lines, const Body& body) {
  const T* x = static_cast<const T*>(lines.data);
  const int64_t spacing = lines.spacing;
  const int64_t step = lines.step;
  constexpr auto d = tag_of<T>;
  if (spacing == 1) {
    return for_each_vector_of<T>(lines.count, [&](int64_t n, auto access) HWY_ATTR {
      body(d, n, access, [&](int64_t i) HWY_ATTR { return access.load(d, x + n + (i * step)); });
    });
  }
  const hn::RebindToSigned<hn::ScalableTag<T>> indices;
  int64_t n = 0;
  for (; n + lanes_of<T> <= lines.count && spacing < INT32_MAX / lanes_of<T>; n += lanes_of<T>) {
    const auto starts =
        hn::Mul(hn::Iota(indices, 0), hn::Set(indices, static_cast<int32_t>(spacing)));
    body(d, n, Whole{},
         [&](int64_t i) HWY_ATTR { return hn::GatherIndex(d, x + (n * spacing) + i, starts); });
  }
  for (const hn::CappedTag<T, 1> one; n < lines.count; ++n)
    body(one, n, Whole{},
         [&](int64_t i) HWY_ATTR { return hn::LoadU(one, x + (n * spacing) + i); });
}

template <class T>
HWY_INLINE T sum_of_row(const T* x, int64_t count) {
  constexpr int64_t block = block_terms * lanes_of<T>;
  std::conditional_t<std::is_integral_v<T>, uint64_t, double> total = 0;
  for (int64_t begin = 0; begin < count; begin += block) {
    auto sum = hn::Zero(tag_of<T>);
    for_each_vector_of<T>(HWY_MIN(block, count - begin), [&](int64_t i, auto access) HWY_ATTR {
      sum = hn::Add(sum, access.load(tag_of<T>, x + begin + i));
    });
    total += hn::GetLane(hn::SumOfLanes(tag_of<T>, sum));
  }
  return static_cast<T>(total);
}

template <bool largest, class T>
HWY_INLINE T extreme_of_row(const T* x, int64_t count) {
  constexpr auto d = tag_of<T>;
  // The last vector overlaps the one before it, which does an extreme no harm.
  auto best = count < lanes_of<T> ? hn::LoadNOr(hn::Set(d, *x), d, x, count)
                                  : hn::LoadU(d, x + count - lanes_of<T>);
  for (int64_t i = 0; i + lanes_of<T> < count; i += lanes_of<T>)
    best = extreme_of<largest>(best, hn::LoadU(d, x + i));
  if constexpr (std::is_floating_point_v<T>) {
    if (!hn::AllFalse(d, hn::IsNaN(best))) return NAN;
  }
  return largest ? hn::ReduceMax(d, best) : hn::ReduceMin(d, best);
}

HWY_INLINE bool are_long_rows(const Lines& lines) {
  return lines.step == 1 && lines.length >= short_row;
}

template <Binary function, class T>
void fold_as(const Lines& lines, T* y) {
  const int64_t length = lines.length;
  if (function != Binary::multiply && are_long_rows(lines)) {
    for (int64_t n = 0; n < lines.count; ++n) {
      const T* row = static_cast<const T*>(lines.data) + (n * lines.spacing);
      y[n] = function == Binary::add ? sum_of_row(row, length)
                                     : extreme_of_row<function == Binary::maximum>(row, length);
    }
    return;
  }
  const int64_t block = function == Binary::multiply ? length : block_terms;
  for (int64_t first = 0; first < length; first += block) {
    const int64_t last = HWY_MIN(length, first + block);
    across_lines<T>(lines, [&](auto d, int64_t n, auto access, const auto& element) HWY_ATTR {
      auto part = element(first);
      for (int64_t i = first + 1; i < last; ++i) part = combine<function>(part, element(i));
      access.store(first == 0 ? part : combine<function>(access.load(d, y + n), part), d, y + n);
    });
  }
}

void fold_lines(Binary function, const Lines& lines, void* results) {
  visit_line_type(lines.type, [&]<class T>(T) {
    T* y = static_cast<T*>(results);
    switch (function) {
      case Binary::add: return fold_as<Binary::add>(lines, y);
      case Binary::multiply: return fold_as<Binary::multiply>(lines, y);
      case Binary::minimum: return fold_as<Binary::minimum>(lines, y);
      default: return fold_as<Binary::maximum>(lines, y);
    }
  });
}

/// Of the first or last element that equals `extreme` or is NaN. There must be one.
template <class T>
HWY_INLINE int64_t position_in_row(const T* x, int64_t count, T extreme, bool last) {
  constexpr auto d = tag_of<T>;
  for (int64_t done = 0; done < count; done += lanes_of<T>) {
    const int64_t size = HWY_MIN(lanes_of<T>, count - done);
    const int64_t first = last ? count - done - size : done;
    const auto values = hn::LoadN(d, x + first, size);
    auto found = hn::Eq(values, hn::Set(d, extreme));
    if constexpr (std::is_floating_point_v<T>) found = hn::Or(found, hn::IsNaN(values));
    found = hn::And(found, hn::FirstN(d, size));
    if (!hn::AllFalse(d, found))
      return first + (last ? hn::FindLastTrue(d, found) : hn::FindFirstTrue(d, found));
  }
  return 0;
}

template <bool largest, class T>
void find_as(bool last, const Lines& lines, int64_t* positions) {
  const int64_t length = lines.length;
  if (are_long_rows(lines)) {
    for (int64_t n = 0; n < lines.count; ++n) {
      const T* row = static_cast<const T*>(lines.data) + (n * lines.spacing);
      positions[n] = position_in_row(row, length, extreme_of_row<largest>(row, length), last);
    }
    return;
  }
  across_lines<T>(lines, [&](auto d, int64_t n, auto, const auto& element) HWY_ATTR {
    using Index = hwy::MakeSigned<T>;
    const hn::RebindToSigned<decltype(d)> indices;
    auto i = static_cast<Index>(last ? length - 1 : 0);
    auto best = element(i);
    auto where = hn::Set(indices, i);
    for (int64_t left = length - 1; left > 0; --left) {
      i += last ? -1 : 1;
      const auto value = element(i);
      auto wins = largest ? hn::Gt(value, best) : hn::Lt(value, best);
      if constexpr (std::is_floating_point_v<T>)
        wins = hn::Or(wins, hn::AndNot(hn::IsNaN(best), hn::IsNaN(value)));
      best = hn::IfThenElse(wins, value, best);
      where = hn::IfThenElse(hn::RebindMask(indices, wins), hn::Set(indices, i), where);
    }
    Index found[lanes_of<T>];
    hn::StoreU(where, indices, found);
    std::copy_n(found, std::min<int64_t>(hn::MaxLanes(d), lines.count - n), positions + n);
  });
}

void find_extremes(bool largest, bool last, const Lines& lines, int64_t* positions) {
  visit_line_type(lines.type, [&]<class T>(T) {
    largest ? find_as<true, T>(last, lines, positions) : find_as<false, T>(last, lines, positions);
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(fold_lines);
void fold_lines(Binary function, const Lines& lines, void* results) {
  HWY_DYNAMIC_DISPATCH(fold_lines)(function, lines, results);
}

HWY_EXPORT(find_extremes);
void find_extremes(bool largest, bool last, const Lines& lines, int64_t* positions) {
  HWY_DYNAMIC_DISPATCH(find_extremes)(largest, last, lines, positions);
}

float fold(Binary function, const float* x, int64_t count) {
  float result = 0;
  fold_lines(function, {DType::float32, x, 1, count, count, 1}, &result);
  return result;
}

void fold_columns(Binary function, const float* x, int64_t rows, int64_t stride, float* y,
                  int64_t columns) {
  fold_lines(function, {DType::float32, x, columns, 1, rows, stride}, y);
}

}  // namespace onnxrun::simd
#endif
