// Slips of exporters that onnxrun corrects as it loads a model. Unlike an optimisation, a
// correction changes what the nodes say. So `check` reports it, and `repair` writes it into the
// file.
#pragma once

#include "graph/ir/wiring.h"
#include "shape/infer/inference.h"

namespace onnxrun {

/// PyTorch exports the angle of x + iy as atan(y / x), plus or minus pi where x is negative. It
/// asks whether y > 0, and so gives -pi for y = 0, where PyTorch itself gives pi. The first bin of
/// a real signal's spectrum is such a number. Runtimes whose transforms leave rounding errors there
/// hide the slip; after an exact transform it turns the speech of a vocoder into noise.
struct PhaseSlip {
  /// The Greater that should be a GreaterOrEqual, and the Where that alone reads it.
  const Node* test;
  const Node* choice;
};

std::vector<PhaseSlip> find_phase_slips(const Model& model, const Graph& graph,
                                        const Inference& facts);

}  // namespace onnxrun
