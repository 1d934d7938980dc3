// The kinds of breach that one node can have. To add one, write a Mender and list it in
// conform.cpp.
#pragma once

#include "shape/conform/mending.h"

namespace onnxrun {

// foreign.cpp
void spell_foreign_operator(Mending& mending);

// forms.cpp
/// Brings the node into the form that its operator has at its opset.
void update_form(Mending& mending);
/// Makes an Upsample, or a Resize with only scales, a Resize of opset 11 with the old coordinates.
/// Returns false if it may round as that cannot.
bool update_resize(Mending& mending);

// controls.cpp
void cast_control_inputs(Mending& mending);

// types.cpp
void unify_types(Mending& mending);
void cast_unfit_data(Mending& mending);

// pytorch.cpp
void keep_size_in_expand(Mending& mending);
void spare_wide_axes_in_squeeze(Mending& mending);
void give_gemm_a_matrix(Mending& mending);

}  // namespace onnxrun
