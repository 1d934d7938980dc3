"""ONNX Runtime's `InferenceSession`, on top of a `Session`."""

import functools
import os
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnxrun._arrays import as_dict
from onnxrun._error import Error
from onnxrun._ort_binding import IOBinding
from onnxrun._ort_load import load, write_files
from onnxrun._ort_options import CPU, RunOptions, SessionOptions
from onnxrun._ort_trace import Trace
from onnxrun._ort_types import tensor_type
from onnxrun._ort_value import OrtValue, as_feed, contents
from onnxrun._profile import profile_from
from onnxrun._session import Model, TensorInfo

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
Size: TypeAlias = int | str | None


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

    # Pickles of 0.1 have neither.
    _model_path: str | None = None
    _trace: Trace | None = None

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
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        start_ns = time.time_ns()
        self._session = load(path_or_bytes, options)
        write_files(self._session, self._model_path, options)
        if options.enable_profiling:
            try:
                self._trace = Trace(options.profile_file_prefix, start_ns)
            except OSError as error:
                warnings.warn(f"onnxrun cannot write the profile: {error}", stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trace": None}  # A copy must not write to the same file.

    def __repr__(self) -> str:
        return repr(self._session).replace("Session", "InferenceSession", 1)

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs in that order, or else all of them."""
        names = _listed(output_names)
        outputs = self._run_by_name(names, _feeds(input_feed), run_options)
        return [outputs[name] for name in names or self._output_names]

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`, from OrtValues to OrtValues."""
        names = _listed(output_names)
        values: dict[str, Any] = as_dict(input_dict_ort_values)
        outputs = self._run_by_name(names, {x: contents(x, values[x]) for x in values}, run_options)
        return [self._as_ortvalue(name, outputs[name]) for name in names or self._output_names]

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, error)`.

        The error is "", or else a message, and then the outputs are empty.
        """
        if not callable(callback):
            raise Error(f"the callback must be a function, not a {type(callback).__name__}")
        names, feeds = _listed(output_names), _feeds(input_feed)

        def work() -> None:
            try:
                outputs, message = InferenceSession.run(self, names, feeds, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, message)
            except Exception:  # Nobody reads the future that would hold it.
                traceback.print_exc()

        try:
            _pool(os.getpid()).submit(work)
        except RuntimeError:  # Pools close when the main thread ends, though a server's may go on.
            threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        """A new one, with nothing bound."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run from the bound inputs into the bound outputs."""
        if not isinstance(iobinding, IOBinding):
            raise Error(f"this run needs an IOBinding, not a {type(iobinding).__name__}")
        iobinding._run(self, run_options)

    def end_profiling(self) -> str:
        """Finish the file that `enable_profiling` began, and give its name, or else ""."""
        return self._trace.end() if self._trace else ""

    def get_profiling_start_time_ns(self) -> int:
        """The `time.time_ns()` from which the profile counts, or 0 if there is none."""
        return self._trace.start_ns if self._trace else 0

    def _run_by_name(
        self,
        names: list[str] | None,
        feeds: dict[str, Any],
        options: RunOptions | None,
        out: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        cancel = _Termination(options) if options else None
        if not (self._trace and self._trace.is_open()):
            return self._session.run(feeds, names, cancel=cancel, out=out)
        profiles: list[Any] = []
        start_ns = time.time_ns()
        outputs = self._session._session.run(feeds, names, None, cancel, out, profiles)
        self._trace.add(profile_from(profiles[0]), start_ns, time.time_ns())
        return outputs

    def _as_ortvalue(self, name: str, result: Any) -> OrtValue:
        if not isinstance(result, list | dict):
            return OrtValue(result)
        info = next((info for info in self._session.outputs if info.name == name), None)
        if info is None:
            return OrtValue(result, "undefined")
        return OrtValue(result, info.dtype, _type_of(info) if info.key_dtype else "")

    @functools.cached_property
    def _feedable_names(self) -> set[str]:
        return {info.name for info in self._session.inputs + self._overridable()}

    @functools.cached_property
    def _output_names(self) -> list[str]:
        return [info.name for info in self._session.outputs]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that need a feed."""
        return self._describe()[: len(self._session.inputs)]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` gives them."""
        return self._describe()[len(self._session.inputs) :]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that the file also lists as inputs, and that may so be fed."""
        return [NodeArg(x.name, _type_of(x), list(x.shape or ())) for x in self._overridable()]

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

    # Private in ONNX Runtime too, but libraries read them.
    _providers = functools.cached_property(get_providers)
    _provider_options = functools.cached_property(get_provider_options)
    _sess_options = functools.cached_property(get_session_options)
    _inputs_meta = functools.cached_property(get_inputs)
    _outputs_meta = functools.cached_property(get_outputs)
    _overridable_initializers = functools.cached_property(get_overridable_initializers)
    _model_meta = functools.cached_property(get_modelmeta)

    @functools.cached_property
    def _model_bytes(self) -> bytes | None:
        return None if self._model_path else self._session._session.files()[0]

    def _overridable(self) -> list[TensorInfo]:
        return [TensorInfo(*fields) for fields in self._session._session.overridable_weights()]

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


def _listed(names: Iterable[str] | None) -> list[str] | None:
    if isinstance(names, str) and names:
        raise Error(f"outputs must be a list of names: [{names!r}]")
    return None if names is None else list(names) or None


def _feeds(given: Mapping[str, Any]) -> dict[str, Any]:
    feeds = given if isinstance(given, dict) else as_dict(given)
    return {name: as_feed(value) for name, value in feeds.items()}


@functools.cache
def _pool(process: int) -> futures.Executor:
    """One for each process, since a fork inherits no threads."""
    return futures.ThreadPoolExecutor(thread_name_prefix="onnxrun")


def _shape_of(
    info: TensorInfo, declared: Sequence[Size] | None, input_axes: Mapping[Size, Size]
) -> list[Size]:
    """What the file declares stands, unless the size is known to be some number."""
    if info.is_sequence or info.key_dtype:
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
    text = tensor_type(info.dtype)
    text = f"map({info.key_dtype},{text})" if info.key_dtype else text
    text = f"seq({text})" if info.is_sequence else text
    return f"optional({text})" if info.is_optional else text


def _warn_of(providers: Providers | None) -> None:
    for provider in providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != CPU:
            warnings.warn(f"onnxrun has no {name}, and runs the model on the CPU", stacklevel=3)
