import numpy as np
import pytest

import onnxrun
from differential import THREADS, Draw, assert_equal, check, model_for, node, seeds
from support import load, normal


def indices(draw, shape, size, dtype=np.int64):
    return draw.rng.integers(-size, size, shape, dtype)


@seeds(30)
def test_gather_takes_indices_of_any_rank_from_either_end(seed):
    draw = Draw(seed)
    rank, index_rank = draw.int(1, 4), draw.int(0, 3)
    axis = draw.int(-rank, rank - 1)
    dtype, index_type = draw.pick(np.float32, np.int64, bool), draw.pick(np.int32, np.int64)
    runs = []
    for low in (1, 0, 1):
        x = draw.array(draw.ints(rank, 1, 5), dtype)
        shape = draw.ints(index_rank, low, 3)
        runs.append({"x": x, "i": indices(draw, shape, x.shape[axis], index_type)})
    body = node("Gather", "x, i", axis=axis)
    check(body, runs, close=assert_equal)
    check(body, [{}], close=assert_equal, **runs[0])


@seeds(30)
def test_gather_elements_takes_indices_smaller_than_the_data(seed):
    draw = Draw(seed)
    rank = draw.int(1, 4)
    axis, dtype = draw.int(-rank, rank - 1), draw.pick(np.float32, np.float16, np.int64, np.uint8)
    runs = []
    for _ in range(3):
        x = draw.array(draw.ints(rank, 1, 5), dtype)
        shape = [draw.int(1, size) for size in x.shape]
        shape[axis] = draw.int(1, 7)
        runs.append({"x": x, "i": indices(draw, shape, x.shape[axis])})
    check(node("GatherElements", "x, i", axis=axis), runs, close=assert_equal)


@pytest.mark.parametrize("op", ["Gather", "GatherElements"])
@pytest.mark.parametrize("index", [3, -4, np.iinfo(np.int64).min])
def test_an_index_out_of_range_is_an_error_that_the_session_survives(op, index):
    x = np.float32([5, 6, 7])
    session = load(model_for(node(op, "x, i"), [{"i": np.int64([0, 0])}], x=x))
    with pytest.raises(onnxrun.Error, match=f"index {index}"):
        session.run({"i": np.int64([0, index])})
    assert_equal(session.run({"i": np.int64([2, -3])})["y"], np.float32([7, 5]))


@pytest.mark.parametrize("threads", THREADS)
def test_large_gathers_are_split_over_threads(threads):
    draw = Draw(0)
    x = normal(3, 100, 67)
    for op, shape in (("Gather", [5, 47]), ("GatherElements", [3, 235, 67])):
        runs = [{"x": x, "i": indices(draw, shape, 100)}]
        check(node(op, "x, i", axis=1), runs, threads=threads, close=assert_equal)


def tuples(draw, lead, sizes):
    return np.stack([indices(draw, lead, size) for size in sizes], axis=-1)


@seeds(30)
def test_gather_nd_picks_slices(seed):
    draw = Draw(seed)
    x = draw.array(draw.ints(draw.int(1, 4), 1, 5), draw.pick(np.float32, np.int64, bool))
    shared = draw.int(0, x.ndim - 1)
    lead = [*x.shape[:shared], *draw.ints(draw.int(0, 2), 1, 3)]
    picks = tuples(draw, lead, x.shape[shared : draw.int(shared + 1, x.ndim)])
    check(node("GatherND", "x, i", batch_dims=shared), [{"x": x, "i": picks}], close=assert_equal)


@seeds(10)
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
def test_scatter_nd_applies_updates_in_order(seed, reduction):
    draw = Draw(seed)
    x = draw.array(draw.ints(draw.int(1, 4), 1, 5), draw.pick(np.float32, np.int32))
    depth, lead = draw.int(1, x.ndim), draw.ints(draw.int(1, 2), 1, 4)
    feeds = {"x": x, "i": tuples(draw, lead, x.shape[:depth])}
    feeds["u"] = draw.array([*lead, *x.shape[depth:]], x.dtype)
    combine = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}

    def judge(x, i, u):
        y = x.copy()
        for at in np.ndindex(*lead):
            y[tuple(i[at])] = combine.get(reduction, lambda _, new: new)(y[tuple(i[at])], u[at])
        return [y]

    check(node("ScatterND", "x, i, u", reduction=reduction), [feeds], judge=judge)
