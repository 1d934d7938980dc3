import numpy as np
import pytest

import onnxrun
from differential import THREADS, Draw, check, check_formula, model_for, node, seeds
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


def unrolled(op, linear_before_reset, x, w, r, b, h):
    """One direction, with the usual activations."""

    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    (input_bias, state_bias), memory, states = np.split(b, 2), 0, []
    for step in x:
        given = np.split(step @ w.T + input_bias, GATES[op], axis=1)
        kept = np.split(h @ r.T + state_bias, GATES[op], axis=1)
        sums = np.add(given, kept)
        if op == "RNN":
            h = np.tanh(sums[0])
        elif op == "LSTM":
            memory = sigmoid(sums[2]) * memory + sigmoid(sums[0]) * np.tanh(sums[3])
            h = sigmoid(sums[1]) * np.tanh(memory)
        else:
            update, reset = sigmoid(sums[:2])
            early = (reset * h) @ np.split(r, 3)[2].T + np.split(state_bias, 3)[2]
            candidate = np.tanh(given[2] + (reset * kept[2] if linear_before_reset else early))
            h = (1 - update) * candidate + update * h
        states.append(h)
    return np.stack(states)


@seeds(6)
@pytest.mark.parametrize("op", GATES)
def test_float64_is_precise(op, seed):
    draw = Draw(seed)
    hidden, linear = draw.pick(1, 5, 70), draw.flag() if op == "GRU" else None
    width = GATES[op] * hidden
    runs = []
    for _ in range(2):
        time, batch, features = draw.ints(3, 1, 6)
        shapes = {
            "x": [time, batch, features],
            "w": [2, width, features],
            "r": [2, width, hidden],
            "b": [2, 2 * width],
            "h": [2, batch, hidden],
        }
        runs.append({name: draw.array(shape, np.float64) / 4 for name, shape in shapes.items()})

    def judge(x, w, r, b, h):
        forward = unrolled(op, linear, x, w[0], r[0], b[0], h[0])
        backward = unrolled(op, linear, x[::-1], w[1], r[1], b[1], h[1])
        return [np.stack([forward, backward[::-1]], 1), np.stack([forward[-1], backward[-1]])]

    body = node(
        op,
        'x, w, r, b, "", h',
        "y, last",
        hidden_size=hidden,
        direction="bidirectional",
        linear_before_reset=linear,
    )
    check_formula(np.float64, body, runs, judge, "y, last", threads=draw.pick(*THREADS))
