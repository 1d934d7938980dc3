import numpy as np
import pytest

from differential import SPECIAL, THREADS, Draw, assert_equal, check, check_type, node, seeds
from support import normal

EMPTY_RESULTS = {
    "ReduceL1": 0,
    "ReduceL2": 0,
    "ReduceLogSum": -np.inf,
    "ReduceLogSumExp": -np.inf,
    "ReduceMax": -np.inf,
    "ReduceMean": np.nan,
    "ReduceMin": np.inf,
    "ReduceProd": 1,
    "ReduceSum": 0,
    "ReduceSumSquare": 0,
}


def random_runs(draw, rank, dtype=np.float32):
    shapes = [draw.ints(rank, 1, 4) for _ in range(3)]
    shapes[1][draw.int(0, rank - 1)] = draw.pick(9, 70)
    return [{"x": draw.array(shape, dtype)} for shape in shapes]


@pytest.mark.parametrize("op", EMPTY_RESULTS)
@seeds(8)
def test_reductions_take_any_axes(op, seed):
    draw = Draw([seed, *op.encode()])
    rank = draw.int(1, 5)
    # Terms near 1 neither cancel in a sum nor overflow in a product.
    runs = [{"x": np.exp(run["x"] / 8)} for run in random_runs(draw, rank)]
    axes, keep = draw.axes(rank), draw.flag()
    check(node(op, "x, axes", keepdims=keep), runs, axes=np.int64(axes))
    check(node(op, axes=draw.pick(axes, None), keepdims=keep), runs, opset=11)


@pytest.mark.parametrize("op", ["ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceSumSquare"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_reductions_take_signed_terms_of_every_float_type(op, dtype):
    check_type(dtype, node(op, "x, axes"), [{"x": normal(3, 900, 2)}], axes=np.int64([1]))


def test_axes_may_change_from_run_to_run():
    runs = [{"x": normal(2, 3, 4), "axes": np.int64(axes)} for axes in ([0], [1], [0, -1], [])]
    check(node("ReduceSum", "x, axes", keepdims=0), runs)


@pytest.mark.parametrize(
    ("op", "function"), [("ReduceSum", np.array), ("ReduceL1", abs), ("ReduceSumSquare", np.square)]
)
def test_without_axes_a_noop_reduction_still_maps_its_terms(op, function):
    body = node(op, noop_with_empty_axes=1)
    check(body, [{"x": normal(2, 3)}], judge=lambda x: [function(x)])


@pytest.mark.parametrize(("op", "result"), EMPTY_RESULTS.items())
def test_reducing_nothing_gives_the_identity(op, result):
    check(
        node(op, "x, axes", keepdims=0),
        [{"x": normal(2, 0, 3)}, {"x": normal(0, 2, 3)}],
        judge=lambda x: [np.full((len(x), 3), result, np.float32)],
        axes=np.int64([1]),
    )


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("ReduceMax", np.max),
        ("ReduceMin", np.min),
        ("ReduceSum", np.sum),
        ("ReduceLogSumExp", np.logaddexp.reduce),
    ],
)
def test_nan_and_infinities_reach_the_result(op, function, axis):
    x = np.concatenate([np.tile(SPECIAL, (10, 1)).T, normal(10, 10), 200 * normal(1, 10)])
    np.fill_diagonal(x[10:], SPECIAL)
    check(
        node(op, "x, axes", keepdims=0),
        [{"x": x if axis else x.T}],
        judge=lambda x: [function(x, axis)],
        axes=np.int64([axis]),
    )


@seeds(24)
def test_integer_reductions_are_exact(seed):
    draw = Draw(seed)
    op, function = draw.pick(
        ("ReduceMax", np.max), ("ReduceMin", np.min), ("ReduceProd", np.prod), ("ReduceSum", np.sum)
    )
    dtype, rank = draw.pick(np.int32, np.int64, np.uint64), draw.int(1, 3)
    axes = draw.axes(rank)
    runs = [{"x": run["x"] | 1} for run in random_runs(draw, rank, dtype)]

    def judge(x):
        return [function(x, tuple(axes), keepdims=True).astype(dtype)]

    check(node(op, "x, axes"), runs, judge=judge, axes=np.int64(axes))
    check(node(op, "x, axes"), [{}], judge=lambda: judge(**runs[0]), axes=np.int64(axes), **runs[0])


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_extremes_of_booleans_are_any_and_all(op):
    x = np.array([[True, True], [True, False], [False, False]])
    check(node(op, "x, axes"), [{"x": x}], opset=20, axes=np.int64([1]))


@pytest.mark.parametrize("shape", [(1 << 20, 1), (1 << 19, 2)])
def test_long_sums_do_not_drift(shape):
    runs = [{"x": np.full(shape, 0.1, np.float32)}]
    check(node("ReduceMean", "x, axes"), runs, judge=lambda x: [x[:1]], axes=np.int64([0]))


@seeds(24)
def test_arg_extremes_break_ties_either_way(seed):
    draw = Draw(seed)
    rank = draw.int(1, 4)
    attributes = {"keepdims": draw.flag(), "select_last_index": draw.flag()}
    body = node(draw.pick("ArgMax", "ArgMin"), axis=draw.int(-rank, rank - 1), **attributes)
    dtype = draw.pick(np.float32, np.float64, np.int32)
    check(body, [{"x": run["x"].round().astype(dtype)} for run in random_runs(draw, rank)])


def test_arg_max_tells_neighbouring_int64_apart_and_prefers_nan():
    for x in (np.int64([2**60, 2**60 + 1, 2**60]), np.float32([1, np.nan, np.inf])):
        check(node("ArgMax", keepdims=0), [{"x": x}], judge=lambda x: [x.argmax()])


@seeds(20)
def test_cum_sum_runs_either_way_along_any_axis(seed):
    draw = Draw(seed)
    rank, dtype = draw.int(1, 4), draw.pick(np.float32, np.float64, np.int64)
    runs = [*random_runs(draw, rank, dtype), {"x": draw.array([0] * rank, dtype)}]
    body = node("CumSum", "x, axis", exclusive=draw.flag(), reverse=draw.flag())
    check(body, runs, axis=np.int32(draw.int(-rank, rank - 1)))


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2]])
def test_large_reductions_are_split_over_threads(axes, threads):
    runs = [{"x": normal(7, 67, 131)}]
    check(node("ReduceSum", "x, axes"), runs, threads=threads, axes=np.int64(axes))
    check(node("ArgMax", axis=axes[0]), runs, threads=threads, close=assert_equal)
    check(node("CumSum", "x, axis"), runs, threads=threads, axis=np.int64(axes[0]))


@seeds(16)
def test_cum_prod_runs_either_way_and_wraps_around(seed):
    draw = Draw(seed)
    rank, dtype = draw.int(1, 3), draw.pick(np.float32, np.float64, np.int32, np.uint64)
    axis, exclusive, reverse = draw.int(-rank, rank - 1), draw.flag(), draw.flag()
    runs = [
        {"x": draw.array(draw.ints(rank, low, high), dtype)}
        for low, high in ((1, 5), (0, 2), (25, 30))
    ]

    def judge(x):
        terms = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            terms = np.concatenate([np.ones_like(terms[:1]), terms[:-1]])
        return [np.moveaxis(np.cumprod(terms, 0, dtype)[:: -1 if reverse else 1], 0, axis)]

    body = node("CumProd", "x, axis", exclusive=exclusive, reverse=reverse)
    check(
        body,
        runs,
        opset=26,
        threads=draw.pick(*THREADS),
        judge=judge,
        close=assert_equal,
        axis=axis,
    )
