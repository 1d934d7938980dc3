"""Segment whole scans, against MONAI on each peer. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contestant import ENGINES, resident_mb
from workloads import Arrays

TILE = (96, 96, 96)
SCAN = (512, 512, 300)
THREADS = len(os.sched_getaffinity(0))


def write_scan(path: Path, shape: tuple[int, ...]) -> None:
    scan = np.lib.format.open_memmap(path, "w+", np.int16, (1, 1, *shape))
    generator = np.random.default_rng(0)
    for plane in scan[0, 0]:
        plane[:] = generator.integers(-1000, 1000, plane.shape, np.int16)


def first_tile(scan: NDArray[Any]) -> Arrays:
    return {"input": scan[..., : TILE[0], : TILE[1], : TILE[2]].astype(np.float32)}


def segment(model: Path, scan: NDArray[Any]) -> tuple[NDArray[Any], dict[str, float]]:
    module = importlib.import_module("onnxrun")
    start = time.perf_counter()
    session = module.Session(model, threads=THREADS)
    run_tiled = functools.partial(session.run_tiled, {"input": scan}, TILE, argmax=True)
    labels = run_tiled()["output"]
    measured = {"seconds": time.perf_counter() - start, "peak_mb": resident_mb("VmHWM")}

    # A plain run follows each tile, so that a change in the machine's speed meets both alike.
    feeds, plain = first_tile(scan), []
    out = session.run(feeds)
    run = functools.partial(session.run, feeds, out=out)
    both = timeit.timeit(
        lambda: run_tiled(progress=lambda *_: plain.append(timeit.timeit(run, number=1))), number=1
    )
    return labels, measured | {"over_runs": both / sum(plain) - 1}


def segment_with_monai(
    engine: str, threads: int, model: Path, scan: NDArray[Any]
) -> tuple[NDArray[Any], dict[str, float]]:
    module, torch, inferers = map(importlib.import_module, (engine, "torch", "monai.inferers"))
    torch.set_num_threads(threads)
    start = time.perf_counter()
    run = ENGINES[engine](module, model, THREADS, first_tile(scan))
    scores = inferers.sliding_window_inference(
        torch.from_numpy(scan).float(),
        TILE,
        sw_batch_size=1,
        predictor=lambda tile: torch.from_numpy(run({"input": tile.contiguous().numpy()})),
        mode="gaussian",
    )
    torch.set_num_threads(THREADS)
    labels = scores.max(dim=1, keepdim=True).indices.byte().numpy()  # Faster than `argmax`.
    return labels, {"seconds": time.perf_counter() - start, "peak_mb": resident_mb("VmHWM")}


def race(model: Path, scratch: Path, rounds: int) -> None:
    write_scan(scratch / "scan.npy", SCAN)
    results: dict[str, list[dict[str, float]]] = {engine: [] for engine in ENGINES}
    for round_ in range(rounds):
        # PyTorch's threads may help between the tiles, or spin against the peer's.
        threads = 1 if round_ % 2 else THREADS
        for engine, rows in results.items():
            words = [sys.executable, __file__, model.parent, "--as", engine, threads, scratch]
            rows.append(json.loads(subprocess.check_output(list(map(str, words)))))
    best = {name: min(each, key=lambda row: row["seconds"]) for name, each in results.items()}
    ours, labels = best["onnxrun"], np.load(scratch / "onnxrun.npy")
    print("| | Seconds | Ratio | Peak MB | Labels that differ |\n|---|--:|--:|--:|--:|")
    for name, row in best.items():
        differing = np.mean(np.load(scratch / f"{name}.npy") != labels)
        if differing > 1e-4:
            sys.exit(f"{name} gives other labels for {differing:.2%} of the voxels")
        print(
            f"| {name} | {row['seconds']:.1f} | {row['seconds'] / ours['seconds']:.2f} "
            f"| {row['peak_mb']:.0f} | {differing:.0e} |"
        )
    print(f"\nThe whole takes {ours['over_runs']:.2f} times its tiles' runs.\n")


def measure_command(model: Path, scratch: Path) -> None:
    print("| Scan, for 25 classes | Seconds | Peak MB |\n|---|--:|--:|")
    for shape in (SCAN, (*SCAN[:2], 10 * SCAN[2])):
        write_scan(scratch / "scan.npy", shape)
        words = ["onnxrun", str(model), "--input", "scan.npy", "--output", "labels.npy", "--argmax"]
        words += ["--tile", "x".join(map(str, TILE))]
        start = time.perf_counter()
        # A child's peak would begin at this process's own, so `time` is its parent.
        done = subprocess.run(
            ["time", "--format=%M", *words], cwd=scratch, capture_output=True, check=True
        )
        seconds, peak = time.perf_counter() - start, int(done.stderr) * 1024 / 1e6
        print(f"| {'x'.join(map(str, shape))} | {seconds:.0f} | {peak:.0f} |")


def export_25_classes(path: Path) -> None:
    torch, networks = map(importlib.import_module, ("torch", "monai.networks.nets"))
    network = networks.UNet(3, 1, 25, (16, 32, 64, 128), (2, 2, 2)).eval()
    torch.onnx.export(network, torch.zeros(1, 1, *TILE), path, dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--as", dest="contestant", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    model = options.models / "monai_unet.onnx"
    if options.contestant:
        engine, threads, folder = options.contestant
        scan = np.load(Path(folder, "scan.npy"))
        if engine == "onnxrun":
            labels, measured = segment(model, scan)
        else:
            labels, measured = segment_with_monai(engine, int(threads), model, scan)
        np.save(Path(folder, f"{engine}.npy"), labels)
        print(json.dumps(measured))
        return
    with tempfile.TemporaryDirectory(dir=options.models) as scratch:
        race(model, Path(scratch), options.rounds)
        export_25_classes(Path(scratch, "classes.onnx"))
        measure_command(Path(scratch, "classes.onnx"), Path(scratch))


if __name__ == "__main__":
    main()
