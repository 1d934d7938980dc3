"""Tiny transformers of many architectures against PyTorch. `./dev test-exports` makes them."""

import os
from pathlib import Path

import numpy as np
import pytest

import onnxrun
from support import assert_close

FOLDER = Path(os.environ["ONNXRUN_EXPORTS"], "transformers")
each_export = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.onnx")), ids=lambda path: path.stem
)


@pytest.mark.parametrize("opset", [14, 17])
def test_there_are_enough_architectures(opset):
    assert len(list(FOLDER.glob(f"*.{opset}.onnx"))) >= 25


@pytest.mark.parametrize("optimize", [True, False])
@each_export
def test_gives_what_pytorch_gives_at_two_sizes(path, optimize):
    session = onnxrun.Session(path, optimize=optimize)
    for i in (0, 1):
        feeds = dict(np.load(FOLDER / f"{Path(path.stem).stem}.{i}.npz"))
        expected = feeds.pop("y")
        assert_close(session.run(feeds)["y"], expected)


@each_export
def test_check_finds_no_error(path):
    problems = onnxrun.check(path).problems
    assert [problem.message for problem in problems if problem.is_error] == []
