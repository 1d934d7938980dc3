"""pip's build backend: scikit-build-core, with a compiler and libraries that it brings itself.

It takes these config settings beside scikit-build-core's own:
    libraries=system    build against what is installed, and bundle nothing
    toolchain=FOLDER    keep the compiler and the libraries there, for later builds
"""

from __future__ import annotations

import inspect
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from scikit_build_core import build

from toolchain import Toolchain

Settings = dict[str, Any]
PLATFORM = "manylinux_2_28_x86_64"


def bundles(settings: Settings | None) -> bool:
    libraries = (settings or {}).get("libraries", "bundled")
    if libraries not in ("bundled", "system"):
        raise SystemExit(f"libraries must be bundled or system, not {libraries}")
    return bool(libraries == "bundled")


def passed_on(settings: Settings | None) -> Settings:
    return {k: v for k, v in (settings or {}).items() if k not in ("libraries", "toolchain")}


def hook(name: str) -> Callable[..., Any]:
    """One of scikit-build-core's, which would refuse our settings."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        own = getattr(build, name)
        bound = inspect.signature(own).bind(*arguments, **keywords).arguments
        return own(**bound | {"config_settings": passed_on(bound.get("config_settings"))})

    return call


# An editable install bundles nothing.
build_editable = hook("build_editable")
build_sdist = hook("build_sdist")
get_requires_for_build_editable = hook("get_requires_for_build_editable")
get_requires_for_build_sdist = hook("get_requires_for_build_sdist")
prepare_metadata_for_build_wheel = hook("prepare_metadata_for_build_wheel")


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    own = Path(__file__).with_name("requirements.txt").read_text().splitlines()
    needed: list[str] = build.get_requires_for_build_wheel(passed_on(config_settings))
    return needed + [line for line in own if bundles(config_settings) and not line.startswith("#")]


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = passed_on(config_settings)
    if not bundles(config_settings):
        return str(build.build_wheel(wheel_directory, settings, metadata_directory))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        toolchain = Toolchain(Path((config_settings or {}).get("toolchain", scratch)).absolute())
        toolchain.install()
        variables = toolchain.activate()
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            headers = toolchain.python_headers(sysconfig.get_python_version())
            variables["Python_INCLUDE_DIR"] = str(headers)
        defines = {f"cmake.define.{key}": value for key, value in variables.items()}
        plain = scratch / build.build_wheel(name, defines | settings)
        bundled = bundle_wheel(plain, toolchain)
        shutil.move(bundled, Path(wheel_directory, bundled.name))
        return bundled.name


def bundle_wheel(plain: Path, toolchain: Toolchain) -> Path:
    from bundle import Bundle  # Its requirements come after the first import of this file.

    def wheel(*arguments: str | Path) -> str:
        return subprocess.check_output([sys.executable, "-m", "wheel", *arguments], text=True)

    wheel("unpack", plain, "--dest", plain.parent / "unpacked")
    (root,) = plain.parent.glob("unpacked/*")
    (metadata,) = root.glob("*.dist-info")
    Bundle(toolchain, root, root / "onnxrun/libs").make(notices=metadata / "licenses")
    # nanobind is compiled in, and with it robin_map, whose header starts with its license.
    nanobind = distribution("nanobind")
    for file in nanobind.files or ():
        if file.name in ("LICENSE", "robin_map.h"):
            (folder := metadata / f"licenses/nanobind-{nanobind.version}").mkdir(exist_ok=True)
            shutil.copy(str(file.locate()), folder)
    with (metadata / "licenses/NOTICE").open("a") as notice:
        notice.write(
            f"\nFrom PyPI:\n\nnanobind-{nanobind.version}: BSD-3-Clause, with robin_map: MIT\n"
        )
    wheel("pack", root, "--dest-dir", plain.parent)
    return plain.with_name(wheel("tags", "--platform-tag", PLATFORM, plain).strip())
