"""Check formatting, static analysis, types and structure. Warnings are errors."""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

# The layers, and the parts of each. A part may include itself and whatever comes before it.
LAYERS = {
    "graph": ("include", "core", "operators", "ir", "files", "onnx", "api"),
    "shape": (
        "include",
        "dim",
        "facts",
        "rules",
        "infer",
        "match",
        "sizes",
        "search",
        "conform",
        "diagnose",
        "repair",
    ),
    "kernels": ("simd", "core", "compose", "native", "ops", "onednn", "dispatch"),
    "engine": ("include", "rewrite", "compile", "run", "api", "cli"),
}
PARTS = [(layer, part) for layer, parts in LAYERS.items() for part in parts]
FOLDERS = (*LAYERS, "bench", "examples", "packaging", "python", "tests")

# The headers and names of libraries that stay in one place, so that nothing else depends on them.
CONFINED = {
    r"[<\"](onnx|google/protobuf)/|\b(onnx|google::protobuf)::": "graph/onnx/",
    r"[<\"](oneapi/)?dnnl|\bdnnl(::|_)|\bDNNL_": "kernels/onednn/",
    r"[<\"]hwy/|\b(hwy|hn)::|\bHWY_": "kernels/simd/",
    r"<omp\.h>|\bomp_\w+\(|#pragma omp": "kernels/core/threads.cpp",
    r"<re2/|<utf8proc\.h>|\bRE2\b|\butf8proc_": "kernels/ops/text.cpp",
}


def cpp_files() -> list[Path]:
    return sorted(
        p for f in FOLDERS for p in Path(f).rglob("*") if p.suffix in (".h", ".c", ".cpp")
    )


def includes_of(path: Path) -> list[str]:
    return re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE)


def locate(include: str) -> Path | None:
    """The project's own header of that name."""
    candidates = (Path(include), *(Path(layer, "include", include) for layer in LAYERS))
    return next((path for path in candidates if path.is_file()), None)


def structure_faults(path: Path) -> Iterator[str]:
    if path.parts[0] not in LAYERS:
        return
    if path.parts[:2] not in PARTS:
        yield f"{path}: it is in none of its layer's parts"
        return
    allowed = PARTS[: PARTS.index((path.parts[0], path.parts[1])) + 1]
    for include in includes_of(path):
        header = locate(include)
        if header and header.parts[:2] not in allowed:
            yield f"{path}: {include} belongs to a later layer or part"
        if header and "include" in path.parts and "include" not in header.parts:
            yield f"{path}: a public header includes the private {include}"
    code = re.sub(r"//.*", "", path.read_text())
    for names, home in CONFINED.items():
        if (found := re.search(names, code)) and not path.as_posix().startswith(home):
            yield f"{path}: {found[0]} may stand in {home} alone"


def check_structure(files: Sequence[Path]) -> bool:
    faults = [fault for path in files for fault in structure_faults(path)]
    for fault in faults:
        print(fault)
    return not faults


class Tidy:
    """Runs clang-tidy, but not again on what it has passed with the same headers and settings."""

    def __init__(self, build: Path) -> None:
        self.build = build
        self.passed = build / "tidy"
        self.passed.mkdir(exist_ok=True)
        entries = json.loads((build / "compile_commands.json").read_text())
        self.commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
        self.compiler = shlex.split(entries[0]["command"])[0]

    def fingerprint(self, source: Path) -> str:
        settings = (folder / ".clang-tidy" for folder in source.parents)
        seen, pending = {path for path in settings if path.exists()}, [source]
        while pending:
            if (path := pending.pop()) not in seen:
                seen.add(path)
                pending += filter(None, map(locate, includes_of(path)))
        contents = b"".join(path.read_bytes() for path in sorted(seen))
        return sha256(contents + self.commands.get(source.resolve(), "").encode()).hexdigest()

    def check(self, source: Path) -> bool:
        mark = self.passed / self.fingerprint(source)
        if mark.exists():
            return True
        # Clang's -fopenmp does not look in GCC's folder, and chokes on an attribute in its omp.h.
        gcc_headers = subprocess.check_output(
            [self.compiler, "-print-file-name=include"], text=True
        )
        flags = [f"-idirafter{gcc_headers.strip()}", "-D__malloc__(...)=__malloc__"]
        command = ["clang-tidy", "--quiet", "-p", str(self.build), str(source)]
        command += [f"--extra-arg={flag}" for flag in flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            mark.touch()
        else:
            print(result.stdout or result.stderr, end="", flush=True)
        return result.returncode == 0

    def units(self, files: Sequence[Path]) -> list[Path]:
        """The build's unity files, which spare parsing the same headers, and the other sources."""
        unity = [path for path in self.commands if path.suffix == ".cxx"]
        covered = {Path(source).resolve() for path in unity for source in includes_of(path)}
        return unity + [p for p in files if p.suffix == ".cpp" and p.resolve() not in covered]

    def check_all(self, files: Sequence[Path]) -> bool:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            verdicts = list(pool.map(self.check, self.units(files)))
        return all(verdicts)


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--fix", action="store_true", help="format, and apply ruff's fixes")
    options = parser.parse_args()
    files = cpp_files()
    if options.fix:
        succeeds("clang-format", "-i", *files)
        succeeds("ruff", "check", "--quiet", "--fix-only")
        succeeds("ruff", "format", "--quiet")

    verdicts = {
        "clang-format": succeeds("clang-format", "--dry-run", "--Werror", *files),
        "structure": check_structure(files),
        "ruff format": succeeds("ruff", "format", "--quiet", "--check"),
        "ruff check": succeeds("ruff", "check", "--quiet"),
        "mypy": succeeds("mypy", "--no-error-summary"),
        "clang-tidy": Tidy(options.build).check_all(files),
    }
    if failed := [name for name, passed in verdicts.items() if not passed]:
        sys.exit(f"lint failed: {', '.join(failed)}")
    print(f"lint passed: {', '.join(verdicts)}")


if __name__ == "__main__":
    main()
