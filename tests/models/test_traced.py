"""Real exports with their sizes frozen in, repaired and held against PyTorch."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxrun
from support import assert_close, reference, saved

TRACED = Path(os.environ["ONNXRUN_MODELS"], "traced")
NETWORKS = (
    *("anchors", "attention", "bert", "causal", "cropping_unet", "deit", "frames", "monai_unet"),
    *("pyramid", "segresnet", "shufflenet", "swin", "vit", "yolov5"),
)


@pytest.fixture(params=[f"{name}_{batch}" for name in NETWORKS for batch in (1, 2)])
def case(request):
    return traced(request.param)


def traced(name):
    stem = TRACED / name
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


def declared_dynamic(path, dynamic, folder):
    model = onnx.load(path)
    dims = {info.name: info.type.tensor_type.shape.dim for info in model.graph.input}
    for (feed, axis), name in dynamic.items():
        dims[feed][axis].dim_param = name
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return saved(model, folder)


def test_finds_the_traced_sizes_when_only_the_declarations_were_changed(case, tmp_path):
    path, dynamic, feeds, expected = case
    onnxrun.repair(declared_dynamic(path, dynamic, tmp_path), tmp_path / "fixed.onnx")
    assert_repaired(tmp_path / "fixed.onnx", feeds, expected)


@pytest.mark.parametrize("name", ["deeplab_1", "deeplab_2"])
def test_a_last_resize_is_freed_only_if_the_traced_size_is_known(name, tmp_path):
    path, dynamic, feeds, expected = traced(name)
    with pytest.raises(onnxrun.Error, match="several repairs fit"):
        onnxrun.repair(declared_dynamic(path, dynamic, tmp_path), tmp_path / "fixed.onnx")
    onnxrun.repair(path, tmp_path / "fixed.onnx", dynamic=dynamic)
    assert_repaired(tmp_path / "fixed.onnx", feeds, expected)


def test_one_table_for_the_cells_of_all_levels_is_refused_with_its_node(tmp_path):
    path, dynamic, *_ = traced("yolov8_1")
    with pytest.raises(onnxrun.Error, match="'/Add' works only while height is 64 and width is 64"):
        onnxrun.repair(path, tmp_path / "fixed.onnx", dynamic=dynamic)
