#pragma once

#include "shape/repair/evidence.h"

namespace onnxrun {

/// The model, with each table that it builds from constants as a constant of the same name. Tracing
/// spreads a grid's sizes over more lists than a search can change together, but the finished grid
/// takes one edit. Nothing if there is no such table.
std::optional<Model> with_folded_tables(const Model& outline, const Loader& load);

}  // namespace onnxrun
