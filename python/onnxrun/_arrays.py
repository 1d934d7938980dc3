"""The slow paths of the extension module, for arrays that it cannot use as they are."""

import importlib
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnxrun._error import Error

_NUMPY_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefdFD"}
# Where the package ml_dtypes, which gives NumPy the narrow types, spells them its own way.
_ONNX_NAMES = {
    "float8_e4m3fn": "float8e4m3fn",
    "float8_e4m3fnuz": "float8e4m3fnuz",
    "float8_e5m2": "float8e5m2",
    "float8_e5m2fnuz": "float8e5m2fnuz",
    "float8_e8m0fnu": "float8e8m0",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
}


def as_dict(feeds: object) -> dict[str, ArrayLike]:
    if not isinstance(feeds, Mapping):
        raise Error(f"the feeds must map input names to arrays, but are a {type(feeds).__name__}")
    return dict(feeds)


def as_buffers(out: object) -> dict[str, NDArray[Any]]:
    """Views of the caller's arrays that the engine can write to as they are."""
    if not isinstance(out, Mapping) or not all(isinstance(name, str) for name in out):
        raise Error("out must map the names of outputs to arrays")
    return {name: _as_buffer(name, value) for name, value in out.items()}


def _as_buffer(name: str, value: Any) -> NDArray[Any]:
    def refusal(complaint: str) -> Error:
        return Error(f"the buffer for {name!r} {complaint}", tensors=[name])

    try:
        array: NDArray[Any] = value if isinstance(value, np.ndarray) else _lent_by(value)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise refusal(f"must be an array on the CPU, not a {type(value).__name__}") from error
    for holds, complaint in (
        (array.dtype.kind not in "MmOSTU", "must be an array of numbers"),
        (array.flags.writeable, "is read-only"),
        (array.flags.c_contiguous, "is not contiguous in row-major order"),
        (array.flags.aligned, "is not aligned"),
        (array.dtype.isnative, "is not in the machine's byte order"),
    ):
        if not holds:
            raise refusal(complaint)
    return array


def _lent_by(tensor: Any) -> NDArray[Any]:
    """NumPy marks as read-only all that comes by DLPack's older protocol, which has no flags."""
    array = np.from_dlpack(tensor)
    try:
        tensor.__dlpack__()  # That protocol must refuse what is really read-only.
    except BufferError:
        return array
    layout = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=array))


def require_apart(feeds: object, out: object) -> None:
    """For feeds of which the engine gets only a copy. It checks the others itself."""
    for feed, value in as_dict(feeds).items():
        for item in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(item, np.ndarray):
                break
            if item.flags.c_contiguous and item.flags.aligned and item.dtype.isnative:
                continue
            for name, buffer in as_buffers(out).items():
                if np.shares_memory(item, buffer):
                    raise Error(
                        f"the buffer for {name!r} overlaps the feed {feed!r}", tensors=[name]
                    )


def as_array(feed: str, value: Any) -> NDArray[Any]:
    try:
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            return np.asarray(value)
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            value = value.detach().resolve_conj().resolve_neg()
        return np.from_dlpack(value)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        message = f"the feed {feed!r} cannot be turned into an array: {error}"
        raise Error(message, tensors=[feed]) from error


def as_type(feed: str, value: ArrayLike, name: str) -> NDArray[Any]:
    """Numbers that the type would turn into others keep their own, which the engine refuses."""
    array = as_array(feed, value)
    if name == "string":
        # NumPy's own strings would drop NULs at their ends.
        return np.asarray(value, object) if array.size == 0 or array.dtype.kind in "SU" else array
    if array.dtype.kind not in "biuf":
        return array
    dtype = dtype_named(name)
    with np.errstate(all="ignore"):
        if "float" in name:
            typed = array.astype(dtype)
            error = np.abs(typed.astype(float) - array)
            # Types without an infinity saturate, or give NaN.
            is_near = (error <= np.maximum(np.abs(array.astype(float)), 1) / 2) & np.isfinite(array)
            is_same = (typed.astype(float) == array) | (np.isnan(typed) & np.isnan(array))
            return typed if (is_near | is_same).all() else array
        # Among floats, or beyond int64, NumPy has rounded the integers.
        exact = np.asarray(value, object) if array.dtype.kind == "f" else array
        try:
            typed = exact.astype(dtype)
        except (OverflowError, TypeError, ValueError):
            return array
    return (
        typed
        if np.array_equal(typed.astype(exact.dtype), exact) and ((typed < 0) == (array < 0)).all()
        else array
    )


def as_bits(feed: str, value: Any) -> tuple[NDArray[Any], str]:
    """A contiguous, aligned array in the machine's byte order, and its type as ONNX spells it."""
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":
        bits = value.detach().resolve_neg().view(sys.modules["torch"].int16)
        return as_bits(feed, bits)[0], "bfloat16"
    array = as_array(feed, value)
    name = _ONNX_NAMES.get(array.dtype.name, array.dtype.name)
    if array.dtype.kind in "OSTU":
        return array, "string" if all(isinstance(x, str | bytes) for x in array.flat) else "objects"
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    is_extension = array.dtype.isbuiltin == 2
    return array.view(f"u{array.itemsize}") if is_extension else array, name


def as_strings(items: list[bytes], shape: list[int]) -> NDArray[np.object_]:
    """Bytes that are not UTF-8 survive as surrogates, as they do in file names."""
    return np.array([x.decode(errors="surrogateescape") for x in items], object).reshape(shape)


def dtype_named(name: str) -> np.dtype[Any]:
    if name in _NUMPY_TYPES:
        return np.dtype(name)
    try:
        ml_dtypes = importlib.import_module("ml_dtypes")
    except ImportError as error:
        message = f"a tensor is {name}, for which NumPy needs the package ml_dtypes"
        raise Error(message, "unsupported") from error
    spelling = next((theirs for theirs, ours in _ONNX_NAMES.items() if ours == name), name)
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, spelling))
    return dtype
