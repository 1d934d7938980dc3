import numpy as np
import pytest

from differential import THREADS, Draw, assert_equal, assert_refuses, check, node, seeds
from support import normal

COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def scattered(x, i, u, axis, reduction):
    y = x.copy()
    at = list(np.indices(i.shape))
    at[axis] = i
    if reduction in COMBINE:
        COMBINE[reduction].at(y, tuple(at), u)
    else:
        for k in np.ndindex(*i.shape):
            y[tuple(each[k] for each in at)] = u[k]
    return y


@seeds(8)
@pytest.mark.parametrize("reduction", [None, *COMBINE])
def test_scatter_elements_applies_updates_in_order(reduction, seed):
    draw = Draw(seed)
    rank, dtype = draw.int(1, 4), draw.pick(np.float32, np.float64, np.int8, np.uint64, bool)
    axis = draw.int(-rank, rank - 1)
    runs = []
    for low in (1, 0, 1):
        x = draw.array(draw.ints(rank, 1, 4), dtype)
        shape = [draw.int(low, size) for size in x.shape]
        shape[axis] = draw.int(low, 6)
        i = draw.rng.integers(-x.shape[axis], x.shape[axis], shape)
        runs.append({"x": x, "i": i, "u": draw.array(shape, dtype)})
    op, opset = ("Scatter", 9) if reduction is None and draw.flag() else ("ScatterElements", 18)
    check(
        node(op, "x, i, u", axis=axis, reduction=reduction),
        runs,
        opset=opset,
        close=assert_equal,
        judge=lambda x, i, u: [scattered(x, i, u, axis, reduction)],
    )


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_threads_do_not_race_for_one_element(axis, threads):
    x, u = normal(6, 20, 300), normal(6, 20, 300, seed=1)
    runs = [{"x": x, "i": Draw(0).rng.integers(0, 3, x.shape), "u": u}]
    check(node("ScatterElements", "x, i, u", axis=axis, reduction="add"), runs, threads=threads)


@seeds(16)
def test_tensor_scatter_writes_each_sample_at_its_own_position(seed):
    draw = Draw(seed)
    rank, mode = draw.int(2, 4), draw.pick("linear", "circular")
    axis, dtype = draw.int(1, rank - 1), draw.pick(np.float16, np.float32, np.int64, bool)
    inputs = draw.pick("x, u", "x, u, start", "x, u, start")
    runs = []
    for low in (1, 0, 2):
        shape = draw.ints(rank, low, 5)
        x, size = draw.array(shape, dtype), shape[axis]
        shape[axis] = draw.int(0, size)
        start = np.int64(draw.ints(len(x), 0, size - shape[axis] if mode == "linear" else 20))
        feeds = {"x": x, "u": draw.array(shape, dtype), "start": start}
        runs.append({name: feed for name, feed in feeds.items() if name in inputs})

    def judge(x, u, start=None):
        y = x.copy()
        for n, k in np.ndindex(len(x), u.shape[axis]):
            position = (k + (0 if start is None else start[n])) % x.shape[axis]
            np.moveaxis(y, axis, 1)[n, position] = np.moveaxis(u, axis, 1)[n, k]
        return [y]

    body = node("TensorScatter", inputs, axis=axis - rank * draw.flag(), mode=mode)
    check(body, runs, opset=24, judge=judge, close=assert_equal)


@seeds(20)
def test_one_hot_leaves_an_index_out_of_range_off(seed):
    draw = Draw(seed)
    rank, dtype = draw.int(0, 3), draw.pick(np.float16, np.float32, np.int64, bool)
    axis, index_type = draw.int(-rank - 1, rank), draw.pick(np.int8, np.int64, np.float32)
    runs = []
    for low in (1, 0, 1):
        i = np.array(draw.rng.integers(-7, 7, draw.ints(rank, low, 4)), index_type)
        runs.append(
            {
                "i": i,
                "depth": np.array(draw.int(1, 5), index_type),
                "values": draw.array([2], dtype),
            }
        )

    def judge(i, depth, values):
        on = np.where(i < 0, i + depth, i)[..., None] == np.arange(depth)
        return [np.moveaxis(values[on.astype(int)], -1, axis)]

    check(node("OneHot", "i, depth, values", axis=axis), runs, judge=judge, close=assert_equal)


def test_a_huge_unsigned_index_does_not_count_from_the_back():
    runs = [{"i": np.uint64([2**64 - 1, 1])}]
    expected = np.int64([[0, 0], [0, 1]])
    check(
        node("OneHot", "i, depth, values"), runs, judge=lambda i: [expected], depth=2, values=[0, 1]
    )


@seeds(12)
def test_reverse_sequence_reverses_the_front_of_each_sample(seed):
    draw = Draw(seed)
    rank, batch, dtype = draw.int(2, 4), draw.flag(), draw.pick(np.float32, np.int64, np.uint8)
    runs = []
    for low, high in ((1, 5), (0, 2), (12, 14)):
        x = draw.array(draw.ints(rank, low, high), dtype)
        runs.append({"x": x, "n": np.int64(draw.ints(x.shape[batch], 0, x.shape[1 - batch]))})

    def judge(x, n):
        y = x.copy()
        for sample, length in zip(np.moveaxis(y, batch, 0), n, strict=True):
            sample[:length] = sample[:length][::-1].copy()
        return [y]

    body = node("ReverseSequence", "x, n", batch_axis=batch, time_axis=1 - batch)
    check(body, runs, threads=draw.pick(*THREADS), judge=judge, close=assert_equal)


@pytest.mark.parametrize(
    ("body", "i", "message"),
    [
        (node("ScatterElements", "x, i, x"), [[[0, 1]]], "index 1, but axis 0"),
        (node("ScatterND", "x, i, x"), [[-2]], "index -2, but axis 0"),
        (node("TensorScatter", "x, x, i"), [1], "1 positions from 1 on into a cache of 1"),
        (node("MaxUnpool", "x, i", kernel_shape=[2]), [[[0, 3]]], "index 3, but its result has 3"),
        (node("ReverseSequence", "x, i"), [2], "length 2 for a sequence of 1"),
    ],
)
def test_nothing_is_written_out_of_bounds(body, i, message):
    assert_refuses(message, body, {"x": normal(1, 1, 2), "i": np.int64(i)}, opset=24)
