"""`precision="fast"` on trained weights, whose activations have outliers that random ones lack."""

import os
from pathlib import Path

import numpy as np
import pytest

import onnxrun
from support import HAS_INT16

TRAINED = Path(os.environ["ONNXRUN_HUB"], "trained")


@pytest.mark.skipif(not HAS_INT16, reason="the CPU has no fast products of int16")
@pytest.mark.parametrize(
    "name", ["resnet50", "vit", "minilm", "bert", "t5", "distilgpt2", "unet3d"]
)
def test_fast_is_about_as_accurate_as_float16(name):
    feeds = dict(np.load(TRAINED / f"{name}.npz"))
    found = onnxrun.compare(TRAINED / f"{name}.onnx", feeds, precision="fast")
    assert 1e-5 < next(iter(found.outputs.values())).error <= 2e-3
