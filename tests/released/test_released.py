"""What was written against a release, or stored with one, keeps working.

A release adds to this folder, and changes nothing in it. So far there is 5d7988b.
"""

import json
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import onnxrun
import onnxrun.backend
from support import build, command, compile_program, saved

HERE = Path(__file__).parent
X = np.float32([[1, -2]])
FEEDS = {"x": X, "state": np.float32([[1, 1]])}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = """g (float[n, 2] x, float[n, 2] state) => (float[n, 2] y, float[n, 2] next) {
        [sum] next = Add(x, state) [frozen] flat = Reshape(next, target) y = Relu(flat) }"""
    proto = build(graph, target=[1, 2])
    proto.producer_name = "tests"
    saved(proto, tmp_path)
    return proto


@pytest.mark.parametrize("source", ["program.c", "program.cpp"])
def test_a_compiled_program(source):
    subprocess.run([compile_program(HERE / source)], check=True)


def test_sessions_in_python(model):
    options = {"threads": 2, "optimize": True, "direct_convolution": False, "memory_limit": 2**20}
    for source in ("model.onnx", Path("model.onnx"), model, model.SerializeToString()):
        session = onnxrun.Session(model=source, data_folder=None, **options)
        assert session.run(FEEDS)["y"].tolist() == [[2, 0]]
    fetched = session.run(feeds=FEEDS, outputs=["flat"], timeout=60, cancel=threading.Event())
    assert fetched["flat"].tolist() == [[2, -1]]
    assert session.inputs[0] == onnxrun.TensorInfo("x", "float32", ("n", 2), False, False)
    assert [info.name for info in session.outputs] == ["y", "next"]
    assert session.metadata == onnxrun.Metadata("tests", "", 0, "", "g", "", {})
    session.release_memory()
    with pytest.raises(onnxrun.Error) as failure:
        session.run({"x": X})
    assert (failure.value.kind, failure.value.node, failure.value.tensors) == (
        "argument",
        "",
        ("state",),
    )

    stream = onnxrun.Stream(session=session, carried={"next": "state"})
    assert [stream.run({"x": X}, timeout=60, cancel=None)["y"][0, 0] for _ in range(3)] == [1, 2, 3]
    assert stream.state()["state"].tolist() == [[3, -6]]
    stream.reset()
    assert stream.state() == {}
    assert onnxrun.backend.prepare(model).run([*FEEDS.values()])[0].tolist() == [[2, 0]]


def test_shapes_in_python():
    found = onnxrun.shapes(model="model.onnx", dims={}, save="annotated.onnx")
    assert isinstance(found, onnxrun.Shapes)
    assert (found.symbols, found.tensors["next"].shape, found.problems) == (
        {"n": ("x", 0)},
        ("n", 2),
        [],
    )
    assert found.assumptions
    checkup = onnxrun.check(model="model.onnx", dims=None)
    (problem,) = checkup.problems
    assert checkup == onnxrun.Checkup(
        [onnxrun.Problem(False, problem.message, "frozen", ("target",))], checkup.rules
    )
    repairs = onnxrun.repair(model="model.onnx", output="fixed.onnx", dynamic={("x", 0): "n"})
    change = repairs.changes[0]
    assert change == onnxrun.Change("frozen", change.description, change.reason)
    assert repairs == onnxrun.Repairs(repairs.changes, remaining=[])


def test_the_drop_in():
    cpu = ["CPUExecutionProvider"]
    options = onnxrun.SessionOptions()
    options.graph_optimization_level = onnxrun.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = onnxrun.ExecutionMode.ORT_PARALLEL
    options.execution_order = onnxrun.ExecutionOrder.PRIORITY_BASED
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_free_dimension_override_by_name("n", 1)
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
    run_options = onnxrun.RunOptions()
    run_options.add_run_config_entry("key", "value")
    onnxrun.set_default_logger_severity(3)
    onnxrun.set_default_logger_verbosity(0)
    onnxrun.disable_telemetry_events()

    session = onnxrun.InferenceSession(
        path_or_bytes="model.onnx", sess_options=options, providers=cpu, provider_options=[{}]
    )
    session.set_providers(cpu)
    session.disable_fallback()
    session.enable_fallback()
    (y,) = session.run(output_names=["y"], input_feed=FEEDS, run_options=run_options)
    assert y.tolist() == [[2, 0]]
    assert session.get_inputs()[0] == onnxrun.NodeArg("x", "tensor(float)", ["n", 2])
    assert [output.name for output in session.get_outputs()] == ["y", "next"]
    assert session.get_modelmeta() == onnxrun.ModelMetadata("tests", "", 0, "", "g", "", {})
    assert (
        session.get_providers()
        == onnxrun.get_available_providers()
        == onnxrun.get_all_providers()
        == cpu
    )
    assert (session.get_provider_options(), onnxrun.get_device()) == ({cpu[0]: {}}, "CPU")
    assert (session.get_session_options(), run_options.get_run_config_entry("key")) == (
        options,
        "value",
    )

    script = """import onnxrun; onnxrun.replace_onnxruntime(); import onnxruntime
assert onnxruntime.InferenceSession is onnxrun.InferenceSession"""
    subprocess.run([sys.executable, "-c", script], check=True)


RUN = "model.onnx --input x=x.npy --input x.npy --dim n=1 --threads 1"
RUN += " --memory-limit 1MB --no-optimize --direct-convolution"


@pytest.mark.parametrize(
    ("line", "status", "keys", "file"),
    [
        (f"{RUN} --output out.npz --expect y=x.npy --rtol 1 --atol 1", 0, "outputs", "out.npz"),
        (f"{RUN} --fetch flat --output out/", 0, "outputs", "out/flat.npy"),
        (f"{RUN} --fetch y --output y.npy --expect x.npy", 1, "outputs", "y.npy"),
        (
            f"bench {RUN} --runs 1 --profile trace.json",
            0,
            "inputs load_ms first_run_ms runs latency_ms nodes "
            "arena_bytes peak_live_bytes scratch_bytes allocated_bytes",
            "trace.json",
        ),
        (
            "shapes model.onnx --dim n=1 --save out.onnx",
            0,
            "symbols assumptions tensors problems",
            "out.onnx",
        ),
        ("check model.onnx --dim n=1", 0, "problems rules", "model.onnx"),
        ("check model.onnx --strict", 1, "problems rules", "model.onnx"),
        ("repair model.onnx --output out.onnx --dynamic x:0=n", 0, "changes remaining", "out.onnx"),
        ("model.onnx", 1, "error", "model.onnx"),
    ],
)
def test_the_flags(line, status, keys, file):
    np.save("x.npy", X)
    done = command(*line.split(), "--json")
    assert done.returncode == status
    assert set(keys.split()) <= json.loads(done.stdout).keys()
    assert Path(file).is_file()


def test_the_pickles_of_5d7988b():
    sessions = pickle.loads((HERE / "5d7988b.pickle").read_bytes())
    feeds, y, product = {"x": np.float32([[1, 1]])}, [[0, 7, 0]], [[-3, 7, -3]]
    for again in (sessions, pickle.loads(pickle.dumps(sessions))):
        for name in ("plain", "limited", "external"):
            assert again[name].run(feeds)["y"].tolist() == y
            assert again[name].run(feeds, ["product"])["product"].tolist() == product
        with pytest.raises(onnxrun.Error, match="limit"):
            again["limited"].run({"x": np.ones((10_000, 2), np.float32)})
        for name in ("drop-in", "used drop-in"):
            assert again[name].run(None, feeds)[0].tolist() == y
            assert again[name].get_outputs()[0].shape == ["n", 3]
        options = again["drop-in"].get_session_options()
        assert (options.intra_op_num_threads, options.get_session_config_entry("colour")) == (
            3,
            "blue",
        )
