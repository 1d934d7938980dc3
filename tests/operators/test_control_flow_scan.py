import numpy as np
import pytest

import onnxrun
from differential import Draw, check, seeds
from support import assert_gives, build, load, normal

SUMS = "body = b (sum, item) => (next, copy) { next = Add(sum, item) copy = Identity(next) }"


@seeds(12)
def test_any_axes_and_directions(seed):
    draw = Draw(seed)
    axes, placed = draw.ints(2, -3, 2), draw.ints(2, -3, 2)
    backwards, prepended = draw.ints(2, 0, 1), draw.ints(2, 0, 1)
    body = f"""k = Neg(start) last, y, z = Scan<num_scan_inputs = 2, scan_input_axes = {axes},
        scan_input_directions = {backwards}, scan_output_axes = {placed},
        scan_output_directions = {prepended}, body = b (state, p, q) => (next, u, v) {{
            m = Mul(state, p) next = Add(m, q) u = Sub(next, k) v = Transpose(p) }}>(start, a, c)"""

    def judge(start, a, c):
        a, c = (np.moveaxis(x, axes[i], 0)[:: 1 - 2 * backwards[i]] for i, x in enumerate((a, c)))
        state, columns = start, ([], [])
        for p, q in zip(a, c, strict=True):
            state = state * p + q
            columns[0].append(state + start)
            columns[1].append(p.T)
        return state, *(np.stack(columns[i][:: 1 - 2 * prepended[i]], placed[i]) for i in (0, 1))

    runs = []
    for trips, rows in ((3, 2), (1, 4)):
        a, c = (np.moveaxis(draw.array([trips, rows, 3]), 0, axis).copy() for axis in axes)
        runs.append({"start": draw.array([rows, 3]), "a": a, "c": c})
    check(body, runs, "last, y, z", judge=judge)


def test_an_empty_scan_keeps_its_state_and_the_sizes_of_its_items():
    model = build("""g (float[n] start, float[t,n] x) => (last, y) {
        last, y = Scan<num_scan_inputs = 1, body = b (sum, item) => (sum, twice) {
            twice = Add(item, item) }>(start, x) }""")
    runs = [{"start": normal(n), "x": normal(t, n)} for t, n in ((2, 3), (0, 3), (0, 5))]
    assert_gives(model, *((feeds, feeds["start"], 2 * feeds["x"]) for feeds in runs))


def test_opset_8_scans_each_sample_as_far_as_its_length():
    model = build(
        f"""g (int64[b] lengths, float[b,n] start, float[b,t,n] x) => (last, y) {{
            last, y = Scan<num_scan_inputs = 1, directions = [1], {SUMS}>(lengths, start, x) }}""",
        8,
    )
    x = np.arange(18, dtype=np.float32).reshape(3, 3, 2)
    feeds = {"lengths": [0, 3, 2], "start": np.zeros((3, 2), np.float32), "x": x}
    y = np.zeros_like(x)
    y[1], y[2, :2] = x[1, ::-1].cumsum(0), x[2, 1::-1].cumsum(0)
    assert_gives(model, (feeds, y.max(1), y))
    with pytest.raises(onnxrun.Error, match="got the length 4 for a sequence of 3"):
        load(model).run(feeds | {"lengths": [0, 4, 2]})


def test_scans_nest_and_capture():
    model = build(
        f"""g (float[a,b] x) => (y) {{
            y = Scan<num_scan_inputs = 1, body = outer (row) => (sums) {{
                total, sums = Scan<num_scan_inputs = 1, {SUMS}>(zero, row) }}>(x) }}""",
        zero=np.float32(0),
    )
    runs = [normal(2, 3), normal(4, 1), normal(2, 0)]
    assert_gives(model, *(({"x": x}, x.cumsum(1)) for x in runs))


def test_what_is_scanned_must_have_one_length():
    session = load(
        build("""g (float[a] x, float[b] z) => (y) {
            y = Scan<num_scan_inputs = 2, body = b (p, q) => (r) { r = Add(p, q) }>(x, z) }""")
    )
    with pytest.raises(onnxrun.Error, match="the lengths of what it scans"):
        session.run({"x": normal(2), "z": normal(3)})
    assert session.run({"x": normal(3), "z": normal(3)})["y"].shape == (3,)


def test_a_branch_that_would_fail_in_the_first_iteration_does_not_freeze_sizes():
    model = build(
        """g (int64 trips) => (s, count) {
            none = SequenceEmpty()
            s = Loop<body = b (i, go, old) => (go, new) {
                later = Greater(i, zero)
                item = If<then_branch = a () => (p) { last = SequenceAt(old, back) p = Neg(last) },
                          else_branch = b () => (q) { q = Identity(x) }>(later)
                new = SequenceInsert(old, item) }>(trips, , none)
            count = SequenceLength(s) }""",
        zero=0,
        back=-1,
        x=np.float32([1]),
    )
    items = [np.float32([sign]) for sign in (1, -1, 1)]
    assert_gives(model, *(({"trips": n}, items[:n], np.int64(n)) for n in (3, 0, 1)))


def test_a_branch_counts_although_a_branch_within_it_fails():
    model = build(
        """g (float[2] x, bool outer, bool inner) => (y) {
            r = If<then_branch = a () => (p) {
                    p = If<then_branch = c () => (u) { u = Reshape(x, five) },
                           else_branch = d () => (v) { v = Concat<axis = 0>(x, x) }>(inner) },
                   else_branch = b () => (q) { q = Identity(x) }>(outer)
            y = Shape(r) }""",
        five=[5],
    )
    feeds = {"x": normal(2), "inner": False}
    assert_gives(
        model, (feeds | {"outer": True}, np.int64([4])), (feeds | {"outer": False}, np.int64([2]))
    )
