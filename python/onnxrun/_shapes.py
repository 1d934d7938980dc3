"""What can be said and done about a model's shapes without running it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxrun import _core
from onnxrun._session import TensorInfo


@dataclass(frozen=True)
class Problem:
    """A fault of a model.

    Attributes:
        is_error: An error stops every run. Anything else is a warning.
        message: What is wrong and why, for people to read.
        node: The name of the node at the cause, or "".
        tensors: The names of the tensors involved.
    """

    is_error: bool
    message: str
    node: str
    tensors: tuple[str, ...]


@dataclass(frozen=True)
class Shapes:
    """The result of `shapes`.

    Attributes:
        symbols: For each symbol, the input and the axis that first has it.
        assumptions: What the expressions take for granted, in words.
        tensors: The inputs, weights and node outputs of the main graph, by name.
        problems: The errors that leave the tensors behind them unknown.
    """

    symbols: dict[str, tuple[str, int]]
    assumptions: list[str]
    tensors: dict[str, TensorInfo]
    problems: list[Problem]


@dataclass(frozen=True)
class Checkup:
    """The result of `check`.

    Attributes:
        problems: Each independent fault, once. Errors come first.
        rules: The sizes that the model accepts, such as "h must be a multiple of 8".
    """

    problems: list[Problem]
    rules: list[str]


@dataclass(frozen=True)
class Change:
    """One thing that `repair` did. `node` is "" unless it changed a node."""

    node: str
    description: str
    reason: str


@dataclass(frozen=True)
class Repairs:
    """The result of `repair`.

    Attributes:
        changes: What it did.
        remaining: The warnings that the new file still gets.
        evidence: The runs on random inputs that were made to test it, and how each went.
    """

    changes: list[Change]
    remaining: list[Problem]
    evidence: list[str] = field(default_factory=list, compare=False)


def shapes(
    model: str | os.PathLike[str],
    *,
    dims: Mapping[str, int] | None = None,
    save: str | os.PathLike[str] | None = None,
) -> Shapes:
    """Give each tensor's type and shape, as expressions of the inputs' sizes.

    Args:
        model: The path of an .onnx file.
        dims: Numbers to put in the place of symbols.
        save: Where to write the model with every tensor annotated.
    """
    symbols, assumptions, tensors, problems = _core.shapes(model, dict(dims or {}), save)
    return Shapes(
        {name: (source, axis) for source, axis, name in symbols},
        assumptions,
        {fields[0]: TensorInfo(*fields) for fields in tensors},
        [Problem(*fields) for fields in problems],
    )


def check(model: str | os.PathLike[str], *, dims: Mapping[str, int] | None = None) -> Checkup:
    """Find a model's faults, and the sizes that it accepts.

    Args:
        model: The path of an .onnx file.
        dims: Checks the model at these sizes only.
    """
    problems, rules = _core.check(model, dict(dims or {}))
    return Checkup([Problem(*fields) for fields in problems], rules)


def repair(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    dynamic: Mapping[tuple[str, int], str] | None = None,
) -> Repairs:
    """Write a mended copy of a model.

    If no repair fits, or two fit that give different results, it writes nothing and raises an
    `Error` that lists what it found.

    Args:
        model: The path of an .onnx file.
        output: Where to write the copy.
        dynamic: Axes to free although they are declared fixed, as `{("input", 0): "batch"}`.
    """
    axes = [(source, axis, name) for (source, axis), name in (dynamic or {}).items()]
    changes, remaining, evidence = _core.repair(model, output, axes)
    return Repairs(
        [Change(*fields) for fields in changes], [Problem(*each) for each in remaining], evidence
    )
