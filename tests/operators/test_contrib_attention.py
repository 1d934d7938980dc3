"""The attentions of the domain com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest

from differential import THREADS, Draw, assert_refuses, check, check_type, model_for, node, seeds
from support import assert_close, load, normal, reference

MULTI_HEAD = "com.microsoft.MultiHeadAttention"
GROUP_QUERY = "com.microsoft.GroupQueryAttention"
ROTARY = "com.microsoft.RotaryEmbedding"
GROUP_INPUTS = "q k v past_k past_v lasts total cos sin positions bias"
CACHED = "y, present_k, present_v"
# The batch, the new tokens and the past ones.
STEPS = ((2, 37, 0), (3, 1, 150), (1, 3, 20), (1, 30, 41))


def present(names, feeds):
    """A node's inputs, with gaps for those that are not among the feeds."""
    given = [name if name in feeds else '""' for name in names.split()]
    return ", ".join(given).rstrip('", ')


def padding(draw, kind, batch, queries, keys):
    """Every query still sees a key, even if it is causal."""
    if kind in ("ends", "ends and starts"):
        ends = draw.ints(batch, keys // 2 + 1, keys)
        return np.int32(ends + draw.ints(batch, 0, keys // 2) * (kind != "ends"))
    flags = draw.rng.random([batch, keys] if kind == "keys" else [batch, queries, keys]) < 0.7
    flags[..., 0] = True
    return np.int32(flags)


@seeds(20)
def test_attention_projects_its_input(seed):
    draw = Draw(seed)
    heads, size, causal = draw.int(1, 4), draw.pick(8, 24), draw.flag()
    has_past, has_bias = draw.flag(), draw.flag()
    mask = draw.pick(None, "ends", "keys", "pairs", "ends" if causal else "ends and starts")
    widths = [heads * size] * 2 + [heads * (size if has_past else draw.pick(size, 5))]
    runs = []
    for batch, count, past in STEPS:
        run, keys = {"x": draw.array([batch, count, 20])}, count + past * has_past
        if mask:
            run["mask"] = padding(draw, mask, batch, count, keys)
        if has_past:
            run["past"] = draw.array([2, batch, heads, past, size])
        elif has_bias:
            run["bias"] = draw.array([draw.pick(batch, 1), draw.pick(heads, 1), count, keys])
        runs.append(run)
    weights = {"w": draw.array([20, sum(widths)]) / 4, "b": draw.array([sum(widths)])}
    outputs = "y, present" if has_past else "y"
    body = node(
        "com.microsoft.Attention",
        present("x w b mask past bias", runs[0] | weights),
        outputs,
        num_heads=heads,
        unidirectional=causal,
        scale=draw.pick(None, 0.125),
        mask_filter_value=draw.pick(None, -3.0),
        qkv_hidden_sizes=widths if widths[2] != widths[0] else None,
    )
    check(body, runs, outputs, threads=draw.pick(*THREADS), **weights)


@pytest.mark.parametrize("samples", [1, 2])
def test_one_flag_for_all_keys_masks_nothing(samples):
    feeds = {"x": normal(2, 5, 8), "mask": np.zeros((samples, 1), np.int32)}
    body = node("com.microsoft.Attention", "x, w, b, mask", num_heads=2)
    check(body, [feeds], w=normal(8, 24), b=normal(24))


def test_one_row_of_flags_serves_every_sample():
    feeds = {"x": normal(2, 5, 8), "mask": np.int32([[1, 0, 1, 1, 0]])}
    body = node(MULTI_HEAD, 'x, x, x, "", mask', num_heads=2)
    tiled = feeds | {"mask": feeds["mask"].repeat(2, 0)}
    check(body, [feeds], judge=lambda **_: reference(model_for(body, [tiled]), tiled).values())


@seeds(24)
def test_multi_head_attention(seed):
    draw = Draw(seed)
    heads, size, form = draw.int(1, 4), draw.pick(8, 40), draw.pick("self", "cross", "by head")
    width = draw.pick(size, 12) if form == "cross" else size
    mask, has_bias = draw.pick(None, "ends", "keys", "pairs"), draw.flag()
    runs = []
    for batch, count, past in STEPS:
        keys = count + past
        run = {"q": draw.array([batch, count, heads * size])}
        for name, each in (("k", size), ("v", width)):
            if form == "by head":
                run[name] = draw.array([batch, heads, keys, each])
            else:
                run[name] = draw.array([batch, count if form == "self" else keys, heads * each])
            if form == "self":
                run[f"past_{name}"] = draw.array([batch, heads, past, each])
        if mask:
            run["mask"] = padding(draw, mask, batch, count, keys)
        if has_bias:
            run["bias"] = draw.array([draw.pick(batch, 1), draw.pick(heads, 1), count, keys])
        runs.append(run)
    weights = {"b": draw.array([heads * (2 * size + width)])} if draw.flag() else {}
    outputs = CACHED if form == "self" else "y"
    body = node(
        MULTI_HEAD,
        present("q k v b mask bias past_k past_v", runs[0] | weights),
        outputs,
        num_heads=heads,
        unidirectional=draw.flag() if form == "self" else None,
        scale=draw.pick(None, 0.0, 0.125),
    )
    check(body, runs, outputs, threads=draw.pick(*THREADS), **weights)


@pytest.mark.parametrize(("queries", "keys"), [(1, 6), (6, 6), (6, 4)])
def test_causal_attention_to_another_sequence(queries, keys):
    feeds = {"q": normal(2, queries, 16), "k": normal(2, keys, 16)}
    check(node(MULTI_HEAD, "q, k, k", num_heads=2, unidirectional=1), [feeds])


def test_causal_attention_refuses_keys_that_no_query_would_see():
    body = node(MULTI_HEAD, "q, k, k", num_heads=2, unidirectional=1)
    feeds = {"q": normal(2, 4, 16), "k": normal(2, 6, 16)}
    assert_refuses("6 new keys for only 4 queries", body, feeds)


def test_multi_head_attention_gives_its_scores():
    feeds = {"q": normal(2, 4, 16), "k": normal(2, 2, 6, 8), "bias": normal(1, 2, 4, 6)}
    body = node(MULTI_HEAD, 'q, k, k, "", "", bias', 'y, "", "", scores', num_heads=2)
    check(body, [feeds], "y, float[2, 2, 4, 6] scores")


@pytest.mark.parametrize("inputs", ['qkv, "", "", b', 'q, kv, "", b'])
def test_packed_projections_equal_separate_ones(inputs):
    """ONNX Runtime has these only on GPUs."""
    qkv, b = normal(2, 7, 3, 3, 8), normal(72)
    apart = {name: qkv[:, :, :, i].reshape(2, 7, 24) for i, name in enumerate("qkv")}
    model = model_for(node(MULTI_HEAD, "q, k, v, b", num_heads=3), [apart], b=b)
    feeds = {"qkv": qkv} if "qkv" in inputs else {"q": apart["q"], "kv": qkv[:, :, :, 1:].copy()}
    body = node(MULTI_HEAD, inputs, num_heads=3)
    check(body, [feeds], judge=lambda **_: reference(model, apart).values(), b=b)


def group_feeds(batch, count, past, heads=4, key_heads=2, size=16):
    return {
        "q": normal(batch, count, heads * size, seed=1),
        "k": normal(batch, count, key_heads * size, seed=2),
        "v": normal(batch, count, key_heads * size, seed=3),
        "past_k": normal(batch, key_heads, past, size, seed=4),
        "past_v": normal(batch, key_heads, past, size, seed=5),
        "lasts": np.full(batch, past + count - 1, np.int32),
        "total": np.array(past + count, np.int32),
    }


def group_node(feeds, outputs=CACHED, **attributes):
    attributes = {"num_heads": 4, "kv_num_heads": 2} | attributes
    return node(GROUP_QUERY, present(GROUP_INPUTS, feeds), outputs, **attributes)


def tables(pairs):
    angles = normal(200, pairs)
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


@seeds(32)
def test_group_query_attention(seed):
    draw = Draw(seed)
    key_heads, size = draw.int(1, 3), draw.pick(16, 32, 64)
    heads, is_packed, has_bias = key_heads * draw.int(1, 3), draw.flag(), draw.flag()
    weights = tables(draw.pick(8, size // 2)) if draw.flag() else {}
    has_positions = weights and draw.flag()
    runs = []
    for batch, count, past in STEPS:
        run = group_feeds(batch, count, past, heads, key_heads, size)
        if is_packed:
            run["q"] = np.concatenate([run["q"], run.pop("k"), run.pop("v")], 2)
        if has_positions:
            run["positions"] = draw.rng.integers(0, 100, [batch, count])
        if has_bias:
            shape = [draw.pick(batch, 1), draw.pick(heads, 1), count, past + count]
            run["bias"] = draw.array(shape)
        runs.append(run)
    body = group_node(
        runs[0] | weights,
        num_heads=heads,
        kv_num_heads=key_heads,
        do_rotary=int(bool(weights)),
        rotary_interleaved=draw.flag(),
        scale=draw.pick(None, 0.125),
        softcap=draw.pick(None, 2.0),
        local_window_size=draw.pick(None, -1, 1, 9),
    )
    check(body, runs, CACHED, threads=draw.pick(*THREADS), **weights)


def test_a_window_of_no_keys_gives_zeros():
    runs = [group_feeds(*sizes) for sizes in STEPS]
    check(group_node(runs[0], local_window_size=0), runs, CACHED)


@pytest.mark.parametrize("room", [0, 30])
@pytest.mark.parametrize("window", [None, 4])
def test_samples_have_their_own_lengths_in_a_cache_with_room(room, window):
    feeds = group_feeds(3, 1, 20 + room)
    feeds |= {"lasts": np.int32([20, 0, 7]), "total": np.array(21, np.int32)}
    for sample, last in enumerate(feeds["lasts"]):
        feeds["past_k"][sample, :, last:] = feeds["past_v"][sample, :, last:] = 0
    body = group_node(feeds | tables(8), do_rotary=1, local_window_size=window)
    check(body, [feeds], CACHED, **tables(8))


def test_a_first_prompt_may_end_in_padding():
    feeds = group_feeds(2, 30, 0) | {"lasts": np.int32([29, 11])}
    real = np.float32(np.arange(30) <= feeds["lasts"][:, None])[..., None]
    body = group_node(feeds, "all, present_k, present_v") + "y = Mul(all, real)"
    check(body, [feeds], CACHED, real=real)


def test_group_query_attention_in_float16():
    runs = [group_feeds(*sizes) for sizes in STEPS]
    check_type(np.float16, group_node(runs[0], local_window_size=9), runs, CACHED)


@pytest.mark.parametrize("sizes", [(0, 2, 3), (2, 0, 3), (2, 0, 0)])
@pytest.mark.parametrize("op", [GROUP_QUERY, MULTI_HEAD])
def test_without_samples_or_tokens_the_past_is_handed_on(op, sizes):
    feeds = group_feeds(*sizes, key_heads=4)
    body = group_node(feeds, kv_num_heads=4)
    if op == MULTI_HEAD:
        body = node(op, 'q, k, v, "", "", "", past_k, past_v', CACHED, num_heads=4)
    shape = (sizes[0], 4, sizes[1] + sizes[2], 16)

    def judge(q, past_k, past_v, **_):
        return [q, past_k.reshape(shape), past_v.reshape(shape)]

    check(body, [feeds], CACHED, judge=judge)


@seeds(16)
def test_rotary_embedding(seed):
    draw = Draw(seed)
    heads, size, is_packed = draw.int(1, 4), draw.pick(8, 64), draw.flag()
    turned, is_offset = draw.pick(None, 4), draw.flag()
    runs = [
        {
            "x": draw.array(
                [batch, count, heads * size] if is_packed else [batch, heads, count, size]
            ),
            "at": np.int64([past]) if is_offset else draw.rng.integers(0, 200, [batch, count]),
        }
        for batch, count, past in STEPS
    ]
    body = node(
        ROTARY,
        "x, at, cos, sin",
        interleaved=draw.flag(),
        rotary_embedding_dim=turned,
        num_heads=heads if turned else draw.pick(None, 0, heads),
    )
    check(body, runs, threads=draw.pick(*THREADS), **tables((turned or size) // 2))


@pytest.mark.parametrize(
    ("message", "at", "attributes"),
    [
        ("is_packed_batching", [0], {"is_packed_batching": 1}),
        ("position 200, but its caches hold 200", [198], {}),
        ("one for each token", [[4]], {}),
        ("one for each pair that turns", [0], {"num_heads": 1}),
        ("one for each pair that turns", [0], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding_refuses(message, at, attributes):
    feeds = {"x": normal(1, 3, 32), "at": np.int64(at)}
    assert_refuses(message, node(ROTARY, "x, at, cos, sin", **attributes), feeds, **tables(8))


@pytest.mark.parametrize(
    ("message", "changes", "attributes"),
    [
        ("smooth_softmax", {}, {"smooth_softmax": 1}),
        ("qk_output", {}, {"qk_output": 1}),
        ("output_qk", {}, {"outputs": "z, present_k, present_v, y"}),
        ("quantized cache", {}, {"k_quant_type": "PER_TENSOR"}),
        ("lacks its input cos_cache", {}, {"do_rotary": 1}),
        ("cannot share 3 heads", {}, {"kv_num_heads": 3}),
        ("got 7 in seqlens_k", {"lasts": np.int32([7])}, {}),
        ("got 0 in seqlens_k", {"lasts": np.int32([0])}, {}),
        ("a length for each of 1 samples", {"lasts": np.int32([6, 6])}, {}),
        ("total_sequence_length is 1", {"total": np.array(1, np.int32)}, {}),
    ],
)
def test_group_query_attention_refuses(message, changes, attributes):
    feeds = group_feeds(1, 2, 5) | changes
    assert_refuses(message, group_node(feeds, **attributes), feeds)


@pytest.mark.parametrize(
    ("message", "op", "inputs", "attributes"),
    [
        ("do_rotary", "Attention", "x, w", {"do_rotary": 1}),
        ("past_present_share_buffer", "Attention", "x, w", {"past_present_share_buffer": 1}),
        ("an end for each of 1 samples", "Attention", 'x, w, "", five', {}),
        ("past_sequence_length", "MultiHeadAttention", "x, x, x" + ', ""' * 5 + ", five", {}),
        (
            "head_sink",
            "GroupQueryAttention",
            'x, x, x, "", "", five, five' + ', ""' * 4 + ", w",
            {"kv_num_heads": 2},
        ),
    ],
)
def test_options_that_are_not_supported_are_refused(message, op, inputs, attributes):
    body = node(f"com.microsoft.{op}", inputs, num_heads=2, **attributes)
    assert_refuses(message, body, {"x": normal(1, 3, 8)}, w=normal(8, 24), five=np.int32([3] * 5))


def test_group_query_attention_may_look_both_ways():
    runs = [group_feeds(*sizes) for sizes in STEPS]
    check(group_node(runs[0], causal=0), runs, CACHED)


@pytest.mark.parametrize("outputs", ["y", CACHED])
def test_a_layer_without_keys_of_its_own_reads_a_shared_cache(outputs):
    runs = []
    for batch, count, past in STEPS:
        run = group_feeds(batch, count, past + count) | {"total": np.array(past + count, np.int32)}
        run["k"], run["v"], run["lasts"] = run["k"][:, :0], run["v"][:, :0], run["lasts"] - count
        runs.append(run)
    settings, weights = {"do_rotary": 1, "local_window_size": 9}, tables(8)
    whole = model_for(group_node(runs[0] | weights, **settings), runs, CACHED, **weights)

    def judge(**feeds):
        return list(reference(whole, feeds).values())[: len(outputs.split())]

    body = group_node(runs[0] | weights, outputs, **settings)
    check(body, runs, outputs, judge=judge, **weights)


@pytest.mark.parametrize("capacity", [0, 5, 6, 9, 40])
def test_a_sliding_cache_keeps_what_its_window_needs(capacity):
    """A cache that is shorter than the window grows to it, which ONNX Runtime refuses."""
    window, weights, length = 5, tables(8), 0
    settings = {"do_rotary": 1, "local_window_size": window, "sliding_window_cache": 1}
    samples = [group_feeds(*sizes) for sizes in STEPS]
    model = model_for(group_node(samples[0] | weights, **settings), samples, CACHED, **weights)
    session = load(model)

    def empty(rows):
        return dict.fromkeys(("past_k", "past_v"), np.zeros((1, 2, rows, 16), np.float32))

    ours, theirs = empty(capacity), empty(max(capacity, window))
    for count in (3, 1, 1, 1, 1, 12, 1, 2, 1, 1, 1, 1):
        feeds = group_feeds(1, count, length)
        feeds |= {name: feeds[name] * np.float32(1 + length / 9) for name in "qkv"}
        actual, expected = session.run(feeds | ours), reference(model, feeds | theirs)
        assert_close(actual["y"], expected["y"])
        ours, theirs = ({f"past_{x}": y[f"present_{x}"] for x in "kv"} for y in (actual, expected))
        kept = min(length := length + count, window)
        assert_close(ours["past_k"][:, :, :kept], theirs["past_k"][:, :, :kept])


def test_each_sample_of_a_sliding_cache_has_its_own_length():
    run = group_feeds(3, 1, 7) | {"lasts": np.int32([2, 7, 30]), "total": np.array(31, np.int32)}
    body = group_node(run, local_window_size=5, sliding_window_cache=1)
    check(body, [run], "y")


@seeds(8)
def test_multimodal_rotary_embedding(seed):
    draw = Draw(seed)
    by_head, pairs = draw.flag(), draw.pick(4, 8)
    runs = [
        {
            "x": normal(batch, 2, count, 16) if by_head else normal(batch, count, 32),
            "positions": draw.rng.integers(0, 200, [3, batch, count]),
        }
        for batch, count, _ in STEPS
    ]
    body = node(
        "com.microsoft.MRotaryEmbedding",
        "x, positions, cos, sin",
        num_heads=2,
        rotary_embedding_dim=2 * pairs,
        interleaved=draw.flag(),
        mrope_layout=draw.flag(),
        mrope_section=draw.pick([pairs - 2, 1, 1], [1, pairs - 1, 0]),
        scale=draw.pick(None, 0.5),
    )
    check(body, runs, **tables(pairs))
