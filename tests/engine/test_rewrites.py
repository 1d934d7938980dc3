import numpy as np
import pytest

import onnxrun
from differential import Draw, assert_equal, check, model_for, node, profile, seeds
from support import assert_close, load, normal, reference

IMAGES = [{"x": normal(2, 4, 7, 6)}, {"x": normal(1, 4, 5, 9)}]
ROWS = [{"x": normal(5, 4)}, {"x": normal(1, 4)}]
WEIGHTS = {
    "w": normal(4, 4, 3, 3),
    "grouped": normal(4, 2, 2, 2),
    "matrix": normal(4, 4),
    "channel": normal(4, 1, 1),
    "b": normal(4),
    "scale": normal(4, seed=1),
    "mean": normal(4, seed=2),
    "variance": abs(normal(4, seed=3)),
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "one": np.float32(1),
    "root": np.float32(2**0.5),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 3, 0]),
}
# With fewer filters, the result of a convolution is row-major.
WIDE = {"w": normal(5, 4, 3, 3), "b": normal(5)}
CONV = "c = Conv<pads = [1, 1, 1, 1]>(x, w, b) "
NORM = "y = BatchNormalization(c, scale, b, mean, variance)"


@pytest.fixture
def steps(tmp_path):
    """Checks a model's results, and returns the operators that run."""

    def run(body, runs=IMAGES, outputs="y", opset=20, judge=None, **weights):
        weights = WEIGHTS | weights
        check(body, runs, outputs, opset, judge=judge, **weights)
        np.savez(tmp_path / "feeds.npz", **runs[0])
        model = model_for(body, runs, outputs, opset, **weights)
        nodes = profile(model, tmp_path, "--input", tmp_path / "feeds.npz")
        assert not [step for step in nodes if "ref" in step["kernel"]]
        return [step["op"] for step in nodes]

    return run


def work(operators):
    return [op for op in operators if op != "Reorder"]


def test_constants_are_folded(steps):
    body = "t = Transpose(matrix) e = Exp(t) p = MatMul(e, matrix) y = MatMul(x, p)"
    assert steps(body, ROWS) == ["MatMul"]


def test_a_constant_that_would_be_huge_is_not_folded(steps):
    body = "t = Tile(b, n) y = Add(x, t)"
    # As an output it is not kept from run to run either.
    assert steps(body, [{"x": normal(1)}], "y, t", n=np.int64([1 << 17])) == ["Tile", "Add"]


def test_shape_arithmetic_reaches_no_kernel(steps):
    body = """s = Shape(x) n = Gather(s, first) t = Concat<axis = 0>(n, rest)
              r = Reshape(x, t) y = Relu(r)"""
    assert steps(body, first=np.int64([0]), rest=np.int64([-1])) == ["Relu"]


def test_operators_that_do_nothing_vanish(steps):
    assert steps("a = Identity(x) c = Cast<to = 1>(a) d = Dropout(c) y = Neg(d)") == ["Neg"]


def test_a_branch_that_fixed_sizes_decide_is_inlined_and_fused(steps):
    body = """n = Shape<start = 1, end = 2>(x) is_four = Equal(n, four)
        c = If<then_branch = a () => (p) { p = Conv(x, w) },
               else_branch = b () => (q) { q = Neg(x) }>(is_four)
        y = Relu(c)"""
    assert work(steps(body, four=np.int64([4]))) == ["Conv+Relu"]


def test_a_requirement_outlives_the_node_whose_shape_was_folded():
    body = "a = Add(x, b) s = Shape<start = 1>(a) y = Cast<to = 1>(s)"
    runs = [{"x": normal(2, 4)}, {"x": normal(2, 3)}]
    session = load(model_for(body, runs, **WEIGHTS))
    assert_equal(session.run(runs[0])["y"], np.float32([4]))
    with pytest.raises(onnxrun.Error, match="Add"):
        session.run(runs[1])


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(("inputs", "groups"), [("x, w", 1), ("x, w, b", 1), ("x, grouped, b", 2)])
def test_batch_normalization_folds_into_a_convolution(steps, op, inputs, groups):
    body = node(op, inputs, "c", group=groups, strides=[2, 1]) + NORM
    assert work(steps(body)) == [f"{op}+BatchNormalization"]


def test_constants_for_each_channel_fold_into_a_convolution(steps):
    body = CONV + "m = Mul(channel, c) a = Add(m, channel) y = Mul(a, half)"
    assert work(steps(body)) == ["Conv+Mul+Add+Mul"]


def test_a_constant_for_each_column_is_no_channel_scale(steps):
    assert work(steps(CONV + "y = Mul(c, b)", [{"x": normal(1, 4, 4, 4)}])) == ["Conv", "Mul"]


def test_folding_leaves_shared_weights_alone(steps):
    operators = steps(CONV + NORM + " z = Conv(x, w, b)", outputs="y, z")
    assert work(operators) == ["Conv+BatchNormalization", "Conv"]


def test_batch_normalization_in_training_is_not_folded(steps):
    body = CONV + "y, m, v = BatchNormalization<training_mode = 1>(c, scale, b, mean, variance)"
    assert work(steps(body)) == ["Conv", "BatchNormalization"]


def test_batch_normalization_is_not_folded_across_an_activation(steps):
    assert work(steps("a = Conv(x, w) c = Relu(a) " + NORM)) == ["Conv+Relu", "BatchNormalization"]


@pytest.mark.parametrize(("more", "outputs"), [("", "y, c"), (" z = Neg(c)", "y, z")])
def test_a_result_that_is_needed_elsewhere_is_not_fused_away(steps, more, outputs):
    assert work(steps(CONV + NORM + more, outputs=outputs))[:2] == ["Conv", "BatchNormalization"]


def test_a_result_that_a_branch_captures_is_not_fused_away(steps):
    body = """r = Relu(c) y = If<then_branch = a () => (p) { p = Add(c, r) },
                                 else_branch = b () => (q) { q = Neg(r) }>(flag)"""
    runs = [run | {"flag": np.array(i == 0)} for i, run in enumerate(IMAGES)]
    assert work(steps(CONV + body, runs)) == ["Conv", "Relu", "If"]


@pytest.mark.parametrize("attributes", [{}, {"pads": [1, 0, 0, 2]}, {"auto_pad": "VALID"}])
def test_zero_padding_folds_into_a_convolution(steps, attributes):
    body = "p = Pad(x, pads, zero) " + node("Conv", "p, w", strides=[2, 1], **attributes)
    assert work(steps(body)) == ["Conv+Pad"]


@pytest.mark.parametrize(
    ("body", "pads"),
    [
        ('p = Pad<mode = "reflect">(x, pads) y = Conv(p, w)', WEIGHTS["pads"]),
        ("p = Pad(x, pads, half) y = Conv(p, w)", WEIGHTS["pads"]),
        ("p = Pad(x, pads) y = Conv(p, w)", [0, 0, -1, 1, 0, 0, 1, 1]),
        ("p = Pad(x, pads) y = Conv(p, w)", [1, 0, 1, 1, 0, 0, 1, 1]),
        ('p = Pad(x, pads) y = Conv<auto_pad = "SAME_UPPER">(p, w)', WEIGHTS["pads"]),
        ("p = Pad(x, pads) y = ConvTranspose(p, w)", WEIGHTS["pads"]),
        ("p = Pad(x, pads) y = MaxPool<kernel_shape = [2, 2]>(p)", WEIGHTS["pads"]),
        ("p = Pad(x, pads) c = Conv<pads = [1, 1, 1, 1]>(p, w) y = Sub(c, p)", WEIGHTS["pads"]),
    ],
)
def test_other_padding_stays(steps, body, pads):
    assert work(steps(body, pads=np.int64(pads)))[0] == "Pad"


ACTIVATIONS = [
    ("y = Relu(c)", "Relu"),
    ("y = LeakyRelu<alpha = 0.2>(c)", "LeakyRelu"),
    ("y = Clip(c, zero, one)", "Clip"),
    ("y = Clip(c, , half)", "Clip"),
    ("y = Elu<alpha = 0.7>(c)", "Elu"),
    ("y = HardSigmoid<alpha = 0.3, beta = 0.4>(c)", "HardSigmoid"),
    ("y = HardSwish(c)", "HardSwish"),
    ("y = Sigmoid(c)", "Sigmoid"),
    ("y = Tanh(c)", "Tanh"),
    ("y = Gelu(c)", "Gelu"),
    ('y = Gelu<approximate = "tanh">(c)', "Gelu"),
    ("y = Div(c, root)", "Div"),
    ("s = Sigmoid(c) y = Mul(s, c)", "Swish"),
    ("s = HardSigmoid<alpha = 0.16666667>(c) y = Mul(c, s)", "HardSwish"),
    ("d = Div(c, root) e = Erf(d) a = Add(e, one) m = Mul(c, a) y = Mul(m, half)", "Gelu"),
    ("d = Div(c, root) e = Erf(d) a = Add(one, e) m = Mul(half, c) y = Mul(m, a)", "Gelu"),
]


@pytest.mark.parametrize(("activation", "name"), ACTIVATIONS)
@pytest.mark.parametrize(
    ("op", "inputs", "runs"),
    [
        ("Conv", "x, w", IMAGES),
        ("Gemm", "x, matrix, b", ROWS),
        ("InstanceNormalization", "x, scale, b", IMAGES),
    ],
)
def test_activations_become_post_ops(steps, op, inputs, runs, activation, name):
    assert work(steps(node(op, inputs, "c") + activation, runs)) == [f"{op}+{name}"]


def test_a_fused_clip_without_an_upper_limit_still_stops_infinity(steps):
    runs = [{"x": np.float32([[np.inf, 1, 2, 3]])}]
    assert steps("c = MatMul(x, matrix) y = Clip(c, zero)", runs) == ["MatMul+Clip"]


@pytest.mark.parametrize(
    "tail",
    [
        "y = Div(one, c)",
        "y = Div(c, zero)",
        "y = Add(c, c)",
        "s = Sigmoid(c) y = Mul(s, x)",
        "s = HardSigmoid(c) y = Mul(s, c)",
        "d = Div(c, half) e = Erf(d) a = Add(e, one) m = Mul(c, a) y = Mul(m, half)",
        "d = Div(root, c) e = Erf(d) a = Add(e, one) m = Mul(c, a) y = Mul(m, half)",
    ],
)
def test_lookalikes_are_not_taken_for_activations(steps, tail):
    operators = steps("c = MatMul(x, matrix) " + tail, ROWS)
    assert len(operators) > 1
    assert not any(name in op for op in operators for name in ("Swish", "Gelu"))


def test_a_clip_whose_limits_cross_gives_the_upper_one(steps):
    assert steps("c = MatMul(x, matrix) y = Clip(c, one, zero)", ROWS) == ["MatMul+Clip"]


def test_a_scalar_that_raises_the_rank_is_not_fused(steps):
    assert steps("c = MatMul(x, matrix) y = Mul(c, k)", ROWS, k=normal(1, 1, 1))[0] == "MatMul"


def test_a_residual_becomes_a_post_op_even_if_it_is_computed_later(steps):
    body = CONV + "r = Neg(x) a = Add(r, c) y = Relu(a)"
    assert work(steps(body)) == ["Neg", "Conv+Add+Relu"]


def test_matmul_takes_a_bias_and_a_residual(steps):
    runs = [{"x": normal(2, 3, 4)}, {"x": normal(1, 9, 4)}]
    body = "c = MatMul(x, matrix) a = Add(b, c) t = Tanh(a) y = Add(t, x)"
    assert steps(body, runs) == ["MatMul+Add+Tanh+Add"]


def test_a_residual_that_may_broadcast_is_not_fused(steps):
    runs = [IMAGES[0] | {"r": normal(2, 4, 7, 6)}, IMAGES[1] | {"r": normal(3, 4, 1, 1)}]
    assert work(steps(CONV + "y = Add(c, r)", runs)) == ["Conv", "Add"]


def test_post_ops_follow_the_scaling_of_gemm(steps):
    body = "c = Gemm<alpha = -2.0, beta = 0.5>(x, matrix, x) r = Relu(c) y = Add(r, x)"
    assert steps(body, ROWS) == ["Gemm+Relu+Add"]


@seeds(30)
def test_chains_of_post_ops_keep_their_order(seed):
    draw = Draw(seed)
    body, runs = draw.pick(
        ("v0 = Conv<pads = [1, 1, 1, 1]>(x, w)", IMAGES),
        ("v0 = Conv<pads = [1, 0, 0, 1], group = 2>(x, grouped, b)", IMAGES),
        ("v0 = ConvTranspose<pads = [1, 1, 1, 1]>(x, w, b)", IMAGES),
        ("v0 = MatMul(x, matrix)", ROWS),
        ("t = Transpose<perm = [0, 1, 3, 2]>(x) m = MatMul(x, t) v0 = MatMul(m, x)", IMAGES),
    )
    length = draw.int(2, 11)
    for i in range(length):
        step = draw.pick("Add(@, x)", "Relu(@)", "Mul(@, half)", "Elu(@)", "Add(one, @)", "Elu(@)")
        body += f" v{i + 1} = " + step.replace("@", f"v{i}")
    check(body, runs, f"v{length}", **WEIGHTS)


def test_channels_last_lasts_through_a_network(steps):
    body = """r = Abs(c) p = MaxPool<kernel_shape = [2, 2]>(r) j = Concat<axis = 2>(p, p)
              s = Softmax<axis = 1>(j) y = Conv(s, last)"""
    expected = ["Conv", "Abs", "MaxPool", "Concat", "Softmax", "Conv", "Reorder"]
    assert steps(CONV + body, last=normal(5, 5, 3, 3), **WIDE) == expected


def test_the_transposes_of_a_channels_last_model_cost_nothing(steps):
    body = (
        "t = Transpose<perm = [0, 3, 1, 2]>(x) c = Conv(t, w) y = Transpose<perm = [0, 2, 3, 1]>(c)"
    )
    assert steps(body, [{"x": normal(2, 7, 6, 4)}, {"x": normal(1, 5, 9, 4)}], **WIDE) == ["Conv"]


def test_pixels_become_tokens_without_a_copy(steps):
    body = CONV + "r = Reshape(c, target) y = Transpose<perm = [0, 2, 1]>(r)"
    assert steps(body, target=np.int64([0, 0, -1]), **WIDE) == ["Conv"]


def test_flattening_channels_needs_a_copy(steps):
    assert steps(CONV + "y = Flatten(c)", **WIDE) == ["Conv", "Reorder"]


def test_a_head_with_few_filters_writes_the_output_itself(steps):
    assert steps(CONV + "y = Conv(c, head)", head=normal(3, 5, 1, 1), **WIDE) == ["Conv", "Conv"]


def test_no_optimize_runs_the_model_as_written(tmp_path):
    model = model_for(CONV + NORM + " z = Relu(y)", IMAGES[:1], "z", **WEIGHTS)
    operators = [step["op"] for step in profile(model, tmp_path, "--no-optimize")]
    assert operators == ["Conv", "BatchNormalization", "Relu"]


@pytest.mark.parametrize("name", ["k", "p", "c", "y", "s", "z"])
def test_a_tensor_that_was_fused_or_folded_can_be_fetched(name):
    body = f"k = Neg(w) p = Pad(x, pads) c = Conv(p, k) {NORM} s = Sigmoid(y) z = Mul(y, s)"
    session = load(model_for(body, IMAGES, "z", **WEIGHTS))
    for feeds in IMAGES:
        session.run(feeds)
        expected = reference(model_for(body, IMAGES, name, **WEIGHTS), feeds)[name]
        assert_close(session.run(feeds, [name])[name], expected)
