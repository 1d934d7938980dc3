"""Pack, Unpack and DequantizePacked, against ONNX's reference."""

import numpy as np
import onnx.reference
import pytest

from differential import THREADS, Draw, assert_equal, assert_refuses, check, model_for, node, seeds

# The elements and the bytes of a block.
FORMATS = {
    **{"q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34)},
    **{"q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144)},
    **{"q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18)},
    **{"iq4_xs": (256, 136), "mxfp4": (32, 17)},
}


def check_exactly(body, runs, outputs="y", **options):
    evaluator = onnx.reference.ReferenceEvaluator(model_for(body, runs, outputs, 29))

    def judge(**feeds):
        with np.errstate(all="ignore"):
            return evaluator.run(None, feeds)

    check(body, runs, outputs, 29, judge=judge, close=assert_equal, **options)


@seeds(16)
def test_codes_are_packed_and_come_back(seed):
    draw = Draw(seed)
    bits, (radix, size) = draw.int(1, 8), draw.pick((3, 5), (2, 62), (255, 7), (256, 7), (10, 1))
    codes = {"bits": bits} if draw.flag() else {"radix": radix, "group_size": size}
    axis, radix = draw.int(-3, 2), codes.get("radix", 2**bits)
    runs = []
    for shape in (draw.ints(3, 1, 20), draw.ints(3, 0, 2)):
        x = draw.rng.integers(0, radix, shape).astype(np.uint8)
        runs.append({"x": x, "count": np.array(shape[axis])})
    body = node("Pack", "x", "words", axis=axis, output_type=draw.pick(2, 12), **codes)
    body += node("Unpack", "words, count", axis=axis, **codes)
    check_exactly(body, runs, "words, y", threads=draw.pick(*THREADS))


@pytest.mark.parametrize("name", FORMATS)
def test_gguf_blocks(name):
    elements, size = FORMATS[name]
    body = node("DequantizePacked", format=f"gguf:{name}", shape=[3, 2 * elements])
    check_exactly(body, [{"x": Draw(0).array([6 * size], np.uint8)}])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (node("Pack", bits=2), "got the code 255, but its largest is 3"),
        (node("Pack", bits=9), "needs either 1 to 8 bits"),
        (node("Pack", radix=2, group_size=63), "fit 63 bits"),
        (node("Unpack", "x, five", radix=3, group_size=5), "too large for its radix"),
        (node("Unpack", "x, five", bits=3), "the words that hold its count"),
        (node("DequantizePacked", format="gguf:q4_0", shape=[32]), "18"),
        (node("DequantizePacked", format="gguf:q4_0", shape=[31]), "a multiple of 32"),
        (node("DequantizePacked", format="gguf:iq2_xs", shape=[256]), "the format 'gguf:iq2_xs'"),
    ],
)
def test_refusals(body, message):
    assert_refuses(message, body, {"x": np.uint8([255])}, opset=29, five=np.int64(5))
