"""ONNX Runtime's own quantized operators, which are lowered to standard ones."""

import numpy as np
import pytest

from differential import Draw, assert_refuses, check, model_for, node, seeds
from support import normal, reference

BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])
X, B, Y = (f"{name}_scale, {name}_zero" for name in "xby")


def contrib(op, inputs, outputs="y", **attributes):
    return node(f"com.microsoft.{op}", inputs, outputs, **attributes)


def assert_adjacent(actual, expected):
    """Two orders of arithmetic may put a number on either side of a tie."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    distance = abs(np.int64(actual) - expected)
    assert distance.max(initial=0) <= 1
    assert distance.sum() <= 1 + distance.size // 100


def formats(dtype):
    middle = 128 if dtype == np.uint8 else 0
    return {
        "x_scale": np.float32(0.03137),
        "x_zero": dtype(middle - 11),
        "b_scale": np.float32(0.01713),
        "b_zero": dtype(middle + 23),
        "y_scale": np.float32(0.03971),
        "y_zero": dtype(middle - 40),
    }


def matrix(draw, shape, dtype):
    """Signed weights have 7 bits, or ONNX Runtime's sums would saturate on some CPUs."""
    return draw.array(shape, dtype) // (2 if dtype == np.int8 else 1)


def scales(draw, shape):
    return np.float32(draw.rng.uniform(0.001, 0.002, shape))


@BYTES
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_binary_operators_broadcast(dtype, op):
    draw = Draw(0)
    runs = [
        {"x": draw.array(left, dtype), "b": draw.array(right, dtype)}
        for left, right in (
            ([3, 5, 67], [3, 5, 67]),
            ([2, 1, 9], [1, 4, 9]),
            ([1, 1, 1], [2, 3, 4]),
        )
    ]
    check(contrib(op, f"x, {X}, b, {B}, {Y}"), runs, close=assert_adjacent, **formats(dtype))


@BYTES
def test_zero_points_may_be_left_out(dtype):
    check(
        contrib("QLinearAdd", 'x, scale, "", x, scale, "", scale'),
        [{"x": Draw(0).array([99], dtype)}],
        judge=lambda x: [dtype(np.clip(2 * np.int64(x), np.iinfo(dtype).min, np.iinfo(dtype).max))],
        scale=np.float32(0.1),
    )


@BYTES
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {}),
        ("QLinearLeakyRelu", {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", {"channels_last": 0}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "pads": [1, 0, 1, 2]}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_unary_operators(dtype, op, attributes):
    runs = [{"x": Draw(0).array([2, 5, 8, 11], dtype)}]
    check(contrib(op, f"x, {X}, {Y}", **attributes), runs, close=assert_adjacent, **formats(dtype))


@BYTES
@pytest.mark.parametrize(("axis", "opset"), [(None, 13), (1, 13), (1, 11), (None, 11)])
def test_softmax_follows_the_opset_in_its_attribute(dtype, axis, opset):
    given = formats(dtype) | {"y_scale": np.float32(1 / 256), "y_zero": dtype(np.iinfo(dtype).min)}
    body = contrib("QLinearSoftmax", f"x, {X}, {Y}", axis=axis, opset=opset)
    check(body, [{"x": Draw(0).array([3, 4, 5], dtype)}], close=assert_adjacent, **given)


def test_reduce_mean_has_its_axes_in_an_attribute():
    runs, given = [{"x": Draw(0).array([3, 4, 5], np.uint8)}], formats(np.uint8)
    spelled = f"r = DequantizeLinear(x, {X}) m = ReduceMean<axes = [0, -1], keepdims = 0>(r)"
    model = model_for(f"{spelled} y = QuantizeLinear(m, {Y})", runs, opset=13, **given)
    body = contrib("QLinearReduceMean", f"x, {X}, {Y}", axes=[0, -1], keepdims=0)
    check(body, runs, judge=lambda **feeds: reference(model, feeds).values(), **given)


@BYTES
@pytest.mark.parametrize(
    "body",
    [
        contrib("QLinearConcat", f"{Y}, x, {X}, b, {B}, x, {Y}", axis=-2),
        contrib("QLinearWhere", f"c, x, {X}, b, {B}, {Y}"),
        contrib("DequantizeLinear", f"x, {X}", "r") + contrib("QuantizeLinear", f"r, {Y}"),
    ],
)
def test_operators_that_only_change_the_scale(dtype, body):
    draw = Draw(0)
    x, b = draw.array([2, 3, 4, 9], dtype)
    runs = [{"x": x, "b": b, "c": draw.array([4, 1], bool)}]
    check(body, runs, close=assert_adjacent, **formats(dtype))


def product(draw, depth, columns):
    dtype, each = draw.pick(np.uint8, np.int8), draw.pick([], [columns])
    return {
        "b": matrix(draw, [depth, columns], dtype),
        "b_scale": scales(draw, each),
        "b_zero": matrix(draw, each, dtype),
        "bias": draw.array([columns]),
    }


@seeds(12)
def test_dynamic_quantize_matmul(seed):
    draw = Draw(seed)
    inputs = draw.pick("b_scale", B, f"{B}, bias", 'b_scale, "", bias')
    runs = [{"x": draw.array([2, rows, 67])} for rows in (1, 15)]
    check(contrib("DynamicQuantizeMatMul", f"x, b, {inputs}"), runs, **product(draw, 67, 35))


@seeds(12)
def test_matmul_integer_to_float(seed):
    draw = Draw(seed)
    inputs = draw.pick("", ", x_zero", ", x_zero, b_zero, bias", ', "", b_zero', ', "", "", bias')
    runs = [{"x": draw.array([2, rows, 67], np.uint8)} for rows in (1, 15)]
    body = contrib("MatMulIntegerToFloat", f"x, b, x_scale, b_scale{inputs}", "p")
    check(body + "y = Relu(p)", runs, **formats(np.uint8) | product(draw, 67, 35))


@seeds(24)
def test_qgemm(seed):
    draw = Draw(seed)
    weights = formats(np.uint8) | product(draw, 67, 35)
    turns_a, turns_b, is_quantized = draw.int(0, 3) == 0, draw.flag(), draw.flag()
    weights["b"] = weights["b"].T.copy() if turns_b else weights["b"]
    weights["c"] = np.int32(draw.array(draw.pick([35], [35], [1, 35], [9, 35], [9, 1]), np.int16))
    inputs = f"x, {X}, b, {B}, " + draw.pick("c", "c", '""') + f", {Y}" * is_quantized
    body = contrib("QGemm", inputs, transA=int(turns_a), transB=turns_b, alpha=draw.pick(None, 0.5))
    runs = [{"x": draw.array([67, 9] if turns_a else [9, 67], np.uint8)}]
    check(body, runs, **({"close": assert_adjacent} if is_quantized else {}), **weights)


@seeds(12)
def test_qattention(seed):
    draw = Draw(seed)
    weights = formats(np.uint8) | product(draw, 24, 72)
    feeds, has_past = {"x": draw.array([2, 5, 24], np.uint8)}, draw.flag()
    keys = 5 + 3 * has_past
    mask = draw.pick(None, np.int32([keys, 4]), np.int32(np.arange(keys) < [[keys], [4]]))
    feeds |= {} if mask is None else {"mask": mask}
    feeds |= {"past": normal(2, 2, 3, 3, 8)} if has_past else {}
    inputs = "x, b, bias, x_scale, b_scale, " + ('""' if mask is None else "mask")
    inputs += ", x_zero, b_zero" + ", past" * has_past
    outputs = "y, present" if has_past else "y"
    attributes = {"num_heads": 3, "unidirectional": draw.flag(), "scale": draw.pick(None, 0.25)}
    check(contrib("QAttention", inputs, outputs, **attributes), [feeds], outputs, **weights)


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("mask", ["mask", '""'])
def test_qembed_layer_normalization(has_segments, mask):
    draw = Draw(0)
    shapes = {"words": [30, 8], "places": [9, 8], "kinds": [2, 8], "gamma": [8], "beta": [8]}
    weights = {}
    for name, shape in shapes.items():
        weights[name], weights[f"{name}_zero"] = (draw.array(s, np.uint8) for s in (shape, []))
        weights[f"{name}_scale"] = 10 * scales(draw, [])

    def listed(suffix):
        return ", ".join(n + suffix if has_segments or n != "kinds" else '""' for n in shapes)

    segments = "segments" if has_segments else '""'
    inputs = f"ids, {segments}, {listed('')}, {mask}, {listed('_scale')}, {listed('_zero')}"
    feeds = {
        "ids": draw.rng.integers(0, 30, [2, 6], np.int32),
        "segments": draw.rng.integers(0, 2, [2, 6], np.int32),
        "mask": np.int32(np.arange(6) < [[6], [2]]),
    }
    check(contrib("QEmbedLayerNormalization", inputs, "y, ends"), [feeds], "y, ends", **weights)


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize("per_gate", [[], [20]])
def test_dynamic_quantize_lstm_is_an_lstm_with_dequantized_weights(direction, per_gate):
    draw, count = Draw(0), 1 + (direction == "bidirectional")
    runs, weights, real = [{"x": normal(4, 2, 7)}], {"bias": normal(count, 40)}, {}
    for name, depth in (("w", 7), ("r", 5)):
        values = draw.array([count, depth, 20], np.int8)
        scale, zero = scales(draw, [count, *per_gate]), draw.array([count, *per_gate], np.int8)
        weights |= {name: values, f"{name}_scale": scale, f"{name}_zero": zero}
        centred = np.float32(values) - zero.reshape(count, 1, -1)
        real[name] = (centred * scale.reshape(count, 1, -1)).transpose(0, 2, 1)

    outputs, attributes = "y, h, c", {"hidden_size": 5, "direction": direction}
    plain = node("LSTM", "x, w, r, bias", outputs, **attributes)
    model = model_for(plain, runs, outputs, bias=weights["bias"], **real)
    inputs = 'x, w, r, bias, "", "", "", "", w_scale, w_zero, r_scale, r_zero'
    body = contrib("DynamicQuantizeLSTM", inputs, outputs, **attributes)
    check(body, runs, outputs, judge=lambda **feeds: reference(model, feeds).values(), **weights)


@pytest.mark.parametrize("given", [{"alpha": 0.1}, {"beta": 0.1}, {"alpha": 0.3, "beta": 0.1}])
def test_fused_gemm_tells_the_parameters_of_its_activation_apart(given):
    named = {f"activation_{name}": value for name, value in given.items()}
    alpha, beta, w = given.get("alpha", 0.2), given.get("beta", 0.5), normal(5, 4)
    check(
        contrib("FusedGemm", "x, w", activation="HardSigmoid", **named),
        [{"x": normal(3, 5)}],
        judge=lambda x: [np.clip(alpha * (x @ w) + beta, 0, 1)],
        w=w,
    )


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("channels_last", contrib("QLinearGlobalAveragePool", f"x, {X}, {Y}", channels_last=1)),
        ("lacks its input Y_scale", contrib("QLinearSigmoid", f"x, {X}")),
        ("at most 5 inputs", contrib("QLinearSigmoid", f"x, {X}, {Y}, x")),
        ("y_scale and y_zero_point", contrib("QGemm", f'x, {X}, x, {B}, "", y_scale')),
        ("y_scale and y_zero_point", contrib("QGemm", f'x, {X}, x, {B}, "", "", y_zero')),
        ("do_rotary", contrib("QAttention", "x, x, x, x_scale, b_scale", num_heads=1, do_rotary=1)),
        ("a scale and a zero point", contrib("QLinearConcat", f"{Y}, x, {X}, x", axis=0)),
        ("QLinearConv", contrib("QLinearConv", f"x, {X}, x, {B}, {Y}", channels_last=1)),
    ],
)
def test_refuses_what_it_cannot_honour(message, body):
    assert_refuses(message, body, {"x": np.ones([4, 4], np.uint8)}, **formats(np.uint8))
