"""Real exports with their sizes frozen in, repaired and held against PyTorch."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxrun
from support import assert_close, reference

TRACED = Path(os.environ["ONNXRUN_MODELS"], "traced")
NETWORKS = ("anchors", "attention", "bert", "deit", "frames", "shufflenet", "swin", "vit")


@pytest.fixture(params=[f"{name}_{batch}" for name in NETWORKS for batch in (1, 2)])
def case(request):
    stem = TRACED / request.param
    feeds = dict(np.load(stem.with_suffix(".npz")))
    expected = feeds.pop("y")
    axes = json.loads(stem.with_suffix(".json").read_text())
    dynamic = {(feed, int(axis)): name for feed in feeds for axis, name in axes.items()}
    return stem.with_suffix(".onnx"), dynamic, feeds, expected


def assert_repaired(path, feeds, expected):
    onnx.checker.check_model(path, full_check=True)
    assert onnxrun.check(path).problems == []
    assert_close(onnxrun.Session(path).run(feeds)["y"], expected)
    assert_close(reference(onnx.load(path), feeds)["y"], expected)


def test_frees_axes_that_are_declared_fixed(case, tmp_path):
    path, dynamic, feeds, expected = case
    onnxrun.repair(path, tmp_path / "fixed.onnx", dynamic=dynamic)
    assert_repaired(tmp_path / "fixed.onnx", feeds, expected)


def test_finds_the_traced_sizes_when_only_the_declarations_were_changed(case, tmp_path):
    path, dynamic, feeds, expected = case
    model = onnx.load(path)
    dims = {info.name: info.type.tensor_type.shape.dim for info in model.graph.input}
    for (feed, axis), name in dynamic.items():
        dims[feed][axis].dim_param = name
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, tmp_path / "model.onnx")
    onnxrun.repair(tmp_path / "model.onnx", tmp_path / "fixed.onnx")
    assert_repaired(tmp_path / "fixed.onnx", feeds, expected)
