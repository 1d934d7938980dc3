"""Race onnxrun against ONNX Runtime and OpenVINO. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from contestant import ENGINES
from workloads import WORKLOADS

TOLERANCE = 1e-4


@dataclass
class Result:
    version: str
    ms: float
    start_ms: float
    memory_mb: float

    def best(self, other: Result) -> Result:
        return Result(
            self.version,
            min(self.ms, other.ms),
            min(self.start_ms, other.start_ms),
            min(self.memory_mb, other.memory_mb),
        )


Standings = dict[str, Result]


def compete(engine: str, workload: str, options: argparse.Namespace, scratch: Path) -> Result:
    command = [sys.executable, str(Path(__file__).with_name("contestant.py")), engine, workload]
    command += [str(options.models), str(scratch / f"{engine}.npy")]
    command += [f"--threads={options.threads}", f"--seconds={options.seconds}"]
    return Result(**json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def check_outputs(workload: str, scratch: Path) -> None:
    reference = np.load(scratch / "onnxruntime.npy")
    for engine in ("onnxrun", "openvino"):
        error = (
            np.abs(np.load(scratch / f"{engine}.npy") - reference).max() / np.abs(reference).max()
        )
        if not error <= TOLERANCE:
            sys.exit(f"{workload}: {engine} is {error:.1e} of the largest output from onnxruntime")


def race(workload: str, options: argparse.Namespace) -> Standings:
    standings: Standings = {}
    with tempfile.TemporaryDirectory() as folder:
        for round_number in range(1, options.rounds + 1):
            for engine in ENGINES:
                result = compete(engine, workload, options, Path(folder))
                standings[engine] = result.best(standings.get(engine, result))
            check_outputs(workload, Path(folder))
            times = ", ".join(f"{engine} {best.ms:.4g}" for engine, best in standings.items())
            print(f"{workload}, round {round_number}/{options.rounds}: {times} ms", file=sys.stderr)
    return standings


def ratio(standings: Standings) -> float:
    return min(standings["onnxruntime"].ms, standings["openvino"].ms) / standings["onnxrun"].ms


def report(results: dict[str, Standings], threads: int) -> None:
    cpu = Path("/proc/cpuinfo").read_text().split("model name")[-1].split(":")[1].splitlines()[0]
    versions = [
        f"{engine} {result.version}" for engine, result in next(iter(results.values())).items()
    ]
    print(f"\n{cpu.strip()}, {threads} threads; {', '.join(versions)}\n")
    print("| Workload | onnxrun, ms | ONNX Runtime, ms | OpenVINO, ms | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for name, standings in results.items():
        times = " | ".join(f"{result.ms:.4g}" for result in standings.values())
        print(f"| {name} | {times} | {ratio(standings):.2f} |")
    print(f"| geometric mean | | | | {geometric_mean(map(ratio, results.values())):.2f} |")

    print("\n| Workload | Start, ms | ONNX Runtime's | Peak memory, MB | ONNX Runtime's |")
    print("|---|--:|--:|--:|--:|")
    for name, standings in results.items():
        ours, theirs = standings["onnxrun"], standings["onnxruntime"]
        figures = (ours.start_ms, theirs.start_ms, ours.memory_mb, theirs.memory_mb)
        print(f"| {name} | {' | '.join(f'{figure:.0f}' for figure in figures)} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("models", type=Path, help=argparse.SUPPRESS)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=WORKLOADS,
        default=list(WORKLOADS),
        metavar="WORKLOAD",
        help=", ".join(WORKLOADS),
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="of timed runs in each round")
    options = parser.parse_args()
    report({name: race(name, options) for name in options.only}, options.threads)


if __name__ == "__main__":
    main()
