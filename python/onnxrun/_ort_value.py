"""ONNX Runtime's `OrtValue`, which here is a NumPy array in a wrapper."""

import contextlib
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from onnxrun._arrays import as_array, as_bits, dtype_named
from onnxrun._error import Error
from onnxrun._ort_types import memory_type, name_in, name_of, number_of, tensor_type

_DLPACK_CPU = (1, 0)


@dataclass(frozen=True)
class OrtDevice:
    """The CPU, which is the only device."""

    _id: int = 0

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        """Any name but "cpu" is an error."""
        require_cpu(ort_device_name)
        return OrtDevice(device_id)

    def device_id(self) -> int:
        """The number that it was made with."""
        return self._id

    def device_type(self) -> int:
        """0, for the CPU."""
        return 0

    def device_vendor_id(self) -> int:
        """0, for none."""
        return 0

    def device_mem_type(self) -> int:
        """0, for ordinary memory."""
        return 0


class OrtValue:
    """A tensor, a sequence or an empty optional. It shares the memory that it is made from."""

    def __init__(self, value: Any, item_type: str = "", map_type: str = ""):
        """Use the class methods. The types describe an empty sequence's items, and maps."""
        self._map_type = map_type
        self._value = value
        self._item_type = item_type

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """Wrap an array of numbers."""
        require_cpu(device_type)
        memory_type(_numbers(numpy_obj).dtype)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> "OrtValue":
        """Read an array's bits as another type of the same size, such as uint16 as bfloat16."""
        dtype = memory_type(onnx_element_type)
        if _numbers(data).itemsize != dtype.itemsize:
            raise Error(f"{data.dtype} cannot be read as {name_of(dtype)}, whose size differs")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """A new tensor of zeros. The type is NumPy's, or ONNX's number."""
        require_cpu(device_type)
        return cls(np.zeros(_sizes(shape), memory_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Wrap a contiguous tensor of any library, or a DLPack capsule."""
        if isinstance(data, OrtValue | np.ndarray):
            return cls.ortvalue_from_numpy(np.asarray(data))
        if type(data).__name__ == "PyCapsule":
            data = _Capsule(data)
        if not hasattr(data, "__dlpack__"):
            raise Error(f"a {type(data).__name__} is not a DLPack tensor")
        if hasattr(data, "is_contiguous"):  # PyTorch has types that NumPy does not import.
            is_contiguous, (bits, name) = data.is_contiguous(), as_bits("data", data)
        else:
            bits = as_array("data", data)
            is_contiguous, name = bits.flags.c_contiguous, name_of(bits.dtype)
        if not is_contiguous:
            raise Error("a DLPack tensor must be contiguous in row-major order")
        # NumPy marks as read-only all that comes by DLPack's older protocol.
        return cls(array_at(bits.ctypes.data, bits.shape, dtype_named(name), owner=bits))

    def numpy(self) -> NDArray[Any]:
        """The tensor, and not a copy."""
        if not isinstance(self._value, np.ndarray):
            raise Error(f"the OrtValue holds {'a sequence' if self.has_value() else 'nothing'}")
        return self._value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is None:
            return np.asarray(self.numpy(), dtype)
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Copy in as many numbers of the same type, so that bindings see them."""
        target = self.numpy()
        source = _numbers(data.numpy() if isinstance(data, OrtValue) else data)
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise Error(
                f"an OrtValue of {target.dtype}{list(target.shape)} cannot be updated "
                f"from {source.dtype}{list(source.shape)}"
            )
        if not target.flags.writeable:
            raise Error("the OrtValue wraps a read-only array")
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        """The address of the first element."""
        if not self.numpy().flags.c_contiguous:
            raise Error("the OrtValue wraps an array that is not contiguous in row-major order")
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def shape(self) -> list[int]:
        """The tensor's sizes."""
        return list(self.numpy().shape)

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        if self._map_type:
            return self._map_type
        return f"seq({self._tensor_type()})" if self.is_tensor_sequence() else self._tensor_type()

    def element_type(self) -> int:
        """ONNX's number for the type."""
        return number_of(name_in(self._tensor_type()))

    def tensor_size_in_bytes(self) -> int:
        """The memory that the elements take."""
        return self.numpy().nbytes

    def has_value(self) -> bool:
        """False for an empty optional, and for a bound output before the first run."""
        return self._value is not None

    def is_tensor(self) -> bool:
        """Whether `numpy` has something to give."""
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it holds a sequence, which can only be fed."""
        return isinstance(self._value, list) and not self._map_type

    def is_sparse_tensor(self) -> bool:
        """Always False."""
        return False

    def _tensor_type(self) -> str:
        if self._map_type:
            raise Error(f"a {self._map_type} has no type of element")
        if not isinstance(self._value, list):
            return tensor_type(name_of(self.numpy().dtype))
        return tensor_type(name_of(self._value[0].dtype) if self._value else self._item_type)


@dataclass(frozen=True)
class _Capsule:
    capsule: object

    def __dlpack__(self, stream: None = None) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


def require_cpu(device_type: str) -> None:
    if str(device_type).lower() != "cpu":
        raise Error(f"onnxrun has no device {device_type!r}, but only 'cpu'", "unsupported")


def as_feed(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value


def contents(name: str, value: OrtValue) -> Any:
    if not isinstance(value, OrtValue):
        raise Error(f"{name!r} needs an OrtValue, not a {type(value).__name__}", tensors=[name])
    return value._value


def array_at(
    address: int, shape: Sequence[int], dtype: np.dtype[Any], owner: object = None
) -> NDArray[Any]:
    """A view of memory, which stays valid only for as long as its owner keeps it."""
    sizes = _sizes(shape)
    if 0 in sizes:
        return np.empty(sizes, dtype)
    if not isinstance(address, int | np.integer) or not 0 < address < 2**64:
        raise Error(f"{address!r} is not the address of a buffer")
    layout = {
        "version": 3,
        "data": (int(address), False),
        "shape": (math.prod(sizes) * dtype.itemsize,),
        "typestr": "|u1",
    }
    memory = SimpleNamespace(__array_interface__=layout, owner=owner)
    return np.asarray(memory).view(dtype).reshape(sizes)


def _sizes(shape: Sequence[int]) -> list[int]:
    with contextlib.suppress(TypeError):
        sizes = [operator.index(size) for size in shape]
        if min(sizes, default=0) >= 0 and math.prod(filter(None, sizes)) < 2**58:
            return sizes
    raise Error(f"{shape!r} is not the shape of a tensor")


def _numbers(array: object) -> NDArray[Any]:
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSTU":
        kind = (
            f"one of {array.dtype}"
            if isinstance(array, np.ndarray)
            else f"a {type(array).__name__}"
        )
        raise Error(f"an OrtValue needs a NumPy array of numbers, not {kind}")
    return array
