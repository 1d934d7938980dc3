"""What the Python tests share: models from ONNX's text syntax, and ONNX Runtime as the judge."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import onnxrun

onnxruntime.set_default_logger_severity(4)

BACKENDS = ("native", "onednn")

# It counts for as long as `go` is true.
ENDLESS = """g (bool go) => (count) <int64 zero = {0}> {
    count = Loop("", go, zero) <body = b (int64 i, bool more, int64 n) => (more, i) {}>
}"""

CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
HAS_INT16 = "sse2" in CPU_FLAGS and ("avx512_vnni" in CPU_FLAGS or "avx512bw" not in CPU_FLAGS)


def build(graph, opset=17, **weights):
    """A model from a graph in ONNX's text syntax. Each keyword adds a weight."""
    imports = f'"": {opset}' + (', "com.microsoft": 1' if "com.microsoft." in graph else "")
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {graph}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def load(model, **options):
    return onnxrun.Session(model.SerializeToString(), **options)


def reference(model, feeds):
    """ONNX Runtime's outputs, with its own rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def assert_close(actual, expected):
    """Like `assert_close_to_largest`. Each probability must also be within 1e-3 of itself.

    A sum of terms with both signs cannot promise such a bound.
    """
    assert_close_to_largest(actual, expected)
    if expected.dtype.kind == "f" and are_probabilities(expected):
        assert_relatively_close(actual, expected, 1e-3)


def assert_close_to_largest(actual, expected):
    """Floats must be within 1e-4 of the largest expected value. All else must be equal."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * largest)


def are_probabilities(array):
    return (array >= 0).all() and any(
        np.allclose(array.sum(axis, np.float64), 1, rtol=0, atol=1e-3) for axis in range(array.ndim)
    )


def assert_relatively_close(actual, expected, tolerance):
    """Each element by itself, down to where the type's exponents run out."""
    np.testing.assert_allclose(
        actual, expected, rtol=tolerance, atol=4 * np.finfo(actual.dtype).smallest_normal
    )


def relative_error(actual, expected):
    """In the 2-norm."""
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))


def cosine(a, b):
    a, b = np.float64(a).ravel(), np.float64(b).ravel()
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def spectrogram(audio):
    frames = np.lib.stride_tricks.sliding_window_view(audio.ravel(), 1024)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1024)))


def assert_sounds_like(actual, expected):
    assert actual.shape == expected.shape
    assert cosine(spectrogram(actual), spectrogram(expected)) > 0.999


def assert_same(actual, expected):
    """Exactly. A sequence is a list, and an empty optional is None."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        for item, wanted in zip(actual, expected, strict=True):
            assert_same(item, wanted)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_gives(model, *cases):
    """Each case is feeds and then outputs. Runs them in turn, with rewrites and without."""
    for session in (load(model), load(model, optimize=False)):
        for feeds, *expected in (*cases, cases[0]):
            assert_same(list(session.run(feeds).values()), expected)


def assert_matches_reference(model, *runs):
    """Runs each set of feeds in turn on one Session: as usual, on oneDNN, and as written."""
    sessions = [load(model), load(model, backend="onednn"), load(model, optimize=False)]
    for feeds in runs:
        expected = reference(model, feeds)
        for session in sessions:
            actual = session.run(feeds)
            assert list(actual) == list(expected)
            for name, array in expected.items():
                assert_close(actual[name], array)


def command(*arguments, **options):
    """Runs `onnxrun`, and returns the finished process."""
    words = ["onnxrun", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def compile_program(source):
    """Builds a C or C++ program against the public headers alone, in the working directory."""
    tools = Path(os.environ["CONDA_PREFIX"])
    compiler, standard = ("gcc", "c99") if source.suffix == ".c" else ("g++", "c++20")
    library, program = Path(onnxrun.__file__).parents[2] / "lib", Path(source.stem).absolute()
    flags = [f"-I{folder}" for folder in Path(__file__).parents[1].glob("*/include")]
    flags += [f"-L{library}", f"-Wl,-rpath,{library}", "-lonnxrun", f"-Wl,-rpath-link,{tools}/lib"]
    driver = next(tools.glob(f"bin/*-conda-*-{compiler}"))
    subprocess.run([driver, f"-std={standard}", source, "-o", program, *flags], check=True)
    return program


def saved(model, folder, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name


def assert_repairs(broken, meant, runs, folder, **options):
    """Repairs `broken`, and holds the result in both runtimes against `meant`."""
    repairs = onnxrun.repair(saved(broken, folder), folder / "fixed.onnx", **options)
    onnx.checker.check_model(folder / "fixed.onnx", full_check=True)
    fixed = onnx.load(folder / "fixed.onnx")
    for feeds in runs:
        for name, expected in reference(meant, feeds).items():
            assert_close(load(fixed).run(feeds)[name], expected)
            assert_close(reference(fixed, feeds)[name], expected)
    return repairs
