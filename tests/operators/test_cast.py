import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxrun
from differential import (
    Draw,
    assert_equal,
    model_for,
    node,
)
from operators.test_elementwise import check_fed_and_folded
from support import build, load

FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
FLOATS += ["float6_e2m3fn", "float6_e3m2fn"]
NARROW_INTEGERS = ["int4", "uint4", "int2", "uint2"]
NARROW = [*FLOATS, "float8_e8m0fnu", *NARROW_INTEGERS]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def code(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every(dtype):
    info = ml_dtypes.iinfo if dtype in NARROW_INTEGERS else ml_dtypes.finfo
    return np.arange(1 << info(dtype).bits).astype(np.uint8).view(dtype)


def run(body, x, opset=25, **weights):
    """Checks that a constant, which is folded, gives what a feed does."""
    fed = load(model_for(body, [{"x": x}], opset=opset, **weights)).run({"x": x})["y"]
    folded = load(build(f"g () => (y) {{ {body} }}", opset, x=x, **weights)).run({})["y"]
    contents = np.ndarray.tolist if fed.dtype == object else np.ndarray.tobytes
    assert (folded.dtype, contents(folded)) == (fed.dtype, contents(fed))
    return fed


def cast(x, dtype, opset=25, **attributes):
    return run(node("Cast", to=code(dtype), **attributes), x, opset)


def assert_same_numbers(actual, expected):
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    assert_equal(actual, expected)
    assert_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


@pytest.mark.parametrize("dtype", NARROW)
def test_every_narrow_value_widens_exactly(dtype):
    x = every(dtype)
    for wide in ("float32", "float64", "bfloat16"):
        assert_same_numbers(cast(x, wide), x.astype(np.float32).astype(wide))
    assert_equal(cast(x, bool), x.astype(np.float32) != 0)
    assert_same_numbers(cast(cast(x, object), dtype, saturate=0, round_mode="nearest"), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_half_and_its_neighbours_narrow_to_the_nearest(dtype):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    x = halves[~np.isnan(halves)].astype(np.float32)
    x = np.concatenate([x, np.nextafter(x, -np.inf), np.nextafter(x, np.inf)])
    largest = float(ml_dtypes.finfo(dtype).max)
    assert_same_numbers(cast(x, dtype), x.clip(-largest, largest).astype(dtype))
    assert_same_numbers(cast(x, dtype, saturate=0), x.astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS[:4])
def test_some_types_saturate_an_infinity_only_from_opset_24(dtype):
    x = np.float32([np.inf, -np.inf, np.nan, 1e30])
    largest = float(ml_dtypes.finfo(dtype).max)
    for opset in (19, 23, 24):
        end = np.nan if opset < 24 and dtype.endswith("uz") else largest
        assert_same_numbers(cast(x, dtype, opset), np.array([end, -end, np.nan, largest], dtype))


@pytest.mark.parametrize(
    ("mode", "exponents"), [("up", [0, 1, 1, 1]), ("down", [0, 0, 0, 0]), ("nearest", [0, 0, 1, 1])]
)
def test_a_bare_exponent_rounds_as_asked(mode, exponents):
    scales = 2.0 ** np.arange(-126, 127)[:, None]
    x = np.float32(scales * [1, 1.25, 1.5, 1.75])
    y = cast(x, "float8_e8m0fnu", round_mode=mode)
    assert_equal(y.astype(np.float64), scales * 2.0 ** np.array(exponents))
    ends = np.float32([0, np.inf, np.nan])
    assert list(cast(ends, y.dtype, round_mode=mode).view(np.uint8)) == [0, 254, 255]
    assert list(cast(ends, y.dtype, round_mode=mode, saturate=0).view(np.uint8)) == [255] * 3


@pytest.mark.parametrize("source", INTEGERS + NARROW_INTEGERS)
def test_casts_between_integers_keep_the_low_bits(source):
    x = every(source) if source in NARROW else Draw(0).array([300], source)
    for target in INTEGERS + NARROW_INTEGERS:
        info = ml_dtypes.iinfo(target)
        wanted = [(int(number) - info.min) % (1 << info.bits) + info.min for number in x]
        assert [int(number) for number in cast(x, target)] == wanted
        assert [int(number) for number in cast(x[:4], target)] == wanted[:4]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_is_exact_and_wraps(dtype):
    draw = Draw(1)
    for count in (5, 300):
        x, z = draw.array([count], dtype), draw.array([count], dtype) | 2
        wanted = {"Add": x + z, "Sub": x - z, "Mul": x * z, "Max": np.maximum(x, z), "Mod": x % z}
        wanted |= {"Div": (x - np.fmod(x, z)) // z, "Less": x < z}
        for op, y in wanted.items():
            assert_equal(run(f"y = {op}(x, z)", x, z=z), y)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_values_move_unchanged(dtype):
    body = """t = Transpose(x) c = Concat<axis = 0>(t, t) g = Gather<axis = 1>(c, picks)
        p = Pad(g, pads) y = Slice(p, start, end)"""
    x = np.resize(every(dtype), (37, 9))
    y = run(body, x, picks=[36, 0, 5], pads=[0, 1, 0, 0], start=[1], end=[17])
    wanted = np.pad(np.tile(x.view(np.uint8).T, (2, 1))[1:17, [36, 0, 5]], [(0, 0), (1, 0)])
    assert y.dtype == x.dtype
    assert_equal(y.view(np.uint8), wanted)


@pytest.mark.parametrize(
    "types",
    [
        ("uint8", "float8_e5m2", "int8"),
        ("uint16", "float16", "bfloat16"),
        ("uint32", "float32", "int32"),
        ("uint64", "float64", "complex64"),
    ],
)
def test_a_bit_cast_keeps_every_bit(types):
    bits = Draw(2).array([64, 65], types[0])
    for source in types:
        for target in types:
            body = "t = Transpose(x)" + node("BitCast", "t", to=code(target))
            y = run(body, bits.view(source), 26)
            assert y.dtype == target
            assert_equal(y.view(bits.dtype), bits.T)


def test_a_bit_cast_needs_types_of_one_width():
    assert_equal(run(node("BitCast", to=code("int4")), every("uint4"), 26), every("int4"))
    with pytest.raises(onnxrun.Error, match="cannot read the bits of uint4 as uint8"):
        run(node("BitCast", to=code("uint8")), every("uint4"), 26)


@pytest.mark.parametrize("source", [bool, np.float16, np.float32, np.float64, *INTEGERS])
def test_cast_converts_between_all_types(source):
    for target in [bool, np.float16, np.float32, np.float64, *INTEGERS]:
        x = Draw(0).array([3, 5], source)
        if x.dtype.kind == "f":
            x = 20 * (abs(x) if np.dtype(target).kind == "u" else x)
        with np.errstate(over="ignore"):
            y = x.astype(target)
        code = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
        check_fed_and_folded(node("Cast", to=code), {"x": x}, lambda x, y=y: [y])
        check_fed_and_folded(node("CastLike", "x, k"), {"x": x, "k": y}, lambda x, k: [k])
