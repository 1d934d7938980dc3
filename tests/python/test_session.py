"""The Python package's Session."""

import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxrun
from support import assert_close, build, load, normal

W = normal(256, 256)
DENSE = build(
    """g (float[n,256] x) => (y, z) {
        "layer/MatMul" = MatMul(x, w) y = Relu("layer/MatMul") z = Neg(x) }""",
    w=W,
)


def echo(dtype):
    model = build("g (float[] x) => (y) { y = Identity(x) }", opset=23)
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model.graph.input[0].type.tensor_type.elem_type = code
    return load(model)


def assert_runs_dense(session, rows=2):
    x = normal(rows, 256)
    assert_close(session.run({"x": x})["y"], np.maximum(x @ W, 0))


@pytest.fixture
def path(tmp_path):
    onnx.save(DENSE, tmp_path / "modèle.onnx")
    return tmp_path / "modèle.onnx"


def test_loads_from_a_path_or_from_bytes(path):
    data = path.read_bytes()
    for model in (path, str(path), data, bytearray(data), memoryview(data)):
        assert_runs_dense(onnxrun.Session(model))
    with pytest.raises(onnxrun.Error, match="or a ModelProto, not a GraphProto"):
        onnxrun.Session(DENSE.graph)


def test_describes_inputs_and_outputs():
    session = load(build("g (float[n,2] x) => (y, z) { y = NonZero(x) z = Flatten<axis=0>(x) }"))
    assert session.inputs == [onnxrun.TensorInfo("x", "float32", ("n", 2))]
    assert [info.shape for info in session.outputs] == [(2, None), (1, "2*n")]
    assert echo(bool).outputs == [onnxrun.TensorInfo("y", "bool", None)]


def test_fetches_any_tensor_in_the_order_asked():
    session = load(DENSE)
    x = normal(2, 256)
    expected = {"z": -x, "layer/MatMul": x @ W, "w": W, "x": x, "y": np.maximum(x @ W, 0)}
    for names in (list(expected), ("z", "y"), ["layer/MatMul"], ["w"], ["x"], ["w", "x"], []):
        outputs = session.run({"x": x}, outputs=names)
        assert list(outputs) == list(names)
        for name in names:
            assert_close(outputs[name], expected[name])
    with pytest.raises(onnxrun.Error, match="a list of names"):
        session.run({"x": x}, outputs="y")


def test_an_error_has_a_kind_a_node_and_tensors_even_when_pickled():
    session = load(build("g (float[n] a, float[m] b) => (y) { [sum] y = Add(a, b) }"))
    with pytest.raises(RuntimeError, match="Add 'sum'") as caught:
        session.run({"a": normal(2), "b": normal(3)})
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert type(error) is onnxrun.Error
        assert (error.kind, error.node, error.tensors) == ("shape", "sum", ("a", "b"))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": np.zeros(2)}, r"(?s)needs float32, but got float64.*x\.astype\('float32'\)"),
        ({"x": np.int64([1, 2])}, "needs float32, but got int64"),
        ({"x": None}, "'x' is not optional, but got nothing"),
        ({"x": [{}]}, "'x' is not an array of numbers"),
        ({"x": np.array(["a"])}, "'x' needs float32, but got string"),
        ({"x": np.zeros(2, "M8[s]")}, "'x' is not an array of numbers"),
        ({"x": [[1], [2, 3]]}, "'x' cannot be turned into an array"),
        ({"X": normal(2)}, "no input 'X'; did you mean 'x'"),
        ({"\udc80": normal(2)}, r"no input '\\x80'"),
        ({0: normal(2)}, "must be input names"),
        (normal(2), "must map input names to arrays"),
    ],
)
def test_refuses_bad_feeds(feeds, message):
    with pytest.raises(onnxrun.Error, match=message) as caught:
        echo(np.float32).run(feeds)
    assert caught.value.kind == "argument"


@pytest.mark.parametrize(
    "dtype",
    [*"?bhilqBHILQefdFD", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4],
    ids=lambda dtype: np.dtype(dtype).name,
)
def test_each_type_crosses_over_and_back(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    session = echo(dtype)
    for feed in (array, array.T, array[:0], array[1, 2, ...]):
        np.testing.assert_array_equal(session.run({"x": feed})["y"], feed, strict=True)


@pytest.mark.parametrize(
    "feed",
    [
        W[::-2, 1::3],
        np.broadcast_to(W[0], (3, 256)),
        W.astype(">f4"),
        np.frombuffer(b"x" + W.tobytes(), np.float32, offset=1),
        np.frombuffer(W.tobytes(), np.float32),
        memoryview(W),
        W[0, 0],
    ],
    ids=["strided", "broadcast", "big-endian", "unaligned", "read-only", "memoryview", "scalar"],
)
def test_takes_arrays_however_they_lie_in_memory(feed):
    result = echo(np.float32).run(MappingProxyType({"x": feed}))["y"]
    np.testing.assert_array_equal(result, np.asarray(feed, np.float32), strict=True)


def test_copies_only_feeds_that_are_not_contiguous():
    session = load(build("g (float[n,m] x) => (y) { y = ReduceMax(x) }"))

    def peak_bytes(feed):
        tracemalloc.start()
        session.run({"x": feed})
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert peak_bytes(W) < W.nbytes / 10
    assert peak_bytes(W.T) >= W.nbytes


def test_keeps_no_hold_on_its_feeds():
    session = load(DENSE)
    good, bad = normal(2, 256), normal(2, 3)
    before = sys.getrefcount(good), sys.getrefcount(bad)
    session.run({"x": good})
    with pytest.raises(onnxrun.Error):
        session.run({"x": bad})
    assert (sys.getrefcount(good), sys.getrefcount(bad)) == before


def test_outputs_are_the_callers_to_change():
    session = load(build("g (float[2] x) => (x, w) {}", w=np.float32([1, 2])))
    x = np.float32([3, 4])
    for array in session.run({"x": x}).values():
        array[:] = 0
    assert [array.tolist() for array in session.run({"x": x}).values()] == [[3, 4], [1, 2]]


def test_other_threads_go_on_during_a_run():
    session = load(DENSE, threads=1)
    feeds = {"x": normal(512, 256)}
    assert_runs_dense(session)  # The first run imports modules, which gives up the GIL too.
    gate = threading.Lock()
    gate.acquire()
    passed = []
    other = threading.Thread(target=lambda: passed.append(gate.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now the GIL changes hands only where it is given up.
    try:
        other.start()
        gate.release()
        for _ in range(1000):
            if not passed:
                session.run(feeds)
        assert passed
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_share_a_session():
    session = load(DENSE, threads=2)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: assert_runs_dense(session, rows), [1, 2, 33, 64] * 5))


def run_script(path, script, **environment):
    """Runs Python afresh, with a `check()` that needs every thread to do its share."""
    prelude = """
import sys, numpy as np
def check():
    global session
    import onnxrun
    session = globals().get("session") or onnxrun.Session(sys.argv[1], threads=4)
    outputs = session.run({"x": np.tile(np.eye(256, dtype="f"), (2, 1))})
    expected = np.maximum(np.tile(np.load(sys.argv[2]), (2, 1)), 0)
    np.testing.assert_allclose(outputs["y"], expected, rtol=0, atol=1e-4)
"""
    np.save(path.with_suffix(".npy"), W)
    words = [sys.executable, "-c", prelude + script, path, path.with_suffix(".npy")]
    return subprocess.check_output(words, env=os.environ | environment, timeout=120)


def test_a_forked_child_runs_its_parents_session(path):
    script = """
import os, signal
check()
if os.fork() == 0:
    signal.alarm(60)
    check()
    os._exit(0)
assert os.wait()[1] == 0
check()
"""
    run_script(path, script)


@pytest.mark.parametrize(
    "setting", ["OMP_THREAD_LIMIT=2", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"]
)
def test_computes_everything_when_openmp_withholds_threads(path, setting):
    name, value = setting.split("=")
    run_script(path, "check()", **{name: value})


def test_binding_threads_to_cpus_leaves_their_default_number(path):
    script = """
import os, onnxrun
session = onnxrun.Session(sys.argv[1])
check()
print(len(os.listdir("/proc/self/task")))
"""
    bound, free = (
        int(run_script(path, script, OMP_PROC_BIND=binding, OPENBLAS_NUM_THREADS="1"))
        for binding in ("true", "false")
    )
    assert bound == free


@pytest.mark.parametrize("modules", ["onnx, onnxruntime, onnxrun", "onnxrun, onnx, onnxruntime"])
def test_imports_before_or_after_onnx(path, modules):
    run_script(path, f"import {modules}; assert onnx.load(sys.argv[1]).graph.node; check()")
