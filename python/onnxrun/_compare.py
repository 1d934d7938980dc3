"""How far a precision, a backend, the rewrites or another file are from a model as written."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnxrun import _core
from onnxrun._session import session_options


@dataclass(frozen=True)
class Difference:
    """How far one tensor is from the reference.

    Attributes:
        tensor: Its name.
        node: The name of the model's node that makes it, or "".
        op: That node's operator, or "".
        error: The 2-norm of the difference over that of the reference. It is exact for outputs, and
            within a few percent for other tensors. For an output of integers, it is at least the
            share that differ.
        note: Why no error can be measured, such as that the shapes differ. It is then infinite.
    """

    tensor: str
    node: str
    op: str
    error: float
    note: str


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        passed: Whether every output is within the tolerance.
        outputs: Each output, by name.
        diverging: The tensors that are past the tolerance, in the model's order.
        compared: How many tensors both runs have made. Those inside a fusion or a subgraph are not
            among them.
    """

    passed: bool
    outputs: dict[str, Difference]
    diverging: list[Difference]
    compared: int


def compare(
    model: str | os.PathLike[str],
    feeds: Mapping[str, Any],
    other: str | os.PathLike[str] | None = None,
    *,
    tolerance: float = 1e-2,
    **options: Any,
) -> Comparison:
    """Hold a trial against the model as it is written, tensor by tensor.

    Args:
        model: The path of an .onnx file.
        feeds: An array for each input.
        other: A file to try in the place of the model, such as a quantized one. It runs without
            rewrites, and gets floating feeds in the types that it declares.
        tolerance: Of the relative error.
        **options: Those of a `Session` to try, such as `precision` and `backend`.
    """
    if other == "":
        raise ValueError("the name of the other file is empty")
    passed, outputs, diverging, compared, notes = _core.compare(
        model, feeds, other, session_options(**options), float(tolerance)
    )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return Comparison(
        passed,
        {fields[0]: Difference(*fields) for fields in outputs},
        [Difference(*fields) for fields in diverging],
        compared,
    )
