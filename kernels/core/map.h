// The one loop behind every elementwise operator and every strided copy. It cuts the work into
// chunks that fit the first-level cache, and presents each as plain arrays: in place where the
// memory already is one, and through a buffer where it is strided, broadcast or of another type.
#pragma once

#include <functional>
#include <vector>

#include "kernels/core/routine.h"

namespace onnxrun {

/// An operand, and the type in which a ChunkFunction wants to see it.
struct MapOperand {
  Operand operand;
  DType seen_as;
};

/// `output` may be one of the inputs.
using ChunkFunction = std::function<void(const void* const* inputs, void* output, int64_t count)>;

/// At most three inputs, which are broadcast to the output.
void add_map(Routine& routine, std::string_view implementation,
             const std::vector<MapOperand>& inputs, const MapOperand& output,
             ChunkFunction function);

/// The two have one shape. It does nothing where they are the same memory, as in a cache that
/// grows.
void add_strided_copy(Routine& routine, Operand from, Operand to);

/// The one of float32, float64, int64 and uint64 in which `type` is computed. Throws a Fault for
/// a type without arithmetic.
DType compute_type(DType type);

/// Calls `function` with a zero of `compute_type(type)`.
template <class Function>
void visit_compute_type(DType type, const Function& function) {
  switch (compute_type(type)) {
    case DType::float32: return function(float{});
    case DType::float64: return function(double{});
    case DType::uint64: return function(uint64_t{});
    default: return function(int64_t{});
  }
}

/// Calls `function` with a zero of float or double, whichever computes a floating-point type.
template <class Function>
void visit_real_type(DType type, const Function& function) {
  return compute_type(type) == DType::float32 ? function(float{}) : function(double{});
}

}  // namespace onnxrun
