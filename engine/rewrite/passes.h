// The passes that rewrite a model. Each needs proof from facts that hold in every run. Each keeps
// the id of every tensor that survives it, so that errors can be told in terms of the original
// graph.
#pragma once

#include "graph/ir/ir.h"
#include "kernels/core/options.h"

namespace onnxrun {

class Editor;

/// Removes the nodes that no output depends on.
void prune(Model& model);

/// Runs the passes below, in the order of the table in passes.cpp. Returns a note for each fusion
/// that nearly matched.
std::vector<std::string> optimize(Model& model, const KernelOptions& options);

/// Has runs of float16 or bfloat16 nodes compute in float32, so that the other passes apply.
void widen_halves(Model& model);

/// Folds constants, inlines the branch of an If whose condition is known, and drops no-ops.
/// It may leave quantized weights as they are.
void fold(Model& model, bool keeps_quantized = false);

/// Turns each Slice by a loop's index into an onnxrun.MovingSlice.
void free_slices(Model& model);

// Each of these is in the file of its name, which says what it fuses.
void fuse_quantized(Editor& editor);
void fuse_lookups(Editor& editor);
void fuse_group_normalizations(Editor& editor);
void fuse_normalizations(Editor& editor);
void fuse_activations(Editor& editor);
void fuse_masked_attention(Editor& editor);
void fuse_attention(Editor& editor);
void fuse_operands(Editor& editor);
void fuse_epilogues(Editor& editor);
void fuse_expansions(Editor& editor);
void fuse_gathers(Editor& editor);
void fuse_block_convolutions(Editor& editor);

}  // namespace onnxrun
