#pragma once

#include <onnx/onnx_pb.h>
#include <onnxrun/tensor.h>

#include "graph/onnx/external_data.h"

namespace onnxrun {

/// Takes the data out of `proto`, wherever it is kept. Errors lack their subject.
Tensor take_tensor(onnx::TensorProto& proto, ExternalData& external);

/// A tensor whose `raw_data` is a part of `bytes`.
Tensor borrow_tensor(const onnx::TensorProto& proto, const SharedBytes& bytes,
                     std::string_view raw_data);

/// The dense form of a sparse tensor.
Tensor take_tensor(onnx::SparseTensorProto& proto, ExternalData& external);

/// These leave `proto` as it is, and a large tensor borrows its data from there, or has none.
Tensor outline_tensor(const onnx::TensorProto& proto, ExternalData& external);
Tensor outline_tensor(const onnx::SparseTensorProto& proto, ExternalData& external);

size_t dense_bytes(const onnx::SparseTensorProto& proto);

}  // namespace onnxrun
