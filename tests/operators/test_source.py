import numpy as np
import pytest

from differential import check, node
from operators.test_movement import check_exactly


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        (np.int64, [(0, 5, 1), (2**60, 2**60 + 900, 3), (5, 0, 1), (9, -9, -4)]),
        (np.int32, [(3, 10, 3), (0, 0, 1)]),
        (np.float32, [(0, 1, 0.25), (2, -1, -0.5), (1, 0, 1)]),
    ],
)
def test_range_counts_either_way(dtype, bounds):
    runs = [{k: np.array(v, dtype) for k, v in zip("abc", run, strict=True)} for run in bounds]
    check_exactly(
        node("Range", "a, b, c"), runs, judge=lambda a, b, c: [np.arange(a, b, c, dtype=dtype)]
    )


@pytest.mark.parametrize("value", ["", "<value = int64[1] {9007199254740993}>"])
def test_constant_of_shape_fills_any_shape(value):
    runs = [{"shape": np.int64(shape)} for shape in ([2, 3], [0, 4], [], [300, 2])]
    check_exactly(f"y = ConstantOfShape{value}(shape)", runs)


@pytest.mark.parametrize("k", [-9, -2, 0, 1, 4, 200])
@pytest.mark.parametrize(("code", "dtype"), [(None, np.float32), (7, np.int64), (9, bool)])
def test_eye_like_takes_any_diagonal(k, code, dtype):
    runs = [{"x": np.ones(shape, np.float32)} for shape in ([3, 5], [0, 2], [6, 1], [150, 300])]
    check(node("EyeLike", k=k, dtype=code), runs, judge=lambda x: [np.eye(*x.shape, k, dtype)])
