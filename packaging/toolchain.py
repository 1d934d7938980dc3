"""The compiler and the libraries of a self-contained build."""

from __future__ import annotations

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

import conda_forge

ROOT = Path(__file__).parents[1]
# An activated conda environment sets these to its own folders.
FOREIGN_VARIABLES = (
    "CFLAGS",
    "CPPFLAGS",
    "CXXFLAGS",
    "LDFLAGS",
    "CMAKE_ARGS",
    "CMAKE_PREFIX_PATH",
    "CONDA_PREFIX",
)


@dataclass(frozen=True)
class Toolchain:
    """Lives in one folder, which can be used again."""

    folder: Path

    @property
    def prefix(self) -> Path:
        return self.folder / "prefix"

    @property
    def oldest_runtime(self) -> Path:
        """The folder of GCC 8's libstdc++ and libgcc, the oldest that manylinux_2_28 allows."""
        return self.folder / "gcc8/lib"

    def tool(self, name: str) -> Path:
        return self.prefix / f"bin/x86_64-conda-linux-gnu-{name}"

    def install(self) -> None:
        if (platform.system(), platform.machine(), platform.libc_ver()[0]) != (
            "Linux",
            "x86_64",
            "glibc",
        ):
            raise SystemExit(
                "onnxrun brings its own compiler and libraries only on x86-64 Linux with glibc. "
                "Elsewhere, install them and add: --config-settings=libraries=system"
            )
        listed = (ROOT / "environment.yml").read_text().partition("dependencies:")[2]
        conda_forge.install(re.findall(r"- (.*)", listed.partition("# Tools")[0]), self.prefix)
        conda_forge.install(["libstdcxx-ng=8.5", "libgcc-ng=8.5"], self.oldest_runtime.parent)

    def python_headers(self, version: str) -> Path:
        """For a Python that has none, as Debian's without python3-dev."""
        prefix = self.folder / f"python{version}"
        conda_forge.install([f"python={version}"], prefix)
        return prefix / f"include/python{version}"

    def activate(self) -> dict[str, str]:
        """Set the process's environment up for a build, and return CMake's variables for it."""
        for name in FOREIGN_VARIABLES:
            os.environ.pop(name, None)
        os.environ["CXX"] = str(self.tool("g++"))
        return {
            # Debian's pyconfig.h includes a file from there.
            "CMAKE_CXX_FLAGS": "-idirafter /usr/include",
            "CMAKE_PREFIX_PATH": str(self.prefix),
            "CMAKE_UNITY_BUILD": "ON",
            "ONNXRUN_BUNDLED": "ON",
        }
