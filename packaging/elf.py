"""What bundling needs to know of an ELF file, and the one edit that patchelf cannot make."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile


@dataclass(frozen=True)
class Binary:
    """A shared library or a program, as it was when it was read."""

    needed: list[str]
    defined: set[str]
    # The library and the version that each versioned import names.
    imported: dict[str, tuple[str, str]]

    @staticmethod
    def read(path: Path) -> Binary:
        with path.open("rb") as file:
            elf = ELFFile(file)
            needed = [
                tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
            ]
            needs, indices = (
                elf.get_section_by_name(f".gnu.{x}") for x in ("version_r", "version")
            )
            versions = {
                version["vna_other"]: (library.name, version.name)
                for library, wanted in (needs.iter_versions() if needs else ())
                for version in wanted
            }
            defined, imported = set(), {}
            for i, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
                if symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS"):
                    defined.add(symbol.name)
                elif needs and (version := versions.get(indices.get_symbol(i)["ndx"])):
                    imported[symbol.name] = version
        return Binary(needed, defined - {""}, imported)


def is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def versions_defined_by(path: Path) -> set[str]:
    with path.open("rb") as file:
        definitions = ELFFile(file).get_section_by_name(".gnu.version_d")
        return {next(names).name for _, names in definitions.iter_versions()}


def drop_version_needs(path: Path, names: set[str]) -> None:
    """Let the symbols of these versions have any, and no longer ask the loader for the versions."""
    data = bytearray(path.read_bytes())
    with path.open("rb") as file:
        elf = ELFFile(file)
        needs, indices = (elf.get_section_by_name(f".gnu.{x}") for x in ("version_r", "version"))
        dropped, need_at = set(), needs["sh_offset"]
        for need, wanted in needs.iter_versions():
            kept, at = [], need_at + need["vn_aux"]
            for version in wanted:
                if version.name in names:
                    dropped.add(version["vna_other"])
                else:
                    kept.append(at)
                at += version["vna_next"]
            # Each Elf64_Verneed heads a list of Elf64_Vernaux, linked by relative offsets.
            struct.pack_into("<H", data, need_at + 2, len(kept))
            struct.pack_into("<I", data, need_at + 8, kept[0] - need_at)
            for here, after in zip(kept, [*kept[1:], kept[-1]], strict=True):
                struct.pack_into("<I", data, here + 12, after - here)
            need_at += need["vn_next"]
        for i in range(indices.num_symbols()):
            if indices.get_symbol(i)["ndx"] in dropped:
                struct.pack_into("<H", data, indices["sh_offset"] + 2 * i, 1)  # VER_NDX_GLOBAL
    path.write_bytes(data)
