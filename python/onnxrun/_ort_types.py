"""Element types, as ONNX Runtime's interface names and numbers them."""

import contextlib
from typing import Any

import numpy as np

from onnxrun._arrays import _ONNX_NAMES, dtype_named
from onnxrun._error import Error

# In the order of their numbers in ONNX.
_NAMES = (
    *("undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string"),
    *("bool", "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4"),
    *("float4e2m1", "float8e8m0", "uint2", "int2", "float6e2m3", "float6e3m2"),
)
_SPELLINGS = {"float32": "float", "float64": "double"}
# ONNX Runtime packs several of these into a byte, and NumPy gives each its own.
_PACKED = ("uint4", "int4", "float4e2m1", "uint2", "int2", "float6e2m3", "float6e3m2")


def tensor_type(name: str) -> str:
    return f"tensor({_SPELLINGS.get(name, name)})"


def name_of(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSTU" else _ONNX_NAMES.get(dtype.name, dtype.name)


def number_of(name: str) -> int:
    return _NAMES.index(name)


def memory_type(element_type: Any) -> np.dtype[Any]:
    """The type of a block of memory, from NumPy's type or ONNX's number."""
    name = None
    if isinstance(element_type, int | np.integer):
        name = _NAMES[element_type] if 0 <= element_type < len(_NAMES) else None
    elif element_type is not None:
        with contextlib.suppress(TypeError, ValueError):
            name = name_of(np.dtype(element_type)) if np.dtype(element_type).isnative else None
    if name not in _NAMES[1:] or name == "string":
        raise Error(f"{element_type!r} is not a type of numbers, in NumPy's terms or in ONNX's")
    if name in _PACKED:
        raise Error(f"an OrtValue or a binding cannot hold packed {name}", "unsupported")
    return dtype_named(name)


def name_in(ort_type: str) -> str:
    for name in _NAMES[1:]:
        if tensor_type(name) == ort_type:
            return name
    raise ValueError(f"{ort_type!r} is not the type of a tensor")
