import numpy as np
import pytest

from differential import FLOATS, THREADS, Draw, assert_refuses, check, check_formula, node, seeds
from support import normal


@seeds(8)
@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_linear_attention_follows_its_recurrence(rule, seed):
    draw = Draw(seed)
    heads, readers, rows, columns = (
        draw.int(1, 3),
        draw.int(1, 2),
        draw.pick(1, 4, 33),
        draw.pick(1, 5, 40),
    )
    scale = draw.pick(None, 0.5)
    decays, rates = heads * draw.pick(1, rows), draw.pick(1, heads)
    inputs = ["q", "k", "v", draw.pick("past", '""')]
    inputs += ["decay" if "gated" in rule else '""', "beta" if "delta" in rule else '""']
    runs = []
    for time in (9, 0, 1):
        lead = [draw.int(1, 3), time]
        feeds = {
            "q": draw.array([*lead, heads * readers * rows]),
            "k": draw.array([*lead, heads * rows]) / rows,
            "v": draw.array([*lead, heads * columns]),
            "past": draw.array([lead[0], heads, rows, columns]),
            "decay": -abs(draw.array([*lead, decays])),
            "beta": draw.rng.random([*lead, rates]),
        }
        runs.append({name: feed for name, feed in feeds.items() if name in inputs})

    def judge(q, k, v, past=0, decay=None, beta=None):
        batch, time = q.shape[:2]
        state = np.zeros([batch, heads, rows, columns]) + past
        y = np.zeros([batch, time, heads * readers * columns])
        for t in range(time):
            key, value = k[:, t].reshape(batch, heads, -1, 1), v[:, t].reshape(batch, heads, 1, -1)
            if decay is not None:
                state *= np.exp(decay[:, t]).reshape(batch, heads, -1, 1)
            if beta is not None:
                value = beta[:, t, :, None, None] * (value - key.swapaxes(2, 3) @ state)
            state += key * value
            y[:, t] = (q[:, t].reshape(batch, heads, readers, rows) @ state).reshape(batch, -1)
        return [y * (scale or rows**-0.5), state]

    body = node(
        "LinearAttention",
        ", ".join(inputs),
        "y, state",
        update_rule=rule,
        scale=scale,
        q_num_heads=heads * readers,
        kv_num_heads=heads,
    )
    check_formula(draw.pick(*FLOATS), body, runs, judge, "y, state", 27, draw.pick(*THREADS))


@seeds(20)
def test_causal_conv_carries_its_last_positions_over(seed):
    draw = Draw(seed)
    channels, taps, activation = draw.pick(1, 3, 70), draw.int(1, 4), draw.pick(None, "silu")
    inputs = ["x", "w", draw.pick("bias", '""'), draw.pick("past", '""')]
    runs = []
    for length in (150, 0, 1, 2):
        batch = draw.int(1, 3)
        shapes = {
            "x": [batch, channels, length],
            "w": [channels, 1, taps],
            "bias": [channels],
            "past": [batch, channels, taps - 1],
        }
        runs.append({name: draw.array(shape) for name, shape in shapes.items() if name in inputs})

    def judge(x, w, bias=0, past=0):
        length = x.shape[2]
        history = np.concatenate([np.zeros([*x.shape[:2], taps - 1]) + past, x], axis=2)
        y = sum(history[..., k : k + length] * w[..., k] for k in range(taps))
        y = y + np.reshape(bias, [-1, 1])
        return [y / (1 + np.exp(-y)) if activation else y, history[..., length:]]

    body = node("CausalConvWithState", ", ".join(inputs), "y, state", activation=activation)
    check_formula(draw.pick(*FLOATS), body, runs, judge, "y, state", 27, draw.pick(*THREADS))


def test_linear_attention_needs_the_gates_of_its_rule():
    body = node("LinearAttention", "x, x, x", "y, state", q_num_heads=1, kv_num_heads=1)
    assert_refuses("needs decay for its update_rule", body, {"x": normal(1, 2, 3)}, opset=27)


@pytest.mark.parametrize(
    "heads", [(2, 2, 2), (2, 2, 4), (4, 2, 2), (1, 2, 4), (2, 4, 4), (4, 1, 2)]
)
def test_onnx_runtimes_linear_attention_shares_heads_either_way(heads):
    queries, keys, values = heads
    runs = [
        {
            "q": normal(batch, time, queries * 8),
            "k": normal(batch, time, keys * 8, seed=1) / 4,
            "v": normal(batch, time, values * 5, seed=2),
            "past": normal(batch, values, 8, 5),
            "a": normal(batch, time, values, seed=3),
            "b": normal(batch, time, values, seed=4),
        }
        for batch, time in ((2, 7), (1, 1))
    ]
    body = node("com.microsoft.LinearAttentionGate", "a, shift, factor, b", "decay, beta") + node(
        "com.microsoft.LinearAttention",
        "q, k, v, past, decay, beta",
        "y, state",
        q_num_heads=queries,
        kv_num_heads=values,
    )
    check(body, runs, "y, state", shift=normal(values), factor=-abs(normal(values, seed=1)))


@pytest.mark.parametrize("dilation", [1, 3])
def test_onnx_runtimes_causal_conv(dilation):
    runs = [
        {"x": normal(2, 5, time), "past": normal(2, 5, 2 * dilation, seed=1)} for time in (9, 1)
    ]
    op, inputs = "com.microsoft.CausalConvWithState", 'x, w, "", past'
    body = node(op, inputs, "y, state", activation="silu", dilation=dilation, ndim=1)
    check(body, runs, "y, state", w=normal(5, 1, 3))
    body = node(op, inputs, "y, state", state_window=2)
    assert_refuses("not supported with state_window 2", body, runs[0], w=normal(5, 1, 3))
