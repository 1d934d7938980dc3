"""Work that depends on sizes alone runs once for each set of sizes."""

import numpy as np
import pytest

from differential import check, model_for, profile
from support import assert_close, load, normal

WEIGHTS = {"zero": np.int64(0), "one": np.int64(1), "last": np.int64([1])}
POSITIONS = """sizes = Shape(x) n = Gather(sizes, one) r = Range(zero, n, one)
    f = Cast<to = 1>(r) c = Unsqueeze(f, last) d = Sub(c, f) m = Sin(d)
"""


def squares(*lengths):
    return [{"x": normal(n, n, seed=i)} for i, n in enumerate(lengths)]


@pytest.fixture
def repeated(tmp_path):
    """The operators that compute in a later run at the same sizes."""

    def run(body, runs, outputs="y", *options):
        np.savez(tmp_path / "feeds.npz", **runs[0])
        model = model_for(body, runs, outputs, **WEIGHTS)
        nodes = profile(model, tmp_path, "--input", tmp_path / "feeds.npz", *options)
        return [step["op"] for step in nodes]

    return run


def test_a_mask_is_made_once_for_each_size(repeated):
    body, runs = POSITIONS + "a = Add(m, x) y = Mul(a, m)", squares(40, 40, 300, 300, 0, 40, 40)
    check(body, runs, **WEIGHTS)
    assert repeated(body, runs) == ["Add", "Mul"]


def test_nothing_is_kept_under_a_memory_limit(repeated):
    body, runs = POSITIONS + "y = Add(m, x)", squares(40, 30)
    assert "Sin" in repeated(body, runs, "y", "--memory-limit", 10**6)


def test_values_that_change_at_one_size_are_followed():
    """The sizes of the mask stay, but the size from which it is made does not."""
    body = """sizes = Shape(x) f = Cast<to = 1>(sizes) c = Unsqueeze(f, last) d = Sub(c, f)
              m = Sin(d) s = ReduceMax(x) y = Add(m, s)"""
    check(body, [{"x": normal(3, n)} for n in (4, 4, 5, 5, 4)], **WEIGHTS)


def test_only_a_part_is_made_anew():
    body = (
        POSITIONS
        + """k = Shape<end = 1>(z) o = ConstantOfShape<value = float[1] {2}>(k)
        t = ReduceSum(o) e = Mul(m, t) y = Add(e, x)"""
    )
    runs = [
        {"x": normal(n, n), "z": normal(k)} for n, k in ((9, 2), (9, 3), (9, 3), (8, 3), (9, 2))
    ]
    check(body, runs, **WEIGHTS)


def test_an_output_is_the_callers_to_change():
    runs = squares(40, 30)
    session = load(model_for(POSITIONS + "y = Add(m, x)", runs, "y, m", **WEIGHTS))
    expected = {name: array.copy() for name, array in session.run(runs[0]).items()}
    for _ in range(2):
        for name, array in session.run(runs[0]).items():
            assert_close(array, expected[name])
            array[:] = 0


def test_random_numbers_are_drawn_in_each_run():
    runs = squares(40, 30)
    body = POSITIONS + "u = RandomUniformLike(m) v = Neg(u) y = Add(v, x)"
    session = load(model_for(body, runs, **WEIGHTS))
    assert not np.array_equal(session.run(runs[0])["y"], session.run(runs[0])["y"])


def test_what_would_take_much_more_memory_is_not_kept(repeated):
    layers = "".join(f"m{i} = Cos(m{i - 1}) x{i} = Add(x{i - 1}, m{i})\n" for i in range(1, 17))
    body = POSITIONS + "m0 = Neg(m) x0 = Neg(x)" + layers + "y = Neg(x16)"
    runs = squares(1024, 20, 1024, 1024, 20, 20)
    assert "Cos" in repeated(body, runs)
    assert "Cos" not in repeated(body, runs[1:])
    check(body, runs, **WEIGHTS)
