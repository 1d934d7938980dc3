// The caller's own memory for the results of a run.
#pragma once

#include <onnxrun/session.h>

#include <string>
#include <vector>

namespace onnxrun {

/// Throws unless each buffer is for one of the `results`, can be written, and lies apart from the
/// feeds and the other buffers.
void check_buffers(const Outputs& buffers, const std::vector<std::string>& results,
                   const Feeds& feeds);

/// Throws unless the buffer has the type and the shape of its result.
void require_fit(const std::string& name, const Tensor& buffer, DType type, const Shape& shape);

/// Copies the results that no kernel has written in place, and makes each share its buffer.
void fill_buffers(const Outputs& buffers, Outputs& results);

}  // namespace onnxrun
