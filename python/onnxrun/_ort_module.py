"""Stands in for the package onnxruntime."""

import functools
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

import onnxrun
from onnxrun._ort_load import defaults
from onnxrun._ort_type_helper import TypeHelper

# Libraries compare this with the least version that they need.
_FOLLOWED_VERSION = "1.26.0"
_EXCEPTIONS = (
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
)
_EXTENSION = "onnxruntime_pybind11_state"
_MODULES = (
    "onnxruntime",
    "onnxruntime.capi",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
    f"onnxruntime.capi.{_EXTENSION}",
)


def replace_onnxruntime(*, backend: str | None = None, precision: str | None = None) -> None:
    """Make `import onnxruntime` give onnxrun from now on, whether or not the other is installed.

    Call it before importing the libraries that are to use onnxrun. It also holds in the workers
    that multiprocessing and joblib start afterwards.

    Args:
        backend: The backend of the sessions that have no config entry `onnxrun.backend`.
        precision: Likewise for `onnxrun.precision`.
    """
    if backend is not None:
        defaults["backend"] = backend
    if precision is not None:
        defaults["precision"] = precision
    if present := sys.modules.get("onnxruntime"):
        if getattr(present, "InferenceSession", None) is onnxrun.InferenceSession:
            return
        message = "onnxruntime is imported already, and the modules that did so go on using it"
        warnings.warn(message, stacklevel=2)
    extension = sys.modules.get(f"onnxruntime.capi.{_EXTENSION}")
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    installed = find_spec("onnxruntime")
    # A folder without an __init__.py is what an uninstalled package leaves behind.
    folders = (
        list(installed.submodule_search_locations or ()) if installed and installed.origin else []
    )

    names = {name: getattr(onnxrun, name) for name in onnxrun.__all__}
    names |= dict.fromkeys(_EXCEPTIONS, onnxrun.Error) | {"__version__": _FOLLOWED_VERSION}
    for name in _MODULES:
        _stand_in(name, names)
    if folders:
        # The installed tools are imported from where they are, and find onnxrun underneath.
        sys.modules["onnxruntime"].__path__.extend(folders)
        rounder = functools.partial(_weight_rounder, extension, folders[0])
        vars(sys.modules["onnxruntime.capi._pybind_state"])["__getattr__"] = rounder
    else:
        _stand_in("onnxruntime.transformers", {})
        _stand_in("onnxruntime.transformers.io_binding_helper", {"TypeHelper": TypeHelper})

    # These two import much of the standard library, which `import onnxrun` need not wait for.
    from onnxrun._ort_distribution import claim_distribution
    from onnxrun._ort_workers import reach_workers

    claim_distribution(_FOLLOWED_VERSION)
    reach_workers()


def _stand_in(name: str, contents: dict[str, Any]) -> None:
    sys.modules[name] = module = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(contents)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _weight_rounder(extension: ModuleType | None, folder: str, name: str) -> Any:
    """The 4-bit quantizers round weights in ONNX Runtime's C++. No more of that is let through."""
    if not name.startswith("quantize_"):
        raise AttributeError(f"onnxrun, which stands in for onnxruntime, has no {name!r}")
    return getattr(extension or _load_extension(folder), name)


@functools.cache
def _load_extension(folder: str) -> ModuleType | None:
    found = PathFinder.find_spec(_EXTENSION, [f"{folder}/capi"])
    # Under its own name it would push the stand-in out of sys.modules.
    spec = found and spec_from_file_location(f"onnxrun._installed.{_EXTENSION}", found.origin)
    if spec is None or spec.loader is None:
        return None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
