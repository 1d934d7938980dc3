import json
import subprocess
import sys

import numpy as np
import pytest

import onnxrun
from differential import Draw, model_for, seeds
from random_graph import Graph
from support import HAS_INT16, build, command, load, normal, relative_error, saved

CHAIN = """g (float[1, 8, 40, 40] x) => (y) {
    [stem] a = Conv(x, w)
    [act] b = Relu(a)
    [gain] c = Mul(b, k)
    [flat] d = Flatten(c)
    [last] y = Softsign(d)
}"""
W = normal(16, 8, 3, 3) / 8
FEEDS = {"x": normal(1, 8, 40, 40)}


def chain(folder, name="model.onnx", text=CHAIN, gain=1.0):
    return saved(build(text, w=W, k=np.float32(gain)), folder, name)


def test_the_rewrites_agree_whatever_the_layouts(tmp_path):
    found = onnxrun.compare(chain(tmp_path), FEEDS, tolerance=1e-5)
    assert (found.passed, found.diverging) == (True, [])
    assert found.compared >= 3
    assert (found.outputs["y"].node, found.outputs["y"].op) == ("last", "Softsign")


@seeds(40)
def test_rewritten_random_graphs_keep_the_meaning_of_each_name(seed, tmp_path):
    graph = Graph(Draw(seed), False)
    graph.grow(20)
    model = model_for(graph.body, graph.runs, graph.tensors[-1].name, **graph.weights)
    assert onnxrun.compare(saved(model, tmp_path), graph.runs[0], tolerance=1e-3).diverging == []


def test_it_names_the_first_node_that_differs(tmp_path):
    model, other = chain(tmp_path), chain(tmp_path, "other.onnx", gain=1.1)
    found = onnxrun.compare(model, FEEDS, other=other)
    assert not found.passed
    assert [(each.tensor, each.node) for each in found.diverging] == [
        ("c", "gain"),
        ("d", "flat"),
        ("y", "last"),
    ]
    assert found.diverging[0].error == pytest.approx(0.1, rel=0.06)
    exact = relative_error(*(onnxrun.Session(path).run(FEEDS)["y"] for path in (other, model)))
    assert found.outputs["y"].error == pytest.approx(exact, rel=1e-4)
    assert onnxrun.compare(model, FEEDS, other=other, tolerance=0.2).passed


@pytest.mark.parametrize("value", [1e3, np.nan, np.inf])
def test_one_element_of_a_large_tensor_is_enough(value, tmp_path):
    gain = np.ones((16, 38, 38))
    gain[7, 37, 0] = value
    text = CHAIN.replace("Relu", "Exp")
    found = onnxrun.compare(
        chain(tmp_path, text=text), FEEDS, chain(tmp_path, "other.onnx", text, gain)
    )
    assert found.diverging[0].tensor == "c"
    assert ("NaN" in found.diverging[0].note) == (value != 1e3)


def test_the_same_infinities_are_no_difference(tmp_path):
    model = chain(tmp_path, text=CHAIN.replace("Softsign", "Log"))
    found = onnxrun.compare(model, FEEDS, other=model, tolerance=0)
    assert (found.passed, found.diverging, found.compared) == (True, [], 5)


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("Flatten(c)", "Flatten<axis = 2>(c)", "has the shape [16, 1444], not [1, 23104]"),
        ("y", "z", "is no output of the other file"),
    ],
)
def test_an_output_that_cannot_be_measured_fails(old, new, note, tmp_path):
    other = chain(tmp_path, "other.onnx", CHAIN.replace(old, new))
    found = onnxrun.compare(chain(tmp_path), FEEDS, other=other)
    assert (found.passed, found.outputs["y"].error, found.outputs["y"].note) == (
        False,
        np.inf,
        note,
    )


def test_a_file_in_float16_gets_its_feeds_in_float16(tmp_path):
    half = build(CHAIN.replace("float[", "float16["), w=np.float16(W), k=np.float16(1))
    found = onnxrun.compare(chain(tmp_path), FEEDS, other=saved(half, tmp_path, "half.onnx"))
    assert found.passed
    assert 1e-4 < found.outputs["y"].error < 2e-3


def test_strings_and_sequences(tmp_path):
    text = (
        "g (float[2] x) => (s, q) {{ v = {}(x) s = Cast<to = 8>(v) q = SequenceConstruct(x, v) }}"
    )
    model, other = (saved(build(text.format(op)), tmp_path, f"{op}.onnx") for op in ("Abs", "Neg"))
    feeds = {"x": np.float32([3, 4])}
    assert onnxrun.compare(model, feeds, tolerance=0).passed
    found = onnxrun.compare(model, feeds, other).outputs
    assert (found["s"].error, found["q"].error) == (np.inf, pytest.approx(2**0.5))


def judge(folder, reference, trial):
    """The verdict on two files whose outputs are those arrays."""
    paths = [
        saved(build("g () => (y) { y = Identity(w) }", w=array), folder, f"{i}.onnx")
        for i, array in enumerate((reference, trial))
    ]
    return onnxrun.compare(paths[0], {}, paths[1])


@pytest.mark.parametrize(
    ("reference", "trial", "error"),
    [
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), np.inf),
        (np.float32([-1e9, 3, 4]), np.float32([-1e9, -3, -4]), 2),
        (np.int64([50256, 50000, 464, 1]), np.int64([50256, 50000, 11, 1]), 0.25),
        (np.int64([2**53]), np.int64([2**53 + 1]), 1),
        (np.arange(1000) == 0, np.arange(1000) < 0, 1),
        (np.float64([1e-170]), np.float64([-1e-170]), 2),
        (np.float64([1e200]), np.float64([-1e200]), 2),
    ],
    ids=["nothing finite", "masked", "tokens", "large", "sparse", "tiny", "huge"],
)
def test_what_a_plain_norm_would_hide_fails(reference, trial, error, tmp_path):
    found = judge(tmp_path, reference, trial)
    assert (found.passed, found.outputs["y"].error) == (False, pytest.approx(error))


def test_a_quantized_tensor_is_judged_as_its_readers_see_it(tmp_path):
    model = build("g (float[n] x) => (y) { a = Neg(x) r = Relu(a) y = Sqrt(r) }")
    quantized = build(
        """g (float[n] x) => (y) {
        r = Neg(x) q = QuantizeLinear(r, step) d = DequantizeLinear(q, step) y = Sqrt(d) }""",
        step=np.float32(1),
    )
    paths = saved(model, tmp_path), saved(quantized, tmp_path, "other.onnx")
    found = onnxrun.compare(paths[0], {"x": [-4, 9]}, paths[1], tolerance=0)
    assert (found.passed, found.diverging, found.compared) == (True, [], 2)


def test_a_fault_of_the_other_file_names_it(tmp_path):
    model, other = chain(tmp_path), chain(tmp_path, "other.onnx", CHAIN.replace("x", "z"))
    with pytest.raises(onnxrun.Error, match=r"in '.*other\.onnx': .*'x'"):
        onnxrun.compare(model, FEEDS, other)
    with pytest.raises(ValueError, match="empty"):
        onnxrun.compare(model, FEEDS, "")
    assert command("compare", model, "").returncode == 2


def test_a_precision_is_measured_or_else_refused(tmp_path):
    model = build("g (float[9, 200] x) => (y) { y = MatMul(x, w) }", w=normal(200, 96))
    path, feeds = saved(model, tmp_path), {"x": normal(9, 200)}
    with pytest.raises(onnxrun.Error, match="nothing to compare: the model runs in float32"):
        onnxrun.compare(path, feeds, precision="bfloat16", backend="native")
    if not HAS_INT16:
        return
    exact = relative_error(*(load(model, precision=p).run(feeds)["y"] for p in ("fast", "float32")))
    assert onnxrun.compare(path, feeds, precision="fast").outputs["y"].error == pytest.approx(exact)


@pytest.mark.parametrize("tolerance", [-1, np.nan, np.inf])
def test_a_tolerance_that_decides_nothing_is_refused(tolerance, tmp_path):
    with pytest.raises(onnxrun.Error, match="tolerance must be"):
        onnxrun.compare(chain(tmp_path), FEEDS, tolerance=tolerance)


def test_it_does_not_hold_all_tensors(tmp_path):
    layers = " ".join(f"t{i + 1} = Softsign(t{i})" for i in range(40))
    saved(build(f"g (float[n] t0) => (t40) {{ {layers} }}"), tmp_path)
    program = """
import resource, numpy as np, onnxrun
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
x = np.ones(2_000_000, np.float32)
before = peak()
assert onnxrun.compare("model.onnx", {"t0": x}).compared == 40
assert peak() - before < 10 * x.nbytes
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_the_command(tmp_path):
    model, other = chain(tmp_path), chain(tmp_path, "other.onnx", gain=1.1)
    np.save(tmp_path / "x.npy", FEEDS["x"])
    given = "--input", tmp_path / "x.npy"
    same = command("compare", model, *given, "--backend", "onednn")
    assert (same.returncode, same.stderr) == (0, "")
    differs = command("compare", model, other, *given)
    assert differs.returncode == 1
    assert "3 of 5 tensors are past" in differs.stdout
    assert "Mul 'gain'" in differs.stdout
    assert command("compare", model, other, *given, "--tolerance", 0.2).returncode == 0
    report = json.loads(command("compare", model, other, *given, "--json").stdout)
    assert (report["passed"], report["diverging"][0]["node"]) == (False, "gain")
    assert "the inputs are random" in command("compare", model).stderr
    assert command("compare", model, tmp_path / "absent.onnx", *given).returncode == 1
