"""Stands in for the package onnxruntime."""

import sys
import warnings
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

import onnxrun

# Libraries compare this with the least version that they need.
_FOLLOWED_VERSION = "1.26.0"
_EXCEPTIONS = (
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
)
_MODULES = (
    "onnxruntime",
    "onnxruntime.capi",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
    "onnxruntime.capi.onnxruntime_pybind11_state",
)


def replace_onnxruntime() -> None:
    """Make `import onnxruntime` give onnxrun from now on, whether or not the other is installed.

    Call it before importing the libraries that are to use onnxrun.
    """
    if present := sys.modules.get("onnxruntime"):
        if getattr(present, "InferenceSession", None) is onnxrun.InferenceSession:
            return
        message = "onnxruntime is imported already, and the modules that did so go on using it"
        warnings.warn(message, stacklevel=2)
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    for name in _MODULES:
        sys.modules[name] = _stand_in(name)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])


def _stand_in(name: str) -> ModuleType:
    module = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update({name: getattr(onnxrun, name) for name in onnxrun.__all__})
    vars(module).update(dict.fromkeys(_EXCEPTIONS, onnxrun.Error), __version__=_FOLLOWED_VERSION)
    return module
