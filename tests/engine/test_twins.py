"""Like nodes share a routine, but only where nothing about them differs."""

import numpy as np
import pytest

import onnxrun
from support import assert_matches_reference, assert_same, build, load, normal

WEIGHTS = {
    "one": np.int64([1]),
    "two": np.int64([2]),
    "low": np.float32(-0.5),
    "high": np.float32(0.5),
    "gain": normal(5),
    "filters": normal(16, 16, 3, 3),
}
PAIRS = {
    "nothing": "y = Softmax(a) z = Softmax(b)",
    "attribute": "y = Softmax<axis = 1>(a) z = Softmax<axis = 2>(b)",
    "stated attribute": "y = Softmax(a) z = Softmax<axis = 2>(b)",
    "values": "y = ReduceMax(a, one) z = ReduceMax(b, two)",
    "omitted input": 'y = Clip(a, "", high) z = Clip(b, low, high)',
    "bounds": "y = Clip(a, low) z = Clip(b, high)",
    "omitted output": """c, "", s = LayerNormalization(a, gain) y = Add(c, s)
        d, mean, t = LayerNormalization(b, gain) z = Sum(d, mean, t)""",
    "layout": "c = Conv<pads = [1, 1, 1, 1]>(b, filters) y = Softmax(a) z = Softmax(c)",
    "type": "d = Cast<to = 11>(b) y = Softmax(a) e = Softmax(d) z = Cast<to = 1>(e)",
}


@pytest.mark.parametrize("body", PAIRS.values(), ids=PAIRS)
def test_nodes_that_differ_in(body):
    inputs = "float[1, 16, m, 5] a, float[1, 16, n, 5] b"
    model = build(f"g ({inputs}) => (y, z) {{ {body} }}", 18, **WEIGHTS)
    # Either node's sizes change alone, to the other's and away from them.
    sizes = [(4, 4), (6, 4), (6, 6), (6, 3), (3, 3), (4, 4)]
    runs = [{"a": normal(1, 16, m, 5), "b": normal(1, 16, n, 5, seed=1)} for m, n in sizes]
    assert_matches_reference(model, *runs)


def test_nodes_that_differ_in_the_sign_of_a_zero():
    graph = """g (float[n] a, float[n] b) => (y, z) {
        y = LeakyRelu<alpha = 0.0>(a)
        z = LeakyRelu<alpha = -0.0>(b)
    }"""
    x = np.float32([-1, -2])
    outputs = load(build(graph)).run({"a": x, "b": x})
    assert np.signbit(outputs["y"]).all()
    assert not np.signbit(outputs["z"]).any()


def test_a_fault_names_the_twin_that_met_it():
    graph = """g (float[n] x, int64[k] i, int64[k] j) => (y, z) {
        [first] y = Gather(x, i)
        [second] z = Gather(x, j)
    }"""
    session = load(build(graph))
    x, good = normal(3), np.int64([2, 0])
    with pytest.raises(onnxrun.Error) as caught:
        session.run({"x": x, "i": good, "j": np.int64([0, 3])})
    assert caught.value.node == "second"
    outputs = session.run({"x": x, "i": good, "j": good[::-1]})
    assert_same(list(outputs.values()), [x[good], x[good[::-1]]])
