"""When the larger fusions fire, and when they must not."""

import numpy as np
import pytest

import onnxrun
from differential import check, computing_operators, model_for
from support import assert_close, build, load, normal, reference

WEIGHTS = {
    "root": np.float32(0.6),
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "one": np.float32(1),
    "three": np.float32(3),
    "cubic": np.float32(0.044715),
    "slope": np.float32((2 / np.pi) ** 0.5),
    "widen": normal(64, 4, 1, 1),
    "filters": normal(64, 1, 3, 3),
    "each": 1 + normal(4) ** 2,
}
HEADS = "a = Transpose<perm = [0, 2, 1, 3]>(x) k = Transpose<perm = [0, 2, 3, 1]>(x) "
SEQUENCES = [
    {"x": normal(2, 5, 3, 4), "mask": normal(2, 1, 1, 5)},
    {"x": normal(1, 30, 3, 4), "mask": normal(3, 1, 30, 30)},
    {"x": normal(1, 7, 3, 4), "mask": normal(1, 1, 7, 1)},
]
IMAGES = [{"x": normal(1, 4, 9, 7)}, {"x": normal(2, 4, 40, 33)}, {"x": normal(3, 4, 1, 1)}]
EXPANSION = "e = Conv(x, widen) r = Relu(e) y = Conv<group = 64, pads = [1, 1, 1, 1]>(r, filters)"


@pytest.fixture
def operators(tmp_path):
    def run(body, runs, outputs="y", **options):
        return computing_operators(tmp_path, body, runs, outputs, WEIGHTS, **options)

    return run


@pytest.mark.parametrize(
    "scores",
    [
        "m = MatMul(a, k)",
        "s = MatMul(a, k) d = Div(s, root) m = Add(d, mask)",
        "s = MatMul(a, k) d = Mul(root, s) m = Add(mask, d)",
        "q = Mul(a, root) j = Mul(k, root) s = MatMul(q, j) m = Add(s, mask)",
    ],
)
def test_attention_is_one_node(operators, scores):
    body = f"{HEADS} {scores} p = Softmax(m) y = MatMul(p, a)"
    assert operators(body, SEQUENCES) == ["Attention"]


@pytest.mark.parametrize(
    ("rest", "outputs"),
    [
        ("p = Softmax<axis = 2>(s) y = MatMul(p, a)", "y"),
        ("p = Softmax(s) y = MatMul(p, a)", "y, p"),
        ("p = Softmax(s) y = MatMul(p, a)", "y, s"),
        ("p = Softmax(s) y = MatMul(k, p)", "y"),
        ("p = Softmax(s) y = MatMul(p, p)", "y"),
        ("m = Add(s, s) p = Softmax(m) y = MatMul(p, a)", "y"),
        ("d = Div(root, s) p = Softmax(d) y = MatMul(p, a)", "y"),
    ],
)
def test_what_only_resembles_attention_stays(operators, rest, outputs):
    assert "Attention" not in operators(f"{HEADS} s = MatMul(a, k) {rest}", SEQUENCES, outputs)


@pytest.mark.parametrize("filler", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("guard", ["g = Identity(p)", "n = IsNaN(p) g = Where(n, zero, p)"])
def test_a_row_that_is_wholly_masked(operators, filler, guard):
    mask = np.triu(np.full((5, 5), filler, np.float32))
    body = f"{HEADS} s = MatMul(a, k) m = Add(s, mask) p = Softmax(m) {guard} y = MatMul(g, a)"
    assert operators(body, [{"x": normal(2, 5, 3, 4), "mask": mask}]) == ["Attention"]


def test_a_fault_inside_attention_names_the_node_that_the_user_wrote():
    body = f"{HEADS} s = MatMul(a, k) [masking] m = Add(s, mask) p = Softmax(m) y = MatMul(p, a)"
    with pytest.raises(onnxrun.Error, match="Add 'masking' cannot broadcast"):
        load(model_for(body, SEQUENCES)).run(SEQUENCES[0] | {"mask": normal(2, 1, 1, 4)})


@pytest.mark.parametrize(("power", "fused"), [("three", True), ("one", False)])
def test_the_tanh_form_of_gelu(operators, power, fused):
    body = f"""h = Mul(x, half) p = Pow(x, {power}) c = Mul(p, cubic) s = Add(x, c)
               i = Mul(s, slope) t = Tanh(i) g = Add(t, one) y = Mul(h, g)"""
    assert (operators(body, IMAGES) == ["Gelu"]) == fused


def test_batch_norm_takes_its_activation(operators):
    body = """p = MaxPool<kernel_shape = [1, 1]>(x)
              n = BatchNormalization(p, each, each, each, each) y = Elu(n)"""
    assert operators(body, IMAGES) == ["MaxPool", "BatchNormalization+Elu"]


def test_an_expansion_joins_its_depthwise_convolution_unless_others_read_it(operators):
    assert operators(EXPANSION, IMAGES) == ["Conv+Relu+Conv"]
    assert operators(EXPANSION, IMAGES, "y, r") == ["Conv+Relu", "Conv"]


@pytest.mark.parametrize(
    ("body", "runs", "name"),
    [
        (EXPANSION, IMAGES, "e"),
        (f"{HEADS} s = MatMul(a, k) p = Softmax(s) y = MatMul(p, a)", SEQUENCES, "p"),
    ],
)
def test_a_tensor_inside_a_fusion_can_be_fetched(body, runs, name):
    expected = reference(model_for(body, runs, name, **WEIGHTS), runs[0])[name]
    assert_close(load(model_for(body, runs, **WEIGHTS)).run(runs[0], [name])[name], expected)


def test_direct_convolution_keeps_a_nan_within_its_windows():
    x = normal(1, 32, 16, 16)
    x[0, 0, 5, 5] = np.nan
    model = model_for("y = Conv<pads = [1, 1, 1, 1]>(x, w)", [{"x": x}], w=normal(32, 32, 3, 3))
    spoilt = [
        np.isnan(load(model, direct_convolution=direct).run({"x": x})["y"][0, 0]).sum()
        for direct in (True, False)
    ]
    assert spoilt[0] == 9 < spoilt[1]


def test_counting_a_mask_gives_exact_zeros():
    x = np.zeros((1, 32, 16, 16), np.float32)
    x[..., :6] = 1
    model = model_for("y = Conv(x, w)", [{"x": x}], w=np.ones((32, 32, 3, 3), np.float32))
    np.testing.assert_array_equal(load(model).run({"x": x})["y"], reference(model, {"x": x})["y"])


def test_nodes_that_read_one_weight_in_different_ways():
    body = """a = Gemm(m, square) b = Gemm<transB = 1>(a, square) y = Gemm(b, square)
              c = Conv(x, w) d = Conv<strides = [2, 2]>(c, w) z = Conv(d, w)"""
    feeds = {"m": normal(3, 5), "x": normal(1, 32, 22, 22)}
    check(body, [feeds], "y, z", square=normal(5, 5), w=normal(32, 32, 3, 3))


@pytest.mark.parametrize("activation", ["Relu(c)", "Clip(c, zero, one)", "HardSigmoid(c)"])
def test_without_fusion_an_activation_keeps_nan(activation):
    graph = f"g (float[1,4,2,2] x) => (y) {{ c = Conv(x, widen) y = {activation} }}"
    x = np.full((1, 4, 2, 2), np.nan, np.float32)
    assert np.isnan(load(build(graph, **WEIGHTS), optimize=False).run({"x": x})["y"]).all()


def test_a_fed_bias_of_the_wrong_size_is_refused_before_a_depthwise_convolution():
    model = build(
        "g (float[n,1,h,w] x, float[a] b) => (y) { t = Conv(x, k, b) y = Conv<group = 64>(t, k) }",
        k=normal(64, 1, 1, 1),
    )
    with pytest.raises(onnxrun.Error, match="axis 0 of B to be 64"):
        load(model).run({"x": normal(1, 1, 3, 3), "b": normal(2)})
