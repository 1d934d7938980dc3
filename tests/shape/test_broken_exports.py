"""Exports that break as in public reports: each is explained, and then runs or is mended."""

import numpy as np
import onnx
import pytest

import onnxrun
from support import assert_matches_reference, assert_repairs, build, load, normal, saved


def test_reshape_after_a_time_distributed_dense(tmp_path):
    def network(restore):
        graph = f"""g (float[batch, time, 512] input) => (float[?, ?, 8, 64] y) {{
            [flatten] rows = Reshape(input, flat)
            product = MatMul(rows, w)
            {restore}
            [heads] y = Reshape(dense, target) }}"""
        return build(graph, flat=[-1, 512], w=normal(512, 512), target=[0, 0, 8, 64])

    broken = network("dense = Identity(product)")
    meant = network("sizes = Shape(input) dense = Reshape(product, sizes)")
    feeds = {"input": normal(2, 100, 512)}
    with pytest.raises(onnxrun.Error) as failure:
        onnxrun.Session(saved(broken, tmp_path)).run(feeds)
    assert failure.value.node == "heads"
    assert str(failure.value).splitlines() == [
        "Reshape 'heads' cannot turn 102400 elements into 52428800",
        "  data    'dense'  float32[batch*time, 512] = [200, 512]",
        "  target  constant [0, 0, 8, 64] = [200, 512, 8, 64]",
        "  cause   a 0 in the target copies the data's size on that axis",
        "          Reshape 'flatten' merged axes 0 and 1 of input 'input' [2, 100, 512] into 200",
        "  note    this fails for every non-empty input",
        f"  help    [batch, time, 8, 64] would fit: onnxrun repair {tmp_path}/model.onnx"
        " --output fixed.onnx",
    ]
    assert_repairs(broken, meant, [feeds, {"input": normal(3, 1, 512)}], tmp_path)


def test_transposes_after_a_channels_last_conv3d_and_batch_norm(tmp_path):
    def network(before, after):
        graph = f"""g (float[1, 4, 6, 6, 3] x) => (float[1, 4, 6, 6, 3] y) {{
            first = Transpose<perm = [0, 4, 1, 2, 3]>(x)
            conv = Conv<pads = [1, 1, 1, 1, 1, 1]>(first, w)
            [to_norm] moved = Transpose<perm = {before}>(conv)
            norm = BatchNormalization(moved, any, any, any, positive)
            [from_norm] y = Transpose<perm = {after}>(norm) }}"""
        return build(graph, w=normal(3, 3, 3, 3, 3), any=normal(3), positive=1 + normal(3) ** 2)

    broken, meant = network([0, 4, 2, 3], [0, 2, 3, 1]), network([0, 1, 2, 3, 4], [0, 2, 3, 4, 1])
    feeds = {"x": normal(1, 4, 6, 6, 3)}
    assert_matches_reference(meant, feeds)
    with pytest.raises(onnxrun.Error, match=r"'to_norm' has perm .* 4 axes, but its data has 5"):
        load(broken)
    assert_repairs(broken, meant, [feeds], tmp_path)


def test_weights_of_a_plain_mlp_get_value_info(tmp_path):
    graph = """g (float[1, 259] x) => (float[1, 518] y) {
        a = Gemm<transB = 1>(x, w, b) r = Relu(a) c = Gemm<transB = 1>(r, v) y = Sigmoid(c) }"""
    model = build(graph, 13, w=normal(128, 259), b=normal(128), v=normal(518, 128))
    assert_matches_reference(model, {"x": normal(1, 259) / 100})
    onnxrun.shapes(saved(model, tmp_path), save=tmp_path / "annotated.onnx")
    infos = onnx.load(tmp_path / "annotated.onnx").graph.value_info
    assert {i.name: [d.dim_value for d in i.type.tensor_type.shape.dim] for i in infos} == {
        "w": [128, 259],
        "b": [128],
        "v": [518, 128],
        "a": [1, 128],
        "r": [1, 128],
        "c": [1, 518],
    }


@pytest.mark.parametrize("shape", [[7], [4, 7]])
def test_dense_behind_an_if_on_the_rank(tmp_path, shape):
    weights = {"w": normal(7, 3), "b": normal(3)}
    signature = f"g (float{shape} x) => (float{[*shape[:-1], 3]} y)"
    graph = f"""{signature} {{
        sizes = Shape(x) rank = Size(sizes) is_matrix = Equal(rank, two)
        [If_4] y = If(is_matrix) <
            then_branch = matrix () => (fused) {{ [Gemm_5] fused = Gemm(x, w, b) }},
            else_branch = other () => (biased) {{
                product = MatMul(x, w)
                biased = If(one) <
                    then_branch = bias () => (sum) {{ sum = Add(product, b) }},
                    else_branch = none () => (same) {{ same = Identity(product) }}> }}> }}"""
    scripted = build(graph, 9, one=1, two=2, **weights)
    meant = build(f"{signature} {{ p = MatMul(x, w) y = Add(p, b) }}", **weights)
    feeds = {"x": normal(*shape)}
    expected = feeds["x"] @ weights["w"] + weights["b"]
    np.testing.assert_allclose(load(scripted).run(feeds)["y"], expected, rtol=1e-5)
    problems = onnxrun.check(saved(scripted, tmp_path)).problems
    assert not any(problem.is_error for problem in problems)
    assert ("Gemm_5" in [problem.node for problem in problems]) == (len(shape) == 1)
    assert assert_repairs(scripted, meant, [feeds], tmp_path).remaining == []


def test_batch_stays_unknown_after_pad(tmp_path):
    graph = """g (float[-1, 3, 8, 8] x) => (float[0, 2, 4, 4] y) <float[0, 3, 9, 9] padded> {
        [pad] padded = Pad(x, pads) y = Conv<strides = [2, 2]>(padded, w) }"""
    weights = {"pads": [0, 0, 0, 0, 0, 0, 1, 1], "w": normal(2, 3, 3, 3)}
    broken = build(graph, **weights)
    meant = build(graph.replace("[-1,", "[n,").replace("[0,", "[n,"), **weights)
    runs = [{"x": normal(batch, 3, 8, 8)} for batch in (1, 5)]
    assert load(broken).run(runs[1])["y"].shape == (5, 2, 4, 4)
    assert onnxrun.shapes(saved(broken, tmp_path)).tensors["padded"].shape == ("x_0", 3, 9, 9)
    assert [p.node for p in onnxrun.check(tmp_path / "model.onnx").problems] == ["", "pad"]
    assert assert_repairs(broken, meant, runs, tmp_path).remaining == []
