import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxrun import _core
from onnxrun._error import Error


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a model.

    Attributes:
        name: Its name in the model.
        dtype: Its element type, such as "float32".
        shape: Each size is a number, a Python expression over the inputs' sizes, or None where it
            depends on data. The shape is None where the rank does.
        is_sequence: It is a list of arrays, which `dtype` and `shape` describe.
        is_optional: It may be None.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = False
    is_optional: bool = False


class Session:
    """A loaded model. Any number of threads may run it at once, each with shapes of its own."""

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        *,
        threads: int = 0,
        optimize: bool = True,
        data_folder: str | os.PathLike[str] | None = None,
        direct_convolution: bool = False,
    ) -> None:
        """Load a model from a file or from its bytes.

        Args:
            model: The path of an .onnx file, or its contents.
            threads: How many threads one run uses. 0 means one for each CPU of the process.
            optimize: False turns off every rewrite: folding, fusion and the choice of layouts.
            data_folder: Where a model that comes from bytes keeps its external data.
            direct_convolution: Rules out Winograd convolution, which is faster, but spreads a NaN
                or an infinity over a tile.
        """
        options = (threads, optimize, direct_convolution)
        if isinstance(model, bytes | bytearray | memoryview):
            self._session = _core.Session.from_bytes(bytes(model), *options, data_folder)
        elif isinstance(model, str | os.PathLike):
            self._session = _core.Session.from_file(model, *options)
        else:
            raise Error(f"the model must be a path or bytes, not a {type(model).__name__}")
        for warning in self._session.warnings():
            warnings.warn(warning, stacklevel=2)

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that need a feed."""
        return [TensorInfo(*fields) for fields in self._session.inputs()]

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs. Their shapes suppose that axes with one name have one size, and not 0."""
        return [TensorInfo(*fields) for fields in self._session.outputs()]

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Run the model, without holding the GIL. Contiguous feeds are not copied.

        Args:
            feeds: An array for each input, of the type that the model declares. A sequence is a
                list of arrays, and an empty optional is None, here and in the result.
            outputs: The tensors to return, which may be any of the main graph's. By default, the
                model's outputs.
        """
        if isinstance(outputs, str):
            raise Error(f"outputs must be a list of names: [{outputs!r}]")
        return self._session.run(feeds, outputs)
