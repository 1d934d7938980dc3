"""ONNX's own backend suite, as the installed package has it and with its own tolerances."""

import unittest
from functools import partial
from pathlib import Path

import onnx.backend.test
import pytest

import onnxrun.backend
from standard.cases import CASES, GROUPS, NODE_CASES
from standard.failures import REASONS, Outcome
from support import BACKENDS


def run(name):
    try:
        getattr(CASES[name](), f"test_{name}_cpu")()
    except unittest.SkipTest as skipped:
        pytest.fail(f"the suite skipped it: {skipped}")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", sorted(CASES.keys() - REASONS.keys()))
def test_passes(name, backend, monkeypatch):
    monkeypatch.setattr(onnxrun.backend, "Session", partial(onnxrun.Session, backend=backend))
    run(name)


@pytest.mark.parametrize("name", REASONS)
def test_fails_for_the_stated_reason(name, monkeypatch):
    compare, compared = onnx.backend.test.BackendTest.assert_similar_outputs, []
    case = NODE_CASES.get(f"test_{name}")

    def compare_and_note(ref_outputs, outputs, *bounds, **more_bounds):
        compared.append((ref_outputs, outputs))
        compare(ref_outputs, outputs, *bounds, **more_bounds)

    def run_repeatedly():
        """The ten unseeded draws of a Bernoulli test equal NumPy's now and then, by chance."""
        for _ in range(20):
            compared.clear()
            run(name)

    monkeypatch.setattr(
        onnx.backend.test.BackendTest, "assert_similar_outputs", staticmethod(compare_and_note)
    )
    with pytest.raises((AssertionError, TypeError, onnxrun.Error)) as failure:
        run_repeatedly()
    given = (case.model, case.data_sets[0][0]) if case else (None, None)
    REASONS[name](Outcome(failure.value, *given, *(compared[0] if compared else (None, None))))


def test_the_documented_counts_are_true():
    nodes = {name for name, group in CASES.items() if group is GROUPS["OnnxBackendNodeModelTest"]}
    text = " ".join((Path(__file__).parents[2] / "docs/operators.md").read_text().split())
    for names, noun in ((nodes, "node tests"), (CASES.keys() - nodes, "model tests")):
        assert f"{len(names - REASONS.keys())} of the {len(names)} {noun}" in text
