"""A lightweight ONNX inference engine for CPUs."""

from onnxrun._compare import Comparison, Difference, compare
from onnxrun._core import version as _version
from onnxrun._error import Error
from onnxrun._ort_binding import IOBinding
from onnxrun._ort_module import replace_onnxruntime
from onnxrun._ort_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from onnxrun._ort_session import InferenceSession, ModelMetadata, NodeArg
from onnxrun._ort_value import OrtDevice, OrtValue
from onnxrun._profile import NodeProfile, Profile
from onnxrun._session import Metadata, Session, TensorInfo
from onnxrun._shapes import Change, Checkup, Problem, Repairs, Shapes, check, repair, shapes
from onnxrun._stream import Stream

__all__ = [
    "Change",
    "Checkup",
    "Comparison",
    "Difference",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Metadata",
    "ModelMetadata",
    "NodeArg",
    "NodeProfile",
    "OrtDevice",
    "OrtValue",
    "Problem",
    "Profile",
    "Repairs",
    "RunOptions",
    "Session",
    "SessionOptions",
    "Shapes",
    "Stream",
    "TensorInfo",
    "check",
    "compare",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "repair",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "shapes",
]
__version__ = _version()
