import numpy as np
import onnx
import pytest

import onnxrun
from support import assert_gives, assert_matches_reference, build, command, load, normal, saved

X = np.float32([[-2, 0, 4]])


def function(text, opset=17):
    return f'<domain: "my", opset_import: ["": {opset}, "my": 1]> {text}\n'


def calling(body, *functions, signature="(float[n,3] x) => (y)"):
    model = build(f"g {signature} {{ {body} }}\n" + "".join(functions))
    model.opset_import.add(domain="my", version=1)
    return model


SCALE = function("""Scale <by: float = 2.0> (a) => (b) {
    k = Constant<value_float: float = @by>() b = Mul(a, k) }""")


def test_attributes_pass_through_nested_calls_or_take_their_defaults():
    outer = function("""Outer <factor, leak> (a) => (b) {
        k = my.Scale<by: float = @factor>(a) b = LeakyRelu<alpha: float = @leak>(k) }""")
    body = "y = my.Outer<factor = 3.0, leak = 0.5>(x) z = my.Outer(x)"
    model = calling(body, SCALE, outer, signature="(float[n,3] x) => (y, z)")
    assert_gives(model, ({"x": X}, np.float32([[-3, 0, 12]]), np.float32([[-0.04, 0, 8]])))


def test_an_overload_is_a_function_of_its_own():
    model = calling(
        "t = my.F(x) y = my.F(t)",
        function("F (a) => (b) { b = Neg(a) }"),
        function("F (a) => (b) { t = my.F(a) b = Add(t, t) }"),
    )
    model.functions[1].overload = model.graph.node[1].overload = "twice"
    assert_gives(model, ({"x": X}, 2 * X))


def test_a_function_has_its_own_opset():
    old = function("Old (a) => (b) { u = Unsqueeze<axes = [0]>(a) b = Hardmax(u) }", 11)
    x = np.float32([[1, 2, 3], [0, 9, 0]])
    model = calling("t = my.Old(x) y = Squeeze(t, zero)", old)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([0]), "zero"))
    assert_gives(model, ({"x": x}, np.float32([x == 9])[0]))
    with pytest.warns(UserWarning, match="opset 99"):
        load(calling("y = my.New(x)", function("New (a) => (b) { b = Neg(a) }", 99)))


def test_inputs_and_outputs_may_be_left_out_or_passed_on():
    clip = function("F (a, low, high) => (low, b, a) { b = Clip(a, low, high) }")
    body = """one = Constant<value_float = 1.0>()
        "", y, same = my.F(x, , one) bound, z = my.F(same, one)"""
    model = calling(body, clip, signature="(float[n,3] x) => (y, same, bound, z)")
    assert_gives(model, ({"x": X}, np.minimum(X, 1), X, np.float32(1), np.maximum(X, 1)))


def test_calls_and_subgraphs_nest_in_each_other():
    power = function("""Repeat <by> (a, trips) => (b) {
        b = Loop<body = g (i, go, v) => (go, next) {
            s = my.Scale<by: float = @by>(v) next = Add(s, a) }>(trips, , a) }""")
    body = """y = If<then_branch = a () => (p) { p = my.Repeat<by = 3.0>(x, trips) },
                     else_branch = b () => (q) { q = my.Repeat(x, trips) }>(flag)"""
    model = calling(body, SCALE, power, signature="(float[n,3] x, int64 trips, bool flag) => (y)")
    runs = [(True, 2, 13), (False, 2, 7), (True, 0, 1)]
    assert_gives(model, *(({"x": X, "flag": f, "trips": n}, k * X) for f, n, k in runs))


def test_a_call_may_pass_a_graph_that_its_function_uses_once():
    text = """Choose <first, second> (c) => (r) {{
        r = If<then_branch: graph = @first, else_branch: graph = @{}>(c) }}"""
    body = """y = my.Choose<first = a () => (p) { p = Neg(x) },
                            second = b () => (q) { q = Abs(x) }>(flag)"""
    signature = "(float[n,3] x, bool flag) => (y)"
    model = calling(body, function(text.format("second")), signature=signature)
    assert_gives(model, ({"x": X, "flag": True}, -X), ({"x": X, "flag": False}, abs(X)))
    with pytest.raises(onnxrun.Error, match="uses it more than once"):
        load(calling(body, function(text.format("first")), signature=signature))


def test_the_files_own_names_come_before_those_of_a_function():
    model = calling(
        't = my.F(x) "F/k" = Abs(t) y = Neg("F/k")',
        function("F (a) => (b) { k = Neg(a) b = Add(k, k) }"),
    )
    fetched = load(model).run({"x": X}, ["F/k", "F/b"])
    np.testing.assert_array_equal(list(fetched.values()), [2 * abs(X), -2 * X])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("F (a) => (b) { b = my.F(a) }", "calls a function from within that function"),
        ("F (a) => (b) { b = Add(a, x) }", "reads 'x', which nothing makes"),
        ("F (a) => (b) { c = Neg(a) }", "nothing makes the output 'b' of function 'F'"),
        ("F () => (b) { b = Constant<value_int = 1>() }", "its function has 0 and 1"),
        ("F (a, c) => (b) { b = Add(a, c) }", "makes 'F/b' lacks its input B"),
        ("F (a) => (b) { b = my.G(a) }", r"G \(domain my, version 1\)"),
        ("F (a) => (b) { b = Transpose<perm = [0]>(a) }", "makes 'F/b' has perm"),
    ],
)
def test_a_faulty_function_is_refused(text, complaint):
    with pytest.raises(onnxrun.Error, match=complaint):
        load(calling("y = my.F(x)", function(text)))


def chain(length, body):
    links = [
        function(f"F{i} (a) => (b) {{ {body.replace('NEXT', f'my.F{i + 1}')} }}")
        for i in range(length)
    ]
    return calling("y = my.F0(x)", *links, function(f"F{length} (a) => (b) {{ b = Neg(a) }}"))


def test_calls_cannot_nest_without_bounds():
    assert_gives(chain(99, "b = NEXT(a)"), ({"x": X}, -X))
    with pytest.raises(onnxrun.Error, match="more than 100 calls deep"):
        load(chain(100, "b = NEXT(a)"))
    scan = "b = Scan<num_scan_inputs = 1, body = g (i) => (r) { r = NEXT(a) }>(a)"
    with pytest.raises(onnxrun.Error, match="subgraphs more than 31 deep"):
        load(chain(32, scan))


def test_calls_cannot_multiply_without_bounds():
    with pytest.raises(onnxrun.Error, match="beyond 1000000 nodes"):
        load(chain(70, "t = NEXT(a) b = NEXT(t)"))
    model = chain(15, "t = NEXT(a) b = NEXT(t)")
    model.functions[-1].doc_string = " " * (1 << 18)
    with pytest.raises(onnxrun.Error, match="beyond 2 GiB"):
        load(model)


def test_the_tools_see_through_calls_and_leave_functions_alone(tmp_path):
    choose = function("""Choose (a) => (b) { yes = Constant<value = bool {1}>()
        b = If<then_branch = t () => (p) { p = my.Scale<by = 3.0>(a) },
               else_branch = e () => (q) { q = Neg(a) }>(yes) }""")
    body = "t = my.Choose(x) target = Constant<value_ints = [1, 3, 1]>() y = Reshape(t, target)"
    model = calling(body, SCALE, choose, signature="(float[n,3] x) => (float[n,3,1] y)")
    path = saved(model, tmp_path)
    assert "right only for n" in command("check", path).stdout
    assert "Choose/" not in command("shapes", path, "--save", tmp_path / "saved.onnx").stdout
    onnxrun.repair(path, tmp_path / "fixed.onnx")
    for name in ("saved.onnx", "fixed.onnx"):
        onnx.checker.check_model(tmp_path / name, full_check=True)
        assert onnx.load(tmp_path / name).functions == model.functions
    assert_matches_reference(onnx.load(tmp_path / "fixed.onnx"), {"x": normal(4, 3)})
