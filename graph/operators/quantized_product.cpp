#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> quantized_product_schemas() {
  using enum Trait;
  return {
      {"ConvInteger", "x w x_zero_point? w_zero_point?", with_filters()},
      {"MatMulInteger", "A B a_zero_point? b_zero_point?"},
      {"QLinearConv", "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?",
       with_filters()},
      {"QLinearMatMul", "a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point"},
      {"com.microsoft.MatMulIntegerToFloat",
       "A B a_scale b_scale a_zero_point? b_zero_point? bias?",
       {},
       takes_activations | takes_residuals},
      {"onnxrun.QuantizedConv",
       "x w x_scale w_scale x_zero_point? w_zero_point? B? y_scale? y_zero_point?", with_filters(),
       takes_activations | takes_residuals},
  };
}

}  // namespace onnxrun::schemas
