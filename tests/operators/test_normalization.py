import numpy as np
import pytest

from differential import THREADS, Draw, check, check_type, node, seeds
from support import normal

BATCH_NORM = "x, scale, shift, mean, variance"


def per_channel(draw, channels, names=BATCH_NORM):
    weights = {name: draw.array([channels]) for name in names.split(", ")[1:]}
    return {name: abs(w) + 0.1 if name == "variance" else w for name, w in weights.items()}


def images(draw, channels, spatial_rank, least=1):
    sizes = [[n, channels, *draw.ints(spatial_rank, least, 9)] for n in (1, 3, 2)]
    return [{"x": draw.array(shape)} for shape in sizes]


@seeds(20)
def test_batch_normalization_takes_any_rank(seed):
    draw = Draw(seed)
    channels = draw.pick(1, 3, 8, 21)
    body = node("BatchNormalization", BATCH_NORM, epsilon=draw.pick(None, 0.1))
    check(body, images(draw, channels, draw.int(0, 4)), **per_channel(draw, channels))


@seeds(8)
def test_batch_normalization_in_training_uses_the_batch_and_updates_its_statistics(seed):
    draw = Draw(seed)
    channels = draw.pick(1, 3, 21)
    outputs = "y, new_mean, new_variance"
    body = node("BatchNormalization", BATCH_NORM, outputs, training_mode=1, momentum=0.7)
    runs = images(draw, channels, draw.int(1, 3), least=3)
    check(body, runs, outputs, **per_channel(draw, channels))


@seeds(20)
def test_instance_normalization_takes_any_rank(seed):
    draw = Draw(seed)
    channels = draw.pick(1, 3, 8, 21)
    body = node("InstanceNormalization", "x, scale, shift", epsilon=draw.pick(None, 0.1))
    runs = images(draw, channels, draw.int(1, 3), least=3)
    check(body, runs, **per_channel(draw, channels, "x, scale, shift"))


@seeds(25)
def test_layer_normalization_covers_the_axes_from_any_on(seed):
    draw = Draw(seed)
    lead, row = draw.int(0, 2), [*draw.ints(draw.int(0, 1), 1, 3), draw.pick(5, 8, 37)]
    weights = {name: draw.array(row) for name in ["scale", "shift"][: draw.int(1, 2)]}
    outputs = draw.pick("y", "y, mean", "y, mean, factor")
    axis = draw.pick(lead, -len(row))
    body = node("LayerNormalization", ", ".join(["x", *weights]), outputs, axis=axis)
    # A mean near 0 would be mostly rounding error.
    runs = [{"x": draw.array(draw.ints(lead, 1, 4) + row) + 3} for _ in range(3)]
    check(body, runs, outputs, **weights)


@seeds(10)
def test_layer_normalization_broadcasts_its_scale_and_shift(seed):
    def judge(x, scale, shift):
        centred = x - x.mean((1, 2), keepdims=True)
        return [centred / np.sqrt(x.var((1, 2), keepdims=True) + np.float32(1e-5)) * scale + shift]

    draw = Draw(seed)
    shape = [2, 3, 11]
    feeds = {name: draw.array(draw.stretchable(shape)) for name in ("scale", "shift")}
    body = node("LayerNormalization", "x, scale, shift", axis=1)
    check(body, [{"x": draw.array(shape), **feeds}], judge=judge)


@pytest.mark.parametrize("op", ["InstanceNormalization", "LayerNormalization"])
def test_a_large_mean_does_not_swamp_the_variance(op):
    def judge(x):
        x = x.astype(np.float64)
        y = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
        return [y.astype(np.float32)]

    count = 3 if op == "InstanceNormalization" else 3000
    weights = {"scale": np.ones(count, np.float32), "shift": np.zeros(count, np.float32)}
    check(node(op, "x, scale, shift"), [{"x": normal(2, 3, 3000) + 500}], judge=judge, **weights)


OPERATORS = [
    ("BatchNormalization", BATCH_NORM),
    ("InstanceNormalization", "x, scale, shift"),
    ("LayerNormalization", "x, scale, shift"),
    ("LogSoftmax", "x"),
    ("Softmax", "x"),
]


@pytest.mark.parametrize(("op", "inputs"), OPERATORS)
def test_float16_is_normalised_in_float32(op, inputs):
    check_type(np.float16, node(op, inputs), [{"x": normal(2, 9, 9)}], **per_channel(Draw(0), 9))


@pytest.mark.parametrize(("op", "inputs"), OPERATORS)
def test_an_empty_batch_gives_an_empty_result(op, inputs):
    runs = [{"x": normal(0, 9, 9)}]
    check(node(op, inputs), runs, judge=lambda x: [x], **per_channel(Draw(0), 9))


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize(("op", "inputs"), OPERATORS)
def test_large_tensors_are_split_over_threads(op, inputs, threads):
    weights = per_channel(Draw(0), 21)
    check(node(op, inputs), [{"x": normal(2, 21, 67, 21)}], threads=threads, **weights)
    behind_conv = node("Conv", "image, w", "x") + node(op, inputs)
    runs = [{"image": normal(2, 2, 67, 21)}]
    check(behind_conv, runs, threads=threads, w=normal(21, 2, 1, 1), **weights)
