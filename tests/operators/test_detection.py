import numpy as np
import pytest

from differential import THREADS, Draw, assert_refuses, check, check_type, node, seeds
from support import normal


def regions(draw, count):
    """An image, boxes that may stick out of it, and the sample of each."""
    x = draw.array([draw.int(1, 3), draw.pick(1, 3, 20), *draw.ints(2, 1, 12)])
    corners = draw.rng.uniform(-3, 10, [count, 2])
    boxes = np.hstack([corners, corners + draw.rng.uniform(0.1, 9, [count, 2])])
    return x, boxes.astype(np.float32), draw.rng.integers(0, len(x), count)


@seeds(24)
def test_roi_align_matches_onnx_runtime(seed):
    draw = Draw(seed)
    runs = [dict(zip(("x", "boxes", "i"), regions(draw, n), strict=True)) for n in (3, 0, 40)]
    body = node(
        "RoiAlign",
        "x, boxes, i",
        mode=draw.pick("avg", "max"),
        output_height=draw.int(1, 4),
        output_width=draw.int(1, 4),
        sampling_ratio=draw.int(0, 3),
        spatial_scale=draw.pick(None, 0.5),
        coordinate_transformation_mode=draw.pick(None, "half_pixel", "output_half_pixel"),
    )
    check(body, runs, threads=draw.pick(*THREADS))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_roi_align_in_other_types_and_the_first_opset(dtype):
    x, boxes, i = regions(Draw(0), 5)
    check_type(
        dtype,
        node("RoiAlign", "x, boxes, i", output_height=2),
        [{"x": x, "boxes": boxes, "i": i}],
        opset=10,
    )


@seeds(12)
def test_max_roi_pool_matches_onnx_runtime(seed):
    draw = Draw(seed)
    runs = []
    for count in (3, 40):
        x, boxes, i = regions(draw, count)
        runs.append({"x": x, "boxes": np.column_stack([i, boxes]).astype(np.float32)})
    body = node(
        "MaxRoiPool",
        "x, boxes",
        pooled_shape=draw.ints(2, 1, 7),
        spatial_scale=draw.pick(None, 0.5),
    )
    check(body, runs, threads=draw.pick(*THREADS))


def test_a_huge_region_covers_the_image():
    runs = [{"x": normal(1, 2, 3, 3), "boxes": np.float32([[0, 0, 0, 1e30, 1e30]])}]
    body = node("MaxRoiPool", "x, boxes", pooled_shape=[1, 1])
    check(body, runs, judge=lambda x, boxes: [x.max((2, 3), keepdims=True)])


@pytest.mark.parametrize("index", [-1, 2])
def test_a_region_must_name_an_image(index):
    feeds = {"x": normal(2, 1, 3, 3), "boxes": normal(1, 4), "i": np.int64([index])}
    assert_refuses(f"index {index}, but has 2 images", node("RoiAlign", "x, boxes, i"), feeds)


@seeds(20)
def test_non_max_suppression_matches_onnx_runtime(seed):
    draw = Draw(seed)
    centred = draw.flag()
    inputs = "boxes, scores" + draw.pick("", ", most", ", most, iou", *[", most, iou, least"] * 3)
    runs = []
    for count in (7, 0, 400):
        batch = draw.int(1, 3)
        feeds = {"boxes": draw.rng.uniform(0, 9, [batch, count, 4]).astype(np.float32)}
        # Rounded, so that there are ties.
        feeds["scores"] = draw.array([batch, draw.int(1, 4), count]).round(1)
        feeds["most"] = np.int64([draw.pick(0, 3, 1000, 1000)])
        feeds["iou"], feeds["least"] = np.float32([[draw.pick(0, 0.3, 0.7, 1)], [0.5]])
        runs.append({name: feed for name, feed in feeds.items() if name in inputs})
    check(
        node("NonMaxSuppression", inputs, center_point_box=centred),
        runs,
        threads=draw.pick(*THREADS),
    )
