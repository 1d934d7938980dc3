"""The same input gives the same bits, although threads take over each other's tasks by chance."""

import numpy as np
import pytest

from differential import Draw, model_for, profile
from support import load, normal

DRAW = Draw(0)
SAME = "pads = [1, 1, 1, 1]"
EXPANDED = "e = Conv(x, w) r = {}(e) y = Conv<group = 192, {}>(r, d)"
BLOCKS = "y = com.microsoft.MatMulNBits<K = 544, N = 1031, bits = 4, block_size = 32{}>(x, w, s)"
NIBBLES = {"w": DRAW.array([1031, 17, 16], np.uint8), "s": normal(1031, 17)}
ATTEND = "k = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)"
CACHE = normal(1, 3, 2001, 67)

# The kernel that a case stands for, its nodes, its input and its weights.
CASES = [
    ("packed", "y = MatMul(x, w)", normal(131, 1101), {"w": normal(1101, 203)}),
    ("packed", "y = MatMul(x, w)", normal(1, 1101), {"w": normal(1101, 1203)}),
    ("pointwise", "y = Conv(x, w)", normal(1, 37, 57, 53), {"w": normal(71, 37, 1, 1)}),
    (
        "direct",
        "y = Conv<strides = [2, 2]>(x, w)",
        normal(1, 19, 59, 61),
        {"w": normal(41, 19, 5, 5)},
    ),
    ("winograd", f"y = Conv<{SAME}>(x, w)", normal(1, 37, 45, 51), {"w": normal(43, 37, 3, 3)}),
    ("winograd", "y = Conv(x, w)", normal(1, 33, 11, 23, 25), {"w": normal(35, 33, 3, 3, 3)}),
    (
        "depthwise",
        f"y = Conv<group = 67, {SAME}>(x, w)",
        normal(1, 67, 57, 59),
        {"w": normal(67, 1, 3, 3)},
    ),
    (
        "grouped",
        f"y = Conv<group = 17, {SAME}>(x, w)",
        normal(1, 68, 41, 43),
        {"w": normal(68, 4, 3, 3)},
    ),
    (
        "upsampling",
        "y = ConvTranspose<strides = [2, 2]>(x, w)",
        normal(1, 37, 41, 43),
        {"w": normal(37, 21, 2, 2)},
    ),
    *(
        (
            "pointwise + depthwise",
            EXPANDED.format(activation, window),
            normal(1, 32, *sizes),
            {"w": normal(192, 32, *[1] * len(sizes)), "d": normal(192, 1, *[taps] * len(sizes))},
        )
        for activation, window, sizes, taps in [
            ("Relu", "pads = [2, 2, 2, 2]", (57, 57), 5),
            ("HardSwish", f"strides = [2, 2], {SAME}", (113, 37), 3),
            ("Sigmoid", "pads = [3, 3]", (5003,), 7),
            ("Relu", "pads = [1, 1, 1, 1, 1, 1]", (23, 11, 13), 3),
        ]
    ),
    ("attention", ATTEND, normal(1, 3, 131, 37), {}),
    ("streaming attention", "y = Attention(x, c, c)", normal(1, 3, 2, 67), {"c": CACHE}),
    (
        "integer",
        "y = MatMulInteger(x, w)",
        DRAW.array([131, 531], np.uint8),
        {"w": DRAW.array([531, 203], np.int8)},
    ),
    ("4-bit", BLOCKS.format(""), normal(3, 544), NIBBLES),
    ("4-bit by int8", BLOCKS.format(", accuracy_level = 4"), normal(3, 544), NIBBLES),
    ("dequantizing", BLOCKS.format(""), normal(131, 544), NIBBLES),
]


@pytest.mark.parametrize(("kernel", "body", "x", "weights"), CASES, ids=[case[0] for case in CASES])
def test_a_native_kernel_at_odd_sizes(tmp_path, kernel, body, x, weights):
    model = model_for(body, [{"x": x}], opset=23, **weights)
    assert any(kernel in node["kernel"] for node in profile(model, tmp_path))
    # With more threads than cores, some are always late.
    for threads in (2, 3, 7):
        session = load(model, threads=threads)
        assert len({session.run({"x": x})["y"].tobytes() for _ in range(25)}) == 1
