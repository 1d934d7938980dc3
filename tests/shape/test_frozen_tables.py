"""Sizes that tracing froze into crops, splits, attributes, grids and masks."""

import numpy as np
import onnx
import pytest

import onnxrun
from broken import checked, refusal, runs, variants
from support import assert_close, assert_repairs, load, normal, reference, saved

FREE_IMAGE = {("x", 2): "h", ("x", 3): "w"}
IMAGES = [(1, 2, 21, 14), (1, 2, 9, 11), (1, 2, 16, 24)]


def assert_computes(model, function, shapes, folder, **options):
    """`check` names the node 'bad', and the repaired model is `function` in both runtimes."""
    if not options:
        assert "'bad'" in checked(model, folder)
    assert onnxrun.repair(saved(model, folder), folder / "fixed.onnx", **options).remaining == []
    onnx.checker.check_model(folder / "fixed.onnx", full_check=True)
    fixed = onnx.load(folder / "fixed.onnx")
    for feeds in runs(*shapes):
        expected = np.float32(function(feeds["x"]))
        assert_close(load(fixed).run(feeds)["y"], expected)
        assert_close(reference(fixed, feeds)["y"], expected)


@pytest.fixture(params=["declared dynamic", "freed"])
def image(request):
    """The sizes that an image of 6 by 8 is declared with, and the options that free them."""
    return (
        ("h, w", {}) if request.param == "declared dynamic" else ("6, 8", {"dynamic": FREE_IMAGE})
    )


def test_a_centre_crop_follows_the_tensor_that_it_meets(tmp_path):
    graph = """g (float[1, 2, 16, 24] x) => (y) {
        [bad] c = Slice(x, @[4, 6], @[12, 18], @[2, 3])
        small = MaxPool<kernel_shape = [1, 1], strides = [2, 2]>(x) y = Add(c, small) }"""

    def meant(x):
        small = x[..., ::2, ::2]
        top, left = (np.subtract(x.shape, small.shape) // 2)[2:]
        return x[..., top : top + small.shape[2], left : left + small.shape[3]] + small

    assert_computes(variants(graph)[0], meant, IMAGES, tmp_path, dynamic=FREE_IMAGE)


@pytest.mark.parametrize(("bounds", "start"), [("@[2], @[16]", 2), (f"@[-14], @[{2**63 - 1}]", 4)])
def test_a_padded_signal_is_cut_back_to_its_length(tmp_path, bounds, start):
    graph = f"""g (float[1, t] x) => (y) {{ p = Pad(x, @[0, 2, 0, 2])
        [bad] c = Slice(p, {bounds}, @[1]) y = Add(x, c) }}"""

    def meant(x):
        return x + np.pad(x, [(0, 0), (2, 2)])[:, start : start + x.shape[1]]

    assert_computes(variants(graph)[0], meant, [(1, 5), (1, 33)], tmp_path)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("opset", [11, 17])
def test_a_split_gives_back_the_parts_of_a_concat(tmp_path, batch, opset):
    parts = [batch, batch]
    split = f"Split<split = {parts}>(both)" if opset < 13 else f"Split(both, @{parts})"
    graph = f"""g (float[b, 3] x) => (y) {{ e = Exp(x) both = Concat<axis = 0>(x, e)
        [bad] first, second = {split} y = Sub(first, second) }}"""
    assert_computes(variants(graph, opset)[0], lambda x: x - np.exp(x), [(5, 3), (1, 3)], tmp_path)


def test_a_split_takes_the_first_token_off(tmp_path):
    graph = "g (float[t, 3] x) => (y) { [bad] head, rest = Split(x, @[1, 8]) y = Sub(rest, head) }"
    assert_computes(variants(graph)[0], lambda x: x[1:] - x[:1], [(4, 3), (13, 3)], tmp_path)


@pytest.mark.parametrize("parts", ["a, b = Split(x, @[3, 9])", "a, b, c = Split(x, @[1, 1, 1])"])
def test_a_split_with_two_readings_is_refused(tmp_path, parts):
    graph = f"g (float[t, 3] x) => (y) {{ [bad] {parts} y = Concat<axis = 0>(b, a) }}"
    assert "Split 'bad'" in refusal(variants(graph)[0], tmp_path)


@pytest.mark.parametrize(("pool", "fold"), [("AveragePool", np.mean), ("MaxPool", np.max)])
def test_a_pool_over_the_traced_map_becomes_global(tmp_path, image, pool, fold):
    graph = f"""g (float[1, 2, {image[0]}] x) => (y) {{
        [bad] p = {pool}<kernel_shape = [6, 8], strides = [6, 8]>(x)
        f = Flatten(p) y = Gemm(f, k) }}"""
    model, _ = variants(graph, k=normal(2, 3))
    assert_computes(model, lambda x: fold(x, (2, 3)) @ normal(2, 3), IMAGES, tmp_path, **image[1])


@pytest.mark.parametrize("head", ["f = Flatten(p)", "f = Reshape(p, @[-1, 2])"])
def test_the_head_of_a_3d_network_is_freed(tmp_path, head):
    graph = f"""g (float[1, 2, d, h, w] x) => (float[1, 3] y) {{
        [bad] p = AveragePool<kernel_shape = [2, 7, 7]>(x) {head} y = Gemm(f, k) }}"""
    model, _ = variants(graph, k=normal(2, 3))
    assert_computes(model, lambda x: x.mean((2, 3, 4)) @ normal(2, 3), [(1, 2, 3, 9, 5)], tmp_path)


def test_a_halving_pool_does_not_become_global(tmp_path):
    graph = """g (float[1, 2, h, w] x) => (y) {
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        f = Flatten(p) [head] y = Gemm(f, k) }"""
    model, _ = variants(graph, k=normal(2, 3))
    assert "Gemm 'head'" in checked(model, tmp_path)
    assert "Gemm 'head'" in refusal(model, tmp_path)


def cells(height, width):
    return np.float32(np.stack(np.mgrid[:height, :width]))[None]


@pytest.mark.parametrize(
    "grid",
    [cells, lambda h, w: (cells(h, w) + 0.5) * 16, lambda h, w: cells(h, w)[:, ::-1] - 0.5],
)
def test_a_grid_of_cells_grows_with_its_map(tmp_path, image, grid):
    model, _ = variants(
        f"g (float[1, 2, {image[0]}] x) => (y) {{ [bad] y = Add(x, k) }}", k=grid(6, 8)
    )
    assert_computes(model, lambda x: x + grid(*x.shape[2:]), IMAGES, tmp_path, **image[1])


@pytest.mark.parametrize(
    "table", [cells(6, 8) / 8, cells(6, 8) - 3, cells(6, 8) ** 2, normal(2, 6, 8)]
)
def test_a_table_that_depends_on_the_size_is_refused(tmp_path, image, table):
    model, _ = variants(f"g (float[1, 2, {image[0]}] x) => (y) {{ [bad] y = Add(x, k) }}", k=table)
    assert "Add 'bad'" in refusal(model, tmp_path, **image[1])


def test_a_grid_that_the_model_builds_from_constants(tmp_path, image):
    graph = f"""g (float[1, 2, {image[0]}] x) => (y) {{
        a = Expand(rows, @[1, 1, 6, 8]) b = Expand(columns, @[1, 1, 6, 8])
        grid = Concat<axis = 1>(a, b) [bad] y = Add(x, grid) }}"""
    model, _ = variants(graph, rows=cells(6, 1)[0, 0], columns=cells(1, 8)[0, 1])
    assert_computes(model, lambda x: x + cells(*x.shape[2:]), IMAGES, tmp_path, **image[1])


def test_a_resize_does_not_shrink_the_batch(tmp_path):
    graph = """g (float[b, 2, 4] x) => (y) {
        [bad] r = Resize(x, "", "", @[1, 2, 4]) y = Add(x, r) }"""
    assert_computes(variants(graph)[0], lambda x: 2 * x, [(3, 2, 4)], tmp_path)


def test_a_table_of_products_is_no_grid(tmp_path):
    model, _ = variants(
        "g (float[1, 2, 6, 8] x) => (y) { [bad] y = Add(x, k) }", k=cells(6, 8).prod(1)
    )
    assert "Add 'bad'" in refusal(model, tmp_path, dynamic=FREE_IMAGE)


@pytest.mark.parametrize(
    ("masking", "mask"),
    [
        ("[bad] m = Add(s, k)", np.triu(np.full((7, 7), -np.inf, "f"), 1)),
        ("[bad] m = Where(k, s, low)", np.tri(7, dtype=bool)),
        ("[bad] hide = Not(k) m = Where(hide, low, s)", np.tri(7, dtype=bool)),
        ("[bad] keep = Trilu<upper = 0>(k) m = Where(keep, s, low)", np.ones((7, 7), bool)),
    ],
)
def test_a_causal_mask_grows_with_the_length(tmp_path, masking, mask):
    graph = f"""g (float[t, 4] x) => (y) {{ keys = Transpose(x) s = MatMul(x, keys) {masking}
        y = Softmax(m) }}"""

    def meant(x):
        weights = np.tril(np.exp(x @ x.T))
        return weights / weights.sum(1, keepdims=True)

    model, _ = variants(graph, k=mask, low=np.float32(-np.inf))
    assert_computes(model, meant, [(3, 4), (12, 4)], tmp_path)


def test_a_sliding_window_is_no_causal_mask(tmp_path):
    graph = "g (float[t, t] x) => (y) { [bad] y = Mul(x, k) }"
    band = np.float32(np.tri(7) - np.tri(7, k=-3))
    assert "Mul 'bad'" in refusal(variants(graph, k=band)[0], tmp_path)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_a_range_over_the_batch(tmp_path, dtype):
    graph = """g (float[b, 3] x) => (y) { [bad] rows = Cast<to = 1>(k) y = Add(x, rows) }"""
    model, _ = variants(graph, k=np.arange(4, dtype=dtype)[:, None])
    assert_computes(model, lambda x: x + np.arange(len(x))[:, None], [(7, 3)], tmp_path)


def transposed(sizes, kernel, padding):
    graph = f"""g (float[1, 2, {{{{{sizes}|h, w}}}}] x) => (y) {{
        [bad] y = ConvTranspose<strides = [2, 2],
            {{{{output_shape = [12, 16]|{padding}}}}}>(x, k) }}"""
    return variants(graph, k=normal(2, 2, kernel, kernel))


@pytest.mark.parametrize(
    ("kernel", "padding"), [(2, "pads = [0, 0, 0, 0]"), (3, "pads = [1, 1, 0, 0]")]
)
def test_a_conv_transpose_gets_pads_for_its_output_shape(tmp_path, image, kernel, padding):
    broken, meant = transposed(image[0], kernel, padding)
    assert image[1] or "'bad' has the constant output_shape [12, 16]" in checked(broken, tmp_path)
    assert assert_repairs(broken, meant, runs(*IMAGES), tmp_path, **image[1]).remaining == []


def test_an_output_shape_that_fits_two_inputs_needs_the_traced_size(tmp_path):
    assert "several repairs fit" in refusal(transposed("h, w", 4, "group = 1")[0], tmp_path)
    broken, meant = transposed("6, 8", 4, "pads = [1, 1, 1, 1]")
    assert_repairs(broken, meant, runs(*IMAGES), tmp_path, dynamic=FREE_IMAGE)


@pytest.mark.parametrize(
    "body",
    [
        "s = ReduceSum(x, @[1]) [bad] y = Div(s, count)",
        "s = ReduceSum(x, @[1]) [bad] y = Mul(share, s)",
        "[bad] y = Gather<axis = 1>(x, @[15])",
        "[bad] y = Slice(x, @[15], @[16], @[1])",
        "p = Pad(x, @[0, 2, 0, 0, 2, 0]) [bad] y = Slice(p, @[0], @[16], @[1])",
        "c = Transpose<perm = [0, 2, 1]>(x) p = MaxPool<kernel_shape = [2], strides = [2]>(c) "
        "n = Shape<end = 2>(p) sizes = Concat<axis = 0>(n, @[16]) "
        '[bad] r = Resize(p, "", "", sizes) y = Relu(r)',
        "c = Transpose<perm = [0, 2, 1]>(x) [bad] p = AveragePool<kernel_shape = [16]>(c) "
        "y = Reshape(p, @[-1, 3])",
    ],
)
def test_a_size_in_a_value_is_noticed_although_no_shape_is_frozen(tmp_path, body):
    graph = f"g (float[b, t, 3] x) => (y) {{ {body} }}"
    model, _ = variants(graph, count=np.float32(16), share=np.float32(1 / 16))
    assert "'bad' has the" in checked(model, tmp_path)
    assert "'bad' has the" in refusal(model, tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        "s = ReduceSum(x, @[1]) y = Div(s, hundred)",
        "y = Gather<axis = 1>(x, @[4])",
        "y = Slice(x, @[0], @[512], @[1])",
    ],
)
def test_usual_constants_are_no_suspects(tmp_path, body):
    model, _ = variants(f"g (float[b, t] x) => (y) {{ {body} }}", hundred=np.float32(100))
    assert checked(model, tmp_path) == ""


def test_a_slice_of_a_table_follows_the_length(tmp_path):
    graph = "g (float[t] x) => (y) { [bad] part = Slice(k, @[0], @[8]) y = Add(x, part) }"
    model, _ = variants(graph, k=normal(32))
    assert_computes(model, lambda x: x + normal(32)[: len(x)], [(5,), (32,)], tmp_path)


def test_a_split_gives_back_two_inputs_in_their_order(tmp_path):
    graph = """g (float[{{4|n}}] x, float[{{4|m}}] z) => (y) { both = Concat<axis = 0>(x, z)
        {{|n = Shape(x) m = Shape(z) parts = Concat<axis = 0>(n, m)}}
        y, rest = Split(both, {{@[4, 4]|parts}}) }"""
    feeds = [{"x": normal(7), "z": normal(3)}]
    assert_repairs(*variants(graph), feeds, tmp_path, dynamic={("x", 0): "n", ("z", 0): "m"})


def test_a_narrow_band_is_a_warning_and_a_longest_length_is_not(tmp_path):
    graph = """g (float[1, 2, t] x) => (y) { p = MaxPool<kernel_shape = [4], strides = [4]>(x)
        [bad] y = Add(p, k) }"""
    assert "Add 'bad' needs that" in checked(variants(graph, k=normal(2, 5))[0], tmp_path)
    graph = """g (float[t] x) => (y) { t = Shape(x) part = Slice(k, @[0], t) y = Add(x, part) }"""
    assert checked(variants(graph, k=normal(512))[0], tmp_path) == ""


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "p = MaxPool<kernel_shape = [1, 1], strides = [2, 4]>(x) y = Add(p, k)",
            "h = 15 or 16 and w = 21 to 24",
        ),
        ("y = Reshape(x, @[1, 2, 48])", "h*w = 48"),
    ],
)
def test_a_traced_size_is_stated_only_as_far_as_it_is_known(tmp_path, body, words):
    model, _ = variants(f"g (float[1, 2, h, w] x) => (y) {{ {body} }}", k=cells(8, 6))
    assert f"is right only for {words}\n" in checked(model, tmp_path)
    changes = onnxrun.repair(tmp_path / "model.onnx", tmp_path / "fixed.onnx").changes
    assert changes[0].reason == f"tracing froze {words} into it"
