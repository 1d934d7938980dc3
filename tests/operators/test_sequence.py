import json

import numpy as np
import onnx
import pytest

import onnxrun
from support import assert_gives, assert_same, build, command, load, normal, reference, saved

ITEMS = [normal(2, 3), normal(0, 3), normal(4, 3)]


@pytest.mark.parametrize("position", range(-3, 4))
def test_positions_are_those_of_a_list(position):
    x = normal(1, 3)
    graph = "g (seq(float[n,3]) s, float[1,3] x, int32 p) => ({}) {{ {} }}"
    feeds = {"s": ITEMS, "x": x, "p": np.int32(position)}
    inserted = [*ITEMS[:position], x, *ITEMS[position:]]
    assert_gives(build(graph.format("y", "y = SequenceInsert(s, x, p)")), (feeds, inserted))
    model = build(graph.format("a, e", "a = SequenceAt(s, p) e = SequenceErase(s, p)"))
    session = load(model)
    with pytest.raises(onnxrun.Error, match=r"has no position -?4 in a sequence of 3"):
        session.run(feeds | {"p": np.int32(4 if position > 0 else -4)})
    at = min(position, 2)
    rest = [item for item in ITEMS if item is not ITEMS[at]]
    assert_same(list(session.run(feeds | {"p": np.int32(at)}).values()), [ITEMS[at], rest])


@pytest.mark.parametrize(
    "split", ["<axis = 1>(x)", "<axis = -1, keepdims = 0>(x)", "(x, two)", "<axis = 1>(x, parts)"]
)
def test_splitting_and_joining(split):
    model = build(
        f"""g (float[n,3] x) => (seq(float[]) s, y, count, sizes) {{ s = SplitToSequence{split}
            y = ConcatFromSequence<axis = {0 if "two" in split else -1}>(s)
            count = SequenceLength(s) last = SequenceAt(s, back) sizes = Shape(last) }}""",
        two=2,
        back=-1,
        parts=[1, 0, 2],
    )
    runs = [{"x": normal(n, 3)} for n in (4, 5, 1)]
    assert_gives(model, *((feeds, *reference(model, feeds).values()) for feeds in runs))


def test_items_with_one_declared_name_may_differ():
    model = build(
        """g (seq(float[n,3]) s) => (y) { a = SequenceAt(s, zero) b = SequenceAt(s, two)
            p = Shape(a) q = Shape(b) y = Sub(q, p) }""",
        zero=0,
        two=2,
    )
    assert_gives(model, ({"s": ITEMS}, np.int64([2, 0])))


def test_a_loop_collects_items_of_growing_size():
    model = build(
        """g (int64 trips, float[1] x) => (s, sizes) {
            start = SequenceConstruct(x)
            s = Loop<body = b (i, go, old) => (go, new) {
                last = SequenceAt(old, back) twice = Concat<axis = 0>(last, last)
                new = SequenceInsert(old, twice) }>(trips, , start)
            all = ConcatFromSequence<axis = 0>(s) sizes = Shape(all) }""",
        back=-1,
    )
    x = normal(1)
    cases = [
        ({"trips": n, "x": x}, [np.tile(x, 2**i) for i in range(n + 1)], np.int64([2 * 2**n - 1]))
        for n in (3, 0, 1)
    ]
    assert_gives(model, *cases)


def test_a_loop_starts_a_sequence_if_its_optional_is_empty():
    """ONNX's suite has this as loop16_seq_none, but cannot compare the result."""
    model = build(
        """g (int64 trips, bool yes, optional(seq(float[])) given) => (s) {
            s = Loop<body = b (i, go, maybe) => (go, longer) {
                has = OptionalHasElement(maybe)
                old = If<then_branch = a () => (p) { p = OptionalGetElement(maybe) },
                         else_branch = b () => (q) { q = SequenceConstruct(first) }>(has)
                end = Add(i, one) part = Slice(x, zero, end)
                longer = SequenceInsert(old, part) }>(trips, yes, given) }""",
        16,
        first=np.float32(0),
        x=np.float32([1, 2, 3]),
        zero=[0],
        one=[1],
    )
    parts = [np.float32([1]), np.float32([1, 2])]
    feeds = {"trips": 2, "yes": True}
    assert_gives(
        model,
        (feeds | {"given": None}, [np.float32(0), *parts]),
        (feeds | {"given": ITEMS}, ITEMS + parts),
        (feeds | {"given": []}, parts),
        (feeds | {"trips": 0}, None),
    )


def test_an_optional_may_come_and_go():
    model = build(
        """g (optional(int64[2]) o, bool flag) => (same, has, made, y) {
            same = Identity(o) has = OptionalHasElement(same)
            made = If<then_branch = a () => (p) { p = Optional(fallback) },
                      else_branch = b () => (q) { q = Identity(o) }>(flag)
            sizes = OptionalGetElement(made) y = ConstantOfShape(sizes) }""",
        18,
        fallback=[1, 1],
    )
    sizes, ones = np.int64([2, 3]), np.int64([1, 1])
    given = ({"o": sizes, "flag": False}, sizes, np.True_, sizes, np.zeros(sizes, np.float32))
    assert_gives(model, given, ({"flag": True}, None, np.False_, ones, np.zeros(ones, np.float32)))
    with pytest.raises(onnxrun.Error, match="gets an empty optional"):
        load(model).run({"flag": False})


def test_an_empty_optional_can_be_made():
    model = build("g () => (o, has) { o = Optional() has = OptionalHasElement(o) }", 18)
    kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2])
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("type", kind))
    assert_gives(model, ({}, None, np.False_))


def test_a_map_takes_sequences_tensors_and_captures():
    model = build("""g (seq(float[n,3]) s, seq(float[n,3]) t, float[3] x) => (y, sizes) {
        minus = Neg(x)
        y, sizes = SequenceMap<body = b (a, whole, c) => (r, size) {
            m = Max(a, whole) k = Min(c, minus) r = Add(m, k) size = Shape(r) }>(s, x, t) }""")
    x = normal(3)
    y = [np.maximum(item, x) + np.minimum(item, -x) for item in ITEMS]
    assert_gives(
        model,
        ({"s": ITEMS, "t": ITEMS, "x": x}, y, [np.int64(item.shape) for item in ITEMS]),
        ({"s": [], "t": [], "x": x}, [], []),
    )
    with pytest.raises(onnxrun.Error, match="the lengths of the sequences"):
        load(model).run({"s": ITEMS, "t": [], "x": x})


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("y = SequenceMap<body = b (a) => (r) { r = Identity(s) }>(s)", "collect only tensors"),
        ("y = SequenceMap<body = b (a) => (r) { r = Identity(o) }>(s)", "collect only tensors"),
        ("y = Loop<body = b (i, go) => (go, r) { r = Identity(s) }>(two)", "collect only tensors"),
        ("y = SequenceConstruct(s)", "needs a tensor as input"),
        ("y = Relu(s)", "needs a tensor as X"),
        ("y = Relu(o)", "gets an empty optional"),
        ("y = SequenceLength(two)", "needs a sequence"),
        ("y = SequenceInsert(s, two)", "cannot put int64 into a sequence of float32"),
        ("y = ConcatFromSequence<axis = 1>(s)", r"cannot join item 1, which is float32\[0, 3\]"),
        ("e = SequenceEmpty() y = SequenceErase(e)", "gets an empty sequence"),
    ],
)
def test_misuse_is_explained(body, complaint):
    model = build(f"g (seq(float[n,3]) s, optional(float[1]) o) => (y) {{ {body} }}", 18, two=2)
    for optimize in (True, False):
        with pytest.raises(onnxrun.Error, match=complaint):
            load(model, optimize=optimize).run({"s": ITEMS})


def test_a_fault_tells_the_length_of_a_sequence():
    session = load(build("g (seq(float[n,3]) s) => (y) { y = SequenceAt(s, far) }", far=5))
    with pytest.raises(onnxrun.Error, match=r"sequence of float32\[\?, 3\], with 3 items"):
        session.run({"s": ITEMS})


def test_a_fault_is_traced_to_a_branch_whose_item_has_no_known_rank():
    model = build(
        """g (seq(float[]) s, float[n] x) => (y) {
            n = Size(x) long = Greater(n, zero)
            r = If<then_branch = a () => (p) { p = SequenceAt(s, zero) },
                   else_branch = b () => (q) { q = Identity(x) }>(long)
            y = Add(r, x) }""",
        zero=0,
    )
    with pytest.raises(onnxrun.Error, match="the If that makes 'r' made 2"):
        load(model).run({"s": [normal(2)], "x": normal(3)})


@pytest.mark.parametrize(
    ("feed", "complaint"),
    [
        (normal(2, 3), "needs a sequence, but got float32"),
        (None, "is not optional"),
        ([normal(2, 3), normal(2, 4)], "item 1 of input 's' needs size 3 on axis 1"),
        ([np.zeros((2, 3))], "item 0 of input 's' needs float32"),
    ],
)
def test_bad_feeds_are_refused(feed, complaint):
    with pytest.raises(onnxrun.Error, match=complaint):
        load(build("g (seq(float[n,3]) s) => (y) { y = Identity(s) }")).run({"s": feed})


MIXED = """g (seq(float[n,3]) s, optional(float[2]) o, float[b,3] x)
    => (seq(float[m,3]) longer, optional(float[2]) same, float[k,3] y) {
    longer = SequenceInsert(s, x) same = Identity(o) twins = SequenceConstruct(x, x)
    y = ConcatFromSequence<axis = 0>(twins) }"""


def test_a_session_describes_its_containers():
    session = load(build(MIXED))
    assert session.inputs[:2] == [
        onnxrun.TensorInfo("s", "float32", (None, 3), is_sequence=True),
        onnxrun.TensorInfo("o", "float32", (2,), is_optional=True),
    ]
    assert [(info.shape, info.is_sequence, info.is_optional) for info in session.outputs] == [
        ((None, 3), True, False),
        ((2,), False, True),
        (("2*b", 3), False, False),
    ]


def test_the_tools_keep_the_types_of_containers(tmp_path):
    model = build(MIXED)
    path = saved(model, tmp_path)
    tensors = json.loads(command("shapes", path, "--json").stdout)["tensors"]
    assert tensors["twins"] == {"dtype": "float32", "shape": ["b", 3], "sequence": True}
    assert "optional float32[2]" in command("shapes", path).stdout
    assert "no faults found" in command("check", path).stdout
    assert command("shapes", path, "--save", tmp_path / "saved.onnx").returncode == 0
    onnxrun.repair(path, tmp_path / "fixed.onnx")
    for name in ("saved.onnx", "fixed.onnx"):
        onnx.checker.check_model(tmp_path / name, full_check=True)
        graph = onnx.load(tmp_path / name).graph
        assert (graph.input, graph.output[:2]) == (model.graph.input, model.graph.output[:2])
    for name in "so":
        done = command("repair", path, "--output", "no.onnx", f"--dynamic={name}:0=k", cwd=tmp_path)
        assert "only a plain tensor's axes" in done.stderr


def test_the_command_takes_and_gives_items_in_archives(tmp_path):
    path = saved(build(MIXED), tmp_path)
    x = normal(1, 3)
    np.save(tmp_path / "x.npy", x)
    for items in ([], ITEMS * 4):
        np.savez(tmp_path / "s.npz", *items)
        inputs = ("--input", "s=s.npz", "--input", "x=x.npy")
        done = command(path, *inputs, "--output", "y.npz", cwd=tmp_path)
        assert "output 'same' is an empty optional" in done.stderr
        with np.load(tmp_path / "y.npz") as results:
            assert_same([results[f"longer.{i}"] for i in range(len(items) + 1)], [*items, x])
    assert "--input s=ITEMS.npz" in command(path, "--input", "s.npz", cwd=tmp_path).stderr


def test_inserting_leaves_a_sequence_alone_that_is_still_needed():
    model = build(
        """g (float[n] x, seq(float[]) fed) => (a, b, c, d) { base = SequenceConstruct(x)
        a = SequenceInsert(base, x) same = Identity(base) d = SequenceInsert(fed, x)
        b, c = Loop<body = g (int64 i, bool more, seq(float[]) p, seq(float[]) q) => (more, r, q) {
            r = SequenceInsert(p, x) }>(two, "", base, same) }""",
        two=np.int64(2),
    )
    x = np.float32([1, 2])
    assert_gives(model, ({"x": x, "fed": [-x]}, [x, x], [x, x, x], [x], [-x, x]))
