"""Segment a CT scan tile by tile. Needs: pip install nibabel onnx pillow

usage: python segment.py [SCAN.nii MODEL.onnx]

Writes labels.nii.gz and labels.png. Without arguments it makes up a scan, and a network for it.
"""

import sys
from typing import Any

import nibabel
import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image, ImageOps

import onnxrun

AIR, FAT, ORGAN, BONE = DENSITIES = np.array([-1000, -100, 60, 700], np.float32)
COLOURS = np.array([[230, 159, 0], [0, 158, 115], [86, 180, 233], [204, 121, 167], [213, 94, 0]])


def make_phantom() -> str:
    """A noisy trunk with a lung, an organ and a spine."""
    x, y, z = np.ogrid[-1:1:256j, -1:1:224j, -1:1:120j]
    voxels = np.full((256, 224, 120), AIR)
    voxels[np.broadcast_to((x / 0.9) ** 2 + (y / 0.8) ** 2 < 1, voxels.shape)] = FAT
    voxels[(x - 0.25) ** 2 + (y - 0.1) ** 2 + ((z + 0.2) / 1.4) ** 2 < 0.18] = ORGAN
    voxels[(x + 0.45) ** 2 + (y / 1.5) ** 2 + ((z - 0.2) / 2) ** 2 < 0.08] = AIR
    voxels[(x**2 + (y + 0.55) ** 2 < 0.025) & (np.sin(20 * z) < 0.7)] = BONE
    voxels += np.random.default_rng(0).normal(0, 60, voxels.shape)
    image = nibabel.Nifti1Image(voxels.astype(np.int16), np.diag([1.5, 1.5, 2.5, 1]))
    nibabel.save(image, "phantom.nii")
    return "phantom.nii"


def make_network() -> onnx.ModelProto:
    """Smooths the scan, and scores each class by how near its density is."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17]>
        g (float[1, 1, x, y, z] scan) => (scores) {
            smooth = AveragePool<kernel_shape = [3, 3, 3], pads = [1, 1, 1, 1, 1, 1]>(scan)
            scores = Conv(smooth, slopes, offsets) }""")
    weights = {"slopes": DENSITIES.reshape(4, 1, 1, 1, 1), "offsets": -(DENSITIES**2) / 2}
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def picture(voxels: NDArray[Any], labels: NDArray[Any], spacing: NDArray[Any]) -> Image.Image:
    """The middle slice across each axis, with the labels over it."""
    sheet = Image.new("RGB", (3 * 420, 420))
    for axis in range(3):
        values, classes = (each.take(each.shape[axis] // 2, axis) for each in (voxels, labels))
        grey = np.interp(values, [-400, 600], [0, 255])[..., None]
        tinted = 0.6 * grey + 0.4 * COLOURS[(classes - 1) % len(COLOURS)]
        pixels = np.rot90(np.where(classes[..., None] > 0, tinted, grey)).astype(np.uint8)
        width, height = np.delete(spacing * voxels.shape, axis).astype(int)
        view = ImageOps.pad(Image.fromarray(pixels).resize((width, height)), (400, 400))
        sheet.paste(view, (420 * axis + 10, 10))
    return sheet


path, model = sys.argv[1:] or (make_phantom(), make_network())
scan: Any = nibabel.load(path)
voxels = np.asarray(scan.dataobj)  # A .nii file is mapped, unless its header scales it.
session = onnxrun.Session(model)
results = session.run_tiled(
    {session.inputs[0].name: voxels[None, None]},
    tile=(96, 96, 96),
    argmax=True,
    progress=lambda done, total: print(f"\r{done} of {total} tiles", end="", flush=True),
)
labels = results[session.outputs[0].name][0, 0]
nibabel.save(nibabel.Nifti1Image(labels, scan.affine), "labels.nii.gz")
picture(voxels, labels, np.array(scan.header.get_zooms())).save("labels.png")
print("\nwrote labels.nii.gz and labels.png")
