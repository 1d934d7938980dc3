import numpy as np
import pytest

from differential import (
    FLOATS,
    THREADS,
    Draw,
    assert_equal,
    check,
    check_formula,
    model_for,
    node,
    seeds,
)
from operators.test_normalization_composed import tensors
from support import load


@seeds(40)
def test_softmax_takes_any_axis_in_old_and_new_opsets(seed):
    draw = Draw(seed)
    rank = draw.int(1, 4)
    body = node(draw.pick("Softmax", "LogSoftmax"), axis=draw.int(-rank, rank - 1))
    shapes = [[draw.pick(1, 2, 5, 17) for _ in range(rank)] for _ in range(3)]
    check(body, [{"x": draw.array(shape)} for shape in shapes], opset=draw.pick(11, 13))


@pytest.mark.parametrize("width", [3, 8, 21])
def test_softmax_of_masked_and_poisoned_rows(width):
    x = np.zeros((6, width), np.float32)
    x[0], x[1], x[2, 1:] = -np.inf, np.finfo(np.float32).min, -np.inf
    x[3, -1], x[4, 0], x[5, 0] = np.nan, np.inf, 1e30
    y = np.full_like(x, np.nan)
    y[1], y[2], y[5] = 1 / width, np.eye(width)[0], np.eye(width)[0]
    check(node("Softmax"), [{"x": x}], judge=lambda x: [y], close=assert_equal)


def log_softmax(x, axes):
    x = x - x.max(axes, keepdims=True)
    return x - np.log(np.exp(x).sum(axes, keepdims=True))


@seeds(12)
def test_hardmax_and_float64_softmax_flatten_in_old_opsets(seed):
    draw = Draw(seed)
    rank, opset = draw.int(1, 4), draw.pick(11, 13)
    axis = draw.int(-rank, rank - 1)
    axes = axis if opset == 13 else tuple(range(axis % rank, rank))
    runs, options = tensors(draw, rank), {"opset": opset, "threads": draw.pick(*THREADS)}

    def logarithms(x):
        return [log_softmax(x, axes) if x.size else x]

    check_formula(np.float64, node("LogSoftmax", axis=axis), runs, logarithms, **options)
    check_formula(
        np.float64, node("Softmax", axis=axis), runs, lambda x: np.exp(logarithms(x)), **options
    )
    check(node("Hardmax", axis=axis), [{"x": run["x"].round()} for run in runs], **options)


@seeds(12)
@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_losses_weigh_and_ignore_labels(op, seed):
    draw = Draw(seed)
    rank, reduction, ignored = (
        draw.int(0, 2),
        draw.pick("none", "sum", "mean"),
        draw.pick(None, -100, 1),
    )
    inputs = draw.pick("x, labels", "x, labels, weights")
    outputs = "y, logarithms" if op.startswith("Softmax") and draw.flag() else "y"
    runs = []
    for low in (1, 0, 2):
        shape, classes = draw.ints(rank + 1, low, 4), draw.int(2, 9)
        labels = draw.rng.choice([*range(classes), ignored or 0], shape)
        feeds = {
            "x": draw.array([shape[0], classes, *shape[1:]]),
            "labels": labels,
            "weights": draw.rng.random(classes) + 0.1,
        }
        runs.append({name: feed for name, feed in feeds.items() if name in inputs})

    def judge(x, labels, weights=None):
        x = log_softmax(x, 1) if op.startswith("Softmax") else x
        counts = labels != ignored
        labels = labels * counts
        weights = counts * (1.0 if weights is None else weights[labels])
        y = -weights * np.take_along_axis(x, labels[:, None], 1)[:, 0]
        with np.errstate(invalid="ignore"):
            y = {"none": y, "sum": y.sum(), "mean": y.sum() / weights.sum()}[reduction]
        return [y, x][: len(outputs.split())]

    body = node(op, inputs, outputs, reduction=reduction, ignore_index=ignored)
    check_formula(draw.pick(*FLOATS), body, runs, judge, outputs)


@pytest.mark.parametrize("shape", [(3, 40), (50, 3), (1, 3, 50)])
def test_a_log_probability_near_zero_keeps_its_digits(shape):
    x = np.full(shape, -30, np.float32)
    x[:, 1] = 0
    y = load(model_for(node("LogSoftmax", axis=1), [{"x": x}])).run({"x": x})["y"]
    np.testing.assert_allclose(y[:, 1], -(shape[1] - 1) * np.exp(-30), rtol=1e-5)
