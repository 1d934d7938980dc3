"""Time one engine on one workload. Each gets a process of its own, since idle thread pools spin."""

from __future__ import annotations

import argparse
import importlib
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workloads import WORKLOADS, Arrays

Runner = Callable[[Arrays], NDArray[Any]]


def open_onnxrun(module: Any, path: Path, threads: int, _: Arrays, **options: str) -> Runner:
    session = module.Session(path, threads=threads, **options)
    return lambda feeds: session.run(feeds)["output"]


def open_session(module: Any, path: Path, threads: int) -> Any:
    """onnxrun has this interface of ONNX Runtime's too."""
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    return module.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def open_onnxruntime(module: Any, path: Path, threads: int, _: Arrays) -> Runner:
    session = open_session(module, path, threads)
    return lambda feeds: session.run(None, feeds)[0]


def open_openvino(
    module: Any, path: Path, threads: int, example: Arrays, precision: str = "float32"
) -> Runner:
    core = module.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in example.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    if precision == "float32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"  # It chooses bfloat16 where the CPU has that.
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True)[0]


ENGINES: dict[str, Callable[..., Runner]] = {
    "onnxrun": open_onnxrun,
    "onnxruntime": open_onnxruntime,
    "openvino": open_openvino,
}


def resident_mb(field: str = "VmRSS") -> float:
    """The field VmHWM gives the peak."""
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def median_ms(run: Runner, feeds: Arrays, seconds: float, least_runs: int) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least_runs or time.perf_counter() < end:
        start = time.perf_counter()
        run(feeds)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("models", type=Path)
    parser.add_argument("result", type=Path, help="where to save the output")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--precision")
    options = parser.parse_args()
    own = {"backend": options.backend} if options.engine == "onnxrun" else {}
    own |= {"precision": options.precision} if options.precision else {}
    workload = WORKLOADS[options.workload]
    feeds, *later = workload.feeds(options.batch)

    module = importlib.import_module(options.engine)
    memory_before, start = resident_mb("VmHWM"), time.perf_counter()
    run = ENGINES[options.engine](
        module, options.models / f"{workload.model}.onnx", options.threads, feeds, **own
    )
    opened = time.perf_counter()
    output = run(feeds)
    start_ms = 1e3 * (time.perf_counter() - start)
    if later:
        outputs = [output, *map(run, later)]
        ms = 1e3 * (time.perf_counter() - opened)
        output = np.concatenate([each.ravel() for each in outputs])
    else:
        median_ms(run, feeds, options.seconds / 4, least_runs=1)  # Warm-up.
        ms = median_ms(run, feeds, options.seconds, least_runs=5)
    np.save(options.result, output)
    measured = {
        "version": module.__version__.split("-")[0],
        "ms": ms,
        "start_ms": start_ms,
        "memory_mb": resident_mb("VmHWM") - memory_before,
    }
    print(json.dumps(measured))


if __name__ == "__main__":
    main()
