"""ONNX Runtime's I/O binding, on top of the buffers that a `Session` writes into."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from onnxrun._arrays import as_buffers
from onnxrun._error import Error
from onnxrun._ort_options import RunOptions
from onnxrun._ort_types import memory_type
from onnxrun._ort_value import OrtValue, array_at, as_feed, contents, require_cpu

if TYPE_CHECKING:
    from onnxrun._ort_session import InferenceSession


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. Nothing is copied when it is bound.

    Memory that is bound by its address must stay valid for as long as it is bound or read.
    """

    def __init__(self, session: "InferenceSession") -> None:
        """Nothing is bound at first."""
        if not hasattr(session, "_feedable_names"):
            raise Error(f"an IOBinding needs an InferenceSession, not a {type(session).__name__}")
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}
        # The outputs that have memory of the caller's. The others get new memory in each run.
        self._buffers: dict[str, NDArray[Any]] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Bind whatever `run` takes as a feed."""
        if name not in self._session._feedable_names:
            raise Error(f"the model has no input {name!r}", tensors=[name])
        self._inputs[name] = as_feed(arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind the memory at an address. The type is NumPy's, or ONNX's number."""
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, shape, memory_type(element_type)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind an OrtValue's memory."""
        self.bind_cpu_input(name, contents(name, ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Bind the memory at an address. Without one, each run allocates the result."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(None))
        elif element_type is None or shape is None:
            raise ValueError(f"the buffer for {name!r} needs an element_type and a shape")
        else:
            buffer = array_at(buffer_ptr, shape, memory_type(element_type))
            self.bind_ortvalue_output(name, OrtValue(buffer))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Bind an OrtValue's memory, which must have the result's type and shape."""
        if (buffer := contents(name, ortvalue)) is None:
            self._buffers.pop(name, None)
        else:
            self._buffers |= as_buffers({name: buffer})
        self._outputs[name] = buffer

    def get_outputs(self) -> list[OrtValue]:
        """The results of the latest run, in the order in which they were first bound."""
        return [self._session._as_ortvalue(name, value) for name, value in self._outputs.items()]

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        """The same as `get_outputs`."""
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of the results, in that order."""
        return [copy.deepcopy(value) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        """Let go of the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Let go of the outputs."""
        self._outputs.clear()
        self._buffers.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect: there is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """Has no effect: there is no device to wait for."""

    def _run(self, session: "InferenceSession", options: RunOptions | None) -> None:
        if not self._outputs:
            raise Error("no output is bound")
        # Kernels must not write what they still read, so such results are copied in afterwards.
        fed = [array for feed in self._inputs.values() for array in _memory_of(feed)]
        direct = {
            name: buffer
            for name, buffer in self._buffers.items()
            if not any(np.may_share_memory(buffer, array) for array in fed)
        }
        results = session._run_by_name(list(self._outputs), self._inputs, options, direct)
        shared = {name: buffer for name, buffer in self._buffers.items() if name not in direct}
        for name, buffer in shared.items():
            if (ours := _describe(results[name])) != _describe(buffer):
                message = (
                    f"the buffer for {name!r} is {_describe(buffer)}, but the result is {ours}"
                )
                raise Error(message, tensors=[name])
        for name, buffer in shared.items():
            buffer[...] = results[name]
        self._outputs |= results | shared


def _memory_of(feed: Any) -> list[NDArray[Any]]:
    items = feed if isinstance(feed, list) else [feed]
    return [item for item in items if isinstance(item, np.ndarray)]


def _describe(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else "no tensor"
