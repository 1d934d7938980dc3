"""Asynchronous runs, initializers, profiles and files, held against the original."""

import gc
import json
import pickle
import queue
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxrun
from support import ENDLESS, assert_close, assert_same, build, normal, reference, saved

W, X = normal(3, 3), normal(2, 3)
GRAPH = "g (float[n,3] x{}) => (float[n,3] y) {{ p = MatMul(x, w) y = Softmax(p) }}"
MODEL, OVERRIDABLE = (build(GRAPH.format(more), w=W) for more in ("", ", float[3,3] w"))
MODEL.graph.node[0].name, MODEL.graph.node[1].name = "product", 'the "last"'
ENGINES = (onnxrun, onnxruntime)


def options_of(ort, **values):
    options = ort.SessionOptions()
    for name, value in values.items():
        setattr(options, name, value)
    return options


def session_of(ort, model=MODEL, **options):
    return ort.InferenceSession(model.SerializeToString(), options_of(ort, **options))


def test_run_async_calls_back_from_another_thread():
    def calls(ort):
        session, done = session_of(ort, intra_op_num_threads=2), queue.Queue()
        feeds = [{"x": X + 1}, {"x": X * 2}, {"x": normal(2, 4)}]
        for number, each in enumerate(feeds):
            session.run_async(None, each, lambda *x: done.put((*x, threading.get_ident())), number)
        return sorted((done.get(timeout=60) for _ in feeds), key=lambda call: call[1])

    for ours, theirs in zip(*map(calls, ENGINES), strict=True):
        assert (ours[1], bool(ours[2])) == (theirs[1], bool(theirs[2]))
        assert ours[3] != threading.get_ident()
        for actual, expected in zip(ours[0], theirs[0], strict=True):
            assert_close(actual, expected)


def test_run_async_serves_a_thread_that_outlives_the_main_one(tmp_path):
    script = """import sys, threading, onnxrun
def serve():
    threading.main_thread().join()
    session.run_async(None, {"x": [[1, 2, 3]]}, lambda y, *_: print(y[0].shape), None)
session = onnxrun.InferenceSession(sys.argv[1])
threading.Thread(target=serve).start()"""
    command = [sys.executable, "-c", script, saved(MODEL, tmp_path)]
    assert subprocess.check_output(command, text=True) == "(1, 3)\n"


def test_run_async_returns_at_once_and_can_be_terminated():
    session, options, done = (
        session_of(onnxrun, build(ENDLESS)),
        onnxrun.RunOptions(),
        queue.Queue(),
    )
    session.run_async(None, {"go": np.array(True)}, lambda *x: done.put(x), "mine", options)
    options.terminate = True
    outputs, data, error = done.get(timeout=60)
    assert (outputs, data, "cancelled" in error) == ([], "mine", True)
    with pytest.raises(onnxrun.Error, match="callback must be a function"):
        session.run_async(None, {}, None, None)


def test_the_exception_of_a_callback_is_shown(monkeypatch):
    printed = queue.Queue()
    monkeypatch.setattr("traceback.print_exc", lambda: printed.put(sys.exc_info()[0]))
    session_of(onnxrun).run_async(None, {"x": X}, lambda *_: 1 / 0, None)
    assert printed.get(timeout=60) is ZeroDivisionError


def test_an_overridable_initializer_is_listed_fed_and_bound():
    def program(ort):
        session = session_of(ort, OVERRIDABLE)
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        weight = ort.OrtValue.ortvalue_from_numpy(2 * W)
        binding.bind_ortvalue_input("w", weight)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        return (
            [(x.name, x.type, x.shape) for x in session.get_overridable_initializers()],
            session.run(None, {"x": X, "w": -W}) + binding.copy_outputs_to_cpu(),
        )

    (ours, actual), (theirs, expected) = map(program, ENGINES)
    assert ours == theirs == [("w", "tensor(float)", [3, 3])]
    assert_close(np.stack(actual), np.stack(expected))
    assert session_of(onnxrun).get_overridable_initializers() == []


def test_add_initializer_replaces_the_weights_that_a_model_has():
    def replaced(ort):
        options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(-W)
        options.add_initializer("of another model", value)
        options.add_initializer("w", value)
        session = ort.InferenceSession(MODEL.SerializeToString(), options)
        return session, session.run(None, {"x": X})[0]

    (session, ours), (_, theirs) = map(replaced, ENGINES)
    assert_close(ours, theirs)
    assert_same(pickle.loads(pickle.dumps(session)).run(None, {"x": X}), [ours])


def without_its_weight():
    model = build(GRAPH.format(""), w=W)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "absent.bin")
    model.graph.initializer[0].ClearField("raw_data")
    return model


@pytest.mark.parametrize("is_file", [False, True])
def test_external_initializers_need_no_file(tmp_path, is_file):
    model = without_its_weight()
    source = saved(model, tmp_path) if is_file else model.SerializeToString()

    def result(ort):
        options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(-W)
        options.add_external_initializers(["w"], [value])
        return ort.InferenceSession(source, options).run(None, {"x": X})[0]

    assert_close(*map(result, ENGINES))


def test_wrong_initializers_are_refused():
    def load(model, names, arrays):
        options = onnxrun.SessionOptions()
        options.add_external_initializers(names, [*map(onnxrun.OrtValue.from_dlpack, arrays)])
        onnxrun.InferenceSession(model, options)

    for model in (MODEL, without_its_weight()):
        for names, arrays, message in (
            (["w"], [X], "weight 'w'"),
            (["w", "v"], [W, W], "no weight 'v'"),
            (["w", "w"], [W, W], "'w' already"),
            (["w"], [], "1 names for 0"),
        ):
            with pytest.raises(onnxrun.Error, match=message):
                load(model, names, arrays)
    with pytest.raises(onnxrun.Error, match="needs an OrtValue"):
        onnxrun.SessionOptions().add_initializer("w", W)


def test_the_private_attributes_that_libraries_read(tmp_path):
    for source in (saved(MODEL, tmp_path), MODEL.SerializeToString()):
        ours, theirs = (ort.InferenceSession(source) for ort in ENGINES)
        for name in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
            assert getattr(ours, name) == getattr(theirs, name)
        for name in ("_inputs_meta", "_outputs_meta", "_overridable_initializers"):
            assert [x.name for x in getattr(ours, name)] == [x.name for x in getattr(theirs, name)]
        assert ours._model_meta.graph_name == theirs._model_meta.graph_name
        assert ours._sess_options is ours.get_session_options()


def test_the_pickles_of_the_last_release_have_what_came_since():
    released = Path(__file__).parents[1] / "released/5d7988b.pickle"
    session = pickle.loads(released.read_bytes())["drop-in"]
    assert (session._model_path, session.end_profiling()) == (None, "")
    options = session.get_session_options()
    options.add_initializer("w", onnxrun.OrtValue.ortvalue_from_numpy(-W))
    expected = reference(build(GRAPH.format(""), w=-W), {"x": X})["y"]
    assert_close(onnxrun.InferenceSession(MODEL, options).run(None, {"x": X})[0], expected)


def test_a_profile_has_the_layout_of_the_original(tmp_path, monkeypatch):
    def profile(ort):
        before = time.time_ns()
        session = session_of(ort, enable_profiling=True, profile_file_prefix=ort.__name__)
        assert before <= session.get_profiling_start_time_ns() <= time.time_ns()
        session.run(None, {"x": X})
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        name = session.end_profiling()
        session.run(None, {"x": X})
        assert re.fullmatch(ort.__name__ + r"_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d+\.json", name)
        assert session.end_profiling() == ""
        plain = session_of(ort)
        assert (plain.end_profiling(), plain.get_profiling_start_time_ns()) == ("", 0)
        # The original does not escape the quotes in a node's name.
        text = Path(name).read_text().replace('the "last"', r"the \"last\"")
        return [x for x in json.loads(text) if not x["name"].startswith("model_loading")]

    def layout(event):
        details = [event["args"].get(key) for key in ("op_name", "provider")]
        return event["cat"], event["name"], event["ph"], details, {x: type(event[x]) for x in event}

    monkeypatch.chdir(tmp_path)
    ours, theirs = map(profile, ENGINES)
    assert [*map(layout, ours)] == [*map(layout, theirs)]
    *_, first, second, _, run = ours
    assert run["ts"] <= first["ts"] <= second["ts"] <= run["ts"] + run["dur"] - second["dur"]


def test_each_session_finishes_a_profile_of_its_own(tmp_path):
    options = {"enable_profiling": True, "profile_file_prefix": str(tmp_path / "p")}
    sessions = [session_of(onnxrun, **options) for _ in range(20)]
    pickle.loads(pickle.dumps(sessions[0])).run(None, {"x": X})
    del sessions
    gc.collect()
    assert [len(json.loads(path.read_text())) for path in tmp_path.iterdir()] == [1] * 20


@pytest.mark.parametrize("is_external", [False, True])
def test_the_optimized_model_is_the_original_and_says_so(tmp_path, is_external):
    source, target = tmp_path / "model.onnx", tmp_path / "other" / "optimized.onnx"
    model = build(GRAPH.format(""), w=W)
    onnx.save(model, source, save_as_external_data=is_external, size_threshold=0)
    target.parent.mkdir()
    with pytest.warns(UserWarning, match="without optimizing it") as warned:
        onnxrun.InferenceSession(source, options_of(onnxrun, optimized_model_filepath=str(target)))
    assert [warning.filename for warning in warned] == [__file__]
    assert_same(*(reference(x, {"x": X})["y"] for x in (onnx.load(target), MODEL)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimized_model_filepath": "absent/model.onnx"}, "did not write"),
        ({"optimized_model_filepath": "model.ort"}, "did not write.*ORT format"),
        ({"optimized_model_filepath": "model.onnx"}, "did not write.*own file"),
        ({"enable_profiling": True, "profile_file_prefix": "absent/p"}, "cannot write the profile"),
    ],
)
def test_a_file_that_cannot_be_written_gets_a_warning(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match=message):
        onnxrun.InferenceSession(saved(MODEL, tmp_path), options_of(onnxrun, **options))
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize(
    "key", ["ep.context_file_path", "session.optimized_model_external_initializers_file_name"]
)
def test_an_entry_that_names_a_file_gets_a_warning(key):
    options = onnxrun.SessionOptions()
    options.add_session_config_entry(key, "data.bin")
    with pytest.warns(UserWarning, match=f"no file for the entry '{key}'"):
        onnxrun.InferenceSession(MODEL, options)
