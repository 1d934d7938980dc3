// oneDNN keeps the code of its latest primitives for the whole process, and bounds only their
// number. This bounds their bytes.
#pragma once

#include <dnnl.hpp>

namespace onnxrun::onednn {

/// All primitives are made here.
dnnl::primitive compile(const dnnl::primitive_desc_base& description);

}  // namespace onnxrun::onednn
