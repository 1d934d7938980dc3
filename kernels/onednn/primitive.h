// What every oneDNN kernel shares: descriptors, scratchpads and execution.
#pragma once

#include <dnnl.hpp>

#include "kernels/core/contexts.h"
#include "shape/rules/parameters.h"

namespace onnxrun::onednn {

using Descriptor = dnnl::memory::desc;

const dnnl::engine& cpu_engine();

/// An operand of float32, int32 or bytes, with its strides.
Descriptor descriptor(const Operand& operand);

struct Argument {
  int role;  ///< A DNNL_ARG_* value.
  Descriptor descriptor;
  Place place;
};

inline Argument argument(int role, const Operand& operand) {
  return {role, descriptor(operand), operand.place};
}

/// What every primitive needs to be safe and exact.
dnnl::primitive_attr base_attributes();

/// False if oneDNN refused, or fell back on reference code, which is some 200 times slower.
bool is_fast(const dnnl::primitive_desc_base& primitive);

/// Whether oneDNN's code, which has offsets of 32 bits, can take the window's steps.
bool has_modest_steps(const Window& window);

/// The threads worth using for so many operations. A primitive must be made and run with the same.
int threads_for(double flops);

/// Runs with the thread count that is current now.
void add_primitive(Routine& routine, const dnnl::primitive_desc_base& primitive,
                   std::vector<Argument> arguments);

}  // namespace onnxrun::onednn
