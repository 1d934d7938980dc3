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
    shape: tuple[int, ...]
    takes_tokens: bool = False

    def feeds(self) -> Arrays:
        random = np.random.default_rng(0)
        if not self.takes_tokens:
            return {"input": random.standard_normal(self.shape, dtype=np.float32)}
        return {
            "ids": random.integers(1000, size=self.shape),
            "mask": np.ones(self.shape, np.int64),
        }


IMAGE = (1, 3, 224, 224)
WORKLOADS = {
    "r3d_18": Workload("r3d_18", (1, 3, 16, 112, 112)),
    "unet3d": Workload("unet3d", (1, 1, 64, 64, 64)),
    "resnet50": Workload("resnet50", IMAGE),
    "mobilenet_v2": Workload("mobilenet_v2", IMAGE),
    "efficientnet_b0": Workload("efficientnet_b0", IMAGE),
    "vit_b_16": Workload("vit_b_16", IMAGE),
    "minilm_128": Workload("minilm", (1, 128), takes_tokens=True),
    "minilm_16": Workload("minilm", (1, 16), takes_tokens=True),
    "mlp": Workload("mlp", (1, 259)),
}
