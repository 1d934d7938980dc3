import json

import numpy as np
import onnx
import pytest

import onnxrun
from differential import Draw, model_for, node, seeds
from random_graph import Graph, arithmetic_on_sizes
from support import build, command, load, normal, reference, saved

POOL = """g (float[batch, 3, h] x, float[batch, ?] other) => (y, found) {
    y = Conv<strides = [2], pads = [1, 1]>(x, w) found = NonZero(other) }"""


@pytest.fixture
def pool(tmp_path):
    return saved(build(POOL, w=normal(64, 3, 3)), tmp_path)


def test_json_has_inputs_weights_and_results(pool):
    report = json.loads(command("shapes", pool, "--json").stdout)
    assert report["symbols"] == {
        "batch": {"input": "x", "axis": 0},
        "h": {"input": "x", "axis": 2},
        "other_1": {"input": "other", "axis": 1},
    }
    assert report["tensors"] == {
        "x": {"dtype": "float32", "shape": ["batch", 3, "h"]},
        "other": {"dtype": "float32", "shape": ["batch", "other_1"]},
        "w": {"dtype": "float32", "shape": [64, 3, 3]},
        "y": {"dtype": "float32", "shape": ["batch", 64, "(h+1)//2"]},
        "found": {"dtype": "int64", "shape": [2, None]},
    }


def test_text_says_what_it_assumes(pool):
    text = command("shapes", pool).stdout
    assert "y      float32[batch, 64, (h+1)//2]" in text
    assert "assumes that axis 0 of x and axis 0 of other have one size" in text


def test_dim_puts_numbers_in(pool):
    assert onnxrun.shapes(pool, dims={"h": 9}).tensors["y"].shape == ("batch", 64, 5)
    done = command("shapes", pool, "--dim", "bach=2")
    assert (done.returncode, "did you mean 'batch'" in done.stderr) == (1, True)


def test_a_fault_leaves_the_rest_known_and_nothing_is_saved(tmp_path):
    graph = "g (float[n, 4] x) => (a, b) { a = Relu(x) [bad] b = MatMul(x, w) }"
    path = saved(build(graph, w=normal(3, 2)), tmp_path)
    shapes = onnxrun.shapes(path)
    assert (shapes.tensors["a"].shape, shapes.tensors["b"].shape) == (("n", 4), None)
    assert [problem.node for problem in shapes.problems] == ["bad"]
    assert command("shapes", path, "--save", tmp_path / "out.onnx").returncode == 1
    assert not (tmp_path / "out.onnx").exists()


def test_save_changes_nothing_but_annotations(tmp_path):
    graph = "g (float[n, 3] x) => (float[n, 2] y) { a = MatMul(x, w) unused = Neg(a) y = Relu(a) }"
    model = build(graph, w=normal(3, 2))
    model.doc_string = "kept"
    onnx.helper.set_model_props(model, {"licence": "kept too"})
    onnxrun.shapes(saved(model, tmp_path), save=tmp_path / "out.onnx")
    annotated = onnx.load(tmp_path / "out.onnx")
    assert [info.name for info in annotated.graph.value_info] == ["w", "a", "unused"]
    annotated.graph.ClearField("value_info")
    assert annotated == model


@pytest.mark.parametrize("folder", [".", "elsewhere"])
def test_save_keeps_external_data_valid(tmp_path, folder):
    w = normal(3, 600)
    model = build("g (float[n, 3] x) => (float[n, 600] y) { y = MatMul(x, w) }", w=w)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="w.bin")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/w.bin").write_text("someone else's")
    onnxrun.shapes(tmp_path / "model.onnx", save=tmp_path / folder / "out.onnx")
    [weight] = onnx.load(tmp_path / folder / "out.onnx").graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weight), w)
    assert (tmp_path / "elsewhere/w.bin").read_text() == "someone else's"


def assert_forms_hold(model, runs, folder, closed=True):
    """Each printed size must be what a run gives, whenever the run succeeds."""
    shapes = onnxrun.shapes(saved(model, folder))
    names = [name for each in model.graph.node for name in each.output]
    session = load(model, optimize=False)
    for feeds in runs:
        sizes = {name: feeds[source].shape[axis] for name, (source, axis) in shapes.symbols.items()}
        for name, result in session.run(feeds, names).items():
            info = shapes.tensors[name]
            assert not closed or None not in info.shape, name
            for array in result if info.is_sequence else [result]:
                assert info.dtype == array.dtype.name
                for size, actual in zip(info.shape, array.shape, strict=True):
                    assert size is None or eval(str(size), {}, sizes) == actual, (name, size, sizes)


@seeds(120)
def test_closed_forms_hold_in_random_graphs(tmp_path, seed):
    draw = Draw(seed)
    graph = Graph(draw)
    graph.grow(draw.int(3, 16))
    outputs = ", ".join(tensor.name for tensor in graph.tensors)
    model = model_for(graph.body, graph.runs, outputs, **graph.weights)
    # What a Compress keeps depends on data, and what a Loop carries may change its size.
    closed = "Compress" not in graph.body and "Loop" not in graph.body
    assert_forms_hold(model, graph.runs, tmp_path, closed)


@seeds(80)
def test_closed_forms_hold_for_random_arithmetic_on_sizes(tmp_path, seed):
    graph, values = arithmetic_on_sizes(Draw(seed), least=1)
    clipped = [graph.emit("Clip", value, np.int64(0), np.int64(500)) for value in values]
    outputs = ", ".join(graph.emit("ConstantOfShape", size) for size in clipped)
    model = model_for(graph.body, graph.runs, outputs, **graph.weights)
    assert_forms_hold(model, graph.runs, tmp_path, closed=False)


def random_node(draw):
    """One node on a float[1, 4, h, w], and its constants."""
    kernel, steps = draw.ints(2, 1, 4), {"strides": draw.ints(2, 1, 3)}
    pads = {"pads": [draw.int(0, size - 1) for size in kernel * 2]}
    padding = draw.pick(pads, pads, {"auto_pad": draw.pick("SAME_UPPER", "SAME_LOWER", "VALID")})
    spread = {"dilations": draw.ints(2, 1, 2)} if padding is pads else {}
    pool = {"kernel_shape": kernel, "ceil_mode": draw.flag() if padding is pads else 0}
    bounds = [[draw.pick(draw.int(-9, 9), 2**31 - 1, -(2**63), 2**63 - 1)] for _ in range(2)]
    w = {"w": draw.array([4, 4, *kernel])}
    return draw.pick(
        (node("Conv", "x, w", **steps, **padding, **spread), w),
        (node("ConvTranspose", "x, w", **steps, **padding, **spread), w),
        (node(draw.pick("MaxPool", "AveragePool"), **pool, **steps, **padding), {}),
        (node("Pad", "x, p"), {"p": [0, 0, *draw.ints(2, -3, 3)] * 2}),
        (
            node("Slice", "x, a, b, axis, step"),
            {"a": bounds[0], "b": bounds[1], "axis": [2], "step": [draw.pick(1, 2, 5, -1, -3)]},
        ),
        (node("Resize", 'x, "", s'), {"s": np.float32([1, 1, draw.pick(0.5, 1.5, 2), 0.25])}),
        (node("Split", "x", "y, y2, y3", axis=2, num_outputs=3), {}),
        (node("Reshape", "x, s"), {"s": draw.pick([-1, 8], [0, 2, -1], [0, 0, -1, 0])}),
        (node(draw.pick("SpaceToDepth", "DepthToSpace"), blocksize=2), {}),
        (node("Flatten", axis=draw.int(-4, 4)), {}),
    )


@seeds(150)
def test_a_rule_gives_the_same_with_symbols_as_with_numbers(tmp_path, seed):
    draw = Draw(seed)
    body, weights = random_node(draw)
    model = build(f"g (float[1, 4, h, w_] x) => (y) {{ {body} }}", 19, **weights)
    session, runs = load(model), []
    for size in [*range(1, 14), 16, 24]:
        feeds = {"x": normal(1, 4, size, draw.pick(12, draw.int(1, 20)))}
        try:
            session.run(feeds)
        except onnxrun.Error:
            continue
        runs.append(feeds)
    assert runs
    assert_forms_hold(model, runs, tmp_path)


def test_saved_annotations_satisfy_onnx_runtime(pool, tmp_path):
    onnxrun.shapes(pool, save=tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    feeds = {"x": normal(2, 3, 9), "other": normal(2, 5)}
    assert reference(onnx.load(tmp_path / "out.onnx"), feeds)["y"].shape == (2, 64, 5)
