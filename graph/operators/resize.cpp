#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> resize_schemas() {
  using enum Trait;
  const AttributeSchema mode = choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  const auto old_coordinates = [](int64_t end) -> AttributeList {
    return {implied("coordinate_transformation_mode", "asymmetric").before(end),
            implied("nearest_mode", "floor_unless_shrinking").before(end)};
  };
  const AttributeList resize = with(
      old_coordinates(11),
      {flag("antialias").since(18), plain("axes").since(18),
       choice("coordinate_transformation_mode",
              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})
           .since(11),
       real("cubic_coeff_a", -0.75F).since(11), flag("exclude_outside").since(11),
       real("extrapolation_value", 0).since(11),
       choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}).since(18), mode,
       choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})
           .since(11)});
  return {
      since(10, {"Resize", "X $scales", resize, moves}),
      since(11, {"Resize", "X $roi? $scales? $sizes?", resize, moves}),
      {"Upsample", "X $scales?",
       with(old_coordinates(INT64_MAX),
            {implied("cubic_coeff_a", -0.75F), plain("height_scale").before(7), mode,
             plain("scales").since(7).before(9), plain("width_scale").before(7)}),
       moves},
  };
}

}  // namespace onnxrun::schemas
