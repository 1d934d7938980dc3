// A node's bias and epilogue, applied while the result is in registers or at least in the cache.
#pragma once

#include <optional>
#include <vector>

#include "kernels/core/kernel.h"
#include "kernels/simd/functions.h"
#include "kernels/simd/product.h"

namespace onnxrun {

class Epilogue {
 public:
  /// Leaves the result as it is.
  Epilogue() = default;
  /// `layout` is that of the result.
  Epilogue(const BindContext& node, Routine& routine, const std::optional<Operand>& bias,
           const Layout& layout);
  /// Adds a bias, and no more.
  Epilogue(Routine& routine, const std::optional<Operand>& bias);

  Epilogue(Routine& routine, const Expansion& expansion);

  /// For results that begin at `column`, and `offset` elements into the whole.
  simd::Epilogue in_registers(const Call& call, int64_t column = 0, int64_t offset = 0) const;

  bool has_post_ops() const { return !later_.empty(); }
  /// Does the rest, on `rows` runs of `count` elements, `stride` apart from `offset` on.
  void apply_post_ops(const Call& call, float* y, int64_t offset, int64_t count, int64_t rows = 1,
                      int64_t stride = 0) const;

 private:
  struct Step {
    std::optional<Place> addend;
    Unary function;
  };

  /// Takes as many of the first steps as fit a `simd::Epilogue`.
  void move_into_registers();

  std::optional<Place> bias_;
  std::optional<Place> residual_;
  float low_ = -INFINITY;
  float high_ = INFINITY;
  std::vector<Step> later_;
};

}  // namespace onnxrun
