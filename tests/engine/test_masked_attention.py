"""Attention whose scores pass through several biases, masks by Where, and Reshapes."""

import numpy as np
import pytest

import onnxrun
from differential import THREADS, Draw, check, computing_operators, model_for, seeds
from support import load, normal

FUSED = ["MaskedAttention"]
WEIGHTS = {
    "zero": np.float32(0),
    "root": np.float32(0.6),
    "least": np.finfo(np.float32).min,
    "minus_infinity": np.float32(-np.inf),
    "windows": np.int64([-1, 2, 3]),
    "heads": np.int64([-1, 3]),
    "flat": np.int64([-1]),
    "halves": np.int64([0, 0, -1, 2]),
}
PRODUCT = "t = Transpose<perm = [0, 1, 3, 2]>(k) u = MatMul(q, t) s = Mul(u, root)\n"
WEIGHING = "p = Softmax(m) y = MatMul(p, v)"
SHIFTED = """b = Add(s, bias) sizes = Shape<start = -2>(b)
    five = Concat<axis = 0>(windows, sizes) r = Reshape(b, five) a = Add(r, mask)
    four = Concat<axis = 0>(heads, sizes) m = Reshape(a, four)
"""


@pytest.fixture
def operators(tmp_path):
    def run(body, runs, outputs="y", **options):
        return computing_operators(tmp_path, body, runs, outputs, WEIGHTS, **options)

    return run


def heads(batch, queries, keys, size):
    rows = {"q": queries, "k": keys, "v": keys}
    return {name: normal(batch, 3, rows[name], size, seed=i) for i, name in enumerate(rows)}


def flags(*shape):
    return normal(*shape, seed=9) > 0


@seeds(8)
def test_shifted_windows(operators, seed):
    draw = Draw(seed)
    size = draw.pick(1, 3, 4, 8, 20)
    runs = [
        heads(batch, queries, keys, size)
        | {
            "bias": normal(1, 3, queries, keys),
            "mask": -100 * np.float32(flags(2, 1, queries, keys)),
        }
        for batch, queries, keys in ((2, 27, 27), (6, *draw.ints(2, 1, 150)), (4, 1, 70))
    ]
    assert operators(PRODUCT + SHIFTED + WEIGHING, runs, threads=draw.pick(*THREADS)) == FUSED


@pytest.mark.parametrize("size", [4, 24])
@pytest.mark.parametrize("guard", ["g = Identity(p)", "n = IsNaN(p) g = Where(n, zero, p)"])
@pytest.mark.parametrize(
    "masking",
    [
        "m = Where(c, s, least)",
        "m = Where(c, minus_infinity, s)",
        "w = Where(c, s, minus_infinity) m = Add(bias, w)",
        "a = Add(s, bias) b = Add(a, bias) m = Where(c, root, b)",
    ],
)
def test_masks_by_where_with_rows_that_are_wholly_masked(operators, masking, guard, size):
    runs = []
    for queries, keys in ((9, 37), (2, 5)):
        c = flags(2, 1, queries, keys)
        c[0, 0, 0], c[1, 0, 1] = False, True
        runs.append(heads(2, queries, keys, size) | {"c": c, "bias": normal(3, 1, keys)})
    assert operators(f"{PRODUCT} {masking} p = Softmax(m) {guard} y = MatMul(g, v)", runs) == FUSED


def test_a_nan_that_a_where_replaces_is_gone(operators):
    feeds = heads(1, 7, 20, 4) | {"c": np.arange(20) != 3}
    feeds["k"][:, :, 3] = feeds["q"][0, 1, 2] = np.nan
    assert operators(PRODUCT + "m = Where(c, s, least)" + WEIGHING, [feeds]) == FUSED


def test_terms_that_enlarge_the_scores(operators):
    runs = [
        heads(1, 5, 6, 4) | {"c": flags(2, 1, 5, 6), "bias": normal(1, 6)},
        heads(2, 1, 6, 4) | {"c": flags(1, 1, 1, 1), "bias": normal(7, 6)},
        heads(2, 5, 6, 4) | {"c": flags(1, 1, 5, 1), "bias": normal(1, 1)},
    ]
    assert operators(PRODUCT + "a = Add(s, bias) m = Where(c, a, least)" + WEIGHING, runs) == FUSED


def test_a_reshape_that_cuts_the_rows(operators):
    runs = [heads(2, 5, keys, 4) | {"v": normal(2, 3, 2, 4)} for keys in (6, 2)]
    assert operators(PRODUCT + "m = Reshape(s, halves)" + WEIGHING, runs) == FUSED


def test_weights_that_are_reshaped_for_their_values(operators):
    body = """p = Softmax(s) sizes = Shape<start = -2>(p) three = Concat<axis = 0>(flat, sizes)
              r = Reshape(p, three) y = MatMul(r, v)"""
    runs = [heads(batch, 5, 6, 4) | {"v": normal(count, 6, 9)} for batch, count in ((2, 6), (3, 1))]
    assert operators(PRODUCT + body, runs) == FUSED


@pytest.mark.parametrize(
    ("rest", "outputs"),
    [
        ("m = Where(c, s, least) p = Softmax<axis = 2>(m) y = MatMul(p, v)", "y"),
        ("m = Where(c, s, least)" + WEIGHING, "y, m"),
        ("m = Where(c, s, least)" + WEIGHING, "y, p"),
        ("m = Where(c, s, least)" + WEIGHING, "y, u"),
        ("m = Where(c, s, bias)" + WEIGHING, "y"),
        ("w = Where(c, s, zero) m = Mul(w, root)" + WEIGHING, "y"),
        ("w = Where(c, s, zero) m = Add(w, s)" + WEIGHING, "y"),
        ("w = Where(c, s, zero) m = Sub(bias, w)" + WEIGHING, "y"),
        ("m = Where(c, s, least) p = Softmax(m) y = MatMul(p, p)", "y"),
        ("m = Where(c, s, zero) p = Softmax(m) g = Where(c, zero, p) y = MatMul(g, v)", "y"),
    ],
)
def test_what_only_resembles_it_stays(operators, rest, outputs):
    runs = [heads(2, 6, 6, 4) | {"c": flags(6, 6), "bias": normal(6, 6)}]
    assert "Softmax" in operators(PRODUCT + rest, runs, outputs)


def test_a_fault_names_the_node_that_the_user_wrote():
    body = PRODUCT + "[masking] m = Where(c, s, least) p = Softmax(m) [last] y = MatMul(p, v)"
    runs = [heads(2, n, n, 4) | {"c": flags(n, n)} for n in (5, 6)]
    session = load(model_for(body, runs, **WEIGHTS))
    with pytest.raises(onnxrun.Error, match="Where 'masking' cannot broadcast"):
        session.run(runs[0] | {"c": runs[1]["c"]})
    with pytest.raises(onnxrun.Error, match="MatMul 'last'"):
        session.run(runs[0] | {"v": runs[1]["v"]})


RELATIVE = """t = Transpose<perm = [0, 2, 1]>(b) s = MatMul(a, t) sizes = Shape(like)
    e = Expand(i, sizes) y = GatherElements<axis = -1>(s, e)"""


def relative(draw, batch, rows, columns, width, corner=0):
    depth, low = draw.pick(1, 5, 32), draw.int(-columns, columns - 1)
    shape = [draw.pick(1, batch - corner), draw.pick(1, rows - corner), draw.pick(1, width)]
    return {
        "a": normal(batch, rows, depth),
        "b": normal(draw.pick(1, batch), columns, depth, seed=1),
        "i": draw.rng.integers(low, min(low + 90, columns), shape),
        "like": normal(batch - corner, rows - corner, width),
    }


@seeds(10)
def test_a_gather_from_a_product_is_one_node(operators, seed):
    draw = Draw(seed)
    sizes = (3, 40, 200, 40), (1, 90, 70, 130), (9, 2, 1, 3), (4, 15, 33, 7, 1)
    runs = [relative(draw, *each) for each in sizes]
    assert operators(RELATIVE, runs, threads=draw.pick(*THREADS)) == ["GatheredMatMul"]


@pytest.mark.parametrize(("axis", "outputs"), [("1", "y"), ("-1", "y, s")])
def test_any_other_gather_from_a_product_stays(operators, axis, outputs):
    runs = [relative(Draw(0), 2, 9, 9, 9)]
    assert "GatherElements" in operators(RELATIVE.replace("-1", axis), runs, outputs)


def test_a_gather_from_a_product_checks_its_indices():
    runs = [relative(Draw(0), 2, n, n, n) for n in (9, 7)]
    session = load(model_for(RELATIVE, runs))
    with pytest.raises(onnxrun.Error, match=r"GatherElements.* index 9\b") as caught:
        session.run(runs[0] | {"i": np.full_like(runs[0]["i"], 9)})
    assert "rewrit" not in str(caught.value)


@seeds(10)
def test_a_gather_of_one_index_goes_before_its_transpose(seed):
    draw = Draw(seed)
    perm, axis = [int(each) for each in draw.permutation(4)], draw.int(-4, 3)
    body = f"""r = Reshape(x, target) t = Transpose<perm = {perm}>(r)
               y = Gather<axis = {axis}>(t, first) z = Gather<axis = {axis}>(t, other)"""
    weights = {"target": np.int64([0, 3, 2, 4]), "first": np.int64(-1)}
    weights["other"] = draw.pick(np.int64(1), np.int64([1]))
    check(
        body, [{"x": normal(5, 24)}, {"x": normal(2, 24)}], draw.pick("y, z", "y, z, t"), **weights
    )
