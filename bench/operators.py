"""Race ONNX Runtime on single operators and short chains, to find the slow ones."""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from contestant import ENGINES, median_ms
from operator_cases import CASES, Case

COMPARED_ELEMENTS = 4099
WORST_SHOWN = 10


@dataclass
class Timing:
    ms: float
    excerpt: NDArray[Any]


def time_cases(engine: str, cases: list[Case], options: argparse.Namespace) -> list[Timing]:
    module = importlib.import_module(engine)
    timings = []
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(cases):
            path = Path(folder) / f"{number}.onnx"
            model, feeds = case.model_and_feeds()
            onnx.save(model, path)
            run = ENGINES[engine](module, path, options.threads, feeds)
            output = run(feeds)
            excerpt = output.flat[np.linspace(0, output.size - 1, COMPARED_ELEMENTS, dtype=int)]
            del output  # An engine may then reuse its memory, as it would in a server.
            timings.append(Timing(median_ms(run, feeds, options.seconds, least_runs=3), excerpt))
            path.unlink()
    return timings


def best_timings(cases: list[Case], options: argparse.Namespace) -> dict[str, list[Timing]]:
    """Each round of each engine gets a new process, since idle thread pools spin."""
    best: dict[str, list[Timing]] = {}
    for number in range(1, options.rounds + 1):
        for engine in ("onnxrun", "onnxruntime"):
            print(f"{engine}, round {number}/{options.rounds}", file=sys.stderr)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                timings = process.submit(time_cases, engine, cases, options).result()
            pairs = zip(best.get(engine, timings), timings, strict=True)
            best[engine] = [min(pair, key=lambda timing: timing.ms) for pair in pairs]
    return best


def differs(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    exact = theirs.astype(np.float64)
    # ONNX Runtime truncates a resized byte, and onnxrun rounds it.
    allowed = {"uint8": 1.0, "float16": 1e-2}.get(ours.dtype.name, 0.0)
    if ours.dtype.kind == "f":
        allowed += 1e-4 * np.abs(exact).max()
    return not np.abs(ours.astype(np.float64) - exact).max() <= allowed


def report(rows: list[tuple[str, float, float]], shows_all: bool) -> None:
    """Each row has a name, onnxrun's time and ONNX Runtime's."""
    ratios = [ours / theirs for _, ours, theirs in rows]
    over = [sum(ratio > limit for ratio in ratios) for limit in (1.5, 2)]
    print("The ratio is onnxrun's time over ONNX Runtime's, so below 1 onnxrun is faster.\n")
    print("| Cases | Geometric mean | Over 1.5 | Over 2 | Worst |\n|--:|--:|--:|--:|--:|")
    mean = geometric_mean(ratios)
    print(f"| {len(rows)} | {mean:.2f} | {over[0]} | {over[1]} | {max(ratios):.2f} |\n")
    if not shows_all:
        rows = sorted(rows, key=lambda row: row[2] / row[1])[:WORST_SHOWN]
    print("| Case | onnxrun, ms | ONNX Runtime, ms | Ratio |\n|---|--:|--:|--:|")
    for name, ours, theirs in rows:
        print(f"| {name} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="*", help="run the cases whose names match a regex")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    parser.add_argument("--seconds", type=float, default=0.05, help="for a case in a round")
    parser.add_argument("--all", action="store_true", help="list each case, and not just the worst")
    options = parser.parse_args()
    cases = [case for case in CASES if re.search("|".join(options.pattern), case.name)]
    if not cases:
        sys.exit("no case has such a name")

    best = best_timings(cases, options)
    results = list(zip(cases, best["onnxrun"], best["onnxruntime"], strict=True))
    report([(case.name, a.ms, b.ms) for case, a, b in results], options.all)
    if wrong := [case.name for case, a, b in results if differs(a.excerpt, b.excerpt)]:
        sys.exit(f"the engines disagree on: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
