// The inner loops of resizing and pooling along one axis. Each result blends a few taps of the
// input, which tables name. A tap of weight 0 is left out, so that an infinity there does no harm.
#pragma once

#include <cstdint>
#include <type_traits>

namespace onnxrun::simd {

enum class Blend {
  copy,     ///< Of the one tap, bit for bit. There are no weights.
  sum,      ///< Of the taps times their weights.
  maximum,  ///< A NaN wins, and no tap at all gives minus infinity.
};

template <class Source>
using Blended = std::conditional_t<std::is_same_v<Source, float>, float, double>;

/// For results that are runs of adjacent elements. The tables have `taps` entries for each run.
template <class T>
struct RunTaps {
  Blend blend;
  int64_t taps;
  int64_t length;          ///< Of a run.
  const int64_t* sources;  ///< In runs.
  const T* weights;
};

/// Writes the runs [first, last) from `y` on. The blend is not `copy`. The source is float, double
/// or uint8_t.
template <class Source>
void blend_runs(const RunTaps<Blended<Source>>& table, const Source* x, int64_t first, int64_t last,
                Blended<Source>* y);

/// So many valid entries follow the last of each tap in `ElementTaps`.
inline constexpr int64_t spare_entries = 16;

/// For runs much shorter than a vector. The tables have a row for each tap, with an entry for each
/// element of the result.
template <class T>
struct ElementTaps {
  Blend blend;
  int64_t taps;
  int64_t stride;  ///< Of the tables' rows.
  int64_t length;  ///< Of a run.
  int64_t extent;  ///< How many elements `x` has.
  const int32_t* sources;
  const T* weights;
};

/// Writes the elements [first, last) from `y` on.
template <class T>
void blend_elements(const ElementTaps<T>& table, const T* x, int64_t first, int64_t last, T* y);

}  // namespace onnxrun::simd
