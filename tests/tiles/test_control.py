"""What a tiled run refuses, how it is watched and stopped, and how much memory it takes."""

import signal
import threading

import numpy as np
import pytest

import onnxrun
from support import assert_same, build, load, normal
from tiles.cases import UNET, convolution, tiled

X = normal(1, 1, 20, 20, 20)
FIXED = build("g (float[1, 1, 8, 6] x) => (y) { y = Relu(x) }")


def test_a_tile_that_the_model_does_not_accept_gets_the_rule_and_sizes_that_work():
    with pytest.raises(onnxrun.Error, match="does not accept the tile 8x10x8") as caught:
        tiled(UNET, X, (8, 10, 8))
    caught.match("h must be a multiple of 4, but it is 10; the nearest .* 8 and 12")


def test_a_model_of_one_size_names_its_tile():
    x = normal(1, 1, 20, 20)
    with pytest.raises(onnxrun.Error, match="the tile 8x6 would fit"):
        tiled(FIXED, x, (8, 8))
    assert_same(tiled(FIXED, x, "auto")["y"], tiled(FIXED, x, (8, 6))["y"])


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("GlobalAveragePool(x)", "does not grow in proportion"),
        ("MaxPool<kernel_shape = [5]>(x)", "does not grow in proportion"),
        ("ReduceMax<keepdims = 0>(x)", "lacks the tiled axes"),
        ("NonZero(x)", "depends on data"),
        ("ArgMax<axis = 1>(x)", "only floats"),
    ],
)
def test_an_output_that_cannot_be_tiled_is_refused_by_name(node, reason):
    model = build(f"g (float[1, 2, t] x) => (y, odd) {{ y = Relu(x)  odd = {node} }}")
    with pytest.raises(onnxrun.Error, match=f"output 'odd' cannot be tiled: .*{reason}"):
        tiled(model, normal(1, 2, 30), 8)
    assert list(tiled(model, normal(1, 2, 30), 8, outputs=["y"])) == ["y"]


@pytest.mark.parametrize(
    ("graph", "shape", "tile", "message"),
    [
        (
            "(float[1, 4, 8] x) => (y) { y = Transpose<perm = [0, 2, 1]>(x) }",
            (1, 4, 32),
            8,
            "axis 1 follows",
        ),
        (
            "(float[1, 4, 8] x) => (y) <int64[3] to = {1, 8, 4}> { y = Reshape(x, to) }",
            (1, 4, 32),
            8,
            "not the tile at some scale",
        ),
        (
            "(float[1, 4, 8, 8] x) => (y) <int64[4] to = {1, 8, 8, 4}> { y = Reshape(x, to) }",
            (1, 4, 32, 32),
            (8, 8),
            "not the tile at some scale",
        ),
        (
            "(float[1, 2, t] x) => (y) { y = MaxPool<kernel_shape = [320], strides = [320]>(x) }",
            (1, 2, 96000),
            3300,
            "the tile 3520 would fit",
        ),
        ("(float[1, 1, t] x) => (y) { y = Sigmoid(x) }", (1, 1, 32), 8, "no classes"),
        (
            "(float[n, h, w, 2] x) => (y) { y = Relu(x) }",
            (1, 9, 9, 2),
            (4, 4),
            "end the tile with -1",
        ),
        ("(float[n, h, w, 2] x) => (y) { y = Relu(x) }", (1, 9, 9, 2), (4, 2), "no classes"),
    ],
)
def test_what_would_be_blended_wrongly_is_refused(graph, shape, tile, message):
    with pytest.raises(onnxrun.Error, match=message):
        tiled(build(f"g {graph}"), normal(*shape), tile, argmax=True)


def test_auto_keeps_to_tiles_that_the_output_follows():
    rounding = build(
        """g (float[1, 1, h, w] x) => (y) {
            half = MaxPool<kernel_shape = [1, 1], strides = [2, 2]>(x)
            coarse = MaxPool<kernel_shape = [1, 1], strides = [4, 4]>(half)
            fine = ConvTranspose<strides = [4, 4]>(coarse, four)
            both = Concat<axis = 1>(half, fine)
            y = ConvTranspose<strides = [2, 2]>(both, two) }""",
        four=normal(1, 1, 4, 4),
        two=normal(2, 1, 2, 2),
    )
    session, x = load(rounding, memory_limit=200_000), normal(1, 1, 1001, 6)
    assert session.run_tiled({"x": x}, "auto")["y"].shape == x.shape


def test_auto_takes_no_empty_tile():
    model = build("g (float[t] other, float[1, 1, t] x) => (y) { y = Relu(x) }")
    session = load(model, memory_limit=10_000)
    with pytest.raises(onnxrun.Error, match="no tile was found"):
        session.run_tiled({"other": normal(0), "x": normal(1, 1, 9)}, "auto")


def test_auto_blames_the_output_that_no_tile_suits():
    model = build("g (float[1, 1, t] x) => (y) { z = Relu(x)  y = MaxPool<kernel_shape = [5]>(z) }")
    with pytest.raises(onnxrun.Error, match="output 'y' cannot be tiled"):
        load(model, memory_limit=10_000).run_tiled({"x": normal(1, 1, 9000)}, "auto")


@pytest.mark.parametrize(
    ("tile", "options", "message"),
    [
        ((8, 0, 8), {}, "must be positive"),
        ((8, 8.5, 8), {}, "whole numbers"),
        ("8x8x8", {}, "whole numbers"),
        ((8,) * 6, {}, "with 6 axes to tile"),
        ("auto", {}, "needs a memory limit"),
        ((8, 8, 8), {"overlap": 1}, "overlap must be"),
        ((8, 8, 8), {"overlap": np.nan}, "overlap must be"),
        ((8, 8, 8), {"blend": "linear"}, "blend must be"),
        ((8, 8, 8), {"progress": True}, "must be a function"),
        ((8, 8, 8), {"outputs": ["z"]}, "'z'"),
        ((8, 8, 8), {"out": {"z": np.empty_like(X)}}, "'z'"),
        ((8, 8, 8), {"out": {"y": np.empty_like(X)}, "argmax": True}, "uint8"),
    ],
)
def test_bad_arguments(tile, options, message):
    with pytest.raises(onnxrun.Error, match=message):
        tiled(UNET, X, tile, **options)


def test_progress_comes_after_each_tile():
    calls = []
    tiled(UNET, X, (8, 12, 20), progress=lambda *counts: calls.append(counts))
    assert calls == [(done, 6) for done in range(1, 7)]


def test_what_progress_raises_ends_the_run():
    with pytest.raises(ZeroDivisionError):
        tiled(UNET, X, (8, 8, 8), progress=lambda done, _: 1 / (done - 2))


def run_endlessly(**options):
    """On a hundred million tiles."""
    x = np.broadcast_to(np.int8(1), (1, 1, 470, 470, 470))
    tiled(UNET, x, (4, 4, 4), overlap=0.9, argmax=True, **options)


def test_cancelling():
    flag = threading.Event()
    with pytest.raises(onnxrun.Error, match="cancelled"):
        run_endlessly(cancel=flag, progress=lambda *_: flag.set())


def test_a_deadline_is_for_all_the_tiles():
    with pytest.raises(onnxrun.Error, match="deadline"):
        run_endlessly(timeout=0.05)


def test_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run_endlessly()
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("shape", [(40, 40, 40), (40, 40, 1200), (1200, 40, 40)])
def test_memory_does_not_grow_with_the_longest_axis(shape):
    session = load(convolution(3, classes=25), memory_limit=4_000_000)
    x, labels = normal(1, 1, *shape), np.empty((1, 1, *shape), np.uint8)
    session.run_tiled({"x": x}, (16, 16, 16), argmax=True, out={"y": labels})
    assert labels.max() == 24
    with pytest.raises(onnxrun.Error, match="tiles of 16x16x16 need at least"):
        session.run_tiled({"x": x}, (16, 16, 16))


def test_auto_takes_larger_tiles_when_it_has_more_memory():
    def count_of_tiles(limit):
        totals = []
        load(UNET, memory_limit=limit).run_tiled(
            {"x": x}, "auto", argmax=True, progress=lambda _, total: totals.append(total)
        )
        return totals[0]

    x = normal(1, 1, 50, 50, 50)
    assert count_of_tiles(1_000_000) > count_of_tiles(4_000_000) > count_of_tiles(10**9) == 1
    with pytest.raises(onnxrun.Error, match="the memory limit is 1000"):
        count_of_tiles(1000)
