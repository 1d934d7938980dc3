"""When the rewrites for transformers fire, and when they must not."""

import numpy as np
import pytest

from differential import check, check_type, model_for, profile
from support import assert_same, load, normal

WEIGHTS = {
    "one": np.float32(1),
    "two": np.float32(2),
    "three": np.float32(3),
    "epsilon": np.float32(0.01),
    "gamma": normal(24),
    "beta": normal(24, seed=1),
    "table": normal(2, 1, 24),
    **{f"at{i}": np.int64([i]) for i in range(-1, 4)},
}
SEQUENCES = [{"x": normal(2, 5, 24)}, {"x": normal(2, 300, 24) / 10}, {"x": normal(1, 1, 24)}]
RMS = {
    "square": "s = Pow(x, two)",
    "mean": 'm = ReduceMean(s, "at-1")',
    "root": "e = Add(m, epsilon) r = Sqrt(e)",
    "divide": "i = Div(one, r) n = Mul(x, i)",
    "scale": "y = Mul(gamma, n)",
}
LAYER = """u = ReduceMean(x, at2) d = Sub(x, u) s = Pow(d, two) m = ReduceMean(s, at2)
           e = Add(m, epsilon) r = Sqrt(e) n = Div(d, r) """


@pytest.fixture
def operators(tmp_path):
    """The operators that compute."""

    def run(body, runs, outputs="y", **weights):
        np.savez(tmp_path / "feeds.npz", **runs[0])
        model = model_for(body, runs, outputs, **weights)
        nodes = profile(model, tmp_path, "--input", tmp_path / "feeds.npz")
        return [step["op"] for step in nodes if step["op"] != "Reorder"]

    return run


@pytest.fixture
def checked(operators):
    """Likewise, after checking the model's results."""

    def run(body, runs, outputs="y", **options):
        check(body, runs, outputs, **options, **WEIGHTS)
        return operators(body, runs, outputs, **WEIGHTS)

    return run


def rms(**changes):
    return " ".join((RMS | changes).values())


@pytest.mark.parametrize(
    ("changes", "rest"),
    [
        ({}, []),
        ({"square": "s = Mul(x, x)"}, []),
        ({"root": "e = Add(epsilon, m) r = Sqrt(e)"}, []),
        ({"divide": "n = Div(x, r)"}, []),
        ({"divide": "i = Reciprocal(r) n = Mul(i, x)"}, []),
        ({"scale": "y = Identity(n)"}, []),
        ({"scale": "y = Mul(n, table)"}, ["Mul"]),
        ({"scale": "g = Mul(n, gamma) y = Add(g, beta)"}, ["Add"]),
    ],
)
def test_rms_normalization_is_one_node(checked, changes, rest):
    assert checked(rms(**changes), SEQUENCES) == ["RMSNormalization", *rest]


@pytest.mark.parametrize(
    ("changes", "outputs"),
    [
        ({"square": "a = Abs(x) s = Pow(a, three)"}, "y"),
        ({"square": "a = Abs(x) s = Mul(a, a)"}, "y"),
        ({"square": "a = Tanh(x) s = Mul(x, a)"}, "y"),
        ({"mean": "m = ReduceMean(s, at1)"}, "y"),
        ({"mean": "m = ReduceMean(s)"}, "y"),
        ({"mean": "m = ReduceMean<noop_with_empty_axes = 1>(s)"}, "y"),
        ({"mean": "m = ReduceSum(s, at2)"}, "y"),
        ({"root": "a = Abs(gamma) e = Add(m, a) r = Sqrt(e)"}, "y"),
        ({"divide": "n = Div(r, x)"}, "y"),
        ({"divide": "i = Div(two, r) n = Mul(x, i)"}, "y"),
        *[({}, f"y, {name}") for name in "smeri"],
    ],
)
def test_what_only_resembles_rms_normalization_stays(checked, changes, outputs):
    assert "RMSNormalization" not in checked(rms(**changes), SEQUENCES, outputs)


@pytest.mark.parametrize(
    ("rest", "outputs", "expected"),
    [
        ("g = Mul(n, gamma) y = Add(g, beta)", "y", ["LayerNormalization"]),
        ("y = Identity(n)", "y", ["LayerNormalization"]),
        ("y = Add(n, beta)", "y", ["LayerNormalization", "Add"]),
        ("y = Mul(n, gamma)", "y, n", ["LayerNormalization", "Mul"]),
        ("y = Mul(n, gamma)", "y, d", ["ReduceMean", "Sub", "RMSNormalization"]),
        ("y = Mul(n, gamma)", "y, u", ["ReduceMean", "Sub", "RMSNormalization"]),
    ],
)
def test_centring_makes_it_a_layer_normalization(checked, rest, outputs, expected):
    assert checked(LAYER + rest, SEQUENCES, outputs) == expected


def halves(arrays):
    return {k: v.astype(np.float16) if v.dtype.kind == "f" else v for k, v in arrays.items()}


def test_float16_is_rounded_only_where_it_leaves(operators):
    body = rms(scale="g = Mul(n, gamma)")
    body += " h = MatMul(g, w) a = Tanh(h) t = Transpose(a) c = Concat<axis = 0>(t, t) y = Neg(c)"
    weights, runs = halves(WEIGHTS | {"w": normal(24, 40) / 5}), [halves(x) for x in SEQUENCES]
    wide = {k: v.astype(np.float32) if v.dtype.kind == "f" else v for k, v in weights.items()}
    session = load(model_for(body, runs, **weights))
    exact = load(model_for(body, SEQUENCES, **wide))
    for run in runs:
        assert_same(session.run(run)["y"], np.float16(exact.run({"x": np.float32(run["x"])})["y"]))
    found = operators(body, runs, **weights)
    assert (found.count("Cast"), found.count("RMSNormalization")) == (2, 1)


@pytest.mark.parametrize(
    "reader",
    [
        "y = Equal(s, x)",
        "y = Cast<to = 1>(s)",
        "y = Floor(s)",
        """y = If(flag) <then_branch = a () => (p) { p = Sub(s, x) },
                         else_branch = b () => (q) { q = Neg(s) }>""",
    ],
)
def test_other_readers_of_float16_see_rounded_numbers(reader):
    feeds = {"x": np.float16([1, 2048, -3]), "flag": np.array(True)}
    model = model_for(f"s = Add(x, tiny) {reader}", [feeds], tiny=np.float16(-1e-4))
    assert_same(load(model).run(feeds)["y"], load(model, optimize=False).run(feeds)["y"])


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("y = Mul(x, gamma) z = Identity(y)", "y, z"),
        ("p = Relu(x) y, z = Split<axis = 2, num_outputs = 2>(p)", "y, z"),
        ("p = Relu(x) c = Less(x, beta) y = Where(c, p, gamma)", "y"),
        ("y = Clip(x, epsilon, one)", "y"),
        ("y = Pow(x, at2)", "y"),
        ("y = LayerNormalization(x, gamma, beta)", "y"),
    ],
)
def test_float16_keeps_its_type_at_the_outputs(body, outputs):
    check_type(np.float16, body, SEQUENCES, outputs, **WEIGHTS)


def test_statistics_in_float16_are_widened_with_the_rest():
    body = "n, mean = LayerNormalization<stash_type = 10>(x, gamma) y = Add(n, mean)"
    feeds = {"x": np.full((2, 24), 1.5, np.float16)}
    session = load(model_for(body, [feeds], **halves(WEIGHTS)))
    assert_same(session.run(feeds)["y"], feeds["x"])


def repeated(x, count="at3", axis=2):
    """As Hugging Face's repeat_kv is exported. With `axis` 1, the heads take turns instead."""
    b, h, t, d = (f"{x}{i}" for i in range(4))
    sizes = "".join(f"{x}{i} = Gather({x}_shape, at{i}) " for i in range(4))
    middle = f"{h}, {count}" if axis == 2 else f"{count}, {h}"
    return f"""{x}_shape = Shape({x}) {sizes} {x}_unit = Unsqueeze({x}, at{axis})
        {x}_wide = Concat<axis = 0>({b}, {middle}, {t}, {d}) {x}_many = Expand({x}_unit, {x}_wide)
        {x}_heads = Mul({h}, {count}) {x}_flat = Concat<axis = 0>({b}, {x}_heads, {t}, {d})
        {x}_all = Reshape({x}_many, {x}_flat) """


ATTENTION = """t = Transpose<perm = [0, 1, 3, 2]>(k_all) s = MatMul(q, t) d = Div(s, three)
               m = Add(d, mask) p = Softmax(m) y = MatMul(p, v_all)"""


def groups(key_heads=2, value_heads=2, query_heads=(6, 6, 6)):
    sizes = [(2, 40, 70, 6), (1, 1, 300, 1), (3, 3, 9, 1)]
    return [
        {
            "q": normal(batch, heads, queries, 16),
            "k": normal(batch, key_heads, keys, 16),
            "v": normal(batch, value_heads, keys, 24),
            "mask": normal(batch, min(masks, heads), queries, keys),
        }
        for (batch, queries, keys, masks), heads in zip(sizes, query_heads, strict=True)
    ]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("heads", "count"), [(2, "at3"), (3, "at2"), (1, "six")])
def test_repeated_heads_are_shared(checked, heads, count, threads):
    body = "six = Add(at3, at3)" + repeated("k", count) + repeated("v", count) + ATTENTION
    assert checked(body, groups(heads, heads), threads=threads) == ["Attention"]


@pytest.mark.parametrize("query_heads", [(6, 1, 1), (1, 1, 1)])
def test_one_head_of_queries_still_broadcasts(checked, query_heads):
    body = repeated("k") + repeated("v") + ATTENTION
    assert checked(body, groups(query_heads=query_heads)) == ["Attention"]


def test_a_mask_may_be_cut_to_the_length_of_the_repeated_keys(checked):
    cut = "sizes = Shape(k_all) length = Gather(sizes, at2) mask = Slice(long, at0, length, at3) "
    runs = groups()
    for run in runs:
        run["long"] = np.tile(run.pop("mask"), 2)
    assert checked(repeated("k") + repeated("v") + cut + ATTENTION, runs) == ["Slice", "Attention"]


@pytest.mark.parametrize(
    ("repeats", "heads", "outputs"),
    [
        (repeated("k", axis=1) + repeated("v", axis=1), (2, 2), "y"),
        (repeated("k") + repeated("v", "at2"), (2, 3), "y"),
        (repeated("k") + "v_all = Neg(v) ", (2, 6), "y"),
        (repeated("k") + repeated("v"), (2, 2), "y, k_all"),
    ],
    ids=["in turns", "other counts", "only keys", "read elsewhere"],
)
def test_other_repetitions_stay(checked, repeats, heads, outputs):
    assert "Expand" in checked(repeats + ATTENTION, groups(*heads), outputs)


def test_one_head_of_keys_that_is_not_repeated_still_broadcasts():
    check(repeated("k", "at1") + repeated("v", "at1") + ATTENTION, groups(1, 6), **WEIGHTS)
