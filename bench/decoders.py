"""The fastest way to decode with a cache that each engine offers to Python."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contestant import open_session

LONGEST_TEXT = 1024
# Of all the models. The builder does not declare it.
HEAD_SIZE = 64


class Decoder:
    inputs: set[str]
    length = 0

    def reset(self) -> None:
        self.length = 0

    def step(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        """Append the tokens to the text, and return their logits."""
        start, self.length = self.length, self.length + tokens.size
        feeds = {
            "input_ids": tokens,
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(start, self.length)[None],
        }
        return self.run({name: array for name, array in feeds.items() if name in self.inputs})

    def run(self, feeds: dict[str, NDArray[Any]]) -> NDArray[np.float32]:
        raise NotImplementedError


class StreamDecoder(Decoder):
    def __init__(self, path: Path, threads: int, precision: str = "float32") -> None:
        onnxrun = importlib.import_module("onnxrun")
        session = onnxrun.Session(path, threads=threads, precision=precision)
        self.inputs = {info.name for info in session.inputs}
        self.stream = onnxrun.Stream(session)

    def reset(self) -> None:
        super().reset()
        self.stream.reset()

    def run(self, feeds: dict[str, NDArray[Any]]) -> Any:
        return self.stream.run(feeds)["logits"]


class BindingDecoder(Decoder):
    """With I/O binding. GroupQueryAttention gets one buffer for its past and its present."""

    def __init__(self, path: Path, threads: int) -> None:
        self.module: Any = importlib.import_module("onnxruntime")
        self.session = open_session(self.module, path, threads)
        self.inputs = {info.name for info in self.session.get_inputs()}
        self.pasts = [info for info in self.session.get_inputs() if info.name.startswith("past")]
        self.presents = [info.name.replace("past_key_values", "present") for info in self.pasts]
        self.shares_buffers = path.parent.name.startswith("built")

    def reset(self) -> None:
        super().reset()
        self.binding = self.session.io_binding()
        self.caches: list[Any] = []
        length = LONGEST_TEXT if self.shares_buffers else 0
        for past, present in zip(self.pasts, self.presents, strict=True):
            zeros = np.zeros((1, past.shape[1], length, HEAD_SIZE), np.float32)
            cache = self.module.OrtValue.ortvalue_from_numpy(zeros)
            self.caches.append(cache)  # A binding does not keep its arrays alive.
            self.binding.bind_ortvalue_input(past.name, cache)
            if self.shares_buffers:
                self.binding.bind_ortvalue_output(present, cache)

    def run(self, feeds: dict[str, NDArray[Any]]) -> Any:
        for name, array in feeds.items():
            self.binding.bind_cpu_input(name, array)
        for name in ["logits"] if self.shares_buffers else [*self.presents, "logits"]:
            self.binding.bind_output(name)
        self.session.run_with_iobinding(self.binding)
        outputs = self.binding.get_outputs_as_ortvaluevector()
        if not self.shares_buffers:
            for past, present in zip(self.pasts, self.binding.get_outputs(), strict=False):
                self.binding.bind_ortvalue_input(past.name, present)
        return outputs[len(self.presents)].numpy()


DECODERS: dict[str, Callable[[Path, int], Decoder]] = {
    "onnxrun": StreamDecoder,
    "fast": partial(StreamDecoder, precision="fast"),
    "onnxruntime": BindingDecoder,
}
