"""A malformed or extreme model gets an error or its right result, and never a crash."""

import numpy as np
import pytest

import onnxrun
from support import build, load, normal, saved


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


@pytest.mark.parametrize("axis", [5, -5, 2**63 - 1])
def test_an_old_broadcast_from_an_axis_out_of_range_is_refused(axis):
    graph = f"g (float[3,3] x) => (y) {{ y = Div<broadcast = 1, axis = {axis}>(x, x) }}"
    with pytest.raises(onnxrun.Error, match=f"cannot use axis {axis}"):
        load(build(graph, opset=6))


def test_strings_are_refused_as_scales():
    with pytest.raises(onnxrun.Error, match="scales to have a floating-point type"):
        load(build('g (float[2] x, string[1] s) => (y) { y = Resize(x, "", s) }'))


def test_the_memory_limit_holds_before_a_kernel_for_strings_makes_its_tables():
    model = build("g (string[n] x) => (y) { y = Upsample<scales = [1e9]>(x) }", opset=7)
    with pytest.raises(onnxrun.Error, match="would pass the memory limit"):
        load(model, memory_limit=10**6).run({"x": np.array(["a"] * 64)})


def test_a_window_that_is_nearly_all_padding_is_pooled():
    pool = f"MaxPool<kernel_shape = [{2**31 - 1}], strides = [{2**30}], pads = [0, {2**31 - 4}]>"
    session = load(build(f"g (float[1,1,3] x) => (y) {{ y = {pool}(x) }}"))
    assert session.run({"x": [[[1, 3, 2]]]})["y"].tolist() == [[[3]]]


def test_far_more_samples_than_pixels_are_refused():
    model = build(
        """g (float[1,1,2,2] x, float[1,4] box, int64[1] i) => (y) {
            y = RoiAlign<sampling_ratio = 1000>(x, box, i)
        }"""
    )
    with pytest.raises(onnxrun.Error, match="would take 1000 samples"):
        load(model).run({"x": [[[[1, 2], [3, 4]]]], "box": [[0, 0, 1, 1]], "i": [0]})


def test_an_output_that_a_flex_attention_lacks_is_refused():
    model = build(
        """g (float[1,1,2,2] x) => (y) {
            first, y = ai.onnx.preview.FlexAttention(x, x, x) <score_mod = m (s) => (s) {}>
        }"""
    )
    model.opset_import.add(domain="ai.onnx.preview", version=1)
    with pytest.raises(onnxrun.Error, match="output 1 of FlexAttention"):
        load(model)


def test_a_slice_whose_axes_are_unknown_does_not_stop_a_check(tmp_path):
    model = build(
        """g (float[n,4] x, int64[k] axes) => (y, z)
            <int64[2] target = {2, 4}, int64[1] start = {0}, int64[1] end = {2}> {
            y = Reshape(x, target)
            z = Slice(x, start, end, axes)
        }"""
    )
    (problem,) = onnxrun.check(saved(model, tmp_path)).problems
    assert "right only for n = 2" in problem.message


def test_an_axis_beyond_int64_is_refused():
    session = load(build("g (float[2] x, uint64 axis) => (y) { y = CumSum(x, axis) }"))
    assert session.run({"x": [1, 2], "axis": 0})["y"].tolist() == [1, 3]
    with pytest.raises(onnxrun.Error, match="in a form that cannot be read"):
        session.run({"x": [1, 2], "axis": np.array(2**64 - 1, np.uint64)})


def test_a_search_ends_although_mending_a_doubt_and_a_defect_undo_each_other(tmp_path):
    model = build(
        """g (float[b,t,4] x) => (float[b,t,2,3] y)
            <int64[2] rows = {-1, 4}, int64[4] target = {0, 1, 2, 3}> {
            flat = Reshape(x, rows)
            product = MatMul(flat, w)
            y = Reshape(product, target)
        }""",
        w=normal(4, 6),
    )
    onnxrun.repair(saved(model, tmp_path), tmp_path / "fixed.onnx")
    fixed = onnxrun.Session(tmp_path / "fixed.onnx")
    assert fixed.run({"x": normal(5, 7, 4)})["y"].shape == (5, 7, 2, 3)


@pytest.mark.parametrize(
    ("divisor", "rest"), [("Add(n, one)", 0), ("Sub(one, n)", 0), ("Add(n, n)", 4)]
)
def test_the_least_int64_may_be_divided_by_a_size(divisor, rest):
    graph = f"g (float[n] x) => (y) {{ n = Shape(x) d = {divisor} y = Mod(least, d) }}"
    session = load(build(graph, one=[1], least=[-(2**63)]))
    assert session.run({"x": normal(3)})["y"].tolist() == [rest]


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
def test_an_average_pool_of_integers_is_refused(dtype):
    model = build(f"g ({dtype}[1,1,4] x) => (y) {{ y = AveragePool<kernel_shape = [2]>(x) }}")
    with pytest.raises(onnxrun.Error, match="needs X to have a floating-point type"):
        load(model)


def test_a_size_is_not_followed_into_a_constant_that_a_repair_replaces(tmp_path):
    model = build(
        """g (float[n,t] x) => (y, z) {
            y = Reshape(x, traced)
            picked = Gather<axis = 1>(x, positions)
            z = Reshape(picked, zeros)
        }""",
        traced=[2, 3],
        positions=[0, 1, 2],
        zeros=[0, 0, 1],
    )
    onnxrun.repair(saved(model, tmp_path), tmp_path / "fixed.onnx")
    x = normal(4, 5)
    np.testing.assert_array_equal(
        onnxrun.Session(tmp_path / "fixed.onnx").run({"x": x})["z"], x[..., None]
    )
