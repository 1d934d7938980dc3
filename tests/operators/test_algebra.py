import numpy as np
import pytest

from differential import (
    FLOATS,
    THREADS,
    Draw,
    assert_equal,
    assert_refuses,
    check,
    check_formula,
    node,
    seeds,
)
from support import normal


def random_equation(draw):
    """The equation, the names of its operands, and three runs, of which one may be empty."""
    terms = [
        "".join(draw.pick(*"abcDE") for _ in range(draw.int(0, 3))) for _ in range(draw.int(1, 4))
    ]
    letters = sorted(set("".join(terms)))
    result = "".join(letters[i] for i in draw.permutation(len(letters)) if draw.flag())
    # A dot stands for an axis under the ellipsis.
    spelled = []
    for i, term in enumerate(terms):
        at, count = draw.int(0, len(term)), draw.pick(0, 0, 1, 2)
        spelled.append([*term[:at], *[".1", ".0"][2 - count :], *term[at:]])
        terms[i] = term[:at] + "..." * (count > 0) + term[at:]
    equation = ",".join(terms) + draw.pick("", f"->...{result}", f" -> {result}...")
    runs = []
    for low in (2, 0, 1):
        sizes = {label: draw.int(low, 4) for label in [*letters, ".0", ".1"]}
        run = {}
        for i, labels in enumerate(spelled):
            own = {label: draw.pick(size, size, size, 1) for label, size in sizes.items()}
            run[f"x{i}"] = draw.array([own[label] for label in labels], np.float64)
        runs.append(run)
    return equation, ", ".join(runs[0]), runs


@seeds(50)
def test_einsum_contracts_broadcasts_and_walks_diagonals(seed):
    draw = Draw(seed)
    equation, inputs, runs = random_equation(draw)
    body = node("Einsum", inputs, equation=equation)

    def judge(**feeds):
        return [np.einsum(equation, *feeds.values())]

    check_formula(draw.pick(np.float32, np.float64), body, runs, judge)
    dtype = draw.pick(np.int8, np.int32, np.int64, np.uint64)
    runs = [{name: draw.array(x.shape, dtype) for name, x in run.items()} for run in runs]
    check(body, runs, judge=judge)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("equation", ["bhqd,bhkd->bhqk", "bhqd,bhkd->kqb", "bhqd,bhqd->dh"])
def test_large_einsums_are_split_over_threads(equation, dtype):
    runs = [{"a": normal(2, 3, 40, 50), "b": normal(2, 3, 40, 50, seed=1)}]
    body = node("Einsum", "a, b", equation=equation)
    check_formula(dtype, body, runs, lambda a, b: [np.einsum(equation, a, b)], threads=3)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij,ij", "two sizes for 'i': 2 and 3"),
        ("ii,jk", "the axes of 'i'"),
        ("ij,jk->iz", "'z' is in no input"),
        ("ij,jk->ii", "in the result twice"),
        ("ijk,jk", "input 0 has rank 2"),
        ("i..,jk", "cannot be read"),
    ],
)
def test_einsum_says_what_is_wrong_with_an_equation(equation, message):
    assert_refuses(
        message, node("Einsum", "a, b", equation=equation), {"a": normal(2, 3), "b": normal(3, 4)}
    )


@seeds(10)
def test_det_takes_any_batch_and_empty_matrices(seed):
    draw = Draw(seed)
    rank = draw.int(0, 2)
    runs = [{"x": draw.array([*draw.ints(rank, 1, 9), n, n])} for n in (draw.int(2, 7), 0, 1)]
    check_formula(
        draw.pick(*FLOATS),
        node("Det"),
        runs,
        lambda x: [np.linalg.det(x)],
        threads=draw.pick(*THREADS),
    )


def test_det_pivots_and_survives_singular_matrices():
    x = np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]], [[1, 2], [2, 4]], [[np.nan, 1], [1, 1]]])
    check(node("Det"), [{"x": x}], judge=lambda x: [np.float32([-1, 0, 0, np.nan])])


def test_det_does_not_overflow_on_the_way_to_a_result_that_fits():
    x = np.stack([np.diag(np.exp2([k, k, -k, -k])) for k in (600, -600)])
    check(node("Det"), [{"x": x}], judge=lambda x: [np.ones(2)], close=assert_equal)


@pytest.mark.parametrize("dtype", FLOATS)
def test_inverse(dtype):
    swapped = np.eye(3)[[1, 2, 0]]
    runs = [{"x": swapped[None]}, {"x": normal(40, 5, 5) + 4 * np.eye(5)[::-1]}]
    check_formula(dtype, node("com.microsoft.Inverse"), runs, lambda x: [np.linalg.inv(x)])
