"""A correction changes what a model's nodes say. So `check` tells of it, and `repair` writes it."""

import numpy as np
import onnx
import pytest

import onnxrun
from support import assert_close, build, load, normal, saved

PHASE = """g (float[n,k,1] signal) => (phase)
        <int64 first = {0}, int64 second = {1}, float zero = {0}, float pi = {3.14159265}> {
            bins = DFT<onesided = 1>(signal)
            x = Gather<axis = 2>(bins, first) y = Gather<axis = 2>(bins, second)
            ratio = Div(y, x) angle = Atan(ratio) up = Add(angle, pi) down = Sub(angle, pi)
            [test] is_above = Greater(y, zero) left = Where(is_above, up, down)
            is_left = Less(x, zero) phase = Where(is_left, left, angle)
        }"""


def assert_gives_phases(session, length):
    signal = normal(16, length, 1)
    expected = np.angle(np.fft.rfft(np.float64(signal[..., 0])))
    assert (expected == np.pi).any()
    assert_close(session.run({"signal": signal})["phase"], np.float32(expected))


@pytest.mark.parametrize("length", [20, 37, 74])
def test_the_phase_that_pytorch_exports_is_pi_in_negative_real_bins(length):
    assert_gives_phases(load(build(PHASE)), length)


def test_check_reports_the_phase_and_repair_writes_it(tmp_path):
    path, fixed = saved(build(PHASE), tmp_path), tmp_path / "fixed.onnx"
    (problem,) = onnxrun.check(path).problems
    assert (problem.is_error, problem.node) == (False, "test")
    assert "the phase -pi, where PyTorch gives pi" in problem.message

    repairs = onnxrun.repair(path, fixed)
    assert "Greater 'test' becomes a GreaterOrEqual" in [c.description for c in repairs.changes]
    assert repairs.remaining == []
    onnx.checker.check_model(fixed, full_check=True)
    assert_gives_phases(onnxrun.Session(fixed, optimize=False), 20)
    with pytest.raises(AssertionError, match="Not equal"):
        assert_gives_phases(onnxrun.Session(path, optimize=False), 20)


def test_an_angle_that_is_not_of_a_spectrum_is_left_alone(tmp_path):
    model = build(PHASE.replace("DFT<onesided = 1>(signal)", "Concat<axis = 2>(signal, signal)"))
    assert onnxrun.check(saved(model, tmp_path)).problems == []
