"""The one class of ONNX Runtime's tools that Optimum needs in order to run a model."""

import importlib
from typing import Any

import numpy as np

from onnxrun._arrays import _ONNX_NAMES, dtype_named
from onnxrun._ort_session import InferenceSession, NodeArg
from onnxrun._ort_types import name_in, name_of, number_of, tensor_type


def _types_in(session: InferenceSession) -> dict[str, str]:
    return {arg.name: arg.type for arg in session.get_inputs() + session.get_outputs()}


def _type_among(args: list[NodeArg], name: str) -> str:
    types = {arg.name: arg.type for arg in args}
    if name not in types:
        raise ValueError(f"{name!r} is not among {list(types)}")
    return types[name]


class TypeHelper:
    """Converts between the types of ONNX Runtime, ONNX, NumPy and PyTorch."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return number_of(name_in(ort_type))

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        name = name_in(ort_type)
        if name == "string":
            raise ValueError("strings have no type of a fixed size")
        return bool if name == "bool" else dtype_named(name).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        name = name_in(ort_type)
        spelling = {ours: theirs for theirs, ours in _ONNX_NAMES.items()}.get(name, name)
        if (found := getattr(importlib.import_module("torch"), spelling, None)) is None:
            raise ValueError(f"PyTorch has no type for {ort_type}")
        return found

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return TypeHelper.ort_type_to_torch_type(tensor_type(name_of(np.dtype(numpy_type))))

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        name = str(torch_type).removeprefix("torch.")
        return TypeHelper.ort_type_to_numpy_type(tensor_type(_ONNX_NAMES.get(name, name)))

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {x: TypeHelper.ort_type_to_onnx_type(t) for x, t in _types_in(ort_session).items()}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {x: TypeHelper.ort_type_to_numpy_type(t) for x, t in _types_in(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {x: TypeHelper.ort_type_to_torch_type(t) for x, t in _types_in(ort_session).items()}
