"""Segment whole scans, against MONAI on each peer. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contestant import ENGINES, median_ms, resident_mb

TILE = (96, 96, 96)
SCAN = (512, 512, 300)
OVERLAP = 0.25
THREADS = len(os.sched_getaffinity(0))


def write_scan(path: Path, shape: tuple[int, ...]) -> None:
    scan = np.lib.format.open_memmap(path, "w+", np.int16, (1, 1, *shape))
    generator = np.random.default_rng(0)
    for plane in scan[0, 0]:
        plane[:] = generator.integers(-1000, 1000, plane.shape, np.int16)


def segment(engine: str, model: Path, scan: NDArray[Any]) -> tuple[NDArray[Any], dict[str, float]]:
    """The labels, and the seconds from the scan in memory to them."""
    module = importlib.import_module(engine)
    example = {"input": scan[..., : TILE[0], : TILE[1], : TILE[2]].astype(np.float32)}
    if engine == "onnxrun":
        start, counts = time.perf_counter(), []
        session = module.Session(model, threads=THREADS)
        labels = session.run_tiled(
            {"input": scan},
            TILE,
            overlap=OVERLAP,
            argmax=True,
            progress=lambda _, n: counts.append(n),
        )["output"]
        seconds = time.perf_counter() - start
        out = session.run(example)
        ms = median_ms(lambda feeds: session.run(feeds, out=out)["output"], example, 3, 5)
        return labels, {"seconds": seconds, "runs": counts[0] * ms / 1e3}

    torch, inferers = map(importlib.import_module, ("torch", "monai.inferers"))
    # PyTorch's threads would spin against the peer's between the tiles.
    torch.set_num_threads(int(os.environ.get("TT", 1)))
    start = time.perf_counter()
    run = ENGINES[engine](module, model, THREADS, example)
    scores = inferers.sliding_window_inference(
        torch.from_numpy(scan).float(),
        TILE,
        1,
        lambda tile: torch.from_numpy(run({"input": tile.contiguous().numpy()})),
        OVERLAP,
        "gaussian",
    )
    torch.set_num_threads(THREADS)
    labels = scores.max(dim=1, keepdim=True).indices.byte().numpy()  # Faster than `argmax`.
    return labels, {"seconds": time.perf_counter() - start}


def race(model: Path, scratch: Path, rounds: int) -> None:
    write_scan(scratch / "scan.npy", SCAN)
    results: dict[str, list[dict[str, float]]] = {engine: [] for engine in ENGINES}
    for engine in [*ENGINES] * rounds:
        words = [sys.executable, __file__, str(model.parent), "--as", engine, str(scratch)]
        results[engine].append(json.loads(subprocess.check_output(words)))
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
    print(f"\nThe whole takes {ours['seconds'] / ours['runs']:.2f} times its tiles' runs.\n")


def measure_command(model: Path, scratch: Path) -> None:
    print("| Scan, for 25 classes | Seconds | Peak MB |\n|---|--:|--:|")
    for shape in (SCAN, (*SCAN[:2], 10 * SCAN[2])):
        write_scan(scratch / "scan.npy", shape)
        words = ["onnxrun", str(model), "--input", "scan.npy", "--output", "labels.npy", "--argmax"]
        words += ["--tile", "x".join(map(str, TILE)), "--overlap", str(OVERLAP)]
        start = time.perf_counter()
        # A child's peak would begin at this process's own, so `time` is its parent.
        done = subprocess.run(
            ["time", "--format=%M", *words], cwd=scratch, capture_output=True, check=True
        )
        seconds, peak = time.perf_counter() - start, int(done.stderr) * 1024 / 1e6
        print(f"| {'×'.join(map(str, shape))} | {seconds:.0f} | {peak:.0f} |")


def export_25_classes(path: Path) -> None:
    torch, networks = map(importlib.import_module, ("torch", "monai.networks.nets"))
    network = networks.UNet(3, 1, 25, (16, 32, 64, 128), (2, 2, 2)).eval()
    torch.onnx.export(network, torch.zeros(1, 1, *TILE), path, dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--as", dest="contestant", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    model = options.models / "monai_unet.onnx"
    if options.contestant:
        engine, folder = options.contestant
        labels, measured = segment(engine, model, np.load(Path(folder, "scan.npy")))
        np.save(Path(folder, f"{engine}.npy"), labels)
        print(json.dumps(measured | {"peak_mb": resident_mb("VmHWM")}))
        return
    with tempfile.TemporaryDirectory(dir=options.models) as scratch:
        race(model, Path(scratch), options.rounds)
        export_25_classes(Path(scratch, "classes.onnx"))
        measure_command(Path(scratch, "classes.onnx"), Path(scratch))


if __name__ == "__main__":
    main()
