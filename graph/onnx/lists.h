// Operators of ai.onnx.ml keep a list under one of several names, by its type.
#pragma once

#include <optional>

#include "graph/operators/attributes.h"

namespace onnxrun {

/// The first of these attributes that is given and not empty, as a tensor of one axis.
std::optional<Tensor> find_list(const Attributes& given,
                                std::initializer_list<std::string_view> names);
/// Throws a Fault if there is none.
Tensor required_list(const Attributes& given, std::initializer_list<std::string_view> names);
/// Likewise as numbers. It is empty if there is none.
std::vector<double> numbers_in(const Attributes& given,
                               std::initializer_list<std::string_view> names);

/// Throws a Fault unless the list `name` has so many entries.
void require_length(std::string_view name, size_t length, size_t wanted);

}  // namespace onnxrun
