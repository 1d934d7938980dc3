"""Group normalisation as PyTorch spells it, and what a Winograd convolution takes over."""

import numpy as np
import pytest

import onnxrun
from differential import computing_operators, model_for
from support import load, normal

WEIGHTS = {
    "w": normal(16, 16, 3, 3, 3) / 20,
    "wide": normal(16, 32, 3, 3, 3) / 20,
    "point": normal(16, 16, 1, 1, 1),
    "scale": normal(16, seed=1),
    "shift": normal(16, seed=2),
    "groups": np.int64([0, 4, -1]),
    "gains": normal(4, seed=3),
    "offsets": normal(4, seed=4),
    "gamma": normal(16, 1, 1, 1, seed=5),
    "beta": normal(16, 1, 1, 1, seed=6),
    "slope": np.float32([0.25]),
}
VOLUMES = [
    {"x": normal(1, 16, 9, 12, 14)},
    {"x": normal(2, 16, 17, 20, 33) + 3},
    {"x": normal(3, 16, 1, 2, 3)},
]
CONV = "Conv<pads = [1, 1, 1, 1, 1, 1]>"
NORM = "InstanceNormalization"
GROUPED = f"r = Reshape(x, groups) n = {NORM}(r, gains, offsets) s = Shape(x) u = Reshape(n, s) "


@pytest.fixture
def operators(tmp_path):
    def run(body, outputs="y", flags=(), **weights):
        return computing_operators(tmp_path, body, VOLUMES, outputs, WEIGHTS | weights, flags)

    return run


@pytest.mark.parametrize(
    "rest", ["y = Identity(u)", "y = Mul(u, gamma)", "m = Mul(gamma, u) y = Add(m, beta)"]
)
def test_group_normalization_is_one_node(operators, rest):
    assert operators(GROUPED + rest) == ["GroupNormalization"]


def test_groups_that_cut_through_channels_stay_apart(operators):
    body = GROUPED.replace("groups", "halves").replace("gains, offsets", "many, many")
    found = operators(body + "y = Identity(u)", halves=np.int64([0, 32, -1]), many=normal(32))
    assert found == [NORM]


def test_a_reshape_to_another_shape_stays_apart(operators):
    body = GROUPED.replace("Shape(x)", "Identity(flat)") + "y = Identity(u)"
    assert operators(body, flat=np.int64([0, 16, -1])) == [NORM]


def test_a_residual_block_is_two_nodes(operators):
    body = f"""{GROUPED} a = Relu(u) c = {CONV}(a, w) m = {NORM}(c, scale, shift)
               p = PRelu(m, slope) d = {CONV}(p, w) y = Add(d, x)"""
    assert operators(body) == ["GroupNormalization+Relu+Conv", f"{NORM}+PRelu+Conv+Add"]


@pytest.mark.parametrize("other", ["c", "x"])
def test_a_normalization_takes_a_residual(operators, other):
    body = f"""c = {CONV}(x, w) n = {NORM}(c, scale, shift) a = Add(n, {other}) r = Relu(a)
               y = Conv(r, point)"""
    assert operators(body) == ["Conv", f"{NORM}+Add+Relu", "Conv"]


def test_a_normalization_with_two_readers_is_computed_once(operators):
    body = f"n = {NORM}(x, scale, shift) y = {CONV}(n, w)"
    assert operators(body, "y, n") == [NORM, "Conv"]


def test_two_normalizations_of_one_convolution(operators):
    body = f"c = {CONV}(x, w) y = {NORM}(c, scale, shift) z = {NORM}(c, shift, scale)"
    assert operators(body, "y, z") == ["Conv", NORM, NORM]


def test_a_concat_of_channels_is_not_made(operators):
    body = f"a = Abs(x) j = Concat<axis = 1>(a, x) y = {CONV}(j, wide)"
    assert operators(body) == ["Abs", "Concat+Conv"]
    assert operators(body, flags=["--direct-convolution"]) == ["Abs", "Concat", "Conv"]


def test_a_concat_along_another_axis_is_made(operators):
    assert operators(f"j = Concat<axis = 2>(x, x) y = {CONV}(j, w)") == ["Concat", "Conv"]


def test_parts_of_different_sizes_are_blamed_on_the_concat():
    runs = [{"x": normal(1, 16, n, n, n), "z": normal(1, 16, n, n, n)} for n in (8, 9)]
    body = f"j = Concat<axis = 1>(x, z) y = {CONV}(j, wide)"
    session = load(model_for(body, runs, "y", **WEIGHTS))
    with pytest.raises(onnxrun.Error, match="Concat"):
        session.run({"x": runs[0]["x"], "z": runs[1]["z"]})
