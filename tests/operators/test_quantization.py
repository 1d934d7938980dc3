import ml_dtypes
import numpy as np
import onnx
import pytest

from differential import Draw, assert_equal, check, node, seeds
from operators.test_quantized_product import BYTES, check_exactly, saturated, scales
from support import normal

INTEGERS = (*BYTES, np.uint16, np.int16, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2)
SMALL_FLOATS = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn)


def integers(draw, shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return draw.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def granules(draw):
    """The shape of the data, that of its scales, the attributes, and what lines the two up."""
    shape = draw.ints(draw.int(1, 4), 2, 5)
    axis = draw.int(-len(shape), len(shape) - 1)
    shape[axis] = draw.pick(1, 7, 32, 301)
    kind, block = draw.pick("tensor", "axis", "block", "block"), draw.pick(1, 2, 16, 400)
    if kind == "tensor":
        return shape, draw.pick([], [1]), {}, lambda given: given
    if kind == "axis":
        lined = [-1] + [1] * (len(shape) - 1 - axis % len(shape))
        return shape, [shape[axis]], {"axis": axis}, lambda given: given.reshape(lined)
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // block)
    owners = np.arange(shape[axis]) // block
    return shape, blocks, {"axis": axis, "block_size": block}, lambda v: v.take(owners, axis)


@seeds(40)
def test_quantize_linear_per_tensor_axis_or_block(seed):
    draw = Draw(seed)
    shape, each, attributes, lined_up = granules(draw)
    dtype = draw.pick(*INTEGERS)
    fixed = {"scale": scales(draw, each, 4 / ml_dtypes.iinfo(dtype).max)}
    if draw.flag():
        fixed["zero"] = integers(draw, each, dtype)
    else:
        attributes["output_dtype"] = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def judge(x, scale, zero=None):
        zero = np.zeros(each, dtype) if zero is None else zero
        return [saturated(x / lined_up(scale), lined_up(zero))]

    body = node("QuantizeLinear", ", ".join(["x", *fixed]), **attributes)
    check_exactly(draw, body, [{"x": draw.array(shape)}], judge, fixed, 25)


@seeds(40)
def test_dequantize_linear_per_tensor_axis_or_block(seed):
    draw = Draw(seed)
    shape, each, attributes, lined_up = granules(draw)
    dtype = draw.pick(*INTEGERS, *SMALL_FLOATS, np.int32)
    fixed = {"scale": scales(draw, each, 0.1).astype(draw.pick(np.float32, np.float16))}
    if dtype in INTEGERS:
        x, fixed["zero"] = integers(draw, shape, dtype), integers(draw, each, dtype)
    else:
        x = (2 * draw.array(shape)).astype(dtype)

    def judge(x, scale, zero=None):
        centred = x.astype(np.float32) - (0 if zero is None else lined_up(zero.astype(np.float32)))
        return [(centred * lined_up(scale)).astype(scale.dtype)]

    body = node("DequantizeLinear", ", ".join(["x", *fixed]), **attributes)
    check_exactly(draw, body, [{"x": x}], judge, fixed, 25)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_quantize_linear_rounds_ties_to_even_and_saturates(dtype):
    x = np.float32([-np.inf, -3e38, -3e9, *np.arange(-5, 6), 3e9, 3e38, np.inf])
    zero = np.ones((), dtype)
    check(
        node("QuantizeLinear", "x, scale, zero"),
        [{"x": x}, {"x": x[:0]}],
        opset=25,
        judge=lambda x: [saturated(x / 2, zero)],
        close=assert_equal,
        scale=np.float32(2),
        zero=zero,
    )


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_quantize_linear_to_small_floats(dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    check(
        node("QuantizeLinear", "x, scale, zero", "q") + "y = Cast<to = 1>(q)",
        [{"x": normal(500) * largest}],
        opset=23,
        judge=lambda x: [np.clip(x / 2, -largest, largest).astype(dtype).astype(np.float32)],
        close=assert_equal,
        scale=np.float32(2),
        zero=np.zeros((), dtype),
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_dynamic_quantize_linear_keeps_zero_in_range(threads):
    x = normal(3, 7)
    arrays = (x, abs(x), -abs(x), 0 * x, x[:0], normal(301, 257))
    body, outputs = node("DynamicQuantizeLinear", outputs="y, scale, zero"), "y, scale, zero"
    check(body, [{"x": x} for x in arrays], outputs, threads=threads, close=assert_equal)
