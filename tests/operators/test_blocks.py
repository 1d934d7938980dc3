"""Weights of a few bits, with a scale for each block: MatMulNBits and GatherBlockQuantized."""

import ml_dtypes
import numpy as np
import pytest

import onnxrun
from differential import (
    THREADS,
    Draw,
    assert_equal,
    assert_refuses,
    check,
    check_type,
    model_for,
    node,
    seeds,
)
from support import build, load, normal

MATMUL = "com.microsoft.MatMulNBits"
GATHER = "com.microsoft.GatherBlockQuantized"


def packed(values, bits):
    """Along the last axis, from the low bits up."""
    count = 8 // bits
    values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % count)])
    values = values.reshape(*values.shape[:-1], -1, count)
    return np.uint8((values << bits * np.arange(count)).sum(-1))


class Matrix:
    """The inputs of a MatMulNBits, and the real numbers that they stand for."""

    def __init__(self, draw, depth, columns, bits=4, block=32, zeros=None, shuffled=False):
        blocks = -(-depth // block)
        values = draw.rng.integers(0, 2**bits, [columns, blocks, block])
        scales = draw.array([columns, blocks]) / 2**bits
        middles = draw.rng.integers(0, 2**bits, [columns, blocks])
        owners = np.arange(depth) // block
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        self.weights = {"w": packed(values, bits), "scales": scales.reshape(-1)}
        if zeros == "packed":
            self.weights["zeros"] = packed(middles, bits).reshape(-1)
        elif zeros == "real":
            self.weights["zeros"] = middles = np.float32(middles + 0.25)
        else:
            middles[:] = 2 ** (bits - 1)
        if shuffled:
            self.weights["order"] = owners = np.int32(draw.rng.permutation(owners))
        centred = values.reshape(columns, -1)[:, :depth] - middles[:, owners]
        self.real = np.float64(centred * scales[:, owners]).T

    def node(self, output="y", **attributes):
        names = ("w", "scales", "zeros", "order", "bias")
        inputs = ", ".join(name if name in self.weights else '""' for name in names)
        inputs = "x, " + inputs.rstrip('", ')
        return node(MATMUL, inputs, output, **(self.attributes | attributes))

    def times(self, x, **_):
        return [np.float32(x @ self.real + self.weights.get("bias", 0))]


def rows_of(draw, depth, *counts):
    return [{"x": draw.array([count, depth])} for count in counts]


@seeds(48)
def test_matmul_nbits_for_few_rows_and_for_many(seed):
    draw = Draw(seed)
    depth, columns = draw.pick(1, 16, 100, 256, 523), draw.pick(1, 8, 17, 48, 203)
    bits, block = draw.pick(2, 4, 4, 8), draw.pick(16, 32, 64, 128, 256)
    zeros = draw.pick(None, "packed", "packed", "real")
    matrix = Matrix(draw, depth, columns, bits, block, zeros, shuffled=draw.int(0, 7) == 0)
    if draw.flag():
        matrix.weights["bias"] = draw.array([columns])
    body = matrix.node(accuracy_level=draw.pick(None, 1, 3))
    runs, weights = rows_of(draw, depth, 3, 1, 0, 2, 4, 61), matrix.weights
    if draw.int(0, 5) == 0:
        runs, weights = [run | weights for run in runs], {}
    check(body, runs, threads=draw.pick(*THREADS), judge=matrix.times, **weights)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [None, "packed"])
def test_matmul_nbits_reads_its_weights_as_onnx_runtime_does(bits, zeros):
    draw = Draw(bits)
    matrix = Matrix(draw, 80, 19, bits, 16, zeros)
    check(matrix.node(), [{"x": normal(2, 3, 80)}], **matrix.weights)


def test_matmul_nbits_of_a_vector():
    matrix = Matrix(Draw(0), 40, 19)
    check(matrix.node(), [{"x": normal(40)}], judge=matrix.times, **matrix.weights)


def rounded(x, group):
    """To int8, with a scale for each group."""
    groups = np.pad(x, [(0, 0), (0, -x.shape[1] % group)]).reshape(len(x), -1, group)
    tops = abs(groups).max(-1, keepdims=True)
    factors = np.divide(127, tops, out=np.zeros_like(tops), where=tops > 0)
    return (np.rint(groups * factors) * (tops / 127)).reshape(len(x), -1)[:, : x.shape[1]]


@seeds(16)
def test_accuracy_level_4_rounds_the_input_and_nothing_else(seed):
    draw = Draw(seed)
    depth, block = draw.pick(16, 100, 523), draw.pick(16, 32, 128)
    matrix = Matrix(draw, depth, draw.pick(5, 48, 203), 4, block, draw.pick(None, "packed"))
    matrix.weights["bias"] = draw.array([matrix.real.shape[1]])
    runs = rows_of(draw, depth, 1, 3, 4, 61)
    runs[1]["x"][0] = 0
    check(
        matrix.node(accuracy_level=4),
        runs,
        threads=draw.pick(*THREADS),
        judge=lambda x: matrix.times(rounded(x, min(block, 32))),
        **matrix.weights,
    )


def test_accuracy_level_4_does_not_saturate():
    matrix = Matrix(Draw(0), 256, 16, block=128, zeros="packed")
    matrix.weights["w"][:], matrix.weights["zeros"][:], matrix.weights["scales"][:] = 255, 0, 1
    x = np.float32([[127], [-127]]).repeat(256, 1)
    y = load(model_for(matrix.node(accuracy_level=4), [{"x": x}], **matrix.weights)).run({"x": x})
    assert_equal(y["y"], x[:, :16] * 15 * 256)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("rows", [2, 9])
def test_a_nan_spoils_its_own_row_alone(level, rows):
    matrix = Matrix(Draw(0), 50, 19)
    x = normal(rows, 50)
    x[1, 0] = np.nan
    model = model_for(matrix.node(accuracy_level=level), [{"x": x}], **matrix.weights)
    assert_equal(np.isnan(load(model).run({"x": x})["y"]), np.isnan(x @ matrix.real))


@pytest.mark.parametrize("zeros", ["packed", "real"])
@pytest.mark.parametrize("tail", ["y = Relu(r)", "y = Tanh(r)", "s = Tanh(r) y = Add(s, r0)"])
def test_matmul_nbits_takes_in_what_follows_it(zeros, tail):
    draw = Draw(0)
    matrix = Matrix(draw, 300, 403, zeros=zeros)
    body = matrix.node("p") + "b = Add(p, shift) r = Add(b, r0) " + tail
    runs = [run | {"r0": draw.array([len(run["x"]), 403])} for run in rows_of(draw, 300, 3, 50)]

    def judge(x, r0):
        r = matrix.times(x)[0] + normal(403) + r0
        return [np.maximum(r, 0) if "Relu" in tail else np.tanh(r) + r0 * ("Add" in tail)]

    check(body, runs, threads=3, judge=judge, shift=normal(403), **matrix.weights)


@pytest.mark.parametrize("zeros", [None, "packed", "real"])
def test_matmul_nbits_in_float16(zeros):
    draw = Draw(0)
    matrix = Matrix(draw, 96, 21, zeros=zeros)
    matrix.weights["bias"] = normal(21)
    check_type(np.float16, matrix.node(), rows_of(draw, 96, 1, 9), **matrix.weights)


def test_products_that_share_weights_keep_their_own_scales():
    matrix = Matrix(Draw(0), 64, 20)
    body = matrix.node("a") + matrix.node("b").replace("scales", "doubled") + "y = Sub(b, a)"
    doubled = 2 * matrix.weights["scales"]
    check(body, [{"x": normal(2, 64)}], judge=matrix.times, doubled=doubled, **matrix.weights)


@pytest.mark.parametrize(
    ("message", "attributes", "weights"),
    [
        ("2, 4 and 8 bits", {"bits": 3}, {}),
        ("power of two", {"block_size": 24}, {}),
        ("weight_prepacked", {"weight_prepacked": 1}, {}),
        ("attribute K", {"K": 60}, {}),
        ("elements in B", {"N": 6}, {}),
        ("elements in scales", {}, {"scales": normal(5)}),
        ("elements in zero_points", {}, {"zeros": np.zeros(10, np.uint8)}),
        ("elements in g_idx", {}, {"order": np.zeros(10, np.int32)}),
        ("the block 2, but has 2", {}, {"order": np.full(64, 2, np.int32)}),
        ("bias", {}, {"bias": normal(4)}),
    ],
)
def test_matmul_nbits_refuses_what_does_not_fit(message, attributes, weights):
    matrix = Matrix(Draw(0), 64, 5)
    matrix.weights |= weights
    assert_refuses(message, matrix.node(**attributes), {"x": normal(2, 64)}, **matrix.weights)


@pytest.mark.parametrize(
    ("message", "attributes", "weights"),
    [
        ("elements in B", {"K": 1 << 20}, {}),
        ("elements in scales", {}, {"scales": normal(1)}),
        ("elements in zero_points", {}, {"zeros": np.zeros(1, np.uint8)}),
    ],
)
def test_short_weights_are_refused_before_they_are_packed_for_data_of_unknown_rank(
    message, attributes, weights
):
    matrix = Matrix(Draw(0), 64, 5)
    matrix.weights |= weights
    graph = f"g (float[] x) => (y) {{ {matrix.node(**attributes)} }}"
    with pytest.raises(onnxrun.Error, match=message):
        load(build(graph, **matrix.weights))


@seeds(40)
def test_gather_block_quantized_along_any_axes(seed):
    draw = Draw(seed)
    dtype, rank = draw.pick(ml_dtypes.int4, ml_dtypes.uint4, np.uint8), draw.int(2, 3)
    is_bytes, block = dtype == np.uint8, draw.pick(16, 32)
    bits = draw.pick(2, 4, 8) if is_bytes else 4
    gathered, blocked = (0, -1) if is_bytes else draw.ints(2, -rank, rank - 1)
    shape = draw.ints(rank, 1, 7)
    shape[blocked] = draw.pick(16, 44, 96)
    each = list(shape)
    each[blocked] = -(-shape[blocked] // block)
    low = -8 if dtype == ml_dtypes.int4 else 0
    values, zeros = (draw.rng.integers(low, low + 2**bits, sizes) for sizes in (shape, each))

    def stored(array):
        return packed(array, bits) if is_bytes else array.astype(dtype)

    scales = draw.array(each, draw.pick(np.float32, np.float16))
    weights = {"table": stored(values), "scales": scales}
    if draw.flag():
        weights["zeros"] = stored(zeros)
    else:
        zeros[:] = 2 ** (bits - 1) * is_bytes
    owners = np.arange(shape[blocked]) // block
    real = np.float32(values - zeros.take(owners, blocked)) * scales.take(owners, blocked)

    inputs = ", ".join(["table", "i", *list(weights)[1:]])
    body = node(
        GATHER, inputs, gather_axis=gathered, quantize_axis=blocked, block_size=block, bits=bits
    )
    size, index_type = shape[gathered], draw.pick(np.int32, np.int64)
    runs = [{"i": draw.rng.integers(-size, size, [2, n], index_type)} for n in (3, 0, 90)]
    if draw.int(0, 3) == 0:
        runs, weights = [run | weights for run in runs], {}
    check(
        body,
        runs,
        opset=21,
        threads=draw.pick(*THREADS),
        judge=lambda i, **_: [real.take(i, gathered).astype(scales.dtype)],
        close=assert_equal,
        **weights,
    )


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
@pytest.mark.parametrize("inputs", ["table, i, scales", "table, i, scales, zeros"])
def test_gather_block_quantized_reads_its_table_as_onnx_runtime_does(dtype, inputs):
    draw = Draw(0)
    # With an odd number of blocks, it would overlook the padding in each row of zero points.
    values, zeros = (draw.rng.integers(0, 16, [5, size]) for size in (64, 4))
    table, zeros = (packed(v, 4) if dtype == np.uint8 else v.astype(dtype) for v in (values, zeros))
    body, runs = node(GATHER, inputs, block_size=16), [{"i": np.int64([4, 0, -2])}]
    check(body, runs, opset=21, table=table, scales=normal(5, 4), zeros=zeros)


@pytest.mark.parametrize(
    ("message", "attributes", "index"),
    [
        ("index 5", {}, 5),
        ("scales", {"block_size": 32}, 0),
        ("8 bits", {"bits": 8}, 0),
        ("axis 2", {"quantize_axis": 2}, 0),
    ],
)
def test_gather_block_quantized_refuses_what_does_not_fit(message, attributes, index):
    body = node(GATHER, "table, i, scales", **({"block_size": 16} | attributes))
    table = np.zeros([5, 48], ml_dtypes.int4)
    assert_refuses(message, body, {"i": np.int64([index])}, table=table, scales=normal(5, 3))


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "columns", "block"), [(64, 8, 64), (33, 5, 16), (4200, 70, 32)])
def test_matmul_bnb4(depth, columns, block, quant_type):
    draw, count = Draw(0), depth * columns
    body = node(
        "com.microsoft.MatMulBnb4",
        "x, codes, absmax",
        K=depth,
        N=columns,
        block_size=block,
        quant_type=quant_type,
    )
    weights = {
        "codes": draw.array([-(-count // 2)], np.uint8),
        "absmax": normal(-(-count // block)),
    }
    check(body, [{"x": normal(2, rows, depth)} for rows in (1, 9)], threads=2, **weights)
