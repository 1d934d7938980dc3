from collections.abc import Sequence


class Error(RuntimeError):
    """Every failure of onnxrun. The message is written for the person who runs the model.

    Attributes:
        kind: "file", "model", "unsupported", "argument", "shape", "data", "memory" or
            "cancelled".
        node: The name of the node that failed, or "".
        tensors: The names of the tensors involved.
    """

    __module__ = "onnxrun"

    def __init__(
        self, message: str, kind: str = "argument", node: str = "", tensors: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.node = node
        self.tensors = tuple(tensors)
