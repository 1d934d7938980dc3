"""Race onnxrun against ONNX Runtime and OpenVINO. docs/benchmarks.md gives the method."""

from __future__ import annotations

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from workloads import GROUPS, WORKLOADS

TOLERANCE = 1e-4
# A contestant is an engine, and after a colon its precision, unless that is float32.
FLOAT32_RACE = ("onnxrun", "onnxruntime", "openvino")


@dataclass
class Result:
    version: str
    ms: float
    start_ms: float
    memory_mb: float
    error: float = 0  # In the 2-norm, relative to ONNX Runtime's output.

    def best(self, other: Result) -> Result:
        return Result(
            self.version,
            min(self.ms, other.ms),
            min(self.start_ms, other.start_ms),
            min(self.memory_mb, other.memory_mb),
        )


Standings = dict[str, Result]


def race_as_installed() -> tuple[str, ...]:
    """Where OpenVINO chooses float32 by itself, one measurement of it serves both races."""
    openvino = importlib.import_module("openvino")
    chosen = openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    return "onnxrun:fast", "onnxruntime", "openvino" if chosen == "f32" else f"openvino:{chosen}"


def compete(contestant: str, workload: str, options: argparse.Namespace, scratch: Path) -> Result:
    engine, _, precision = contestant.partition(":")
    command = [sys.executable, str(Path(__file__).with_name("contestant.py")), engine, workload]
    command += [str(options.models), str(scratch / f"{contestant}.npy"), f"--precision={precision}"]
    command += [
        f"--{name}={getattr(options, name)}" for name in ("threads", "batch", "seconds", "backend")
    ]
    return Result(**json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def check_outputs(workload: str, standings: Standings, scratch: Path) -> None:
    reference = np.load(scratch / "onnxruntime.npy").astype(np.float64)
    for contestant, result in standings.items():
        difference = np.load(scratch / f"{contestant}.npy") - reference
        result.error = float(np.linalg.norm(difference) / np.linalg.norm(reference))
        error = np.abs(difference).max() / np.abs(reference).max()
        if contestant in FLOAT32_RACE and not error <= TOLERANCE:
            sys.exit(f"{workload}: {contestant} is {error:.1e} of the largest output off")


def race(workload: str, contestants: list[str], options: argparse.Namespace) -> Standings:
    # OpenVINO is always given its shape, so it sits out where that changes.
    if WORKLOADS[workload].changes_shape:
        contestants = [name for name in contestants if not name.startswith("openvino")]
    standings: Standings = {}
    with tempfile.TemporaryDirectory() as folder:
        for round_number in range(1, options.rounds + 1):
            for name in contestants:
                result = compete(name, workload, options, Path(folder))
                standings[name] = result.best(standings.get(name, result))
            check_outputs(workload, standings, Path(folder))
            times = ", ".join(f"{name} {best.ms:.4g}" for name, best in standings.items())
            print(f"{workload}, round {round_number}/{options.rounds}: {times} ms", file=sys.stderr)
    return standings


def ratio(standings: Standings, field: tuple[str, ...] = FLOAT32_RACE) -> float:
    ours, *peers = field
    return min(standings[peer].ms for peer in peers if peer in standings) / standings[ours].ms


def report_latency(results: dict[str, Standings]) -> None:
    print("\n| Workload | onnxrun, ms | ONNX Runtime, ms | OpenVINO, ms | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for name, standings in results.items():
        times = " | ".join(f"{standings[e].ms:.4g}" if e in standings else "" for e in FLOAT32_RACE)
        print(f"| {name} | {times} | {ratio(standings):.2f} |")
    print(f"| geometric mean | | | | {geometric_mean(map(ratio, results.values())):.2f} |")


def report_as_installed(results: dict[str, Standings], field: tuple[str, ...]) -> None:
    print(f"\nAs installed: {', '.join(field)}\n")
    print(
        "| Workload | `fast`, ms | Error | ONNX Runtime, ms | OpenVINO, ms | Error "
        "| Gain over float32 | Ratio |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name, standings in results.items():
        ours, reference, peer = (standings[contestant] for contestant in field)
        ratios.append((standings["onnxrun"].ms / ours.ms, ratio(standings, field)))
        print(
            f"| {name} | {ours.ms:.4g} | {ours.error:.0e} | {reference.ms:.4g} | {peer.ms:.4g} "
            f"| {peer.error:.0e} | {ratios[-1][0]:.2f} | {ratios[-1][1]:.2f} |"
        )
    gain, lead = (geometric_mean(column) for column in zip(*ratios, strict=True))
    print(f"| geometric mean | | | | | | {gain:.2f} | {lead:.2f} |")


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


def report(
    results: dict[str, Standings], installed: tuple[str, ...], options: argparse.Namespace
) -> None:
    cpu = Path("/proc/cpuinfo").read_text().split("model name")[-1].split(":")[1].splitlines()[0]
    versions = {
        f"{e} {each[e].version}" for each in results.values() for e in each if e in FLOAT32_RACE
    }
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
        if installed:
            report_as_installed(fixed, installed)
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
    parser.add_argument("--float32", action="store_true", help="leave out the race as installed")
    options = parser.parse_args()
    installed = () if options.float32 or options.backend == "onednn" else race_as_installed()
    contestants = sorted({*FLOAT32_RACE, *installed})
    chosen = [workload for name in options.only for workload in GROUPS.get(name, [name])]
    report(
        {workload: race(workload, contestants, options) for workload in chosen}, installed, options
    )


if __name__ == "__main__":
    main()
