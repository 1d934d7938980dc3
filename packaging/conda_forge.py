"""Install packages from conda-forge with py-rattler, which needs no conda."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def install(specs: Iterable[str], prefix: Path, platform: str = "linux-64") -> None:
    """Make the prefix hold these packages, in builds for glibc 2.28, and what they need."""
    # pip installs it only after it has asked the backend, which imports this, what it requires.
    import rattler

    async def solve_and_install() -> None:
        subdir = rattler.Platform(platform)
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in (("__glibc", "2.28"), ("__linux", "4.18"), ("__unix", "0"))
        ]
        records = await rattler.solve(
            ["conda-forge"], list(specs), platforms=[subdir, "noarch"], virtual_packages=system
        )
        await rattler.install(records, prefix, platform=subdir, show_progress=False)

    asyncio.run(solve_and_install())


def notices(prefix: Path, files: Iterable[str]) -> Iterator[tuple[str, str, list[Path]]]:
    """The name, license and license texts of each package that holds one of the prefix's files."""
    wanted = set(files)
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = json.loads(path.read_text())
        if not wanted.intersection(record["files"]):
            continue
        wanted.difference_update(record["files"])
        texts = [prefix / file for file in record["files"] if file.startswith("share/licenses/")]
        texts += Path(record["extracted_package_dir"], "info/licenses").rglob("*")
        yield f"{record['name']}-{record['version']}", record["license"], texts
    if wanted:
        raise RuntimeError(f"no package holds {', '.join(sorted(wanted))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+")
    options = parser.parse_args()
    install(options.specs, options.prefix, os.environ.get("CONDA_SUBDIR", "linux-64"))


if __name__ == "__main__":
    main()
