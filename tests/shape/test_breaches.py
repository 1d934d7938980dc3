"""Files that break the standard: `check` names each node, and `repair` writes standard ONNX."""

import math

import numpy as np
import onnx
import pytest

import onnxrun
from broken import checked, refusal, runs, variants
from support import assert_close, assert_repairs, build, load, normal, reference, saved

HALF = "whole = Floor(x) h = Cast<to = 10>(whole)"
WEIGHTS = {
    "w": normal(6, 4),
    "row": normal(4),
    "quarter": np.float32(0.25),
    "quarter16": np.float16(0.25),
    "tiny": np.float32(1e-12),
    "two": np.int64(2),
    "narrow": np.int32([-1, 3]),
    "scales": np.float32([1, 1, 2]),
    "scales16": np.float16([1, 1, 2]),
    "third16": np.float16([1, 1, 1 / 3]),
    "third": np.float32([1, 1, 1 / 3]),
    "end16": np.float16([np.inf]),
    "mean": np.int32(120),
    "none": np.float32([]),
}
FEEDS = runs((2, 3, 6), (5, 3, 6))


def pair(body, opset=17, meant_opset=None):
    graph = f"g (float[b, 3, 6] x) => (y) {{ {body} }}"
    return variants(graph, opset, **WEIGHTS)[0], variants(graph, meant_opset or opset, **WEIGHTS)[1]


def assert_mends(broken, meant, folder, is_error, feeds=FEEDS):
    problems = onnxrun.check(saved(broken, folder)).problems
    assert (problems[0].node, problems[0].is_error) == ("bad", is_error)
    assert "onnxrun repair" in problems[0].message
    if is_error:
        with pytest.raises(onnxrun.Error, match="'bad'"):
            load(broken)
    assert assert_repairs(broken, meant, feeds, folder).remaining == []


@pytest.mark.parametrize(
    "body",
    [
        HALF + "[bad] s = Mul(h, {{quarter|quarter16}}) y = Cast<to = 1>(s)",
        HALF + "{{|wide = Cast<to = 1>(h)}} [bad] y = Add({{h|wide}}, x)",
        "{{|real = Cast<to = 1>(two)}} [bad] y = Mul(x, {{two|real}})",
        "{{|real = Cast<to = 1>(two)}} [bad] y = Mul({{two|real}}, x)",
        "m = Greater(x, quarter) {{|real = Cast<to = 1>(m)}} [bad] y = Mul(x, {{m|real}})",
        "m = Greater(x, quarter) [bad] y = Where(m, x, {{quarter16|quarter}})",
        "n = Shape<end = 1>(x) [bad] s = Concat<axis = 0>(n, {{narrow|@[-1, 3]}}) "
        "y = Reshape(x, s)",
        "a = Abs(x) u = Cast<to = 2>(a) {{|i = Cast<to = 6>(u)}} [bad] y = Sub({{u|i}}, mean)",
        "[bad] y = Slice(x, @[1], {{end16|@[99]}}, @[2])",
        "[bad] y = Expand(x, {{@[2, -1, -1, 6]|@[2, 1, 1, 6]}})",
        "n = Shape<end = 1>(x) s = Concat<axis = 0>(n, {{@[-1, -1]|@[1, 1]}}) "
        "[bad] y = Expand(x, s)",
        "[bad] y = {{Squeeze(x, @[1])|Identity(x)}}",
        "u = Unsqueeze(x, @[1]) [bad] y = Squeeze(u, {{@[1, -1]|@[1]}})",
        "{{[bad] y = Gemm(x, w, row)|p = MatMul(x, w) y = Add(p, row)}}",
        "t = Transpose(w) {{[bad] y = Gemm<transB = 1, alpha = 0.25>(x, t)|"
        "p = MatMul(x, w) y = Mul(p, quarter)}}",
        "k = Tile(w, @[3, 1]) {{|f = Flatten(x)}} [bad] y = Gemm({{x|f}}, k)",
        "{{[bad] y = ReduceSum<axes = [1]>(x)|y = ReduceSum(x, @[1])}}",
        "{{[bad] y = Unsqueeze<axes = [0]>(x)|y = Unsqueeze(x, @[0])}}",
        "{{[bad] y = Clip<min = 0.25>(x)|y = Clip(x, quarter)}}",
        "{{[bad] y = Pad<pads = [0, 0, 1, 0, 0, 2], value = 0.25>(x)|"
        "y = Pad(x, @[0, 0, 1, 0, 0, 2], quarter)}}",
        "{{[bad] y = Slice<starts = [1], ends = [3], axes = [2]>(x)|"
        "y = Slice(x, @[1], @[3], @[2])}}",
        "{{[bad] y, i = TopK<k = 2>(x)|y, i = TopK(x, @[2])}}",
        "[bad] y = Add{{<broadcast = 1>|}}(x, quarter)",
        "{{[bad] y = Upsample<scales = [1.0, 1.0, 2.0]>(x)|y = Resize(x, none, scales)}}",
        "a = Relu(x) [bad] {{a|b}} = Neg(a) y = Exp({{a|b}})",
        "{{y|a}} = Relu(x) [bad] y = Neg({{y|a}})",
        "[bad] {{x|a}} = Relu(x) y = Exp({{x|a}})",
    ],
)
def test_what_stops_every_run(tmp_path, body):
    assert_mends(*pair(body), tmp_path, is_error=True)


BRANCHES = "then_branch = t () => (float[?, ?, ?] u) { u = Neg(a) }, else_branch = e () => "


@pytest.mark.parametrize(
    "body",
    [
        '[bad] y = Resize(x, "", {{scales16|scales}})',
        '[bad] y = Resize(x, "", {{third16|third}})',
        "n = Shape(x) {{|f = Cast<to = 1>(n)}} [bad] r = Sqrt({{n|f}}) y = Cast<to = 1>(r)",
        "p = Greater(x, quarter) q = Less(x, tiny) [bad] y = {{Add|Or}}(p, q)",
        "[bad] y = Reshape(x, {{narrow|@[-1, 3]}})",
        "{{[bad] y = Upsample(x, scales)|y = Resize(x, none, scales)}}",
        '[bad] y = Resize<mode = "{{bilinear|linear}}">(x, "", scales)',
        "[bad] a = Relu(x) [{{bad|other}}] y = Neg(a)",
        "a = Relu(x) s = ReduceSum<keepdims = 0>(x) c = Less(s, tiny) [bad] y = If<"
        + BRANCHES
        + "{{(float[?, ?, ?] a) {} |(float[?, ?, ?] v) { v = Identity(a) } }}>(c)",
        "a = Relu(x) s = ReduceSum<keepdims = 0>(x) c = Less(s, tiny) y = If<"
        + BRANCHES
        + "(float[?, ?, ?] {{s|v}}) { [bad] {{s|v}} = Exp(a) }>(c)",
    ],
)
def test_what_only_other_runtimes_refuse(tmp_path, body):
    assert_mends(*pair(body), tmp_path, is_error=False)


@pytest.mark.parametrize(
    ("opset", "needed", "body"),
    [
        (17, 20, "m = {{ReduceMean<axes = [1]>(x)|ReduceMean(x, @[1])}} [bad] y = Gelu(m)"),
        (
            11,
            14,
            "{{s = Softmax(x)|f = Flatten(x) p = Softmax(f) s = Reshape(p, @[-1, 3, 6])}} "
            "[bad] y = HardSwish(s)",
        ),
        (17, 18, "a, b = Split<axis = 2{{|, num_outputs = 2}}>(x) [bad] y = Mish(b)"),
        (10, 12, "r = Resize(x, {{|none,}} scales) [bad] y = Celu(r)"),
        (9, 11, "r = {{Upsample(x, scales)|Resize(x, none, scales)}} [bad] y = Round(r)"),
        (9, 11, "[bad] y = Flatten<axis = -1>(x)"),
        (11, 13, "[bad] y = Unsqueeze(x, @[1])"),
        (11, 14, "i = Cast<to = 6>(x) [bad] y = Relu(i)"),
    ],
)
def test_the_opset_is_raised_and_the_other_nodes_keep_their_meaning(tmp_path, opset, needed, body):
    assert_mends(*pair(body, opset, needed), tmp_path, is_error=False)
    assert onnx.load(tmp_path / "fixed.onnx").opset_import[0].version == needed


def test_an_attribute_of_a_later_opset_is_dropped_only_if_it_changes_nothing(tmp_path):
    for start, opset in [(0, 13), (1, 15)]:
        assert_mends(*pair(f"[bad] y = Shape<start = {start}>(x)", 13, 15), tmp_path, is_error=True)
        assert onnx.load(tmp_path / "fixed.onnx").opset_import[0].version == opset


@pytest.mark.parametrize(
    "body",
    [
        '[bad] y = Resize(x, {{""|none}}, scales)',
        "[bad] s = Constant<value_ints = [-1, 6]>() y = Reshape(x, s)",
    ],
)
def test_a_later_form_that_has_an_old_one_keeps_the_opset(tmp_path, body):
    assert_mends(*pair(body, 11, 13), tmp_path, is_error=False)
    assert onnx.load(tmp_path / "fixed.onnx").opset_import[0].version == 11


@pytest.mark.parametrize(
    ("opset", "form"), [(12, "Unsqueeze(x, @[0])"), (13, "Unsqueeze<axes = [0]>(x)")]
)
def test_a_softmax_has_no_sure_meaning_once_the_opset_was_edited(tmp_path, opset, form):
    broken, _ = pair(f"u = {form} [bad] y = Softmax(u)", opset)
    assert "Softmax 'bad' changed its meaning in opset 13" in refusal(broken, tmp_path)


def test_a_loop_keeps_the_type_that_it_carries(tmp_path):
    graph = """g (float16[3] h, float[3] x) => (float16[3] y) { y = Loop(two, "", h)<body =
        b (int64 i, bool go, float16[3] a) => (bool go, float16[3] sum) {
        [bad] sum = Add(a, x) }> }"""
    onnxrun.repair(saved(build(graph, two=WEIGHTS["two"]), tmp_path), tmp_path / "fixed.onnx")
    feeds = {"h": np.float16([1, 2, 3]), "x": np.float32([1, 0, -1])}
    assert_close(reference(onnx.load(tmp_path / "fixed.onnx"), feeds)["y"], np.float16([3, 2, 1]))


def test_an_output_without_a_name_is_an_error(tmp_path):
    model = build('g (float[3] x) => (y) { y, "" = Dropout(x) }')
    model.graph.output.add()
    with pytest.raises(onnxrun.Error, match="nothing makes the output ''"):
        onnxrun.check(saved(model, tmp_path))


def test_an_opset_that_cannot_be_raised_is_said_to_remain(tmp_path):
    graph = """g (int64[n] x) => (y) { [hot] h = OneHot(x, depth, values) [bad] y = Round(h) }"""
    model = build(graph, 10, depth=np.int64(3), values=np.float32([0, 1]))
    (remaining,) = onnxrun.repair(saved(model, tmp_path), tmp_path / "fixed.onnx").remaining
    assert remaining.node == "bad"
    assert "cannot be raised, since OneHot 'hot'" in remaining.message


def test_check_lists_all_breaches_and_the_faults_behind_them(tmp_path):
    body = """[one] a = ReduceSum<axes = [1]>(x) [two] b = Erfc(a) [three] c = Add(b, two)
        [four] d = Squeeze<axes = [1]>(c) [five] y = MatMul(d, row)"""
    problems = onnxrun.check(saved(pair(body)[0], tmp_path)).problems
    assert [problem.node for problem in problems] == ["one", "two", "three", "four", "five"]


def test_a_constant_that_float16_would_lose_widens_the_data_and_the_output_keeps_its_type(tmp_path):
    graph = """g (float16[n] x) => (float16[n] y) { s = Mul(x, x) [bad] t = Add(s, tiny)
        r = Sqrt(t) y = Div(x, r) }"""
    onnxrun.repair(saved(build(graph, tiny=WEIGHTS["tiny"]), tmp_path), tmp_path / "fixed.onnx")
    onnx.checker.check_model(tmp_path / "fixed.onnx", full_check=True)
    feeds = {"x": np.float16([0, -2])}
    assert_close(reference(onnx.load(tmp_path / "fixed.onnx"), feeds)["y"], np.float16([0, -1]))


@pytest.mark.parametrize(
    "body",
    [
        "a = Relu(x) [bad] a = Neg(x) y = Add(a, a)",
        "y = Exp(a) a = Relu(x) b = Neg(a) [bad] a = Neg(b)",
    ],
)
def test_a_reused_name_whose_readers_are_unclear_is_refused(tmp_path, body):
    with pytest.raises(onnxrun.Error, match=r"two tensors are named 'a'.* Neg 'bad'"):
        onnxrun.repair(saved(pair(body)[0], tmp_path), tmp_path / "fixed.onnx")


@pytest.mark.parametrize(
    "body",
    [
        "[bad] y = Expand(x, @[-1, 1, 1, 1])",
        "[bad] y = Gemm<transA = 1>(x, w)",
        "[bad] y = Add<broadcast = 1, axis = 1>(x, scales)",
        "[bad] y = ReduceSum<axes = [1]>(x, @[2])",
    ],
)
def test_what_has_no_one_meaning_is_refused(tmp_path, body):
    assert "'bad'" in refusal(pair(body)[0], tmp_path)


def without_import(model, domain):
    kept = [each for each in model.opset_import if each.domain != domain]
    del model.opset_import[:]
    model.opset_import.extend(kept or [onnx.helper.make_opsetid("ai.onnx.ml", 1)])
    return model


def test_a_missing_import_is_added(tmp_path):
    broken, meant = pair("[bad] y = com.microsoft.Gelu(x)")
    assert_mends(without_import(broken, "com.microsoft"), meant, tmp_path, is_error=False)
    broken, meant = pair("s = ReduceSum<axes = [1], keepdims = 0>(x) y = Softmax(s)", 12)
    assert "names no opset" in checked(without_import(broken, ""), tmp_path)
    assert assert_repairs(broken, meant, FEEDS, tmp_path).remaining == []


def test_a_missing_opset_is_not_guessed_where_it_decides_a_meaning(tmp_path):
    with pytest.raises(onnxrun.Error, match="Softmax 'bad' would mean something else"):
        onnxrun.check(saved(without_import(pair("[bad] y = Softmax(x)")[0], ""), tmp_path))


def test_onnx_runtimes_operator_in_the_standard_domain_is_said_to_remain(tmp_path):
    path = saved(
        build("g (float[2, 4] x) => (y) { y = SimplifiedLayerNormalization(x, w) }", w=normal(4)),
        tmp_path,
    )
    (remaining,) = onnxrun.repair(path, tmp_path / "fixed.onnx").remaining
    assert "ONNX Runtime's own operator in the standard domain" in remaining.message


X = np.float32([[-30, -2.5, -0.7, -1e-6], [0, 1e-6, 0.3, 7.5]])
Y = np.float32([[1, -2.5, 3, 4], [0.5, 6, 0.3, -8]])


def aten(operator, *arguments, **attributes):
    """The arguments after `x` are constants."""
    names = [f"argument{i}" for i in range(len(arguments))]
    inputs = ", ".join(["x", *names])
    graph = f"g (float[2, 4] x) => (y) {{ [bad] y = org.pytorch.aten.ATen({inputs}) }}"
    model = build(graph, 13, **dict(zip(names, arguments, strict=True)))
    attributes |= {"operator": operator, "overload_name": ""}
    model.graph.node[0].attribute.extend(
        onnx.helper.make_attribute(*each) for each in attributes.items()
    )
    model.opset_import.add(domain="org.pytorch.aten", version=1)
    return model


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def layer_norm(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.1) * Y[0] + Y[1]


erf = np.vectorize(math.erf)
FOREIGN = [
    (aten("expm1"), np.expm1),
    (aten("log1p"), np.log1p),
    (aten("exp2"), np.exp2),
    (aten("log2"), np.log2),
    (aten("log10"), np.log10),
    (aten("rsqrt"), lambda x: x**-0.5),
    (aten("square"), np.square),
    (aten("trunc"), np.trunc),
    (aten("frac"), lambda x: x - np.trunc(x)),
    (aten("relu6"), lambda x: x.clip(0, 6)),
    (aten("silu"), lambda x: x * sigmoid(x)),
    (aten("mish"), lambda x: x * np.tanh(np.logaddexp(0, x))),
    (aten("hardsigmoid"), lambda x: (x + 3).clip(0, 6) / 6),
    (aten("hardswish"), lambda x: x * (x + 3).clip(0, 6) / 6),
    (aten("log_sigmoid"), lambda x: np.log(sigmoid(x))),
    (aten("gelu"), lambda x: x * (1 + erf(x / np.sqrt(2))) / 2),
    (aten("asinh"), np.arcsinh),
    (aten("div", Y), lambda x: x / Y),
    (aten("hypot", Y), lambda x: np.hypot(x, Y)),
    (aten("logaddexp", Y), lambda x: np.logaddexp(x, Y)),
    (aten("ne", Y), lambda x: x != Y),
    (aten("pow", np.int64(3)), lambda x: x**3),
    (aten("fmod", Y), lambda x: np.fmod(x, Y)),
    (aten("logical_and", Y), lambda x: np.logical_and(x, Y)),
    (aten("leaky_relu", np.float32(0.5)), lambda x: np.maximum(x, x / 2)),
    (aten("softmax", np.int64(0)), lambda x: np.exp(x) / np.exp(x).sum(0)),
    (aten("clamp_min", np.float32(0.25)), lambda x: x.clip(0.25)),
    (aten("maximum", Y), lambda x: np.maximum(x, Y)),
    (aten("mul", np.int64(3)), lambda x: 3 * x),
    (aten("sub", Y, np.int64(2)), lambda x: x - 2 * Y),
    (aten("triu", np.int64(1)), lambda x: np.triu(x, 1)),
    (aten("tril", diagonal=1), lambda x: np.tril(x, 1)),
    (aten("cumsum", dim=1), lambda x: x.cumsum(1)),
    (aten("embedding", np.int64([1, 1, 0])), lambda x: x[[1, 1, 0]]),
    (aten("index_select", np.int64(1), np.int64([3, 0])), lambda x: x[:, [3, 0]]),
    (aten("layer_norm", *Y, normalized_shape=[4], eps=0.1), layer_norm),
    (aten("layer_norm", np.int64([4]), *Y, np.float64(0.1)), layer_norm),
    (build("g (float[2, 4] x) => (y) { [bad] y = Erfc(x) }"), lambda x: 1 - erf(x)),
    (
        build("g (float[2, 4] x) => (y) { [bad] y = SquaredDifference(x, k) }", k=Y),
        lambda x: (x - Y) ** 2,
    ),
]


@pytest.mark.parametrize(("model", "function"), FOREIGN)
def test_an_operator_that_onnx_lacks_is_spelled(tmp_path, model, function):
    assert "'bad' is" in checked(model, tmp_path)
    assert onnxrun.repair(tmp_path / "model.onnx", tmp_path / "fixed.onnx").remaining == []
    onnx.checker.check_model(tmp_path / "fixed.onnx", full_check=True)
    fixed = onnx.load(tmp_path / "fixed.onnx")
    with np.errstate(all="ignore"):
        expected = function(np.float64(X))
    for outputs in (load(fixed).run({"x": X}), reference(fixed, {"x": X})):
        np.testing.assert_allclose(outputs["y"], expected, rtol=1e-4, atol=1e-11)


@pytest.mark.parametrize(
    ("model", "name"), [(aten("lgamma"), "lgamma"), (aten("gelu", approximate="tanh"), "gelu")]
)
def test_an_aten_node_without_an_equal_is_refused_by_its_name(tmp_path, model, name):
    assert f"ATen::{name}" in refusal(model, tmp_path)
    with pytest.raises(onnxrun.Error, match=f"ATen::{name}"):
        load(model)
