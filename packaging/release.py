"""Build the wheels, also without oneDNN, and the archive for C and C++. `./dev wheel` runs this."""

from __future__ import annotations

import argparse
import re
import shutil
import tempfile
from pathlib import Path

import conda_forge
from bundle import Bundle, run
from toolchain import ROOT, Toolchain

# The last one's wheel has the stable ABI, and serves every later version too.
PYTHONS = ("3.10", "3.11", "3.12")
LEAN = "-Ccmake.define.ONNXRUN_ONEDNN=OFF"


def build_wheel(version: str, toolchain: Toolchain, work: Path, dist: Path, *more: str) -> None:
    python = work / f"python{version}"
    conda_forge.install([f"python={version}", "pip"], python)
    # With the same folders each time, ccache has all but the extension module.
    settings = [f"-Ctoolchain={toolchain.folder}", f"-Cbuild-dir={work / 'cmake'}", *more]
    shutil.rmtree(work / "cmake", ignore_errors=True)
    run(
        python / "bin/python",
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--wheel-dir",
        dist,
        *settings,
        ROOT,
    )


def build_archive(toolchain: Toolchain, work: Path, dist: Path) -> None:
    (version,) = re.findall(
        r"project\(onnxrun VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text()
    )
    name, build = f"onnxrun-{version}-linux-x86_64", work / "cmake"
    variables = [f"-D{key}={value}" for key, value in toolchain.activate().items()]
    run("cmake", "-S", ROOT, "-B", build, "-G", "Ninja", "--fresh", *variables)
    run("cmake", "--build", build)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, name)
        run("cmake", "--install", build, "--prefix", root)
        Bundle(toolchain, root, root / "lib/onnxrun").make(notices=root / "share/onnxrun/licenses")
        shutil.make_archive(str(dist / name), "gztar", scratch, name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev wheel", description=__doc__)
    parser.add_argument("work", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("dist", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    shutil.rmtree(options.dist, ignore_errors=True)
    toolchain = Toolchain(options.work / "toolchain")
    for version in PYTHONS:
        build_wheel(version, toolchain, options.work, options.dist)
        build_wheel(version, toolchain, options.work, options.dist / "lean", LEAN)
    build_archive(toolchain, options.work, options.dist)
    for file in sorted(options.dist.rglob("onnxrun-*")):
        print(f"{file}  {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
