"""A repair that succeeds has mended the model. One that would only hide the fault is refused."""

import re

import numpy as np
import onnx
import pytest

from broken import checked, refusal, runs, variants
from support import assert_repairs, normal

HALVE = "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>"
ODD_IMAGES = runs((1, 2, 21, 14), (1, 2, 32, 11), (1, 2, 16, 24))
FREE_IMAGE = {("x", 2): "h", ("x", 3): "w"}


@pytest.mark.parametrize("merge", ["Add", "Concat<axis = 1>"])
@pytest.mark.parametrize("sizes", [[8, 12], [8, 8], [7, 9]])
def test_a_resize_gets_the_size_of_the_skip_that_it_meets(tmp_path, merge, sizes):
    graph = f"""g (float[1, 2, h, w] x) => (float[1, ?, ?, ?] y) {{
        fine = {HALVE}(x) coarse = {HALVE}(fine) {{{{| sizes = Shape(fine) }}}}
        up = Resize(coarse, "", "", {{{{@{[1, 2, *sizes]}|sizes}}}}) y = {merge}(fine, up) }}"""
    assert assert_repairs(*variants(graph), ODD_IMAGES, tmp_path).remaining == []


def test_a_resize_gets_the_size_that_the_output_declares(tmp_path):
    graph = f"""g (float[1, 2, h, w] x) => (float[1, 2, h, w] y) {{ small = {HALVE}(x)
        {{{{| sizes = Shape(x) }}}} y = Resize(small, "", "", {{{{@[1, 2, 16, 16]|sizes}}}}) }}"""
    assert assert_repairs(*variants(graph), ODD_IMAGES, tmp_path).remaining == []


@pytest.mark.parametrize("count", [1, 2, 4])
def test_each_level_of_a_pyramid_gets_the_size_of_its_base(tmp_path, count):
    levels = " ".join(
        f"""p{i} = AveragePool<kernel_shape = [{i + 2}, {i + 2}], strides = [{i + 2}, {i + 2}]>(x)
        u{i} = Resize(p{i}, "", "", {{{{@[1, 2, 60, 120]|sizes}}}})"""
        for i in range(count)
    )
    graph = f"""g (float[1, 2, h, w] x) => (float[1, ?, ?, ?] y) {{ {{{{| sizes = Shape(x) }}}}
        {levels} y = Concat<axis = 1>(x, {", ".join(f"u{i}" for i in range(count))}) }}"""
    assert assert_repairs(*variants(graph), ODD_IMAGES, tmp_path).remaining == []


def test_a_working_resolution_is_not_told_from_half_the_image(tmp_path):
    graph = """g (float[1, 2, 16, 24] x) => (float[1, 2, 16, 24] y) {
        [down] small = Resize(x, "", "", @[1, 2, 8, 12])
        large = Resize(small, "", "", @[1, 2, 16, 24]) y = Add(x, large) }"""
    assert "Resize 'down'" in refusal(variants(graph)[0], tmp_path, dynamic=FREE_IMAGE)


def test_a_resize_gets_the_size_of_a_tensor_that_is_made_after_it(tmp_path):
    graph = f"""g (float[1, 2, h, w] x) => (float[1, 2, ?, ?] y) {{
        coarse = MaxPool<kernel_shape = [1, 1], strides = [4, 4]>(x)
        {{{{| early = {HALVE}(x) sizes = Shape(early) }}}}
        large = Resize(coarse, "", "", {{{{@[1, 2, 8, 12]|sizes}}}}) gated = Relu(large)
        fine = {HALVE}(x) y = Add(fine, gated) }}"""
    assert assert_repairs(*variants(graph), ODD_IMAGES, tmp_path).remaining == []


@pytest.mark.parametrize("size", [8, 16, 32])
def test_a_resize_that_nothing_explains_is_not_guessed(tmp_path, size):
    graph = f"""g (float[1, 2, 16, 16] x) => (float[1, 2, {size}, {size}] y) {{
        [up] y = Resize(x, "", "", @[1, 2, {size}, {size}]) }}"""
    assert "Resize 'up'" in refusal(variants(graph)[0], tmp_path, dynamic=FREE_IMAGE)


@pytest.mark.parametrize("length", [14, 16000])
def test_a_causal_convolution_is_cut_to_the_length_that_the_output_declares(tmp_path, length):
    graph = f"""g (float[1, 2, t] x) => (float[1, 2, t] y) {{ c = Conv<pads = [2, 2]>(x, k)
        [cut] y = Slice(c, @[0], {{{{@[{length}]|@[-2]}}}}, @[2]) }}"""
    broken, meant = variants(graph, k=normal(2, 2, 3))
    assert "Slice 'cut'" in checked(broken, tmp_path)
    assert_repairs(broken, meant, runs((1, 2, 6), (1, 2, length + 7)), tmp_path)


@pytest.mark.parametrize(
    ("declared", "body"),
    [
        ("n, t", "p = Pad(x, @[0, 1, 0, 4]) [bad] y = Slice(p, @[1], @[15], @[1])"),
        ("n, t", "p = Pad(x, @[0, 1, 0, 4]) [bad] s = Slice(p, @[1], @[901], @[1]) y = Relu(s)"),
        ("n, t", "[bad] y, i = TopK(x, @[5])"),
        ("n, t, 1", "[bad] y = Reshape(x, @[-1, 1])"),
    ],
)
def test_a_declaration_is_not_rewritten_to_match_a_fault(tmp_path, declared, body):
    model, _ = variants(f"g (float[n, t] x) => (float[{declared}] y) {{ {body} }}")
    assert f"'y' is declared float32[{declared}]" in checked(model, tmp_path)
    assert "'bad'" in refusal(model, tmp_path)


@pytest.mark.parametrize(
    ("body", "written", "warnings"),
    [
        # These can never have been t, so the name was a careless label.
        ("y = MaxPool<kernel_shape = [2], strides = [2]>(x)", "t//2", 0),
        ("p = ReduceMax<axes = [2]>(x) y = MatMul(p, row)", "5", 0),
        # This is t for the even lengths that its author had in mind.
        ("p = Conv<strides = [2]>(x, k) y = ConvTranspose<strides = [2]>(p, k)", "t", 1),
    ],
)
def test_only_a_label_that_cannot_hold_is_corrected(tmp_path, body, written, warnings):
    graph = f"g (float[1, 2, t] x) => (float[1, 2, t] y) {{ {body} }}"
    model, _ = variants(graph, k=normal(2, 2, 2), row=normal(1, 5))
    assert len(assert_repairs(model, model, runs((1, 2, 8)), tmp_path).remaining) == warnings
    size = onnx.load(tmp_path / "fixed.onnx").graph.output[0].type.tensor_type.shape.dim[2]
    assert (size.dim_param or str(size.dim_value)) == written


SUM = "s = ReduceSum(r, @[2])"
FROZEN_VALUES = [
    (f"{SUM} [bad] y = Div(s, c)", 48),
    (f"{SUM} [bad] y = Mul(c, s)", 1 / 48),
    (f"{SUM} [bad] y = Div(s, c)", 47),
    (f"{SUM} root = Sqrt(c) [bad] y = Div(s, root)", 48),
    ("[bad] d = Div(r, c) y = ReduceSum(d, @[2])", 48),
    ("m = ReduceMean<axes = [2]>(r) [bad] y = Mul(m, c)", 48 / 47),
    ("t = Transpose<perm = [0, 2, 1]>(r) gram = MatMul(r, t) [bad] y = Div(gram, c)", 96),
    ("e = Tanh(r) [bad] y = Div(e, c)", 48),
    (
        "rows = ReduceSum(x, @[2]) [bad] m = Div(rows, c) "
        "f = Squeeze(m, @[2]) y = Concat<axis = 2>(r, f)",
        6,
    ),
    (f"{SUM} [bad] y = Div(s, c)", 48 + 1e-5),
    (f"{SUM} [bad] y = Div(s, c)", 48 * 47),
    ("e = Tanh(r) [bad] y = Div(e, c)", 49),
    ("e = Tanh(r) [bad] y = Mul(e, c)", np.log(48)),
    (f"{SUM} [bad] k = Pow(c, half) y = Div(s, k)", 48),
    ("positive = Greater(r, half) [bad] y = Where(positive, c, r)", 1 / 48),
    (
        "f = Flatten<axis = 2>(r) [bad] g = Gemm<transB = 1, alpha = 0.020833333>(f, f) "
        "y = Unsqueeze(g, @[0])",
        0,
    ),
    ("[bad] y = Gather<axis = 2>(r, @[47])", 0),
    ("[bad] y = Gather<axis = 2>(r, @[-48])", 0),
    ("[bad] y = Slice(r, @[-24], @[9999], @[2])", 0),
    ("[bad] y = Slice(r, @[0], @[9999], @[2], @[47])", 0),
    ("[bad] y, i = TopK(r, @[24])", 0),
    ("[bad] y = AveragePool<kernel_shape = [24], strides = [24]>(r)", 0),
    ("[bad] y = Slice(r, @[44], @[48], @[2])", 0),
    ("[bad] y = Slice(r, @[0], @[24], @[2])", 0),
    ("[bad] y, i = TopK(r, @[48])", 0),
    (
        "one = AveragePool<kernel_shape = [48]>(r) "
        "[bad] six = AveragePool<kernel_shape = [8], strides = [8]>(r) y = Add(one, six)",
        0,
    ),
]


def flattened(sizes, rest, constant):
    graph = f"""g (float[1, 2, {sizes}] x) => (float[?, ?, ?] y) {{
        [flatten] r = Reshape(x, {{{{@[1, 2, 48]|@[1, 2, -1]}}}}) {rest} }}"""
    return variants(graph, c=np.float32(constant), half=np.float32(0.5))


@pytest.mark.parametrize(("rest", "constant"), FROZEN_VALUES)
def test_an_axis_is_not_freed_around_its_size_in_a_value(tmp_path, rest, constant):
    declared, _ = flattened("h, w", rest, constant)
    assert all(name in checked(declared, tmp_path) for name in ("'flatten'", "'bad'"))
    assert "'bad' has the" in refusal(declared, tmp_path)
    fixed, _ = flattened("6, 8", rest, constant)
    assert "'bad' has the" in refusal(fixed, tmp_path, dynamic=FREE_IMAGE)


@pytest.mark.parametrize("length", [6, 8, 64])
def test_a_mean_is_no_activation_or_attention_although_its_count_is_like_theirs(tmp_path, length):
    graph = f"""g (float[1, {length}, 64] x) => (float[1, 1, 64] y) {{
        h = MatMul(x, k) s = ReduceSum(h, @[1]) [bad] y = Div(s, c) }}"""
    model, _ = variants(graph, k=normal(64, 64), c=np.float32(length))
    assert "Div 'bad'" in refusal(model, tmp_path, dynamic={("x", 1): "t"})


@pytest.mark.parametrize(
    "body",
    [
        "[bad] c = Slice(x, @[4, 4], @[12, 20], @[2, 3]) y = Relu(c)",
        "p = Pad(x, @[0, 0, 2, 2, 0, 0, 5, 5]) [bad] c = Slice(p, @[2, 2], @[18, 26], @[2, 3]) "
        "y = Add(x, c)",
        "[bad] a = Slice(x, @[0], @[15], @[2]) b = Slice(x, @[1], @[9999], @[2]) y = Sub(b, a)",
    ],
)
def test_an_axis_is_not_freed_around_a_frozen_crop(tmp_path, body):
    model, _ = variants(f"g (float[1, 2, 16, 24] x) => (float[?, ?, ?, ?] y) {{ {body} }}")
    assert re.search(
        "'bad' has the end|only while h is 16", refusal(model, tmp_path, dynamic=FREE_IMAGE)
    )


@pytest.mark.parametrize("batch", [1, 2, 6])
@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_mean_over_the_batch_is_not_freed_although_no_shape_objects(tmp_path, batch, dtype):
    graph = f"""g ({dtype}[{batch}, 3] x) => ({dtype}[1, 3] y) {{
        s = ReduceSum(x, @[0]) [bad] y = Mul(s, c) }}"""
    model, _ = variants(graph, c=np.array(1 / batch, "f4" if dtype == "float" else "f2"))
    assert "Mul 'bad'" in refusal(model, tmp_path, dynamic={("x", 0): "n"})


@pytest.mark.parametrize(
    ("rest", "constant"),
    [
        (f"{SUM} y = Mul(s, c)", 0.5),
        ("g = Clip(r, half, c) p = Mul(r, g) y = Div(p, c)", 6),
        ("y = Div(r, c)", 255),
        ("y = Add(r, c)", 0.37),
        ("y = Pow(r, c)", 2),
        ("low = Neg(c) y = Clip(r, low, c)", 6),
        ("y = Gather<axis = 2>(r, @[0])", 0),
        ("y = Gather<axis = 2>(r, @[-1])", 0),
        ("y = Slice(r, @[1], @[48], @[2])", 0),
    ],
)
def test_other_constants_do_not_stand_in_the_way(tmp_path, rest, constant):
    broken, _ = flattened("6, 8", rest, constant)
    _, meant = flattened("h, w", rest.replace("@[48]", "@[9999]"), constant)
    assert_repairs(broken, meant, runs((1, 2, 9, 7)), tmp_path, dynamic=FREE_IMAGE)


@pytest.mark.parametrize(("batch", "time"), [(8, 5), (2, 8), (2, 64)])
def test_the_scale_of_an_attention_is_no_traced_size(tmp_path, batch, time):
    graph = f"""g (float[b, t, 64] x) => (float[b, t, 64] y) {{
        q = Reshape(x, {{{{@[{batch}, {time}, 64]|@[0, 0, 64]}}}})
        k = Transpose<perm = [0, 2, 1]>(q)
        s = MatMul(q, k) d = Div(s, eight) p = Softmax(d) y = MatMul(p, q) }}"""
    assert_repairs(*variants(graph, eight=np.float32(8)), runs((3, 6, 64)), tmp_path)


def test_a_channel_shuffle_is_freed_and_its_fixed_output_follows(tmp_path):
    graph = """g (float[1, 4, {{6, 8|h, w}}] x) => (float[1, 4, {{6, 8|h, w}}] y) {
        {{| sizes = Shape(x) area = Shape<start = 2>(x)
            split = Concat<axis = 0>(@[1, 2, 2], area) }}
        a = Reshape(x, {{@[1, 2, 2, 6, 8]|split}}) b = Transpose<perm = [0, 2, 1, 3, 4]>(a)
        y = Reshape(b, {{@[1, -1, 6, 8]|sizes}}) }"""
    assert_repairs(
        *variants(graph), runs((1, 4, 12, 8), (1, 4, 5, 3)), tmp_path, dynamic=FREE_IMAGE
    )


@pytest.mark.parametrize(("batch", "dynamic"), [("b", {}), ("3", {("x", 0): "b"})])
def test_an_output_that_is_a_weight_cannot_follow_the_batch(tmp_path, batch, dynamic):
    graph = f"g (float[{batch}, 2] x) => (float[b, 2] y, float[b, 2] rows) {{ y = Relu(x) }}"
    model, _ = variants(graph, rows=np.ones((3, 2), "f"))
    assert re.search("'rows'|declaration", refusal(model, tmp_path, dynamic=dynamic))
