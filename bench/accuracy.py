"""The errors of `precision="fast"` and of OpenVINO's bfloat16, on trained networks."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workloads import Arrays


def error(result: NDArray[Any], reference: NDArray[Any]) -> str:
    return f"{np.linalg.norm(np.float64(result) - reference) / np.linalg.norm(reference):.1e}"


def in_bfloat16(path: Path, feeds: Arrays) -> Any:
    """OpenVINO emulates it on a CPU that has AVX-512 but no bfloat16."""
    core = importlib.import_module("openvino").Core()
    model = core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "bf16"})
    is_honoured = model.get_property("INFERENCE_PRECISION_HINT").get_type_name() == "bf16"
    return model(feeds)[0] if is_honoured else None


def main() -> None:
    onnxrun = importlib.import_module("onnxrun")
    print("\n| Network | `fast` | OpenVINO's bfloat16 |\n|---|--:|--:|")
    for sample in sorted(Path(sys.argv[1], "trained").glob("*.npz")):
        path, feeds = sample.with_suffix(".onnx"), dict(np.load(sample))
        exact, fast = (
            next(iter(onnxrun.Session(path, precision=precision).run(feeds).values()))
            for precision in ("float32", "fast")
        )
        peer = in_bfloat16(path, feeds)
        theirs = "" if peer is None else error(peer, exact)
        print(f"| {sample.stem} | {error(fast, exact)} | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
