"""Results in the caller's memory, weights from the caller, and profiles."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import onnxrun
from onnxrun._profile import profile_from
from support import assert_same, build, load, normal

X = normal(300, 400)
PAIR = "g (float[n, m] x) => (y, z) { [minus] y = Neg(x) inner = Abs(x) z = Exp(inner) }"


def test_a_kernel_writes_straight_into_the_callers_array():
    session, y = load(build("g (float[n, m] x) => (y) { y = Neg(x) }"), memory_limit=10**6), 0 * X
    profiles = []
    assert session._session.run({"x": X}, None, None, None, {"y": y}, profiles)["y"] is y
    assert_same(y, -X)
    assert profile_from(profiles[0]).allocated_bytes < X.nbytes


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("given", ["a", "b", "ab"])
@pytest.mark.parametrize(
    "body",
    [
        "a = Neg(x) b = Identity(a)",
        "a = Neg(x) b = Flatten<axis = 0>(a)",
        "b = Neg(x) s = NonZero(x) t = Shape<start = 1>(s) a = Reshape(b, t)",
        "a = Identity(x) b = Identity(w)",
        "a = Shape(x) b = NonZero(x)",
        "a = Neg(x) b = Relu(a)",
        "a = Cast<to = 16>(x) b = Less(x, w)",
        """a = If(yes) <then_branch = p () => (u) { u = Neg(x) },
                        else_branch = q () => (v) { v = Abs(x) }> b = Identity(a)""",
    ],
)
def test_each_kind_of_output_ends_in_its_own_buffer_and_no_other(body, given, optimize):
    model = build(f"g (float[n, 3] x, bool yes) => (a, b) {{ {body} }}", w=normal(3))
    session, feeds = load(model, optimize=optimize), {"x": normal(2, 3), "yes": np.array(True)}
    expected = session.run(feeds)
    out = {name: np.zeros_like(expected[name]) for name in given}
    results = session.run(feeds, out=out)
    assert all(results[name] is array for name, array in out.items())
    assert not np.shares_memory(results["a"], results["b"])
    assert_same([*results.values()], [*expected.values()])

    for array in out.values():
        array[...] = 0
    session.run(feeds)
    assert not any(array.any() for array in out.values())


def test_a_buffer_serves_an_inner_tensor_or_a_node():
    out = {"inner": 0 * X, "minus": 0 * X}
    load(build(PAIR)).run({"x": X}, ["inner", "minus", "z"], out=out)
    assert_same([*out.values()], [abs(X), -X])


def test_a_buffer_may_be_a_memory_map(tmp_path):
    y = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", X.dtype, X.shape)
    load(build(PAIR)).run({"x": X}, out={"y": y})
    y.flush()
    assert_same(np.load(tmp_path / "y.npy"), -X)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (
            np.ones((400, 300), "f"),
            r"is float32\[400, 300\], but the result is float32\[300, 400\]",
        ),
        (np.ones(5, "f"), r"is float32\[5\], but the result"),
        (np.ones(X.shape, "d"), "is float64"),
        (np.ones(X.shape, "i"), "is int32"),
        (np.ones(X.shape, ml_dtypes.bfloat16), "is bfloat16"),
        (np.ones(X.shape, "f", order="F"), "is not contiguous"),
        (np.ones(X.shape, ">f4"), "is not in the machine's byte order"),
        (np.ones(X.nbytes + 1, "B")[1:].view("f").reshape(X.shape), "is not aligned"),
        (read_only(np.ones(X.shape, "f")), "is read-only"),
        (np.full(X.shape, "a"), "must be an array of numbers"),
        (np.ones(X.shape, "M8[s]"), "must be an array of numbers"),
        ([1.0], "must be an array on the CPU, not a list"),
    ],
)
def test_a_buffer_that_does_not_fit_is_refused_before_anything_is_written(buffer, message):
    session, before, z = load(build(PAIR)), np.array(buffer), 0 * X
    with pytest.raises(onnxrun.Error, match=f"^the buffer for 'y' {message}") as failure:
        session.run({"x": X}, out={"z": z, "y": buffer})
    assert (failure.value.kind, failure.value.tensors) == ("argument", ("y",))
    assert (np.array_equal(buffer, before), z.any()) == (True, False)
    assert_same(session.run({"x": X})["y"], -X)


class OldTensor:
    """Speaks DLPack as libraries did before it had a flag for read-only memory."""

    def __init__(self, array):
        self.__dlpack__ = lambda stream=None: array.__dlpack__()
        self.__dlpack_device__ = array.__dlpack_device__


def test_a_tensor_of_the_older_dlpack_is_a_buffer_unless_it_is_read_only():
    session, y = load(build(PAIR)), 0 * X
    session.run({"x": X}, out={"y": OldTensor(y)})
    assert_same(y, -X)
    with pytest.raises(onnxrun.Error, match="the buffer for 'y'"):
        session.run({"x": X}, out={"y": OldTensor(read_only(0 * X))})


def test_a_size_that_depends_on_data_is_checked_too():
    session = load(build("g (float[n] x) => (y) { y = NonZero(x) }"))
    with pytest.raises(onnxrun.Error, match=r"is int64\[1, 3\], but the result is int64\[1, 2\]"):
        session.run({"x": [1, 0, 1]}, out={"y": np.zeros((1, 3), np.int64)})


def test_buffers_must_lie_apart_from_the_feeds_and_from_each_other():
    session, memory = load(build(PAIR)), normal(6, 4)
    with pytest.raises(onnxrun.Error, match="'y' overlaps the feed 'x'"):
        session.run({"x": memory[:2]}, out={"y": memory[1:3]})
    with pytest.raises(onnxrun.Error, match="'y' overlaps that for 'z'"):
        session.run({"x": memory[:2]}, out={"y": memory[2:4], "z": memory[3:5]})
    with pytest.raises(onnxrun.Error, match="'y' overlaps the feed 'x'"):
        session.run({"x": memory[:4].T}, out={"y": memory[:4]})
    session.run({"x": memory[:2]}, out={"y": memory[2:4], "z": memory[4:]})
    assert_same(memory[2:4], -normal(6, 4)[:2])


def test_a_buffer_must_not_overlap_an_item_of_a_sequence():
    session = load(build("g (seq(float[2]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }"))
    memory = normal(4)
    with pytest.raises(onnxrun.Error, match="overlaps the feed 's'"):
        session.run({"s": [normal(2), memory[2:]]}, out={"y": memory})


@pytest.mark.parametrize("outputs", [None, ["z"]])
def test_a_buffer_must_be_for_a_result(outputs):
    with pytest.raises(onnxrun.Error, match="'inner' is for no result of this run"):
        load(build(PAIR)).run({"x": X}, outputs, out={"inner": 0 * X})


def test_a_profile_has_each_node_within_its_run():
    profile = load(build(PAIR)).profile({"x": X})
    assert [(node.name, node.op) for node in profile.nodes] == [
        ("minus", "Neg"),
        ("inner", "Abs"),
        ("z", "Exp"),
    ]
    ends = [time for n in profile.nodes for time in (n.start_seconds, n.start_seconds + n.seconds)]
    assert [0, *ends, profile.seconds] == sorted([0, *ends, profile.seconds])
    assert profile.allocated_bytes >= 2 * X.nbytes
    assert profile.arena_bytes >= profile.peak_live_bytes >= X.nbytes


SCALED = build("g (float[2] x) => (y) { p = Mul(x, w) y = Neg(p) }", w=np.float32([1, 1]))


def test_given_weights_are_copied_and_survive_fetching_and_pickling():
    w = np.float32([2, 3])
    session = load(SCALED, weights={"w": w})
    w[:] = 0
    for each in (session, pickle.loads(pickle.dumps(session))):
        assert each.run({"x": [1, 1]})["y"].tolist() == [-2, -3]
        assert each.run({"x": [1, 1]}, ["p"])["p"].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"v": normal(2)}, "the model has no weight 'v'"),
        ({"x": normal(2)}, "the model has no weight 'x'"),
        ({"w": normal(3)}, r"weight 'w' is float32\[2\], but was given as float32\[3\]"),
        ({"w": None}, "weight 'w' was given no data"),
    ],
)
def test_given_weights_must_fit(weights, message):
    with pytest.raises(onnxrun.Error, match=message):
        load(SCALED, weights=weights)
