// Vector loops over plain float32 arrays, dispatched at run time to the widest unit of the CPU.
// None starts a thread, and each result may take the place of an argument.
#pragma once

#include <cstdint>

#include "kernels/simd/functions.h"

namespace onnxrun::simd {

constexpr bool has_vector_form(Unary::Kind kind) { return kind <= Unary::Kind::sin; }
constexpr bool has_vector_form(Binary function) { return function <= Binary::prelu; }

/// On `rows` runs of `count` elements, `stride` apart.
void unary(const Unary& function, const float* x, float* y, int64_t count, int64_t rows = 1,
           int64_t stride = 0);
/// Only some functions have a vector form for float64. It returns whether this one has.
bool try_unary(const Unary& function, const double* x, double* y, int64_t count);
/// `a` and `y` have `rows` runs of `count` elements, and `b` has one for all.
void binary(Binary function, const float* a, const float* b, float* y, int64_t count,
            int64_t rows = 1);

/// to[c][r] = from[r][c], for any elements of four bytes. `from` need not be aligned. No overlap.
void transpose(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
               int64_t columns);

/// Likewise for elements of `width` bytes. It returns false unless that is 1 or 4, and one of the
/// two matrices is dense with rows of 2 to 4, as the pixels of an image are.
bool try_interleaving(int64_t width, const void* from, int64_t from_stride, void* to,
                      int64_t to_stride, int64_t rows, int64_t columns);

/// `function` is add, minimum or maximum, and there is at least one element.
float fold(Binary function, const float* x, int64_t count);
/// y[c] is the fold of x[r * stride + c] over the rows.
void fold_columns(Binary function, const float* x, int64_t rows, int64_t stride, float* y,
                  int64_t columns);

void softmax(const float* x, float* y, int64_t count);
void log_softmax(const float* x, float* y, int64_t count);
/// Of each column of a matrix whose rows lie `stride` apart.
void softmax_columns(const float* x, float* y, int64_t rows, int64_t stride, int64_t columns,
                     bool takes_log);

struct Moments {
  float mean;
  float variance;
};

Moments moments(const float* x, int64_t count);
float mean_square(const float* x, int64_t count);

/// y[i] = (x[i] - mean) * factor * scale[i] + shift[i]
void normalize(const float* x, float mean, float factor, const float* scale, const float* shift,
               float* y, int64_t count);

/// Tells the CPU that this thread is spinning.
void pause();

}  // namespace onnxrun::simd
