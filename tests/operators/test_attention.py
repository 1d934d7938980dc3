"""The standard's Attention, FlexAttention and RotaryEmbedding, against their formulas."""

import numpy as np
import onnx
import pytest

from differential import FLOATS, THREADS, Draw, assert_refuses, check, check_formula, node, seeds
from support import assert_close, build, load, normal

INPUTS = ("q", "k", "v", "mask", "past_k", "past_v", "lengths")


def by_head(x, heads):
    batch, time, width = x.shape
    return x.reshape(batch, time, heads, width // heads).transpose(0, 2, 1, 3)


def packed(x):
    batch, heads, time, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, time, heads * size)


def softmax(scores):
    """A row that is all masked gives zeros."""
    terms = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return terms / np.maximum(terms.sum(-1, keepdims=True), 1e-300)


def attention(q, k, v, mask=None, past_k=None, past_v=None, lengths=None, **given):
    """The result, the keys, the values, and the scores at each of their stages."""
    past = 0 if past_k is None else past_k.shape[2]
    if past_k is not None:
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    keys, values = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scaled = q @ keys.swapaxes(2, 3) * (given.get("scale") or q.shape[3] ** -0.5)
    cap = given.get("softcap")
    capped = cap * np.tanh(scaled / cap) if cap else scaled
    masked, columns = capped.copy(), np.arange(k.shape[2])
    if mask is not None:
        masked[..., : mask.shape[-1]] += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        masked[..., mask.shape[-1] :] = -np.inf
    if lengths is not None:
        masked = np.where(columns < lengths.reshape(-1, 1, 1, 1), masked, -np.inf)
    if given.get("is_causal"):
        first = past if lengths is None else lengths.reshape(-1, 1, 1, 1) - q.shape[2]
        masked = np.where(columns <= first + np.arange(q.shape[2])[:, None], masked, -np.inf)
    return softmax(masked) @ values, k, v, (scaled, capped, masked, softmax(masked))


def draw_mask(draw, shape, kind):
    """Some of its rows hide every key."""
    shown = (draw.rng.random(shape) < 0.7) & (draw.rng.random([*shape[:-1], 1]) < 0.8)
    return shown if kind == "flags" else np.where(shown, draw.array(shape), -np.inf)


def check_attention(draw, sizes, dtype=np.float32, stage=None):
    """`sizes` has the batch, the queries, the new keys and the past keys of each run."""
    key_heads, depth, width = draw.int(1, 3), draw.pick(1, 16, 40, 64), draw.pick(1, 7, 64, 80)
    heads, is_packed = key_heads * draw.pick(1, 2, 3, 7), draw.flag()
    mask, extra = draw.pick(None, "flags", "terms"), draw.pick(None, "past", "lengths")
    mask_rank = draw.int(1, 4)
    given = {
        "is_causal": draw.flag(),
        "scale": draw.pick(None, 0.25),
        "softcap": draw.pick(None, None, 2.0),
    }
    runs = []
    for batch, queries, keys, past in sizes:
        keys += 0 if extra == "past" else past
        shapes = {
            "q": [batch, heads, queries, depth],
            "k": [batch, key_heads, keys, depth],
            "v": [batch, key_heads, keys, width],
        }
        run = {name: draw.array(shape) for name, shape in shapes.items()}
        if is_packed:
            run = {name: packed(x) for name, x in run.items()}
        if extra == "past":
            run["past_k"] = draw.array([batch, key_heads, past, depth])
            run["past_v"] = draw.array([batch, key_heads, past, width])
            keys += past
        if extra == "lengths":
            run["lengths"] = np.array(draw.ints(batch, 0, keys), np.int64)
        if mask:
            shape = [draw.pick(size, 1) for size in (batch, heads, queries)]
            shape.append(draw.pick(keys, keys, keys // 2))
            run["mask"] = draw_mask(draw, shape[-mask_rank:], mask)
        runs.append(run)
    count = 4 if stage is not None else draw.pick(1, 3)

    def judge(q, k, v, **others):
        if is_packed:
            q, k, v = by_head(q, heads), by_head(k, key_heads), by_head(v, key_heads)
        y, k, v, stages = attention(q, k, v, **others, **given)
        return [packed(y) if is_packed else y, k, v, stages[stage or 0]][:count]

    inputs = ", ".join(name if name in runs[0] else '""' for name in INPUTS)
    outputs = ", ".join(["y", "present_k", "present_v", "scores"][:count])
    counts = {"q_num_heads": heads, "kv_num_heads": key_heads} if is_packed else {}
    body = node("Attention", inputs, outputs, qk_matmul_output_mode=stage, **given, **counts)
    check_formula(dtype, body, runs, judge, outputs, 24, draw.pick(*THREADS))


@seeds(24)
def test_attention_over_prompts(seed):
    draw = Draw(seed)
    check_attention(draw, [(2, 53, 53, 40), (1, draw.int(70, 130), 90, 0), (3, 4, 7, 2)])


@seeds(24)
def test_attention_for_a_few_new_tokens(seed):
    draw = Draw(seed)
    check_attention(draw, [(2, 1, 1, 700), (1, 2, 2, draw.int(0, 40)), (3, 3, 3, 130)])


@seeds(16)
def test_attention_with_empty_sizes(seed):
    draw = Draw(seed)
    sizes = [(2, 5, 3, 1), (0, 2, 2, 2), (1, 0, 2, 1), (2, 3, 0, 0), (1, 5, 0, 4), (1, 1, 1, 0)]
    check_attention(draw, sizes, draw.pick(*FLOATS), draw.pick(None, None, 3))


@seeds(16)
def test_attention_in_each_type_and_with_its_scores(seed):
    draw = Draw(seed)
    sizes = [(2, 9, 9, 4), (1, 1, 1, 20)]
    check_attention(draw, sizes, draw.pick(*FLOATS), draw.pick(None, None, 0, 1, 2, 3))


@pytest.mark.parametrize("queries", [1, 30])
def test_keys_beyond_the_lengths_may_hold_anything(queries):
    q, k, v = normal(2, 2, queries, 16), normal(2, 2, 40, 16), normal(2, 2, 40, 16, seed=1)
    lengths = np.int64([21, 40])
    expected = attention(np.float64(q), k, v, lengths=lengths)[0].astype(np.float32)
    k[0, :, 21:] = v[0, :, 21:] = np.nan
    body = node("Attention", 'q, k, v, "", "", "", lengths')
    feeds = {"q": q, "k": k, "v": v, "lengths": lengths}
    check(body, [feeds], opset=24, judge=lambda **_: [expected])


@pytest.mark.parametrize("queries", [1, 30])
def test_a_nan_in_a_query_is_not_taken_for_a_masked_row(queries):
    feeds = {"q": normal(1, 2, queries, 8), "k": normal(1, 2, 9, 8), "mask": normal(queries, 9)}
    feeds["q"][0, 1, 0, 3] = np.nan
    body = node("Attention", "q, k, k, mask")
    check_formula(
        np.float32, body, [feeds], lambda q, k, mask: attention(q, k, k, mask)[:1], opset=24
    )


def test_a_mask_for_one_key_is_broadcast_before_opset_24():
    feeds = {"q": normal(1, 2, 6, 8), "k": normal(1, 2, 9, 8), "mask": normal(6, 1) > 0}

    def judge(q, k, mask):
        return attention(q, k, k, mask.repeat(9, 1))[:1]

    check_formula(np.float32, node("Attention", "q, k, k, mask"), [feeds], judge, opset=23)


@pytest.mark.parametrize(
    ("message", "inputs", "shapes"),
    [
        ("cannot share 2 heads of keys among 3", "q, k, k", {"q": (1, 3, 4, 8)}),
        ("sizes of queries and of keys", "q, k, k", {"q": (1, 2, 4, 7)}),
        ("mask for 6 keys, but only 5", "q, k, k, mask", {"mask": (4, 6)}),
        ("both past_key and past_value", 'q, k, k, "", k', {}),
        ("q_num_heads", "q, q, q", {"q": (1, 4, 8)}),
    ],
)
def test_attention_refuses_what_does_not_fit(message, inputs, shapes):
    shapes = {"q": (1, 2, 4, 8), "k": (1, 2, 5, 8)} | shapes
    feeds = {name: normal(*shape) for name, shape in shapes.items()}
    assert_refuses(message, node("Attention", inputs), feeds, opset=24)


@pytest.mark.parametrize("is_modified", [False, True])
def test_flex_attention_shares_heads_and_applies_its_modifiers(is_modified):
    modifiers = """, score_mod = scores (float[b,h,t,s] x) => (float[b,h,t,s] z) { z = Tanh(x) },
        prob_mod = weights (float[b,h,t,s] p) => (float[b,h,t,s] w) { w = Mul(p, p) }"""
    model = build(
        f"""g (float[b,h,t,16] q, float[b,2,s,16] k, float[b,2,s,24] v) => (y) {{
        y = ai.onnx.preview.FlexAttention<scale = 0.5 {modifiers * is_modified}>(q, k, v) }}""",
        26,
    )
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.preview", 1))
    session = load(model, threads=2)
    for batch, heads, queries, keys in [
        (2, 6, 50, 70),
        (1, 2, 1, 300),
        (0, 2, 3, 3),
        (1, 0, 3, 3),
        (1, 4, 0, 3),
        (1, 4, 3, 0),
    ]:
        q, k = normal(batch, heads, queries, 16), normal(batch, 2, keys, 16)
        v = normal(batch, 2, keys, 24)
        scores = np.float64(q) @ k.repeat(heads // 2, 1).swapaxes(2, 3) / 2
        weights = softmax(np.tanh(scores)) ** 2 if is_modified else softmax(scores)
        expected = np.float32(weights @ v.repeat(heads // 2, 1))
        assert_close(session.run({"q": q, "k": k, "v": v})["y"], expected)


@seeds(16)
def test_rotary_embedding(seed):
    draw = Draw(seed)
    heads, size, interleaved = draw.int(1, 4), draw.pick(2, 10, 64), draw.flag()
    pairs, is_packed, has_positions = draw.int(1, size // 2), draw.flag(), draw.flag()
    runs = []
    for batch, time in ((2, 200), (1, 1), (3, 0), (0, 2)):
        x = draw.array([batch, heads, time, size])
        cos, sin = draw.array([2, 50, pairs] if has_positions else [2, batch, time, pairs])
        runs.append({"x": packed(x) if is_packed else x, "cos": cos, "sin": sin})
        if has_positions:
            runs[-1]["positions"] = draw.rng.integers(0, 50, [batch, time])

    def judge(x, cos, sin, positions=...):
        y = (by_head(x, heads) if is_packed else x).copy()
        cos, sin = cos[positions][:, None], sin[positions][:, None]
        order = np.arange(2 * pairs)
        first, second = order.reshape(pairs, 2).T if interleaved else order.reshape(2, pairs)
        a, b = y[..., first], y[..., second]
        y[..., first], y[..., second] = cos * a - sin * b, sin * a + cos * b
        return [packed(y) if is_packed else y]

    body = node(
        "RotaryEmbedding",
        ", ".join(runs[0]),
        interleaved=interleaved,
        num_heads=heads if is_packed else None,
        rotary_embedding_dim=2 * pairs if 2 * pairs < size else None,
    )
    dtype = draw.pick(np.float16, np.float32)
    check_formula(dtype, body, runs, judge, opset=23, threads=draw.pick(*THREADS))


@pytest.mark.parametrize("position", [-1, 5])
def test_rotary_embedding_refuses_a_position_beyond_its_caches(position):
    feeds = {"x": normal(1, 2, 2, 8), "cos": normal(5, 4), "at": np.int64([[0, position]])}
    message = f"position {position}, but its caches hold 5"
    assert_refuses(message, node("RotaryEmbedding", "x, cos, cos, at"), feeds, opset=23)


@pytest.mark.parametrize("queries", [1, 3, 30])
def test_the_queries_are_the_last_positions_of_a_cache_that_is_partly_filled(queries):
    """With equal scores, each query gets the mean of the positions up to its own."""
    graph = """g (float[3, 1, s, 4] q, float[3, 1, 40, 4] k, float[3, 1, 40, 1] v, int64[3] n)
        => (y) { y = Attention<is_causal = 1>(q, k, v, "", "", "", n) }"""
    feeds = {
        "q": np.zeros((3, 1, queries, 4), np.float32),
        "k": normal(3, 1, 40, 4),
        "v": np.tile(np.arange(40, dtype=np.float32)[:, None], (3, 1, 1, 1)),
        "n": np.int64([40, 31, -(2**63)]),
    }
    expected = [np.arange(n - queries, n) / 2 for n in (40, 31)] + [np.zeros(queries)]
    assert_close(load(build(graph, 24)).run(feeds)["y"][:, 0, :, 0], np.float32(expected))
