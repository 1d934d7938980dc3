"""A fusion that nearly matched says why it did not."""

import numpy as np
import pytest

from differential import model_for
from support import command, load, normal, saved

WEIGHTS = {
    **{name: np.float32(value) for name, value in {"zero": 0, "half": 0.5, "one": 1}.items()},
    **{name: np.float32(value) for name, value in {"two": 2, "root": 1.414, "tiny": 1e-6}.items()},
    "whole_two": np.int64(2),
    "first": np.int64([0]),
    "last": np.int64([-1]),
    "margins": np.int64([0, 0, 1, 0, 0, 1]),
    "filters": normal(4, 4, 3),
    "row": normal(4),
}
X = normal(2, 4, 4)
GELU = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) [end] y = Mul(m, half)"
NORM = """m = ReduceMean(x, last) d = Sub(x, m) s = Pow(d, two) [mean] v = ReduceMean(s, {})
    e = Add(v, tiny) r = Sqrt(e) n = Div(d, r) [end] y = Mul(n, row)"""
ATTEND = "s = MatMul(x, x) {} [end] y = MatMul(p, x)"


def missed(body, outputs="y", x=X):
    session = load(model_for(body, [{"x": x}], outputs, **WEIGHTS))
    return session.profile({"x": x}).missed_fusions


@pytest.mark.parametrize(
    ("body", "outputs", "note"),
    [
        (GELU, "y", "Gelu, at Mul 'end': 'root' is 1.414, and not 1.4142136"),
        (
            "[gate] s = Sigmoid(x) [end] y = Mul(x, s) [other] z = Neg(s)",
            "y, z",
            "Swish, at Mul 'end': Sigmoid 'gate' is also read by Neg 'other'",
        ),
        (
            "[gate] s = HardSigmoid(x) [end] y = Mul(x, s)",
            "y",
            "HardSwish, at Mul 'end': HardSigmoid 'gate' has other constants than 1/6 and 1/2",
        ),
        (
            NORM.format("first"),
            "y",
            "LayerNormalization, at Mul 'end': ReduceMean 'mean' is not a mean over the last axis "
            "alone, which it keeps",
        ),
        (
            ATTEND.format("[soft] p = Softmax<axis = 1>(s)"),
            "y",
            "Attention, at MatMul 'end': Softmax 'soft' is not over the last axis",
        ),
        (
            ATTEND.format("[soft] p = Softmax(s)"),
            "y, p",
            "Attention, at MatMul 'end': Softmax 'soft' is an output",
        ),
        (
            '[pad] p = Pad<mode = "edge">(x, margins) [end] y = Conv(p, filters)',
            "y",
            "padding, at Conv 'end': Pad 'pad' does not fill with zeros",
        ),
        (
            "c = Conv(x, filters) [end] y = Relu(c)",
            "y, c",
            "epilogue, at Relu 'end': something else reads 'c' too",
        ),
    ],
)
def test_the_reason_is_told_once(body, outputs, note):
    assert missed(body, outputs) == [note]


def test_a_residual_of_another_shape_is_a_reason():
    (note,) = missed("c = Conv(x, filters) m = ReduceMean(x, last) y = Add(c, m)")
    assert note.endswith(
        "'m' may have another shape than 'c': float32[2, 4, 1] and float32[2, 4, 2]"
    )


def test_an_exponent_may_be_an_integer():
    model = model_for(NORM.format("last").replace("two", "whole_two"), [{"x": X}], **WEIGHTS)
    assert [node.op for node in load(model).profile({"x": X}).nodes] == ["LayerNormalization"]


def test_another_type_is_a_reason():
    (note,) = missed("s = Sigmoid(x) y = Mul(x, s)", x=np.float64(X))
    assert note.endswith("makes float64, and not float32")


@pytest.mark.parametrize(
    "body", [NORM.format("last"), ATTEND.format("p = Softmax(s)"), "s = Tanh(x) y = Mul(x, s)"]
)
def test_what_is_fused_or_resembles_no_fusion_has_no_note(body):
    assert missed(body) == []


def test_bench_prints_it(tmp_path):
    path = saved(model_for(GELU, [{"x": X}], **WEIGHTS), tmp_path)
    assert "not fused  Gelu, at Mul 'end'" in command("bench", path, "--runs=1").stdout
