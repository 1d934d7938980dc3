"""Race onnxrun against ONNX Runtime on shared cores, at new lengths and in control flow.

Both have their default settings. docs/benchmarks.md gives the method.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from contestant import median_ms, resident_mb
from loops import LAYERS, LOOPS, deep_model, loop_model
from workloads import WORKLOADS, Arrays

ENGINES = ("onnxrun", "onnxruntime")
# The processes that run the model, and those that are merely busy.
CROWDS = {"alone": (1, 0), "two together": (2, 0), "beside one": (1, 1), "beside two": (1, 2)}
LENGTHS = {
    "deberta": range(20, 220, 2),
    "wav2vec2": range(8000, 48000, 400),
    "piper": range(11, 111),
}
SPAWN = multiprocessing.get_context("spawn")

T = TypeVar("T")


def open_model(engine: str, model: Path | bytes) -> Callable[[Arrays], Any]:
    module = importlib.import_module(engine)
    module.set_default_logger_severity(3)
    session = module.InferenceSession(model, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)[0]


def apart(measure: Callable[..., T], *arguments: object) -> T:
    """In a process of its own, so that it inherits no memory and meets no spinning threads."""
    with SPAWN.Pool(1) as pool:
        return pool.apply(measure, arguments)


def check(name: str, ours: Any, theirs: Any) -> None:
    # The voice magnifies rounding errors, to 2e-4 between the engines.
    bound = (1e-3 if name == "piper" else 1e-4) * np.abs(theirs).max()
    if ours.shape != theirs.shape or not np.abs(ours - theirs).max() <= bound:
        sys.exit(f"{name}: the engines' results differ")


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def serve(engine: str, path: Path, feeds: Arrays, start: Any, seconds: float) -> list[float]:
    run = open_model(engine, path)
    run(feeds)
    start.wait()
    stamps = [time.perf_counter()]
    while stamps[-1] < stamps[0] + seconds:
        run(feeds)
        stamps.append(time.perf_counter())
    return list(np.diff(stamps))


def race_on_shared_cores(models: Path, rounds: int, seconds: float) -> None:
    print("\n| Model | Processes | Runs/s | ONNX Runtime's | Ratio | p99, ms | ONNX Runtime's |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in ("mobilenet_v2", "resnet50", "minilm_128"):
        path, (feeds,) = models / f"{WORKLOADS[name].model}.onnx", WORKLOADS[name].feeds()
        for crowd, (servers, others) in CROWDS.items():
            times: dict[str, list[float]] = {engine: [] for engine in ENGINES}
            for engine in ENGINES * rounds:
                with (
                    SPAWN.Manager() as manager,
                    SPAWN.Pool(servers) as pool,
                    busy_processes(others),
                ):
                    job = (engine, path, feeds, manager.Barrier(servers), seconds)
                    for each in pool.starmap(serve, [job] * servers, chunksize=1):
                        times[engine] += each
            ours, theirs = (servers / np.mean(times[engine]) for engine in ENGINES)
            tails = " | ".join(f"{1e3 * np.percentile(times[e], 99):.1f}" for e in ENGINES)
            print(
                f"| {name} | {crowd} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {tails} |"
            )


def feeds_of_length(name: str, length: int) -> Arrays:
    """Each is the beginning of every longer one, so that a voice has less to say."""
    random = np.random.default_rng(0)
    if name == "wav2vec2":
        return {"input": random.standard_normal((1, length), np.float32)}
    tokens = random.integers(3, 100, (1, length))
    if name == "deberta":
        return {"ids": tokens, "mask": np.ones_like(tokens)}
    scales = np.array([0, 1, 0], np.float32)  # Without noise.
    return {"input": tokens, "input_lengths": np.array([length]), "scales": scales}


def see_each_length(engine: str, name: str, path: Path) -> tuple[float, float, Any]:
    """The mean ms, the MB that are added after the longest, and the shortest one's result."""
    run = open_model(engine, path)
    lengths = np.random.default_rng(0).permutation(LENGTHS[name])
    requests = [feeds_of_length(name, length) for length in lengths]
    run(feeds_of_length(name, LENGTHS[name].stop))
    before, start = resident_mb(), time.perf_counter()
    for feeds in requests:
        run(feeds)
    ms = 1e3 * (time.perf_counter() - start) / len(requests)
    return ms, resident_mb() - before, run(requests[lengths.argmin()])


def race_at_new_lengths(models: Path, voice: Path, rounds: int) -> None:
    print("\n| Model | ms | ONNX Runtime's | Ratio | Added, MB | ONNX Runtime's |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in LENGTHS:
        path = voice if name == "piper" else models / f"{name}.onnx"
        runs = [apart(see_each_length, engine, name, path) for engine in ENGINES * rounds]
        check(name, runs[0][2], runs[1][2])
        ours, theirs = (min(ms for ms, _, _ in runs[i::2]) for i in (0, 1))
        added = " | ".join(f"{max(mb for _, mb, _ in runs[i::2]):.0f}" for i in (0, 1))
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {added} |")


def time_loop(engine: str, name: str) -> tuple[float, Any]:
    """Microseconds for an iteration, and the result."""
    count = 1000
    feeds: Arrays = {"x": np.full((count, 64), 0.1, np.float32), "count": np.array(count)}
    run = open_model(engine, loop_model(name))
    return 1e3 * median_ms(run, feeds, 0.5, least_runs=5) / count, run(feeds)


def peak_of_deep_model(engine: str, name: str) -> tuple[float, Any]:
    x = np.random.default_rng(0).standard_normal((2048, 1024), np.float32)
    run = open_model(engine, deep_model(name, 32))
    before = resident_mb()
    result = run({"h0": x, "choice": np.array(True)})
    return resident_mb("VmHWM") - before, result


def race_in_control_flow(rounds: int) -> None:
    print("\n| Case | onnxrun | ONNX Runtime | Ratio |")
    print("|---|--:|--:|--:|")
    cases = [(f"A Loop that {name}, µs for an iteration", time_loop, name) for name in LOOPS]
    cases += [(f"32 layers with {name}, peak MB", peak_of_deep_model, name) for name in LAYERS]
    for title, measure, name in cases:
        runs = [apart(measure, engine, name) for engine in ENGINES * rounds]
        check(name, runs[0][1], runs[1][1])
        ours, theirs = (min(figure for figure, _ in runs[i::2]) for i in (0, 1))
        print(f"| {title} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} |")


def main() -> None:
    parts = ("cores", "lengths", "flow")
    parser = argparse.ArgumentParser(prog="./dev bench-serving", description=__doc__)
    parser.add_argument("models", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("voice", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2, help="of each round on shared cores")
    options = parser.parse_args()
    print(", ".join(f"{e} {importlib.import_module(e).__version__}" for e in ENGINES))
    if "cores" in options.only:
        race_on_shared_cores(options.models, options.rounds, options.seconds)
    if "lengths" in options.only:
        race_at_new_lengths(options.models, options.voice, options.rounds)
    if "flow" in options.only:
        race_in_control_flow(options.rounds)


if __name__ == "__main__":
    main()
