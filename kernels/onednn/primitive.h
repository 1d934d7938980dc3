// What every oneDNN kernel shares: descriptors, post-ops, scratchpads and execution.
#pragma once

#include <dnnl.hpp>
#include <functional>
#include <vector>

#include "kernels/core/kernel.h"

namespace onnxrun {

const dnnl::engine& cpu_engine();

/// A float32 operand, with its strides.
dnnl::memory::desc descriptor(const Operand& operand);

/// Leaves the format of float32 weights to oneDNN.
dnnl::memory::desc any_format(const Shape& shape);

struct Argument {
  int role;  ///< A DNNL_ARG_* value.
  dnnl::memory::desc descriptor;
  Place place;
};

/// With the default scratchpad, a primitive crashes on any thread but the one that made it.
dnnl::primitive_attr base_attributes();

/// False if oneDNN refused, or fell back on reference code, which is some 200 times slower.
bool is_fast(const dnnl::primitive_desc_base& primitive);

/// The threads worth using for so many operations. A primitive must be made and run with the same.
int threads_for(double flops);

/// Runs with the thread count that is current now.
void add_primitive(Routine& routine, const dnnl::primitive_desc_base& primitive,
                   std::vector<Argument> arguments);

/// A node's epilogue as post-ops on `y`.
class PostOps {
 public:
  /// `view` presents a dense operand of the result's shape as the primitive sees the result.
  PostOps(const BindContext& node, Routine& routine, const Layout& layout,
          const std::function<Operand(const Operand&)>& view);

  dnnl::primitive_attr attributes() const;
  const std::vector<Argument>& arguments() const { return arguments_; }

 private:
  dnnl::post_ops steps_;
  std::vector<Argument> arguments_;
};

}  // namespace onnxrun
