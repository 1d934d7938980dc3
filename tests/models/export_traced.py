"""Trace small networks at fixed sizes, and save what PyTorch gives for them at other sizes."""

import itertools
import json
import sys
import warnings
from pathlib import Path

import monai
import numpy as np
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional
from torchvision.models.segmentation import deeplabv3


class Network(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def transformer(kind, **options):
    config = getattr(transformers, kind + "Config")(
        num_hidden_layers=2,
        hidden_size=24,
        num_attention_heads=2,
        intermediate_size=32,
        attn_implementation="eager",
        initializer_range=0.3,
        **options,
    )
    model = getattr(transformers, kind + "Model")(config)
    return Network(lambda model, *inputs: model(*inputs).last_hidden_state, model)


def attention():
    return Network(
        lambda layer, x: layer(x, x, x)[0], nn.MultiheadAttention(24, 4, batch_first=True)
    )


def frames():
    def forward(conv, dense, x):
        batch, time = x.shape[:2]
        features = conv(x.reshape(batch * time, *x.shape[2:])).reshape(batch, time, -1)
        return dense(features).softmax(1)

    return Network(forward, nn.Conv2d(3, 4, 3), nn.Linear(64, 5))


def anchors():
    def forward(conv, x):
        y = conv(x)
        batch, _, height, width = y.shape
        y = y.view(batch, 3, 7, height, width).permute(0, 1, 3, 4, 2)
        return y.sigmoid().reshape(batch, -1, 7)

    return Network(forward, nn.Conv2d(3, 21, 3, 2, 1))


def shufflenet():
    return torchvision.models.ShuffleNetV2([2, 2, 2], [8, 16, 32, 64, 64], 5)


def swin():
    return torchvision.models.SwinTransformer([2, 2], 8, [2, 2], [2, 2], [2, 2], num_classes=5)


def stages(*channels):
    return nn.ModuleList(
        nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.SiLU()) for a, b in itertools.pairwise(channels)
    )


def pyramid():
    def forward(backbone, neck, x):
        maps = neck({str(level): (x := stage(x)) for level, stage in enumerate(backbone)})
        return torch.cat([each.flatten(2) for each in maps.values()], 2)

    neck = torchvision.ops.FeaturePyramidNetwork([6, 8, 10], 4)
    return Network(forward, stages(3, 6, 8, 10), neck)


def deeplab():
    backbone = torchvision.models.mobilenet_v3_small(dilated=True)
    return Network(
        lambda model, x: model(x)["out"], deeplabv3._deeplabv3_mobilenetv3(backbone, 5, None)
    )


def cropping_unet():
    def block(a, b):
        return nn.Sequential(nn.Conv2d(a, b, 3), nn.ReLU(), nn.Conv2d(b, b, 3), nn.ReLU())

    def forward(down, up, merge, x):
        skips = []
        for each in down[:-1]:
            skips.append(each(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = down[-1](x)
        for enlarge, each in zip(up, merge, strict=True):
            x, skip = enlarge(x), skips.pop()
            # As Python's integers, which a trace does not follow.
            height, width = map(int, x.shape[2:])
            top, left = (int(skip.shape[2]) - height) // 2, (int(skip.shape[3]) - width) // 2
            x = each(torch.cat([skip[:, :, top : top + height, left : left + width], x], 1))
        return x

    down = nn.ModuleList([block(3, 4), block(4, 6), block(6, 8)])
    up = nn.ModuleList([nn.ConvTranspose2d(8, 6, 2, 2), nn.ConvTranspose2d(6, 4, 2, 2)])
    return Network(forward, down, up, nn.ModuleList([block(12, 6), block(8, 4)]))


def monai_unet():
    return monai.networks.nets.UNet(3, 1, 2, (4, 8, 16), (2, 2), num_res_units=2)


def segresnet():
    return monai.networks.nets.SegResNet(blocks_down=(1, 1, 1), blocks_up=(1, 1))


def yolo(decode):
    def forward(backbone, heads, x):
        maps = [x := stage(x) for stage in backbone][1:]
        maps[0] = torch.cat([maps[0], functional.interpolate(maps[1], scale_factor=2.0)], 1)
        return decode([head(each) for head, each in zip(heads, maps, strict=True)], (4, 8))

    heads = nn.ModuleList([nn.Conv2d(18, 21, 1), nn.Conv2d(10, 21, 1)])
    return lambda: Network(forward, stages(3, 6, 8, 10), heads)


def cells(height, width):
    return np.float32(np.stack(np.meshgrid(range(width), range(height)), -1))


def with_anchors(maps, strides):
    """The head of YOLOv5, which keeps its grids from the first run."""
    boxes = []
    for y, stride in zip(maps, strides, strict=True):
        batch, _, height, width = map(int, y.shape)
        y = y.view(batch, 3, 7, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        grid, sizes = (
            torch.tensor(np.broadcast_to(each, (1, 3, height, width, 2)))
            for each in (
                cells(height, width) - 0.5,
                np.float32([[[[5, 7]]], [[[9, 4]]], [[[6, 6]]]]),
            )
        )
        centre, size, scores = y.split((2, 2, 3), 4)
        y = torch.cat([(centre * 2 + grid) * stride, (size * 2) ** 2 * sizes, scores], 4)
        boxes.append(y.view(batch, 3 * height * width, 7))
    return torch.cat(boxes, 1)


def without_anchors(maps, _):
    """The head of YOLOv8, with one table for the cells of all levels."""
    points = np.concatenate([cells(*map(int, y.shape[2:])).reshape(-1, 2) + 0.5 for y in maps])
    return torch.cat([y.flatten(2) for y in maps], 2)[:, :2] + torch.tensor(points.T)


def causal():
    def forward(convolutions, layer, x):
        time = int(x.shape[2])
        for convolution in convolutions:
            x = x + convolution(x)[:, :, :time].relu()
        x = x.transpose(1, 2)
        future = torch.tensor(np.triu(np.ones((time, time), bool), 1))
        return layer(x, x, x, attn_mask=future)[0]

    convolutions = nn.ModuleList(nn.Conv1d(6, 6, 3, padding=2 * d, dilation=d) for d in (1, 2, 4))
    return Network(forward, convolutions, nn.MultiheadAttention(6, 2, batch_first=True))


def images(*shape):
    return {"x": torch.randn(shape)}


def tokens(*shape):
    mask = torch.ones(shape, dtype=torch.int64)
    mask[-1, -1] = 0  # With nothing masked, tracing would drop the mask.
    return {"ids": torch.randint(100, shape), "mask": mask}


def vision(kind):
    return lambda: transformer(kind, image_size=16, patch_size=8)


def free(*sizes):
    names = ("depth", "height", "width")[-len(sizes) :]
    return {0: ("batch", 3)} | dict(enumerate(zip(names, sizes, strict=True), 2))


# Each has the shape to trace at, the axes to free, and their sizes in the comparison.
CASES = {
    "anchors": (anchors, images, (3, 10, 14), {0: ("batch", 4), 2: ("h", 16), 3: ("w", 7)}),
    "attention": (attention, images, (7, 24), {0: ("batch", 3), 1: ("length", 5)}),
    "bert": (
        lambda: transformer("Bert", vocab_size=100),
        tokens,
        (9,),
        {0: ("batch", 3), 1: ("length", 6)},
    ),
    "causal": (causal, images, (6, 20), {0: ("batch", 3), 2: ("time", 33)}),
    "cropping_unet": (cropping_unet, images, (3, 60, 68), free(75, 57)),
    "deeplab": (deeplab, images, (3, 96, 128), free(131, 75)),
    "monai_unet": (monai_unet, images, (1, 16, 16, 16), free(8, 24, 12)),
    "pyramid": (pyramid, images, (3, 64, 64), free(75, 41)),
    "segresnet": (segresnet, images, (1, 16, 16, 16), free(8, 24, 12)),
    "yolov5": (yolo(with_anchors), images, (3, 64, 64), free(96, 40)),
    "yolov8": (yolo(without_anchors), images, (3, 64, 64), free(96, 40)),
    "deit": (vision("DeiT"), images, (3, 16, 16), {0: ("batch", 3)}),
    "frames": (frames, images, (4, 3, 6, 6), {0: ("batch", 3), 1: ("time", 5)}),
    "shufflenet": (shufflenet, images, (3, 32, 32), {0: ("batch", 3)}),
    "swin": (swin, images, (3, 16, 16), {0: ("batch", 3)}),
    "vit": (vision("ViT"), images, (3, 16, 16), {0: ("batch", 3)}),
}


def export(stem, build, draw, shape, freed):
    torch.manual_seed(0)
    network, example = build().eval(), draw(*shape)
    path = stem.with_suffix(".onnx")
    names = {"input_names": list(example), "output_names": ["y"]}
    torch.onnx.export(network, (*example.values(),), path, dynamo=False, opset_version=17, **names)
    feeds = draw(*(freed[axis][1] if axis in freed else size for axis, size in enumerate(shape)))
    arrays = feeds | {"y": network(*feeds.values()).detach()}
    np.savez(stem.with_suffix(".npz"), **{name: array.numpy() for name, array in arrays.items()})
    stem.with_suffix(".json").write_text(json.dumps({a: name for a, (name, _) in freed.items()}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, (build, draw, shape, freed) in CASES.items():
        for batch in (1, 2):
            export(folder / f"{name}_{batch}", build, draw, (batch, *shape), freed)
