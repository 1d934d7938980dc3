"""The shared loops at sizes that take several vectors, chunks and tasks, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from differential import THREADS, Draw, assert_equal, assert_precise, check, node, seeds

NUMBERS = (np.float16, np.float32, np.float64, np.uint8, np.int32, np.int64, np.uint64)


def small_numbers(draw, shape, dtype, special=()):
    """Whole numbers with many ties, and a few of the special values among floats."""
    low = 0 if np.dtype(dtype).kind == "u" else -4
    x = draw.rng.integers(low, 5, shape).astype(dtype)
    for value in special if x.dtype.kind == "f" else ():
        x.flat[draw.ints(3, 0, x.size - 1)] = value
    return x


def check_exactly(draw, body, feeds, judge, outputs="y", **weights):
    options = {"threads": draw.pick(*THREADS), "judge": judge, "close": assert_equal}
    check(body, [feeds], outputs, **options, **weights)


@seeds(30)
def test_a_broadcast_input_is_right_in_every_chunk(seed):
    draw = Draw(seed)
    shape = [draw.int(2, 4), draw.pick(7, 300), draw.pick(5, 33), draw.pick(1, 2, 3, 8, 9)]
    dtype = draw.pick(*NUMBERS)
    a, b, c = (small_numbers(draw, [draw.pick(1, n) for n in shape], dtype) for _ in range(3))
    feeds = {"x": small_numbers(draw, shape, dtype), "a": a, "b": b, "c": c}
    body = "s = Add(a, x) m = Greater(s, b) y = Where(m, c, s)"
    check_exactly(draw, body, feeds, lambda x, a, b, c: [np.where(a + x > b, c, a + x)])


@seeds(30)
def test_short_runs_are_joined_split_and_transposed(seed):
    draw = Draw(seed)
    dtype, rows = draw.pick(*NUMBERS), [draw.pick(1, 3), draw.pick(5, 70, 3001)]
    feeds = {name: draw.array([*rows, draw.pick(1, 2, 2, 3, 4, 8)], dtype) for name in "ab"}
    body = "y = Concat<axis = 2>(a, b) t = Transpose<perm = [0, 2, 1]>(a) r = Tile(b, n)"

    def judge(a, b):
        return [np.concatenate([a, b], 2), a.transpose(0, 2, 1), np.tile(b, [1, 2, 9])]

    check_exactly(draw, body, feeds, judge, "y, t, r", n=np.int64([1, 2, 9]))


@seeds(40)
def test_reductions_of_rows_columns_and_scattered_axes(seed):
    draw = Draw(seed)
    shape = [
        [draw.int(1, 4), draw.pick(3, 21), 67, draw.pick(2, 13, 40)][i] for i in draw.permutation(4)
    ]
    x = small_numbers(draw, shape, draw.pick(*NUMBERS[1:]), [np.nan, np.inf])
    axes, axis = tuple(draw.axes(4)), draw.int(0, 3)
    body = f"s = ReduceSum(x, a) m = ReduceMax(x, a) i = ArgMin<axis = {axis}>(x) c = CumSum(x, b)"

    def judge(x):
        sums, extremes = x.sum(axes, x.dtype, keepdims=True), x.max(axes, keepdims=True)
        return [sums, extremes, x.argmin(axis, keepdims=True), x.cumsum(axis, x.dtype)]

    check_exactly(draw, body, {"x": x}, judge, "s, m, i, c", a=np.int64(axes), b=np.int64(axis))


def test_a_product_is_taken_in_order():
    x = np.tile(np.float32([2**100, 2**-100]), [37, 300])
    check_exactly(
        Draw(0),
        "y = ReduceProd(x, a)",
        {"x": x},
        lambda x: [np.ones((37, 1), "f")],
        a=np.int64([1]),
    )


@seeds(40)
def test_top_k_of_long_rows_with_ties_and_nan(seed):
    draw = Draw(seed)
    shape, dtype = [3, draw.pick(9, 30, 257, 5003)], draw.pick(*NUMBERS)
    x = (
        small_numbers(draw, shape, dtype, [np.nan, -np.inf])
        if draw.flag()
        else draw.array(shape, dtype)
    )
    k, largest = min(draw.pick(1, 2, 4, 5, 20, 300), shape[1]), draw.flag()

    def judge(x):
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        return [np.take_along_axis(x, order, 1), order]

    check_exactly(
        draw,
        node("TopK", "x, k", "y, i", largest=largest),
        {"x": x},
        judge,
        "y, i",
        k=np.int64([k]),
    )


@seeds(40)
def test_pools_with_wide_windows(seed):
    draw = Draw(seed)
    rank, op = draw.int(1, 3), draw.pick("MaxPool", "AveragePool")
    kernel, strides = draw.ints(rank, 1, 9), draw.ints(rank, 1, 3)
    pads = [draw.int(0, size - 1) for size in kernel * 2]
    shape = [2, draw.pick(1, 3, 8, 19), *draw.ints(rank - 1, 9, 14), draw.int(9, 90)]
    x = small_numbers(draw, shape, np.float32, [np.nan, -np.inf])

    def windows(x, filler):
        widths = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
        padded = np.pad(x, widths, constant_values=filler)
        view = sliding_window_view(padded, kernel, range(2, 2 + rank))
        view = view[tuple(slice(None, None, step) for step in [1, 1, *strides])]
        return view.reshape(*view.shape[:-rank], -1)

    def judge(x):
        if op == "MaxPool":
            return [windows(x, -np.inf).max(-1)]
        return [windows(x, 0).sum(-1) / windows(np.ones_like(x), 0).sum(-1)]

    body = node(op, kernel_shape=kernel, strides=strides, pads=pads)
    check(body, [{"x": x}], threads=draw.pick(*THREADS), judge=judge)


@seeds(40)
def test_resize_along_any_axes(seed):
    """Scales are powers of two, so that whole numbers are blended exactly."""
    draw = Draw(seed)
    shape = [
        [draw.int(2, 3), draw.pick(3, 8, 19), 6, draw.pick(4, 70)][i] for i in draw.permutation(4)
    ]
    scales = [draw.pick(0.5, 1, 1, 2, 4) for _ in shape]
    mode = draw.pick("nearest", "linear")
    x = small_numbers(draw, shape, draw.pick(*NUMBERS)) * 9

    def judge(x):
        y = x.astype(np.float64)
        for axis, (size, scale) in enumerate(zip(shape, scales, strict=True)):
            at = np.clip((np.arange(int(size * scale)) + 0.5) / scale - 0.5, 0, size - 1)
            at = np.ceil(at - 0.5) if mode == "nearest" else at
            weights = np.maximum(1 - np.abs(at[:, None] - np.arange(size)), 0)
            y = np.moveaxis(np.tensordot(weights, y, (1, axis)), 0, axis)
        return [(y if x.dtype.kind == "f" else y.round()).astype(x.dtype)]

    check_exactly(draw, node("Resize", "x, , s", mode=mode), {"x": x}, judge, s=np.float32(scales))


@seeds(12)
def test_softmax_of_few_classes(seed):
    draw = Draw(seed)
    x = draw.array([2, draw.pick(2, 3, 4, 21), 301, draw.pick(1, 2, 3, 4, 7, 23)])
    body = node(draw.pick("Softmax", "LogSoftmax"), axis=draw.pick(1, 3))
    check(body, [{"x": x}], threads=draw.pick(*THREADS))


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_a_product_of_64_bits_takes_several_tiles(dtype):
    draw = Draw(0)
    feeds = {"a": draw.array([2, 1, 199, 101], dtype), "b": draw.array([2, 101, 75], dtype)}
    close = assert_precise if dtype == np.float64 else assert_equal
    check("y = MatMul(a, b)", [feeds], threads=3, judge=lambda a, b: [a @ b], close=close)


@seeds(12)
def test_rows_are_gathered_and_compressed_on_several_threads(seed):
    draw = Draw(seed)
    x = draw.array([draw.pick(1, 7), 3001, draw.int(1, 4)], draw.pick(*NUMBERS))
    feeds = {
        "x": x,
        "i": draw.rng.integers(-3001, 3001, draw.pick(1, 5000)),
        "c": draw.rng.random(3001) < 0.7,
    }
    body = "y = Gather<axis = 1>(x, i) z = Compress<axis = 1>(x, c)"
    check_exactly(draw, body, feeds, lambda x, i, c: [x[:, i], x[:, c]], "y, z")
