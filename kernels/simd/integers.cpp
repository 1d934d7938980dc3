// clang-format off
#include "kernels/simd/integers.h"
#include "kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/integers.cpp"
#include <hwy/foreach_target.h>
#include "kernels/simd/math-inl.h"
// clang-format on

#include <algorithm>

#include "graph/core/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace onnxrun::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t panel_width = quantized_panel_vectors * lanes;
constexpr int tallest_tile = 8;
/// With the weights, an input and a product, the sums of a whole panel's tile must fit the
/// registers.
constexpr int wide_tile = HWY_TARGET == HWY_AVX3 ? tallest_tile : 6;

/// The instruction that multiplies the inputs in a word.
enum class Dot {
  pairs,
  vnni,      ///< vpdpbusd as AVX-512 encodes it.
  avx_vnni,  ///< The same instruction, as AVX encodes it.
};

Dot best_dot() {
#if HWY_TARGET == HWY_AVX2
  if (__builtin_cpu_supports("avxvnni")) return Dot::avx_vnni;
#endif
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // Such a CPU comes to the AVX2 target only in tests, which then run AVX-VNNI's loop in all but
  // its encoding.
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl")) return Dot::vnni;
#endif
  return Dot::pairs;
}

int64_t inputs_per_word() { return best_dot() == Dot::pairs ? 2 : 4; }

template <int per_word>
HWY_INLINE VInt load_weights(const int8_t* from) {
  if (per_word == 4) return hn::BitCast(ints, hn::LoadU(hn::Repartition<int8_t, Ints>(), from));
  return hn::BitCast(
      ints, hn::PromoteTo(shorts, hn::LoadU(hn::Rebind<int8_t, decltype(shorts)>(), from)));
}

/// Adds the products within each word to that word's sum.
template <Dot dot>
HWY_INLINE void add_products(VInt x, VInt weights, VInt& sum) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // Highway has VNNI only in a further target, which leaves out the first CPUs that had it.
  if constexpr (dot != Dot::pairs) {
    auto raw = sum.raw;
    const auto a = x.raw;
    const auto b = weights.raw;
    if constexpr (dot == Dot::vnni) {
      asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a), "v"(b));
    } else {
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(a), "x"(b));
    }
    sum.raw = raw;
    return;
  }
#endif
  sum = hn::Add(
      sum, hn::WidenMulPairwiseAdd(ints, hn::BitCast(shorts, x), hn::BitCast(shorts, weights)));
  pin(sum);
}

/// Turns real numbers, which have been divided by their scale, into bytes.
class Saturation {
 public:
  HWY_INLINE Saturation(V zero_point, bool is_signed)
      : low_(hn::Sub(all(is_signed ? INT8_MIN : 0), zero_point)),
        high_(hn::Add(low_, all(UINT8_MAX))),
        zero_point_(hn::NearestInt(zero_point)) {}

  HWY_INLINE auto operator()(V x) const {
    const V bounded = hn::Min(at_least(low_, x), high_);
    // Adding this rounds to an integer, and leaves that in the low bits.
    const VInt value = hn::Add(hn::BitCast(ints, hn::Add(bounded, all(0x1.8p23F))), zero_point_);
    return hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Ints>(), value));
  }

 private:
  V low_;
  V high_;
  VInt zero_point_;
};

class IntegerMultiplication {
 public:
  IntegerMultiplication(const IntegerRows& rows, const IntegerPanel& panel,
                        const IntegerEpilogue& epilogue)
      : rows_(rows), panel_(panel), epilogue_(epilogue) {}

  void run() {
    // While the tiles go over this panel, they fetch the next one bit by bit.
    ahead_ =
        reinterpret_cast<uintptr_t>(panel_.weights) + (rows_.runs * rows_.length * panel_width);
    std::copy_n(epilogue_.offsets, panel_.width, offsets_);

#if HWY_TARGET == HWY_AVX2
    if (rows_.per_word == 4 && best_dot() == Dot::avx_vnni) return run_with<Dot::avx_vnni>();
#endif
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    if (rows_.per_word == 4) return run_with<Dot::vnni>();
#endif
    run_with<Dot::pairs>();
  }

 private:
  template <Dot dot>
  void run_with() {
    ahead_step_ = divide_up(rows_.per_word * panel_width, HWY_MAX(rows_.count / wide_tile, 1));
    if (panel_.width <= lanes) return run_tiles<tallest_tile, 1, dot>();
    run_tiles<wide_tile, quantized_panel_vectors, dot>();
  }

  template <int height, int vectors, Dot dot>
  void run_tiles() {
    int64_t row = 0;
    for (; row + height <= rows_.count; row += height) tile<height, vectors, dot>(row);
    for (; row + 3 <= rows_.count; row += 3) tile<3, vectors, dot>(row);
    for (; row < rows_.count; ++row) tile<1, vectors, dot>(row);
  }

  template <int height, int vectors, Dot dot>
  HWY_NOINLINE void tile(int64_t first) {
    constexpr int per_word = dot == Dot::pairs ? 2 : 4;
    using Input = std::conditional_t<per_word == 4, uint8_t, int16_t>;
    VInt sums[height][vectors];
    for_each_cell<height, vectors>(
        [&](int r, int c) HWY_ATTR { sums[r][c] = hn::Load(ints, offsets_ + (c * lanes)); });
    const Input* inputs[height];
    unrolled<height>([&](int r) {
      inputs[r] = static_cast<const Input*>(rows_.x) + (rows_.positions != nullptr
                                                            ? rows_.positions[first + r].source
                                                            : (first + r) * rows_.x_stride);
    });

    if constexpr (HWY_TARGET == HWY_AVX3 && height == tallest_tile && vectors == 1) {
      overlap_by_thirds<per_word>(inputs) ? accumulate_overlapping<dot>(inputs[0], sums)
                                          : accumulate<dot>(inputs, sums);
    } else {
      accumulate<dot>(inputs, sums);
    }
    for_each_cell<height, vectors>(
        [&](int r, int c) HWY_ATTR { hn::Store(sums[r][c], ints, sums_[r] + (c * lanes)); });
    for (const OuterProduct& correction : epilogue_.corrections)
      subtract(correction, first, height);
    write(first, height);
  }

  template <Dot dot, class Input, int height, int vectors>
  HWY_INLINE void accumulate(const Input* (&inputs)[height], VInt (&sums)[height][vectors]) {
    constexpr int per_word = 4 / sizeof(Input);
    const int8_t* weights = panel_.weights;
    uintptr_t ahead = ahead_;
    const uintptr_t ahead_step = ahead_step_;
    const int64_t length = rows_.length;
    for (const int64_t run : std::span(rows_.run_offsets, rows_.runs)) {
      for (int64_t k = run; k < run + length; k += per_word) {
        VInt words[vectors];
        unrolled<vectors>([&](int c) HWY_ATTR {
          words[c] = load_weights<per_word>(weights + (per_word * c * lanes));
        });
        unrolled<height>([&](int r) HWY_ATTR {
          const VInt x = all_words(inputs[r] + k);
          unrolled<vectors>([&](int c) HWY_ATTR { add_products<dot>(x, words[c], sums[r][c]); });
        });
        weights += per_word * panel_width;
        if constexpr (vectors > 1) prefetch(ahead += ahead_step);
      }
    }
    ahead_ = ahead;
  }

  /// Whether each row begins a third of a run after the last, as windows do that are 3 wide.
  template <int per_word, class Input, int height>
  HWY_INLINE bool overlap_by_thirds(const Input* (&inputs)[height]) const {
    bool do_overlap = rows_.length % (3 * per_word) == 0;
    unrolled<height - 1>(
        [&](int r) { do_overlap &= 3 * (inputs[r + 1] - inputs[r]) == rows_.length; });
    return do_overlap;
  }

  /// With one vector of columns, a load for each product would set the pace. Here an input is
  /// loaded once for the three rows that it is in, which takes the registers of AVX-512.
  template <Dot dot, class Input, int height>
  HWY_INLINE void accumulate_overlapping(const Input* first, VInt (&sums)[height][1]) const {
    constexpr int per_word = 4 / sizeof(Input);
    const int64_t third = rows_.length / 3;
    const int8_t* weights = panel_.weights;
    for (const int64_t run : std::span(rows_.run_offsets, rows_.runs)) {
      for (const Input* from = first + run; from < first + run + third; from += per_word) {
        VInt x[height + 2];
        unrolled<height + 2>([&](int i) HWY_ATTR { x[i] = all_words(from + (i * third)); });
        unrolled<3>([&](int tap) HWY_ATTR {
          const VInt word = load_weights<per_word>(weights + (tap * third * panel_width));
          unrolled<height>([&](int r)
                               HWY_ATTR { add_products<dot>(x[r + tap], word, sums[r][0]); });
        });
        weights += per_word * panel_width;
      }
      weights += 2 * third * panel_width;
    }
  }

  HWY_NOINLINE void subtract(const OuterProduct& product, int64_t first, int64_t height) {
    for_each_vector(panel_.width, [&](int64_t column, auto access) HWY_ATTR {
      const VInt factor = access.load(ints, product.by_column + column);
      for (int64_t r = 0; r < height; ++r) {
        const VInt term = hn::Mul(factor, hn::Set(ints, product.by_row[first + r]));
        hn::Store(hn::Sub(hn::Load(ints, sums_[r] + column), term), ints, sums_[r] + column);
      }
    });
  }

  /// Calls `body(sums, column, offset, access)` for each vector of the latest tile.
  template <class Body>
  HWY_INLINE void for_each_result(int64_t first, int64_t height, const Body& body) const {
    const Position* positions = rows_.positions;
    const int64_t stride = rows_.y_stride;
    for_each_vector(panel_.width, [&](int64_t column, auto access) HWY_ATTR {
      for (int64_t r = 0; r < height; ++r) {
        const int64_t target =
            positions != nullptr ? positions[first + r].target : (first + r) * stride;
        body(hn::Load(ints, sums_[r] + column), column, target + column, access);
      }
    });
  }

  HWY_NOINLINE void write(int64_t first, int64_t height) const {
    // Copies, since a store of bytes might alias the members.
    void* const y = rows_.y;
    const auto real = [scales = epilogue_.scales, epilogue = epilogue_.real](
                          VInt sums, int64_t column, int64_t offset, auto access) HWY_ATTR {
      return with_epilogue(hn::Mul(hn::ConvertTo(tag, sums), access.load(scales + column)),
                           epilogue, column, offset, access);
    };
    if (epilogue_.result == IntegerEpilogue::Result::sums) {
      for_each_result(first, height, [&](VInt sums, int64_t, int64_t offset, auto access) HWY_ATTR {
        access.store(sums, ints, static_cast<int32_t*>(y) + offset);
      });
    } else if (epilogue_.result == IntegerEpilogue::Result::reals) {
      for_each_result(
          first, height, [&](VInt sums, int64_t column, int64_t offset, auto access) HWY_ATTR {
            access.store(real(sums, column, offset, access), static_cast<float*>(y) + offset);
          });
    } else {
      const auto [scale, zero_point, is_signed] = epilogue_.format;
      const Saturation saturated(all(static_cast<float>(zero_point)), is_signed);
      const V factor = all(1 / scale);
      for_each_result(first, height,
                      [&](VInt sums, int64_t column, int64_t offset, auto access) HWY_ATTR {
                        access.store(saturated(hn::Mul(real(sums, column, offset, access), factor)),
                                     bytes, static_cast<uint8_t*>(y) + offset);
                      });
    }
  }

  HWY_ALIGN int32_t sums_[tallest_tile][panel_width];
  HWY_ALIGN int32_t offsets_[panel_width] = {};
  const IntegerRows& rows_;
  const IntegerPanel& panel_;
  const IntegerEpilogue& epilogue_;
  uintptr_t ahead_ = 0;
  uintptr_t ahead_step_ = 0;
};

void multiply_integers(const IntegerRows& rows, const IntegerPanel& panel,
                       const IntegerEpilogue& epilogue) {
  IntegerMultiplication(rows, panel, epilogue).run();
}

void quantize(const float* x, const float* scales, const float* zero_points, bool is_signed,
              uint8_t* y, int64_t count) {
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    const Saturation saturated(access.load(zero_points + i), is_signed);
    access.store(saturated(hn::Div(access.load(x + i), access.load(scales + i))), bytes, y + i);
  });
}

void quantize_alike(const float* x, const ByteFormat& format, uint8_t* y, int64_t count) {
  const Saturation saturated(all(static_cast<float>(format.zero_point)), format.is_signed);
  for_each_vector(count, [=, scale = all(format.scale)](int64_t i, auto access) HWY_ATTR {
    access.store(saturated(hn::Div(access.load(x + i), scale)), bytes, y + i);
  });
}

void extend_range(const float* x, int64_t count, float& low, float& high) {
  V lowest = all(low);
  V highest = all(high);
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    const V value = access.load_or(lowest, x + i);
    lowest = hn::MinNumber(lowest, value);
    highest = hn::MaxNumber(highest, value);
  });
  low = hn::ReduceMin(tag, lowest);
  high = hn::ReduceMax(tag, highest);
}

void add_quantized(const uint8_t* a, const uint8_t* b, const ByteFormat* formats, uint8_t* y,
                   int64_t count) {
  const ByteFormat result = formats[2];
  const auto reader = [&](const uint8_t* from, const ByteFormat& format) HWY_ATTR {
    // With its top bit flipped, an int8 is a uint8 that is larger by 128.
    const int32_t shift = format.is_signed ? 128 : 0;
    return
        [from, flip = hn::Set(ints, shift), zero_point = hn::Set(ints, format.zero_point + shift),
         factor = all(format.scale / result.scale)](int64_t i, auto access) HWY_ATTR {
          const VInt value = hn::Xor(hn::PromoteTo(ints, access.load(bytes, from + i)), flip);
          return hn::Mul(hn::ConvertTo(tag, hn::Sub(value, zero_point)), factor);
        };
  };
  const auto left = reader(a, formats[0]);
  const auto right = reader(b, formats[1]);
  const Saturation saturated(all(static_cast<float>(result.zero_point)), result.is_signed);
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    access.store(saturated(hn::Add(left(i, access), right(i, access))), bytes, y + i);
  });
}

/// Returns how many it has looked up, which is none without VBMI.
HWY_INLINE int64_t look_up_by_halves([[maybe_unused]] const uint8_t* x,
                                     [[maybe_unused]] const uint8_t* table,
                                     [[maybe_unused]] uint8_t* y, [[maybe_unused]] int64_t count) {
  int64_t i = 0;
#if HWY_TARGET == HWY_AVX3
  if (!__builtin_cpu_supports("avx512vbmi")) return 0;
  constexpr hn::Full512<uint8_t> all_bytes;
  const auto in_half = [&](auto index, const uint8_t* half) HWY_ATTR {
    auto raw = index.raw;
    const auto low = hn::LoadU(all_bytes, half).raw;
    const auto high = hn::LoadU(all_bytes, half + 64).raw;
    asm("vpermi2b %2, %1, %0" : "+v"(raw) : "v"(low), "v"(high));
    return decltype(index){raw};
  };
  for (; i + 64 <= count; i += 64) {
    const auto index = hn::LoadU(all_bytes, x + i);
    hn::StoreU(hn::IfThenElse(hn::TestBit(index, hn::Set(all_bytes, 128)),
                              in_half(index, table + 128), in_half(index, table)),
               all_bytes, y + i);
  }
#endif
  return i;
}

void look_up(const uint8_t* x, const uint8_t* table, uint8_t* y, int64_t count) {
  // A shuffle reads 16 entries, and gives 0 for an index whose top bit is set.
  constexpr int parts = 16;
  constexpr hn::ScalableTag<uint8_t> all_bytes;
  constexpr auto step = static_cast<int64_t>(hn::MaxLanes(all_bytes));
  int64_t i = look_up_by_halves(x, table, y, count);
  // SSE2 has no shuffle of bytes.
  for (; HWY_TARGET != HWY_SSE2 && i + step <= count; i += step) {
    auto index = hn::LoadU(all_bytes, x + i);
    auto found = hn::Zero(all_bytes);
    unrolled<parts>([&](int part) HWY_ATTR {
      const auto own = hn::SaturatedAdd(index, hn::Set(all_bytes, 0x70));
#if !HWY_ARCH_X86
      const auto within = hn::And(own, hn::Set(all_bytes, 0x8F));
#else
      const auto within = own;  // x86 ignores the bits between the top one and the lowest four.
#endif
      found = hn::Or(found, hn::TableLookupBytesOr0(
                                hn::LoadDup128(all_bytes, table + (part * parts)), within));
      index = hn::Sub(index, hn::Set(all_bytes, parts));
    });
    hn::StoreU(found, all_bytes, y + i);
  }
  for (; i < count; ++i) y[i] = table[x[i]];
}

template <class Access>
HWY_INLINE VInt load_unsigned(const uint8_t* from, bool is_signed, Access access) {
  return hn::Xor(hn::PromoteTo(ints, access.load(bytes, from)), hn::Set(ints, is_signed ? 128 : 0));
}

void sum_byte_columns(const ByteMatrix& x, int32_t* sums, int32_t* squares) {
  for_each_vector(x.columns, [=](int64_t c, auto access) HWY_ATTR {
    VInt sum = hn::Zero(ints);
    VInt square = hn::Zero(ints);
    for (int64_t i = c; i < x.rows * x.columns; i += x.columns) {
      const VInt value = load_unsigned(x.data + i, x.is_signed, access);
      sum = hn::Add(sum, value);
      add_products<Dot::pairs>(value, value, square);
    }
    access.store(sum, ints, sums + c);
    access.store(square, ints, squares + c);
  });
}

void normalize_byte_columns(const ByteMatrix& x, const float* means, const float* factors,
                            const float* shifts, const ByteFormat& format, uint8_t* y) {
  const Saturation saturated(all(static_cast<float>(format.zero_point)), format.is_signed);
  for_each_vector(x.columns, [=](int64_t c, auto access) HWY_ATTR {
    // Copies, since a store of bytes might alias what is captured.
    const auto [data, rows, columns, is_signed] = x;
    const V mean = access.load(means + c);
    const V factor = access.load(factors + c);
    const V shift = access.load(shifts + c);
    for (int64_t i = c; i < rows * columns; i += columns) {
      const V value = hn::ConvertTo(tag, load_unsigned(data + i, is_signed, access));
      access.store(saturated(hn::MulAdd(hn::Sub(value, mean), factor, shift)), bytes, y + i);
    }
  });
}

}  // namespace
}  // namespace onnxrun::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxrun::simd {

HWY_EXPORT(inputs_per_word);
int64_t inputs_per_word() { return HWY_DYNAMIC_DISPATCH(inputs_per_word)(); }

HWY_EXPORT(multiply_integers);
void multiply_integers(const IntegerRows& rows, const IntegerPanel& panel,
                       const IntegerEpilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(rows, panel, epilogue);
}

HWY_EXPORT(quantize);
void quantize(const float* x, const float* scales, const float* zero_points, bool is_signed,
              uint8_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(quantize)(x, scales, zero_points, is_signed, y, count);
}

HWY_EXPORT(quantize_alike);
void quantize(const float* x, const ByteFormat& format, uint8_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(quantize_alike)(x, format, y, count);
}

HWY_EXPORT(extend_range);
void extend_range(const float* x, int64_t count, float& low, float& high) {
  HWY_DYNAMIC_DISPATCH(extend_range)(x, count, low, high);
}

HWY_EXPORT(add_quantized);
void add_quantized(const uint8_t* a, const uint8_t* b, const ByteFormat* formats, uint8_t* y,
                   int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_quantized)(a, b, formats, y, count);
}

HWY_EXPORT(look_up);
void look_up(const uint8_t* x, const uint8_t* table, uint8_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(look_up)(x, table, y, count);
}

HWY_EXPORT(sum_byte_columns);
void sum_byte_columns(const ByteMatrix& x, int32_t* sums, int32_t* squares) {
  HWY_DYNAMIC_DISPATCH(sum_byte_columns)(x, sums, squares);
}

HWY_EXPORT(normalize_byte_columns);
void normalize_byte_columns(const ByteMatrix& x, const float* means, const float* factors,
                            const float* shifts, const ByteFormat& format, uint8_t* y) {
  HWY_DYNAMIC_DISPATCH(normalize_byte_columns)(x, means, factors, shifts, format, y);
}

}  // namespace onnxrun::simd
#endif
