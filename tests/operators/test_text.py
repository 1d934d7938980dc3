import json

import numpy as np
import onnx
import pytest

import onnxrun
from differential import model_for
from support import assert_gives, build, command, load, reference, saved


def text(*values):
    return np.array(values, object)


def words(*shape):
    """Some are empty, and some too long to lie inside a std::string."""
    count = int(np.prod(shape))
    return text(*(f"é{i}" * (i * 7 % 13) for i in range(count))).reshape(shape)


MOVES = [
    "y = Identity(x)",
    "y = Transpose<perm = [2, 0, 3, 1]>(x)",
    "y = Concat<axis = 2>(x, x)",
    "y = Flatten<axis = 2>(x)",
    "u = Unsqueeze(x, one) y = Squeeze(u, one)",
    "y = Reshape(x, back)",
    "y = Slice(x, back, far, one, back)",
    "y = Gather<axis = 1>(x, picks)",
    "y = GatherElements<axis = 1>(x, indices)",
    "y = GatherND<batch_dims = 0>(x, origin)",
    "y = ScatterElements<axis = 1>(x, indices, update)",
    "y = Tile(x, repeats)",
    "y = Expand(x, deeper)",
    "y = Pad(x, pads)",
    "y = Pad(x, pads, filler)",
    'y = Pad<mode = "edge">(x, pads)',
    "a, y = Split<axis = 1, num_outputs = 2>(x)",
    "y = Compress<axis = 3>(x, mask)",
    "y = Where(mask, x, filler)",
    "y = Trilu(x)",
    "y = DepthToSpace<blocksize = 2>(x)",
    "y = SpaceToDepth<blocksize = 2>(x)",
    "y = CenterCropPad<axes = [1]>(x, one)",
    'y = Resize<mode = "nearest">(x, , scales)',
    "s = SplitToSequence<axis = 1>(x) y = ConcatFromSequence<axis = 3>(s)",
]
MOVE_WEIGHTS = {
    "one": [1],
    "back": [-1],
    "far": [-99],
    "picks": [3, 0, -1],
    "indices": [[[[2, 1]]]],
    "origin": [[0, 3]],
    "repeats": [1, 2, 1, 2],
    "deeper": [2, 1, 1, 1, 1],
    "pads": [0, 1, 0, 2, 1, 0, 0, -1],
    "mask": [False, True],
    "scales": np.float32([1, 1, 2, 0.5]),
}


@pytest.mark.parametrize("body", MOVES)
def test_strings_move_as_their_numbers_do(body):
    """The numbers' kernels have tests of their own. 0 stands for the empty string."""
    table = words(100)
    numbered = {"filler": np.int32(99), "update": np.int32([[[[97, 98]]]])}
    runs = [np.arange(n * 16, dtype=np.int32).reshape(n, 4, 2, 2) for n in (1, 3)]

    def spelled(numbers):
        return np.asarray(table[numbers], object)

    judge = load(model_for(body, [{"x": x} for x in runs], **MOVE_WEIGHTS, **numbered))
    weights = MOVE_WEIGHTS | {name: spelled(x) for name, x in numbered.items()}
    cases = [({"x": table[x]}, table[judge.run({"x": x})["y"]]) for x in runs]
    assert_gives(model_for(body, [feeds for feeds, _ in cases], **weights), *cases)
    constant = build(f"g () => (y) {{ {body} }}", 19, x=table[runs[0]], **weights)
    assert_gives(constant, ({}, cases[0][1]))


def test_equal_and_unique_compare_contents():
    model = build(
        """g (string[n] x) => (same, y, first, inverse, counts) {
            b = Constant<value_string = "b">()
            same = Equal(x, b)
            y, first, inverse, counts = Unique(x) }""",
        19,
    )
    cases = []
    for x in (text("b", "", "é", "b", "a", ""), text("z"), text()):
        cases.append(({"x": x}, x == "b", *np.unique(x, True, True, True)))
    assert_gives(model, *cases)


def test_concat_broadcasts():
    model = build("g (string[a,1] x, string[b] z) => (y) { y = StringConcat(x, z) }", 20)
    pairs = [(words(a, 1), words(b)) for a, b in ((2, 3), (0, 2), (4, 1))]
    assert_gives(model, *(({"x": x, "z": z}, x + z) for x, z in pairs))


@pytest.mark.parametrize(
    "attributes", ["", "<maxsplit = 1>", '<delimiter = "--">', '<delimiter = "-", maxsplit = 2>']
)
def test_split(attributes):
    model = build(
        f"g (string[n] x) => (y, counts) {{ y, counts = StringSplit{attributes}(x) }}", 20
    )
    runs = [{"x": text("  a b   c ", "--a---b--", "é")}, {"x": text("one")}]
    assert_gives(model, *((feeds, *reference(model, feeds).values()) for feeds in runs))


def test_the_normalizer_knows_unicode():
    model = build("""g (string[1,n] x) => (y) {
        y = StringNormalizer<case_change_action = "UPPER", stopwords = ["Über"]>(x) }""")
    assert_gives(
        model, ({"x": [["üBER", "été", "a"]]}, text(["ÉTÉ", "A"])), ({"x": [["über"]]}, text([""]))
    )


def test_a_pattern_must_match_in_full_and_be_valid():
    graph = 'g (string[n] x) => (y) {{ y = RegexFullMatch<pattern = "{}">(x) }}'
    feeds = {"x": ["aé", "aéb", ""]}
    assert_gives(build(graph.format("a."), 20), (feeds, np.array([True, False, False])))
    with pytest.raises(onnxrun.Error, match="RE2 cannot read"):
        load(build(graph.format("(a"), 20)).run(feeds)


def cast(array, to):
    model = model_for(f"y = Cast<to = {to}>(x)", [{"x": array}], opset=21)
    return load(model).run({"x": array})["y"]


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
)
def test_numbers_survive_a_trip_through_strings(dtype):
    dtype = np.dtype(dtype)
    x = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 4096, np.uint8)
    x = x.view(dtype)
    spelled = cast(x, onnx.TensorProto.STRING)
    if dtype.kind != "f":
        assert list(spelled) == [str(int(number)) for number in x]
    back = cast(spelled, onnx.helper.np_dtype_to_tensor_dtype(dtype))
    np.testing.assert_array_equal(back, x, strict=True)


def test_casts_read_the_special_spellings():
    given = text("+INF", "inf", "-iNf", "NaN", " 1e-5 ", "1E8", "1e99", "-1e-99", ".5")
    wanted = np.float32([np.inf, np.inf, -np.inf, np.nan, 1e-5, 1e8, np.inf, 0, 0.5])
    np.testing.assert_array_equal(cast(given, onnx.TensorProto.FLOAT), wanted)
    assert list(cast(wanted[1:4], onnx.TensorProto.STRING)) == ["INF", "-INF", "NaN"]
    assert list(cast(text("100.5", "-2e3"), onnx.TensorProto.INT32)) == [100, -2000]


def test_floats_of_ordinary_size_are_spelled_without_an_exponent():
    spelled = cast(np.float32([314.15927, 1e5, -1e7, 1e-4, 0, 1e20, 1e-7]), onnx.TensorProto.STRING)
    assert " ".join(spelled) == "314.15927 100000 -10000000 0.0001 0 1e+20 1e-07"


def test_a_string_that_is_no_number_fails_only_its_own_run():
    session = load(build("g (string[n] x) => (y) { c = Cast<to = 7>(x) y = ConstantOfShape(c) }"))
    with pytest.raises(onnxrun.Error, match="cannot read '3x' as a number"):
        session.run({"x": ["2", "3x"]})
    assert session.run({"x": ["2", "3"]})["y"].shape == (2, 3)
    assert session.run({"x": np.array([], str)})["y"].shape == ()


def test_strings_pass_through_control_flow():
    model = build(
        """g (string[n] x, bool flag) => (joined, prefixes, y) {
            start = Constant<value_string = ">">()
            joined, prefixes = Scan<num_scan_inputs = 1, body = b (s, item) => (next, next) {
                next = StringConcat(s, item) }>(start, x)
            y = If<then_branch = a () => (p) { p = Identity(x) },
                   else_branch = b () => (q) { q = Constant<value_strings = ["no"]>() }>(flag) }""",
        20,
    )
    assert_gives(
        model,
        (
            {"x": ["a", "b"], "flag": True},
            np.array(">ab", object),
            text(">a", ">ab"),
            text("a", "b"),
        ),
        ({"x": text(), "flag": False}, np.array(">", object), text(), text("no")),
    )


def test_python_feeds_may_be_text_or_bytes():
    session = load(build("g (string[n] x) => (y) { y = Identity(x) }"))
    for feed in (["é", "b"], np.array(["b", "é"])[::-1], np.array(["é".encode(), b"b"])):
        assert list(session.run({"x": feed})["y"]) == ["é", "b"]
    assert list(session.run({"x": text(b"\xff\0", "\udcff")})["y"]) == ["\udcff\0", "\udcff"]
    with pytest.raises(onnxrun.Error, match="not an array of numbers or of strings"):
        session.run({"x": text("a", 1)})


@pytest.mark.parametrize("body", ["Add(x, x)", "Relu(x)", "Less(x, x)", "ReduceMax(x)"])
def test_arithmetic_on_strings_is_refused(body):
    with pytest.raises(onnxrun.Error, match="string"):
        load(build(f"g (string[n] x) => (y) {{ y = {body} }}")).run({"x": ["a"]})


def test_the_command_reads_writes_and_compares_strings(tmp_path):
    model = saved(build("g (string[n] x) => (y) { y = StringConcat(x, x) }", 20), tmp_path)
    np.save(tmp_path / "x.npy", ["é", ""])
    run = (model, "--input", "x.npy")
    done = command(*run, "--output", "y.npy", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["outputs"]["y"]["first"] == ["éé", ""]
    assert list(np.load(tmp_path / "y.npy")) == ["éé", ""]
    assert command(*run, "--expect", "y.npy", cwd=tmp_path).returncode == 0
    assert command(*run, "--expect", "x.npy", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(("mark", "shortest"), [(0, 1), (1, 2)])
@pytest.mark.parametrize(
    "rule",
    [
        *[{"tokenexp": x} for x in ("a|ab|\\w\\w+", "b*", "\\b\\w", "^a", "\\pL+", ".")],
        *[{"separators": x} for x in ([" ", ",+"], [""])],
    ],
    ids=str,
)
def test_tokenizer(rule, mark, shortest):
    splits_characters = rule in ({"tokenexp": "."}, {"separators": [""]})
    model = build("g (string[n, 2] x) => (y) { y = com.microsoft.Tokenizer(x) }")
    given = rule | {
        "mark": mark,
        "mincharnum": 1 if splits_characters else shortest,
        "pad_value": "#",
    }
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*x) for x in given.items())
    feeds = {"x": np.array([["ab a,,éb c", ""], ["aab", " é, bb "]], object)}
    assert_gives(model, (feeds, reference(model, feeds)["y"]))


@pytest.mark.parametrize(
    "x", [np.array(["", "a", "four", "seven é"], object), np.int32([0, -5]), np.float64([0.1])]
)
def test_murmur_hash(x):
    model = model_for("y = com.microsoft.MurmurHash3<seed = 7, positive = 0>(x)", [{"x": x}])
    assert_gives(model, ({"x": x}, reference(model, {"x": x})["y"]))
