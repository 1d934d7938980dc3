"""ONNX's backend interface, as `onnx.backend.base` defines it. It needs the package onnx."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnxrun._error import Error
from onnxrun._session import Session

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: Session, outputs: Sequence[str]) -> None:
        self._session = session
        self._outputs = list(outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take one array, a list in the order of the inputs, or a mapping by name.

        The outputs come in order, and can be looked up by name too.
        """
        if not isinstance(inputs, Mapping):
            inputs = _by_name([info.name for info in self._session.inputs], inputs)
        results = self._session.run(inputs)
        outputs: Any = base.namedtupledict("Outputs", self._outputs)
        in_order: tuple[Any, ...] = outputs(*(results[name] for name in self._outputs))
        return in_order


class Backend(base.Backend):
    """The keyword arguments of `prepare` are those of `onnxrun.Session`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device is a CPU. `prepare` says what a model uses that onnxrun lacks."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise Error(f"onnxrun runs on the CPU, and not on {device!r}", "unsupported")
        session = Session(model.SerializeToString(), **kwargs)
        return BackendRep(session, [output.name for output in model.graph.output])

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on arrays, at `opset_version` or else at the newest opset.

        A list of arrays in place of an array is a sequence.
        """
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else _by_name(names, inputs)
        if missing := [name for name in names if name not in given]:
            raise Error(f"nothing was given for the inputs {missing}", tensors=missing)
        feeds = {name: x if _is_sequence(x) else np.asarray(x) for name, x in given.items()}
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [_declaration(name, value) for name, value in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        # A node of another domain may have standard ones in its subgraphs.
        versions = {"": onnx.defs.onnx_opset_version()}
        domain = "" if node.domain == "ai.onnx" else node.domain
        versions[domain] = kwargs.pop("opset_version", versions.get(domain, 1))
        opsets = [onnx.helper.make_opsetid(*entry) for entry in versions.items()]
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        return cls.prepare(model, device, **kwargs).run(feeds)


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if len(given) > len(names):
        raise Error(f"got {len(given)} values for the inputs {names}")
    return dict(zip(names, given, strict=False))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, np.ndarray) for x in value)


def _declaration(name: str, value: Any) -> onnx.ValueInfoProto:
    if _is_sequence(value):
        code = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return onnx.helper.make_tensor_sequence_value_info(name, code, None)
    code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, code, value.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
