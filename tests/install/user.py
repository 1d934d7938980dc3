"""Runs commands as a user would: in a plain environment, with this checkout out of sight."""

import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
SYSTEM_PYTHON = "/usr/bin/python3"
RUNS_A_MODEL = """
onnxrun conv3d_batchnorm.onnx --input clip.npy --output scores.npy
python -c '
import numpy, onnxrun, sys
scores = onnxrun.Session("conv3d_batchnorm.onnx").run({"clip": numpy.load("clip.npy")})["scores"]
assert scores.size > 1 and numpy.array_equal(scores, numpy.load("scores.npy"))
assert onnxrun.__file__.startswith(sys.prefix) and "onnx" not in sys.modules'
"""


def shell(script, folder, conda=None, sees_checkout=False):
    """Returns what was printed. `conda` is the prefix of an environment to activate."""
    activate = ["micromamba", "run", "--prefix", str(conda)] if conda else []
    command = [*activate, "bash", "-ec", script]
    if not sees_checkout:
        hide = f"mount -t tmpfs none {shlex.quote(str(ROOT))} && exec {shlex.join(command)}"
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command,
        cwd=folder,
        env=variables | {"PATH": "/usr/local/bin:/usr/bin:/bin"},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


def assert_examples_build(prefix, examples):
    """With the system's own compiler, which sees none of the libraries' headers."""
    printed = shell(
        f"""cmake -S . -B out -DCMAKE_PREFIX_PATH={prefix} > /dev/null
        cmake --build out > /dev/null
        export PKG_CONFIG_PATH={prefix}/lib/pkgconfig
        g++ -std=c++20 classify.cpp $(pkg-config --cflags --libs onnxrun) -o by_hand
        gcc -std=c99 classify.c $(pkg-config --cflags --libs onnxrun) -o in_c
        env -i {prefix}/bin/onnxrun conv3d_batchnorm.onnx --input clip.npy > /dev/null
        env -i ./in_c conv3d_batchnorm.onnx > /dev/null
        env -i out/classify conv3d_batchnorm.onnx clip.npy; echo
        env -i ./by_hand conv3d_batchnorm.onnx clip.npy""",
        examples,
    )
    with_cmake, by_hand = (list(map(float, part.split())) for part in printed.split("\n\n"))
    assert with_cmake == by_hand != []
