"""ONNX's own backend suite, as the installed package has it and with its own tolerances."""

import unittest
import warnings
from pathlib import Path

import onnx.backend.test
import pytest

import onnxrun.backend

# Making the runner makes the suite's data anew, and some of that overflows on purpose.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    GROUPS = onnx.backend.test.BackendTest(onnxrun.backend).test_cases
del GROUPS["OnnxBackendRealModelTest"]
CASES = {
    name.removeprefix("test_").removesuffix("_cpu"): group
    for group in GROUPS.values()
    for name in vars(group)
    if name.endswith("_cpu")
}


def read_failures():
    """Each reason is followed by its cases, on indented lines."""
    lines = Path(__file__).with_name("failures.txt").read_text().splitlines()
    return [name for line in lines if line.startswith(" ") for name in line.split()]


FAILURES = read_failures()


def run(name):
    try:
        getattr(CASES[name](), f"test_{name}_cpu")()
    except unittest.SkipTest as skipped:
        pytest.fail(f"the suite skipped it: {skipped}")


@pytest.mark.parametrize("name", sorted(CASES.keys() - FAILURES))
def test_passes(name):
    run(name)


@pytest.mark.parametrize("name", FAILURES)
def test_fails_as_listed(name):
    with pytest.raises((AssertionError, TypeError, onnxrun.Error)):
        run(name)


def test_the_documented_counts_are_true():
    nodes = {name for name, group in CASES.items() if group is GROUPS["OnnxBackendNodeModelTest"]}
    text = " ".join((Path(__file__).parents[2] / "docs/operators.md").read_text().split())
    for names, noun in ((nodes, "node tests"), (CASES.keys() - nodes, "model tests")):
        assert f"{len(names - set(FAILURES))} of the {len(names)} {noun}" in text
