"""A lightweight ONNX inference engine for CPUs."""

from onnxrun._core import version as _version
from onnxrun._error import Error
from onnxrun._session import Session, TensorInfo

__all__ = ["Error", "Session", "TensorInfo"]
__version__ = _version()
