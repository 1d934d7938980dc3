// clang-format off
#include "kernels/simd/blends.h"
#include <algorithm>
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/blends.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/typed-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

template <Blend blend, class T>
HWY_INLINE VectorOf<T> empty_blend() {
  return hn::Set(tag_of<T>, blend == Blend::maximum ? -INFINITY : 0);
}

template <Blend blend, class Vector>
HWY_INLINE Vector with_tap(Vector so_far, Vector x, Vector weight) {
  return blend == Blend::maximum ? extreme_of<true>(so_far, x) : hn::MulAdd(x, weight, so_far);
}

template <class T, class Source, class Access>
HWY_INLINE VectorOf<T> load_as(const Source* from, Access access) {
  using Tag = hn::ScalableTag<T>;
  const auto given = access.load(hn::Rebind<Source, Tag>(), from);
  if constexpr (std::is_same_v<T, Source>) {
    return given;
  } else {
    return hn::PromoteTo(Tag(), hn::PromoteTo(hn::Rebind<int32_t, Tag>(), given));
  }
}

template <Blend blend, class T, class Source>
HWY_INLINE void runs_as(const RunTaps<T>& table, const Source* x, int64_t first, int64_t last,
                        T* y) {
  const int64_t taps = table.taps;
  const int64_t length = table.length;
  const int64_t* sources = table.sources + (first * taps);
  const T* weights = table.weights + (first * taps);
  for (; first < last; ++first, sources += taps, weights += taps, y += length) {
    const auto some = [&]<int vectors>(int64_t i, auto access) HWY_ATTR {
      VectorOf<T> results[vectors];
      unrolled<vectors>([&](int v) HWY_ATTR { results[v] = empty_blend<blend, T>(); });
      for (int64_t tap = 0; tap < taps; ++tap) {
        if (weights[tap] == 0) continue;
        const Source* run = x + (sources[tap] * length) + i;
        unrolled<vectors>([&](int v) HWY_ATTR {
          results[v] = with_tap<blend>(results[v], load_as<T>(run + (v * lanes_of<T>), access),
                                       hn::Set(tag_of<T>, weights[tap]));
        });
      }
      unrolled<vectors>(
          [&](int v) HWY_ATTR { access.store(results[v], tag_of<T>, y + i + (v * lanes_of<T>)); });
    };
    int64_t done = 0;
    for (; done + (4 * lanes_of<T>) <= length; done += 4 * lanes_of<T>)
      some.template operator()<4>(done, Whole{});
    if (done + (2 * lanes_of<T>) <= length) {
      some.template operator()<2>(done, Whole{});
      done += 2 * lanes_of<T>;
    }
    for_each_vector_of<T>(length - done, [&](int64_t i, auto access) HWY_ATTR {
      some.template operator()<1>(done + i, access);
    });
  }
}

template <class Source, class T = Blended<Source>>
void runs(const RunTaps<T>& table, const Source* x, int64_t first, int64_t last, T* y) {
  if (table.blend == Blend::maximum) return runs_as<Blend::maximum>(table, x, first, last, y);
  runs_as<Blend::sum>(table, x, first, last, y);
}

/// x[sources[lane]]. Sources that lie close together are shuffled out of two vectors, which is
/// several times as fast as a gather.
template <class T>
HWY_INLINE VectorOf<T> pick(const ElementTaps<T>& table, const T* x, const int32_t* sources) {
  using Tag = hn::ScalableTag<T>;
  const Tag d;
  const hn::RebindToSigned<Tag> indices;
  const auto wanted = [&]() HWY_ATTR {
    const auto given = hn::LoadU(hn::Rebind<int32_t, Tag>(), sources);
    if constexpr (sizeof(T) == sizeof(int32_t)) {
      return given;
    } else {
      return hn::PromoteTo(indices, given);
    }
  }();
  // Vectors of four or fewer gain nothing.
  if constexpr (lanes_of<T> > 4) {
    constexpr int64_t window = 2 * lanes_of<T>;
    const int64_t start =
        std::min(std::max<int64_t>(sources[0] - (table.length - 1), 0), table.extent - window);
    const auto within = hn::Sub(wanted, hn::Set(indices, static_cast<int32_t>(start)));
    const auto beyond = hn::And(within, hn::Set(indices, -window));
    if (start >= 0 && hn::AllTrue(indices, hn::Eq(beyond, hn::Zero(indices)))) {
      return hn::TwoTablesLookupLanes(d, hn::LoadU(d, x + start),
                                      hn::LoadU(d, x + start + lanes_of<T>),
                                      hn::IndicesFromVec(d, within));
    }
  }
  return hn::GatherIndex(d, x, wanted);
}

template <Blend blend, class T>
HWY_INLINE void elements_as(const ElementTaps<T> table, const T* x, int64_t first, int64_t last,
                            T* y) {
  static_assert(lanes_of<T> <= spare_entries);
  constexpr auto d = tag_of<T>;
  for_each_vector_of<T>(last - first, [&](int64_t i, auto access) HWY_ATTR {
    int64_t entry = first + i;
    if (blend == Blend::copy) return access.store(pick(table, x, table.sources + entry), d, y + i);
    auto result = empty_blend<blend, T>();
    for (int64_t tap = 0; tap < table.taps; ++tap, entry += table.stride) {
      const auto weight = hn::LoadU(d, table.weights + entry);
      const auto value = hn::IfThenElse(hn::Eq(weight, hn::Zero(d)), empty_blend<blend, T>(),
                                        pick(table, x, table.sources + entry));
      result = with_tap<blend>(result, value, weight);
    }
    access.store(result, d, y + i);
  });
}

template <class T>
void elements(const ElementTaps<T>& table, const T* x, int64_t first, int64_t last, T* y) {
  switch (table.blend) {
    case Blend::copy: return elements_as<Blend::copy>(table, x, first, last, y);
    case Blend::sum: return elements_as<Blend::sum>(table, x, first, last, y);
    case Blend::maximum: return elements_as<Blend::maximum>(table, x, first, last, y);
  }
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

template <class Source>
void blend_runs(const RunTaps<Blended<Source>>& table, const Source* x, int64_t first, int64_t last,
                Blended<Source>* y) {
  HWY_EXPORT_T(targets, runs<Source>);
  HWY_DYNAMIC_DISPATCH_T(targets)(table, x, first, last, y);
}

template void blend_runs(const RunTaps<float>&, const float*, int64_t, int64_t, float*);
template void blend_runs(const RunTaps<double>&, const double*, int64_t, int64_t, double*);
template void blend_runs(const RunTaps<double>&, const uint8_t*, int64_t, int64_t, double*);

template <class T>
void blend_elements(const ElementTaps<T>& table, const T* x, int64_t first, int64_t last, T* y) {
  HWY_EXPORT_T(targets, elements<T>);
  HWY_DYNAMIC_DISPATCH_T(targets)(table, x, first, last, y);
}

template void blend_elements(const ElementTaps<float>&, const float*, int64_t, int64_t, float*);
template void blend_elements(const ElementTaps<double>&, const double*, int64_t, int64_t, double*);

}  // namespace onnxrun::simd
#endif
