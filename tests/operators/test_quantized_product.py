"""The standard's quantized operators. NumPy judges, since ONNX Runtime's sums may saturate."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from differential import THREADS, Draw, assert_equal, assert_refuses, check, node, seeds
from support import assert_gives, build, normal

BYTES = (np.uint8, np.int8)
LINEAR = "x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero"


def scales(draw, shape, size=1.0):
    return np.float32(draw.rng.uniform(0.5 * size, size, shape))


def saturated(x, zero):
    limits = ml_dtypes.iinfo(zero.dtype)
    return np.clip(np.rint(x) + np.float64(zero), limits.min, limits.max).astype(zero.dtype)


def check_exactly(draw, body, runs, judge, fixed, opset=21):
    """`fixed` are weights in most cases, and inputs in the others."""
    options = {"opset": opset, "threads": draw.pick(*THREADS), "close": assert_equal}
    fixed = {name: np.asarray(array) for name, array in fixed.items()}
    if draw.int(0, 3):
        check(body, runs, judge=lambda **feeds: judge(**feeds, **fixed), **options, **fixed)
    else:
        check(body, [run | fixed for run in runs], judge=judge, **options)


def centred(x, zero):
    return np.int64(x) - np.int64(zero)


def line_shape(draw, matrix, axis):
    """Of a scale or zero point: for all, or for each row (axis -2) or column (axis -1)."""
    if len(matrix) < 2:
        return []
    lines = list(matrix)
    lines[-3 - axis] = 1
    return draw.pick([], [1], [matrix[axis]], [matrix[axis]], lines)


def per_row(given):
    return given[:, None] if np.ndim(given) == 1 and given.size > 1 else given


def matrix_shapes(draw):
    rows, depth, columns = draw.pick(1, 2, 7, 53), draw.pick(1, 3, 64, 259), draw.pick(1, 16, 77)
    return draw.pick(
        ([rows, depth], [depth, columns]),
        ([3, rows, depth], [depth, columns]),
        ([2, 1, rows, depth], [3, depth, columns]),
        ([rows, depth], [2, depth, columns]),
        ([depth], draw.pick([depth], [depth, columns], [3, depth, columns])),
        ([2, rows, depth], [depth]),
    )


@seeds(48)
def test_matmul_integer_is_exact(seed):
    draw = Draw(seed)
    left, right = matrix_shapes(draw)
    x, w = draw.array(left, draw.pick(*BYTES)), draw.array(right, draw.pick(*BYTES))
    zeros = {
        "x_zero": draw.array(line_shape(draw, left, -2), x.dtype),
        "w_zero": draw.array(line_shape(draw, right, -1), w.dtype),
    }
    fixed = {"w": w} | dict(list(zeros.items())[: draw.pick(0, 1, 2, 2)])

    def judge(x, w, x_zero=0, w_zero=0):
        return [np.int32(centred(x, per_row(x_zero)) @ centred(w, w_zero))]

    check_exactly(draw, node("MatMulInteger", ", ".join(["x", *fixed])), [{"x": x}], judge, fixed)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
def test_matmul_integer_is_exact_at_the_ends_of_the_range(left, right):
    def ends(dtype, count):
        return np.resize(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), count)

    w = np.tile(ends(right, 35), (1030, 1))
    check(
        node("MatMulInteger", "x, w") + node("MatMulInteger", "x, w, x_zero, w_zero", "z"),
        [
            {"x": np.tile(ends(left, rows)[:, None], 1030), "x_zero": zero}
            for rows, zero in zip((9, 2), ends(left, 2)[:, None], strict=True)
        ],
        "y, z",
        judge=lambda x, x_zero: [
            np.int32(centred(x, 0) @ centred(w, 0)),
            np.int32(centred(x, x_zero) @ centred(w, ends(right, 36)[1:])),
        ],
        w=w,
        w_zero=ends(right, 36)[1:],
    )


@pytest.mark.parametrize("threads", THREADS)
def test_matmul_integer_is_shared_among_threads(threads):
    draw = Draw(threads)
    w, zero = draw.array([515, 333], np.int8), draw.array([333], np.int8)
    check(
        node("MatMulInteger", 'x, w, "", zero'),
        [{"x": draw.array([rows, 515], np.uint8)} for rows in (1, 0, 5, 401)],
        threads=threads,
        judge=lambda x: [np.int32(np.float64(x) @ centred(w, zero))],
        w=w,
        zero=zero,
    )


def linear_parameters(draw, x_type, w, each_row, each_column, depth):
    return {
        "x_scale": scales(draw, each_row),
        "x_zero": draw.array(each_row, x_type),
        "w": w,
        "w_scale": scales(draw, each_column),
        "w_zero": draw.array(each_column, w.dtype),
        "y_scale": scales(draw, [], 200 * max(depth, 1) ** 0.8),
        "y_zero": draw.array([], draw.pick(*BYTES)),
    }


def check_qlinear_matmul(draw, left, right, each_row, each_column):
    x, w = draw.array(left, draw.pick(*BYTES)), draw.array(right, draw.pick(*BYTES))

    def judge(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero):
        a, b = centred(x, per_row(x_zero)), centred(w, w_zero)
        sums = np.atleast_2d(a) @ (b if b.ndim > 1 else b[:, None])
        y = np.float32(sums) * (per_row(x_scale) * w_scale / y_scale)
        return [saturated(y, y_zero).reshape((a @ b).shape)]

    fixed = linear_parameters(draw, x.dtype, w, each_row, each_column, left[-1])
    check_exactly(draw, node("QLinearMatMul", LINEAR), [{"x": x}], judge, fixed)


@seeds(40)
def test_qlinear_matmul_scales_rows_and_columns(seed):
    draw = Draw(seed)
    left, right = matrix_shapes(draw)
    check_qlinear_matmul(draw, left, right, line_shape(draw, left, -2), line_shape(draw, right, -1))


@pytest.mark.parametrize(
    "shapes",
    [
        ([9], [3, 9, 5], [], [3, 1, 5]),
        ([3, 4, 9], [9], [3, 4, 1], []),
        ([4, 9], [9], [4, 1], []),
        ([4, 9], [9], [4], []),
        ([4, 0], [0, 5], [4], [5]),
        ([2, 4, 0], [0], [], []),
    ],
)
def test_qlinear_matmul_of_vectors_and_of_nothing(shapes):
    check_qlinear_matmul(Draw(0), *shapes)


def test_qlinear_matmul_of_small_floats():
    dtype = ml_dtypes.float8_e4m3fn
    x, w = ((2 * normal(*shape)).round().astype(dtype) for shape in ([5, 9], [9, 4]))
    check(
        node("QLinearMatMul", "x, half, zero, w, half, zero, half, zero", "q")
        + "y = Cast<to = 1>(q)",
        [{"x": x}],
        opset=21,
        judge=lambda x: [np.float32((np.float32(x) @ np.float32(w) / 2).astype(dtype))],
        w=w,
        half=np.float16(0.5),
        zero=np.zeros((), dtype),
    )


def convolved(x, w, group, strides, dilations, pads):
    """In float64, which holds these sums exactly."""
    rank = len(strides)
    x = np.pad(np.float64(x), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spans = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, 2 + rank))
    windows = windows[tuple(slice(None, None, step) for step in [1, 1, *strides, *dilations])]
    axes = [1, *range(2 + rank, 2 + 2 * rank)], range(1, 2 + rank)
    parts = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    y = np.concatenate([np.tensordot(part, filters, axes) for part, filters in parts], -1)
    return np.int64(np.moveaxis(y, -1, 1))


def convolution(draw):
    """Inputs, weights and attributes."""
    rank = draw.pick(1, 2, 2, 2, 3)
    group, channels, filters = draw.pick(
        (1, 3, 32), (1, 37, 45), (1, 16, 7), (1, 1, 1), (3, 5, 18), (27, 1, 1), (8, 1, 1), (5, 1, 2)
    )
    kernel = draw.pick([1] * rank, [3] * rank, draw.ints(rank, 1, 4), [9] * min(rank, 2) + [1])
    kernel = kernel[:rank]
    attributes = {
        "group": group,
        "strides": draw.pick([1] * rank, draw.ints(rank, 1, 3)),
        "dilations": draw.pick([1] * rank, draw.ints(rank, 1, 2)),
        "pads": draw.pick([0] * 2 * rank, draw.ints(2 * rank, 0, 3)),
    }
    spans = (np.array(kernel) - 1) * attributes["dilations"] + 1
    dtype, extra = draw.pick(*BYTES), (150, 14, 3)[rank - 1]
    runs = [
        {"x": draw.array([batch, group * channels, *(spans + draw.ints(rank, 0, most))], dtype)}
        for batch, most in ((2, extra), (0, 1), (1, 1))
    ]
    return runs, draw.array([group * filters, channels, *kernel], draw.pick(*BYTES)), attributes


def per_filter(given, rank):
    return np.reshape(given, [-1] + [1] * (rank - 1))


@seeds(48)
def test_conv_integer_is_exact(seed):
    draw = Draw(seed)
    runs, w, attributes = convolution(draw)
    zeros = {
        "x_zero": draw.array([], runs[0]["x"].dtype),
        "w_zero": draw.array(draw.pick([], [len(w)]), w.dtype),
    }
    fixed = {"w": w} | dict(list(zeros.items())[: draw.pick(0, 1, 2, 2)])

    def judge(x, w, x_zero=0, w_zero=0):
        filters = centred(w, per_filter(w_zero, w.ndim))
        return [np.int32(convolved(centred(x, x_zero), filters, **attributes))]

    body = node("ConvInteger", ", ".join(["x", *fixed]), **attributes)
    check_exactly(draw, body, runs, judge, fixed)


def check_qlinear_conv(draw, runs, w, attributes, bias):
    def judge(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias=0):
        sums = convolved(centred(x, x_zero), centred(w, per_filter(w_zero, w.ndim)), **attributes)
        factors = per_filter(x_scale * w_scale / y_scale, w.ndim - 1)
        return [saturated(np.float32(sums + per_filter(bias, w.ndim - 1)) * factors, y_zero)]

    each = draw.pick([], [len(w)])
    fixed = linear_parameters(draw, runs[0]["x"].dtype, w, [], each, w[0].size) | bias
    body = node("QLinearConv", ", ".join([LINEAR, *bias]), **attributes)
    check_exactly(draw, body, runs, judge, fixed)


@seeds(32)
def test_qlinear_conv_adds_its_bias_to_the_sums(seed):
    draw = Draw([seed, 1])
    runs, w, attributes = convolution(draw)
    bias = {"bias": np.int32(draw.array([len(w)], np.int16))} if draw.int(0, 2) else {}
    check_qlinear_conv(draw, runs, w, attributes, bias)


@pytest.mark.parametrize(("image", "channels"), [([0, 3], 4), ([3, 3], 0)])
def test_qlinear_conv_of_nothing_gives_its_bias(image, channels):
    draw = Draw(0)
    runs = [{"x": draw.array([1, channels, *image], np.uint8)}]
    attributes = {"group": 1, "strides": [1, 1], "dilations": [1, 1], "pads": [2, 0, 2, 0]}
    w = draw.array([5, channels, 3, 3], np.int8)
    check_qlinear_conv(draw, runs, w, attributes, {"bias": np.int32([-900, 0, 50, 700, 4000])})


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 1), (3, 2), (1, 3)])
def test_conv_integer_pads_by_itself(auto_pad, kernel, stride):
    draw = Draw(0)
    w = draw.array([6, 5, kernel, kernel], np.int8)

    def judge(x):
        total = np.maximum((np.array(x.shape[2:]) - 1) // stride * stride + kernel - x.shape[2:], 0)
        total *= auto_pad != "VALID"
        before = (total + (auto_pad == "SAME_LOWER")) // 2
        pads = [*before, *(total - before)]
        return [np.int32(convolved(centred(x, 9), w, 1, [stride] * 2, [1, 1], pads))]

    body = node("ConvInteger", "x, w, zero", auto_pad=auto_pad, strides=[stride] * 2)
    runs = [{"x": draw.array([1, 5, *sizes], np.uint8)} for sizes in ([8, 9], [7, 6])]
    check(body, runs, judge=judge, w=w, zero=np.uint8(9))


def test_weights_are_packed_before_the_rank_of_the_data_is_known():
    draw = Draw(0)
    x, w = draw.array([1, 4, 5], np.uint8), draw.array([6, 2, 3], np.int8)
    graph = "g (uint8[] x) => (y) { y = ConvInteger<group = 2>(x, w) }"
    assert_gives(build(graph, w=w), ({"x": x}, np.int32(convolved(x, w, 2, [1], [1], [0, 0]))))


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("scale", "y = DequantizeLinear(x, three)"),
        ("scale", "y = DequantizeLinear<block_size = 2>(x, three)"),
        ("axis 2", "y = DequantizeLinear<axis = 2>(x, three)"),
        ("cannot mix uint8 with int8", "y = DequantizeLinear(x, one, signed)"),
        ("a quantized type", "y = DequantizeLinear(one, one)"),
        ("cannot dequantize to int32", "y = DequantizeLinear<output_dtype = 6>(x, one)"),
        ("floating-point", "y = DequantizeLinear(x, signed)"),
        ("zero point of int8", "y = QuantizeLinear<output_dtype = 2>(three, one, signed)"),
        ("cannot quantize to float32", "y = QuantizeLinear(three, one, one)"),
        ("precision", "y = QuantizeLinear<precision = 3>(three, one)"),
        ("int8 or uint8", "y = MatMulInteger(x, three)"),
        ("cannot mix", "y = MatMulInteger(x, w, signed)"),
        ("b_zero_point", 'y = MatMulInteger(x, w, "", x)'),
        ("4 .*2|2 .*4", "y = MatMulInteger(x, x)"),
    ],
)
def test_refuses_parameters_that_do_not_fit(message, body):
    assert_refuses(
        message,
        body,
        {"x": np.ones([2, 4], np.uint8)},
        opset=23,
        w=np.ones([4, 3], np.uint8),
        one=np.float32(1),
        three=normal(3),
        signed=np.int8(0),
    )
