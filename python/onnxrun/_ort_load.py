"""Loads a model as a `SessionOptions` says, and answers for the files that it asks for."""

import importlib
import os
import warnings
from pathlib import Path
from typing import Any

from onnxrun._error import Error
from onnxrun._ort_options import GraphOptimizationLevel, SessionOptions
from onnxrun._session import Model, Session

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_ENTRIES_FOR_FILES = (
    "ep.context_enable",
    "ep.context_file_path",
    "ep.context_model_external_initializers_file_name",
    "session.collect_node_memory_stats_to_file",
    "session.debug_layout_transformation",
    "session.enable_profiling",
    "session.optimized_model_external_initializers_file_name",
    "session.optimized_model_filepath",
    "session.save_external_prepacked_constant_initializers",
)

# For sessions whose own options do not say. `replace_onnxruntime` sets them.
defaults = {"backend": "auto", "precision": "float32"}


def load(model: Model, options: SessionOptions) -> Session:
    folder: Any = options._entries.get(_DATA_FOLDER)
    weights = options._initializers | options._external_initializers
    while True:
        try:
            return Session(
                model,
                threads=max(options.intra_op_num_threads, 0),
                optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
                data_folder=folder,
                weights=weights,
                backend=options._entries.get("onnxrun.backend", defaults["backend"]),
                precision=options._entries.get("onnxrun.precision", defaults["precision"]),
            )
        except Error as error:
            name = error.tensors[0] if error.tensors else None
            if name not in weights:
                raise
            if error.kind == "file":
                # The engine reads a weight's file before it replaces the weight.
                folder = Path(model).parent if isinstance(model, str | os.PathLike) else folder
                proto = _with_weights(model, weights)
                inside = {weight.name for weight in proto.graph.initializer}
                if name not in inside:
                    raise
                model = _serialized(proto)
                weights = {x: array for x, array in weights.items() if x not in inside}
            elif "has no weight" in str(error) and name not in options._external_initializers:
                del weights[name]  # One set of options may serve several models.
            else:
                raise


def write_files(session: Session, path: str | None, options: SessionOptions) -> None:
    """The engine's rewritten graph is not ONNX. Tools that read the file can use the original."""
    for key in _ENTRIES_FOR_FILES:
        if options._entries.get(key, "") not in ("", "0"):
            warnings.warn(f"onnxrun writes no file for the entry {key!r}", stacklevel=3)
    if target := options.optimized_model_filepath:
        try:
            _write_model(session, path, options, Path(target))
            outcome = f"wrote the model to {str(target)!r} without optimizing it"
        except (Error, OSError) as error:
            outcome = f"did not write {str(target)!r}: {error}"
        warnings.warn(f"for optimized_model_filepath, onnxrun {outcome}", stacklevel=3)


def _write_model(session: Session, path: str | None, options: SessionOptions, target: Path) -> None:
    form = options._entries.get("session.save_model_format", target.suffix[1:])
    if form.upper() == "ORT":
        raise Error("it does not know the ORT format")
    if path and target.exists() and target.samefile(path):
        raise Error("that is the model's own file")
    model, external_data = session._session.files()
    if external_data or session._options["weights"]:
        onnx, proto = _onnx(), _with_weights(model, session._options["weights"])
        folder = Path(path).parent if path else options._entries.get(_DATA_FOLDER, "")
        try:
            onnx.load_external_data_for_model(proto, str(folder))
        except (ValueError, onnx.checker.ValidationError) as error:
            raise Error(str(error), "file") from error
        model = _serialized(proto)
    target.write_bytes(model)


def _with_weights(model: Any, weights: dict[str, Any]) -> Any:
    """A ModelProto in which the weights have taken their places."""
    onnx = _onnx()
    if isinstance(model, str | os.PathLike):
        model = Path(model).read_bytes()
    proto = onnx.load_from_string(_serialized(model) if hasattr(model, "graph") else bytes(model))
    for own in proto.graph.initializer:
        if own.name in weights:
            given = onnx.numpy_helper.from_array(weights[own.name], own.name)
            if (given.data_type, given.dims) != (own.data_type, own.dims):
                message = f"weight {own.name!r} was given in a type or a shape that is not its own"
                raise Error(message, tensors=[own.name])
            own.CopyFrom(given)
    return proto


def _serialized(proto: Any) -> bytes:
    try:
        return bytes(proto.SerializeToString())
    except Exception as error:  # Each implementation of protobuf has its own.
        raise Error("with its weights inside, the model passes 2 GB", "unsupported") from error


def _onnx() -> Any:
    try:
        return importlib.import_module("onnx")
    except ImportError as error:
        raise Error("putting weights into a model needs the package onnx", "unsupported") from error
