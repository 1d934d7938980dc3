// The standard operators that are compound, those that it has retired, and the choice among all.
#include "graph/onnx/compound.h"

#include <algorithm>
#include <array>

#include "graph/core/fault.h"
#include "graph/core/text.h"

namespace onnxrun {
namespace {

void gated(Parts& parts) {
  const std::string_view gate = parts.whole().op == "GeGLU" ? "Gelu" : "Swish";
  const ValueId opened = parts.add(gate, {parts.input(0)}, parts.given().all());
  parts.give(0, parts.add("Mul", {opened, parts.shaped_like(parts.input(1), parts.input(0))}));
}

/// From opset 29 on, A may have any rank. Rewrites and kernels count on a Gemm's two axes.
void batched_gemm(Parts& parts) {
  const Attributes& given = parts.given();
  const Shape order = given.flag("transB") ? Shape{1, 0} : Shape{0, 1};
  const ValueId b = parts.add("Transpose", {parts.input(1)}, {{"perm", order}});
  const bool is_plain = !given.flag("transA") && given.real("alpha") == 1;
  ValueId y = is_plain ? parts.add("MatMul", {parts.input(0), b})
                       : parts.add("com.microsoft.FusedMatMul", {parts.input(0), b},
                                   parts.given({"alpha", "transA"}));
  if (const float beta = given.real("beta"); parts.has(2) && beta != 0) {
    const ValueId c = parts.input(2);
    const ValueId term = beta == 1 ? c : parts.add("Mul", {c, parts.number(beta, c)});
    y = parts.shaped_like(parts.add("Add", {y, term}), y);
  }
  parts.give(0, y);
}

void affine(Parts& parts) {
  const ValueId x = parts.input(0);
  const ValueId scaled = parts.add("Mul", {x, parts.number(parts.given().real("alpha"), x)});
  parts.give(0, parts.add("Add", {scaled, parts.number(parts.given().real("beta"), x)}));
}

void image_scaler(Parts& parts) {
  ValueId y = parts.input(0);
  y = parts.add("Mul", {y, parts.number(parts.given().real("scale"), y)});
  if (const auto* bias = parts.given().find<std::vector<float>>("bias")) {
    const ValueId shift = parts.constant(Tensor::of({std::ssize(*bias), 1, 1}, *bias));
    y = parts.add("Add", {y, parts.add("CastLike", {shift, y})});
  }
  parts.give(0, y);
}

/// The border is left, top, right and bottom. `scale` is no factor, but a height and a width.
void crop(Parts& parts) {
  const Shape& border = parts.given().required<Shape>("border");
  const auto* size = parts.given().find<Shape>("scale");
  if (border.size() != 4 || std::ranges::min(border) < 0 ||
      (size != nullptr && (size->size() != 2 || std::ranges::min(*size) < 0)))
    throw Fault::malformed("needs a border of four sizes, and a scale of two or none");
  const int64_t far = size != nullptr ? 0 : -1;
  const ValueId pads =
      parts.integers({0, 0, -border[1], -border[0], 0, 0, far * border[3], far * border[2]});
  ValueId y = parts.add("Pad", {parts.input(0), pads});
  // Unlike a Slice, a Gather refuses an image that is too small.
  for (int64_t i = 0; size != nullptr && i < 2; ++i) {
    const ValueId kept =
        parts.add("Range", {parts.integer(0), parts.integer((*size)[i]), parts.integer(1)});
    y = parts.add("Gather", {y, kept}, {{"axis", 2 + i}});
  }
  parts.give(0, y);
}

constexpr auto standard_compounds = std::to_array<Compound>({
    {"Affine", affine},
    {"Crop", crop},
    {"GeGLU", gated},
    {"Gemm", batched_gemm},
    {"ImageScaler", image_scaler},
    {"SwiGLU", gated},
});

}  // namespace

/// The squares are multiplied out, for the speed of a product. Float32 would lose the digits.
ValueId squared_distances(Parts& parts, ValueId a, ValueId b) {
  a = parts.cast(a, DType::float64);
  b = parts.cast(b, DType::float64);
  const auto squares = [&](ValueId x, int64_t keeps_axis) {
    return parts.add("ReduceSumSquare", {x, parts.integers({1})}, {{"keepdims", keeps_axis}});
  };
  const ValueId rest =
      parts.add("Gemm", {a, b, squares(b, 0)}, {{"alpha", -2.0F}, {"transB", int64_t{1}}});
  return parts.add("Abs", {parts.add("Add", {rest, squares(a, 1)})});
}

void lower_compound(Parts parts) {
  check_inputs(parts.whole());
  for (const std::span<const Compound> table : {std::span<const Compound>(standard_compounds),
                                                classical_compounds(), contrib_compounds()}) {
    const auto found = std::ranges::find(table, parts.whole().schema->name, &Compound::op);
    if (found != table.end()) found->lower(parts);
  }
  parts.refuse_other_outputs();
}

}  // namespace onnxrun
