"""What breaks the standard but has one possible meaning runs, and `check` warns of it."""

import numpy as np
import onnx
import pytest

import onnxrun
from support import (
    assert_close,
    assert_gives,
    assert_matches_reference,
    assert_repairs,
    build,
    load,
    normal,
    saved,
)

W = normal(3, 4)


def warnings_of(model, folder):
    problems = onnxrun.check(saved(model, folder)).problems
    assert not any(problem.is_error for problem in problems)
    return [problem.message for problem in problems]


def test_a_squeeze_that_drops_a_batch_of_one_before_a_gemm(tmp_path):
    graph = """g (float[batch, 4, 2, 2] x) => (y) { p = GlobalAveragePool(x) [drop] s = Squeeze(p)
        g = Gemm<transB = 1>(s, w, b) y = Relu(g) }"""
    model = build(graph, w=W, b=normal(3))
    assert_matches_reference(model, *[{"x": normal(batch, 4, 2, 2)} for batch in (1, 3, 1)])
    (warning,) = warnings_of(model, tmp_path)
    assert "Squeeze 'drop' lists no axes, so it also drops the axis of size batch" in warning


@pytest.mark.parametrize("weights", ["w = Identity(real)", "w = DequantizeLinear(bytes, scale)"])
def test_a_gemm_takes_a_vector_as_a_row(tmp_path, weights):
    def model(shape):
        graph = (
            f"g (float[3] x) => (float[1, 4] y) {{ {weights} a = Reshape(x, s) y = Gemm(a, w) }}"
        )
        return build(graph, real=W, bytes=np.int8(30 * W), scale=np.float32(0.5), s=shape)

    feeds = {"x": normal(3)}
    assert_close(load(model([3])).run(feeds)["y"], load(model([1, 3])).run(feeds)["y"])
    assert "gets a vector as A" in warnings_of(model([3]), tmp_path)[0]
    assert assert_repairs(model([3]), model([1, 3]), [feeds], tmp_path).remaining == []


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_a_scalar_may_be_fed_as_one_element(shape):
    model = build("g (float[n] x, float rate) => (y, same) { y = Mul(x, rate) same = Abs(rate) }")
    feeds = {"x": np.float32([1, 2]), "rate": np.full(shape, 3, np.float32)}
    assert_gives(model, (feeds, np.float32([3, 6]), np.array(3, np.float32)))


@pytest.mark.parametrize("size", [0, 2])
def test_a_scalar_takes_no_other_number_of_elements(size):
    with pytest.raises(onnxrun.Error, match="needs rank 0, but got rank 1"):
        load(build("g (float x) => (y) { y = Neg(x) }")).run({"x": normal(size)})


def adder(*copies, inputs=""):
    size = len(copies[0])
    model = build(f"g (float[{size}] x{inputs}) => (float[{size}] y) {{ y = Add(x, w) }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, "w") for w in copies)
    return model


@pytest.mark.parametrize("size", [4, 50_000])
@pytest.mark.parametrize("listings", [0, 2])
def test_a_weight_that_is_stored_twice(tmp_path, size, listings):
    w, feeds = normal(size), {"x": normal(size, seed=1)}
    model = adder(w, w, inputs=f", float[{size}] w" * listings)
    assert_gives(model, (feeds, feeds["x"] + w))
    assert "weight 'w' is stored twice" in warnings_of(model, tmp_path)[0]
    assert assert_repairs(model, adder(w), [feeds], tmp_path).remaining == []


@pytest.mark.parametrize("size", [4, 50_000])
def test_two_weights_of_one_name_that_differ_have_no_meaning(tmp_path, size):
    other = normal(size)
    other[-1] += 1
    path = saved(adder(normal(size), other), tmp_path)
    for use in (
        onnxrun.Session,
        onnxrun.check,
        lambda path: onnxrun.repair(path, tmp_path / "new"),
    ):
        with pytest.raises(onnxrun.Error, match="two weights are named 'w', and they differ"):
            use(path)


def batch_norm(opset, outputs="y, mean, variance, saved_mean, saved_variance", read="y", given=""):
    graph = f"""g (float[2, 1, 1] x) => ({read}) {{
        {outputs} = BatchNormalization<epsilon = 0.0{given}>(x, one, zero, zero, one) }}"""
    return build(graph, opset, one=np.float32([1]), zero=np.float32([0]))


COLUMN = np.float32([1, 5]).reshape(2, 1, 1)


@pytest.mark.parametrize("opset", [6, 7, 9, 13])
@pytest.mark.parametrize("outputs", ["y, a, b, c, d", 'y, "", "", c, d'])
def test_an_old_batch_normalization_with_statistics_that_nothing_reads(tmp_path, opset, outputs):
    model = batch_norm(opset, outputs)
    assert_gives(model, ({"x": COLUMN}, (COLUMN - 3) / 2))
    (warning,) = warnings_of(model, tmp_path)
    assert "as in training" in warning


def test_is_test_outweighs_the_outputs_of_a_batch_normalization(tmp_path):
    model = batch_norm(6, given=", is_test = 1")
    assert_gives(model, ({"x": COLUMN}, COLUMN))
    assert warnings_of(model, tmp_path) == []


def test_saved_statistics_that_are_read_are_refused():
    with pytest.raises(onnxrun.Error, match="output 4 of BatchNormalization"):
        load(batch_norm(9, read="saved_variance"))


@pytest.mark.parametrize(
    "body",
    [
        "y, mean, inverse, sum = com.microsoft.SkipLayerNormalization(x, x, w)",
        "y, inverse = com.microsoft.SimplifiedLayerNormalization(x, w)",
    ],
)
def test_statistics_that_nothing_reads_are_no_fault(tmp_path, body):
    model = build(f"g (float[1, n, 4] x) => (y) {{ {body} }}", w=normal(4))
    assert warnings_of(model, tmp_path) == []
    onnxrun.repair(tmp_path / "model.onnx", tmp_path / "fixed.onnx")
    assert onnx.load(tmp_path / "fixed.onnx").graph.node == model.graph.node


def test_an_unknown_operator_that_nothing_needs_is_a_warning(tmp_path):
    model = build("g (float[3] x) => (y) { [spare] z = Mystery(x) y = Neg(x) }")
    (warning,) = warnings_of(model, tmp_path)
    assert "Mystery 'spare' is not supported" in warning
