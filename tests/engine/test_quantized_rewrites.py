"""When dequantized tensors become integer products, and when they must not."""

import ml_dtypes
import numpy as np
import pytest

from differential import THREADS, Draw, model_for, node, profile, seeds
from support import assert_close, load, normal

CONV, MATMUL, ADD = "QuantizedConv", "MatMulIntegerToFloat", "QuantizedAdd"
REAL = "a = DequantizeLinear(x, x_scale, x_zero)\n"
QUANTIZED = "y = QuantizeLinear(r, y_scale, y_zero)"
DYNAMIC = "q, q_scale, q_zero = DynamicQuantizeLinear(x) both = Mul(q_scale, w_scale)\n"


@pytest.fixture
def operators(tmp_path):
    """Holds the rewritten model against the written one, and returns the operators that compute."""

    def run(body, runs, weights, outputs="y", threads=1):
        model = model_for(body, runs, outputs, 25, **weights)
        written, rewritten = load(model, optimize=False), load(model, threads=threads)
        for feeds in runs:
            actual = rewritten.run(feeds)
            for name, expected in written.run(feeds).items():
                assert_close(actual[name], expected)
        np.savez(tmp_path / "feeds.npz", **runs[0])
        nodes = profile(model, tmp_path, "--input", tmp_path / "feeds.npz")
        return [step["op"].split("+")[0] for step in nodes if step["op"] != "Reorder"]

    return run


def powers(draw, shape, low, high):
    """With powers of two as scales all arithmetic is exact, so even ties must round alike."""
    return np.float32(2.0 ** draw.rng.integers(low, high + 1, shape))


def parameters(draw, dtype, shape, each, w_type=None):
    w_type = w_type or draw.pick(np.uint8, np.int8)
    limits = ml_dtypes.iinfo(w_type)
    w, w_zero = (draw.rng.integers(limits.min, limits.max + 1, s) for s in (shape, each))
    return {
        "x_scale": powers(draw, draw.pick([], [1]), -5, -4),
        "x_zero": draw.array([], dtype),
        "w": w.astype(w_type),
        "w_scale": powers(draw, each, -8, -7),
        "w_zero": w_zero.astype(w_type),
        "y_scale": np.float32(2),
        "y_zero": draw.array([], draw.pick(np.uint8, np.int8)),
    }


def weights_along(axis, inputs="w, w_scale, w_zero", **attributes):
    return node("DequantizeLinear", inputs, "b", axis=axis, **attributes)


def images(draw, channels, dtype):
    shapes = ([2, channels, 19, 14], [0, channels, 3, 3], [1, channels, 3, 4])
    return [{"x": draw.array(shape, dtype)} for shape in shapes]


def sequences(draw, depth, dtype):
    return [{"x": draw.array([2, rows, depth], dtype)} for rows in (23, 0, 1)]


@seeds(12)
def test_a_convolution_between_conversions_is_one_node(operators, seed):
    draw = Draw(seed)
    dtype, group, kernel = draw.pick(np.uint8, np.int8), draw.pick(1, 1, 2), draw.pick(1, 3)
    weights = parameters(draw, dtype, [38, 9, kernel, kernel], draw.pick([], [38]))
    weights |= {"bias": np.int32(draw.array([38], np.int16)), "bias_scale": np.float32(2**-10)}
    body = REAL + weights_along(0, draw.pick("w, w_scale", "w, w_scale, w_zero"))
    body += "c = DequantizeLinear(bias, bias_scale)\n"
    attributes = {"group": group, "pads": draw.ints(4, 0, 1), "strides": draw.ints(2, 1, 2)}
    inputs, has_relu = draw.pick("a, b", "a, b, c"), draw.flag()
    body += node("Conv", inputs, "p" if has_relu else "r", **attributes) + "r = Relu(p)" * has_relu
    runs = images(draw, 9 * group, dtype)
    assert operators(body + QUANTIZED, runs, weights, threads=draw.pick(*THREADS)) == [CONV]


@pytest.mark.parametrize(
    ("tail", "outputs", "expected"),
    [
        ("y = Relu(p)", "y", []),
        ("y = Sigmoid(p)", "y", []),
        ("s = Add(p, a) t = Tanh(s) y = Add(t, a)", "y", ["DequantizeLinear"]),
        ("r = Relu(p)" + QUANTIZED, "y, r", ["QuantizeLinear"]),
        ("r = Relu(p)" + QUANTIZED, "y, p", ["QuantizeLinear", "Relu"]),
        ("r = LeakyRelu<alpha = 0.5>(p)" + QUANTIZED, "y", ["QuantizeLinear"]),
        ("y = QuantizeLinear(p, w_scale, w_zero)", "y", ["QuantizeLinear"]),
        ("y = QuantizeLinear(p, y_scale, wide)", "y", ["QuantizeLinear"]),
    ],
)
def test_a_convolution_gives_floats_if_something_needs_them(operators, tail, outputs, expected):
    draw = Draw(0)
    weights = parameters(draw, np.uint8, [21, 21, 3, 3], [21]) | {"wide": np.int16(5)}
    weights["w_scale"] /= 64
    body = REAL + weights_along(0) + "p = Conv<pads = [1, 1, 1, 1]>(a, b)\n" + tail
    found = operators(body, images(draw, 21, np.uint8), weights, outputs, threads=3)
    assert sorted(found) == sorted([CONV, *expected])


@pytest.mark.parametrize(
    ("shape", "group", "axis", "w_type"),
    [
        ([8, 8, 3, 3], 1, 1, np.int8),
        ([8, 1, 3, 3], 8, 0, np.int8),
        ([8, 8, 1, 1], 1, 0, np.int16),
        ([8, 8, 3, 3], 1, 0, ml_dtypes.int4),
    ],
)
def test_other_convolutions_stay_in_float(operators, shape, group, axis, w_type):
    draw = Draw(0)
    body = REAL + weights_along(axis) + node("Conv", "a, b", group=group)
    weights = parameters(draw, np.uint8, shape, [8], w_type)
    assert operators(body, images(draw, 8, np.uint8), weights) == ["DequantizeLinear", "Conv"]


def test_one_scale_may_have_any_rank(operators):
    draw = Draw(0)
    weights = parameters(draw, np.uint8, [1, 8, 1, 1], [1, 1, 1, 1])
    body = REAL + weights_along(1, block_size=8) + "y = Conv(a, b)"
    assert operators(body, images(draw, 8, np.uint8), weights) == [CONV]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("each", [[], [45]])
def test_a_matmul_of_dequantized_tensors_takes_in_its_bias(operators, dtype, each):
    draw = Draw(0)
    weights = parameters(draw, dtype, [70, 45], each) | {"bias": normal(45)}
    body = REAL + weights_along(-1) + "p = MatMul(a, b) s = Add(p, bias) y = Gelu(s)"
    assert operators(body, sequences(draw, 70, dtype), weights, threads=2) == [MATMUL]


@pytest.mark.parametrize(
    ("attributes", "axis", "bias", "expected"),
    [
        ({}, 1, [20], MATMUL),
        ({"transB": 1}, 0, [20], MATMUL),
        ({"transB": 1}, 1, [20], "Gemm"),
        ({}, 0, [20], "Gemm"),
        ({"transA": 1}, 1, [20], "Gemm"),
        ({"alpha": 0.5}, 1, [20], "Gemm"),
        ({"beta": 0.5}, 1, [20], "Gemm"),
        ({}, 1, [20, 1], "Gemm"),
    ],
)
def test_only_a_plain_gemm_is_an_integer_product(operators, attributes, axis, bias, expected):
    draw = Draw(0)
    weights = parameters(draw, np.uint8, [20, 20], [20]) | {"bias": normal(*bias)}
    body = REAL + weights_along(axis) + node("Gemm", "a, b, bias", **attributes)
    assert operators(body, [{"x": draw.array([20, 20], np.uint8)}], weights)[-1] == expected


@seeds(20)
def test_weights_that_alone_are_quantized_stay_small(operators, seed):
    draw = Draw(seed)
    w_type = (np.uint8, np.int8, ml_dtypes.uint4, ml_dtypes.int4, ml_dtypes.int2)[seed % 5]
    depth, turned = draw.pick(5, 70, 288), draw.flag()
    block = draw.pick(None, None, 16, 64, 2**40)
    order = slice(None, None, -1 if turned else 1)
    each = [-(-depth // block), 19][order] if block else draw.pick([], [19])
    weights = parameters(draw, np.uint8, [depth, 19][order], each, w_type) | {"bias": normal(19)}
    inputs = draw.pick("w, w_scale", "w, w_scale, w_zero")
    body = weights_along(turned if block else 1 - turned, inputs, block_size=block)
    body += "y = Gemm<transB = 1>(x, b, bias)" if turned else "y = MatMul(x, b)"
    runs = [{"x": draw.array([rows, depth])} for rows in (2, 0, 30)]
    assert operators(body, runs, weights) == ["MatMulNBits"]


@pytest.mark.parametrize(
    ("axis", "block", "each", "w_type"),
    [
        (0, None, [48], np.int8),
        (0, 24, [2, 48], np.int8),
        (0, 8, [6, 48], ml_dtypes.int4),
        (1, 16, [48, 3], ml_dtypes.int4),
        (1, None, [48], np.int16),
    ],
)
def test_other_weights_become_floats_once(operators, axis, block, each, w_type):
    weights = parameters(Draw(0), np.uint8, [48, 48], each, w_type)
    body = weights_along(axis, block_size=block) + "y = MatMul(x, b)"
    assert operators(body, [{"x": normal(3, 48)}], weights) == ["MatMul"]


def test_weights_that_something_else_reads_are_kept(operators):
    weights = parameters(Draw(0), np.uint8, [48, 20], [20])
    body = weights_along(1) + "p = MatMul(x, b) y = Gemm<transB = 1>(p, b)"
    assert operators(body, [{"x": normal(3, 48)}], weights, "y, b")[:2] == ["MatMulNBits", "Gemm"]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("other", "is_fused"),
    [("z, w_scale, y_zero", True), ("z, w_scale", True), ("z, each", False), ("z, s", False)],
)
def test_a_sum_between_conversions_is_one_node(operators, dtype, other, is_fused):
    draw = Draw(0)
    weights = {"each": powers(draw, [3], -6, -4), "x_zero": dtype(7), "y_zero": dtype(100)}
    weights |= {f"{name}_scale": np.float32(1 / n) for name, n in (("x", 16), ("w", 32), ("y", 8))}
    runs = [
        {"x": draw.array(left, dtype), "z": draw.array(right, dtype), "s": np.float32([0.25])}
        for left, right in (([2, 3, 4001], [2, 3, 4001]), ([1, 3, 5], [4, 3, 1]))
    ]
    body = REAL + f"b = DequantizeLinear({other}) r = Add(a, b)" + QUANTIZED
    assert (operators(body, runs, weights, threads=2) == [ADD]) == is_fused


@pytest.mark.parametrize(
    ("shape", "each", "is_fused"),
    [
        ([70, 23], [], True),
        ([70, 23], [23], True),
        ([2, 70, 23], [23], True),
        ([70, 9], [2, 1, 1], False),
    ],
)
def test_dynamic_quantization_scales_its_sums_in_the_product(operators, shape, each, is_fused):
    draw = Draw(0)
    weights = parameters(draw, np.uint8, shape, each[:1] * is_fused) | {"bias": normal(shape[-1])}
    weights["w_scale"] = powers(draw, each, -9, -5)
    body = DYNAMIC + "i = MatMulInteger(q, w, q_zero, w_zero) f = Cast<to = 1>(i)"
    body += "p = Mul(f, both) s = Add(bias, p) y = Relu(s)"
    found = operators(body, sequences(draw, 70, np.float32), weights)
    assert (found == ["DynamicQuantizeLinear", "Mul", MATMUL]) == is_fused


@pytest.mark.parametrize("group", [1, 12])
@pytest.mark.parametrize(("outputs", "expected"), [("y", CONV), ("y, f", "ConvInteger")])
def test_dynamic_quantization_of_a_convolution(operators, group, outputs, expected):
    draw = Draw(0)
    weights = parameters(draw, np.uint8, [12, 12 // group, 3, 3], [])
    body = DYNAMIC + node("ConvInteger", "q, w, q_zero, w_zero", "i", group=group, pads=[1] * 4)
    body += "f = Cast<to = 1>(i) p = Mul(both, f) s = Add(p, x) y = Relu(s)"
    assert expected in operators(body, images(draw, 12, np.float32), weights, outputs)


@pytest.mark.parametrize(
    "activation", ["LeakyRelu<alpha = 0.1>(a)", "Sigmoid(a)", "Clip(a, low)", "HardSwish(a)"]
)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_an_activation_between_conversions_is_a_table(operators, activation, dtype):
    draw = Draw(0)
    weights = parameters(draw, dtype, [1], []) | {
        "y_scale": np.float32(0.03),
        "low": np.float32(-1),
    }
    body = f"{REAL} r = {activation} {QUANTIZED}"
    assert operators(body, images(draw, 5, dtype), weights) == ["Lookup"]
    assert "Lookup" not in operators(body, images(draw, 5, dtype), weights, "y, r")
    weights |= {"x_scale": powers(draw, [5], -5, -3), "x_zero": draw.array([5], dtype)}
    assert "Lookup" not in operators(body, images(draw, 5, dtype), weights)


@seeds(4)
def test_a_concat_between_conversions_joins_bytes(operators, seed):
    draw = Draw(seed)
    weights = parameters(draw, np.int8, [1], []) | {
        "y_zero": np.int8(3),
        "y_scale": np.float32(0.1),
    }
    body = f"{REAL} b = DequantizeLinear(x, y_scale, y_zero) r = Concat<axis = 1>(a, b) {QUANTIZED}"
    runs = images(draw, 5, np.int8)
    assert operators(body, runs, weights) == ["Lookup", "Concat"]
    body = f"{REAL} b = Neg(a) r = Concat<axis = 1>(a, b) {QUANTIZED}"
    assert "Lookup" not in operators(body, runs, weights)


def upsampling(draw, kernel, **attributes):
    dtype = draw.pick(np.uint8, np.int8)
    weights = parameters(draw, dtype, [9, 5, *kernel], draw.pick([], [5]))
    weights["bias"] = np.float32(draw.array([5], np.int8))
    body = REAL + weights_along(1, draw.pick("w, w_scale", "w, w_scale, w_zero"))
    inputs = draw.pick("a, b", "a, b, bias")
    body += node("ConvTranspose", inputs, "r", **{"strides": kernel} | attributes)
    shapes = [[batch, 9, *draw.ints(len(kernel), 2, 7)] for batch in (2, 0, 1)]
    return body + QUANTIZED, [{"x": draw.array(shape, dtype)} for shape in shapes], weights


@seeds(12)
def test_a_conv_transpose_whose_windows_tile_is_an_integer_product(operators, seed):
    draw = Draw(seed)
    assert operators(*upsampling(draw, draw.ints(1 + seed % 3, 1, 3))) == [CONV, "Interleave"]


def test_such_a_conv_transpose_takes_an_empty_axis():
    body, runs, weights = upsampling(Draw(0), [2, 3])
    empty = {"x": runs[0]["x"][:, :, :0]}
    session = load(model_for(body, [*runs, empty], "y", 25, **weights))
    assert session.run(empty)["y"].shape[2:] == (0, 3 * empty["x"].shape[3])


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 1]},
        {"pads": [0, 1, 0, 0]},
        {"output_padding": [1, 0]},
        {"dilations": [1, 2]},
    ],
)
def test_any_other_conv_transpose_stays(operators, attributes):
    assert "ConvTranspose" in operators(*upsampling(Draw(0), [2, 2], **attributes))


@seeds(8)
def test_an_instance_normalization_between_conversions_reads_bytes(tmp_path, seed):
    draw = Draw(seed)
    dtype, channels = draw.pick(np.uint8, np.int8), draw.pick(1, 16, 37, 300)
    weights = parameters(draw, dtype, [1], []) | {"y_scale": np.float32(0.02)}
    weights |= {"gamma": normal(channels), "beta": normal(channels, seed=1)}
    body = f"{REAL} r = InstanceNormalization<epsilon = 0.1>(a, gamma, beta) {QUANTIZED}"
    runs = [*images(draw, channels, dtype), {"x": np.full([2, channels, 70, 50], 127, dtype)}]
    runs[-1]["x"][0, :, ::3] = 100
    model = model_for(body, runs, "y", 25, **weights)
    written, rewritten = load(model, optimize=False), load(model, threads=draw.pick(*THREADS))
    for feeds in runs:
        expected = written.run(feeds)["y"].astype(int)
        steps = np.abs(rewritten.run(feeds)["y"] - expected)
        # Only at a rounding tie may they differ.
        assert steps.max(initial=0) <= 1
        assert steps.sum() <= 1 + steps.size / 1000
    np.savez(tmp_path / "feeds.npz", **runs[0])
    nodes = profile(model, tmp_path, "--input", tmp_path / "feeds.npz")
    assert "QuantizedInstanceNorm" in [step["op"] for step in nodes]
