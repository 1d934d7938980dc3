import numpy as np
import pytest

import onnxrun
from differential import THREADS, Draw, check, model_for, node, seeds
from support import load, normal, reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Softsign", "HardSigmoid", "LeakyRelu", "ScaledTanh")


def random_case(draw, op):
    """The names of the inputs and outputs, the attributes, two runs and the weights."""
    hidden, features = draw.pick(1, 5, 16, 70), draw.int(1, 9)
    direction = draw.pick("forward", "reverse", "bidirectional")
    sides, width = 1 + (direction == "bidirectional"), GATES[op] * hidden
    attributes = {"hidden_size": hidden, "direction": direction, "clip": draw.pick(None, 0.7)}
    if draw.flag():
        names = [draw.pick(*ACTIVATIONS) for _ in range(sides * max(GATES[op] - 1, 1))]
        attributes["activations"] = names
        # ONNX Runtime's RNN takes one of each for every activation, so all are the same here.
        attributes["activation_alpha"] = attributes["activation_beta"] = [0.3] * len(names)
    if op != "RNN":
        attributes["linear_before_reset" if op == "GRU" else "input_forget"] = draw.flag()
    shapes = {"w": [width, features], "r": [width, hidden], "b": [2 * width], "p": [3 * hidden]}
    weights = {name: draw.array([sides, *shape]) / 8 for name, shape in shapes.items()}
    optional = ["b", "lengths", "h", *(["c", "p"] if op == "LSTM" else [])]
    inputs = ["x", "w", "r", *(draw.pick(name, name, '""') for name in optional)]
    runs = []
    for _ in range(2):
        time, batch = draw.int(1, 6), draw.int(1, 7)
        feeds = {"x": draw.array([time, batch, features])}
        feeds["lengths"] = np.int32(draw.ints(batch, 1, time))
        feeds["h"], feeds["c"] = draw.array([2, sides, batch, hidden])
        runs.append({name: feed for name, feed in feeds.items() if name in inputs})
    outputs = "y, last" + (", memory" if op == "LSTM" else "")
    return ", ".join(inputs), outputs, attributes, runs, weights


@seeds(25)
@pytest.mark.parametrize("op", GATES)
def test_matches_onnx_runtime_with_constant_and_with_fed_weights(op, seed):
    draw = Draw(seed)
    inputs, outputs, attributes, runs, weights = random_case(draw, op)
    body = node(op, inputs, outputs, **attributes)
    check(body, runs, outputs, threads=draw.pick(*THREADS), **weights)
    check(body, [run | weights for run in runs], outputs)


@seeds(6)
@pytest.mark.parametrize("op", GATES)
def test_batch_first_gives_the_same_values(op, seed):
    inputs, outputs, attributes, [run, _], weights = random_case(Draw(seed), op)

    def model(feeds, layout):
        body = node(op, inputs, outputs, layout=layout, **attributes)
        return model_for(body, [feeds], outputs, **weights)

    swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in run.items()}
    actual = load(model(swapped, 1)).run(swapped)
    for name, expected in reference(model(run, 0), run).items():
        np.testing.assert_allclose(actual[name], np.moveaxis(expected, -2, 0), atol=1e-4)


def test_refuses_a_length_beyond_the_sequence():
    feeds = {"x": normal(3, 1, 2), "n": np.int32([4])}
    body = node("RNN", 'x, w, w, "", n', hidden_size=2)
    with pytest.raises(onnxrun.Error, match="length 4 for a sequence of 3"):
        load(model_for(body, [feeds], w=normal(1, 2, 2))).run(feeds)
