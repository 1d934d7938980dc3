"""A Stream gives what plain runs give when their caller carries the state."""

import subprocess
import sys

import numpy as np
import pytest

import onnxrun
from support import assert_close, assert_same, build, load, normal, saved

KEY, VALUE = "past_key_values.0.key", "past_key_values.0.value"
PAST = f'"{KEY}", "{VALUE}"'
PRESENT = '"present.0.key", "present.0.value"'
CARRIED = {"present.0.key": KEY, "present.0.value": VALUE}
WEIGHTS = {
    "words": normal(20, 32),
    "wk": normal(32, 32) / 6,
    "wv": normal(32, 32, seed=1) / 6,
    "front": np.int64([0]),
    "heads": np.int64([0, 0, 2, 16]),
}
BY_HEAD = "".join(
    f"{x}4 = Reshape({x}, heads) {x}h = Transpose<perm = [0, 2, 1, 3]>({x}4) " for x in "qkv"
)


def attend(keys, values, result):
    return f"""t{result} = Transpose<perm = [0, 1, 3, 2]>({keys}) s{result} = MatMul(qh, t{result})
               p{result} = Softmax(s{result}) {result} = MatMul(p{result}, {values})"""


LAYERS = {
    "concat": f"""{BY_HEAD} "present.0.key" = Concat<axis = -2>("{KEY}", kh)
        "present.0.value" = Concat<axis = 2>("{VALUE}", vh)
        {attend('"present.0.key"', '"present.0.value"', "a")}""",
    "standard": f"""a, {PRESENT} =
        Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(q, k, v, "", {PAST})""",
    "multi-head": f"""a, {PRESENT} = com.microsoft.MultiHeadAttention
        <num_heads = 2, unidirectional = 1>(q, k, v, "", "", "", {PAST})""",
    "group query": f"""a, {PRESENT} = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 2>(q, k, v, {PAST}, lasts, total)""",
}
each_layer = pytest.mark.parametrize("layer", LAYERS)


def decoder(layer, dtype=np.float32, outputs="", rest=""):
    """A `pick` other than 0 makes it fail after it has added to its cache."""
    cache = f"{'float' if dtype == np.float32 else 'float16'}[batch, 2, past, 16]"
    graph = f"""g (int64[batch, count] ids, int32[batch] lasts, int32 total, int64 pick,
                   {cache} "{KEY}", {cache} "{VALUE}") => ({outputs} y, {PRESENT}) {{
        q = Gather(words, ids) k = MatMul(q, wk) v = MatMul(q, wv) {LAYERS[layer]} {rest}
        stack = Unsqueeze(a, front) y = Gather(stack, pick) }}"""
    weights = {k: v.astype(dtype) if v.dtype.kind == "f" else v for k, v in WEIGHTS.items()}
    return build(graph, 23, **weights)


def steps(counts, batch=2):
    rng = np.random.default_rng(counts)
    return [
        {
            "ids": rng.integers(0, 20, [batch, count]),
            "lasts": np.full(batch, total - 1, np.int32),
            "total": np.array(total, np.int32),
            "pick": np.array(0),
        }
        for count, total in zip(counts, np.cumsum(counts), strict=True)
    ]


def empty_cache(batch=2, dtype=np.float32):
    return dict.fromkeys(CARRIED.values(), np.zeros((batch, 2, 0, 16), dtype))


def assert_all_close(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, array in expected.items():
        assert_close(actual[name], array)


def assert_follows(stream, session, runs, state, carried=CARRIED):
    """Returns the last state. Results are compared last, so none may have changed meanwhile."""
    pairs = []
    for feeds in runs:
        expected = session.run(state | feeds)
        state = {to: expected.pop(name) for name, to in carried.items()}
        pairs += [(stream.run(feeds), expected), (stream.state(), state)]
    for actual, expected in pairs:
        assert_all_close(actual, expected)
    return state


@each_layer
@pytest.mark.parametrize(
    ("batch", "threads", "optimize"), [(1, 1, True), (3, 3, True), (2, 2, False)]
)
def test_a_decoder_carries_its_cache(layer, batch, threads, optimize):
    stream = onnxrun.Stream(load(decoder(layer), threads=threads, optimize=optimize))
    runs = steps([5, 1, 1, 2, 0, 1, 3, 40, *[1] * 12, 70, 1], batch)
    assert_follows(stream, load(decoder(layer), optimize=False), runs, empty_cache(batch))


@each_layer
def test_a_cache_in_float16(layer):
    session = load(decoder(layer, np.float16))
    stream, state = onnxrun.Stream(session), empty_cache(dtype=np.float16)
    for feeds in steps([5, 1, 1, 9, 1]):
        expected = session.run(state | feeds)
        state = {to: expected[name] for name, to in CARRIED.items()}
        # The two may round a last digit differently.
        np.testing.assert_allclose(stream.run(feeds)["y"], expected["y"], rtol=2**-10, atol=1e-6)
        assert_all_close(stream.state(), state)


@each_layer
def test_reset_starts_again_with_any_batch(layer):
    session = load(decoder(layer))
    stream = onnxrun.Stream(session)
    for batch in (2, 1, 3):
        assert stream.state() == {}
        assert_follows(stream, session, steps([4, 1, 1], batch), empty_cache(batch))
        stream.reset()


@each_layer
def test_feeding_a_state_goes_back_to_it(layer):
    session = load(decoder(layer))
    stream, runs = onnxrun.Stream(session), steps([6, 1, 1, 2])
    state = assert_follows(stream, session, runs[:1], empty_cache())
    saved_state = stream.state()
    assert_follows(stream, session, runs[1:], state)
    other = [run | {"ids": 19 - run["ids"]} for run in runs[1:]]
    assert_follows(stream, session, [other[0] | saved_state, *other[1:]], state)
    assert_all_close(saved_state, state)


@each_layer
@pytest.mark.parametrize(
    "fault",
    [
        {"pick": np.array(1)},
        {"ids": np.int64([[20], [0]])},
        {"ids": np.int64([[1]]), "lasts": np.int32([6])},
        {"unknown": np.array(1)},
        {KEY: normal(2, 2, 3, 16)},
    ],
)
def test_a_run_that_fails_changes_nothing(layer, fault):
    session = load(decoder(layer))
    stream, runs = onnxrun.Stream(session), steps([6, 1, 1])
    state = assert_follows(stream, session, runs[:1], empty_cache())
    before = stream.state()
    with pytest.raises(onnxrun.Error):
        stream.run(runs[1] | {"ids": 19 - runs[1]["ids"]} | fault)
    assert_same(list(stream.state().values()), list(before.values()))
    assert_follows(stream, session, runs[1:], state)


@each_layer
def test_streams_are_independent_and_outlive_their_session(layer):
    session = load(decoder(layer))
    streams, runs = [onnxrun.Stream(session) for _ in range(2)], steps([3, 1, 1, 1])
    session, states = load(decoder(layer)), [empty_cache(), empty_cache()]
    for feeds in runs:
        for i, stream in enumerate(streams):
            own = feeds | {"ids": (feeds["ids"] + i) % 20}
            states[i] = assert_follows(stream, session, [own], states[i])


@each_layer
def test_a_cache_that_is_an_output_too(layer):
    session = load(decoder(layer, outputs="keys,", rest='keys = Identity("present.0.key")'))
    assert_follows(onnxrun.Stream(session), session, steps([4, 1, 1, 1]), empty_cache())


@pytest.mark.parametrize("outputs", ["y, longer", "longer, y"])
def test_writing_to_an_output_does_not_reach_the_state(outputs):
    model = build(
        f"""g (float[n, 3] x, float[past, 3] log) => ({outputs}) {{
        longer = Concat<axis = 0>(log, x) y = Unsqueeze(longer, front) }}""",
        front=[0],
    )
    stream, rows = onnxrun.Stream(load(model), {"longer": "log"}), normal(6, 3)
    for i in range(6):
        y = stream.run({"x": rows[i : i + 1]})["y"]
        assert_same(y[0], rows[: i + 1])
        y[:] = 0


def test_a_failed_run_spoils_only_the_padding_of_a_shorter_sample():
    session, runs = load(decoder("group query")), steps([6, 1, 1])
    for run in runs:
        run["lasts"] -= np.int32([0, 3])
    stream = onnxrun.Stream(session)
    state = assert_follows(stream, session, runs[:1], empty_cache())
    with pytest.raises(onnxrun.Error):
        stream.run(runs[1] | {"ids": 19 - runs[1]["ids"], "pick": np.array(1)})
    assert_follows(stream, session, runs[1:], state)


def test_samples_of_different_lengths_share_a_cache():
    session, runs = load(decoder("group query")), steps([6, 1, 1, 1, 1])
    for run in runs:
        run["lasts"] -= np.int32([0, 3])
    assert_follows(onnxrun.Stream(session), session, runs, empty_cache())


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("carried", [{"more": "a", "most": "b"}, {"more": "a"}])
def test_a_cache_of_any_name_starts_empty_along_the_axis_that_grows(optimize, carried):
    model = build("""g (float[n, 3, t] x, float[n, 3, u] a, float[n, 3, v] b) => (y, more, most) {
        more = Concat<axis = 2>(a, x) most = Concat<axis = -1>(b, x, x) y = Neg(more) }""")
    session, empty = load(model, optimize=optimize), normal(2, 3, 0)
    others = {} if "most" in carried else {"b": normal(2, 3, 2)}
    runs = [{"x": normal(2, 3, count)} | others for count in (4, 1, 2, 9)]
    stream = onnxrun.Stream(session, carried)
    assert_follows(stream, session, runs, {"a": empty, "b": empty}, carried)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_merged_decoder_keeps_the_keys_of_the_encoder(optimize):
    own, other = "past_key_values.0.decoder.key", "past_key_values.0.encoder.key"
    model = build(
        f"""g (float[batch, 2, count, 16] qh, float[batch, 2, frames, 16] encoded,
               bool[1] use_cache_branch, float[batch, 2, past, 16] "{own}",
               float[batch, 2, frames_out, 16] "{other}")
            => (y, "present.0.decoder.key", "present.0.encoder.key") {{
        y, "present.0.decoder.key", "present.0.encoder.key" = If(use_cache_branch) <
            then_branch = later () => (y1, all, nothing) {{
                all = Concat<axis = 2>("{own}", qh) nothing = Identity(none)
                {attend("all", "all", "a")} {attend(f'"{other}"', f'"{other}"', "b")}
                y1 = Add(a, b) }},
            else_branch = first () => (y2, fresh, keys) {{
                fresh = Identity(qh) keys = Tanh(encoded)
                {attend("fresh", "fresh", "c")} {attend("keys", "keys", "d")}
                y2 = Add(c, d) }}> }}""",
        none=normal(0, 2, 1, 16),
    )
    session = load(model, optimize=optimize)
    stream, state = onnxrun.Stream(session), dict.fromkeys([own, other], normal(3, 2, 0, 16))
    for step, count in enumerate([4, 1, 1, 2, 9, 1]):
        feeds = {
            "qh": normal(3, 2, count, 16, seed=step),
            "encoded": normal(3, 2, 7, 16),
            "use_cache_branch": np.array([step > 0]),
        }
        y, state[own], keys = session.run(state | feeds).values()
        state[other] = state[other] if step else keys
        assert_all_close(stream.run(feeds), {"y": y})
        assert_all_close(stream.state(), state)


def recurrent(state="float[1, batch, 8]"):
    graph = f"""g (float[time, batch, 5] x, {state} h, {state} c) => (y, next_h, next_c) {{
        y, next_h, next_c = LSTM<hidden_size = 8>(x, w, r, "", "", h, c) }}"""
    return load(build(graph, w=normal(1, 32, 5), r=normal(1, 32, 8) / 3))


def test_a_recurrent_state_starts_as_zeros():
    session, x, zeros = recurrent(), normal(12, 3, 5), np.zeros((1, 3, 8), np.float32)
    stream = onnxrun.Stream(session, {"next_h": "h", "next_c": "c"})
    chunks = [stream.run({"x": chunk})["y"] for chunk in np.split(x, [1, 5, 6])]
    y, h, c = session.run({"x": x, "h": zeros, "c": zeros}).values()
    assert_close(np.concatenate(chunks), y)
    assert_all_close(stream.state(), {"h": h, "c": c})


def test_a_state_that_is_handed_on_does_not_borrow_the_feed():
    model = build(
        "g (float[3] x, float[3] last) => (y, next) { y = Sub(x, last) next = Identity(x) }"
    )
    stream, x = onnxrun.Stream(load(model), {"next": "last"}), np.zeros(3, np.float32)
    for _ in range(3):
        x += 1
        assert_same(stream.run({"x": x})["y"], np.ones(3, np.float32))


def test_a_state_gets_the_batch_that_its_node_requires():
    stream = onnxrun.Stream(recurrent("float[1, n, 8]"), {"next_h": "h", "next_c": "c"})
    assert stream.run({"x": normal(2, 3, 5)})["y"].shape == (2, 1, 3, 8)


def test_a_state_of_unknown_size_must_be_fed_once():
    model = build("g (float x, float[n] sums) => (next) { next = Add(sums, x) }")
    stream = onnxrun.Stream(load(model), {"next": "sums"})
    with pytest.raises(onnxrun.Error, match="feed it in the first run"):
        stream.run({"x": 1})
    stream.run({"x": 1, "sums": [10, 20]})
    stream.run({"x": 1})
    assert stream.state()["sums"].tolist() == [12, 22]


@pytest.mark.parametrize(
    ("carried", "message"),
    [
        (None, "say which outputs to carry"),
        ({"next_j": "h"}, "no output 'next_j'"),
        ({"next_h": "hh"}, "no input 'hh'"),
        ({"next_h": "h", "next_c": "h"}, "two outputs are carried into input 'h'"),
    ],
)
def test_refuses_pairs_that_the_model_lacks(carried, message):
    with pytest.raises(onnxrun.Error, match=message):
        onnxrun.Stream(recurrent(), carried)


GROWTH = """
import re, sys, numpy, onnxrun
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
stream = onnxrun.Stream(onnxrun.Session(sys.argv[1], threads=1))
prompt = numpy.ones((1, 4, 2**15, 64), numpy.float32)
stream.run({"x": prompt})
before = peak()
for _ in range(5):
    stream.run({"x": prompt[:, :, :1].copy()})
print((peak() - before) / prompt.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_cache_grows_without_a_second_copy(tmp_path):
    model = build(f"""g (float[1, 4, count, 64] x, float[1, 4, past, 64] "{KEY}")
        => ("present.0.key") {{ "present.0.key" = Concat<axis = 2>("{KEY}", x) }}""")
    words = [sys.executable, "-c", GROWTH, saved(model, tmp_path)]
    assert float(subprocess.check_output(words)) < 0.5


@each_layer
@pytest.mark.parametrize("sizes", [("heads", "size"), ("", "")])
def test_a_cache_starts_with_the_sizes_that_the_nodes_require(layer, sizes):
    model = decoder(layer)
    for cache in model.graph.input[-2:]:
        dims = cache.type.tensor_type.shape.dim
        dims[1].dim_param, dims[3].dim_param = sizes
    session = load(model)
    assert_follows(onnxrun.Stream(session), session, steps([3, 1, 1]), empty_cache())


def test_axes_with_one_name_may_start_with_different_sizes():
    graph = """g (float[1, 1, 2] x, float[1, past, width] a, float[1, past, width] b) => (c, d) {
        wide = Concat<axis = 2>(x, x) c = Concat<axis = 1>(a, x) d = Concat<axis = 1>(b, wide) }"""
    stream = onnxrun.Stream(load(build(graph)), {"c": "a", "d": "b"})
    stream.run({"x": normal(1, 1, 2)})
    assert [state.shape for state in stream.state().values()] == [(1, 1, 2), (1, 1, 4)]
