"""ONNX Runtime's own tools, with onnxrun in place of its engine."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from support import assert_close, build, normal, reference, saved

MODEL = build("g (float[n,32] x) => (float[n,8] y) { y = MatMul(x, w) }", w=normal(32, 8))
START = """
import sys, numpy, onnx, onnxrun
if sys.argv[1] == "onnxrun":
    onnxrun.replace_onnxruntime()
from onnxruntime import quantization

class Reader(quantization.CalibrationDataReader):
    feeds = iter([{"x": x} for x in numpy.load("x.npy")[:, None]])
    def get_next(self):
        return next(self.feeds, None)

target = sys.argv[1] + ".onnx"
"""
FOUR_BITS = """
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
quantizer = MatMulNBitsQuantizer(onnx.load("model.onnx"), block_size=32)
quantizer.process()
onnx.save(quantizer.model.model, target)
"""


def quantized_on_both(folder, script):
    """The operators of the model that onnxrun helped to make, and what its process printed last."""
    x, engines = normal(8, 32), ("onnxrun", "onnxruntime")
    saved(MODEL, folder)
    np.save(folder / "x.npy", x)
    printed = [
        subprocess.check_output([sys.executable, "-c", script, engine], cwd=folder, text=True)
        for engine in engines
    ]
    ours, theirs = (onnx.load(folder / f"{engine}.onnx") for engine in engines)
    assert_close(*(reference(model, {"x": x})["y"] for model in (ours, theirs)))
    return [node.op_type for node in ours.graph.node], printed[0].splitlines()[-1]


@pytest.mark.parametrize(
    ("call", "operator"),
    [
        ("quantization.quantize_dynamic('model.onnx', target)", "MatMulInteger"),
        ("quantization.quantize_static('model.onnx', target, Reader())", "QuantizeLinear"),
        (
            "import logging; logging.Logger.error = lambda _, message: sys.exit(message)\n"
            "quantization.quant_pre_process('model.onnx', 'ready.onnx')\n"
            "quantization.quantize_dynamic('ready.onnx', target)",
            "MatMulInteger",
        ),
    ],
    ids=["dynamic", "static", "prepared"],
)
def test_the_quantizer_works_without_its_engine(tmp_path, call, operator):
    script = f"{START}{call}\nprint('pybind11_state' in open('/proc/self/maps').read())"
    operators, has_peer = quantized_on_both(tmp_path, script)
    assert (operator in operators, has_peer) == (True, "False")


@pytest.mark.parametrize("first", ["", "import onnx, onnxruntime"])
def test_the_quantizer_for_4_bits_gets_its_native_functions_and_no_more(tmp_path, first):
    last = """
from onnxruntime.capi import _pybind_state, onnxruntime_pybind11_state as extension
print(hasattr(_pybind_state, "SessionIOBinding"), extension.InferenceSession.__module__)
"""
    outcome = quantized_on_both(tmp_path, first + START + FOUR_BITS + last)
    assert outcome == (["MatMulNBits"], "False onnxrun._ort_session")
