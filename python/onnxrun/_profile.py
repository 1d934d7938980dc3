from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class NodeProfile:
    """What one node did in one run.

    Attributes:
        name: The node's, or else that of its first output.
        op: With the operators that were fused into it, as "Conv+Relu".
        kernel: For people to read. It differs between CPUs and between releases.
        seconds: The time that it took.
        flops: Of a direct computation. 0 where arithmetic does not dominate.
        start_seconds: Since the run began.
        backend: "native" or "onednn".
    """

    name: str
    op: str
    kernel: str
    seconds: float
    flops: float
    start_seconds: float
    backend: str = ""


@dataclass(frozen=True)
class Profile:
    """Where the time and the memory of one run went.

    Attributes:
        nodes: Those that computed something, in order. A node with subgraphs includes those.
        seconds: Of the whole run.
        arena_bytes: The memory that holds intermediate tensors.
        peak_live_bytes: The most that they need at any one time.
        scratch_bytes: The kernels' working memory.
        allocated_bytes: The tensor memory that this run had to allocate, its outputs included.
        missed_fusions: Each fusion that nearly matched, with the reason why it did not.
    """

    nodes: list[NodeProfile]
    seconds: float
    arena_bytes: int
    peak_live_bytes: int
    scratch_bytes: int
    allocated_bytes: int
    missed_fusions: list[str] = field(default_factory=list)


def profile_from(fields: tuple[Any, ...]) -> Profile:
    """From what the extension module gives."""
    return Profile([NodeProfile(*node) for node in fields[0]], *fields[1:])
