"""The option `backend`. The results of both are checked by every differential test."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxrun
from differential import Draw, check, model_for, profile
from support import BACKENDS, assert_close, command, load, normal, reference, saved

DRAW = Draw(0)
WEIGHTS = {
    **{f"w{rank}": normal(16, 16, *[3] * rank) / 8 for rank in (1, 2, 3)},
    "narrow": normal(8, 2, 3, 3),
    "matrix": normal(16, 16),
    "b": normal(16),
    "variance": 1 + normal(16) ** 2,
    "flat": np.int64([1, -1]),
    "zero": np.float32(0),
    "six": np.float32(6),
    "byte_filters": DRAW.array([16, 16, 3, 3], np.int8),
    "byte_matrix": DRAW.array([16, 16], np.int8),
    "step": np.float32(2**-5),
    "steps": np.float32(2.0 ** DRAW.rng.integers(-9, -5, 16)),
    "middle": np.uint8(120),
}
ROWS, IMAGE, VOLUME = normal(9, 16), normal(2, 16, 9, 10), normal(1, 16, 6, 7, 8)
CASES = {
    "Conv": ("y = Conv(x, w1)", normal(2, 16, 30)),
    "Conv+Relu": ("c = Conv(x, w2, b) y = Relu(c)", IMAGE),
    "Conv+BatchNormalization+Add+Relu": (
        """c = Conv<pads = [1, 1, 1, 1, 1, 1]>(x, w3) n = BatchNormalization(c, b, b, b, variance)
        s = Add(n, x) y = Relu(s)""",
        VOLUME,
    ),
    "ConvTranspose": ("y = ConvTranspose<strides = [2, 2, 2]>(x, w3)", VOLUME),
    "Gemm": ("y = Gemm<transB = 1>(x, matrix, b)", ROWS),
    "MatMul": ("t = Transpose(x) y = MatMul(x, t)", ROWS),
    "MatMul+Add+Tanh": ("m = MatMul(x, matrix) a = Add(m, b) y = Tanh(a)", ROWS),
    "BatchNormalization": ("y = BatchNormalization(x, b, b, b, variance)", VOLUME),
    "MaxPool": ("c = Conv(x, w3) y = MaxPool<kernel_shape = [2, 2, 2]>(c)", VOLUME),
    "AveragePool": ("c = Conv(x, w2) y = AveragePool<kernel_shape = [3, 3]>(c)", IMAGE),
    "GlobalAveragePool": ("c = Conv(x, w3) y = GlobalAveragePool(c)", VOLUME),
    "Reorder": ("t = Transpose<perm = [0, 2, 3, 4, 1]>(x) y = Reshape(t, flat)", VOLUME),
}
QUANTIZE = "q = QuantizeLinear(x, step, middle) d = DequantizeLinear(q, step, middle) "


def model_of(body, x):
    return model_for(body, [{"x": x}], **WEIGHTS)


def node_of(op, body, x, backend):
    nodes = load(model_of(body, x), backend=backend).profile({"x": x}).nodes
    (found,) = [node for node in nodes if node.op == op]
    return found, nodes


@pytest.mark.parametrize("op", CASES)
def test_onednn_runs_a_node_and_its_post_ops_as_one_fast_primitive(op):
    node, _ = node_of(op, *CASES[op], "onednn")
    assert node.backend == "onednn"
    assert node.kernel.startswith("onednn")
    assert "ref" not in node.kernel
    # It neither reorders constant weights in a run, nor leaves an activation to a later pass.
    assert node.kernel.removesuffix(" + check").count(" + ") == 0


def test_onednn_also_takes_large_reorders_for_which_it_has_other_kernels():
    body, x = "y = Transpose<perm = [0, 2, 3, 4, 1]>(x)", normal(1, 64, 8, 14, 14)
    assert node_of("Reorder", body, x, "onednn")[0].backend == "onednn"
    result = load(model_of(body, x), backend="onednn").run({"x": x})["y"]
    assert (result == x.transpose(0, 2, 3, 4, 1)).all()


@pytest.mark.parametrize("backend", ["native", "auto"])
@pytest.mark.parametrize("op", CASES)
def test_the_native_kernels_serve_the_same_nodes(op, backend):
    _, nodes = node_of(op, *CASES[op], backend)
    assert {node.backend for node in nodes} == {"native"}
    assert not [node for node in nodes if "onednn" in node.kernel]


@pytest.mark.parametrize(
    ("op", "body", "x"),
    [
        (
            "QuantizedConv",
            """w = DequantizeLinear<axis = 0>(byte_filters, steps)
            c = Conv<pads = [1, 1, 1, 1]>(d, w, b) y = Identity(c)""",
            IMAGE,
        ),
        (
            "MatMulIntegerToFloat",
            "w = DequantizeLinear(byte_matrix, steps) y = MatMul(d, w)",
            ROWS,
        ),
    ],
)
def test_onednn_multiplies_bytes_only_where_its_sums_cannot_saturate(
    op, body, x, tmp_path, monkeypatch
):
    body, x = QUANTIZE + body, 4 * x
    check(body, [{"x": x}], **WEIGHTS)
    has_vnni = "vnni" in Path("/proc/cpuinfo").read_text()
    assert node_of(op, body, x, "onednn")[0].backend == ("onednn" if has_vnni else "native")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    nodes = profile(model_of(body, x), tmp_path, "--backend=onednn")
    assert [node["backend"] for node in nodes if node["op"] == op] == ["native"]


@pytest.mark.parametrize(
    "activation",
    [
        "Relu(c)",
        "Clip(c, zero, six)",
        "HardSigmoid(c)",
        "HardSwish(c)",
        "LeakyRelu(c)",
        "LeakyRelu<alpha = 0.0>(c)",
        "Sigmoid(c)",
        "Tanh(c)",
        "Gelu(c)",
        "Swish(c)",
        "Elu(c)",
    ],
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_fused_activation_treats_nan_and_infinities_as_it_does_alone(backend, activation):
    x = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 0, 1, -1, 1e-30])[:, None]
    model = model_for(
        f"c = MatMul(x, one) y = {activation}",
        [{"x": x}],
        opset=24,
        one=np.ones((1, 40), np.float32),
        **WEIGHTS,
    )
    expected = load(model, backend="native", optimize=False).run({"x": x})["y"]
    actual = load(model, backend=backend).run({"x": x})["y"]
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_nan_survives_an_activation_behind_a_conv_transpose(groups):
    body = f"t = ConvTranspose<strides = [2], group = {groups}>(x, w) y = Sigmoid(t)"
    x = np.full((1, 2 * groups, 2), np.nan, np.float32)
    model = model_for(body, [{"x": x}], w=np.ones((2 * groups, 2, 3), np.float32))
    for backend in (*BACKENDS, "auto"):
        assert np.isnan(load(model, backend=backend).run({"x": x})["y"]).all()


@pytest.mark.parametrize(
    ("op", "weights", "shape"),
    [("MatMul", "byte_matrix", [2, 16]), ("Conv", "byte_filters", [1, 16, 4, 4])],
)
def test_signed_and_unsigned_data_may_share_their_weights(op, weights, shape):
    body = f"""w = DequantizeLinear({weights}, step) p = DequantizeLinear(a, step, low)
        q = DequantizeLinear(b, step, middle) y = {op}(p, w) z = {op}(q, w)"""
    feeds = {"a": DRAW.array(shape, np.int8), "b": DRAW.array(shape, np.uint8)}
    constants = {name: WEIGHTS[name] for name in (weights, "step", "middle")}
    check(body, [feeds], "y, z", low=np.int8(3), **constants)


def test_a_dilated_window_of_bytes_may_step_over_the_data():
    body = (
        QUANTIZE
        + """w = DequantizeLinear(filters, step)
        y = Conv<dilations = [1, 2], pads = [1, 1, 1, 1]>(d, w)"""
    )
    runs = [{"x": normal(1, 16, 4, width)} for width in (1, 2)]
    check(body, runs, filters=DRAW.array([16, 16, 3, 2], np.int8), **WEIGHTS)


def test_auto_generates_no_code_for_a_dynamic_axis(tmp_path):
    body = "c = Conv<group = 8>(x, narrow) r = Conv<group = 8>(x, narrow) s = Add(c, r) y = Relu(s)"

    def compilations(shapes):
        runs = [{"x": normal(*shape)} for shape in shapes]
        model = model_for(body, runs, **WEIGHTS)
        session, native = load(model), load(model, backend="native")
        for feeds in runs:
            assert_close(session.run(feeds)["y"], native.run(feeds)["y"])
        steps = "".join(f"run({shape}); print('ran', flush=True)\n" for shape in shapes)
        return count_compilations(saved(model, tmp_path), "auto", steps)

    first, *later = compilations([(batch, 16, 12, 12) for batch in (1, 3, 2)])
    assert first > 0
    assert later == [0, 0]
    assert compilations([(1, 16, side, 12) for side in (12, 13)]) == [0, 0]


def count_compilations(path, backend, steps):
    """How many primitives oneDNN has compiled before each line 'ran' that the steps print."""
    script = f"""import numpy, onnxrun
session = onnxrun.Session({str(path)!r}, backend={backend!r})
run = lambda shape: session.run({{"x": numpy.ones(shape, numpy.float32)}})
{steps}"""
    settings = os.environ | {"ONEDNN_VERBOSE": "profile_create"}
    output = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    return [part.count("create:cache_miss") for part in output.split("ran\n")[:-1]]


def test_onednn_keeps_its_code_until_memory_is_released_or_there_is_too_much(tmp_path):
    body = "t = Transpose(x) y = MatMul(x, t)"
    path = saved(model_for(body, [{"x": normal(rows, 64)} for rows in (1, 2)]), tmp_path)
    steps = [
        "run((100, 64)); run((101, 64))",
        "run((100, 64))",
        "session.release_memory(); run((101, 64))",
        "[run((rows, 64)) for rows in range(102, 602)]",
        "run((101, 64))",
    ]
    script = "".join(f"{step}; print('ran', flush=True)\n" for step in steps)
    counts = count_compilations(path, "onednn", script)
    assert [count > 0 for count in counts] == [True, False, True, True, True]
    assert sum(counts) < 1024  # Or else oneDNN's own bound on their number would explain it.


@pytest.mark.parametrize("stride", [2**20, 2**28, 2**31 - 1])
@pytest.mark.parametrize("op", ["AveragePool", "MaxPool", "Conv"])
def test_a_stride_beyond_the_image_takes_the_first_window(op, stride):
    def model_with(step):
        inputs = "x, w2" if op == "Conv" else "x"
        return model_of(f"y = {op}<kernel_shape = [3, 3], strides = [2, {step}]>({inputs})", IMAGE)

    expected = reference(model_with(100), {"x": IMAGE})["y"]
    for backend in BACKENDS:
        assert_close(load(model_with(stride), backend=backend).run({"x": IMAGE})["y"], expected)


@pytest.mark.parametrize("size", [3, 9])
def test_a_nan_wins_a_max_pool_and_a_mask_stays(size):
    x = normal(1, 5, 20, 20)
    x[0, 0, 4, 4], x[0, 1] = np.nan, -np.inf
    windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (2, 3))
    body = f"y = MaxPool<kernel_shape = [{size}, {size}]>(x)"
    check(body, [{"x": x}], judge=lambda x: [windows.max((-2, -1))])


def test_packed_weights_also_serve_the_sizes_that_onednn_leaves_to_the_native_kernels():
    body = "y = Conv<pads = [2, 2, 2, 2]>(x, w2, b)"
    runs = [{"x": IMAGE}, {"x": normal(1, 16, 0, 4)}, {"x": normal(1, 16, 30, 3)}]
    model = model_for(body, runs, **WEIGHTS)
    session, native = load(model, backend="onednn"), load(model, backend="native")
    backends = []
    for feeds in [*runs, runs[0]]:
        assert_close(session.run(feeds)["y"], native.run(feeds)["y"])
        backends += [node.backend for node in session.profile(feeds).nodes if node.op == "Conv"]
    assert backends == ["onednn", "native", "onednn", "onednn"]


def test_the_environment_cannot_lower_the_precision(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "BF16")
    monkeypatch.setenv("ONEDNN_VERBOSE", "1")
    path = saved(model_of(*CASES["Gemm"]), tmp_path)
    lines = command("bench", path, "--backend=onednn", "--runs=1").stdout.splitlines()
    products = [line for line in lines if ",exec,cpu,matmul," in line]
    assert products
    assert not [line for line in products if "bf16" in line]


def test_it_survives_pickling():
    session = pickle.loads(pickle.dumps(load(model_of(*CASES["Gemm"]), backend="onednn")))
    assert session.profile({"x": ROWS}).nodes[0].backend == "onednn"


@pytest.mark.parametrize("name", ["OneDNN", "", None, "\udcff"])
def test_an_unknown_one_is_refused(name):
    with pytest.raises(onnxrun.Error, match="must be 'auto', 'onednn' or 'native'") as caught:
        load(model_of(*CASES["Gemm"]), backend=name)
    assert caught.value.kind == "argument"


@pytest.mark.parametrize("backend", BACKENDS)
def test_bench_shows_it_for_each_node(backend, tmp_path):
    path = saved(model_of(*CASES["Gemm"]), tmp_path)
    head, row = command("bench", path, "--backend", backend, "--runs=1").stdout.splitlines()[:2]
    assert row[head.index("backend") :].startswith(backend)


DROP_IN = """
import multiprocessing, sys
def backends():
    import numpy, onnxruntime
    options = onnxruntime.SessionOptions()
    for _ in range(2):
        session = onnxruntime.InferenceSession(sys.argv[1], options)._session
        print(session.profile({"x": numpy.ones((9, 16), "f")}).nodes[0].backend, flush=True)
        options.add_session_config_entry("onnxrun.backend", "native")
if __name__ == "__main__":
    import onnxrun
    onnxrun.replace_onnxruntime(backend="onednn")
    backends()
    (worker := multiprocessing.get_context("spawn").Process(target=backends)).start()
    worker.join()
"""


def test_the_drop_in_takes_it_as_a_keyword_that_a_config_entry_overrides(tmp_path):
    (tmp_path / "main.py").write_text(DROP_IN)
    words = [sys.executable, tmp_path / "main.py", saved(model_of(*CASES["Gemm"]), tmp_path)]
    assert subprocess.check_output(words, text=True).split() == 2 * ["onednn", "native"]
