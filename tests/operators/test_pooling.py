import numpy as np
import pytest

from differential import THREADS, Draw, assert_equal, check, check_type, node, seeds
from support import normal


def random_pooling(draw, dtype=np.float32):
    """Attributes and feeds for which every window holds some of the input."""
    rank = draw.int(1, 3)
    kernel = draw.ints(rank, 1, 4)
    dilations = draw.ints(rank, 1, draw.pick(1, 1, 3))
    attributes = {
        "kernel_shape": kernel,
        "strides": draw.ints(rank, 1, 3),
        "dilations": dilations,
        "pads": [draw.int(0, k - 1) for k in kernel * 2],
        "ceil_mode": draw.flag(),
    }
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    shapes = [
        [batch, draw.pick(1, 3, 8, 19), *(span + draw.int(0, 5) for span in spans)]
        for batch in (1, 2, 1)
    ]
    return attributes, [{"x": draw.array(shape, dtype)} for shape in shapes]


@seeds(40)
def test_max_pool_takes_any_window(seed):
    attributes, runs = random_pooling(Draw(seed))
    check(node("MaxPool", **attributes), runs, close=assert_equal)


@seeds(50)
def test_average_pool_takes_any_window(seed):
    draw = Draw(seed)
    attributes, runs = random_pooling(draw)
    check(node("AveragePool", count_include_pad=draw.flag(), **attributes), runs)


@seeds(20)
def test_max_pool_tells_where_the_first_maximum_is(seed):
    draw = Draw(seed)
    attributes, runs = random_pooling(draw)
    runs = [{"x": run["x"].round()} for run in runs]
    check(node("MaxPool", "x", "y, i", storage_order=draw.flag(), **attributes), runs, "y, i")


@seeds(20)
def test_pooling_pads_automatically(seed):
    draw = Draw(seed)
    attributes, runs = random_pooling(draw)
    kernel = attributes["kernel_shape"]
    body = node(
        draw.pick("MaxPool", "AveragePool"),
        kernel_shape=kernel,
        strides=[draw.int(1, k) for k in kernel],
        auto_pad=draw.pick("SAME_UPPER", "SAME_LOWER", "VALID"),
    )
    check(body, runs)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float64, np.float16])
@seeds(3)
def test_max_pool_is_exact_for_other_types(dtype, seed):
    attributes, runs = random_pooling(Draw(seed), dtype)
    check(node("MaxPool", **attributes), runs, close=assert_equal)


@seeds(4)
def test_float16_averages_are_summed_in_float32(seed):
    attributes, runs = random_pooling(Draw(seed))
    check_type(np.float16, node("AveragePool", **attributes), runs)


@pytest.mark.parametrize("opset", [11, 19])
def test_the_overhang_of_ceil_mode_is_not_padding(opset):
    body = node(
        "AveragePool", kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1
    )
    expected = np.float32([[[2 / 3, 1, 0.5]]])
    check(body, [{"x": np.ones((1, 1, 4), np.float32)}], opset=opset, judge=lambda x: [expected])


def test_ceil_mode_drops_a_window_that_starts_in_the_padding():
    body = node("MaxPool", kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    x = np.float32([[[1, 2, 3, 4, 5]]])
    check(body, [{"x": x}], judge=lambda x: [np.float32([[[1, 3, 5]]])])


def test_the_maximum_of_a_masked_window_is_minus_infinity():
    x = normal(1, 9, 4, 4)
    x[0, 3, :2], x[0, 8, 2:, 2:] = -np.inf, np.finfo(np.float32).min
    body = node("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    runs = [{"x": x}, {"x": normal(1, 9, 4, 4)}]
    check(body, runs, judge=lambda x: [x.reshape(1, 9, 2, 2, 2, 2).max((3, 5))], close=assert_equal)


@pytest.mark.parametrize("dilation", [1, 2])
def test_max_pool_keeps_nan(dilation):
    x = np.tile(np.float32([np.nan, 1, 2, np.nan, -4, -3, np.nan]), (1, 9, 1))
    check(
        node("MaxPool", kernel_shape=[2], dilations=[dilation]),
        [{"x": x}],
        judge=lambda x: [np.maximum(x[..., :-dilation], x[..., dilation:])],
    )


def test_the_index_is_that_of_the_nan():
    x = np.float32([[[np.nan, -np.inf, 2, np.nan, 3, -np.inf]]])
    expected = [np.float32([[[np.nan, np.nan, 3]]]), np.int64([[[0, 3, 4]]])]
    body = node("MaxPool", "x", "y, i", kernel_shape=[2], strides=[2])
    check(body, [{"x": x}], "y, i", judge=lambda x: expected)


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -np.inf), (np.int8, -128)])
def test_the_maximum_of_padding_alone_is_the_lowest_value(dtype, lowest):
    body = node("MaxPool", kernel_shape=[2], dilations=[2], pads=[1, 1])
    check(body, [{"x": np.ones((1, 1, 1), dtype)}], judge=lambda x: [np.full_like(x, lowest)])


@pytest.mark.parametrize("with_padding", [0, 1])
def test_the_average_of_padding_alone_is_zero(with_padding):
    body = node("AveragePool", kernel_shape=[1], pads=[1, 1], count_include_pad=with_padding)
    check(body, [{"x": normal(1, 2, 3)}], judge=lambda x: [np.pad(x, [(0, 0), (0, 0), (1, 1)])])


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_global_pooling_covers_every_spatial_axis(op, rank):
    draw = Draw(rank)
    check(node(op), [{"x": draw.array([n, 70 // n, *draw.ints(rank, 1, 9)])} for n in (1, 2, 3)])


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool"])
def test_an_empty_batch_gives_an_empty_result(op):
    check(node(op, kernel_shape=[2, 2]), [{"x": normal(n, 3, 4, 4)} for n in (0, 1)])


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize(("op", "dilation"), [("MaxPool", 1), ("MaxPool", 2), ("AveragePool", 1)])
def test_large_pools_are_split_over_threads(op, dilation, threads):
    body = node(op, kernel_shape=[3, 3], pads=[1] * 4, dilations=[dilation, 1])
    check(body, [{"x": normal(2, 19, 37, 41)}], threads=threads)


@seeds(10)
def test_max_unpool_undoes_max_pool(seed):
    draw = Draw(seed)
    rank = draw.int(1, 3)
    kernel = draw.ints(rank, 1, 3)
    window = {"kernel_shape": kernel, "strides": kernel}
    body = node("MaxPool", "x", "p, i", **window) + node("MaxUnpool", "p, i", **window)
    runs = [{"x": draw.array([n, 3, *(k * draw.int(1, 3) for k in kernel)])} for n in (1, 2)]
    check(body, runs, close=assert_equal)


@seeds(16)
def test_a_window_of_many_taps(seed):
    draw = Draw(seed)
    op, padding = draw.pick("MaxPool", "AveragePool"), draw.pick(0, 4)
    body = node(
        op,
        kernel_shape=[9, 11],
        strides=draw.ints(2, 1, 4),
        pads=draw.ints(4, 0, padding),
        ceil_mode=draw.flag(),
        count_include_pad=draw.flag() if op == "AveragePool" else None,
    )
    check(body, [{"x": draw.array([2, 19, *draw.ints(2, 11, 20)])} for _ in range(2)])
