"""Each fusion with its optional parts absent, its intermediates fetched and its weights fed."""

import itertools
import re
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from differential import Draw, model_for, profile
from support import assert_close, load, normal

DRAW = Draw(0)
NUMBERS = {
    "zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "epsilon": 0.01,
    "root_two": 2**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "pi": np.pi,
    # With powers of two as scales, integer products are exact and even ties round alike.
    "x_scale": 2**-4, "w_scale": 2**-7, "y_scale": 4,
}  # fmt: skip
WEIGHTS = {
    **{name: np.float32(value) for name, value in NUMBERS.items()},
    "gamma": normal(16),
    "beta": normal(16, seed=1),
    "spread": 1 + normal(16) ** 2,
    "planes": normal(16, 1, 1),
    "square": normal(16, 16) / 4,
    "filters": normal(16, 16, 3, 3) / 12,
    "widen": normal(320, 16, 1, 1) / 4,
    "wide_bias": normal(320),
    "depthwise": normal(320, 1, 3, 3) / 3,
    "mask": normal(1, 1, 5, 5),
    "margins": np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
    "last": np.int64([-1]),
    "third": np.int64([2]),
    "first": np.int64(0),
    "second": np.int64(1),
    "repeated": np.int64([2, 2, 2, 5, 16]),
    "all_heads": np.int64([2, 4, 5, 16]),
    "byte_square": DRAW.array([16, 16], np.int8),
    "byte_filters": DRAW.array([16, 16, 3, 3], np.int8),
    "whole_bias": np.float32(DRAW.array([16], np.int8)),
    "x_zero": np.uint8(120),
    "w_zero": np.int8(3),
    "y_zero": np.uint8(131),
    "nibbles": DRAW.array([16, 1, 8], np.uint8),
    "block_scales": normal(16, 1),
}
ROWS, HEADS, IMAGES = normal(2, 5, 16), normal(2, 2, 5, 16), normal(1, 16, 30, 30)


@dataclass
class Fusion:
    """In `body`, `(? a = Op(b) ?)` may be an Identity of b, and `[? text ?]` may be left out."""

    becomes: str
    x: np.ndarray
    body: str

    def variants(self):
        """The whole pattern comes first."""
        pieces = re.split(r"(\(\?.*?\?\)|\[\?.*?\?\])", self.body, flags=re.S)
        return ["".join(chosen) for chosen in itertools.product(*map(forms_of, pieces))]


def forms_of(piece):
    if piece.startswith("(?"):
        result, data = re.search(r"(\w+) = [^(]*\((\w+)", piece).groups()
        return [piece[2:-2], f" {result} = Identity({data}) "]
    return [piece[2:-2], ""] if piece.startswith("[?") else [piece]


NORMALIZE = """s = Pow(d, two) m = ReduceMean(s, last) (? e = Add(m, epsilon) ?) r = Sqrt(e)
    n = Div(d, r) (? g = Mul(n, gamma) ?) (? y = Add(g, beta) ?)"""
TAIL = "(? r = Add(b, x) ?) y = Clip(r[?, zero, six?])"
BATCH_NORM = "(? n = BatchNormalization(c, gamma, beta, gamma, spread) ?)"
WEIGH = """(? d = Div(s, three) ?) (? m = Add(d, mask) ?) p = Softmax(m)"""
REAL = "a = DequantizeLinear(x, x_scale[?, x_zero?]) "
QUANTIZE = "y = QuantizeLinear(r, y_scale[?, y_zero?])"

FUSIONS = {
    "layer norm": Fusion(
        "LayerNormalization", ROWS, f"u = ReduceMean(x, last) d = Sub(x, u) {NORMALIZE}"
    ),
    "rms norm": Fusion("RMSNormalization", ROWS, f"d = Relu(x) {NORMALIZE}"),
    "gelu": Fusion(
        "Gelu",
        ROWS,
        """d = Div(x, root_two) e = Erf(d) (? a = Add(e, one) ?)
        m = Mul(a, x) (? y = Mul(m, half) ?)""",
    ),
    "tanh gelu": Fusion(
        "Gelu",
        ROWS,
        """p = Pow(x, three) (? c = Mul(p, cubic) ?) s = Add(x, c)
        i = Mul(s, slope) t = Tanh(i) g = Add(t, one) (? h = Mul(x, half) ?) y = Mul(h, g)""",
    ),
    "swish": Fusion("Swish", ROWS, "(? s = Sigmoid(x) ?) y = Mul(x, s)"),
    "hard swish": Fusion(
        "HardSwish", ROWS, "s = HardSigmoid[?<alpha = 0.16666667>?](x) y = Mul(x, s)"
    ),
    "attention": Fusion(
        "Attention",
        HEADS,
        f"""(? q = Mul(x, half) ?)
        t = Transpose<perm = [0, 1, 3, 2]>(x) (? k = Mul(t, half) ?) s = MatMul(q, k) {WEIGH}
        n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, x)""",
    ),
    "repeated heads": Fusion(
        "Attention",
        HEADS,
        f"""q = Concat<axis = 1>(x, x) u = Unsqueeze(x, third)
        e = Expand(u, repeated) h = Reshape(e, all_heads) k = Transpose<perm = [0, 1, 3, 2]>(h)
        s = MatMul(q, k) {WEIGH} y = MatMul(p, h)""",
    ),
    "convolution": Fusion(
        "Conv+Pad+BatchNormalization+Add+Add+Clip",
        IMAGES,
        f"""p = Pad(x, margins[?, zero?])
        c = Conv(p, filters[?, beta?]) {BATCH_NORM} (? b = Add(n, planes) ?) {TAIL}""",
    ),
    "transposed convolution": Fusion(
        "ConvTranspose+BatchNormalization+Mul+Add+Clip",
        IMAGES,
        f"""
        c = ConvTranspose<pads = [1, 1, 1, 1]>(x, filters[?, beta?]) {BATCH_NORM}
        (? b = Mul(n, planes) ?) {TAIL}""",
    ),
    "matmul": Fusion(
        "MatMul+Add+Mul+Add+Clip",
        ROWS,
        f"p = MatMul(x, square) (? a = Add(p, beta) ?) (? b = Mul(a, half) ?) {TAIL}",
    ),
    "gemm": Fusion(
        "Gemm+Add+Clip", ROWS[0], f"b = Gemm[?<transB = 1>?](x, square[?, beta?]) {TAIL}"
    ),
    "blocks": Fusion(
        "MatMulNBits+Add+Add+Clip",
        ROWS,
        f"""
        p = com.microsoft.MatMulNBits<K = 16, N = 16, bits = 4, block_size = 16>
        (x, nibbles, block_scales)
        (? b = Add(p, beta) ?) {TAIL}""",
    ),
    "instance norm": Fusion(
        "InstanceNormalization+Mul+LeakyRelu",
        IMAGES,
        """n = InstanceNormalization(x, gamma, beta)
        (? s = Mul(n, half) ?) (? y = LeakyRelu(s) ?)""",
    ),
    "expansion": Fusion(
        "Conv+Relu+Conv+Relu",
        IMAGES,
        """e = Conv(x, widen[?, wide_bias?]) (? r = Relu(e) ?)
        d = Conv<group = 320>(r, depthwise[?, wide_bias?]) (? y = Relu(d) ?)""",
    ),
    "integer convolution": Fusion(
        "QuantizedConv+Relu",
        DRAW.array([1, 16, 7, 9], np.uint8),
        f"""{REAL}
        w = DequantizeLinear(byte_filters, w_scale[?, w_zero?]) c = Conv(a, w[?, whole_bias?])
        (? r = Relu(c) ?) {QUANTIZE}""",
    ),
    "integer gemm": Fusion(
        "MatMulIntegerToFloat+Relu",
        DRAW.array([5, 16], np.uint8),
        f"""{REAL}
        w = DequantizeLinear(byte_square, w_scale[?, w_zero?])
        c = Gemm[?<transB = 1>?](a, w[?, whole_bias?])
        (? y = Relu(c) ?)""",
    ),
    "integer sum": Fusion(
        "QuantizedAdd",
        DRAW.array([5, 16], np.uint8),
        f"""{REAL}
        b = DequantizeLinear(x, y_scale[?, y_zero?]) r = Add(a, b) {QUANTIZE}""",
    ),
    "quantized weights": Fusion(
        "MatMulNBits+Relu",
        ROWS[0],
        """w = DequantizeLinear(byte_square, w_scale[?, w_zero?])
        c = Gemm(x, w[?, beta?]) (? y = Relu(c) ?)""",
    ),
    "dynamic quantization": Fusion(
        "MatMulIntegerToFloat+Add",
        ROWS,
        """q, q_scale, q_zero = DynamicQuantizeLinear(x)
        both = Mul(q_scale, w_scale) i = MatMulInteger(q, byte_square, q_zero[?, w_zero?])
        f = Cast<to = 1>(i)
        (? s = Mul(f, both) ?) (? y = Add(s, beta) ?)""",
    ),
    "paddle's hard swish": Fusion(
        "Conv+HardSwish",
        IMAGES,
        """c = Conv(x, filters) (? a = Add(c, three) ?) g = Clip(a, zero[?, six?])
        m = Mul(c, g) (? y = Div(m, six) ?)""",
    ),
    "phase": Fusion(
        "GreaterOrEqual",
        normal(2, 9, 2),
        """f = DFT(x) re = Gather<axis = 2>(f, first)
        im = Gather<axis = 2>(f, second) q = Div(im, re) (? t = Atan(q) ?)
        up = Add(t, pi) down = Sub(t, pi)
        above = Greater(im, zero) y = Where(above, up, down)""",
    ),
}
each_fusion = pytest.mark.parametrize("fusion", FUSIONS.values(), ids=FUSIONS)


def model_of(body, x):
    """Its weights are listed as inputs too, so that each can be fed."""
    weights = {name: array for name, array in WEIGHTS.items() if re.search(rf"\b{name}\b", body)}
    model = model_for(body, [{"x": x}], opset=23, **weights)
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        for weight in model.graph.initializer
    )
    return model


def assert_rewrites_change_nothing(model, *requests):
    rewritten, written = load(model), load(model, optimize=False)
    for request in requests:
        actual = rewritten.run(*request)
        for name, expected in written.run(*request).items():
            assert_close(actual[name], expected)


@each_fusion
def test_the_whole_pattern_is_fused(fusion, tmp_path):
    nodes = profile(model_of(fusion.variants()[0], fusion.x), tmp_path)
    assert fusion.becomes in [node["op"] for node in nodes]


@each_fusion
def test_any_of_its_optional_parts_may_be_absent(fusion):
    for body in fusion.variants():
        assert_rewrites_change_nothing(model_of(body, fusion.x), [{"x": fusion.x}])


@each_fusion
def test_each_intermediate_can_be_fetched_alone_or_with_the_result(fusion):
    model = model_of(fusion.variants()[0], fusion.x)
    names = [name for node in model.graph.node for name in node.output]
    fetches = [fetched for name in names for fetched in ([name], [name, "y"])]
    assert_rewrites_change_nothing(model, *[({"x": fusion.x}, fetched) for fetched in fetches])


@each_fusion
def test_each_weight_can_be_fed(fusion):
    model = model_of(fusion.variants()[0], fusion.x)
    for weight in model.graph.initializer:
        value = np.asarray(WEIGHTS[weight.name])
        # Another value shows whether the feed is used. Sizes and exponents have to stay.
        if value.dtype != np.int64 and weight.name not in ("two", "three"):
            value = np.asarray(value * 2 if value.dtype.kind == "f" else value // 2)
        assert_rewrites_change_nothing(model, [{"x": fusion.x, weight.name: value}])
