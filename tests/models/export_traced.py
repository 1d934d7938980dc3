"""Trace small networks at fixed sizes, and save what PyTorch gives for them at other sizes."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from torch import nn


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


def images(*shape):
    return {"x": torch.randn(shape)}


def tokens(*shape):
    mask = torch.ones(shape, dtype=torch.int64)
    mask[-1, -1] = 0  # With nothing masked, tracing would drop the mask.
    return {"ids": torch.randint(100, shape), "mask": mask}


def vision(kind):
    return lambda: transformer(kind, image_size=16, patch_size=8)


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
