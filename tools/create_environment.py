"""Install the packages of an environment.yml with py-rattler, where there is no conda."""

from __future__ import annotations

import argparse
import asyncio
from pathlib import Path

import rattler
import yaml


async def create(file: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(file.read_text())
    records = await rattler.solve(
        wanted["channels"],
        wanted["dependencies"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("prefix", type=Path)
    options = parser.parse_args()
    asyncio.run(create(options.file, options.prefix))


if __name__ == "__main__":
    main()
