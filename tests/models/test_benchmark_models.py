"""The benchmark models, as PyTorch exports them."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onnxrun
from support import BACKENDS, assert_close, command, normal

MODELS = Path(os.environ["ONNXRUN_MODELS"])
IMAGES = [(1, 3, 224, 224), (3, 3, 224, 224), (1, 3, 224, 224)]
SHAPES = {
    "r3d_18": [(1, 3, 16, 112, 112), (2, 3, 16, 112, 112)],
    "unet3d": [(1, 1, 64, 64, 64), (2, 1, 16, 24, 40), (1, 1, 32, 16, 16)],
    "resnet50": IMAGES,
    "mobilenet_v2": IMAGES,
    "efficientnet_b0": IMAGES,
    "vit_b_16": IMAGES[:2],
    "minilm": [(1, 128), (3, 7), (1, 16), (2, 200), (1, 1)],
    "mlp": [(1, 259), (77, 259), (0, 259)],
    "densenet121": IMAGES[:2],
    "resnext50": IMAGES[:2],
    "shufflenet_v2": IMAGES,
    "deeplabv3": [(1, 3, 320, 320), (2, 3, 320, 320)],
    "lstm": [(1, 100, 80), (3, 7, 80)],
    "gpt2": [(1, 128), (3, 7)],
    "deberta": [(1, 128), (3, 7), (1, 300)],
    "wav2vec2": [(1, 16000), (2, 4321)],
    "resnet18": [(1, 3, 224, 224), (2, 3, 97, 33), (1, 3, 1, 1)],
    "minilm_dynamo": [(1, 128), (3, 7)],
    "resnet50_dynamo": IMAGES[:2],
}
each_model = pytest.mark.parametrize("name", SHAPES)


def feeds_for(name, shape):
    if not name.startswith(("minilm", "gpt2", "deberta")):
        return {"input": normal(*shape)}
    mask = np.ones(shape, np.int64)
    mask[-1, 1 + shape[1] // 2 :] = 0
    return {"ids": np.random.default_rng(0).integers(1000, size=shape), "mask": mask}


@each_model
def test_matches_onnx_runtime_at_several_sizes_on_one_session(name):
    sessions = [onnxrun.Session(MODELS / f"{name}.onnx", backend=each) for each in BACKENDS]
    peer = onnxruntime.InferenceSession(MODELS / f"{name}.onnx")
    for shape in SHAPES[name]:
        feeds = feeds_for(name, shape)
        (expected,) = peer.run(["output"], feeds)
        for session in sessions:
            assert_close(session.run(feeds)["output"], expected)


@each_model
def test_onednn_has_a_fast_kernel_for_each_product_and_pool(name):
    session = onnxrun.Session(MODELS / f"{name}.onnx", backend="onednn")
    kinds = ("Conv", "Gemm", "MatMul", "BatchNormalization", "MaxPool", "AveragePool")
    for node in session.profile(feeds_for(name, SHAPES[name][0])).nodes:
        assert "ref" not in node.kernel
        assert node.backend == "onednn" or not node.op.startswith(kinds), node


@each_model
def test_has_a_tight_arena(name, tmp_path):
    feeds = feeds_for(name, SHAPES[name][0])
    np.savez(tmp_path / "feeds.npz", **feeds)
    path = MODELS / f"{name}.onnx"
    done = command("bench", path, "--input", tmp_path / "feeds.npz", "--runs", 1, "--json")
    report = json.loads(done.stdout)
    assert 0 < report["arena_bytes"] <= 1.15 * report["peak_live_bytes"]
    outputs = onnxrun.Session(path).run(feeds).values()
    assert report["allocated_bytes"] == sum(output.nbytes for output in outputs)


@each_model
def test_every_tensor_has_a_closed_form_and_check_finds_no_error(name):
    shapes = onnxrun.shapes(MODELS / f"{name}.onnx")
    assert [t for t in shapes.tensors.values() if t.shape is None or None in t.shape] == []
    assert [p for p in onnxrun.check(MODELS / f"{name}.onnx").problems if p.is_error] == []


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("unet3d", "height must be a multiple of 8"),
        ("minilm", "length must be at most 512"),
        ("minilm", "axis 1 of mask must equal axis 1 of ids"),
    ],
)
def test_check_states_the_sizes_that_work(name, rule):
    assert rule in onnxrun.check(MODELS / f"{name}.onnx").rules
