"""Small networks to tile. Each sees a tile's borders, so that no two tiles agree on a point."""

import numpy as np

from support import build, load, normal


def sizes(rank):
    return ", ".join("dhw"[-rank:])


def convolution(rank, classes=3, channels=1):
    return build(
        f"""g (float[n, {channels}, {sizes(rank)}] x) => (y) {{
            scores = Conv<pads = {[1] * 2 * rank}>(x, k)
            y = InstanceNormalization(scores, scale, shift) }}""",
        k=normal(classes, channels, *[3] * rank),
        scale=np.ones(classes, np.float32),
        shift=normal(classes) / 4,
    )


# Its skip connection needs sizes that are multiples of 4.
UNET = build(
    """g (float[n, 1, d, h, w] x) => (y) {
        coarse = Conv<strides = [4, 4, 4]>(x, down)
        fine = ConvTranspose<strides = [4, 4, 4]>(coarse, up)
        both = Concat<axis = 1>(fine, x)
        y = Conv<pads = [1, 1, 1, 1, 1, 1]>(both, head) }""",
    down=normal(2, 1, 4, 4, 4) / 8,
    up=normal(2, 3, 4, 4, 4),
    head=normal(5, 4, 3, 3, 3) / 8,
)

# Its outputs are as large as its input, three times by twice as large, and half as large.
PYRAMID = build(
    """g (float[n, 2, h, w] x) => (same, larger, smaller) {
        same = Conv<pads = [1, 1, 1, 1]>(x, k)
        larger = ConvTranspose<strides = [3, 2]>(same, up)
        smaller = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(same) }""",
    k=normal(3, 2, 3, 3),
    up=normal(3, 2, 3, 2),
)

# A network, the shape of its input, and a tile.
CASES = {
    "audio": (convolution(1), (2, 1, 1001), (128,)),
    "image": (convolution(2, channels=3), (1, 3, 45, 70), (16, 24)),
    "volume": (UNET, (1, 1, 21, 30, 19), (8, 12, 8)),
    "thin volume": (UNET, (2, 1, 5, 30, 9), (8, 12, 12)),
    "one tile": (convolution(2), (1, 1, 16, 16), (16, 16)),
    "smaller than a tile": (convolution(2), (1, 1, 9, 1), (16, 16)),
    "whole axis": (convolution(2), (1, 1, 23, 40), (-1, 9)),
    "scaled": (PYRAMID, (1, 2, 40, 56), (16, 16)),
    "scaled and padded": (PYRAMID, (1, 2, 12, 56), (16, 16)),
}


def tiled(model, x, tile, **options):
    return load(model).run_tiled({"x": x}, tile, **options)
