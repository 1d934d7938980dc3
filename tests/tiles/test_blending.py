"""Tiled runs against a plain loop that holds all the scores."""

import functools
import itertools

import numpy as np
import pytest

from differential import Draw, seeds
from support import assert_close_to_largest, assert_same, build, load, normal
from tiles.cases import CASES, UNET, convolution, tiled


def weights_of(tile, blend):
    if blend == "constant":
        return np.ones(tile)
    bells = [np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) * 8 / size) ** 2) for size in tile]
    return np.maximum(functools.reduce(np.multiply.outer, bells), 1e-3)


def resized(weights, shape):
    picks = [
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(weights.shape, shape, strict=True)
    ]
    return weights[np.ix_(*picks)]


def box(starts, sizes):
    return (..., *map(slice, starts, np.add(starts, sizes)))


def plain_loop(run, x, tile, overlap=0.25, blend="gaussian"):
    scan = np.array(x.shape[-len(tile) :])
    tile = np.where(np.less(tile, 0), scan, tile)
    span = np.maximum(scan, tile)
    padded = np.zeros((*x.shape[: -len(tile)], *span), np.float32)
    padded[box((span - scan) // 2, scan)] = x
    steps = np.maximum(np.int64(tile * (1 - overlap)), 1)
    starts = [[*range(0, last, step), last] for last, step in zip(span - tile, steps, strict=True)]
    sums, totals, scales = {}, {}, {}
    for start in itertools.product(*starts):
        weights = weights_of(tile, blend)
        for name, scores in run(padded[box(start, tile)]).items():
            size = scores.shape[-len(tile) :]
            scale = scales[name] = size / tile
            weights = resized(weights, size)
            shape = (*scores.shape[: -len(tile)], *np.int64(span * scale))
            place = box(np.int64(start * scale), size)
            sums.setdefault(name, np.zeros(shape))[place] += scores * weights
            totals.setdefault(name, np.zeros(shape))[place] += weights
    return {
        name: np.float32(sums[name] / totals[name])[
            box(np.int64((span - scan) // 2 * scale), np.int64(scan * scale))
        ]
        for name, scale in scales.items()
    }


def assert_blends(model, x, tile, **options):
    session = load(model)
    expected = plain_loop(lambda piece: session.run({"x": piece}), x, tile, **options)
    actual = session.run_tiled({"x": x}, tile, **options)
    labels = session.run_tiled({"x": x}, tile, argmax=True, **options)
    assert list(actual) == list(labels) == list(expected)
    for name, scores in expected.items():
        assert_close_to_largest(actual[name], scores)
        assert labels[name].dtype == np.uint8
        chosen = np.take_along_axis(scores, labels[name], axis=1)
        assert_close_to_largest(chosen, scores.max(axis=1, keepdims=True))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("overlap", "blend"), [(0.25, "gaussian"), (0.5, "constant")])
def test_cases(case, overlap, blend):
    model, shape, tile = CASES[case]
    assert_blends(model, normal(*shape), tile, overlap=overlap, blend=blend)


@seeds(30)
def test_random_sizes(seed):
    draw = Draw(seed)
    rank = draw.int(1, 3)
    x = normal(draw.int(1, 2), 1, *draw.ints(rank, 1, 14))
    model = convolution(rank, classes=draw.pick(2, 3, 7))
    assert_blends(model, x, draw.ints(rank, 3, 8), overlap=draw.pick(0, 0.1, 0.5, 0.8))


def test_a_tile_of_many_cells():
    assert_blends(convolution(2, classes=100), normal(1, 1, 50, 1500), (40, 900))


def test_axes_before_the_tiled_ones_stay_whole():
    assert_blends(convolution(3), normal(2, 1, 3, 20, 20), (8, 8))


@pytest.mark.parametrize(
    "stored",
    [
        np.asarray,
        np.asfortranarray,
        np.float64,
        lambda x: x.astype(">i2"),
        lambda x: x[..., ::-1].copy()[..., ::-1],
        lambda x: np.repeat(x, 2, axis=3)[:, :, :, ::2],
        np.ndarray.tolist,
    ],
)
def test_any_type_and_order_of_input(stored):
    x = np.int16(300 * normal(1, 1, 9, 14, 20))
    assert_same(tiled(UNET, stored(x), (8, 8, 8))["y"], tiled(UNET, np.float32(x), (8, 8, 8))["y"])


def test_channels_last():
    x = normal(1, 20, 20, 2)
    model = build("g (float[n, h, w, 2] x) => (y) { y = Concat<axis = 3>(x, x) }")
    assert_close_to_largest(tiled(model, x, (8, 8, -1))["y"], np.tile(x, 2))


def test_a_frozen_export_takes_its_scale_from_its_sizes():
    model = build(
        'g (float[1, 2, 8, 8] x) => (y) { y = Resize(x, "", "", sizes) }', sizes=[1, 2, 16, 16]
    )
    assert_blends(model, normal(1, 2, 20, 30), (8, 8))


def test_several_inputs():
    session = load(
        build("""g (float[1, 1, t] x, float[1, 2, t] mask, float[2, 1] gain, int64 shift) => (y) {
            masked = Mul(x, mask)  louder = Mul(masked, gain)
            offset = Cast<to = 1>(shift)  y = Add(louder, offset) }""")
    )
    feeds = {"x": normal(1, 1, 99), "mask": normal(1, 2, 99) > 0, "gain": normal(2, 1), "shift": 3}
    expected = feeds["x"] * feeds["mask"] * feeds["gain"] + 3
    assert_close_to_largest(session.run_tiled(feeds, 16)["y"], expected)


def test_a_fixed_input_that_is_larger_than_the_scan_is_not_tiled():
    session = load(
        build("""g (float[1, 1, t] x, float[1, 256] voice) => (y) {
            level = ReduceMax(voice)  y = Mul(x, level) }""")
    )
    x, voice = normal(1, 1, 40), normal(1, 256)
    assert_close_to_largest(session.run_tiled({"x": x, "voice": voice}, 16)["y"], x * voice.max())


@pytest.mark.parametrize("dtype", ["float16", "double"])
def test_results_keep_their_type(dtype):
    x = np.round(8 * normal(1, 2, 30))
    y = tiled(build(f"g ({dtype}[1, 2, t] x) => (y) {{ y = Neg(x) }}"), x, 8)["y"]
    assert_close_to_largest(y, -x.astype(dtype))


@pytest.mark.parametrize(("classes", "dtype"), [(256, np.uint8), (257, np.int64)])
def test_labels_are_those_of_numpy(classes, dtype):
    x = normal(1, classes, 30)
    x[0, -1, 0], x[0, [3, 5], 1], x[0, [7, 9], 2] = 9, 9, np.nan
    labels = tiled(build("g (float[1, c, t] x) => (y) { y = Identity(x) }"), x, 8, argmax=True)
    assert_same(labels["y"], x.argmax(axis=1, keepdims=True).astype(dtype))


def test_memory_maps(tmp_path):
    x = np.int16(300 * normal(1, 1, 9, 14, 20))
    np.save(tmp_path / "x.npy", x)
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.uint8, x.shape)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert tiled(UNET, mapped, (8, 8, 8), argmax=True, out={"y": out})["y"] is out
    assert_same(np.load(tmp_path / "y.npy"), tiled(UNET, x, (8, 8, 8), argmax=True)["y"])


def test_an_empty_scan_gives_an_empty_result():
    assert tiled(convolution(2), normal(1, 1, 0, 20), (8, 8))["y"].shape == (1, 3, 0, 20)
