import numpy as np
import pytest
from onnx.helper import make_node

import onnxrun
from onnxrun import backend
from support import assert_same, build, normal

A, B = normal(2), normal(2, seed=1)
MODEL = build('g (float[2] a, float[2] b) => ("a-b", y) { "a-b" = Sub(a, b) y = Neg(a) }')


@pytest.mark.parametrize("inputs", [[A, B], (A, B), {"b": B, "a": A}])
def test_inputs_and_outputs_go_by_position_or_by_name(inputs):
    for outputs in (
        backend.prepare(MODEL, threads=1).run(inputs),
        backend.run_model(MODEL, inputs),
    ):
        assert_same(list(outputs), [A - B, -A])
        assert_same([outputs["a-b"], outputs["y"]], [A - B, -A])
    assert_same(backend.run_node(MODEL.graph.node[0], inputs)[0], A - B)


@pytest.mark.parametrize(
    ("inputs", "complaint"), [([A], "nothing was given"), (A, "nothing was"), ([A] * 3, "3 values")]
)
def test_the_number_of_inputs_must_fit(inputs, complaint):
    with pytest.raises(onnxrun.Error, match=complaint):
        backend.run_model(MODEL, inputs)
    with pytest.raises(onnxrun.Error, match=complaint):
        backend.run_node(MODEL.graph.node[0], inputs)


def test_a_node_may_repeat_or_omit_inputs_and_take_sequences():
    assert_same(backend.run_node(make_node("Add", ["a", "a"], ["y"]), [A, A])[0], 2 * A)
    clip = make_node("Clip", ["a", "", "high"], ["y"], domain="ai.onnx")
    assert_same(backend.run_node(clip, [A, np.float32(0)])[0], np.minimum(A, 0))
    erase = make_node("SequenceErase", ["s"], ["y"])
    assert_same(backend.run_node(erase, [[A, normal(3)]])[0], [A])


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_a_node_runs_at_the_newest_opset_unless_told_otherwise(domain):
    node = make_node("Hardmax", ["x"], ["y"], domain=domain)
    x = normal(1, 3, 2)
    assert backend.run_node(node, x)[0].sum() == 3
    assert backend.run_node(node, x, opset_version=11)[0].sum() == 1


def test_only_the_cpu_is_a_device():
    assert backend.supports_device("CPU:0")
    assert not backend.is_compatible(MODEL, "CUDA")
    with pytest.raises(onnxrun.Error, match="runs on the CPU"):
        backend.prepare(MODEL, "CUDA")
