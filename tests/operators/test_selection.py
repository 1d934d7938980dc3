import numpy as np
import pytest

from differential import (
    FLOATS,
    SPECIAL,
    THREADS,
    Draw,
    assert_equal,
    assert_refuses,
    check,
    node,
    seeds,
)
from support import normal

TYPES = (*FLOATS, np.int8, np.int64, np.uint64)


def with_ties(draw, shape, dtype, kinds):
    return draw.rng.choice(draw.array([kinds], dtype), shape)


@seeds(30)
def test_top_k_prefers_the_first_of_equal_elements(seed):
    draw = Draw(seed)
    rank, dtype, largest = draw.int(1, 3), draw.pick(*TYPES), draw.flag()
    axis = draw.int(-rank, rank - 1)
    runs = []
    for low, longest in ((1, 9), (0, 3), (3, 1500)):
        shape = draw.ints(rank, low, 5)
        shape[axis] = draw.int(low, longest)
        k = draw.int(0, min(shape[axis], draw.pick(5, longest)))
        runs.append({"x": with_ties(draw, shape, dtype, longest), "k": np.int64([k])})

    def judge(x, k):
        keys = (-x if x.dtype.kind == "f" else ~x) if largest else x
        order = np.argsort(keys, axis, kind="stable").take(np.arange(k[0]), axis)
        return [np.take_along_axis(x, order, axis), order]

    body = node("TopK", "x, k", "y, i", axis=axis, largest=largest)
    check(body, runs, "y, i", threads=draw.pick(*THREADS), judge=judge, close=assert_equal)


def test_top_k_takes_nan_for_the_largest_and_the_zeros_for_equal():
    order = np.int64([0, 1, 9, 5, 7, 3, 4, 6, 8, 2])
    body = node("TopK", outputs="y, i", k=10)
    check(body, [{"x": SPECIAL}], "i", opset=9, judge=lambda x: [order])


@seeds(30)
def test_unique_finds_elements_or_slices(seed):
    draw = Draw(seed)
    rank, dtype, sorts = draw.int(1, 3), draw.pick(*TYPES, bool), draw.flag()
    axis = draw.pick(None, draw.int(-rank, rank - 1))
    runs = [{"x": with_ties(draw, draw.ints(rank, low, 4), dtype, 2)} for low in (1, 0, 2)]
    names = ["y", "first", "inverse", "counts"][: draw.int(1, 4)]

    def judge(x):
        rows = [
            tuple(row.flat)
            for row in (x.reshape(-1, 1) if axis is None else np.moveaxis(x, axis, 0))
        ]
        kinds = sorted(set(rows)) if sorts else list(dict.fromkeys(rows))
        first = np.int64([rows.index(kind) for kind in kinds])
        inverse = np.int64([kinds.index(row) for row in rows])
        counts = np.int64([rows.count(kind) for kind in kinds])
        return [x.take(first, axis), first, inverse, counts][: len(names)]

    body = node("Unique", "x", ", ".join(names), axis=axis, sorted=sorts)
    check(body, runs, ", ".join(names), judge=judge, close=assert_equal)


def test_unique_may_skip_outputs():
    runs = [{"x": np.float32([2, 1, 2, np.nan, np.nan])}]
    body = node("Unique", outputs='y, "", "", counts')
    check(body, runs, "counts", judge=lambda x: [np.int64([1, 2, 2])])


@seeds(20)
def test_compress_takes_a_short_condition(seed):
    draw = Draw(seed)
    rank, dtype = draw.int(1, 3), draw.pick(*TYPES, bool)
    axis = draw.pick(None, draw.int(-rank, rank - 1))
    runs = []
    for low in (1, 0, 2):
        x = draw.array(draw.ints(rank, low, 5), dtype)
        length = draw.int(0, x.size if axis is None else x.shape[axis])
        runs.append({"x": x, "keep": draw.array([length], bool)})
    check(
        node("Compress", "x, keep", axis=axis),
        runs,
        judge=lambda x, keep: [np.compress(keep, x, axis)],
        close=assert_equal,
    )


@pytest.mark.parametrize("k", [-1, 4])
def test_top_k_cannot_take_more_than_there_is(k):
    feeds = {"x": normal(3), "k": np.int64([k])}
    assert_refuses(f"top {k} of axis 0, which is 3", node("TopK", "x, k", "y, i"), feeds)


def test_compress_cannot_keep_what_is_not_there():
    feeds = {"x": normal(2), "keep": np.array([True, False, True])}
    assert_refuses("condition is true at 2", node("Compress", "x, keep"), feeds)


@seeds(12)
def test_non_zero_lists_coordinates_in_row_major_order(seed):
    draw = Draw(seed)
    rank, dtype = draw.int(1, 4), draw.pick(np.float32, np.int64, bool)
    arrays = [draw.array(draw.ints(rank, low, 5)).round().astype(dtype) for low in (1, 0, 2)]
    runs = [{"x": x} for x in [*arrays, np.zeros_like(arrays[2])]]
    check(node("NonZero"), runs, judge=lambda x: [np.stack(x.nonzero())])


def test_nan_is_not_zero_and_minus_zero_is():
    check(node("NonZero"), [{"x": SPECIAL}])
