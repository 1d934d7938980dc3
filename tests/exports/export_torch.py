"""Export torchvision's networks with both of PyTorch's exporters, and save what PyTorch gives.

The weights are random, with statistics that keep every layer's values in a useful range.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchvision import models


class Picked(nn.Module):
    """Turns what a network returns into a tuple of tensors."""

    def __init__(self, network, pick):
        super().__init__()
        self.network, self.pick = network, pick

    def forward(self, x):
        return self.pick(self.network(x))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(1000, 64)
        self.lstm = nn.LSTM(64, 96, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(192, 17)

    def forward(self, tokens):
        states, (last, _) = self.lstm(self.embedding(tokens))
        return self.head(states).log_softmax(-1), last


def calibrate(network, run):
    """Gives each BatchNorm the statistics of the data that reaches it in `run`."""
    for layer in network.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    run()
    return network.eval()


def scale(layers, factor):
    for layer in layers:
        layer.weight *= factor


def detections(*keys):
    return lambda results: tuple(results[0][key] for key in keys)


def mask_rcnn():
    limits = {"rpn_pre_nms_top_n_test": 200, "rpn_post_nms_top_n_test": 60}
    network = models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None,
        num_classes=5,
        min_size=256,
        max_size=400,
        box_detections_per_img=12,
        **limits,
    )
    # Trained residual branches are weak. At full strength, sixteen of them amplify any rounding.
    scale([m.bn3 for m in network.modules() if isinstance(m, models.resnet.Bottleneck)], 0.1)
    calibrate(network, lambda: network(torch.rand(2, 3, 256, 320)))
    # A fresh head gives nearly equal scores, whose order rounding would decide.
    scale([network.rpn.head.cls_logits], 10)
    return Picked(network, detections("boxes", "labels", "scores", "masks"))


def ssdlite():
    network = models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=5, detections_per_img=20
    )
    calibrate(network, lambda: network(torch.rand(16, 3, 320, 320)))
    return Picked(network, detections("boxes", "labels", "scores"))


def deeplab():
    network = models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    calibrate(network, lambda: network(torch.rand(8, 3, 128, 128)))
    return Picked(network, lambda result: (result["out"],))


def swin():
    return Picked(models.swin_t(), lambda logits: (logits,))


def tokens(*shape):
    return torch.randint(1000, shape)


# The input that each is exported with, another one, and the axes in which they may differ.
CASES = {
    "deeplabv3": (deeplab, torch.rand, (2, 3, 160, 192), (1, 3, 131, 227), (0, 2, 3)),
    "lstm": (Tagger, tokens, (2, 11), (3, 29), (0, 1)),
    # Its export is wrong at other proportions, in ONNX Runtime too: the trace has fixed some sizes.
    "mask_rcnn": (mask_rcnn, torch.rand, (1, 3, 256, 320), (1, 3, 384, 480), (2, 3)),
    "ssdlite": (ssdlite, torch.rand, (1, 3, 320, 320), (1, 3, 240, 400), (2, 3)),
    "swin": (swin, torch.rand, (2, 3, 224, 224), (3, 3, 224, 224), (0,)),
}
# torch.export stops at a branch on the number of boxes.
TRACED_ONLY = ("mask_rcnn", "ssdlite")


def export(network, example, axes, path, dynamo):
    if dynamo:
        shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)]
        options = {"dynamic_shapes": shapes, "verbose": False}
    else:
        options = {"dynamic_axes": {"x": {axis: f"size_{axis}" for axis in axes}}}
        options["opset_version"] = 17
    torch.onnx.export(network, (example,), path, input_names=["x"], dynamo=dynamo, **options)


def main(folder):
    for name, (build, draw, shape, other_shape, axes) in CASES.items():
        torch.manual_seed(0)
        network = build().eval()
        inputs = [draw(*shape), draw(*other_shape)]
        for exporter in ("torchscript",) if name in TRACED_ONLY else ("torchscript", "dynamo"):
            stem = folder / f"{name}_{exporter}"
            export(network, inputs[0], axes, f"{stem}.onnx", exporter == "dynamo")
            for i, x in enumerate(inputs):
                np.savez(f"{stem}.{i}.npz", *(array.numpy() for array in (x, *network(x))))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with torch.no_grad():
        main(Path(sys.argv[1]))
