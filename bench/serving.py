"""Measure what a Session that lives long, or a model that is very large, takes."""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import onnxrun
from contestant import resident_mb


def run_text(session: onnxrun.Session, batch: int, length: int) -> None:
    ones = np.ones((batch, length), np.int64)
    session.run({"ids": ones, "mask": ones})


def smaller_shapes(models: Path) -> str:
    session = onnxrun.Session(models / "minilm.onnx")
    run_text(session, 4, 128)
    before = resident_mb()
    for batch, length in np.ndindex(3, 120):
        run_text(session, batch + 1, length + 1)
    return f"minilm: 360 shapes after the largest add {resident_mb() - before:.1f} MB"


def changing_shapes(models: Path, name: str) -> str:
    session, random = onnxrun.Session(models / f"{name}.onnx"), np.random.default_rng(0)
    sizes = []
    for _ in range(5):
        for _ in range(2000):
            if name == "minilm":
                run_text(session, *random.integers(1, (5, 17)))
            else:
                session.run({"input": np.ones((1, 3, *random.integers(8, 72, 2)), np.float32)})
        sizes.append(f"{resident_mb():.0f}")
    return f"{name}: after each 2,000 of 10,000 runs of random shapes, {', '.join(sizes)} MB"


def release(models: Path) -> str:
    session = onnxrun.Session(models / "minilm.onnx")
    run_text(session, 1, 8)
    before = resident_mb()
    run_text(session, 128, 128)
    grown = resident_mb()
    session.release_memory()
    return f"minilm: {before:.0f} MB, {grown:.0f} after one huge run, {resident_mb():.0f} released"


def idle(models: Path) -> str:
    session = onnxrun.Session(models / "minilm.onnx")
    run_text(session, 1, 128)
    used = []
    for _ in range(2):
        start = time.process_time()
        time.sleep(1)
        used.append(1e3 * (time.process_time() - start))
    return (
        f"idle: {used[0]:.1f} ms of CPU in the first second after a run, {used[1]:.1f} in the next"
    )


def write_graph(path: Path, form: str, count: int) -> None:
    """In a fan, all results are alive at once."""
    make = onnx.helper.make_node
    nodes = [
        make("Add", [f"v{i if form == 'chain' else 0}", "one"], [f"v{i + 1}"])
        for i in range(count - 1)
    ]
    last = [f"v{count - 1}"] if form == "chain" else [node.output[0] for node in nodes]
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 17]> g (float[n] v0) => (y) <float one = {1}> {}'
    )
    model.graph.node.extend([*nodes, make("Concat", last, ["y"], axis=0)])
    onnx.save(model, path)


def write_heavy(path: Path, layers: int, width: int) -> None:
    nodes = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(layers))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 17]> g (float[n] v0) => (v{layers}) {{ {nodes} }}'
    )
    with path.with_suffix(".data").open("wb") as data:
        for i in range(layers):
            weight = model.graph.initializer.add(name=f"w{i}", dims=[width, width])
            weight.data_type, weight.data_location = weight.FLOAT, weight.EXTERNAL
            weight.external_data.add(key="location", value=path.with_suffix(".data").name)
            weight.external_data.add(key="offset", value=str(data.tell()))
            np.roll(np.eye(width, dtype=np.float32), i, axis=1).tofile(data)
    onnx.save(model, path)


def first_result(path: Path, feed: Any, expected: Any) -> str:
    before, start = resident_mb(), time.perf_counter()
    session = onnxrun.Session(path)
    loaded = time.perf_counter()
    (result,) = session.run({"v0": feed}).values()
    ran = time.perf_counter()
    if not np.array_equal(result, expected):
        raise RuntimeError(f"{path.stem} gives a wrong result")
    return (
        f"{path.stem}: loads in {loaded - start:.2f} s, first runs in {ran - loaded:.2f} s, "
        f"peaks at {resident_mb('VmHWM') - before:.0f} MB"
    )


def report(measure: Callable[..., str], *arguments: object) -> None:
    """In a process of its own, so that no measurement inherits another's memory."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(measure, arguments), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-serving", description=__doc__)
    parser.add_argument("models", type=Path, help=argparse.SUPPRESS)
    models = parser.parse_args().models
    with tempfile.TemporaryDirectory() as folder:
        for form in ("chain", "fan"):
            for count in (10_000, 100_000):
                write_graph(path := Path(folder, f"{form} of {count} nodes.onnx"), form, count)
                expected = [count - 1] if form == "chain" else np.ones(count - 1)
                report(first_result, path, [0], expected)
        write_heavy(path := Path(folder, "2684 MB of weights.onnx"), layers=10, width=8192)
        feed = np.arange(8192, dtype=np.float32)
        report(first_result, path, feed, np.roll(feed, sum(range(10))))
    for measure in (smaller_shapes, release, idle):
        report(measure, models)
    for name in ("minilm", "resnet18"):
        report(changing_shapes, models, name)


if __name__ == "__main__":
    main()
