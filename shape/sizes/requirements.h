// Requirements on the sizes of inputs, brought into a form that people can read.
#pragma once

#include <onnxrun/shapes.h>

#include <string>
#include <vector>

#include "shape/facts/node_view.h"

namespace onnxrun {

/// The same, without what its two sides share, and with a number on the right where that may be.
Requirement cancelled(Requirement requirement);

bool holds(const Requirement& requirement, const Sizes& sizes);

/// Oldest first.
Dims symbols_of(const Requirement& requirement);

/// Requirements that together say the same, each about as few symbols as can be: that an image
/// divides into 2 by 2 patches becomes one about its height and one about its width.
std::vector<Requirement> simplified(const Requirement& requirement);

/// Whether it ties something that grows with the inputs to a number.
bool is_freezing(const Requirement& requirement);

/// Likewise, but not to 0. That is only a limit: n - min(n, 512) is 0 for all n up to 512.
bool ties_to_size(const Requirement& requirement);

/// Whether no sizes meet it, for plain reasons: an even number, say, is never an odd one.
bool is_unsolvable(const Requirement& requirement);

/// "h*w must be 49", with the two sides under the given names.
std::string in_words(const Requirement& requirement,
                     const std::function<std::string(const Dim&)>& name);

/// Orders them arbitrarily, for sets.
struct RequirementOrder {
  bool operator()(const Requirement& x, const Requirement& y) const;
};

}  // namespace onnxrun
