import numpy as np
import pytest

from differential import THREADS, Draw, assert_equal, check, node, seeds
from support import normal

LARGEST = np.iinfo(np.int64).max


def any_type(draw):
    return draw.pick(np.float32, np.float32, np.float16, np.int64, np.uint8, bool)


def random_runs(draw, rank, least=0, dtype=None):
    dtype = dtype or any_type(draw)
    lows = (max(least, 1), least, max(least, 2))
    return [{"x": draw.array(draw.ints(rank, low, low + 4), dtype)} for low in lows]


def check_exactly(body, runs, outputs="y", **options):
    """Also with the first feeds as constants, whose values the shape rules move themselves."""
    check(body, runs, outputs, close=assert_equal, **options)
    if judge := options.get("judge"):
        options["judge"] = lambda: judge(**runs[0])
    check(body, [{}], outputs, close=assert_equal, **options, **runs[0])


@seeds(15)
def test_transpose_takes_any_order(seed):
    draw = Draw(seed)
    rank = draw.int(1, 6)
    body = node("Transpose", perm=draw.pick(None, *[draw.permutation(rank)] * 3))
    check_exactly(body, random_runs(draw, rank))


@seeds(20)
def test_concat_joins_parts_that_may_be_empty(seed):
    draw = Draw(seed)
    rank, names, dtype = draw.int(1, 4), "abcd"[: draw.int(1, 4)], any_type(draw)
    axis = draw.int(-rank, rank - 1)

    def part(shape):
        shape[axis] = draw.int(0, 4)
        return draw.array(shape, dtype)

    shapes = [draw.ints(rank, 1, 4) for _ in range(3)]
    runs = [{name: part(shape) for name in names} for shape in shapes]
    check_exactly(node("Concat", ", ".join(names), axis=axis), runs)


@seeds(15)
def test_split_takes_sizes_or_a_count(seed):
    draw = Draw(seed)
    rank = draw.int(1, 4)
    axis, parts = draw.int(-rank, rank - 1), draw.ints(3, 0, 4)
    shapes = [draw.ints(rank, 1, 4) for _ in range(2)]
    for shape in shapes:
        shape[axis] = sum(parts)
    runs = [{"x": draw.array(shape)} for shape in shapes]
    body = node("Split", "x, parts", "a, b, c", axis=axis)
    check_exactly(body, runs, "a, b, c", parts=np.int64(parts))
    body = node("Split", "x", "a, b", axis=axis, num_outputs=2)
    check_exactly(body, random_runs(draw, rank, least=2), "a, b")


@seeds(50)
def test_slice_clamps_its_bounds_and_steps_either_way(seed):
    draw = Draw(seed)
    rank = draw.int(1, 4)
    axes = draw.axes(rank)
    steps = [draw.pick(1, 1, 2, 3, -1, -1, -2, LARGEST, -LARGEST) for _ in axes]
    starts, ends = (
        [draw.pick(draw.int(-7, 7), far * int(np.sign(step))) for step in steps]
        for far in (-LARGEST, LARGEST)
    )

    def judge(x):
        index = [slice(None)] * rank
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            # Unlike Python, ONNX starts a backward slice at the first element, not before it.
            index[axis] = slice(max(start, -x.shape[axis]), end, step)
        return [x[tuple(index)]]

    lists = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    lists = {name: np.int64(values) for name, values in lists.items()}
    body = node("Slice", "x, starts, ends, axes, steps")
    check_exactly(body, random_runs(draw, rank), judge=judge, **lists)


def test_slice_bounds_may_change_from_run_to_run():
    bounds = [(0, 3), (1, 4), (-2, 9), (3, 1)]
    runs = [{"x": normal(5, 3), "a": np.int32([a]), "b": np.int32([b])} for a, b in bounds]
    check(node("Slice", "x, a, b"), runs)


@seeds(40)
def test_pad_adds_and_crops_in_every_mode(seed):
    draw = Draw(seed)
    rank, mode = draw.int(1, 4), draw.pick("constant", "edge", "reflect", "wrap")
    axes = draw.axes(rank)
    begins, ends = draw.ints(len(axes), -1, 5), draw.ints(len(axes), -1, 5)
    runs = random_runs(draw, rank, least=3)
    value = draw.array([], runs[0]["x"].dtype)

    def judge(x):
        for axis, begin, end in zip(axes, begins, ends, strict=True):
            x = x.take(range(max(-begin, 0), x.shape[axis] + min(end, 0)), axis)
            amounts = np.zeros((rank, 2), int)
            amounts[axis] = max(begin, 0), max(end, 0)
            x = np.pad(x, amounts, mode, **{"constant_values": value} if mode == "constant" else {})
        return [x]

    lists = {"pads": np.int64(begins + ends), "axes": np.int64(axes)}
    body = node("Pad", "x, pads, value, axes", mode=mode)
    check_exactly(body, runs, judge=judge, value=value, **lists)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_may_be_many_times_as_long_as_the_data(mode):
    runs = [{"x": normal(*shape)} for shape in ((1, 2), (2, 1), (3, 5))]
    check_exactly(
        node("Pad", "x, pads", mode=mode),
        runs,
        judge=lambda x: [np.pad(x, ((17, 0), (23, 40)), mode)],
        pads=np.int64([17, 23, 0, 40]),
    )


def test_an_empty_tensor_can_be_padded_with_an_attribute_value():
    body = node("Pad", pads=[1, 0, 1, 2], value=1.5)
    check_exactly(body, [{"x": normal(0, 3)}, {"x": normal(2, 3)}], opset=10)


@seeds(12)
def test_tile_repeats_each_axis(seed):
    draw = Draw(seed)
    rank = draw.int(1, 4)
    repeats = np.int64([draw.pick(0, 1, 1, 1, 2, 2, 3, 3) for _ in range(rank)])
    runs = random_runs(draw, rank)
    check_exactly(node("Tile", "x, n"), runs, judge=lambda x: [np.tile(x, repeats)], n=repeats)


@seeds(12)
def test_expand_broadcasts_both_ways(seed):
    draw = Draw(seed)
    shape = draw.ints(draw.int(1, 4), 1, 4)
    target = np.int64(draw.stretchable([2, *shape]))
    runs = [{"x": draw.array([draw.pick(n, 1) for n in shape])} for _ in range(3)]
    check_exactly(node("Expand", "x, target"), runs, target=target)


@pytest.mark.parametrize("block", [1, 2, 3])
@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space_trade_places(mode, block):
    runs = [{"x": normal(n, c * block**2, block * h, block)} for n, c, h in [(2, 3, 2), (1, 1, 5)]]
    check_exactly(node("DepthToSpace", blocksize=block, mode=mode), runs)
    check_exactly(node("SpaceToDepth", blocksize=block), runs)


@seeds(12)
def test_trilu_takes_any_diagonal(seed):
    draw = Draw(seed)
    runs = random_runs(draw, draw.int(2, 4), dtype=draw.pick(np.float32, np.int64))
    runs = [run | {"k": np.array(draw.int(-6, 6))} for run in runs]
    check_exactly(node("Trilu", "x, k", upper=draw.flag()), runs)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize(
    ("body", "lists"),
    [
        ("y = Transpose<perm = [0, 2, 3, 1]>(x)", []),
        ("y = Concat<axis = 1>(x, x)", []),
        ("y = Tile(x, a)", [1, 2, 1, 2]),
        ('y = Pad<mode = "reflect">(x, a)', [0, 1, 2, 3, 0, 3, 2, 1]),
        ("y = DepthToSpace<blocksize = 2>(x)", []),
        ("y = Trilu(x)", []),
    ],
)
def test_large_copies_are_split_over_threads(body, lists, threads):
    x = normal(2, 20, 37, 31)
    x[1, 3, 5, :3] = np.nan, np.inf, 1e-42
    check(body, [{"x": x}], threads=threads, close=assert_equal, a=np.int64(lists))


@seeds(16)
def test_center_crop_pad_leaves_the_odd_one_at_the_end(seed):
    draw = Draw(seed)
    rank, dtype = draw.int(1, 4), draw.pick(np.float32, np.int64, bool)
    axes = draw.pick(None, draw.axes(rank))
    runs = [
        {
            "x": draw.array(draw.ints(rank, low, 6), dtype),
            "shape": np.int64(draw.ints(len(axes or range(rank)), low, 6)),
        }
        for low in (1, 0, 2)
    ]

    def judge(x, shape):
        for axis, size in zip(axes or range(rank), shape, strict=True):
            x = np.moveaxis(x, axis, 0)
            missing, start = max(size - len(x), 0), max(len(x) - size, 0) // 2
            pads = [(missing // 2, missing - missing // 2), *[(0, 0)] * (rank - 1)]
            x = np.moveaxis(np.pad(x[start : start + size], pads), 0, axis)
        return [x]

    check(node("CenterCropPad", "x, shape", axes=axes), runs, judge=judge, close=assert_equal)
