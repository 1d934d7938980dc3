"""Malformed models that the fuzzers have found."""

import pytest

import onnxrun
from support import build, load


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("node", ["If(c)", "Loop(k, c)", "Scan<num_scan_inputs = 1>(x)"])
def test_control_flow_without_its_graphs_fails_when_it_is_reached(node, optimize):
    model = build(
        f"""g (bool c, int64 k, float[2] x) => (y) {{
            y = If(c) <then_branch = t () => (r) {{ r = {node} }}, else_branch = e () => (x) {{}}>
        }}"""
    )
    session = load(model, optimize=optimize)
    assert session.run({"c": 0, "k": 1, "x": [1, 2]})["y"].tolist() == [1, 2]
    with pytest.raises(onnxrun.Error, match=r"then_branch|body"):
        session.run({"c": 1, "k": 1, "x": [1, 2]})


@pytest.mark.parametrize("node", ['Identity("")', "Add(x)", "Reshape()", "Neg(x, x)"])
def test_a_wrong_number_of_inputs_is_refused_in_any_branch(node):
    model = build(
        f"""g (bool c, float[2] x) => (y) {{
            y = If(c) <then_branch = t () => (r) {{ r = {node} }}, else_branch = e () => (x) {{}}>
        }}"""
    )
    with pytest.raises(onnxrun.Error, match=r"lacks its input|takes at most") as caught:
        load(model)
    assert caught.value.kind == "model"


@pytest.mark.parametrize("node", ["Conv<{}>(x, x)", "MaxPool<kernel_shape = [1], {}>(x)"])
@pytest.mark.parametrize("attribute", ["strides = [{}]", "dilations = [{}]", "pads = [0, {}]"])
def test_a_window_whose_offsets_would_overflow_is_refused(node, attribute):
    model = build(f"g (float[1,4,1] x) => (y) {{ y = {node.format(attribute.format(2**62))} }}")
    with pytest.raises(onnxrun.Error, match=r"below 2\^31"):
        load(model)
