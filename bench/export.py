"""Export the benchmark models from PyTorch, with seeded random weights."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import torchvision
import transformers
from monai.networks import nets
from torch import Tensor, nn


def conv_pair(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    def unit(width: int, step: int) -> list[nn.Module]:
        conv = nn.Conv3d(width, outputs, 3, step, padding=1)
        return [conv, nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU()]

    return nn.Sequential(*unit(inputs, stride), *unit(outputs, 1))


class UNet3d(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.stem = conv_pair(1, widths[0])
        self.down = nn.ModuleList(conv_pair(narrow, wide, 2) for narrow, wide in steps)
        self.up = nn.ModuleList(nn.ConvTranspose3d(w, n, 2, 2) for n, w in reversed(steps))
        self.merge = nn.ModuleList(conv_pair(2 * n, n) for n, _ in reversed(steps))
        self.head = nn.Conv3d(widths[0], 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], dim=1))
        return self.head(x)


class LastHiddenState(nn.Module):
    """Gives a transformers model positional arguments and one plain output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs).last_hidden_state


def vit() -> nn.Module:
    config = transformers.ViTConfig(attn_implementation="eager")
    return LastHiddenState(transformers.ViTModel(config))


def minilm() -> nn.Module:
    config = transformers.BertConfig(
        num_hidden_layers=6,
        hidden_size=384,
        num_attention_heads=12,
        intermediate_size=1536,
        attn_implementation="eager",
    )
    return LastHiddenState(transformers.BertModel(config))


def deberta() -> nn.Module:
    config = transformers.DebertaV2Config(
        num_hidden_layers=6,
        hidden_size=384,
        num_attention_heads=12,
        intermediate_size=1536,
        vocab_size=30522,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=256,
        share_att_key=True,
    )
    return LastHiddenState(transformers.DebertaV2Model(config))


def wav2vec2() -> nn.Module:
    config = transformers.Wav2Vec2Config(num_hidden_layers=4, apply_spec_augment=False)
    return LastHiddenState(transformers.Wav2Vec2Model(config))


class Decoder(LastHiddenState):
    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(inputs[0], attention_mask=inputs[1], use_cache=False).last_hidden_state


def gpt2() -> nn.Module:
    config = transformers.GPT2Config(n_layer=4, n_embd=512, n_head=8, vocab_size=8000)
    return Decoder(transformers.GPT2Model(config))


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        build = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large
        self.model = build(weights_backbone=None)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)["out"]


class Recogniser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(80, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 40)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0])


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(259, 128), nn.ReLU(), nn.Linear(128, 518), nn.Sigmoid())


def dynunet() -> nn.Module:
    """nnU-Net's plan for scans whose slices are thick."""
    flat, halving = (1, 3, 3), (1, 2, 2)
    strides = [1, halving, halving, 2]
    return nets.DynUNet(3, 1, 3, [flat, flat, 3, 3], strides, strides[1:], (16, 32, 64, 128))


def mednext() -> nn.Module:
    return nets.MedNeXt(
        init_filters=16,
        out_channels=3,
        kernel_size=5,
        blocks_down=(1, 1, 1, 1),
        blocks_bottleneck=1,
        blocks_up=(1, 1, 1, 1),
    )


@dataclass(frozen=True)
class Recipe:
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    dynamic: dict[int, str]
    takes_tokens: bool = False
    dynamo: bool = False

    def example(self) -> dict[str, Tensor]:
        if not self.takes_tokens:
            return {"input": torch.randn(self.shape)}
        mask = torch.ones(self.shape, dtype=torch.int64)
        mask[-1, -1] = 0  # With nothing masked, tracing would drop the mask.
        return {"ids": torch.randint(1000, self.shape), "mask": mask}


BATCH = {0: "batch"}
VOLUME = BATCH | {2: "depth", 3: "height", 4: "width"}
IMAGE = (2, 3, 224, 224)
CLIP = (2, 3, 16, 112, 112)
SCAN = (2, 1, 32, 32, 32)
WIDTHS = (16, 32, 64, 128)
RECIPES = {
    "r3d_18": Recipe(torchvision.models.video.r3d_18, CLIP, BATCH),
    "unet3d": Recipe(UNet3d, SCAN, VOLUME),
    "monai_unet": Recipe(
        partial(nets.UNet, 3, 1, 3, WIDTHS, (2, 2, 2), num_res_units=2), SCAN, VOLUME
    ),
    "segresnet": Recipe(
        partial(nets.SegResNet, 3, 8, in_channels=4, out_channels=3), (2, 4, 32, 32, 32), VOLUME
    ),
    "dynunet_133": Recipe(dynunet, SCAN, VOLUME),
    "swinunetr": Recipe(partial(nets.SwinUNETR, 1, 3, feature_size=12), (2, 1, 64, 64, 64), BATCH),
    "mednext": Recipe(mednext, SCAN, VOLUME),
    "vnet": Recipe(partial(nets.VNet, 3, 1, 2), SCAN, VOLUME),
    "attention_unet": Recipe(partial(nets.AttentionUnet, 3, 1, 3, WIDTHS, (2, 2, 2)), SCAN, VOLUME),
    "basic_unet": Recipe(partial(nets.BasicUNet, 3, 1, 3), (2, 1, 64, 64, 64), BATCH),
    "densenet3d": Recipe(partial(nets.DenseNet121, 3, 1, 2), (2, 1, 96, 96, 96), BATCH),
    "r2plus1d_18": Recipe(torchvision.models.video.r2plus1d_18, CLIP, BATCH),
    "resnet50": Recipe(torchvision.models.resnet50, IMAGE, BATCH),
    "mobilenet_v2": Recipe(torchvision.models.mobilenet_v2, IMAGE, BATCH),
    "efficientnet_b0": Recipe(torchvision.models.efficientnet_b0, IMAGE, BATCH),
    "vit_b_16": Recipe(vit, IMAGE, BATCH),
    "minilm": Recipe(minilm, (2, 128), BATCH | {1: "length"}, takes_tokens=True),
    "mlp": Recipe(mlp, (2, 259), BATCH),
    "densenet121": Recipe(torchvision.models.densenet121, IMAGE, BATCH),
    "resnext50": Recipe(torchvision.models.resnext50_32x4d, IMAGE, BATCH),
    "shufflenet_v2": Recipe(torchvision.models.shufflenet_v2_x1_0, IMAGE, BATCH),
    "deeplabv3": Recipe(Segmenter, (4, 3, 320, 320), BATCH),
    "lstm": Recipe(Recogniser, (2, 100, 80), BATCH | {1: "length"}),
    "gpt2": Recipe(gpt2, (2, 128), BATCH | {1: "length"}, takes_tokens=True),
    "deberta": Recipe(deberta, (2, 128), BATCH | {1: "length"}, takes_tokens=True),
    "wav2vec2": Recipe(wav2vec2, (2, 16000), BATCH | {1: "length"}),
    "resnet18": Recipe(torchvision.models.resnet18, IMAGE, BATCH | {2: "height", 3: "width"}),
}
RECIPES |= {f"{n}_dynamo": replace(RECIPES[n], dynamo=True) for n in ("minilm", "resnet50")}


def calibrate(model: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Give BatchNorm real statistics; with the defaults, activations vanish."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(*inputs)
    model.eval()


def export(recipe: Recipe, path: Path) -> None:
    torch.manual_seed(0)
    model, example = recipe.build(), recipe.example()
    calibrate(model, tuple(example.values()))
    unfinished = path.with_suffix(".part")
    options: dict[str, object]
    if recipe.dynamo:
        shapes = torch.export.ShapesCollection()
        for tensor in example.values():
            shapes[tensor] = dict.fromkeys(recipe.dynamic, torch.export.Dim.DYNAMIC)
        inputs = tuple(example.values())
        options = {"dynamic_shapes": shapes.dynamic_shapes(model, inputs), "verbose": False}
    else:
        options = {"dynamic_axes": dict.fromkeys(example, recipe.dynamic), "opset_version": 17}
    torch.onnx.export(
        model,
        tuple(example.values()),
        unfinished,
        dynamo=recipe.dynamo,
        external_data=False,
        input_names=list(example),
        output_names=["output"],
        **options,
    )
    unfinished.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="models that are already there are kept")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name, recipe in RECIPES.items():
        if not (path := folder / f"{name}.onnx").exists():
            print(f"exporting {name}", flush=True)
            export(recipe, path)


if __name__ == "__main__":
    main()
