import copy
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from onnxrun import _core
from onnxrun._arrays import as_dict, require_apart
from onnxrun._error import Error
from onnxrun._profile import Profile, profile_from


class Serializable(Protocol):
    """An `onnx.ModelProto`, without the need to import it."""

    def SerializeToString(self) -> bytes: ...


class Flag(Protocol):
    """Such as a `threading.Event`."""

    def is_set(self) -> bool: ...


Model: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable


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
        key_dtype: Set for a dict, or a list of dicts. `dtype` and `shape` then describe the values.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = False
    is_optional: bool = False
    key_dtype: str | None = None

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if x is None else x for x in self.shape]
        kind = "optional " * self.is_optional + "sequence of " * self.is_sequence
        if self.key_dtype:
            kind += f"map{'s' * self.is_sequence} from {self.key_dtype} to "
        return f"{self.name!r}: {kind}{self.dtype}[{', '.join(map(str, sizes))}]"


@dataclass(frozen=True)
class Metadata:
    """What a model's file says about itself."""

    producer: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    properties: dict[str, str]


class Session:
    """A loaded model. Any number of threads may run it at once, each with shapes of its own.

    A pickle of it holds the model and its external data, and so needs no file where it is loaded.
    """

    def __init__(
        self,
        model: Model,
        *,
        threads: int = 0,
        optimize: bool = True,
        data_folder: str | os.PathLike[str] | None = None,
        direct_convolution: bool = False,
        memory_limit: int = 0,
        weights: Mapping[str, Any] | None = None,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        """Load a model from a file or from memory.

        Args:
            model: The path of an .onnx file, its contents, or an `onnx.ModelProto`.
            threads: How many threads one run uses. 0 means one for each CPU of the process, and
                at most OMP_NUM_THREADS.
            optimize: False turns off every rewrite: folding, fusion and the choice of layouts.
            data_folder: Where a model that comes from bytes keeps its external data.
            direct_convolution: Rules out Winograd convolution, which is faster, but spreads a NaN
                or an infinity over a tile.
            memory_limit: The most bytes that the tensors of one run may take, weights and feeds
                aside. 0 means no limit.
            weights: Arrays that take the place of the main graph's weights of those names, whose
                types and shapes they must have. They are copied.
            backend: Whose kernels run the model. "auto" takes the faster for each node, "onednn"
                takes oneDNN wherever that gives the right answer, and "native" never does.
            precision: What products with weights are computed in. "fast" is 16-bit integers, about
                as accurate as float16, and "bfloat16" is oneDNN's. Where one is out of reach, there
                is a warning and float32.
        """
        self._options = session_options(
            threads, optimize, direct_convolution, memory_limit, weights, backend, precision
        )
        if hasattr(model, "SerializeToString") and hasattr(model, "graph"):
            model = model.SerializeToString()
        if isinstance(model, bytes | bytearray | memoryview):
            folder = data_folder or ""
            self._session = _core.Session.from_bytes(bytes(model), {}, folder, self._options)
        elif isinstance(model, str | os.PathLike):
            self._session = _core.Session.from_file(model, self._options)
        else:
            kind = type(model).__name__
            raise Error(f"the model must be a path, bytes or a ModelProto, not a {kind}")
        for warning in self._session.warnings():
            warnings.warn(warning, stacklevel=2)

    def __repr__(self) -> str:
        def brief(tensors: list[TensorInfo]) -> str:
            more = [f"{len(tensors) - 4} more"] if len(tensors) > 4 else []
            return ", ".join([*map(str, tensors[:4]), *more])

        return f"<onnxrun.Session ({brief(self.inputs)}) -> ({brief(self.outputs)})>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_session": self._session.files()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._options = session_options() | self._options  # An older pickle has fewer.
        model, external_data = state["_session"]
        self._session = _core.Session.from_bytes(model, external_data, "", self._options)

    @property
    def metadata(self) -> Metadata:
        """What the model's file says about itself."""
        return Metadata(*self._session.metadata())

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that need a feed."""
        return [TensorInfo(*fields) for fields in self._session.inputs()]

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs. Their shapes suppose that axes with one name have one size, and not 0."""
        return [TensorInfo(*fields) for fields in self._session.outputs()]

    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        cancel: Flag | None = None,
        out: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Run the model, without holding the GIL. Contiguous feeds are not copied.

        Args:
            feeds: For each input an array or a DLPack tensor of the type that the model declares,
                or nested lists of numbers. A sequence is a list, a map is a dict, and an empty
                optional is None, here and in the result.
            outputs: The tensors to return, which may be any of the main graph's. By default, the
                model's outputs.
            timeout: Seconds after which the run ends with an `Error` of kind "cancelled".
            cancel: It ends likewise once this is set. Both take effect between two nodes, as
                Ctrl-C does.
            out: Arrays to write some of the results into, which the result then holds. Each must be
                contiguous, have its result's type and shape, and overlap no feed and no other.
        """
        _require_list(outputs)
        if out is not None:
            require_apart(feeds, out)
        return self._session.run(feeds, outputs, timeout, cancel, out, None)

    def run_tiled(
        self,
        feeds: Mapping[str, Any],
        tile: Sequence[int] | int | str,
        *,
        overlap: float = 0.25,
        blend: str = "gaussian",
        argmax: bool = False,
        outputs: Sequence[str] | None = None,
        out: Mapping[str, Any] | None = None,
        progress: Callable[[int, int], object] | None = None,
        timeout: float | None = None,
        cancel: Flag | None = None,
    ) -> dict[str, Any]:
        """Run the model on overlapping tiles, as MONAI's `sliding_window_inference` does.

        The largest feed is tiled, and so is any other that ends in the same sizes. Feeds may be
        memory maps, in any order of axes and of any type of numbers: only a tile at a time is
        converted. For `outputs`, `out`, `timeout` and `cancel`, see `run`.

        Args:
            feeds: As for `run`.
            tile: Its sizes along the last axes, where -1 is the whole axis. "auto" tiles all axes
                after the first two, by the largest tile that the model and `memory_limit` allow.
            overlap: The part of a tile that the next one covers too, from 0 to below 1.
            blend: "gaussian" trusts the middles of tiles, and "constant" averages them.
            argmax: Reduces axis 1 of each result to size 1 and the position of its best score.
                That is a uint8 if there are at most 256, and else an int64.
            progress: Called after each tile, with the number that are done and that of all.
        """
        _require_list(outputs)
        if progress is not None and not callable(progress):
            raise Error(f"progress must be a function, not a {type(progress).__name__}")
        if out is not None:
            require_apart(feeds, out)
        tiling = _tile_sizes(tile), float(overlap), str(blend), bool(argmax)
        return self._session.run_tiled(feeds, outputs, *tiling, progress, timeout, cancel, out)

    def profile(self, feeds: Mapping[str, Any]) -> Profile:
        """Run the model once, with a clock on each node."""
        profiles: list[Any] = []
        self._session.run(feeds, None, None, None, None, profiles)
        return profile_from(profiles[0])

    def release_memory(self) -> None:
        """Give back the memory that is kept from run to run, as after one huge request."""
        self._session.release_memory()


def session_options(
    threads: int = 0,
    optimize: bool = True,
    direct_convolution: bool = False,
    memory_limit: int = 0,
    weights: Mapping[str, Any] | None = None,
    backend: str = "auto",
    precision: str = "float32",
) -> dict[str, Any]:
    """As the extension takes them, and as a pickle holds them."""
    return {
        "threads": _count("threads", threads, 2**31),
        "optimize": bool(optimize),
        "direct_convolution": bool(direct_convolution),
        "memory_limit": _count("memory_limit", memory_limit, 2**63),
        "weights": copy.deepcopy(as_dict(weights or {})),
        "backend": _name(backend),
        "precision": _name(precision),
    }


def _require_list(outputs: Sequence[str] | None) -> None:
    if isinstance(outputs, str):
        raise Error(f"outputs must be a list of names: [{outputs!r}]")


def _tile_sizes(tile: Any) -> list[int]:
    """The extension takes no sizes for "auto"."""
    if isinstance(tile, str) and tile == "auto":
        return []
    sizes = list(tile) if isinstance(tile, Iterable) else [tile]
    if not sizes or not all(hasattr(size, "__index__") and abs(size) < 2**63 for size in sizes):
        raise Error(f"tile must be some whole numbers or 'auto', not {tile!r}")
    return [operator.index(size) for size in sizes]


def _name(value: str) -> str:
    return str(value).encode(errors="backslashreplace").decode()


def _count(option: str, value: int, beyond: int) -> int:
    if not hasattr(value, "__index__") or not 0 <= value < beyond:
        raise Error(f"{option} must be a whole number from 0 on, not {value!r}")
    return operator.index(value)
