"""Seeded cases, run against a judge in several layouts, thread counts and backends.

ONNXRUN_FUZZ=50 runs fifty times as many seeds.
"""

import itertools
import json
import os

import numpy as np
import onnx
import pytest

import onnxrun
from support import (
    BACKENDS,
    are_probabilities,
    assert_close,
    assert_relatively_close,
    build,
    command,
    load,
    reference,
)

THREADS = (1, 2, 3, 5)
FLOATS = (np.float16, np.float32, np.float64)
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2.5, 3])


class Draw:
    """The random choices of one case."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *options):
        return options[self.int(0, len(options) - 1)]

    def flag(self):
        return self.int(0, 1)

    def permutation(self, count):
        return self.rng.permutation(count).tolist()

    def axes(self, rank, least=1):
        """Distinct axes, of which some count from the back."""
        return [a - rank * self.flag() for a in self.permutation(rank)[: self.int(least, rank)]]

    def array(self, shape, dtype=np.float32):
        """Normal floats, or integers from the whole range of the type."""
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return self.rng.standard_normal(shape).astype(dtype)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return self.rng.integers(low, high, shape, dtype, endpoint=True)

    def stretchable(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]


def seeds(count):
    return pytest.mark.parametrize("seed", range(count * int(os.environ.get("ONNXRUN_FUZZ", 1))))


def node(op, inputs="x", outputs="y", **attributes):
    """A node in ONNX's text syntax. Attributes that are None are left out."""
    given = ", ".join(f"{k} = {json.dumps(v)}" for k, v in attributes.items() if v is not None)
    return f"{outputs} = {op}{f'<{given}>' if given else ''}({inputs})\n"


def type_name(dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.TensorProto.DataType.Name(code).lower()


def model_for(body, runs, outputs="y", opset=19, **weights):
    """Declares the inputs from the feeds: a size is dynamic if it differs between the runs."""
    inputs = []
    for name, first in runs[0].items():
        sizes = [
            str(size) if all(run[name].shape[axis] == size for run in runs) else f"{name}_{axis}"
            for axis, size in enumerate(first.shape)
        ]
        shape = f"[{','.join(sizes)}]" if sizes else ""
        inputs.append(f"{type_name(first.dtype)}{shape} {name}")
    return build(f"g ({', '.join(inputs)}) => ({outputs}) {{ {body} }}", opset, **weights)


def behind_transposes(body, runs):
    """The same computation, with each input arriving in a shuffled order of axes."""
    draw = Draw(list(body.encode()))
    moved = [{} for _ in runs]
    for name, first in runs[0].items():
        order = draw.permutation(first.ndim)
        if order == sorted(order):
            order.reverse()
        perm = np.argsort(order).tolist() or None
        body = node("Transpose", f"stored_{name}", name, perm=perm) + body
        for feeds, run in zip(moved, runs, strict=True):
            feeds[f"stored_{name}"] = run[name].transpose(order).copy()
    return body, moved


def check(body, runs, outputs="y", opset=19, threads=1, judge=None, close=assert_close, **weights):
    """Runs the feeds in turn and then the first again: rewritten, as written, and transposed.

    Each of those runs on both backends.
    `judge` takes the feeds and returns the outputs in order. By default it is ONNX Runtime.
    """
    model = model_for(body, runs, outputs, opset, **weights)
    expected = [judge(**run) if judge else reference(model, run).values() for run in runs]
    moved_body, moved = behind_transposes(body, runs)
    moved_model = model_for(moved_body, moved, outputs, opset, **weights)
    forms = (
        ("as written", model, False, runs),
        ("rewritten", model, True, runs),
        ("transposed", moved_model, True, moved),
    )
    for (form, graph, optimize, feeds), backend in itertools.product(forms, BACKENDS):
        label = f"{form} on {backend}"
        session = load(graph, threads=threads, optimize=optimize, backend=backend)
        for i in [*range(len(runs)), 0]:
            actual = session.run(feeds[i]).items()
            for (name, array), wanted in zip(actual, expected[i], strict=True):
                try:
                    close(array, np.asarray(wanted))
                except AssertionError as error:
                    shapes = {key: feed.shape for key, feed in runs[i].items()}
                    raise AssertionError(f"{name}, {label}, for {shapes}\n{body}{error}") from None
        assert_stays_within_buffers(session, feeds[0])


def assert_stays_within_buffers(session, feeds):
    """A caller's array has neither the alignment nor the spare bytes of the engine's own memory."""
    expected, margin = session.run(feeds), 72
    memories = {
        name: np.full(array.nbytes + 2 * margin, 0xA5, np.uint8)
        for name, array in expected.items()
        if isinstance(array, np.ndarray) and array.dtype != object
    }
    out = {
        name: memory[margin:-margin].view(expected[name].dtype).reshape(expected[name].shape)
        for name, memory in memories.items()
    }
    session.run(feeds, out=out)
    for name, memory in memories.items():
        assert (memory[:margin] == 0xA5).all(), name
        assert (memory[-margin:] == 0xA5).all(), name
        assert out[name].tobytes() == expected[name].tobytes(), name


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_precise(actual, expected):
    """For float64, where a step in float32 would show as an error of 1e-7."""
    assert (actual.dtype, actual.shape) == (np.float64, expected.shape)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12 * largest)


def check_formula(dtype, body, runs, judge, outputs="y", opset=19, threads=1):
    """Gives the floats of the feeds that type, and holds the results against `judge` in float64."""

    def converted(feeds, to):
        return {k: v.astype(to) if v.dtype.kind == "f" else v for k, v in feeds.items()}

    def close(actual, exact):
        if dtype == np.float64:
            return assert_precise(actual, exact)
        assert (actual.dtype, actual.shape) == (dtype, exact.shape)
        # The usual bound, and one rounding to the type.
        limits = np.finfo(dtype)
        slack = 1e-4 * np.abs(exact[np.isfinite(exact)]).max(initial=0) + limits.smallest_subnormal
        if are_probabilities(exact):
            assert_relatively_close(actual, exact, 1e-3)
        return np.testing.assert_allclose(actual, exact, rtol=limits.eps / 2, atol=slack)

    def exact(**feeds):
        return judge(**converted(feeds, np.float64))

    check(body, [converted(run, dtype) for run in runs], outputs, opset, threads, exact, close)


def assert_refuses(message, body, feeds, outputs="y", opset=19, **weights):
    """Either when the model is loaded or when it runs."""
    with pytest.raises(onnxrun.Error, match=message):
        load(model_for(body, [feeds], outputs, opset, **weights)).run(feeds)


def check_type(dtype, body, runs, outputs="y", opset=19, **weights):
    """Checks float16 or float64, which ONNX Runtime often lacks, against its float32 result."""

    def converted(arrays, to):
        return {k: v.astype(to) if v.dtype.kind == "f" else v for k, v in arrays.items()}

    def judge(**feeds):
        feeds = converted(feeds, np.float32)
        model = model_for(body, [feeds], outputs, opset, **converted(weights, np.float32))
        return reference(model, feeds).values()

    def close(actual, exact):
        assert (actual.dtype, actual.shape) == (dtype, exact.shape)
        # The usual bound, and one rounding to the type.
        slack = 1e-4 * np.abs(exact).max(initial=0)
        np.testing.assert_allclose(actual, exact, rtol=np.finfo(dtype).eps / 2, atol=slack)

    weights = converted(weights, dtype)
    runs = [converted(run, dtype) for run in runs]
    check(body, runs, outputs, opset, judge=judge, close=close, **weights)


def profile(model, folder, *options):
    """The nodes that run, as `onnxrun bench` lists them."""
    onnx.save(model, folder / "model.onnx")
    done = command("bench", folder / "model.onnx", "--runs", 1, "--threads", 1, "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["nodes"]


def computing_operators(folder, body, runs, outputs, weights, flags=(), **options):
    """Checks a model's results, and returns the operators that compute."""
    check(body, runs, outputs, **options, **weights)
    np.savez(folder / "feeds.npz", **runs[0])
    model = model_for(body, runs, outputs, **weights)
    nodes = profile(model, folder, "--input", folder / "feeds.npz", *flags)
    return [step["op"] for step in nodes if step["op"] != "Reorder"]
