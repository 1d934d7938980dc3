import math

import numpy as np
import pytest

import onnxrun
from differential import (
    assert_equal,
    check,
    model_for,
    node,
)
from support import build, load, normal

COUNT = 40_000
HALVES = np.full((2, 5000), 0.5, np.float32)
DRAWS = [
    "RandomNormal<shape = [2, 5000]{}>()",
    "RandomUniform<shape = [2, 5000]{}>()",
    "RandomNormalLike<scale = 2.0{}>(x)",
    "RandomUniformLike<low = -1.0{}>(x)",
    "Bernoulli<dtype = 6{}>(x)",
    "Multinomial<sample_size = 5000{}>(x)",
]
SEEDED = [draw.format(", seed = 3.0") for draw in DRAWS] + ["Dropout<seed = 3>(x, ratio, yes)"]
UNSEEDED = [draw.format("") for draw in DRAWS] + ["Dropout(x, ratio, yes)"]


def constant_model(body):
    return build(f"g () => (y) {{ {body} }}", 22, x=HALVES, ratio=np.float32(0.5), yes=True, two=2)


def draw(call, **weights):
    return load(build(f"g () => (y) {{ y = {call} }}", 22, **weights)).run({})["y"]


def assert_follows(samples, cumulative):
    """Kolmogorov's test, at a level of 0.1%."""
    expected = np.array([cumulative(x) for x in np.sort(samples).tolist()])
    assert np.abs(expected - np.arange(COUNT) / COUNT).max() < 1.95 / math.sqrt(COUNT)


def assert_frequency(hits, chance):
    assert abs(hits.mean() - chance) <= 4 * math.sqrt(chance * (1 - chance) / hits.size)


def test_normal_and_uniform_numbers_have_their_distributions():
    y = draw(f"RandomNormal<shape = [{COUNT}], mean = 2.0, scale = 3.0, seed = 1.0>()")
    assert_follows(y, lambda x: (1 + math.erf((x - 2) / 3 / math.sqrt(2))) / 2)
    assert_frequency((y[1:] > 2) == (y[:-1] > 2), 0.5)
    y = draw(f"RandomUniform<shape = [{COUNT}], low = -1.0, high = 3.0, dtype = 11, seed = 1.0>()")
    assert y.dtype == np.float64
    assert_follows(y, lambda x: (x + 1) / 4)


@pytest.mark.parametrize("high", [1.0, 0.3])
@pytest.mark.parametrize("dtype", [10, 16])
def test_rounding_never_reaches_the_upper_end(dtype, high):
    y = draw(f"RandomUniform<shape = [{COUNT}], high = {high}, dtype = {dtype}, seed = 1.0>()")
    assert 0.99 * high < y.astype(np.float64).max() < high


def test_classes_come_as_often_as_their_chances_say():
    chances = np.float32([0, 0.1, 0.9, 1])
    y = draw("Bernoulli<seed = 1.0>(x)", x=np.tile(chances, (COUNT, 1)))
    for column, chance in zip(y.T, chances, strict=True):
        assert_frequency(column, chance)
    logits = np.float32([[-np.inf, 100, 100 + math.log(3), -np.inf], [0, 0, 0, 0]])
    y = draw(f"Multinomial<sample_size = {COUNT}, seed = 1.0>(x)", x=logits)
    for index, chance in enumerate([0, 0.25, 0.75, 0]):
        assert_frequency(y[0] == index, chance)
        assert_frequency(y[1] == index, 0.25)


@pytest.mark.parametrize("call", SEEDED)
def test_a_seed_gives_the_same_runs_whatever_the_options(call):
    model = constant_model(f"y = {call}")
    sessions = [load(model, threads=1), load(model, threads=3), load(model, optimize=False)]
    runs = [[session.run({})["y"] for _ in range(2)] for session in sessions]
    assert not np.array_equal(*runs[0])
    for other in runs[1:]:
        assert_equal(np.stack(other), np.stack(runs[0]))
    reseeded = load(constant_model(f"y = {call}".replace("seed = 3", "seed = 4")))
    assert not np.array_equal(reseeded.run({})["y"], runs[0][0])


@pytest.mark.parametrize("call", UNSEEDED)
def test_each_session_run_node_and_iteration_draws_anew(call):
    model = constant_model(f"""y = Loop<body = b (i, go) => (go, both) {{
        first = {call} second = {call} both = Concat<axis = 0>(first, second) }}>(two)""")
    session = load(model)
    runs = [each.run({})["y"] for each in (session, session, load(model))]
    assert len({row.tobytes() for row in np.reshape(runs, (12, -1))}) == 12


def test_a_random_number_may_decide_a_size():
    body = """r = RandomUniform<shape = [1], high = 50.0, seed = 1.0>()
        n = Cast<to = 7>(r) y = ConstantOfShape(n)"""
    session = load(constant_model(body))
    assert len({session.run({})["y"].size for _ in range(10)}) > 5


def test_only_floats_are_drawn_but_in_the_shape_of_anything():
    y = draw("RandomUniformLike<dtype = 1>(x)", x=np.array([["a", "b"]], object))
    assert (y.dtype, y.shape) == (np.float32, (1, 2))
    with pytest.raises(onnxrun.Error, match="only floating-point numbers, and not int64"):
        draw("RandomNormalLike(x)", x=[1, 2])


def test_dropout_drops_only_in_training():
    x = normal(200, 200)
    feeds = {"x": x, "ratio": np.array(0.75, np.float32), "training": np.array(True)}
    body = "t = Transpose(x) y, mask = Dropout<seed = 1>(t, ratio, training)"
    session = load(model_for(body, [feeds], "y, mask"))
    with pytest.raises(onnxrun.Error, match="needs a ratio from 0 to below 1"):
        session.run(feeds | {"ratio": np.float32(1)})
    y, mask = session.run(feeds).values()
    assert_frequency(mask, 0.25)
    assert_equal(y, x.T * mask * 4)
    y, mask = session.run(feeds | {"training": False}).values()
    assert_equal(y, x.T)
    assert mask.all()


def test_dropout_keeps_everything_outside_training():
    feeds = {"x": normal(3, 4), "ratio": np.array(0.5, np.float32), "training": np.array(False)}
    check(node("Dropout", "x, ratio, training", "y, mask"), [feeds], "y, mask")
