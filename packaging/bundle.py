"""Make installed binaries self-contained, so that they load into any process on any recent Linux.

Their libraries are copied along under private names, symbols included. Else the loader could mix
them with another protobuf, oneDNN or OpenMP in the process, such as PyTorch's.

The C++ runtime has state that must exist only once, so it stays the system's. What GCC 8's lacks
is taken from the static runtime of our compiler into one small library.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import conda_forge
from elf import Binary, drop_version_needs, is_elf, versions_defined_by
from toolchain import Toolchain

RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")
BACKPORTS = "libonnxrun-backports.so"
# Members of libstdc++.a that hold the state of exceptions, locales, streams and old strings.
STATEFUL = re.compile(r"\((eh_globals|locale_init|ios_init|globals_io|cow-string-inst)\.o\)")
# They leave no library to copy, but their code is in ours.
COMPILED_IN = ("include/CLI/CLI.hpp", "include/nlohmann/json.hpp")
LINKER = "bin/x86_64-conda-linux-gnu-ld"


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def private(library: str) -> str:
    return "libonnxrun-" + library.removeprefix("lib")


class Bundle:
    """The binaries under `root`, with their libraries in `folder`."""

    def __init__(self, toolchain: Toolchain, root: Path, folder: Path) -> None:
        self.toolchain, self.folder = toolchain, folder
        self.binaries = {path: Binary.read(path) for path in root.rglob("*") if is_elf(path)}
        self.own_folders = sorted({path.parent for path in self.binaries if ".so" in path.name})
        self.libraries: dict[str, Path] = {}

    def make(self, notices: Path) -> None:
        self.folder.mkdir(parents=True)
        self.copy_libraries()
        runtime = [self.toolchain.oldest_runtime / name for name in RUNTIME]
        foreign = set().union(*(self.binaries[path].defined for path in self.libraries.values()))
        # Some symbols are merely a new version of an old one, which serves as well.
        systems = set().union(*(Binary.read(path).defined for path in runtime))
        backported = self.backport(runtime)
        with tempfile.NamedTemporaryFile("w") as renamed:
            renamed.writelines(
                f"{name} {name}.onnxrun\n" for name in (foreign | backported) - systems
            )
            renamed.flush()
            for path, binary in self.binaries.items():
                self.patch(path, binary, Path(renamed.name))
        self.copy_notices(notices)
        self.check()

    def check(self) -> None:
        """A symbol that is missing would otherwise show only on the user's machine."""
        (command,) = (path for path in self.binaries if path.name == "onnxrun")
        strict = {"LD_BIND_NOW": "1", "LD_LIBRARY_PATH": str(self.toolchain.oldest_runtime)}
        subprocess.run([command, "--version"], env=strict, check=True)

    def copy_libraries(self) -> None:
        pending = [name for binary in self.binaries.values() for name in binary.needed]
        for name in pending:
            source = self.toolchain.prefix / "lib" / name
            if name in RUNTIME or name in self.libraries or not source.exists():
                continue
            copy = self.libraries[name] = self.folder / private(name)
            shutil.copyfile(source, copy)
            self.binaries[copy] = Binary.read(copy)
            pending += self.binaries[copy].needed

    def backport(self, runtime: list[Path]) -> set[str]:
        """Returns the symbols that are too new for the runtime, and now come from BACKPORTS."""
        known = set().union(*map(versions_defined_by, runtime))
        symbols: set[str] = set()
        for path, binary in self.binaries.items():
            new = {
                symbol: version
                for symbol, (library, version) in binary.imported.items()
                if library in RUNTIME and version not in known
            }
            if new:
                drop_version_needs(path, set(new.values()))
                binary.needed.append(BACKPORTS)
                symbols.update(new)
        self.link_backports(symbols, runtime)
        return symbols

    def link_backports(self, symbols: Iterable[str], runtime: list[Path]) -> None:
        target, source = self.folder / BACKPORTS, Path(__file__).with_name("backports.cpp")
        with tempfile.TemporaryDirectory() as scratch:
            script, members = Path(scratch, "exports"), Path(scratch, "map")
            script.write_text(f"{{ global: {'; '.join(symbols)}; local: *; }};")
            flags = ["-shared", "-fPIC", "-O2", "-static-libstdc++", "-static-libgcc"]
            flags += [f"-Wl,--version-script={script},-Map={members},--gc-sections,-z,defs"]
            flags += [f"-Wl,--require-defined={symbol}" for symbol in symbols]
            # Named first, the old runtime gives all that it has.
            run(self.toolchain.tool("g++"), source, *runtime, *flags, "-o", target)
            if member := STATEFUL.search(members.read_text()):
                raise RuntimeError(f"backporting would copy {member[1]} of the C++ runtime")
        self.binaries[target] = Binary.read(target)

    def patch(self, path: Path, binary: Binary, renamed: Path) -> None:
        run(self.toolchain.tool("strip"), path)
        edits = ["--set-soname", path.name] if path.parent == self.folder else []
        for name in binary.needed:
            if name in self.libraries:
                edits += ["--replace-needed", name, private(name)]
            if name == BACKPORTS:
                edits += ["--add-needed", name]
        folders = [self.folder, *self.own_folders] if path.parent != self.folder else [self.folder]
        search = ":".join(f"$ORIGIN/{os.path.relpath(each, path.parent)}" for each in folders)
        run("patchelf", *edits, "--force-rpath", "--set-rpath", search, path)
        # Each edit leaves a copy of the table of names behind, so the one that enlarges it is last.
        run("patchelf", "--rename-dynamic-symbols", renamed, path)

    def copy_notices(self, notices: Path) -> None:
        # A link may belong to another package than its library does.
        real = [
            (self.toolchain.prefix / "lib" / name).resolve() for name in (*self.libraries, *RUNTIME)
        ]
        files = [f"lib/{path.name}" for path in real] + list(COMPILED_IN)
        lines = ["These are bundled, as conda-forge builds them from their public sources:\n\n"]
        for package, terms, texts in conda_forge.notices(self.toolchain.prefix, files):
            lines.append(f"{package}: {terms}\n")
            (notices / package).mkdir(parents=True)
            for text in filter(Path.is_file, texts):
                shutil.copy(text, notices / package)
        (notices / "NOTICE").write_text("".join(lines))
        # GCC's packages hold only the exception to this license.
        ((_, _, texts),) = conda_forge.notices(self.toolchain.prefix, [LINKER])
        shutil.copy(next(text for text in texts if text.name == "COPYING3"), notices / "GPL-3.0")
