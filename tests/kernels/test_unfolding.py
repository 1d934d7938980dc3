"""The operators that work on windows as a view, which are those without a kernel of their own."""

import numpy as np
import pytest

from differential import FLOATS, THREADS, Draw, assert_refuses, check, check_formula, node, seeds


class Window:
    def __init__(self, draw, rank):
        self.rank = rank
        self.kernel = draw.ints(rank, 1, 3 if rank < 3 else 2)
        self.strides, self.dilations = draw.ints(rank, 1, 3), draw.ints(rank, 1, 2)
        self.pads = draw.ints(2 * rank, 0, 2)
        self.attributes = {"strides": self.strides, "dilations": self.dilations, "pads": self.pads}
        self.spans = (np.array(self.kernel) - 1) * self.dilations + 1
        self.padding = np.add(self.pads[:rank], self.pads[rank:])

    def image(self, draw):
        """Sizes that the window fits into."""
        return (np.maximum(self.spans - self.padding, 1) + draw.ints(self.rank, 0, 4)).tolist()

    def positions(self, image):
        return ((image + self.padding - self.spans) // self.strides + 1).tolist()

    def pad(self, x):
        return np.pad(
            x, [(0, 0), (0, 0), *zip(self.pads[: self.rank], self.pads[self.rank :], strict=True)]
        )

    def crop(self, padded):
        ends = np.subtract(padded.shape[2:], self.pads[self.rank :])
        return padded[(..., *map(slice, self.pads, ends))]

    def taps(self, padded, positions):
        """Each tap, and a view of what it reads."""
        for tap in np.ndindex(*self.kernel):
            starts = np.multiply(tap, self.dilations)
            ends = starts + np.multiply(positions, self.strides)
            yield tap, padded[(..., *map(slice, starts, ends, self.strides))]


def untuned(draw):
    """A type and a number of spatial axes that only unfolding serves."""
    dtype = draw.pick(*FLOATS, np.float64)
    return dtype, draw.int(1, 4) if dtype == np.float64 else 4


def grouped(x, groups):
    return x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])


@seeds(20)
def test_conv_in_float64_or_with_four_axes(seed):
    draw = Draw(seed)
    (dtype, rank), groups = untuned(draw), draw.int(1, 3)
    window = Window(draw, rank)
    runs = []
    for batch, low in ((2, 1), (draw.flag(), 0), (1, 1)):
        w = draw.array([groups * draw.int(1, 3), draw.int(low, 2), *window.kernel])
        x = draw.array([batch, groups * w.shape[1], *window.image(draw)])
        runs.append({"x": x, "w": w, "b": draw.array([len(w)])})

    def judge(x, w, b):
        positions = window.positions(x.shape[2:])
        y = np.zeros([len(x), len(w), *positions]) + b.reshape(-1, *[1] * rank)
        for tap, view in window.taps(window.pad(x), positions):
            weights = w[(..., *tap)].reshape(groups, len(w) // groups, w.shape[1])
            y += np.einsum("ngc...,gfc->ngf...", grouped(view, groups), weights).reshape(y.shape)
        return [y]

    body = node("Conv", "x, w, b", group=groups, **window.attributes)
    check_formula(dtype, body, runs, judge, threads=draw.pick(*THREADS))


@seeds(20)
def test_conv_transpose_in_float64_or_with_four_axes(seed):
    draw = Draw(seed)
    (dtype, rank), groups = untuned(draw), draw.int(1, 3)
    window = Window(draw, rank)
    extra = [draw.int(0, stride - 1) for stride in window.strides]
    runs = []
    for batch, low in ((2, 1), (draw.flag(), 0), (1, 1)):
        w = draw.array([groups * draw.int(low, 2), draw.int(1, 2), *window.kernel])
        x = draw.array([batch, len(w), *(window.padding // window.strides + draw.ints(rank, 2, 3))])
        runs.append({"x": x, "w": w, "b": draw.array([groups * w.shape[1]])})

    def judge(x, w, b):
        sizes = (np.array(x.shape[2:]) - 1) * window.strides + window.spans + extra
        y = np.zeros([len(x), len(b), *sizes]) + b.reshape(-1, *[1] * rank)
        for tap, view in window.taps(y, x.shape[2:]):
            weights = w[(..., *tap)].reshape(groups, len(w) // groups, w.shape[1])
            view += np.einsum("ngc...,gcf->ngf...", grouped(x, groups), weights).reshape(view.shape)
        return [window.crop(y)]

    body = node("ConvTranspose", "x, w, b", group=groups, output_padding=extra, **window.attributes)
    check_formula(dtype, body, runs, judge, threads=draw.pick(*THREADS))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_what_is_fused_into_a_convolution_with_four_axes_still_happens(op):
    draw = Draw(0)
    w, shift = draw.array([3, 3, 1, 1, 1, 1]), draw.array([3, 1, 1, 1, 1])
    body = node(op, "x, w", "a") + "b = Add(a, shift) c = Add(b, x) y = Relu(c)"
    equation = "nc...,fc->nf..." if op == "Conv" else "nc...,cf->nf..."

    def judge(x):
        return [np.maximum(np.einsum(equation, x, w.reshape(3, 3)) + shift + x, 0)]

    check(body, [{"x": draw.array([2, 3, 2, 3, 2, 4])}], judge=judge, w=w, shift=shift)


@seeds(20)
def test_col2im_adds_up_overlapping_blocks(seed):
    draw = Draw(seed)
    window = Window(draw, draw.int(1, 3))
    taps = int(np.prod(window.kernel))
    runs = []
    for low in (1, 0, 2):
        image = window.image(draw)
        x = draw.array(
            [draw.int(low, 2), draw.int(low, 3) * taps, np.prod(window.positions(image))]
        )
        runs.append({"x": x, "image": np.int64(image), "block": np.int64(window.kernel)})

    def judge(x, image, block):
        y = window.pad(np.zeros([len(x), x.shape[1] // taps, *image]))
        for i, (_, view) in enumerate(window.taps(y, window.positions(image))):
            view += x[:, i::taps].reshape(view.shape)
        return [window.crop(y)]

    check_formula(
        draw.pick(*FLOATS), node("Col2Im", "x, image, block", **window.attributes), runs, judge
    )


@seeds(20)
def test_lp_pool_takes_any_power(seed):
    draw = Draw(seed)
    window, p = Window(draw, draw.int(1, 3)), draw.int(1, 3)
    runs = [{"x": draw.array([n, draw.pick(1, 3, 40), *window.image(draw)])} for n in (2, 0, 1)]

    def judge(x):
        views = window.taps(window.pad(x), window.positions(x.shape[2:]))
        return [sum(abs(view) ** p for _, view in views) ** (1 / p)]

    def global_judge(x):
        return [(abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)]

    body = node("LpPool", p=p, kernel_shape=window.kernel, **window.attributes)
    check_formula(draw.pick(*FLOATS), body, runs, judge, threads=draw.pick(*THREADS))
    runs.append({"x": draw.array([2, 3, *[0] * window.rank])})
    check_formula(draw.pick(*FLOATS), node("GlobalLpPool", p=p), runs, global_judge)


@pytest.mark.parametrize(
    "padding", [{"ceil_mode": 1}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
)
def test_lp_pool_pads_by_itself(padding):
    runs = [{"x": Draw(0).array([1, 2, size, size + 1])} for size in (4, 7)]
    check(node("LpPool", kernel_shape=[3, 2], strides=[2, 2], **padding), runs)


@pytest.mark.parametrize("body", [node("LpPool", kernel_shape=[2], p=3), node("GlobalLpPool", p=3)])
def test_a_norm_of_integers_is_refused(body):
    assert_refuses("floating-point type", body, {"x": np.int32([[[3, 4]]])})
