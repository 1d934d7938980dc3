"""The interface of ONNX Runtime, held against the original."""

import pickle
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxrun
from support import ENDLESS, assert_close, assert_same, build, normal, saved

MODEL = build(
    """g (float[batch,3,?] x, int64 k, seq(double[2]) items, optional(bool[1]) maybe,
          string[2] words, float16["a + b"] half)
        => (float[batch,3,steps] y, float[?,?,?] z, double[2] first, bool has,
            string[2] same, int64[rank] sizes) {
        y = Relu(x) z = Neg(x) first = SequenceAt(items, k) has = OptionalHasElement(maybe)
        same = Identity(words) sizes = Shape(half)
    }"""
)
MODEL.producer_name, MODEL.domain, MODEL.model_version = "maker", "org.example", 7
MODEL.doc_string, MODEL.graph.doc_string = "about the model", "about the graph"
onnx.helper.set_model_props(MODEL, {"labels": "cat, dög", "rate": "16000"})
FEEDS = {
    "x": normal(2, 3, 4),
    "k": np.array(1),
    "items": [np.zeros(2), np.ones(2)],
    "maybe": np.array([True]),
    "words": np.array(["a", "b"]),
    "half": np.zeros(5, np.float16),
}


def both(model=MODEL):
    return [ort.InferenceSession(model.SerializeToString()) for ort in (onnxrun, onnxruntime)]


@pytest.mark.parametrize("getter", ["get_inputs", "get_outputs"])
def test_types_and_shapes_are_spelt_the_same(getter):
    ours, theirs = ([(x.name, x.type, x.shape) for x in getattr(s, getter)()] for s in both())
    assert ours == theirs


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[a,b] x, int64[2] to) => (float[a,1000] y) { y = Reshape(x, to) }",
        "g (float[a,b] x, int64[n] to) => (float[a,1000] y) { y = Reshape(x, to) }",
        "g (float[] x) => (float[a,3] y) { y = Relu(x) }",
        "g (float[a,b] x) => (float[1,1000] y) { y = Relu(x) }",
    ],
)
def test_an_output_keeps_the_sizes_that_the_file_declares(graph):
    ours, theirs = (session.get_outputs()[0].shape for session in both(build(graph)))
    assert ours == theirs


def test_names_may_come_from_any_iterable():
    ours, theirs = both()
    assert_same(ours.run(iter(["z", "y"]), FEEDS), theirs.run(["z", "y"], FEEDS))


def test_options_and_descriptions_can_be_keys_of_a_cache():
    session, _ = both()
    assert len({onnxrun.SessionOptions(), onnxrun.RunOptions(), session.get_inputs()[0]}) == 3


def test_metadata_is_the_same():
    ours, theirs = (session.get_modelmeta() for session in both())
    assert vars(ours) == {name: getattr(theirs, name) for name in vars(ours)}


@pytest.mark.parametrize("names", [None, [], ["z"], ["same", "y", "same"]])
def test_run_gives_the_same_list(names):
    assert_same(*(session.run(names, FEEDS) for session in both()))


def test_lists_take_the_declared_type():
    model = build("g (float[n,2] x, int32[2] k) => (y, m) { y = Neg(x) m = Neg(k) }")
    assert_same(*(session.run(None, {"x": [[1, 2.5]], "k": [3, 4]}) for session in both(model)))


def test_each_option_and_enum_of_the_original_exists():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(onnxrun, name)(), getattr(onnxruntime, name)()
        fields = [x for x in dir(theirs) if x[0] != "_" and not callable(getattr(theirs, x))]
        assert {x: getattr(ours, x) for x in fields if x != "training_mode"} == {
            x: getattr(getattr(theirs, x), "value", getattr(theirs, x))
            for x in fields
            if x != "training_mode"
        }
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        members = getattr(onnxruntime, name).__members__
        assert getattr(onnxrun, name).__members__ == {x: members[x].value for x in members}
    with pytest.raises(AttributeError):
        onnxrun.SessionOptions().intra_op_threads = 1


def test_options_reach_the_engine(tmp_path):
    model = build("g (float[4] x) => (y) { y = Add(x, w) }", w=normal(4))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    options = onnxrun.SessionOptions()
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(tmp_path)
    )
    session = onnxrun.InferenceSession((tmp_path / "m.onnx").read_bytes(), sess_options=options)
    assert_close(pickle.loads(pickle.dumps(session)).run(None, {"x": normal(4)})[0], 2 * normal(4))
    options.intra_op_num_threads = 5000
    with pytest.raises(onnxrun.Error, match="threads"):
        onnxrun.InferenceSession(tmp_path / "m.onnx", options)


def test_a_gpu_provider_warns_and_falls_back(tmp_path):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider") as warned:
        session = onnxrun.InferenceSession(saved(MODEL, tmp_path), providers=providers)
    assert [warning.filename for warning in warned] == [__file__]
    assert session.get_providers() == onnxrun.get_available_providers() == providers[1:]
    assert onnxrun.get_device() == onnxruntime.get_device()


def test_terminate_ends_a_run():
    options = onnxrun.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(onnxrun.Error, match="cancelled"):
        onnxrun.InferenceSession(build(ENDLESS)).run(None, {"go": np.array(True)}, options)


def test_one_call_replaces_the_package():
    script = """
import importlib.util, onnxrun
onnxrun.replace_onnxruntime()
onnxrun.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
assert importlib.util.find_spec("onnxruntime") and onnxruntime.__version__.startswith("1.")
try:
    onnxruntime.InferenceSession("absent.onnx")
except NoSuchFile as error:
    print(error.kind, "pybind11_state" in open("/proc/self/maps").read())
"""
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", script]) == b"file False\n"
