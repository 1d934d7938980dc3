"""Models of one node of ai.onnx.ml."""

import numpy as np
import onnx
from onnx import helper


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declared(name, kind):
    """`kind` is a type, a type and a shape, or for a map a dict from a type to a type."""
    if isinstance(kind, dict):
        ((keys, values),) = kind.items()
        content = helper.make_tensor_type_proto(code_of(values), [])
        return helper.make_value_info(name, helper.make_map_type_proto(code_of(keys), content))
    dtype, shape = kind if isinstance(kind, tuple) else (kind, None)
    return helper.make_tensor_value_info(name, code_of(dtype), shape)


def ml_model(op, inputs, outputs=("y",), version=3, **attributes):
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[name] = onnx.numpy_helper.from_array(value, name)
    node = helper.make_node(op, inputs, outputs, "culprit", domain="ai.onnx.ml", **attributes)
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph([node], "g", [declared(*each) for each in inputs.items()], results)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)
