// clang-format off
#include "kernels/simd/product.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/windows.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

#include <bit>

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// Positions are taken in groups, which share each load of a weight.
constexpr int group = 4;
constexpr int wide_group = 6;

HWY_INLINE const float* run_at(const Rows& rows, const Position& at, int64_t tap) {
  return ((at.outside >> tap) & 1) != 0 ? rows.padding : rows.x + at.source + rows.tap_offsets[tap];
}

/// Folds each window: `step(sum, x, weight_index, access)` takes in a tap, and
/// `finish(sum, position, channel, access)` gives the result.
template <class Step, class Last>
HWY_INLINE void fold_windows(const Rows& rows, float start, const Step& step, const Last& finish) {
  const int64_t taps = rows.taps;
  const int64_t length = rows.length;
  for (int64_t first = 0; first < rows.count; first += group) {
    // A last group that is short repeats a position.
    const Position* at[group];
    unrolled<group>([&](int i) { at[i] = &rows.positions[HWY_MIN(first + i, rows.count - 1)]; });
    uint64_t any_outside = 0;
    unrolled<group>([&](int i) { any_outside |= at[i]->outside; });

    const auto fold_all = [&](const auto& run_of) HWY_ATTR {
      const auto fold = [&]<int vectors>(int64_t channel, auto access) HWY_ATTR {
        V sums[group][vectors];
        for_each_cell<group, vectors>([&](int i, int c) HWY_ATTR { sums[i][c] = all(start); });
        for (int64_t tap = 0; tap < taps; ++tap) {
          for_each_cell<group, vectors>([&](int i, int c) HWY_ATTR {
            const int64_t offset = channel + (c * lanes);
            sums[i][c] = step(sums[i][c], access.load(run_of(tap, i) + offset),
                              (tap * length) + offset, access);
          });
        }
        for_each_cell<group, vectors>([&](int i, int c) HWY_ATTR {
          sums[i][c] = finish(sums[i][c], *at[i], channel + (c * lanes), access);
        });
        float* y = rows.y + channel;
        for_each_cell<group, vectors>([&](int i, int c) HWY_ATTR {
          access.store(sums[i][c], y + at[i]->target + (c * lanes));
        });
      };
      int64_t channel = 0;
      for (; channel + (2 * lanes) <= length; channel += 2 * lanes)
        fold.template operator()<2>(channel, Whole{});
      for_each_vector(length - channel, [&](int64_t i, auto access) HWY_ATTR {
        fold.template operator()<1>(channel + i, access);
      });
    };

    if (any_outside == 0) {
      const float* origins[group];
      unrolled<group>([&](int i) { origins[i] = rows.x + at[i]->source; });
      fold_all([&, offsets = rows.tap_offsets](int64_t tap, int i) {
        return origins[i] + offsets[tap];
      });
      continue;
    }
    const float* runs[most_masked_taps][group];
    for (int64_t tap = 0; tap < taps; ++tap) {
      unrolled<group>([&](int i) { runs[tap][i] = run_at(rows, *at[i], tap); });
    }
    fold_all([&](int64_t tap, int i) { return runs[tap][i]; });
  }
}

void convolve_depthwise(const Rows& rows, const float* weights, const Epilogue& epilogue) {
  fold_windows(
      rows, 0,
      [weights](V sum, V x, int64_t index, auto access)
          HWY_ATTR { return hn::MulAdd(x, access.load(weights + index), sum); },
      [epilogue](V sum, const Position& at, int64_t channel, auto access)
          HWY_ATTR { return with_epilogue(sum, epilogue, channel, at.target + channel, access); });
}

void convolve_groups(const Rows& rows, const float* weights, int64_t width,
                     const Epilogue& epilogue) {
  const hn::RebindToSigned<Floats> integers;
  const auto group_starts =
      hn::And(hn::Iota(integers, 0), hn::Set(integers, static_cast<int32_t>(-width)));
  for (int64_t first = 0; first < rows.count; first += wide_group) {
    const Position* at[wide_group];
    unrolled<wide_group>(
        [&](int i) { at[i] = &rows.positions[HWY_MIN(first + i, rows.count - 1)]; });
    const float* runs[most_masked_taps][wide_group];
    for (int64_t tap = 0; tap < rows.taps; ++tap) {
      unrolled<wide_group>([&](int i) { runs[tap][i] = run_at(rows, *at[i], tap); });
    }
    for_each_vector(rows.length, [&](int64_t channel, auto access) HWY_ATTR {
      V sums[wide_group];
      unrolled<wide_group>([&](int i) HWY_ATTR { sums[i] = all(0); });
      const float* next = weights + channel;
      for (int64_t tap = 0; tap < rows.taps; ++tap) {
        V x[wide_group];
        unrolled<wide_group>([&](int i) HWY_ATTR { x[i] = access.load(runs[tap][i] + channel); });
        for (int32_t member = 0; member < width; ++member, next += rows.length) {
          const auto spread =
              hn::IndicesFromVec(tag, hn::Add(group_starts, hn::Set(integers, member)));
          const V weight = access.load(next);
          unrolled<wide_group>([&](int i) HWY_ATTR {
            sums[i] = hn::MulAdd(hn::TableLookupLanes(x[i], spread), weight, sums[i]);
          });
        }
      }
      unrolled<wide_group>([&](int i) HWY_ATTR {
        access.store(with_epilogue(sums[i], epilogue, channel, at[i]->target + channel, access),
                     rows.y + at[i]->target + channel);
      });
    });
  }
}

void pool_maximum(const Rows& rows) {
  fold_windows(
      rows, -INFINITY, [](V best, V x, int64_t, auto) HWY_ATTR { return maximum(best, x); },
      [](V best, const Position&, int64_t, auto) HWY_ATTR { return best; });
}

void pool_mean(const Rows& rows, bool counts_padding) {
  fold_windows(
      rows, 0, [](V sum, V x, int64_t, auto) HWY_ATTR { return hn::Add(sum, x); },
      [&](V sum, const Position& at, int64_t, auto) HWY_ATTR {
        const int64_t count = rows.taps - (counts_padding ? 0 : std::popcount(at.outside));
        return hn::Mul(sum, all(1 / static_cast<float>(HWY_MAX(count, 1))));
      });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(convolve_depthwise);
void convolve_depthwise(const Rows& rows, const float* weights, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(convolve_depthwise)(rows, weights, epilogue);
}

HWY_EXPORT(convolve_groups);
void convolve_groups(const Rows& rows, const float* weights, int64_t width,
                     const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(convolve_groups)(rows, weights, width, epilogue);
}

HWY_EXPORT(pool_maximum);
void pool_maximum(const Rows& rows) { HWY_DYNAMIC_DISPATCH(pool_maximum)(rows); }

HWY_EXPORT(pool_mean);
void pool_mean(const Rows& rows, bool counts_padding) {
  HWY_DYNAMIC_DISPATCH(pool_mean)(rows, counts_padding);
}

}  // namespace onnxrun::simd
#endif
