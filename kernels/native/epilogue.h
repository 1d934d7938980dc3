// A node's bias and post-ops, applied while its result is in the registers or at least in the
// cache.
#pragma once

#include <optional>

#include "kernels/core/kernel.h"
#include "kernels/simd/product.h"

namespace onnxrun {

class Epilogue {
 public:
  /// Leaves the result as it is.
  Epilogue() = default;
  /// Adds a bias, and no more.
  Epilogue(Routine& routine, const std::optional<Operand>& bias);
  /// Applies the node's own post-ops, or else those given. `layout` is that of the result.
  Epilogue(const BindContext& node, Routine& routine, const std::optional<Operand>& bias,
           const Layout& layout, std::optional<std::span<const PostOp>> given = {});

  /// The part that inner loops apply, for results that begin at `column`, and `offset` elements
  /// into the whole.
  simd::Epilogue in_registers(const Call& call, int64_t column = 0, int64_t offset = 0) const;

  /// Applies the rest, to `rows` runs of `count` elements, `stride` apart from `offset` on.
  void in_cache(const Call& call, float* y, int64_t offset, int64_t count, int64_t rows = 1,
                int64_t stride = 0) const;

  /// Both parts, for a run of results that an inner loop has left as they are.
  void apply_all(const Call& call, float* y, int64_t column, int64_t offset, int64_t count) const;

 private:
  struct Pass {
    Unary function;
    std::optional<Place> residual;
  };

  std::optional<Place> bias_;
  std::optional<Place> residual_;
  float low_ = -INFINITY;
  float high_ = INFINITY;
  std::vector<Pass> passes_;
};

}  // namespace onnxrun
