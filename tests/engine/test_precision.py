"""The option `precision`. tests/kernels has the products themselves."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

import onnxrun
from support import (
    CPU_FLAGS,
    HAS_INT16,
    assert_same,
    build,
    command,
    load,
    normal,
    relative_error,
    saved,
)

needs_int16 = pytest.mark.skipif(not HAS_INT16, reason="the CPU has no fast products of int16")

DENSE = build("g (float[n, 200] x) => (y) { y = MatMul(x, w) }", w=normal(200, 96))
ROWS = {"x": normal(9, 200)}
NETWORK = build(
    """g (float[n, 128, 8, 12, 12] x) => (y) {
    a = Conv<pads = [1, 1, 1, 1, 1, 1]>(x, w)
    r = Relu(a)
    b = Conv<strides = [2, 2, 2]>(r, down)
    c = ConvTranspose<strides = [2, 2, 2]>(b, down)
    y = Conv(c, mix)
}""",
    w=normal(128, 128, 3, 3, 3),
    down=normal(256, 128, 2, 2, 2),
    mix=normal(128, 128, 1, 1, 1),
)
VOLUMES = normal(3, 128, 8, 12, 12)


def kernel_of(session):
    return session.profile(ROWS).nodes[0].kernel


@needs_int16
def test_fast_is_close_and_not_the_default():
    exact, fast = (load(NETWORK, **options) for options in ({}, {"precision": "fast"}))
    assert sum("int16" in node.kernel for node in fast.profile({"x": VOLUMES}).nodes) == 4
    assert not any("int16" in node.kernel for node in exact.profile({"x": VOLUMES}).nodes)
    assert 1e-5 < relative_error(*(each.run({"x": VOLUMES})["y"] for each in (fast, exact))) < 1e-3


@needs_int16
def test_a_sample_has_the_same_bits_in_any_batch_and_on_any_threads():
    alone = load(NETWORK, precision="fast", threads=1).run({"x": VOLUMES[1:2]})["y"]
    batch = VOLUMES * np.float32([1e20, 1, np.nan]).reshape(3, 1, 1, 1, 1)
    for threads in (1, 2, 7):
        y = load(NETWORK, precision="fast", threads=threads).run({"x": batch})["y"]
        assert_same(y[1:2], alone)
        assert np.isfinite(y[0]).all()
        assert np.isnan(y[2]).all()


@needs_int16
def test_an_outlier_does_not_cost_distant_voxels_their_digits():
    x = VOLUMES[:1].copy()
    x[0, 0, 0, 0, 0] = 1e12
    fast, exact = (load(NETWORK, precision=p).run({"x": x})["y"] for p in ("fast", "float32"))
    assert relative_error(fast[..., 4:], exact[..., 4:]) < 1e-3


@needs_int16
@pytest.mark.parametrize(
    "model",
    [
        build("g (float[n, 200] x) => (y) { t = Transpose(x) y = MatMul(x, t) }"),
        build("g (float[n, 200] x) => (y) { y = MatMul(x, w) }", w=normal(200, 1)),
    ],
    ids=["no weights", "one column"],
)
def test_fast_keeps_float32_where_it_would_not_pay(model):
    assert_same(load(model, precision="fast").run(ROWS)["y"], load(model).run(ROWS)["y"])


@needs_int16
@pytest.mark.parametrize(("depth", "is_causal"), [(256, 0), (256, 1), (255, 0), (450, 1)])
def test_the_scores_of_an_attention_are_fast_and_ignore_hidden_keys(depth, is_causal):
    model = build(
        f"""g (float[1, 2, n, {depth}] q, float[1, 2, n, {depth}] k, float[1, 2, n, 40] v,
        bool[1, 1, n, n] m) => (y) {{ y = Attention<is_causal = {is_causal}>(q, k, v, m) }}""",
        opset=23,
    )
    q, k = normal(2, 1, 2, 211, depth)
    mask = np.broadcast_to(np.arange(211) != 7, (1, 1, 211, 211))
    feeds = {"q": q, "k": k, "v": normal(1, 2, 211, 40), "m": mask}
    fast = load(model, precision="fast")
    assert any("attention int16" in node.kernel for node in fast.profile(feeds).nodes)
    y = fast.run(feeds)["y"]
    assert 1e-6 < relative_error(y, load(model).run(feeds)["y"]) < 3e-4
    feeds["k"][:, :, 7] = feeds["v"][:, :, 7] = 1e12
    assert_same(fast.run(feeds)["y"], y)


def test_bfloat16_is_onednns_or_else_float32_with_a_warning():
    exact = load(NETWORK).run({"x": VOLUMES})["y"]
    if "avx512_bf16" in CPU_FLAGS:
        session = load(NETWORK, precision="bfloat16")
        assert 1e-4 < relative_error(session.run({"x": VOLUMES})["y"], exact) < 2e-2
        return
    with pytest.warns(UserWarning, match="runs in float32, since precision 'bfloat16' needs a CPU"):
        session = load(NETWORK, precision="bfloat16")
    assert_same(session.run({"x": VOLUMES})["y"], exact)


@pytest.mark.parametrize(("precision", "backend"), [("fast", "onednn"), ("bfloat16", "native")])
def test_a_backend_without_the_precision_warns(precision, backend):
    with pytest.warns(UserWarning, match=f"runs in float32, since precision '{precision}' needs"):
        session = load(DENSE, precision=precision, backend=backend)
    assert_same(session.run(ROWS)["y"], load(DENSE, backend=backend).run(ROWS)["y"])


def test_an_unknown_precision_is_refused():
    with pytest.raises(
        onnxrun.Error, match="'float32', 'fast' or 'bfloat16', not 'half'"
    ) as raised:
        load(DENSE, precision="half")
    assert raised.value.kind == "argument"


@needs_int16
def test_a_pickle_keeps_the_precision():
    assert kernel_of(pickle.loads(pickle.dumps(load(DENSE, precision="fast")))) == "packed int16"


@needs_int16
def test_the_command_takes_the_precision(tmp_path):
    arguments = "bench", saved(DENSE, tmp_path), "--runs", 1
    assert "int16" in command(*arguments, "--precision", "fast").stdout
    assert "int16" not in command(*arguments).stdout


@needs_int16
def test_the_drop_in_takes_the_precision(tmp_path):
    options = onnxrun.SessionOptions()
    options.add_session_config_entry("onnxrun.precision", "fast")
    path = saved(DENSE, tmp_path)
    with warnings.catch_warnings(action="error"):
        session = onnxrun.InferenceSession(path, options)
    expected = load(DENSE, precision="fast").run(ROWS)["y"]
    assert_same(pickle.loads(pickle.dumps(session)).run(None, ROWS)[0], expected)

    np.save(tmp_path / "x.npy", ROWS["x"])
    program = """
import numpy as np, onnxrun
onnxrun.replace_onnxruntime(precision="fast")
import onnxruntime
np.save("y.npy", onnxruntime.InferenceSession("model.onnx").run(None, {"x": np.load("x.npy")})[0])
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_same(np.load(tmp_path / "y.npy"), expected)
