import itertools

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


def padded(index, size, padding, aligned):
    """The pixel that stands at an index, or None for a zero."""
    if padding == "zeros":
        return index if 0 <= index < size else None
    if padding == "border" or size == 1:
        return min(max(index, 0), size - 1)
    period = 2 * (size - aligned)
    return min(index % period, period - (1 - aligned) - index % period)


def cubic(d):
    return 1.25 * d**3 - 2.25 * d**2 + 1 if d <= 1 else -0.75 * (d**3 - 5 * d**2 + 8 * d - 4)


def sample(image, point, mode="linear", padding="zeros", aligned=0):
    """The channels of `image` at a point that is given in pixels."""
    for at in point:
        low = int(np.floor(at))
        taps = {
            "nearest": [(round(at), 1)],
            "linear": [(low, low + 1 - at), (low + 1, at - low)],
            "cubic": [(i, cubic(abs(at - i))) for i in range(low - 1, low + 3)],
        }[mode]
        weights = np.zeros(image.shape[1])
        for index, weight in taps:
            if (pixel := padded(index, len(weights), padding, aligned)) is not None:
                weights[pixel] += weight
        image = np.tensordot(image, weights, (1, 0))
    return image


@seeds(4)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_takes_any_rank(mode, padding, seed):
    draw = Draw(seed)
    rank, aligned = draw.int(1, 3), draw.flag()
    runs = []
    for low in (1, 0, 2):
        x = draw.array([draw.int(1, 2), draw.int(low, 9), *draw.ints(rank, 1, 5)])
        # Coordinates that every type holds exactly, some of them halfway between two pixels.
        grid = draw.rng.integers(-200, 200, [len(x), *draw.ints(rank, low, 3), rank]) / 64
        runs.append({"x": x, "grid": grid})

    def judge(x, grid):
        y = np.zeros([*grid.shape[:-1], x.shape[1]])
        sizes = np.array(x.shape[2:])
        for at in np.ndindex(*grid.shape[:-1]):
            point = (grid[at][::-1] + 1) / 2 * (sizes - aligned) - (1 - aligned) / 2
            if mode != "cubic" and padding == "reflection":
                # It is the point that is reflected, which decides how a tie is rounded.
                span = np.maximum(sizes - aligned, 1)
                point = (
                    span - abs((point + (1 - aligned) / 2) % (2 * span) - span) - (1 - aligned) / 2
                )
            y[at] = sample(x[at[0]], point, mode, padding, aligned)
        return [np.moveaxis(y, -1, 1)]

    body = node("GridSample", "x, grid", mode=mode, padding_mode=padding, align_corners=aligned)
    check_formula(draw.pick(*FLOATS), body, runs, judge, opset=20)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_large_grid_is_split_over_threads(mode):
    runs = [{"x": normal(2, 19, 20, 30), "grid": normal(2, 25, 17, 2)}]
    check(node("GridSample", "x, grid", mode=mode), runs, threads=3)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_a_coordinate_that_is_not_finite_is_outside_the_image(mode):
    grid = np.float32([np.nan, np.inf, -np.inf, 1e30]).reshape(1, 4, 1)
    runs = [{"x": normal(1, 1, 5), "grid": grid}]
    zeros = np.zeros([1, 1, 4], np.float32)
    check(
        node("GridSample", "x, grid", mode=mode),
        runs,
        opset=20,
        judge=lambda **_: [zeros],
        close=assert_equal,
    )


@seeds(12)
def test_affine_grid_puts_a_lone_pixel_in_the_middle(seed):
    draw = Draw(seed)
    rank, aligned = draw.int(2, 3), draw.flag()
    runs = []
    for low, high in ((2, 6), (0, 2), (1, 2)):
        size = np.int64([draw.int(1, 3), 2, *draw.ints(rank, low, high)])
        runs.append({"theta": draw.array([size[0], rank, rank + 1]), "size": size})

    def judge(theta, size):
        lines = [
            np.linspace(-1, 1, n) * ((n - 1) / n if n and not aligned else n > 1) for n in size[2:]
        ]
        points = [*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])]
        return [np.einsum("nij,j...->n...i", theta, np.stack(points))]

    body = node("AffineGrid", "theta, size", align_corners=aligned)
    check_formula(draw.pick(*FLOATS), body, runs, judge, opset=20)


@seeds(16)
def test_deform_conv_takes_groups_masks_and_any_rank(seed):
    draw = Draw(seed)
    rank, groups, offset_groups = draw.int(1, 3), draw.int(1, 2), draw.int(1, 3)
    kernel, strides, dilations = (np.array(draw.ints(rank, 1, 2)) for _ in range(3))
    pads, taps = np.array(draw.ints(2 * rank, 0, 1)), int(kernel.prod())
    inputs = "x, w, offset" + draw.pick("", ", bias", ", bias, mask", ', "", mask')
    runs = []
    for batch in (2, 0, 1):
        x = draw.array(
            [batch, groups * offset_groups * draw.int(1, 2), *draw.ints(rank, 3, 6 - rank)]
        )
        sizes = (
            x.shape[2:] + pads[:rank] + pads[rank:] - (kernel - 1) * dilations - 1
        ) // strides + 1
        feeds = {"x": x, "w": draw.array([2 * groups, x.shape[1] // groups, *kernel])}
        feeds["offset"] = draw.array([batch, offset_groups * taps * rank, *sizes])
        feeds["bias"] = draw.array([2 * groups])
        feeds["mask"] = draw.array([batch, offset_groups * taps, *sizes])
        runs.append({name: feed for name, feed in feeds.items() if name in inputs})

    def judge(x, w, offset, bias=0, mask=None):
        sizes, share = offset.shape[2:], x.shape[1] // offset_groups
        y = np.zeros([len(x), *sizes, len(w)])
        for n, *at in np.ndindex(*y.shape[:-1]):
            columns = np.zeros([x.shape[1], taps])
            for plane, (group, tap) in enumerate(
                itertools.product(range(offset_groups), np.ndindex(*kernel))
            ):
                point = at * strides + tap * dilations - pads[:rank]
                point = point + offset[(n, slice(plane * rank, (plane + 1) * rank), *at)]
                channels = slice(group * share, (group + 1) * share)
                factor = 1 if mask is None else mask[(n, plane, *at)]
                columns[channels, plane % taps] = factor * sample(x[n, channels], point)
            y[(n, *at)] = (w.reshape(groups, 2, -1) @ columns.reshape(groups, -1, 1)).ravel() + bias
        return [np.moveaxis(y, -1, 1)]

    body = node(
        "DeformConv",
        inputs,
        group=groups,
        offset_group=offset_groups,
        pads=pads.tolist(),
        strides=strides.tolist(),
        dilations=dilations.tolist(),
    )
    check_formula(draw.pick(*FLOATS), body, runs, judge, threads=draw.pick(*THREADS))


def test_a_grid_needs_a_coordinate_for_each_axis():
    feeds = {"x": normal(1, 1, 2, 2), "grid": normal(1, 2, 2, 3)}
    assert_refuses("a coordinate for each spatial axis", node("GridSample", "x, grid"), feeds)
