"""Installs the latest commit as the manual says, outside the checkout. It needs micromamba."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RUNS_A_MODEL = """
onnxrun conv3d_batchnorm.onnx --input clip.npy --output scores.npy
python -c '
import numpy, onnxrun, sys
scores = onnxrun.Session("conv3d_batchnorm.onnx").run({"clip": numpy.load("clip.npy")})["scores"]
assert scores.size > 1 and numpy.array_equal(scores, numpy.load("scores.npy"))
assert onnxrun.__file__.startswith(sys.prefix) and "onnx" not in sys.modules'
"""


def shell(script, folder, prefix=None):
    """Runs in an activated environment, if there is a prefix, and returns what was printed."""
    activate = ["micromamba", "run", "--prefix", prefix] if prefix else []
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [*activate, "bash", "-ec", script],
        cwd=folder,
        env=variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("conda") / "onnxrun"
    shell(f"micromamba create --yes --file environment.yml --prefix {prefix}", ROOT)
    return prefix


@pytest.fixture
def source(tmp_path):
    shell(f"git clone {ROOT} source", tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path / "source"


@pytest.mark.parametrize("what", [".", "git+file://$PWD"], ids=["folder", "git"])
def test_pip(environment, source, what):
    shell(f"pip uninstall --yes onnxrun; pip install {what}", source, environment)
    shutil.rmtree(source)
    shell(RUNS_A_MODEL, source.parent / "examples", environment)


def test_pip_names_what_is_missing(environment, source):
    hidden = "-Ccmake.define.CMAKE_DISABLE_FIND_PACKAGE_dnnl=ON"
    message = " ".join(shell(f"! pip install . {hidden}", source, environment).split())
    assert "dnnl, from the conda-forge package onednn" in message
    assert "micromamba create --file environment.yml" in message


def test_cmake(environment, source):
    prefix = source.parent / "installed"
    shell(
        "cmake --preset release; cmake --build --preset release; "
        f"cmake --install build/release --prefix {prefix}",
        source,
        environment,
    )
    shutil.rmtree(source)
    examples = source.parent / "examples"
    # The system's own compiler, which sees none of the libraries' headers.
    printed = shell(
        f"""cmake -S . -B out -DCMAKE_PREFIX_PATH={prefix} > /dev/null
        cmake --build out > /dev/null
        export PKG_CONFIG_PATH={prefix}/lib/pkgconfig
        c++ -std=c++20 classify.cpp $(pkg-config --cflags --libs onnxrun) -o by_hand
        cc -std=c99 classify.c $(pkg-config --cflags --libs onnxrun) -o in_c
        {prefix}/bin/onnxrun conv3d_batchnorm.onnx --input clip.npy > /dev/null
        ./in_c conv3d_batchnorm.onnx > /dev/null
        out/classify conv3d_batchnorm.onnx clip.npy; echo
        ./by_hand conv3d_batchnorm.onnx clip.npy""",
        examples,
    )
    with_cmake, by_hand = (list(map(float, part.split())) for part in printed.split("\n\n"))
    assert with_cmake == by_hand != []
    included = re.findall(
        r"#include <(.*)>", "".join(path.read_text() for path in prefix.rglob("*.h"))
    )
    assert all(
        name.startswith("onnxrun/") or re.fullmatch(r"\w+|std\w+\.h", name) for name in included
    )


def test_conda(source):
    folder = source.parent
    shell("micromamba create --yes --channel conda-forge --prefix ./builder rattler-build", folder)
    shell(
        "rattler-build build --recipe packaging/recipe.yaml --channel conda-forge "
        "--output-dir ../channel",
        source,
        folder / "builder",
    )
    shutil.rmtree(source)
    shutil.rmtree(folder / "channel/bld")
    shell(
        "micromamba create --yes --prefix ./user --channel ./channel --channel conda-forge onnxrun",
        folder,
    )
    shell(RUNS_A_MODEL, folder / "examples", folder / "user")
    assert not list(folder.glob("user/lib/python*/site-packages/onnx"))
