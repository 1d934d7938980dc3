"""Operators whose meaning has changed. ONNX Runtime lacks most of them before opset 7."""

import numpy as np
import onnx
import pytest

import onnxrun
from differential import check, node
from support import build, command, load, normal, saved

RUNS = [{"x": normal(2, 3, 4, 5)}, {"x": normal(1, 3, 4, 2)}]
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Less": np.less,
    "Greater": np.greater,
}


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize(
    ("axis", "shape", "meant"),
    [
        (1, (3,), (3, 1, 1)),
        (1, (3, 4), (3, 4, 1)),
        (0, (3,), (3, 1, 1, 1)),
        (None, (3,), (3,)),
        (2, (), ()),
    ],
)
def test_broadcasting_begins_at_an_axis(op, axis, shape, meant):
    w = normal(*shape)
    runs = [{"x": normal(3, 3, rows, 3)} for rows in ((4,) if len(shape) == 2 else (4, 3))]

    def judge(x, z=w):
        return [BINARY[op](x, z.reshape(meant))]

    body = node(op, "x, z", broadcast=1, axis=axis)
    check(body, runs, opset=6, judge=judge, z=w)
    check(body, [run | {"z": w} for run in runs], opset=1, judge=judge)


def over_rows(function, axis):
    return lambda x: function(x.reshape(int(np.prod(x.shape[:axis])), -1)).reshape(x.shape)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


SLOPES = np.float32([0.1, 2, -1])
WEIGHTS = {"slopes": SLOPES, "two": np.float32(2), "parts": np.float32([1, 2])}
PADS = [(0, 0), (0, 1), (2, 0), (0, 1)]


@pytest.mark.parametrize(
    ("opset", "body", "judge"),
    [
        (6, "y = PRelu(x, slopes)", lambda x: np.where(x < 0, x * SLOPES[:, None, None], x)),
        (1, "y = PRelu(x, two)", lambda x: np.where(x < 0, 2 * x, x)),
        (1, 'y = Cast<to = "INT32">(x)', np.int32),
        (1, "y = Relu<consumed_inputs = [0]>(x)", lambda x: np.maximum(x, 0)),
        (1, "y = Concat(x, x)", lambda x: np.concatenate([x, x], 1)),
        (1, "y = Reshape<shape = [0, -1]>(x)", lambda x: x.reshape(len(x), -1)),
        (1, "y = Tile(x, two, two)", lambda x: np.tile(x, (2, 1))),
        (1, "a, y = Split<axis = 1>(x, parts)", lambda x: x[:, 1:]),
        (2, "a, y = Split<axis = 1, split = [2, 1]>(x)", lambda x: x[:, 2:]),
        (1, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)", lambda x: x[:, :, 1:-1]),
        (
            1,
            "y = Pad<paddings = [0, 0, 2, 0, 0, 1, 0, 1], value = 1.5>(x)",
            lambda x: np.pad(x, PADS, constant_values=1.5),
        ),
        (
            2,
            'y = Pad<pads = [0, 0, 2, 0, 0, 1, 0, 1], mode = "reflect">(x)',
            lambda x: np.pad(x, PADS, "reflect"),
        ),
        (
            1,
            "y = Upsample<height_scale = 2.0, width_scale = 3.0>(x)",
            lambda x: x.repeat(2, 2).repeat(3, 3),
        ),
        (
            1,
            'y = Upsample<height_scale = 2.0, width_scale = 1.0, mode = "bilinear">(x)',
            lambda x: (x[:, :, [0, 0, 1, 1, 2, 2, 3, 3]] + x[:, :, [0, 1, 1, 2, 2, 3, 3, 3]]) / 2,
        ),
        (1, "y, i = TopK<k = 2, axis = 1>(x)", lambda x: -np.sort(-x, 1)[:, :2]),
        (1, "y = Clip<min = -0.5>(x)", lambda x: np.maximum(x, -0.5)),
        (6, "y = Clip<min = 0.0, max = 1.0>(x)", lambda x: x.clip(0, 1)),
        (6, "y = Dropout<is_test = 1, ratio = 0.9>(x)", lambda x: x),
        (7, "d, y = Dropout(x)", np.ones_like),
        (10, "d, y = Dropout(x)", lambda x: np.ones(x.shape, bool)),
        (1, "y = Softmax(x)", over_rows(softmax, 1)),
        (1, "y = LogSoftmax<axis = 2>(x)", over_rows(lambda x: np.log(softmax(x)), 2)),
        (1, "y = Hardmax<axis = 0>(x)", lambda x: np.float32(x == x.max())),
        (1, "y = ReduceSum<axes = [1], keepdims = 0>(x)", lambda x: x.sum(1)),
        (1, "y = GlobalLpPool<p = 1.0>(x)", lambda x: abs(x).sum((2, 3), keepdims=True)),
    ],
)
def test_an_operator_has_the_meaning_of_its_opset(opset, body, judge):
    check(body, RUNS, opset=opset, judge=lambda x: [judge(x)], **WEIGHTS)


@pytest.mark.parametrize(("opset", "gamma"), [(1, 1.0507), (6, 1.05070102214813232421875)])
def test_selu_once_had_shorter_constants(opset, gamma):
    session = load(build("g (float x) => (y) { y = Selu(x) }", opset))
    assert session.run({"x": np.float32(1)})["y"] == np.float32(gamma)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Upsample<scales = [1.0, 1.0, 1.5, 2.5]>(x)"),
        (9, 'y = Upsample<mode = "linear">(x, scales)'),
        (10, "y = Resize(x, scales)"),
        (10, 'y = Resize<mode = "linear">(x, scales)'),
        (7, "y = BatchNormalization(x, slopes, slopes, slopes, ones)"),
    ],
)
def test_agrees_with_onnx_runtime(opset, body):
    scales = np.float32([1, 1, 1.5, 2])
    check(body, RUNS, opset=opset, scales=scales, slopes=SLOPES, ones=np.ones(3, np.float32))


def test_one_hot_once_ignored_negative_indices():
    for opset, row in ((9, [0, 0]), (11, [0, 1])):
        model = build("g () => (y) { y = OneHot(i, two, ends) }", opset, i=[-1], two=2, ends=[0, 1])
        assert load(model).run({})["y"].tolist() == [row]


def test_repair_and_save_keep_old_broadcasting(tmp_path):
    body = "y = Add<broadcast = 1, axis = 1>(x, w)"
    model = build(f"g (float[n,3,4] x) => (float[n,3,4] y) {{ {body} }}", 6, w=SLOPES)
    path = saved(model, tmp_path)
    onnxrun.repair(path, tmp_path / "fixed.onnx")
    assert command("shapes", path, "--save", tmp_path / "saved.onnx").returncode == 0
    for name in ("saved.onnx", "fixed.onnx"):
        graph = onnx.load(tmp_path / name).graph
        assert graph.node == model.graph.node
        assert {info.name for info in graph.value_info} <= {"w"}


@pytest.mark.parametrize(("opset", "ir", "news"), [(99, 10, "opset 99"), (17, 99, "IR version 99")])
def test_a_newer_model_runs_with_a_warning(opset, ir, news, tmp_path):
    model = build("g () => (y) { y = Neg(one) }", opset, one=1)
    model.ir_version = ir
    with pytest.warns(UserWarning, match=news):
        assert load(model).run({})["y"] == -1
    path = saved(model, tmp_path)
    ran, checked = command(path), command("check", path)
    assert (ran.returncode, checked.returncode) == (0, 0)
    assert news in ran.stderr
    assert news in checked.stdout
