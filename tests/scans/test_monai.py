"""Tiled runs against MONAI's own, and the example that segments a NIfTI file."""

import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from monai.inferers import sliding_window_inference
from monai.networks.nets import UNet

import onnxrun
from support import assert_close_to_largest, load, normal
from tiles.cases import CASES, PYRAMID


def assert_equals_monai(model, x, tile, overlap, blend):
    session = load(model)

    def predict(piece):
        outputs = session.run({"x": piece.numpy()})
        return tuple(map(torch.from_numpy, outputs.values()))

    expected = sliding_window_inference(torch.from_numpy(x), tile, 1, predict, overlap, blend)
    actual = session.run_tiled({"x": x}, tile, overlap=overlap, blend=blend)
    if isinstance(expected, torch.Tensor):
        expected = [expected]
    for ours, theirs in zip(actual.values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("overlap", [0, 0.25, 0.5, 0.75])
@pytest.mark.parametrize("blend", ["gaussian", "constant"])
def test_small_networks(case, overlap, blend):
    model, shape, tile = CASES[case]
    assert_equals_monai(model, normal(*shape), tile, overlap, blend)


@pytest.mark.parametrize("shape", [(41, 57), (13, 35), (11, 9), (17, 16)])
@pytest.mark.parametrize("overlap", [0.25, 0.3])
def test_scales_that_do_not_divide_the_scan(shape, overlap):
    assert_equals_monai(PYRAMID, normal(1, 2, *shape), (16, 16), overlap, "gaussian")


def test_a_unet_that_pytorch_runs(tmp_path):
    torch.manual_seed(0)
    network = UNet(3, 1, 4, (8, 16, 32), (2, 2), num_res_units=2).eval()
    x, tile = normal(1, 1, 70, 25, 50), (32, 32, 32)
    path = tmp_path / "unet.onnx"
    torch.onnx.export(network, torch.zeros(1, 1, *tile), path, input_names=["x"], dynamo=False)
    with torch.no_grad():
        expected = sliding_window_inference(torch.from_numpy(x), tile, 2, network, mode="gaussian")
    (actual,) = onnxrun.Session(path).run_tiled({"x": x}, tile).values()
    assert_close_to_largest(actual, expected.numpy())


def test_the_example_finds_the_organs_of_its_phantom(tmp_path):
    example = Path(__file__).parents[2] / "examples/segment.py"
    subprocess.run([sys.executable, example], cwd=tmp_path, check=True)
    scan, labels = (nibabel.load(tmp_path / name) for name in ("phantom.nii", "labels.nii.gz"))
    np.testing.assert_array_equal(labels.affine, scan.affine)
    means = [scan.get_fdata()[labels.get_fdata() == label].mean() for label in range(4)]
    np.testing.assert_allclose(means, [-1000, -100, 60, 700], atol=60)
    assert (tmp_path / "labels.png").read_bytes().startswith(b"\x89PNG")
