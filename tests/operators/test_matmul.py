import itertools

import numpy as np
import pytest

from differential import THREADS, Draw, assert_refuses, check, check_type, model_for, node, seeds
from support import assert_close, load, normal

MATMUL = node("MatMul", "a, b")


def size(draw):
    return draw.pick(1, 1, 2, 3, 7, 16, 33, 70)


def random_operands(draw, ranks, dtype=np.float32):
    batch, depth = draw.ints(3, 1, 3), size(draw)

    def operand(rank, matrix):
        lead = [draw.pick(n, n, 1) for n in batch[5 - rank :]]
        return draw.array(lead + matrix if rank > 1 else [depth], dtype)

    return {
        "a": operand(ranks[0], [size(draw), depth]),
        "b": operand(ranks[1], [depth, size(draw)]),
    }


@seeds(50)
def test_matmul_broadcasts_operands_of_any_rank(seed):
    draw = Draw(seed)
    ranks = draw.ints(2, 1, 5)
    check(MATMUL, [random_operands(draw, ranks) for _ in range(3)])


@pytest.mark.parametrize("side", ["a", "b"])
@pytest.mark.parametrize("batch", [(1, 3), (2, 1), (1, 1, 3), (1, 2, 3), (2, 1, 3)])
def test_an_axis_of_size_one_may_lie_anywhere_in_memory(side, batch):
    rank = len(batch) + 2
    for width, order in enumerate(itertools.permutations(range(rank)), 2):
        # A width of its own keeps oneDNN from reusing the primitive of a similar layout.
        feeds = {"a": normal(*batch, 5, width), "b": normal(*batch, width, 4)}
        expected = feeds["a"] @ feeds["b"]
        feeds["stored"] = feeds.pop(side).transpose(order).copy()
        body = node("Transpose", "stored", side, perm=np.argsort(order).tolist()) + MATMUL
        assert_close(load(model_for(body, [feeds]), threads=1).run(feeds)["y"], expected)


@seeds(25)
def test_constant_weights_serve_every_number_of_rows(seed):
    draw = Draw(seed)
    depth, rank = size(draw), draw.int(2, 4)
    b = draw.array(draw.pick([depth], [1, depth, size(draw)], *[[depth, size(draw)]] * 3))
    runs = [{"a": draw.array([*draw.ints(rank - 2, 1, 2), m, depth])} for m in (1, 2, 65, 5)]
    check(MATMUL, runs, b=b)


@seeds(40)
def test_gemm_transposes_scales_and_adds(seed):
    draw = Draw(seed)
    depth, columns, flip_a, flip_b = size(draw), size(draw), draw.flag(), draw.flag()
    constants = {"b": draw.array([columns, depth] if flip_b else [depth, columns])}
    runs = []
    c_rank = draw.pick(None, 0, 1, 2)
    for rows in (1, size(draw), size(draw)):
        runs.append({"a": draw.array([depth, rows] if flip_a else [rows, depth])})
        if c_rank is not None:
            runs[-1]["c"] = draw.array([draw.pick(n, 1) for n in [rows, columns][2 - c_rank :]])
    if draw.flag():
        runs, constants = [run | constants for run in runs], {}
    scales = {"alpha": draw.pick(1.0, 1.0, -0.5), "beta": draw.pick(1.0, 1.0, 0.0, 2.5)}
    inputs = "a, b" if c_rank is None else "a, b, c"
    check(node("Gemm", inputs, transA=flip_a, transB=flip_b, **scales), runs, **constants)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
@seeds(3)
def test_integer_products_are_exact_and_wrap(dtype, seed):
    draw = Draw(seed)
    ranks = draw.ints(2, 1, 4)
    runs = [random_operands(draw, ranks, dtype) for _ in range(2)]
    check(MATMUL, runs, judge=lambda a, b: [a @ b])


@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (3, -2)])
def test_gemm_keeps_all_bits_of_int64(alpha, beta):
    draw = Draw(0)
    feeds = {name: draw.array([3, 3], np.int64) >> 35 for name in "ab"}
    feeds["c"] = draw.array([3, 3], np.int64) >> 4
    body = node("Gemm", "a, b, c", alpha=float(alpha), beta=float(beta))
    check(body, [feeds], judge=lambda a, b, c: [alpha * (a @ b) + beta * c])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@seeds(4)
def test_other_floats_multiply(dtype, seed):
    draw = Draw(seed)
    check_type(dtype, MATMUL, [random_operands(draw, draw.ints(2, 1, 4))])
    gemm = node("Gemm", "a, b, c", transB=1, alpha=draw.pick(1.0, 0.3), beta=draw.pick(1.0, 0.3))
    check_type(dtype, gemm, [{"a": normal(5, 40)}], b=normal(6, 40), c=normal(6))


def test_an_empty_inner_axis_gives_zeros_even_after_other_runs():
    shapes = [(4, 3, 5), (4, 0, 5), (0, 3, 5), (4, 3, 0)]
    runs = [{"a": normal(m, k), "b": normal(k, n)} for m, k, n in shapes]
    check(MATMUL, runs, judge=lambda a, b: [a @ b])


def test_gemm_with_an_empty_inner_axis_gives_its_bias():
    c = normal(5)
    body = node("Gemm", "a, b, c")
    check(body, [{"a": normal(4, 0)}], judge=lambda a: [np.tile(c, (4, 1))], b=normal(0, 5), c=c)


def test_nan_and_infinity_stay_in_their_rows():
    a = normal(5, 9)
    a[1, 2], a[3, 8] = np.nan, np.inf
    check(MATMUL, [{"a": a}], b=normal(9, 19))


@pytest.mark.parametrize("threads", THREADS)
def test_large_products_are_split_over_threads(threads):
    runs = [{"a": normal(rows, 300)} for rows in (1, 131, 7)]
    check(MATMUL, runs, threads=threads, b=normal(300, 517))
    check(MATMUL, [{"a": normal(2, 3, 50, 64), "b": normal(2, 1, 64, 51)}], threads=threads)
    wide = {"a": normal(3, 41, 30).astype(np.float64), "b": normal(3, 30, 29).astype(np.float64)}
    check(MATMUL, [wide], threads=threads)


@seeds(40)
def test_a_product_of_activations_is_sliced_and_shared_out_at_any_size(seed):
    draw = Draw(seed)
    batch = draw.pick([], [], [3], [2, 11])
    rows, columns = (draw.pick(1, 2, 4, 25, 64, 131, 400) for _ in range(2))
    depth = draw.pick(1, 7, 33, 64, 1100 if not batch else 90)
    shapes = {"a": [*batch, rows, depth], "b": [*draw.stretchable(batch), depth, columns]}
    feeds = {name: draw.array(shape) for name, shape in shapes.items()}
    feeds["r"] = draw.array([*batch, rows, columns])
    tail = draw.pick("y = Relu(s)", "t = Relu(s) y = Add(t, r)", "y = Identity(s)")
    check(f"p = MatMul(a, b) s = Add(p, r) {tail}", [feeds], threads=draw.pick(*THREADS))


@seeds(8)
def test_grouped_matmul(seed):
    draw = Draw(seed)
    depth, columns, transposes = draw.pick(0, 3, 70), draw.pick(1, 40), draw.flag()
    weights, bias = normal(4, depth, columns), normal(4, columns)
    runs = [{"x": normal(m, depth), "groups": draw.rng.integers(0, 4, [m, 2])} for m in (1, 50)]

    def judge(x, groups):
        return [np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]]

    body = node("GroupedMatMul", "x, w, groups, bias", transB=transposes)
    given = {"w": weights.swapaxes(1, 2).copy() if transposes else weights, "bias": bias}
    check(body, runs, opset=29, threads=draw.pick(*THREADS), judge=judge, **given)
    runs[0]["groups"][0, 1] = -1
    assert_refuses("got the group -1, but has 4", body, runs[0], opset=29, **given)
