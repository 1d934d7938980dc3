import numpy as np
import pytest

import onnxrun
from differential import (
    FLOATS,
    SPECIAL,
    THREADS,
    Draw,
    assert_equal,
    assert_refuses,
    check,
    check_formula,
    check_type,
    model_for,
    node,
    seeds,
)
from support import load, normal

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
COMPARISONS = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
ARITHMETIC = {
    "Add": np.add,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Sub": np.subtract,
}
BITWISE = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def broadcast_runs(draw, dtypes):
    rank = draw.int(0, 5)
    ranks = {name: draw.pick(rank, draw.int(0, rank)) for name in dtypes}
    runs = []
    for low in (1, 0, 1):
        shape = draw.ints(rank, low, 6)
        shapes = {k: [draw.pick(n, n, 1) for n in shape[rank - r :]] for k, r in ranks.items()}
        runs.append({name: draw.array(shapes[name], dtypes[name]) for name in dtypes})
    return runs


def check_fed_and_folded(body, feeds, judge, opset=19):
    """Small constants are computed by the shape rules, which must agree with the kernels."""
    check(body, [feeds], opset=opset, judge=judge, close=assert_equal)
    check(body, [{}], opset=opset, judge=lambda: judge(**feeds), close=assert_equal, **feeds)


@pytest.mark.parametrize("op", UNARY.split())
def test_functions_match_over_their_range(op):
    runs = [normal(3, 37), 4 * normal(1, 5), normal(0, 4), 1e-2 * normal(2, 9), normal(4, 9) + 1]
    check(node(op), [{"x": x} for x in runs], opset=20)


@pytest.mark.parametrize("op", UNARY.split())
def test_functions_keep_nan_and_treat_infinities_as_limits(op):
    check(node(op), [{"x": SPECIAL[1:]}], opset=20)
    # These four are defined by a test. ONNX Runtime cannot judge, as it has erf(NaN) = 1.
    tested = {"IsInf": False, "IsNaN": True, "Shrink": np.float32(0)}
    y = (tested | {"ThresholdedRelu": np.float32(0)}).get(op, np.float32(np.nan))
    check(node(op), [{"x": SPECIAL[:1]}], opset=20, judge=lambda x: [[y]])


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Celu", {"alpha": 2.0}),
        ("Elu", {"alpha": 0.3}),
        ("Gelu", {"approximate": "tanh"}),
        ("HardSigmoid", {"alpha": -0.4, "beta": 0.1}),
        ("LeakyRelu", {"alpha": 1.5}),
        ("Selu", {"alpha": 0.5, "gamma": 3.0}),
        ("Shrink", {"lambd": 1.0, "bias": 0.25}),
        ("ThresholdedRelu", {"alpha": -0.5}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_functions_heed_their_attributes_in_every_float_type(op, attributes, dtype):
    check_type(dtype, node(op, **attributes), [{"x": 2 * normal(5, 13)}], opset=20)


def test_swish_scales_its_gate():
    body, runs = node("Swish", alpha=0.5), [{"x": normal(3, 11)}]
    check(body, runs, opset=24, judge=lambda x: [x / (1 + np.exp(-x / 2))])


@pytest.mark.parametrize(
    ("op", "function", "x"),
    [
        ("Log", np.log, np.geomspace(1e-44, 3e38, 999)),
        ("Exp", np.exp, np.linspace(-87, 88.7, 999)),
        ("Tanh", np.tanh, np.geomspace(1e-30, 1e30, 999)),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), np.linspace(-80, 80, 999)),
        ("Softplus", lambda x: np.logaddexp(x, 0), np.linspace(-80, 200, 999)),
    ],
)
def test_small_results_keep_their_relative_accuracy(op, function, x):
    def close(actual, exact):
        np.testing.assert_allclose(actual, exact, rtol=1e-6)

    runs = [{"x": x.astype(np.float32)}]
    check(node(op), runs, judge=lambda x: [function(x.astype(np.float64))], close=close)


@seeds(50)
def test_binary_operators_broadcast_both_ways(seed):
    draw = Draw(seed)
    op = draw.pick(*ARITHMETIC, *COMPARISONS, "Div", "Pow")
    dtype = draw.pick(np.float32, np.float32, np.float64)
    check(node(op, "a, b"), broadcast_runs(draw, {"a": dtype, "b": dtype}))


@seeds(16)
def test_variadic_operators_broadcast_all_inputs(seed):
    draw = Draw(seed)
    names = "abcd"[: draw.int(1, 4)]
    op, function = draw.pick(("Sum", np.sum), ("Mean", np.mean), ("Max", np.max), ("Min", np.min))
    check(
        node(op, ", ".join(names)),
        broadcast_runs(draw, dict.fromkeys(names, np.float32)),
        judge=lambda **feeds: [function(np.broadcast_arrays(*feeds.values()), axis=0)],
    )


@pytest.mark.parametrize("op", ["Mean", "Sum"])
def test_float16_sums_are_rounded_once(op):
    feeds = {"a": np.float32([6e4, 2048]), "b": np.float32([6e4, 1]), "c": np.float32([-6e4, 1])}
    check_type(np.float16, node(op, "a, b, c"), [feeds])


@seeds(12)
def test_where_broadcasts_its_condition_and_both_choices(seed):
    draw = Draw(seed)
    dtype = draw.pick(np.float32, np.float16, np.int64, bool)
    runs = broadcast_runs(draw, {"c": bool, "a": dtype, "b": dtype})
    check(node("Where", "c, a, b"), runs, judge=lambda c, a, b: [np.where(c, a, b)])


@pytest.mark.parametrize("op", ["And", "Or", "Xor"])
def test_logical_operators_broadcast(op):
    body = node(op, "a, b", "c") + node("Not", "c")
    check(body, [{"a": np.array([[True], [False]]), "b": np.array([True, False])}])


@seeds(6)
def test_prelu_broadcasts_its_slope(seed):
    draw = Draw(seed)
    shape = draw.ints(3, 1, 9)
    runs = [{"x": draw.array([batch, *shape])} for batch in (1, 3)]
    check(node("PRelu", "x, slope"), runs, slope=draw.array(draw.stretchable(shape)))


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
@pytest.mark.parametrize(
    ("op", "function"), [*ARITHMETIC.items(), *COMPARISONS.items(), ("Div", np.divide)]
)
def test_binary_operators_follow_ieee_for_nan_and_infinities(op, function):
    for first in (0, 1):  # The rules leave a tensor with a NaN to the kernels.
        feeds = {"a": SPECIAL[first:, None], "b": SPECIAL[first:]}
        check_fed_and_folded(node(op, "a, b"), feeds, lambda a, b: [function(a, b)])


def integer_operands(dtype):
    """The ends of the range and values from all over it, and then small values alone."""
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 1, 2, 7], dtype)
    small = np.array([-7, -2, -1, 1, 2, 7] if limits.min else [1, 2, 7], dtype)
    for values in (np.concatenate([edges, small, Draw(0).array([4], dtype) | 1]), small):
        yield {"a": values[:, None], "b": values[values != 0]}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_is_exact_and_wraps(dtype):
    for op, function in (ARITHMETIC | COMPARISONS | BITWISE).items():
        for feeds in integer_operands(dtype):
            check_fed_and_folded(node(op, "a, b"), feeds, lambda a, b, f=function: [f(a, b)])


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_truncates_and_mod_takes_either_sign(dtype):
    for feeds in integer_operands(dtype):
        check_fed_and_folded(node("Div", "a, b"), feeds, lambda a, b: [(a - np.fmod(a, b)) // b])
        check_fed_and_folded(node("Mod", "a, b"), feeds, lambda a, b: [a % b])
        check_fed_and_folded(node("Mod", "a, b", fmod=1), feeds, lambda a, b: [np.fmod(a, b)])


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(op):
    feeds = {"a": np.int32([1, 2]), "b": np.int32([1, 0])}
    with pytest.raises(onnxrun.Error, match="by zero"):
        load(model_for(node(op, "a, b"), [feeds])).run(feeds)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Abs", np.abs),
        ("BitwiseNot", np.invert),
        ("Neg", np.negative),
        ("Relu", lambda x: np.maximum(x, 0)),
        ("Sign", np.sign),
    ],
)
def test_integer_functions_are_exact(op, function, dtype):
    for feeds in integer_operands(dtype):
        check_fed_and_folded(node(op), {"x": feeds["a"]}, lambda x: [function(x)])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
@pytest.mark.parametrize(("way", "shift"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)])
def test_bits_shift_out_of_the_type(way, shift, dtype):
    feeds = {"a": Draw(0).array([5, 1], dtype), "b": np.array([0, 1, 7, 8, 31, 63, 64], dtype)}
    check_fed_and_folded(node("BitShift", "a, b", direction=way), feeds, lambda a, b: [shift(a, b)])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.int64([3, -3, 0]), np.int64([39, 39, 0]), [3**39, -(3**39), 1]),
        (np.int32([1, -1, 2]), np.int32([-3, -3, -1]), [1, -1, 0]),
        (np.int32([9, 10]), np.float32([0.5, 2]), [3, 100]),
        (np.float32([-2, 4]), np.int64([3, -1]), [-8, 0.25]),
        (np.float32([-1, -1]), np.int64([2**24 + 1, 2**24]), [-1, 1]),
        (np.float32([-3, np.inf]), np.float32(2), [9, np.inf]),
    ],
)
def test_pow_mixes_types(a, b, expected):
    wanted = np.array(expected, a.dtype)
    check_fed_and_folded(node("Pow", "a, b"), {"a": a, "b": b}, lambda a, b: [wanted])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("inputs", ["x", "x, low", "x, , high", "x, low, high", "x, high, low"])
def test_clip_takes_either_limit_and_the_upper_one_wins(inputs, dtype):
    x = Draw(0).array([9], dtype) if dtype == np.int64 else SPECIAL.astype(dtype)
    limits = {"low": np.array(-1, dtype), "high": np.array(2, dtype)}
    check(node("Clip", inputs), [{"x": x}], close=assert_equal, **limits)
    check(node("Clip", inputs), [{"x": x, **limits}], close=assert_equal)
    check(node("Clip", inputs), [{}], close=assert_equal, x=x[1:], **limits)


def test_clip_of_float16_stops_at_its_largest_value():
    runs = [{"x": np.float16([-np.inf, 1, np.inf])}]
    check(node("Clip"), runs, judge=lambda x: [np.float16([-65504, 1, 65504])], close=assert_equal)


def test_old_clip_takes_its_limits_from_attributes():
    check(node("Clip", min=-0.5), [{"x": SPECIAL}], opset=10, close=assert_equal)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("shape", [(), (23, 1, 1), (3, 23, 31, 1), (23, 1, 29), (3, 1, 31, 29)])
def test_large_broadcasts_are_split_over_threads(shape, threads):
    body = "d = Sub(b, a) t = Tanh(d) c = Less(a, b) y = Where(c, t, a)"
    runs = [{"a": normal(3, 23, 31, 29), "b": Draw(0).array(shape)}]
    check(body, runs, threads=threads)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("before", ["p = Identity(x)", "p = MatMul(x, x)"], ids=["alone", "fused"])
def test_scaled_tanh_scales_its_argument_by_beta_and_its_result_by_alpha(dtype, before):
    def judge(x):
        return [1.5 * np.tanh(0.25 * (x @ x if "MatMul" in before else x))]

    # Small whole numbers make the product exact in every type.
    runs = [{"x": np.round(normal(size, size))} for size in (3, 19)]
    check_formula(dtype, f"{before} {node('ScaledTanh', 'p', alpha=1.5, beta=0.25)}", runs, judge)


def test_scaled_tanh_matches_onnx_runtime_and_has_no_defaults():
    check(node("ScaledTanh", alpha=1.7159, beta=0.6667), [{"x": normal(3, 37)}], opset=9)
    assert_refuses("lacks attribute 'beta'", node("ScaledTanh", alpha=2.0), {"x": normal(3)})
