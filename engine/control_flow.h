// If and Loop. `inputs` holds a tensor for each of the step's inputs; an omitted one has no type.
#pragma once

#include <span>
#include <vector>

#include "engine/context.h"

namespace onnxrun {

std::vector<Tensor> run_if(const Step& step, std::span<Context> branches,
                           std::span<const Tensor> inputs);

std::vector<Tensor> run_loop(const Step& step, std::span<Context> bodies,
                             std::span<const Tensor> inputs);

}  // namespace onnxrun
