"""What the race runs: a model, and the sizes of its inputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Workload:
    model: str
    # Without the batch. One shape is run again and again; of several, each is run once.
    shapes: tuple[tuple[int, ...], ...]
    takes_tokens: bool = False

    @property
    def changes_shape(self) -> bool:
        return len(self.shapes) > 1

    def feeds(self, batch: int = 1) -> list[Arrays]:
        random = np.random.default_rng(0)

        def draw(shape: tuple[int, ...]) -> Arrays:
            if not self.takes_tokens:
                return {"input": random.standard_normal(shape, dtype=np.float32)}
            return {"ids": random.integers(1000, size=shape), "mask": np.ones(shape, np.int64)}

        return [draw((batch, *self.shapes[i])) for i in random.permutation(len(self.shapes))]


IMAGE = ((3, 224, 224),)
CLIP = ((3, 16, 112, 112),)
SCAN = ((1, 64, 64, 64),)
GROUPS = {
    "volumes": {
        "r3d_18": Workload("r3d_18", CLIP),
        "unet3d": Workload("unet3d", SCAN),
        "monai_unet": Workload("monai_unet", ((1, 96, 96, 96),)),
        "segresnet": Workload("segresnet", ((4, 96, 96, 96),)),
        "dynunet_133": Workload("dynunet_133", ((1, 20, 160, 160),)),
        "swinunetr": Workload("swinunetr", SCAN),
        "mednext": Workload("mednext", SCAN),
    },
    "untuned": {
        "vnet": Workload("vnet", SCAN),
        "attention_unet": Workload("attention_unet", SCAN),
        "basic_unet": Workload("basic_unet", SCAN),
        "densenet3d": Workload("densenet3d", ((1, 96, 96, 96),)),
        "r2plus1d_18": Workload("r2plus1d_18", CLIP),
    },
    "main": {
        "resnet50": Workload("resnet50", IMAGE),
        "mobilenet_v2": Workload("mobilenet_v2", IMAGE),
        "efficientnet_b0": Workload("efficientnet_b0", IMAGE),
        "vit_b_16": Workload("vit_b_16", IMAGE),
        "minilm_128": Workload("minilm", ((128,),), takes_tokens=True),
        "minilm_16": Workload("minilm", ((16,),), takes_tokens=True),
        "deberta": Workload("deberta", ((128,),), takes_tokens=True),
        "mlp": Workload("mlp", ((259,),)),
    },
    "others": {
        "densenet121": Workload("densenet121", IMAGE),
        "resnext50": Workload("resnext50", IMAGE),
        "shufflenet_v2": Workload("shufflenet_v2", IMAGE),
        "deeplabv3": Workload("deeplabv3", ((3, 320, 320),)),
        "lstm": Workload("lstm", ((100, 80),)),
        "gpt2": Workload("gpt2", ((128,),), takes_tokens=True),
        "minilm_dynamo": Workload("minilm_dynamo", ((128,),), takes_tokens=True),
        "resnet50_dynamo": Workload("resnet50_dynamo", IMAGE),
    },
    "changing": {
        "minilm_lengths": Workload("minilm", tuple((n,) for n in range(1, 129)), takes_tokens=True),
        "resnet18_sizes": Workload(
            "resnet18", tuple((3, 128 + 5 * i, 160 + 7 * i) for i in range(30))
        ),
    },
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}
