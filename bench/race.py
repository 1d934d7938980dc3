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
from workloads import GROUPS, WORKLOADS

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
    command += [
        f"--{name}={getattr(options, name)}" for name in ("threads", "batch", "seconds", "backend")
    ]
    return Result(**json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def check_outputs(workload: str, scratch: Path) -> None:
    reference = np.load(scratch / "onnxruntime.npy")
    for path in scratch.iterdir():
        error = np.abs(np.load(path) - reference).max() / np.abs(reference).max()
        if not error <= TOLERANCE:
            sys.exit(f"{workload}: {path.stem} is {error:.1e} of the largest output off")


def race(workload: str, options: argparse.Namespace) -> Standings:
    # OpenVINO is always given its shape, so it sits out where that changes.
    engines = [e for e in ENGINES if e != "openvino" or not WORKLOADS[workload].changes_shape]
    standings: Standings = {}
    with tempfile.TemporaryDirectory() as folder:
        for round_number in range(1, options.rounds + 1):
            for engine in engines:
                result = compete(engine, workload, options, Path(folder))
                standings[engine] = result.best(standings.get(engine, result))
            check_outputs(workload, Path(folder))
            times = ", ".join(f"{engine} {best.ms:.4g}" for engine, best in standings.items())
            print(f"{workload}, round {round_number}/{options.rounds}: {times} ms", file=sys.stderr)
    return standings


def ratio(standings: Standings) -> float:
    peers = [result.ms for engine, result in standings.items() if engine != "onnxrun"]
    return min(peers) / standings["onnxrun"].ms


def report_latency(results: dict[str, Standings]) -> None:
    print("\n| Workload | onnxrun, ms | ONNX Runtime, ms | OpenVINO, ms | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for name, standings in results.items():
        times = " | ".join(f"{standings[e].ms:.4g}" if e in standings else "" for e in ENGINES)
        print(f"| {name} | {times} | {ratio(standings):.2f} |")
    print(f"| geometric mean | | | | {geometric_mean(map(ratio, results.values())):.2f} |")


def report_costs(results: dict[str, Standings]) -> None:
    print(
        "\n| Workload | Start, ms | ONNX Runtime's | Share | Memory, MB | ONNX Runtime's | Share |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    shares = []
    for name, standings in results.items():
        ours, theirs = standings["onnxrun"], standings["onnxruntime"]
        pairs = ((ours.start_ms, theirs.start_ms), (ours.memory_mb, theirs.memory_mb))
        print(f"| {name} | {' | '.join(f'{a:.0f} | {b:.0f} | {a / b:.2f}' for a, b in pairs)} |")
        if name != "mlp":
            shares.append([a / b for a, b in pairs])
    if shares:
        start, memory = (geometric_mean(column) for column in zip(*shares, strict=True))
        print(f"| geometric mean, without mlp | | | {start:.2f} | | | {memory:.2f} |")


def report(results: dict[str, Standings], options: argparse.Namespace) -> None:
    cpu = Path("/proc/cpuinfo").read_text().split("model name")[-1].split(":")[1].splitlines()[0]
    versions = {f"{e} {result.version}" for each in results.values() for e, result in each.items()}
    settings = (f"{name}: {getattr(options, name)}" for name in ("threads", "batch", "backend"))
    print(f"\n{cpu.strip()}; {'; '.join(settings)}")
    print(", ".join(sorted(versions)))
    for members in GROUPS.values():
        if chosen := {name: results[name] for name in members if name in results}:
            report_latency(chosen)
    if fixed := {name: each for name, each in results.items() if not WORKLOADS[name].changes_shape}:
        mean = geometric_mean(map(ratio, fixed.values()))
        print(
            f"\nOver all {len(fixed)} workloads of a fixed shape, the geometric mean is {mean:.2f}."
        )
        report_costs(fixed)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("models", type=Path, help=argparse.SUPPRESS)
    names = [*GROUPS, *WORKLOADS]
    parser.add_argument(
        "--only", nargs="+", choices=names, default=GROUPS, metavar="NAME", help=", ".join(names)
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--backend", choices=["auto", "onednn", "native"], default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="of timed runs in each round")
    options = parser.parse_args()
    chosen = [workload for name in options.only for workload in GROUPS.get(name, [name])]
    report({workload: race(workload, options) for workload in chosen}, options)


if __name__ == "__main__":
    main()
