#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> signal_schemas() {
  const AttributeList window = {type("output_datatype", DType::float32), flag("periodic", true)};
  return {
      {"BlackmanWindow", "$size", window},
      {"DFT",
       "input $dft_length? $axis?",
       {integer("axis", 1).before(20), implied("axis", int64_t{-2}).since(20), flag("inverse"),
        flag("onesided")}},
      {"HammingWindow", "$size",
       with(window, {real("alpha", 0.54F).since(29), real("beta", 0.46F).since(29),
                     implied("cancels_first_sidelobe").before(29)})},
      {"HannWindow", "$size", window},
      {"MelWeightMatrix",
       "$num_mel_bins $dft_length sample_rate lower_edge upper_edge",
       {type("output_datatype", DType::float32)}},
      {"STFT", "signal $frame_step window? $frame_length?", {flag("onesided", true)}},
  };
}

}  // namespace onnxrun::schemas
