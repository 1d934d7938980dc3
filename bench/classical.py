"""Race onnxrun against ONNX Runtime on tree ensembles. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import importlib
import itertools
import multiprocessing
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contestant import median_ms, open_session

ENGINES = ("onnxrun", "onnxruntime")
ROWS = (1, 10_000)
FEATURES = 30


def table(rows: int, seed: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal((rows, FEATURES), np.float32)


def exports() -> Iterator[tuple[str, Any]]:
    """As their converters write them by default: all classifiers but XGBoost's end in a ZipMap."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn import ensemble

    x = table(5000, seed=0)
    y = np.sin(x[:, :8]).sum(1) + x[:, 8] * x[:, 9] + table(5000, seed=1)[:, 0] / 2
    two, five = y > 0, np.digitize(y, [-2, -0.5, 0.5, 2])
    types = [("X", FloatTensorType([None, FEATURES]))]
    for name, estimator, target in (
        ("random forest, 5 classes", ensemble.RandomForestClassifier(random_state=0), five),
        ("random forest, regression", ensemble.RandomForestRegressor(50, random_state=0), y),
        ("gradient boosting, 2 classes", ensemble.GradientBoostingClassifier(), 1 * two),
    ):
        yield name, skl2onnx.to_onnx(estimator.fit(x, target), x[:1])
    for name, estimator, target in (
        ("XGBoost, 5 classes", xgboost.XGBClassifier(), five),
        ("XGBoost, regression", xgboost.XGBRegressor(n_estimators=300), y),
    ):
        yield name, onnxmltools.convert_xgboost(estimator.fit(x, target), initial_types=types)
    for name, estimator, target in (
        ("LightGBM, 2 classes", lightgbm.LGBMClassifier(verbose=-1), 1 * two),
        ("LightGBM, regression", lightgbm.LGBMRegressor(verbose=-1), y),
    ):
        yield name, onnxmltools.convert_lightgbm(estimator.fit(x, target), initial_types=types)


def measure(engine: str, path: Path, threads: int) -> tuple[list[float], NDArray[Any]]:
    """Single rows change from run to run, or the processor would learn their paths."""
    module = importlib.import_module(engine)
    module.set_default_logger_severity(3)  # LightGBM's exports declare a wrong shape.
    session = open_session(module, path, threads)
    x = table(max(ROWS), seed=2)
    singles = itertools.cycle([{"X": row[None]} for row in x])
    runs = (lambda _: session.run(None, next(singles)), lambda feeds: session.run(None, feeds))
    times = [median_ms(run, {"X": x}, 0.5, least_runs=5) for run in runs]
    return times, session.run(None, {"X": x})[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-classical", description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    peer = "| ONNX Runtime's | Ratio"
    print(f"| Model | One row, µs {peer} | 10,000 rows, ms {peer} |")
    print("|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as folder:
        for name, model in list(exports()):
            (path := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
            rounds = []
            for engine in ENGINES * options.rounds:
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    rounds.append(pool.apply(measure, (engine, path, options.threads)))
            if np.isclose(rounds[0][1], rounds[1][1], atol=1e-4).mean() < 0.99:
                raise SystemExit(f"{name}: the engines disagree")
            (one, many), (their_one, their_many) = (
                np.min([times for times, _ in rounds[i::2]], axis=0) for i in (0, 1)
            )
            print(
                f"| {name} | {1e3 * one:.1f} | {1e3 * their_one:.1f} | {their_one / one:.2f} "
                f"| {many:.1f} | {their_many:.1f} | {their_many / many:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
