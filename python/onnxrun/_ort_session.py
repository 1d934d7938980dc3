"""ONNX Runtime's `InferenceSession`, on top of a `Session`."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnxrun._ort_options import CPU, GraphOptimizationLevel, RunOptions, SessionOptions
from onnxrun._session import Model, Session, TensorInfo

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
Size: TypeAlias = int | str | None

_TYPE_NAMES = {"float32": "float", "float64": "double"}
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Each size is a number, the name that the file gives it, or None."""

    name: str
    type: str
    shape: list[Size] = field(hash=False)


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about itself."""

    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class _Termination:
    options: RunOptions

    def is_set(self) -> bool:
        return self.options.terminate


class InferenceSession:
    """A loaded model, with the interface of ONNX Runtime's class of this name."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Load a model. Any provider but the CPU's gets a warning, and the CPU runs the model."""
        _warn_of(providers)
        self._options = options = sess_options or SessionOptions()
        self._session = Session(
            path_or_bytes,
            threads=max(options.intra_op_num_threads, 0),
            optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
            data_folder=options._entries.get(_DATA_FOLDER),
        )

    def __repr__(self) -> str:
        return repr(self._session).replace("Session", "InferenceSession", 1)

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs in that order, or else all of them."""
        cancel = _Termination(run_options) if run_options else None
        # A Session knows what to say to a lone name.
        names = output_names if isinstance(output_names, str | None) else list(output_names)
        outputs = self._session.run(input_feed, names or None, cancel=cancel)
        return [outputs[name] for name in names or self._output_names]

    @functools.cached_property
    def _output_names(self) -> list[str]:
        return [info.name for info in self._session.outputs]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that need a feed."""
        return self._describe()[: len(self._session.inputs)]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` gives them."""
        return self._describe()[len(self._session.inputs) :]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model's file says about itself."""
        return ModelMetadata(*vars(self._session.metadata).values())

    def get_providers(self) -> list[str]:
        """The CPU is the only one."""
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU's provider has none."""
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """Any provider but the CPU's gets a warning. Nothing changes."""
        _warn_of(providers)

    def get_session_options(self) -> SessionOptions:
        """The options that it was created with."""
        return self._options

    def disable_fallback(self) -> None:
        """Has no effect."""

    def enable_fallback(self) -> None:
        """Has no effect."""

    def _describe(self) -> list[NodeArg]:
        inputs, declared = self._session.inputs, self._session._session.declared_shapes()
        input_axes = {
            size: name
            for info, names in zip(inputs, declared, strict=False)
            for size, name in zip(info.shape or (), names or (), strict=False)
        }
        return [
            NodeArg(info.name, _type_of(info), _shape_of(info, shape, input_axes))
            for info, shape in zip(inputs + self._session.outputs, declared, strict=True)
        ]


def _shape_of(
    info: TensorInfo, declared: Sequence[Size] | None, input_axes: Mapping[Size, Size]
) -> list[Size]:
    """What the file declares stands, unless the size is known to be some number."""
    if info.is_sequence:
        return []
    if info.shape is None:
        return list(declared or ())
    if declared is None or len(declared) != len(info.shape):
        declared = [None] * len(info.shape)
    return [
        size if isinstance(size, int) else claim or input_axes.get(size)
        for size, claim in zip(info.shape, declared, strict=True)
    ]


def _type_of(info: TensorInfo) -> str:
    text = f"tensor({_TYPE_NAMES.get(info.dtype, info.dtype)})"
    text = f"seq({text})" if info.is_sequence else text
    return f"optional({text})" if info.is_optional else text


def _warn_of(providers: Providers | None) -> None:
    for provider in providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != CPU:
            warnings.warn(f"onnxrun has no {name}, and runs the model on the CPU", stacklevel=3)
