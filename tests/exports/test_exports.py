"""Real exports against the framework that they come from. `./dev test-exports` makes them."""

import os
from pathlib import Path

import numpy as np
import pytest

import onnxrun
from support import assert_close

FOLDER = Path(os.environ["ONNXRUN_EXPORTS"])
NAMES = [
    *(f"{name}_torchscript" for name in ("deeplabv3", "lstm", "mask_rcnn", "ssdlite", "swin")),
    *(f"{name}_dynamo" for name in ("deeplabv3", "lstm", "swin")),
    *(f"{name}_keras" for name in ("mobilenet_v2", "text", "unet_3d")),
]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_gives_what_its_framework_gives_at_two_sizes(name, optimize):
    session = onnxrun.Session(FOLDER / f"{name}.onnx", optimize=optimize)
    for i in (0, 1, 0):
        x, *expected = np.load(FOLDER / f"{name}.{i}.npz").values()
        for actual, wanted in zip(session.run({"x": x}).values(), expected, strict=True):
            assert wanted.size > 0
            assert_close(actual, wanted)


@pytest.mark.parametrize("name", NAMES)
def test_check_finds_no_error(name):
    problems = onnxrun.check(FOLDER / f"{name}.onnx").problems
    assert [problem.message for problem in problems if problem.is_error] == []
