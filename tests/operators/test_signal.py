import numpy as np
import pytest

from differential import (
    FLOATS,
    THREADS,
    Draw,
    assert_refuses,
    check,
    check_formula,
    model_for,
    node,
    seeds,
)
from support import assert_close_to_largest, load, normal


def as_complex(x):
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def as_parts(z):
    return np.stack([z.real, z.imag], axis=-1)


@seeds(40)
def test_dft_pads_or_cuts_any_axis(seed):
    draw = Draw(seed)
    rank, inverse, onesided = draw.int(1, 3), draw.flag(), draw.flag()
    axis, has_length = draw.int(0, rank - 1), draw.flag()
    parts = 1 + (inverse if onesided else draw.flag())
    runs = []
    for low in (1, 0, 1):
        shape = draw.ints(rank, low, 5)
        shape[axis] = draw.int(2, 45)
        runs.append({"x": draw.array([*shape, parts])})
        if has_length:
            runs[-1]["n"] = np.array(draw.int(1, 45))

    def judge(x, n=None, **_):
        z = as_complex(x)
        if onesided and inverse:
            return [np.fft.irfft(z, n, axis)[..., None]]
        transform = np.fft.rfft if onesided else np.fft.ifft if inverse else np.fft.fft
        return [as_parts(transform(z, n, axis))]

    inputs, named = "x, n" if has_length else 'x, ""', draw.pick(axis, axis - rank - 1)
    body = node("DFT", inputs, axis=named, inverse=inverse, onesided=onesided)
    check_formula(draw.pick(*FLOATS), body, runs, judge)
    body = node("DFT", f"{inputs}, axis", inverse=inverse, onesided=onesided)
    runs = [run | {"axis": np.array(named)} for run in runs]
    check_formula(np.float64, body, runs, judge, opset=20)


@pytest.mark.parametrize("threads", [1, 3])
def test_dft_is_precise_at_every_kind_of_length(threads):
    lengths = [*range(1, 40), 74, 400, 961, 1024, 1369, 2310, 4099, 10007]
    runs = [{"x": normal(9, length, 2)} for length in lengths]
    check_formula(
        np.float64,
        node("DFT"),
        runs,
        lambda x: [as_parts(np.fft.fft(as_complex(x)))],
        threads=threads,
    )


@seeds(25)
def test_stft_transforms_overlapping_frames(seed):
    draw = Draw(seed)
    parts = draw.pick([], [1], [2])
    onesided = 0 if parts == [2] else draw.flag()
    inputs = draw.pick("x, step, window, length", "x, step, window", 'x, step, "", length')
    runs = []
    for longest in (9, 40, 3000):
        length = draw.int(1, min(longest, 64))
        x = draw.array([draw.int(1, 3), draw.int(length, longest), *parts])
        feeds = {"x": x, "step": np.array(draw.int(1, 20)), "window": draw.array([length])}
        feeds["length"] = np.array(length)
        runs.append({name: feed for name, feed in feeds.items() if name in inputs})

    def judge(x, step, window=1, length=None):
        signal = as_complex(x) if parts else x
        frames = np.lib.stride_tricks.sliding_window_view(signal, int(length or len(window)), 1)
        return [as_parts((np.fft.rfft if onesided else np.fft.fft)(frames[:, ::step] * window))]

    body = node("STFT", inputs, onesided=onesided)
    check_formula(draw.pick(*FLOATS), body, runs, judge, threads=draw.pick(*THREADS))


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("op", ["BlackmanWindow", "HammingWindow", "HannWindow"])
def test_windows_follow_their_size(op, periodic):
    # ONNX Runtime leaves rounding errors at the ends of [0, 1, 0], which are no probabilities.
    runs = [{"x": np.array(size)} for size in (7, 0, 3, 400)]
    check(node(op, periodic=periodic), runs, close=assert_close_to_largest)


@pytest.mark.parametrize("op", ["BlackmanWindow", "HammingWindow", "HannWindow"])
def test_windows_stay_above_zero_and_reach_one(op):
    feeds = {"x": np.array(8)}
    window = load(model_for(node(op, output_datatype=11), [feeds])).run(feeds)["y"]
    assert window.min() >= 0
    assert window.max() == 1


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"),
    [
        (8, 16, 8192, 0, 4096),
        (80, 400, 16000, 0, 8000),
        (40, 511, 22050, 20, 7600),
        (5, 15, 16000, 1000, 7000),
        (5, 15, 16000, 3000, 7000),
    ],
)
def test_mel_weights_match_onnx_runtime(bands, length, rate, low, high):
    feeds = {"bands": np.array(bands), "length": np.array(length), "rate": np.array(rate)}
    feeds |= {"low": np.array(low, np.float32), "high": np.array(high, np.float32)}
    check(node("MelWeightMatrix", ", ".join(feeds)), [feeds])


def test_transforms_refuse_sizes_that_make_no_sense():
    x = {"x": normal(1, 8, 1)}
    assert_refuses("1 for real numbers or 2", node("DFT"), {"x": normal(1, 8, 3)})
    assert_refuses("last axis", node("DFT", axis=-1), x)
    assert_refuses("1 or more, but it is 0", node("DFT", "x, n"), x | {"n": np.array(0)})
    assert_refuses("frame_step to be 1 or more", node("STFT", "x, n"), x | {"n": np.array(0)})
    assert_refuses("frame of 9 into a signal of 8", node("STFT", 'x, n, "", n'), x, n=9)
