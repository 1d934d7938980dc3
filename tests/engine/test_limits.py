"""Small files that ask for very much."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest

import onnxrun
from support import build, command, load, normal, saved

MANY = 65
ONES = ",".join("1" * MANY)


@pytest.mark.parametrize(
    "graph",
    [
        f"g (float[{ONES}] x) => (x) {{}}",
        f"g () => (w) <float[{ONES}] w = {{1}}> {{}}",
        f"g (float x) => (y) <int64[{MANY}] to = {{{ONES}}}> {{ y = Reshape(x, to) }}",
    ],
)
def test_refuses_more_than_64_axes(graph):
    with pytest.raises(onnxrun.Error, match="more than 64 axes"):
        load(build(graph))


def test_refuses_them_in_a_run_too():
    session = load(build("g (float[] x, int64[n] to) => (y) { y = Expand(x, to) }"))
    with pytest.raises(onnxrun.Error, match="more than 64 axes"):
        session.run({"x": 1, "to": [1] * MANY})


def test_takes_64_axes():
    x = normal(3, *[1] * 30, 2, 2, *[1] * 30, 3)
    model = build("g (float[] x) => (y) { t = Transpose(x) y = Add(t, x) }")
    assert np.array_equal(load(model).run({"x": x})["y"], x.T + x)


@pytest.mark.parametrize(
    ("first", "operator"),
    [("float[1] v0 = {1}", "Concat<axis = 0>"), ('string[1] v0 = {"a"}', "StringConcat")],
)
def test_folding_leaves_what_keeps_doubling_to_the_run(first, operator):
    nodes = " ".join(f"v{i + 1} = {operator}(v{i}, v{i})" for i in range(45))
    session = load(build(f"g () => (v45) <{first}> {{ {nodes} }}", opset=20), memory_limit=10**6)
    assert session.outputs[0].shape in ((2**45,), (1,))
    with pytest.raises(onnxrun.Error, match="memory limit"):
        session.run({})


def nested(depth):
    graph = "() => (y0) { y0 = Neg(x) }"
    for i in range(1, depth + 1):
        other = f"b () => (z{i}) {{ z{i} = Abs(x) }}"
        graph = f"() => (y{i}) {{ y{i} = If(c) <then_branch = a {graph}, else_branch = {other}> }}"
    return graph.replace("()", "g (bool c, float x)", 1)


def test_takes_31_nested_subgraphs():
    assert load(build(nested(31))).run({"c": np.array(True), "x": 2})["y31"] == -2


def test_names_the_nesting_among_the_causes_of_a_failed_parse():
    model = onnx.ModelProto()
    deepest = model.graph
    for _ in range(40):
        deepest = deepest.node.add().attribute.add().g
    with pytest.raises(onnxrun.Error, match=r"cannot be parsed: .* more than 31 deep"):
        load(model)


@pytest.mark.parametrize("name", ["a\0b", "a" * 70_000], ids=["null", "long"])
def test_refuses_a_name_that_a_zip_would_cut(tmp_path, name):
    model = build("g () => (y) { y = Neg(w) }", w=normal(1))
    model.graph.output[0].name = model.graph.node[0].output[0] = name
    shown = command(saved(model, tmp_path), "--output", tmp_path / "all.npz")
    assert (shown.returncode, (tmp_path / "all.npz").exists()) == (1, False)
    assert "a zip cannot hold the name" in shown.stderr


def test_refuses_sparse_weights_of_more_than_a_gibibyte():
    model = build("g () => (w) {}")
    values = onnx.numpy_helper.from_array(np.float32([1]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(values, indices, [2**28 + 1])
    )
    with pytest.raises(onnxrun.Error, match="'w' takes the model's sparse tensors beyond 1 GiB"):
        load(model)


def test_refuses_an_archive_by_what_it_would_unpack_to(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (2**29,)}
    )
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header.getvalue() + bytes(2**20))
    done = command(
        saved(build("g (float[n] x) => (x) {}"), tmp_path), "--input", tmp_path / "x.npz"
    )
    assert done.returncode == 1
    assert "would unpack to 2147483776 bytes" in done.stderr


def test_the_command_takes_a_memory_limit(tmp_path):
    model = saved(build("g (float[n] x) => (y) { y = Neg(x) }"), tmp_path)
    np.save(tmp_path / "x.npy", normal(1000))
    refused, allowed = (
        command(model, "--input", tmp_path / "x.npy", "--memory-limit", size)
        for size in ("3KB", "1MB")
    )
    assert (refused.returncode, allowed.returncode) == (1, 0)
    assert "largest 'y'  float32[1000], 4000 bytes" in refused.stderr


def test_takes_thousands_of_inputs_that_share_an_axis():
    names = [f"x{i}" for i in range(3000)]
    inputs = ", ".join(f"float[n] {name}" for name in names)
    session = load(build(f"g ({inputs}) => (y) {{ y = Sum({', '.join(names)}) }}"))
    assert session.run(dict.fromkeys(names, np.float32([1])))["y"] == 3000


@pytest.mark.parametrize("verb", ["run", "shapes", "check", "repair", "bench"])
@pytest.mark.parametrize("size", [2, 3], ids=["sound", "faulty"])
def test_names_from_a_model_stay_text(tmp_path, verb, size):
    model = build(
        "g (float[NNNNNN,2] IIIIII) => (OOOOOO) { [AAAAAA] OOOOOO = Add(IIIIII, w) }",
        w=normal(size),
    )
    contents = model.SerializeToString()
    for letter in b"NIOA":
        contents = contents.replace(bytes([letter] * 6), b'\x1b"\xc2\x9b\xff' + bytes([letter]))
    (tmp_path / "model.onnx").write_bytes(contents)
    np.save(tmp_path / "x.npy", normal(1, 2))
    words = {
        "run": ["--input", "x.npy"],
        "repair": ["repair", "--output", "fixed.onnx"],
        "bench": ["bench", "--input", "x.npy", "--runs", 1, "--profile", "trace.json"],
    }.get(verb, [verb])
    shown = command(*words, "model.onnx", cwd=tmp_path)
    assert shown.returncode == (size == 3)
    as_json = command(*words, "model.onnx", "--json", cwd=tmp_path).stdout
    assert json.loads(as_json)
    assert not {"\x1b", "\x9b"} & set(shown.stdout + shown.stderr + as_json)
    if verb == "bench" and size == 2:
        assert json.loads((tmp_path / "trace.json").read_text())
