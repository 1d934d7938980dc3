"""Normalisations that are composed of elementwise steps."""

import numpy as np
import pytest

from differential import (
    FLOATS,
    THREADS,
    Draw,
    assert_precise,
    assert_refuses,
    check,
    check_formula,
    node,
    seeds,
)
from support import normal

EPSILON = float(np.float32(1e-5))
BATCH_NORM = "x, scale, shift, mean, variance"


def standardized(x, axes):
    if x.size == 0:
        return x
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + EPSILON)


def per_channel(vector, x):
    return vector.reshape(vector.shape + (1,) * (x.ndim - 1 - vector.ndim))


def tensors(draw, rank):
    """One of them may be empty, and one is large enough for several threads."""
    large = draw.ints(rank, 2, 4)
    large[draw.int(0, rank - 1)] = 20000 // int(np.prod(large)) * 3
    return [
        {"x": draw.array(shape)} for shape in (draw.ints(rank, 1, 5), draw.ints(rank, 0, 2), large)
    ]


@seeds(20)
def test_group_normalization_scales_groups_and_later_channels(seed):
    draw = Draw(seed)
    groups, members, rank, opset = (
        draw.int(1, 3),
        draw.pick(1, 4),
        draw.int(0, 3),
        draw.pick(18, 21),
    )
    runs = []
    for batch in (2, 0, 1):
        scale, shift = draw.array([2, groups * (members if opset == 21 else 1)])
        runs.append(
            {
                "x": draw.array([batch, groups * members, *draw.ints(rank, 3, 12)]),
                "scale": scale,
                "shift": shift,
            }
        )

    def judge(x, scale, shift):
        y = standardized(x.reshape(len(x), groups, members * np.prod(x.shape[2:], dtype=int)), 2)
        scale, shift = (per_channel(v.repeat(x.shape[1] // len(v)), x) for v in (scale, shift))
        return [y.reshape(x.shape) * scale + shift]

    body = node("GroupNormalization", "x, scale, shift", num_groups=groups)
    check_formula(draw.pick(*FLOATS), body, runs, judge, opset=opset, threads=draw.pick(*THREADS))


@seeds(16)
def test_rms_and_layer_normalization_broadcast_their_scale(seed):
    draw = Draw(seed)
    rank = draw.int(1, 4)
    axis = draw.int(-rank, rank - 1)
    axes, kept = tuple(range(axis % rank, rank)), draw.int(0, rank)
    runs = tensors(draw, rank)
    for run in runs:
        run["scale"] = draw.array([draw.pick(size, 1) for size in run["x"].shape[kept:]])

    def judge(x, scale):
        return [x / np.sqrt((x * x).mean(axes, keepdims=True) + EPSILON) * scale if x.size else x]

    body = node("RMSNormalization", "x, scale", axis=axis)
    check_formula(draw.pick(*FLOATS), body, runs, judge, opset=23, threads=draw.pick(*THREADS))
    body = node("LayerNormalization", "x, scale, scale", axis=axis)
    check_formula(np.float64, body, runs, lambda x, scale: [standardized(x, axes) * scale + scale])


@seeds(12)
def test_lp_and_mean_variance_normalization_take_any_axes(seed):
    draw = Draw(seed)
    rank, p = draw.int(1, 4), draw.int(1, 2)
    axes, runs = draw.axes(rank), tensors(draw, rank)
    runs[0]["x"][0] = 0

    def unit(x):
        norm = (abs(x) ** p).sum(axes[0], keepdims=True) ** (1 / p)
        return [x / np.where(norm == 0, 1, norm)]

    def standard(x):
        if x.size == 0:
            return [x]
        deviation = x.std(tuple(axes), keepdims=True) + float(np.float32(1e-9))
        return [(x - x.mean(tuple(axes), keepdims=True)) / deviation]

    threads = draw.pick(*THREADS)
    check_formula(
        draw.pick(*FLOATS), node("LpNormalization", axis=axes[0], p=p), runs, unit, threads=threads
    )
    # In float32, the difference of two close numbers among many has too few digits.
    check_formula(
        np.float64, node("MeanVarianceNormalization", axes=axes), runs, standard, threads=threads
    )


def test_mean_variance_normalization_keeps_the_channels_by_default():
    check(node("MeanVarianceNormalization"), [{"x": normal(3, 4, 5, 6)}])


@seeds(16)
def test_lrn_takes_even_sizes_and_any_rank(seed):
    draw = Draw(seed)
    size, alpha, beta, bias = (
        draw.int(1, 8),
        draw.pick(0.25, 2.0),
        draw.pick(0.75, 1.0),
        draw.pick(1.0, 0.5),
    )

    def judge(x):
        padded = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
        sums = sum(padded[:, k : k + x.shape[1]] for k in range(size))
        return [x / (bias + alpha / size * sums) ** beta]

    body = node("LRN", size=size, alpha=alpha, beta=beta, bias=bias)
    check_formula(
        draw.pick(*FLOATS), body, tensors(draw, draw.int(2, 5)), judge, threads=draw.pick(*THREADS)
    )


@pytest.mark.parametrize(("bias", "beta"), [(-9.0, 1.0), (0.0, 0.0)])
def test_lrn_takes_a_power_where_there_is_no_logarithm(bias, beta):
    body = node("LRN", size=1, alpha=1.0, beta=beta, bias=bias)
    check_formula(
        np.float32, body, [{"x": np.float32([[0, 1, -2]])}], lambda x: [x / (bias + x * x) ** beta]
    )


def batch_norm(x, scale, shift, mean, variance):
    scale, shift, mean, variance = (
        per_channel(np.float64(v), x) for v in (scale, shift, mean, variance)
    )
    return (x - mean) / np.sqrt(variance + EPSILON) * scale + shift


def statistics(draw, shape):
    scale, shift, mean, variance = draw.array([4, *shape])
    return {"scale": scale, "shift": shift, "mean": mean, "variance": abs(variance) + 0.1}


@seeds(10)
def test_batch_normalization_in_training_or_for_each_activation(seed):
    draw = Draw(seed)
    rank, dtype = draw.int(2, 4), draw.pick(*FLOATS)
    xs = [draw.array(draw.ints(rank, 3, 6)) for _ in range(2)]

    def trained(x, scale, shift, mean, variance):
        axes = (0, *range(2, x.ndim))
        y = batch_norm(x, scale, shift, x.mean(axes), x.var(axes))
        return [y, 0.75 * mean + 0.25 * x.mean(axes), 0.75 * variance + 0.25 * x.var(axes)]

    body = node("BatchNormalization", BATCH_NORM, "y, m, v", training_mode=1, momentum=0.75)
    runs = [{"x": x} | statistics(draw, x.shape[1:2]) for x in xs]
    check_formula(dtype, body, runs, trained, "y, m, v")
    body = node("BatchNormalization", BATCH_NORM, spatial=0)
    runs = [{"x": x} | statistics(draw, x.shape[1:]) for x in xs]
    check_formula(dtype, body, runs, lambda **feeds: [batch_norm(**feeds)], opset=7)


@pytest.mark.parametrize("sizes", [[3, 4], [1, 1]])
def test_statistics_for_each_activation_are_not_folded_into_a_convolution(sizes):
    draw = Draw(0)
    body = (
        "x = Conv(image, w)"
        + node("BatchNormalization", BATCH_NORM, "z", spatial=0)
        + "y = Relu(z)"
    )
    runs = [{"image": draw.array([2, 2, *sizes])}]
    check(body, runs, opset=7, w=draw.array([3, 2, 1, 1]), **statistics(draw, [3, *sizes]))


def test_float64_data_stays_precise_with_float32_statistics():
    draw = Draw(0)
    weights, runs = statistics(draw, [3]), [{"x": draw.array([2, 3, 4], np.float64)}]
    body = node("BatchNormalization", BATCH_NORM, "z") + "y = Relu(z)"
    check(
        body,
        runs,
        judge=lambda x: [np.maximum(batch_norm(x, **weights), 0)],
        close=assert_precise,
        **weights,
    )


def test_instance_normalization_in_float64():
    runs = [{"x": normal(2, 3, 4, 5), "scale": normal(3)}]
    body = node("InstanceNormalization", "x, scale, scale", "z") + "y = Relu(z)"
    check_formula(
        np.float64,
        body,
        runs,
        lambda x, scale: [np.maximum((standardized(x, (2, 3)) + 1) * per_channel(scale, x), 0)],
    )


def test_refuses_labels_and_groups_that_do_not_fit():
    feeds = {"x": normal(2, 3), "i": np.int64([0, 3])}
    assert_refuses("label 3, but has 3 classes", node("SoftmaxCrossEntropyLoss", "x, i"), feeds)
    body = node("GroupNormalization", "x, w, w", num_groups=2)
    assert_refuses("multiple of 2, but it is 3", body, feeds, opset=21, w=normal(3))
