"""What Python's users take for granted."""

import inspect
import multiprocessing
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest

import onnxrun
from support import ENDLESS, assert_close, assert_same, build, load, normal

WEIGHTS = {"w": normal(128, 128), "b": normal(128)}
DENSE = "g (float[n,128] x) => (y) { product = MatMul(x, w) y = Add(product, b) }"


def identity(declaration):
    return load(build(f"g ({declaration} x) => (y) {{ y = Identity(x) }}"))


def test_a_model_proto_is_a_model():
    session = onnxrun.Session(build(DENSE, **WEIGHTS))
    assert repr(session) == "<onnxrun.Session ('x': float32[n, 128]) -> ('y': float32[n, 128])>"
    assert session.metadata.graph_name == "g"


@pytest.mark.parametrize(
    ("declaration", "feed", "expected"),
    [
        ("float[2]", [1, 2.5], np.float32([1, 2.5])),
        ("float", 3, np.array(3, np.float32)),
        ("float16[n]", (0.1, np.inf), np.float16([0.1, np.inf])),
        ("uint8[1,2]", [[0, 255]], np.uint8([[0, 255]])),
        ("int64[n]", [], np.int64([])),
        ("int64[2]", [2**53 + 1, 1.0], np.int64([2**53 + 1, 1])),
        ("uint64[2]", [2**64 - 1, 1], np.uint64([2**64 - 1, 1])),
        ("bool[2]", [1, 0], np.array([True, False])),
        ("string[n]", ["a\0"], np.array(["a\0"], object)),
        ("string[n]", [], np.array([], object)),
        ("seq(float[n])", [[1], np.float32([2, 3])], [np.float32([1]), np.float32([2, 3])]),
    ],
)
def test_plain_numbers_take_the_type_of_their_input(declaration, feed, expected):
    assert_same(identity(declaration).run({"x": feed})["y"], expected)


@pytest.mark.parametrize(
    ("declaration", "feed"),
    [
        ("uint8[1]", [256]),
        ("uint8[1]", [-1]),
        ("int32[1]", [1.5]),
        ("uint64[1]", [-1]),
        ("int64[1]", [2**63]),
        ("int64[1]", [np.nan]),
        ("float8e4m3fn[1]", [np.inf]),
        ("float4e2m1[1]", [100.0]),
        ("float[1]", [1e300]),
        ("float[1]", ["1"]),
        ("int64[1]", [2**70]),
        ("string[1]", [1]),
    ],
)
def test_numbers_that_the_type_would_change_are_refused(declaration, feed):
    with pytest.raises(onnxrun.Error, match="'x'"):
        identity(declaration).run({"x": feed})


def test_anything_with_dlpack_is_a_feed():
    class Foreign:
        array = normal(3, 2).T
        __dlpack__ = array.__dlpack__
        __dlpack_device__ = array.__dlpack_device__

    assert_same(identity("float[2,3]").run({"x": Foreign()})["y"], Foreign.array)


def test_a_pickle_needs_no_file(tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(
        build(DENSE, **WEIGHTS),
        folder / "m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=False,
        size_threshold=0,
    )
    session = onnxrun.Session(folder / "m.onnx", memory_limit=10**6)
    pickled = pickle.dumps(session)
    shutil.rmtree(folder)
    with pytest.raises(onnxrun.Error, match="has changed or gone"):
        pickle.dumps(session)

    feeds = {"x": normal(2, 128)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        run = pickle.loads(pickled).run
        assert_same(worker.submit(run, feeds).result()["y"], session.run(feeds)["y"])
        assert_close(
            worker.submit(run, feeds, ["product"]).result()["product"], feeds["x"] @ WEIGHTS["w"]
        )
        assert worker.submit(run, {"x": normal(4000, 128)}).exception().kind == "memory"


def test_the_first_form_of_pickle_still_loads():
    model = build("g (float x) => (y) { y = Neg(x) }").SerializeToString()
    options = {"threads": 1, "optimize": True, "direct_convolution": False, "memory_limit": 0}
    state = pickle.dumps({"_options": options, "_session": (model, {})}, protocol=0)[:-1]
    session = pickle.loads(b"ccopyreg\n__newobj__\n(connxrun._session\nSession\ntR" + state + b"b.")
    assert session.run({"x": 2})["y"] == -2


def test_ctrl_c_ends_a_run_and_spares_the_session():
    session = load(build(ENDLESS))
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        session.run({"go": np.array(True)})
    signal.signal(signal.SIGINT, previous)
    assert session.run({"go": np.array(False)})["count"] == 0


def test_a_signal_handler_cannot_enter_a_running_stream():
    stream = onnxrun.Stream(
        load(build(ENDLESS.replace("go) =>", "go, int64 n) =>"))), {"count": "n"}
    )
    previous = signal.signal(signal.SIGUSR1, lambda *_: stream.state())
    threading.Timer(0.05, signal.raise_signal, [signal.SIGUSR1]).start()
    with pytest.raises(onnxrun.Error, match="from within a call"):
        stream.run({"go": np.array(True)})
    signal.signal(signal.SIGUSR1, previous)
    assert stream.run({"go": np.array(False)}) == {}


def test_a_name_that_is_not_utf8_finds_its_tensor():
    contents = build("g (float III) => (OOO) { OOO = Neg(III) }").SerializeToString()
    session = onnxrun.Session(contents.replace(b"III", b"I\xff\xfe").replace(b"OOO", b"O\xff\xfe"))
    x, y = session.inputs[0].name, session.outputs[0].name
    assert session.run({x: 2}, [y]) == {y: -2}


def test_a_timeout_or_an_event_ends_a_run():
    session, event = load(build(ENDLESS)), threading.Event()
    threading.Timer(0.1, event.set).start()
    for limit, message in (({"timeout": 0.01}, "deadline"), ({"cancel": event}, "cancelled")):
        with pytest.raises(onnxrun.Error, match=message) as caught:
            session.run({"go": np.array(True)}, **limit)
        assert caught.value.kind == "cancelled"
    assert session.run({"go": np.array(False)}, timeout=float("inf"))["count"] == 0
    with pytest.raises(onnxrun.Error, match="timeout"):
        session.run({"go": np.array(False)}, timeout=float("nan"))


def test_all_that_is_public_has_a_docstring():
    public = [getattr(onnxrun, name) for name in onnxrun.__all__]
    members = [
        x
        for each in public
        if inspect.isclass(each)
        for name, x in vars(each).items()
        if name[0] != "_"
    ]
    documented = [x for x in public + members if callable(x) or isinstance(x, property)]
    assert [x for x in documented if not x.__doc__] == []


def test_importing_takes_only_numpy():
    script = (
        "import sys; before = set(sys.modules); import onnxrun; print(*set(sys.modules) - before)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {
        "numpy",
        "onnxrun",
    }
