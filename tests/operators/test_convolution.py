import itertools

import numpy as np
import pytest

from differential import THREADS, Draw, check, check_type, model_for, node, profile, seeds
from support import normal


class Convolution:
    """Random attributes and weights."""

    def __init__(self, draw, transposed=False):
        self.draw = draw
        self.rank = rank = draw.int(1, 3)
        groups = draw.pick(1, 1, 2, 3, 8)
        taken, made = (draw.pick(1, 1, 2, 3, 8, 17 // groups) for _ in range(2))
        self.channels = groups * taken
        kernel = draw.ints(rank, 1, 5 - rank) if draw.int(0, 4) else [1] * rank
        dilations = [draw.pick(1, 1, 2, 3) for _ in kernel]
        self.spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        self.attributes = {
            "group": groups,
            "strides": draw.ints(rank, 1, 3),
            "dilations": dilations,
            "pads": [draw.pick(0, 0, 1, 1, 2, 4) for _ in range(2 * rank)],
        }
        lead = [groups * taken, made] if transposed else [groups * made, taken]
        self.weights = {"w": draw.array(lead + kernel)}
        if draw.flag():
            self.weights["b"] = draw.array([groups * made])
        self.op = "ConvTranspose" if transposed else "Conv"

    def body(self):
        return node(self.op, ", ".join(["x", *self.weights]), **self.attributes)

    def runs(self, least):
        def feeds(batch):
            sizes = [max(low, 1) + self.draw.int(0, 15 // self.rank) for low in least]
            return {"x": self.draw.array([batch, self.channels, *sizes])}

        return [feeds(batch) for batch in (1, 2, 3)]

    def least_sizes(self):
        pads = self.attributes["pads"] or [0] * 2 * self.rank
        totals = [pads[i] + pads[i + self.rank] for i in range(self.rank)]
        if self.op == "Conv":
            return [span - total for span, total in zip(self.spans, totals, strict=True)]
        return [total + 1 for total in totals]


def plain_transposed(x, w, strides, begins, sizes):
    """The specification's ConvTranspose without groups, dilation or bias."""
    y = np.zeros([x.shape[0], w.shape[1], *sizes], np.float32)
    for at, tap in itertools.product(np.ndindex(x.shape[2:]), np.ndindex(w.shape[2:])):
        to = np.multiply(at, strides) + tap - begins
        if (to >= 0).all() and (to < sizes).all():
            y[(..., *to)] += x[(..., *at)] @ w[(..., *tap)]
    return y


@seeds(60)
def test_conv_takes_any_groups_strides_dilations_and_pads(seed):
    case = Convolution(Draw(seed))
    check(case.body(), case.runs(case.least_sizes()), **case.weights)


@seeds(15)
def test_conv_pads_automatically(seed):
    draw = Draw(seed)
    case = Convolution(draw)
    mode = draw.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    case.attributes.update(auto_pad=mode, pads=None, dilations=None)
    least = case.spans if mode == "VALID" else [1] * case.rank
    check(case.body(), case.runs(least), **case.weights)


@pytest.mark.parametrize(("mode", "pads"), [("SAME_UPPER", (1, 2)), ("SAME_LOWER", (2, 1))])
def test_automatic_padding_allows_for_dilation(mode, pads):
    def judge(x):
        padded = np.pad(x, [(0, 0), (0, 0), pads])
        return [padded[..., :-3] + 2 * padded[..., 3:]]

    body = node("Conv", "x, w", auto_pad=mode, dilations=[3])
    check(body, [{"x": normal(1, 1, n)} for n in (1, 7)], judge=judge, w=np.float32([[[1, 2]]]))


@seeds(60)
def test_conv_transpose_takes_any_groups_strides_dilations_and_pads(seed):
    draw = Draw(seed)
    case = Convolution(draw, transposed=True)
    case.attributes["output_padding"] = [draw.int(0, s - 1) for s in case.attributes["strides"]]
    check(case.body(), case.runs(case.least_sizes()), **case.weights)


@seeds(15)
def test_conv_transpose_shares_out_the_padding_that_a_size_implies(seed):
    draw = Draw(seed)
    rank = draw.int(1, 2)
    strides, sizes = draw.ints(rank, 1, 3), draw.ints(rank, 2, 5)
    w = draw.array([3, 2, *(s + draw.int(0, 3) for s in strides)])
    full = np.multiply(np.subtract(sizes, 1), strides) + w.shape[2:]
    mode = draw.pick("SAME_UPPER", "SAME_LOWER", None)
    wanted = np.multiply(sizes, strides) if mode else np.maximum(full - draw.ints(rank, 0, 3), 1)
    begins = (full - wanted + (mode != "SAME_UPPER")) // 2
    shape = None if mode else wanted.tolist()
    check(
        node("ConvTranspose", "x, w", strides=strides, auto_pad=mode, output_shape=shape),
        [{"x": draw.array([batch, 3, *sizes])} for batch in (1, 2)],
        judge=lambda x: [plain_transposed(x, w, strides, begins, wanted)],
        w=w,
    )


@seeds(16)
def test_weights_may_change_from_run_to_run(seed):
    draw = Draw(seed)
    case = Convolution(draw, transposed=seed % 2)
    runs = case.runs(case.least_sizes())
    for run in runs:
        run.update({name: draw.array(array.shape) for name, array in case.weights.items()})
    check(case.body(), runs)


@seeds(8)
def test_float16_is_summed_in_float32(seed):
    case = Convolution(Draw(seed), transposed=seed % 2)
    check_type(np.float16, case.body(), case.runs(case.least_sizes()), **case.weights)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_an_empty_batch_gives_an_empty_result(op):
    w = normal(3, 3, 1, 1)
    order = "oi" if op == "Conv" else "io"
    check(
        node(op, "x, w"),
        [{"x": normal(batch, 3, 4, 4)} for batch in (0, 2)],
        judge=lambda x: [np.einsum(f"nihw,{order}->nohw", x, w[..., 0, 0])],
        w=w,
    )


@pytest.mark.parametrize(("channels", "width"), [(0, 2), (3, 0)])
def test_with_nothing_to_multiply_the_result_is_the_bias(channels, width):
    b = normal(4)
    check(
        node("Conv", "x, w, b", pads=[1, 1]),
        [{"x": normal(2, channels, width)}],
        judge=lambda x: [np.broadcast_to(b[:, None], (2, 4, width + 2))],
        w=normal(4, channels, 1),
        b=b,
    )


def test_nan_and_infinity_reach_only_the_windows_that_hold_them():
    x = normal(1, 3, 9, 9)
    x[0, 0, 1, 1], x[0, 2, 7, 6] = np.nan, np.inf
    check(node("Conv", "x, w", pads=[1] * 4), [{"x": x}], w=normal(5, 3, 3, 3))


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize(("op", "groups"), [("Conv", 1), ("Conv", 24), ("ConvTranspose", 2)])
def test_large_convolutions_are_split_over_threads(op, groups, threads):
    body = node(op, "x, w, b", group=groups, pads=[1] * 4, strides=[1, 2])
    runs = [{"x": normal(1, 24, 47, 45)}, {"x": normal(1, 24, 3, 3)}, {"x": normal(3, 24, 20, 33)}]
    check(body, runs, threads=threads, w=normal(24, 24 // groups, 3, 3), b=normal(24))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Conv", {"pads": [1] * 4}),
        ("Conv", {"pads": [4] * 4}),
        ("Conv", {"dilations": [2, 2], "group": 16}),
        ("ConvTranspose", {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}),
        ("ConvTranspose", {"strides": [2, 2], "output_padding": [1, 1]}),
    ],
)
def test_onednn_avoids_its_reference_code(op, attributes, tmp_path):
    w = normal(16, 16 // attributes.get("group", 1), 3, 3)
    model = model_for(node(op, "x, w", **attributes), [{"x": normal(1, 16, 12, 12), "w": w}])
    (kernel,) = [
        step["kernel"] for step in profile(model, tmp_path, "--backend=onednn") if step["op"] == op
    ]
    assert "onednn" in kernel
    assert "ref" not in kernel


@seeds(12)
def test_depthwise_takes_several_filters_for_each_channel_and_large_kernels(seed):
    draw = Draw(seed)
    rank, channels = draw.int(1, 3), draw.pick(3, 17)
    size = draw.pick(3, {1: 70, 2: 9, 3: 5}[rank])
    w = draw.array([channels * draw.int(1, 7), 1, *[size] * rank])
    body = node("Conv", "x, w", group=channels, pads=draw.ints(2 * rank, 0, size))
    runs = [{"x": draw.array([2, channels, *draw.ints(rank, size, size + 6)])} for _ in range(2)]
    check(body, runs, threads=draw.pick(*THREADS), w=w)


@seeds(40)
def test_conv_transpose_has_a_phase_for_each_position_within_a_stride(seed):
    draw = Draw(seed)
    rank, groups = draw.int(1, 3), draw.pick(1, 1, 1, 2, 19)
    strides = draw.ints(rank, 1, 9 // rank)
    # A kernel of whole strides lets the last axis's phases be merged, and a long one needs padding.
    kernel = [draw.pick(draw.int(1, 7), 2 * stride, 70 // rank**2) for stride in strides]
    inputs, filters = (1, 1) if groups == 19 else (draw.pick(1, 5), draw.pick(1, 3, 21))
    w, b = draw.array([groups * inputs, filters, *kernel]), draw.array([groups * filters])
    body = node(
        "ConvTranspose",
        "x, w, b",
        group=groups,
        strides=strides,
        dilations=[draw.pick(1, 1, 2, 3) for _ in strides],
        pads=[draw.int(0, size // 2) for size in 2 * kernel],
        output_padding=[draw.int(0, stride - 1) for stride in strides],
    )
    runs = [{"x": draw.array([2, groups * inputs, *draw.ints(rank, 2, 6)])} for _ in range(2)]
    check(body, runs, threads=draw.pick(*THREADS), w=w, b=b)
    check(body, [runs[0] | {"w": w}], b=b)
