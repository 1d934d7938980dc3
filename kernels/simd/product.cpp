// clang-format off
#include "kernels/simd/product.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/product.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

#include <utility>

#include "graph/core/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

/// Three quarters of the registers hold sums, in tiles of six rows or more.
constexpr int most_vectors = register_count / 8;
/// So many independent sums keep two multipliers with a latency of four cycles busy.
constexpr int busy_sums = 8;
constexpr int64_t cache_line = 64;
/// So many rows of a panel stay in the second-level cache while the tiles go over them. Slices that
/// fit the first level are slower: their tiles end too soon.
constexpr int64_t slice_depth = 1024;
constexpr int64_t shallow_depth = 192;

/// The taps [first_tap, last_tap), and of each the elements [begin, end).
struct Slice {
  int64_t first_tap;
  int64_t last_tap;
  int64_t begin;
  int64_t end;
  const float* panel;
  bool is_first;
  bool is_last;
};

template <bool is_strided>
class Multiplication {
 public:
  Multiplication(const Rows& rows, int64_t stride, int64_t width, const Epilogue& epilogue)
      : rows_(rows), epilogue_(epilogue), stride_(stride), last_lanes_(((width - 1) % lanes) + 1) {}

  template <int vectors>
  void run(const float* panel) {
    const int64_t tap_step = even_part(rows_.taps, HWY_MAX(slice_depth / rows_.length, 1));
    const int64_t step = even_part(rows_.length, slice_depth);
    for (int64_t tap = 0; tap < rows_.taps; tap += tap_step) {
      for (int64_t begin = 0; begin < rows_.length; begin += step) {
        const int64_t last_tap = HWY_MIN(tap + tap_step, rows_.taps);
        const int64_t end = HWY_MIN(begin + step, rows_.length);
        slice_ = {tap,
                  last_tap,
                  begin,
                  end,
                  panel,
                  tap + begin == 0,
                  last_tap == rows_.taps && end == rows_.length};
        panel += (last_tap - tap) * (end - begin) * stride<vectors>();
        run_slice<vectors>(panel);
      }
    }
  }

 private:
  /// A constant where it can be, since the tiles have no register to spare.
  template <int vectors>
  HWY_INLINE int64_t stride() const {
    return is_strided ? stride_ : vectors * lanes;
  }

  static int64_t even_part(int64_t total, int64_t most) {
    return total <= most ? total : divide_up(total, divide_up(total, most));
  }

  template <int vectors>
  void run_slice(const float* next) {
    constexpr int height = HWY_MIN(3 * register_count / 4 / vectors, 8);
    // While the tiles go over this slice, they fetch the next one bit by bit.
    const int64_t tiles = HWY_MAX(rows_.count / height, 1);
    ahead_ = reinterpret_cast<uintptr_t>(next);
    ahead_step_ = HWY_MIN(divide_up(vectors * lanes * 4, tiles), cache_line);
    if constexpr (is_strided) {
      ahead_ = reinterpret_cast<uintptr_t>(rows_.x) + (height * rows_.x_stride * 4);
      ahead_step_ = rows_.x_stride == rows_.length ? height * 4 : 0;
    }
    int64_t row = 0;
    // One or two rows would leave the multipliers idle, so they share the last whole tile's rows.
    const bool has_stub = rows_.count % height == 1 || rows_.count % height == 2;
    const int64_t end = rows_.count - (vectors > 1 && has_stub ? height : 0);
    if (!is_strided && is_shallow())
      row = rows_.positions != nullptr ? shallow_tiles<height, vectors, true>(end)
                                       : shallow_tiles<height, vectors, false>(end);
    for (; row + height <= end; row += height) tile<height, vectors>(row);
    for (int64_t part = 0; row < rows_.count; row += part) {
      part = even_part(rows_.count - row, 4);
      if (part == 4) tile<4, vectors>(row);
      if (part == 3) tile<3, vectors>(row);
      if (part == 2) tile<2, vectors>(row);
      if (part == 1) tile<1, vectors>(row);
    }
  }

  template <int vectors>
  HWY_INLINE V load_column(const float* from, int column) const {
    if (column + 1 < vectors || last_lanes_ == lanes) return load(from + (column * lanes));
    return hn::LoadN(tag, from + (column * lanes), last_lanes_);
  }

  HWY_INLINE int64_t source_of(int64_t row) const {
    return rows_.positions != nullptr ? rows_.positions[row].source : row * rows_.x_stride;
  }
  HWY_INLINE int64_t target_of(int64_t row) const {
    return rows_.positions != nullptr ? rows_.positions[row].target : row * rows_.y_stride;
  }

  template <bool has_positions>
  HWY_INLINE Position position_of(int64_t row) const {
    return has_positions ? rows_.positions[row]
                         : Position{row * rows_.x_stride, row * rows_.y_stride};
  }

  bool is_shallow() const {
    return rows_.taps * rows_.length <= shallow_depth && rows_.padding == nullptr &&
           last_lanes_ == lanes;
  }

  /// What `tile` does before and after its loop would take as long as a short loop. This does the
  /// same sums, for the plainest rows, and returns how many it has done.
  template <int height, int vectors, bool has_positions>
  HWY_NOINLINE int64_t shallow_tiles(int64_t end) {
    const bool clamps = epilogue_.low != -INFINITY || epilogue_.high != INFINITY;
    int64_t first = 0;
    for (; first + height <= end; first += height) {
      V sums[height][vectors];
      unrolled<vectors>([&](int c) HWY_ATTR {
        const V start = epilogue_.bias != nullptr ? load(epilogue_.bias + (c * lanes)) : all(0);
        unrolled<height>([&](int r) HWY_ATTR { sums[r][c] = start; });
      });
      const float* runs[height];
      unrolled<height>(
          [&](int r) { runs[r] = rows_.x + position_of<has_positions>(first + r).source; });
      const float* panel = slice_.panel;
      uintptr_t ahead = ahead_;
      const int64_t single_taps = rows_.length == 1 ? rows_.taps : 0;
      for (int64_t tap = 0; tap < single_taps; ++tap, panel += vectors * lanes)
        multiply_add(runs, rows_.tap_offsets[tap], panel, sums);
      for (int64_t tap = single_taps; tap < rows_.taps; ++tap) {
        const int64_t last = rows_.tap_offsets[tap] + rows_.length;
        for (int64_t k = rows_.tap_offsets[tap]; k < last; ++k, panel += vectors * lanes) {
          multiply_add(runs, k, panel, sums);
          prefetch(std::exchange(ahead, ahead + ahead_step_));
        }
      }
      ahead_ = ahead;
      const auto for_each_sum = [&](auto* all_rows, const auto& visit) HWY_ATTR {
        unrolled<height>([&](int r) HWY_ATTR {
          auto* row = all_rows + position_of<has_positions>(first + r).target;
          unrolled<vectors>([&](int c) HWY_ATTR { visit(sums[r][c], row + (c * lanes)); });
        });
      };
      if (epilogue_.residual != nullptr)
        for_each_sum(epilogue_.residual,
                     [](V& sum, const float* at) HWY_ATTR { sum = hn::Add(sum, load(at)); });
      if (clamps) clamp_all(sums);
      for_each_sum(rows_.y, [](V sum, float* at) HWY_ATTR { store(sum, at); });
    }
    return first;
  }

  template <int height, int vectors>
  static HWY_INLINE void multiply_add(const float* const (&runs)[height], int64_t k,
                                      const float* panel, V (&sums)[height][vectors]) {
    V weights[vectors];
    unrolled<vectors>([&](int c) HWY_ATTR { weights[c] = load(panel + (c * lanes)); });
    unrolled<height>([&](int r) HWY_ATTR {
      const V x = all(runs[r][k]);
      unrolled<vectors>([&](int c)
                            HWY_ATTR { sums[r][c] = hn::MulAdd(x, weights[c], sums[r][c]); });
    });
  }

  template <int height, int vectors>
  HWY_INLINE void clamp_all(V (&sums)[height][vectors]) const {
    for_each_cell<height, vectors>([&](int r, int c) HWY_ATTR {
      sums[r][c] = clamp(sums[r][c], epilogue_.low, epilogue_.high);
    });
  }

  template <int height, int vectors>
  HWY_NOINLINE void tile(int64_t first) {
    // A multiply-add waits for the last one on its sum, so a small tile keeps several partial sums.
    constexpr int chains = HWY_MAX(busy_sums / (height * vectors), 1);
    V partial[chains][height][vectors];
    auto& sums = partial[0];
    unrolled<chains - 1>([&](int i) HWY_ATTR {
      // Adding -0 changes no bit, not even the sign of a zero.
      for_each_cell<height, vectors>([&](int r, int c)
                                         HWY_ATTR { partial[i + 1][r][c] = all(-0.0F); });
    });
    unrolled<vectors>([&](int c) HWY_ATTR {
      const V start = slice_.is_first && epilogue_.bias != nullptr
                          ? load_column<vectors>(epilogue_.bias, c)
                          : all(0);
      unrolled<height>([&](int r) HWY_ATTR { sums[r][c] = start; });
    });
    uint64_t any_outside = 0;
    uint64_t all_outside = 0;
    if (!is_strided && rows_.padding != nullptr) {
      all_outside = UINT64_MAX;
      unrolled<height>([&](int r) {
        any_outside |= rows_.positions[first + r].outside;
        all_outside &= rows_.positions[first + r].outside;
      });
    }

    const int64_t length = slice_.end - slice_.begin;
    const float* panel = slice_.panel;
    const int64_t panel_stride = stride<vectors>();
    uintptr_t ahead = ahead_;
    const uintptr_t ahead_step = ahead_step_;
    const float* runs[height];
    unrolled<height>([&](int r) { runs[r] = rows_.x + source_of(first + r); });
    const auto accumulate = [&](int64_t k, V(&into)[height][vectors]) HWY_ATTR {
      multiply_add(runs, k, panel, into);
      if constexpr (height == 1 && !is_strided) {
        // One row reads its weights once, so memory sets the pace: ask for every line, a page
        // early.
        for (int line = 0; line < vectors * lanes; line += 16)
          prefetch(reinterpret_cast<uintptr_t>(panel + line) + 4096);
      } else {
        prefetch(ahead);
      }
      ahead += ahead_step;
      panel += panel_stride;
    };

    int64_t tap = slice_.first_tap;
    if (length == 1 && slice_.begin == 0 && any_outside == 0) {
      for (; tap < slice_.last_tap; ++tap) accumulate(rows_.tap_offsets[tap], sums);
    }
    for (; tap < slice_.last_tap; ++tap) {
      const int64_t offset = rows_.tap_offsets[tap];
      if (HWY_UNLIKELY(any_outside != 0)) {
        if (((all_outside >> tap) & 1) != 0) {
          panel += length * panel_stride;
          continue;
        }
        unrolled<height>([&](int r) {
          const Position& at = rows_.positions[first + r];
          runs[r] = ((at.outside >> tap) & 1) != 0 ? rows_.padding - offset : rows_.x + at.source;
        });
      }
      int64_t k = offset + slice_.begin;
      const int64_t end = k + length;
      if constexpr (chains > 1) {
        for (; k + chains <= end && !rows_.sums_in_order; k += chains)
          unrolled<chains>([&](int i) HWY_ATTR { accumulate(k + i, partial[i]); });
      }
#pragma GCC unroll 2
      for (; k < end; ++k) accumulate(k, sums);
    }
    ahead_ = ahead;
    unrolled<chains - 1>([&](int i) HWY_ATTR {
      for_each_cell<height, vectors>(
          [&](int r, int c) HWY_ATTR { sums[r][c] = hn::Add(sums[r][c], partial[i + 1][r][c]); });
    });
    write<height, vectors>(first, sums);
  }

  template <int height, int vectors>
  HWY_INLINE void write(int64_t first, V (&sums)[height][vectors]) const {
    int64_t targets[height];
    unrolled<height>([&](int r) { targets[r] = target_of(first + r); });
    const auto add = [&](const float* from) HWY_ATTR {
      for_each_cell<height, vectors>([&](int r, int c) HWY_ATTR {
        sums[r][c] = hn::Add(sums[r][c], load_column<vectors>(from + targets[r], c));
      });
    };
    float* y = rows_.y;
    if (!slice_.is_first) add(y);
    if (slice_.is_last) {
      if (epilogue_.residual != nullptr) add(epilogue_.residual);
      if (epilogue_.low != -INFINITY || epilogue_.high != INFINITY) clamp_all(sums);
    }
    if (last_lanes_ == lanes) {
      for_each_cell<height, vectors>(
          [&](int r, int c) HWY_ATTR { store(sums[r][c], y + targets[r] + (c * lanes)); });
      return;
    }
    for_each_cell<height, vectors>([&](int r, int c) HWY_ATTR {
      float* to = y + targets[r] + (c * lanes);
      return c + 1 < vectors ? store(sums[r][c], to) : hn::StoreN(sums[r][c], tag, to, last_lanes_);
    });
  }

  const Rows rows_;
  const Epilogue epilogue_;
  const int64_t stride_;
  const int64_t last_lanes_;
  Slice slice_{};

  /// An address that is only prefetched, and may lie beyond the panel's memory.
  uintptr_t ahead_ = 0;
  uintptr_t ahead_step_ = 0;
};

Registers registers() { return {lanes, most_vectors * lanes}; }

template <bool is_strided>
void multiply_vectors(const Rows& rows, const float* panel, int64_t stride, int64_t width,
                      const Epilogue& epilogue) {
  Multiplication<is_strided> multiplication(rows, stride, width, epilogue);
  const int64_t vectors = divide_up(width, lanes);
  if (vectors == 1) return multiplication.template run<1>(panel);
  if (vectors == 2) return multiplication.template run<2>(panel);
  if constexpr (most_vectors > 2) {
    return vectors == 3 ? multiplication.template run<3>(panel)
                        : multiplication.template run<most_vectors>(panel);
  }
}

void multiply(const Rows& rows, const float* panel, int64_t width, const Epilogue& epilogue) {
  multiply_vectors<false>(rows, panel, 0, width, epilogue);
}

void multiply_strided(const Rows& rows, const float* panel, int64_t stride, int64_t width,
                      const Epilogue& epilogue) {
  multiply_vectors<true>(rows, panel, stride, width, epilogue);
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <hwy/cache_control.h>

namespace onnxrun::simd {

void pause() { hwy::Pause(); }

HWY_EXPORT(registers);
Registers registers() { return HWY_DYNAMIC_DISPATCH(registers)(); }

HWY_EXPORT(multiply);
void multiply(const Rows& rows, const float* panel, int64_t width, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(multiply)(rows, panel, width, epilogue);
}

HWY_EXPORT(multiply_strided);
void multiply_strided(const Rows& rows, const float* panel, int64_t stride, int64_t width,
                      const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(multiply_strided)(rows, panel, stride, width, epilogue);
}

}  // namespace onnxrun::simd
#endif
