import numpy as np
import pytest

from operators.test_movement import check_exactly
from support import normal


@pytest.mark.parametrize(
    ("body", "lists"),
    [
        ("y = Reshape(x, a)", [0, -1]),
        ("y = Reshape(x, a)", [-1, 2, 3]),
        ("y = Reshape(x, a)", [0, 0, 2, 2, 3, -1]),
        ("y = Flatten<axis = 0>(x)", []),
        ("y = Flatten<axis = -1>(x)", []),
        ("y = Squeeze(x)", []),
        ("y = Squeeze(x, a)", [-3]),
        ("y = Unsqueeze(x, a)", [-1, 1]),
        ("y = Identity(x)", []),
    ],
)
def test_reshaping_keeps_the_order_of_elements(body, lists):
    check_exactly(body, [{"x": normal(n, 1, 4, 6 * n)} for n in (2, 1, 3)], a=np.int64(lists))
