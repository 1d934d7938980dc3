import math
from fractions import Fraction

import numpy as np
import pytest

from differential import THREADS, Draw, assert_equal, check, check_type, node, seeds
from support import normal

ONE_SIDED = ["align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"]
TRANSFORMS = [*ONE_SIDED, "half_pixel_symmetric"]
ROUNDINGS = {
    "ceil": math.ceil,
    "floor": math.floor,
    "round_prefer_ceil": lambda x: math.floor(x + Fraction(1, 2)),
    "round_prefer_floor": lambda x: math.ceil(x - Fraction(1, 2)),
}


def check_resize(draw, rank, transforms=TRANSFORMS, **attributes):
    """By scales or by sizes. Every spatial axis changes, or ONNX Runtime would just copy."""
    attributes["coordinate_transformation_mode"] = draw.pick(*transforms)
    shapes = [[n, draw.int(1, 3), *draw.ints(rank, 5, 9)] for n in (1, 2, 1)]
    runs = [{"x": draw.array(shape)} for shape in shapes]
    if draw.flag():
        scales = [1, 1, *(draw.pick(0.5, 0.6, 0.75, 1.5, 1.7, 2, 3) for _ in range(rank))]
        check(node("Resize", "x, , s", **attributes), runs, s=np.float32(scales))
        return
    for run in runs:
        sizes = [draw.pick(2, 3, 4, 10, 13, 16) for _ in range(rank)]
        run["s"] = np.int64([*run["x"].shape[:2], *sizes])
    check(node("Resize", "x, , , s", **attributes), runs)


@seeds(50)
def test_nearest_rounds_in_each_of_four_ways(seed):
    draw = Draw(seed)
    check_resize(draw, draw.int(1, 3), ONE_SIDED, nearest_mode=draw.pick(*ROUNDINGS))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("scale", [0.375, 0.75, 1.25, 1.5, 3])
def test_symmetric_nearest_breaks_ties_as_exact_arithmetic_does(scale, rounding):
    """ONNX Runtime cannot judge: at a tie, its rounding errors choose the pixel."""

    def judge(x):
        exact, half, count = Fraction(scale), Fraction(1, 2), int(len(x) * scale)
        offset = half * len(x) * (1 - count / (exact * len(x)))
        sources = [ROUNDINGS[rounding](offset + (i + half) / exact - half) for i in range(count)]
        return [x.take(sources, mode="clip")]

    attributes = {"coordinate_transformation_mode": TRANSFORMS[-1], "nearest_mode": rounding}
    runs = [{"x": normal(size)} for size in range(3, 20)]
    check(node("Resize", "x, , s", **attributes), runs, judge=judge, s=np.float32([scale]))


@seeds(30)
def test_linear_blends_in_two_and_three_dimensions(seed):
    draw = Draw(seed)
    check_resize(draw, draw.int(2, 3), mode="linear")


@seeds(20)
def test_cubic_takes_a_coefficient_and_may_exclude_the_outside(seed):
    draw = Draw(seed)
    attributes = {"cubic_coeff_a": draw.pick(None, -0.5), "exclude_outside": draw.flag()}
    check_resize(draw, 2, mode="cubic", **attributes)


@seeds(20)
def test_antialiasing_widens_the_filter(seed):
    draw = Draw(seed)
    mode = draw.pick("linear", "cubic")
    check_resize(draw, 2, mode=mode, antialias=1, exclude_outside=draw.flag())


def test_nearest_prefers_the_floor_at_a_tie():
    runs = [{"x": np.float32([0, 1, 2, 3])}]
    check(node("Resize", "x, , s"), runs, judge=lambda x: [x[::2]], s=np.float32([0.5]))


def test_a_scale_moves_pixels_even_if_the_size_stays():
    body = node("Resize", "x, , s", mode="linear", coordinate_transformation_mode="asymmetric")
    runs = [{"x": np.float32([0, 5, 10])}]
    check(body, runs, judge=lambda x: [np.float32([0, 4, 8])], s=np.float32([1.25]))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_an_axis_may_shrink_to_one_pixel(transform):
    body = node("Resize", "x, , , s", mode="linear", coordinate_transformation_mode=transform)
    check(body, [{"x": normal(1, 2, 6, 5)}], s=np.int64([1, 2, 1, 3]))


@seeds(10)
def test_crop_and_resize_fills_what_lies_outside(seed):
    draw = Draw(seed)
    body = node(
        "Resize",
        "x, roi, , s",
        mode=draw.pick("linear", "nearest"),
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    )

    def feeds():
        starts, ends = draw.rng.uniform(-0.3, 0.4, 2), draw.rng.uniform(0.6, 1.3, 2)
        return {"x": normal(1, 2, 7, 8), "roi": np.float32([0, 0, *starts, 1, 1, *ends])}

    check(body, [feeds(), feeds()], s=np.int64([1, 2, 5, 11]))


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_sizes_may_name_their_axes_and_keep_the_aspect_ratio(policy):
    body = node("Resize", "x, , , s", mode="linear", axes=[3, 2], keep_aspect_ratio_policy=policy)
    check(body, [{"x": normal(1, 2, 4, 6)}, {"x": normal(1, 2, 9, 3)}], s=np.int64([7, 11]))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_old_opsets_are_asymmetric(op, opset, mode):
    runs = [{"x": normal(1, 2, 4, 5)}, {"x": normal(2, 1, 7, 3)}]
    check(node(op, "x, s", mode=mode), runs, opset=opset, s=np.float32([1, 1, 2, 1.7]))


def test_nearest_copies_any_type_exactly():
    for dtype in (np.uint8, np.float16, np.int64):
        runs = [{"x": Draw(0).array([n, 3], dtype)} for n in (2, 0)]
        options = {"judge": lambda x: [x.repeat(2, 1)], "close": assert_equal}
        check(node("Resize", "x, , s"), runs, s=np.float32([1, 2]), **options)


def test_float16_is_blended_with_more_precision():
    body = node("Resize", "x, , , s", mode="cubic")
    check_type(np.float16, body, [{"x": normal(1, 2, 5, 6)}], s=np.int64([1, 2, 9, 4]))


def test_cubic_overshoot_saturates_integers():
    def close(actual, expected):
        assert_equal(actual[[0, 3, 4, 7, 8, 11]], expected)

    runs = [{"x": np.uint8([0, 0, 0, 255, 255, 255])}]
    edges = np.uint8([0, 0, 0, 255, 255, 255])
    body = node("Resize", "x, , s", mode="cubic")
    check(body, runs, judge=lambda x: [edges], close=close, s=np.float32([2]))


def test_an_infinity_does_not_leak_into_pixels_that_give_it_no_weight():
    body = node("Resize", "x, , , s", mode="linear", coordinate_transformation_mode="align_corners")
    expected = np.float32([1, np.inf, np.inf, np.inf, 3])
    check(body, [{"x": np.float32([1, np.inf, 3])}], judge=lambda x: [expected], s=np.int64([5]))


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_large_images_are_split_over_threads(mode, threads):
    body = node("Conv", "image, w", "x") + node("Resize", "x, , s", mode=mode)
    weights = {"w": normal(11, 3, 1, 1), "s": np.float32([1, 1, 2, 1.5])}
    check(body, [{"image": normal(2, 3, 31, 34)}], threads=threads, **weights)
