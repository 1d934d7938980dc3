"""A lightweight ONNX inference engine for CPUs."""

from onnxrun._core import version as _version
from onnxrun._error import Error
from onnxrun._session import Session, TensorInfo
from onnxrun._shapes import Change, Checkup, Problem, Repairs, Shapes, check, repair, shapes
from onnxrun._stream import Stream

__all__ = [
    "Change",
    "Checkup",
    "Error",
    "Problem",
    "Repairs",
    "Session",
    "Shapes",
    "Stream",
    "TensorInfo",
    "check",
    "repair",
    "shapes",
]
__version__ = _version()
