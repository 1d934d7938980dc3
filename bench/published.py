"""Race onnxrun against ONNX Runtime on published models. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray

from contestant import median_ms, open_session
from decoders import DECODERS, HEAD_SIZE, Decoder

ENGINES = ("onnxrun", "onnxruntime")
ENCODERS = (
    *(f"minilm/{form}" for form in ("float32", "int8", "int4", "float16", "optimized_int8")),
    *(f"resnet50/{form}" for form in ("float32", "qdq", "qoperator")),
)
LANGUAGE_MODELS = (
    *(f"{model}/{form}" for model in ("distilgpt2", "smollm2") for form in ("float32", "int4")),
    *(f"smollm2/built_{form}/model" for form in ("fp32", "int4")),
)
CONTEXTS = (128, 1024)
TIMED_TOKENS = 32
READ_WHOLE = {"Gemm", "MatMul", "MatMulNBits", "Transpose"}

T = TypeVar("T")


def time_encoder(engine: str, path: Path, threads: int) -> float:
    random = np.random.default_rng(0)
    ones = np.ones((1, 128), np.int64)
    feeds: dict[str, NDArray[Any]] = {"x": random.standard_normal((1, 3, 224, 224), np.float32)}
    if path.parent.name == "minilm":
        ids = random.integers(1000, 20000, ones.shape)
        feeds = {"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones}
    session = open_session(importlib.import_module(engine), path, threads)
    median_ms(lambda given: session.run(None, given)[0], feeds, 0.25, least_runs=1)  # Warm-up.
    return median_ms(lambda given: session.run(None, given)[0], feeds, 1, least_runs=5)


@dataclass
class Decoding:
    prompt_seconds: float
    token_seconds: float
    logits: NDArray[np.float32]


def decode(decoder: Decoder, context: int) -> Decoding:
    """Both engines get the same tokens, of which the last ones are fed one by one."""
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, context))
    decoder.reset()
    times = []
    for piece in np.split(tokens, range(context - TIMED_TOKENS, context), axis=1):
        start = time.perf_counter()
        logits = decoder.step(piece)
        times.append(time.perf_counter() - start)
    return Decoding(times[0], statistics.median(times[1:]), logits[0, -1].copy())


def time_decoder(engine: str, path: Path, threads: int) -> list[Decoding]:
    decoder = DECODERS[engine](path, threads)
    decode(decoder, CONTEXTS[0])  # Warm-up.
    return [decode(decoder, context) for context in CONTEXTS]


def race(
    measure: Callable[[str, Path, int], T],
    name: str,
    options: argparse.Namespace,
    engines: tuple[str, ...] = ENGINES,
) -> list[list[T]]:
    """The rounds of each engine. Each is a process of its own, since idle thread pools spin."""
    results: list[list[T]] = [[] for _ in engines]
    for _ in range(options.rounds):
        for engine, rounds in zip(engines, results, strict=True):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                rounds.append(
                    pool.apply(measure, (engine, options.hub / f"{name}.onnx", options.threads))
                )
    return results


def read_bandwidth(threads: int) -> float:
    """In bytes per second, over arrays far larger than any cache."""
    parts = [np.ones(2**28 // threads, np.int32) for _ in range(threads)]
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(30):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - start)
    return sum(part.nbytes for part in parts) / min(times)


def bytes_per_token(path: Path, context: int) -> int:
    """The weights that are read whole, and the cache."""
    graph = onnx.load(path, load_external_data=False).graph
    read = {x for node in graph.node if node.op_type in READ_WHOLE for x in node.input}
    weights = sum(
        int(np.prod(x.dims)) * onnx.helper.tensor_dtype_to_np_dtype(x.data_type).itemsize
        for x in graph.initializer
        if x.name in read
    )
    pasts = [x.type.tensor_type.shape.dim for x in graph.input if x.name.startswith("past")]
    return weights + sum(4 * context * HEAD_SIZE * int(x[1].dim_value) for x in pasts)


def report_encoders(names: list[str], options: argparse.Namespace) -> None:
    print("\n| Model | onnxrun, ms | ONNX Runtime, ms | Ratio |\n|---|--:|--:|--:|")
    for name in names:
        ours, theirs = map(min, race(time_encoder, name, options))
        print(f"| {name} | {ours:.4g} | {theirs:.4g} | {theirs / ours:.2f} |", flush=True)


def report_decoders(names: list[str], options: argparse.Namespace) -> None:
    bandwidth = read_bandwidth(options.threads)
    print(f"\nMemory is read at {bandwidth / 1e9:.1f} GB/s.\n")
    print(
        "| Model | Context | Tokens/s | ONNX Runtime's | Ratio | Of bandwidth "
        "| Prompt, tokens/s | ONNX Runtime's | Ratio | Gain of `fast` |"
    )
    print("|---|" + "--:|" * 9)
    for name in names:
        with_fast = (*ENGINES, "fast") if "32" in name else ENGINES
        engines = race(time_decoder, name, options, with_fast)
        for i, context in enumerate(CONTEXTS):
            if not np.corrcoef([rounds[0][i].logits for rounds in engines]).min() > 0.99:
                raise SystemExit(f"{name}: the engines disagree on the logits")
            ours, theirs, *fast = (
                1 / min(x[i].token_seconds for x in rounds) for rounds in engines
            )
            share = ours * bytes_per_token(options.hub / f"{name}.onnx", context) / bandwidth
            prompt, their_prompt = (
                (context - TIMED_TOKENS) / min(x[i].prompt_seconds for x in rounds)
                for rounds in engines[:2]
            )
            gain = f"{fast[0] / ours:.2f}" if fast else ""
            print(
                f"| {name.removesuffix('/model')} | {context} | {ours:.1f} | {theirs:.1f} "
                f"| {ours / theirs:.2f} | {share:.0%} | {prompt:.0f} "
                f"| {their_prompt:.0f} | {prompt / their_prompt:.2f} | {gain} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-hub", description=__doc__)
    parser.add_argument("hub", type=Path, help=argparse.SUPPRESS)
    names = [*ENCODERS, *LANGUAGE_MODELS]
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if chosen := [name for name in ENCODERS if name in options.only]:
        report_encoders(chosen, options)
    if chosen := [name for name in LANGUAGE_MODELS if name in options.only]:
        report_decoders(chosen, options)


if __name__ == "__main__":
    main()
