import numpy as np
import pytest

import onnxrun
from differential import Draw, assert_equal, check, model_for, seeds
from support import assert_gives, build, load, normal

LISTS = {"zero": np.int64([0]), "one": np.int64([1]), "rest": np.int64([-1])}


def branch(then, otherwise, condition="flag", results="y"):
    """Each branch is its outputs and its nodes, as in `(p) { p = Neg(x) }`."""
    return (
        f"{results} = If<then_branch = a () => {then}, else_branch = b () => {otherwise}>"
        f"({condition})\n"
    )


def loop(body, inputs="trips, yes, x", results="y", carried="v", outputs="next", level=""):
    """A loop that passes its condition on, unless `body` sets `again`."""
    if f"again{level} =" not in body:
        body += f" again{level} = Identity(go{level})"
    signature = f"(int64 i{level}, bool go{level}, {carried}) => (again{level}, {outputs})"
    return f"{results} = Loop<body = g {signature} {{ {body} }}>({inputs})\n"


def flagged(*arrays):
    return [{"x": x, "flag": np.array(flag)} for x in arrays for flag in (True, False)]


def counted(*trips_and_arrays):
    return [{"x": x, "trips": np.array(n), "yes": np.array(True)} for n, x in trips_and_arrays]


def test_if_takes_either_branch_with_captures_of_any_size():
    body = "n = Neg(x) " + branch("(p) { p = Add(x, n) }", "(q) { q = Mul(n, w) }", results="r")
    check(body + "y = Sub(r, n)", flagged(normal(2, 3), normal(5, 3), normal(0, 3)), w=normal(3))


def test_branches_may_differ_in_rank():
    body = branch("(p) { p = Unsqueeze(x, zero) }", "(q) { q = Reshape(x, rest) }", results="r")
    body += "t = Transpose(r) y = Softmax(t) s = Shape(r)"
    check(body, flagged(normal(2, 3), normal(4, 1)), "y, s", **LISTS)


def test_branches_may_give_sizes():
    body = branch("(p) { p = Shape(x) }", "(q) { q = Identity(rest) }", results="target")
    check(body + "n = Neg(x) y = Reshape(n, target)", flagged(normal(2, 3), normal(4, 1)), **LISTS)


def test_a_condition_may_come_from_sizes_or_from_data():
    choose = branch("(p) { p = Neg(x) }", "(q) { q = Concat<axis = 0>(x, x) }")
    runs = [{"x": np.float32(x)} for x in ([1], [-1], [2, 3], [-2, 1])]
    check("n = Shape(x) flag = Equal(n, one) " + choose, runs, **LISTS)
    check("s = ReduceSum(x) flag = Less(s, k) " + choose, runs, k=np.float32(0))


def test_nested_branches_capture_from_every_level():
    inner = branch("(r) { r = Add(m, x) }", "(s) { s = Sub(m, w) }", "second", "p")
    body = branch(f"(p) {{ m = Exp(x) {inner} }}", "(q) { q = Identity(x) }")
    runs = [run | {"second": np.array(b)} for run in flagged(normal(2, 3)) for b in (True, False)]
    check(body, runs, w=normal(3))


def test_results_that_repeat_a_capture_or_a_constant_own_their_memory():
    then = "(p, q) { p = Identity(x) q = Identity(x) }"
    body = branch(then, "(r, s) { r = Identity(w) s = Identity(w) }", results="y, z")
    runs = flagged(normal(3))
    session = load(model_for(body, runs, "y, z", w=normal(3, seed=1)))
    for feeds, expected in zip(runs * 2, [normal(3), normal(3, seed=1)] * 2, strict=True):
        for array in session.run(feeds).values():
            assert_equal(array, expected)
            array.fill(9)


def test_a_channels_last_tensor_crosses_into_a_branch_and_back():
    body = "c = Conv(x, w) " + branch(
        "(p) { d = Conv(c, w) p = Relu(d) }", "(q) { q = Abs(c) }", results="r"
    )
    runs = flagged(normal(1, 4, 5, 6), normal(2, 4, 3, 3))
    check(body + "e = Conv(r, w) y = Add(e, c)", runs, w=normal(4, 4, 1, 1))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("faulty", "op"),
    [
        ("p = Reshape(x, seven)", "Reshape"),
        ("p = MatMul(w, w)", "MatMul"),
        ("p = Gather(w, seven)", "Gather"),
        ("d = Div(seven, zero) p = Cast<to = 1>(d)", "Div"),
    ],
)
def test_a_fault_counts_only_when_its_branch_is_taken(faulty, op, optimize):
    body = branch(f"(p) {{ {faulty} }}", "(q) { q = Neg(x) }", results="r") + "y = Neg(r)"
    taken, untaken = runs = flagged(normal(2, 3))
    model = model_for(body, runs, w=normal(2, 3), seven=np.int64([7]), **LISTS)
    session = load(model, optimize=optimize)
    for _ in range(2):
        assert_equal(session.run(untaken)["y"], untaken["x"])
        with pytest.raises(onnxrun.Error, match=op):
            session.run(taken)


def test_a_loop_runs_any_number_of_trips():
    body = "n = Neg(x) " + loop("f = Cast<to = 1>(i) m = Mul(n, f) next = Add(v, m)")
    check(
        body, counted((3, normal(2, 3)), (0, normal(4, 3)), (1, normal(2, 3)), (-2, normal(1, 3)))
    )


def test_a_false_condition_means_no_trip():
    runs = [{"x": normal(3), "trips": np.array(2), "yes": np.array(b)} for b in (True, False)]
    check(loop("next = Exp(v)"), runs)


@pytest.mark.parametrize("trips", ["trips", '""'])
def test_a_loop_stops_when_its_body_says_so(trips):
    body = (
        "next = Add(v, v) top = ReduceMax<keepdims = 0>(next) again = Less(top, limit) s = Neg(v)"
    )
    body = loop(body, f"{trips}, yes, x", "y, all", outputs="next, s")
    runs = counted((50, np.float32([1, 2])), (2, np.float32([1])), (50, np.float32([99])))
    check(body, runs, "y, all", limit=np.float32(40))


def test_a_counted_loop_without_a_condition_ignores_that_of_its_body():
    body = loop("next = Add(v, v) again = Not(go)", "trips, , x")
    check(body, counted((3, normal(2))), judge=lambda x, **_: [8 * x])


def test_a_carried_tensor_may_grow():
    body = loop("t = Tanh(v) next = Concat<axis = 0>(t, x)", results="r")
    body += "s = Shape(r) e = Exp(r) y = Reshape(e, s)"
    check(body, counted((4, normal(1, 3)), (0, normal(2, 3)), (30, normal(9, 3))), "y, s")


def test_a_carried_tensor_may_change_its_rank():
    body = loop("next = Unsqueeze(v, zero)", results="r") + "y = Transpose(r)"
    runs = counted((2, normal(2, 3)), (0, normal(2, 3)), (1, normal(2, 3)))
    check(body, runs, judge=lambda x, trips, yes: [x[(None,) * int(trips)].T], **LISTS)


def test_carried_tensors_may_swap_places():
    swap = "p = Identity(u) q = Identity(v)"
    body = "n = Concat<axis = 0>(x, x) " + loop(swap, "trips, yes, x, n", "y, z", "v, u", "p, q")
    check(body, counted(*((n, normal(2)) for n in range(4))), "y, z")


def test_carried_integers_may_decide_sizes():
    body = "next = Add(v, one) part = Slice(x, zero, next) s = ReduceSum(part)"
    body = loop(body, "trips, yes, zero", "n, y", outputs="next, s") + "z = Slice(x, zero, n)"
    check(body, counted((3, normal(5)), (4, normal(2))), "y, z", **LISTS)


def test_scan_outputs_are_stacked():
    body = "row = Gather(x, i) next = Add(v, row) step = Identity(i)"
    body = loop(body, "trips, yes, w", "y, rows, steps", outputs="next, row, step")
    check(body, counted((4, normal(4, 3)), (1, normal(2, 3))), "y, rows, steps", w=normal(3))


def test_scan_outputs_of_no_trip_keep_their_type_and_fixed_sizes():
    body = loop("next = Neg(v) s = Cast<to = 7>(v)", results="y, all", outputs="next, s")
    empty = np.zeros((0, 2, 3), np.int64)
    check(body, counted((0, normal(2, 3))), "y, all", judge=lambda x, **_: [x, empty])


def test_scan_outputs_that_change_size_are_an_error():
    body = loop("next = Concat<axis = 0>(v, v) s = Neg(v)", results="y, all", outputs="next, s")
    runs = counted((2, normal(3)))
    with pytest.raises(onnxrun.Error, match="cannot stack"):
        load(model_for(body, runs, "y, all")).run(runs[0])


def test_loops_nest_and_hold_branches():
    choose = branch("(p) { p = Add(u, v) }", "(q) { q = Sub(u, x) }", "flag", "inner")
    inner = loop("flag = Less(i2, k) " + choose, "i, go, v", "next", "u", "inner", level=2)
    check(loop(inner), counted((4, normal(2, 3)), (1, normal(1, 3))), k=np.int64(2))


def test_a_loop_body_is_fused_like_any_graph():
    body = loop("c = Conv<pads = [1, 1]>(v, w) a = Add(c, v) next = Tanh(a)")
    check(body, counted((3, normal(1, 4, 9)), (2, normal(2, 4, 5))), w=normal(4, 4, 3) / 4)


def test_the_size_of_non_zero_follows_the_data_while_shapes_stay():
    body = """e = Exp(x) mask = Greater(x, limit) at = NonZero(mask) flat = Squeeze(at, zero)
              picked = Gather(e, flat) n = Shape(picked) ones = ConstantOfShape(n)
              a = Add(picked, ones) y = Concat<axis = 0>(a, e)"""
    runs = [{"x": normal(300), "limit": np.array(k, np.float32)} for k in (1, 9, -9, 0)]
    check(body, runs, "y, n", **LISTS)


def test_computed_values_may_decide_sizes():
    body = """e = Exp(x) top = ArgMax(x) head = Slice(e, zero, top) tail = Slice(e, top, rest)
              y = Concat<axis = 0>(tail, head, e) z = Tile(tail, top)"""
    check(body, [{"x": normal(9, seed=seed)} for seed in range(5)], "y, z", **LISTS)


@seeds(15)
def test_tensors_survive_any_number_of_cuts(seed):
    draw = Draw(seed)
    body, values = "", ["x"]
    for n in range(8):
        a, b = draw.pick(*values), draw.pick(*values)
        then, otherwise = f"(p{n}) {{ p{n} = Neg({a}) }}", f"(q{n}) {{ q{n} = Tile({b}, two) }}"
        grow = f"next{n} = Concat<axis = 0>({b}, u{n})"
        body += draw.pick(
            f"v{n} = Sin({a}) ",
            f"v{n} = Reshape({a}, rest) ",
            f"v{n} = Concat<axis = 0>({a}, {b}) ",
            f"m{n} = Greater({a}, limit) at{n} = NonZero(m{n}) f{n} = Squeeze(at{n}, zero) "
            f"v{n} = Gather({a}, f{n}) ",
            branch(then, otherwise, results=f"v{n}"),
            loop(grow, f"trips, flag, {a}", f"v{n}", f"u{n}", f"next{n}", level=n),
        )
        values.append(f"v{n}")
    runs = flagged(*(draw.array([n]) for n in (5, 40)))
    runs = [run | {"trips": np.array(draw.int(0, 2))} for run in runs * 2]
    outputs = ", ".join(dict.fromkeys(["v7", "v6", draw.pick(*values[1:])]))
    check(body, runs, outputs, two=np.int64([2]), limit=np.float32(-0.3), **LISTS)


@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_a_slice_by_the_index_is_clamped_like_any_other(step, dtype):
    model = build(
        f"""g ({dtype}[3, n] x, int64 trips) => (y) {{
        start = Slice(x, zero, zero, one)
        y = Loop<body = b (int64 i, bool more, {dtype}[3, ?] sofar) => (more, longer) {{
            place = Unsqueeze(i, zero) first = Sub(place, width) last = Add(first, reach)
            part = Slice(x, first, last, one, step) longer = Concat<axis = 1>(sofar, part)
        }}>(trips, "", start) }}""",
        **{k: np.int64([v]) for k, v in {"zero": 0, "one": 1, "width": 4, "step": step}.items()},
        reach=np.int64([3 * np.sign(step)]),
    )
    numpy_type = np.float32 if dtype == "float" else np.int64
    cases = []
    for size in (7, 1, 0):
        x = np.arange(3 * size, dtype=numpy_type).reshape(3, size)
        # ONNX clamps a backward start to the first element, where Python leaves the slice empty.
        starts = [max(i, -size) if step < 0 else i for i in range(-4, 9)]
        ends = [i + 3 * np.sign(step) for i in range(-4, 9)]
        parts = [x[:, a:b:step] for a, b in zip(starts, ends, strict=True)]
        cases.append(({"x": x, "trips": np.array(13)}, np.concatenate(parts, 1)))
    assert_gives(model, *cases)


def test_a_loop_slices_strings_by_its_index():
    model = build(
        """g (string[n] x, int64 trips) => (y) {
        y = Loop<body = b (int64 i, bool more) => (more, part) {
            first = Unsqueeze(i, zero) last = Add(first, one) part = Slice(x, first, last)
        }>(trips, "") }""",
        zero=np.int64([0]),
        one=np.int64([1]),
    )
    y = load(model).run({"x": ["a", "", "c"], "trips": 3})["y"]
    assert y.tolist() == [["a"], [""], ["c"]]


def test_a_fault_in_a_slice_by_the_index_is_the_users_own():
    model = build(
        """g (float[n] x, int64[1] step, int64 trips) => (y) {
        y = Loop<body = b (int64 i, bool more) => (more, part) {
            first = Unsqueeze(i, zero) [cut] part = Slice(x, first, first, zero, step)
        }>(trips, "") }""",
        zero=np.int64([0]),
    )
    with pytest.raises(onnxrun.Error, match=r"^Slice 'cut' has a step of 0") as caught:
        load(model).run({"x": normal(3), "step": [0], "trips": 2})
    assert caught.value.kind == "shape"
