"""Builds and installs the latest commit in each way that the manual tells."""

import shutil

import pytest

from install.user import ROOT, RUNS_A_MODEL, SYSTEM_PYTHON, assert_examples_build, shell


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conda")
    shutil.copy(ROOT / "environment.yml", folder)
    shell("micromamba create --yes --file environment.yml --prefix ./onnxrun", folder)
    return folder / "onnxrun"


@pytest.fixture
def source(tmp_path):
    shell(f"git clone {ROOT} source", tmp_path, sees_checkout=True)
    return tmp_path / "source"


@pytest.mark.parametrize("what", [".", "git+file://$PWD"], ids=["folder", "git"])
def test_pip_in_a_plain_venv(source, examples, what):
    shell(f"{SYSTEM_PYTHON} -m venv ../venv; ../venv/bin/pip install {what}", source)
    shutil.rmtree(source)
    shell(f". ../venv/bin/activate; {RUNS_A_MODEL}", examples)


def test_pip_with_the_libraries_that_are_there(environment, source, examples):
    shell("pip install . --config-settings=libraries=system", source, environment)
    shutil.rmtree(source)
    shell(RUNS_A_MODEL, examples, environment)
    assert not list(environment.glob("lib/python*/site-packages/onnxrun/libs"))


def test_pip_names_what_is_missing(environment, source):
    hidden = "-Clibraries=system -Ccmake.define.CMAKE_DISABLE_FIND_PACKAGE_dnnl=ON"
    message = " ".join(shell(f"! pip install . {hidden}", source, environment).split())
    assert "dnnl, from the conda-forge package onednn" in message
    assert "micromamba create --file environment.yml" in message


def test_cmake(environment, source, examples):
    prefix = source.parent / "installed"
    shell(
        "cmake --preset release; cmake --build --preset release; "
        f"cmake --install build/release --prefix {prefix}",
        source,
        environment,
    )
    shutil.rmtree(source)
    assert_examples_build(prefix, examples)


def test_conda(source, examples):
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
    shell(RUNS_A_MODEL, examples, folder / "user")
    assert not list(folder.glob("user/lib/python*/site-packages/onnx"))
