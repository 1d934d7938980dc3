// If, Loop, Scan and SequenceMap.
#pragma once

#include <span>
#include <vector>

#include "engine/run/context.h"

namespace onnxrun {

/// `inputs` holds a tensor for each of the step's inputs; an omitted one has no type. They may be
/// taken away.
std::vector<Tensor> run_subgraphs(const Step& step, std::span<Context> contexts,
                                  std::span<Tensor> inputs, const Supervisor& supervisor,
                                  Profile* profile);

}  // namespace onnxrun
