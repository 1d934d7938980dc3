"""Running a model with the `onnxrun` command."""

import json
import os
import pty
import resource
import shlex
import signal
import subprocess
import zipfile

import numpy as np
import onnx
import pytest

import onnxrun
from support import build, command

A = np.float32([[1, 2, 3], [4, 5, 6]])
B = np.float32([10, 20, 40])
BOTH = ["two.onnx", "--input", "a.npy", "--input", "b.npy"]
ONE = [*BOTH, "--fetch", "gap"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = """g (float[n,3] a, float[3] b) => (gap, total) {
        [minus] gap = Sub(a, b) [plus] inner = Add(a, b) [last] total = Relu(inner) }"""
    onnx.save(build(graph), "two.onnx")
    np.save("a.npy", A)
    np.save("b.npy", B)
    return tmp_path


def echo(array, declared):
    """Arguments that pass an array through a model with one input of the declared type."""
    onnx.save(build(f"g ({declared} x) => (y) {{ y = Identity(x) }}"), "echo.onnx")
    np.save("x.npy", array)
    return ["echo.onnx", "--input", "x.npy"]


def succeed(*arguments):
    process = command(*arguments)
    assert process.returncode == 0, process.stderr
    return process


def fail(*arguments, status=1, **options):
    process = command(*arguments, **options)
    assert process.returncode == status, process.stderr
    assert process.stderr.startswith("error: ")
    return process.stderr


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_prints_the_name_type_shape_range_and_first_values():
    process = succeed(*echo(np.arange(10).reshape(2, 5), "int64[2,5]"))
    assert process.stdout == "y  int64[2, 5]  from 0 to 9\n  0 1 2 3 4 5 6 7 ...\n"
    assert process.stderr == ""


def test_prints_nan_and_infinity_as_text_and_as_valid_json():
    arguments = echo(np.float32([-np.nan, 0.5, np.inf]), "float[n]")
    assert succeed(*arguments).stdout == "y  float32[3]  from 0.5 to inf  1 NaN\n  nan 0.5 inf\n"
    assert json.loads(succeed(*arguments, "--json").stdout)["outputs"]["y"] == {
        "dtype": "float32",
        "shape": [3],
        "min": 0.5,
        "max": "inf",
        "nan_count": 1,
        "first": ["nan", 0.5, "inf"],
    }


def test_prints_empty_outputs_and_large_integers():
    assert succeed(*echo(np.float32([]), "float[n]")).stdout == "y  float32[0]\n"
    assert f"  {2**64 - 1}\n" in succeed(*echo(np.uint64(2**64 - 1), "uint64")).stdout


@pytest.mark.parametrize(
    "inputs",
    [
        ["a.npy", "b.npy"],
        ["b=b.npy", "a=a.npy"],
        ["b.npy", "a=a.npy"],
        ["named.npz"],
        ["positional.npz"],
        ["b=named.npz", "a.npy"],
        ["b.pb", "a.npy"],
        ["lr=0.1.npy", "b.npy"],
        ["a=lr=0.1.npy", "b.npy"],
        ["array.npz", "b.npy"],
    ],
    ids=" ".join,
)
def test_inputs_go_by_name_and_the_rest_in_order(folder, inputs):
    np.savez("named.npz", b=B, a=A)
    np.savez("positional.npz", A, B)
    onnx.save_tensor(onnx.numpy_helper.from_array(B, "b"), "b.pb")
    np.save("lr=0.1.npy", A)
    (folder / "array.npz").write_bytes((folder / "a.npy").read_bytes())
    succeed(*[word for spec in inputs for word in ("--input", spec)], "two.onnx", "--output", "out")
    np.testing.assert_array_equal(np.load("out/gap.npy"), A - B)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["a.npy"], "nothing was given for input 'b' (float32[3])"),
        (["a.npy", "b.npy", "b.npy"], "got 3 arrays for 2 inputs: 'a' and 'b'"),
        (["c=a.npy"], "the model has no input 'c'; there are 'a' and 'b'"),
        (["a=a.npy", "a=a.npy"], "input 'a' is given twice"),
        (["surplus.npz"], "'surplus.npz' holds 'c', but the model has no such input"),
        (["a=gone.npy"], "cannot read 'gone.npy': No such file"),
        (["b.npy", "a.npy"], "input 'a' needs rank 2, but got rank 1"),
        (["two.onnx"], "'two.onnx' is an ONNX model, not a .npy"),
    ],
)
def test_refuses_inputs_that_do_not_suit_the_model(inputs, message):
    np.savez("surplus.npz", a=A, b=B, c=B)
    assert message in fail("two.onnx", *[word for spec in inputs for word in ("--input", spec)])


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((3, 4, 5), "lacks the batch axis: x[None] would fit"),
        ((1, 4, 5, 3), "looks channels-last: np.moveaxis(x, -1, 1) would fit"),
        ((4, 5, 3), "np.moveaxis(x[None], -1, 1) would fit"),
    ],
)
def test_says_how_to_mend_the_usual_slips(shape, advice):
    assert advice in fail(*echo(np.zeros(shape, np.float32), "float[n,3,h,w]"))


@pytest.mark.parametrize(
    ("array", "declared", "wanted"),
    [
        (np.float64([0.1, np.inf, np.nan]), "float[n]", "float32"),
        (np.int64([-(2**31), 2**31 - 1]), "int32[n]", "int32"),
        (np.uint64([2**63 - 1]), "int64[n]", "int64"),
        (np.int8([127]), "uint64[n]", "uint64"),
    ],
)
def test_converts_widths_with_a_notice(array, declared, wanted):
    process = succeed(*echo(array, declared), "--output", "y.npy")
    assert process.stderr == f"note: converted input 'x' from {array.dtype} to {wanted}\n"
    np.testing.assert_array_equal(np.load("y.npy"), array.astype(wanted), strict=True)


@pytest.mark.parametrize(
    ("array", "declared", "message"),
    [
        (np.int64([1, 2**31]), "int32[n]", "cannot hold the value 2147483648 "),
        (np.int64([-1]), "uint64[n]", "cannot hold the value -1 "),
        (np.uint64([2**63]), "int64[n]", f"cannot hold the value {2**63} "),
        (np.float64([1e300]), "float[n]", "cannot hold the value 1e+300 "),
        (np.uint8([255]), "float[n]", "needs float32, but got uint8"),
        (np.float64([1.5]), "int64[n]", "needs int64, but got float64"),
    ],
)
def test_refuses_conversions_that_would_change_values(array, declared, message):
    assert message in fail(*echo(array, declared))


def test_writes_a_npy_a_npz_or_a_folder(folder):
    assert succeed(*BOTH, "--fetch", "inner", "--output", "inner.npy").stdout == ""
    np.testing.assert_array_equal(np.load("inner.npy"), A + B, strict=True)
    succeed(*BOTH, "--output", "all.npz")
    with np.load("all.npz") as archive:
        assert list(archive) == ["gap", "total"]
        np.testing.assert_array_equal(archive["gap"], A - B, strict=True)
    for _ in range(2):
        succeed(*BOTH, "--output", "v1.0/")
        assert sorted(path.name for path in (folder / "v1.0").iterdir()) == ["gap.npy", "total.npy"]


def test_a_tensor_that_is_fetched_twice_fits_a_npy():
    succeed(*ONE, "--fetch", "gap", "--output", "gap.npy")


def test_writes_through_a_link_and_keeps_permissions(folder):
    (folder / "real.npy").touch(0o600)
    (folder / "link.npy").symlink_to("real.npy")
    succeed(*ONE, "--output", "link.npy")
    np.testing.assert_array_equal(np.load("real.npy"), A - B)
    assert (folder / "real.npy").stat().st_mode & 0o777 == 0o600


def test_writes_into_a_pipe_without_replacing_it():
    os.mkfifo("pipe.npy")
    with os.fdopen(os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        succeed(*ONE, "--output", "pipe.npy")
        assert pipe.read().endswith((A - B).tobytes())


def test_each_output_gets_its_own_file_inside_the_folder(folder):
    files = {"a/b": "a_b_2", "a_b": "a_b", "../up": "_._up", "输出": "输出", "é" * 200: "é" * 100}
    weights = {name: np.int64(i) for i, name in enumerate(files)}
    outputs = ", ".join(f'"{name}"' for name in files)
    onnx.save(build(f"g () => ({outputs}) {{}}", **weights), "names.onnx")
    notes = succeed("names.onnx", "--output", "out").stderr
    written = {path.stem: np.load(path) for path in (folder / "out").iterdir()}
    assert written == {files[name]: value for name, value in weights.items()}
    assert "note: output 'a/b' is in 'out/a_b_2.npy'\n" in notes
    assert "'a_b'" not in notes


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("out.npy", "can hold one array, but there are 2"),
        ("out.txt", "is not a .npy, a .npz or a folder"),
        ("gone/out.npz", "its folder does not exist"),
        ("a.npy/", "is not a .npy, a .npz or a folder"),
        ("taken", "'taken/total.npy' is a folder"),
    ],
)
def test_a_refused_output_leaves_nothing_behind(folder, path, message):
    (folder / "taken/total.npy").mkdir(parents=True)
    before = contents(folder)
    assert message in fail(*BOTH, "--output", path)
    assert contents(folder) == before


@pytest.mark.parametrize("path", ["new.npz", "old.npz", "new", "old"])
def test_a_write_that_fails_halfway_leaves_nothing_behind(folder, path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    for old in ("old.npz", "old"):
        succeed(*BOTH, "--output", old)
    np.save("a.npy", np.zeros((1000, 3), np.float32))
    before = contents(folder)
    fetches = ["--fetch", "b", "--fetch", "gap"]
    message = fail(*BOTH, *fetches, "--output", path, preexec_fn=limit_file_size)
    assert f"cannot write '{path}" in message
    assert contents(folder) == before


def test_expect_shows_the_worst_element():
    np.save("wanted.npy", A - B + [[0, 0.5, 0], [0, 0, 2]])
    assert fail(*BOTH, "--expect", "gap=wanted.npy") == (
        "error: output 'gap' differs in 2 of 6 elements; the worst is [1, 2]: -34, expected -32\n"
    )
    report = json.loads(command(*BOTH, "--expect", "wanted.npy", "--json").stdout)
    worst = {"index": [1, 2], "actual": -34, "expected": -32}
    assert report["outputs"]["gap"]["expect"]["worst"] == worst


@pytest.mark.parametrize(
    ("actual", "expected", "flags", "status"),
    [
        (0, 0.9e-4, [], 0),
        (0, 1.1e-4, [], 1),
        (1000, 1000.09, [], 0),
        (1000, 1000.11, [], 1),
        (0, 0.5, ["--atol", "0.6"], 0),
        (1000, 1000.09, ["--rtol", "0"], 1),
        (np.nan, np.nan, [], 0),
        (np.nan, 0, [], 1),
        (0, np.nan, [], 1),
        (np.inf, np.inf, [], 0),
        (1, np.inf, [], 1),
    ],
)
def test_expect_applies_both_tolerances(actual, expected, flags, status):
    np.save("wanted.npy", expected)
    arguments = echo(np.float32(actual), "float")
    assert command(*arguments, "--expect", "wanted.npy", *flags).returncode == status


def test_a_tolerance_of_nan_lets_no_difference_pass():
    assert command(*BOTH, "--expect", "a.npy", "--rtol", "nan").returncode != 0


def test_expect_needs_integers_to_be_equal_and_shows_all_their_digits():
    np.save("wanted.npy", [2**62])
    message = fail(*echo([2**62 + 1], "int64[1]"), "--expect", "wanted.npy")
    assert f"{2**62 + 1}, expected {2**62}" in message


def test_expect_refuses_what_it_cannot_compare():
    np.savez("none.npz")
    np.save("text.npy", np.full((2, 3), "a"))
    assert "has shape [2, 3], but [3] was expected" in fail(*BOTH, "--expect", "b.npy")
    assert "'none.npz' holds no arrays" in fail(*BOTH, "--expect", "none.npz")
    assert "output 'gap' is float32, but string was" in fail(*BOTH, "--expect", "text.npy")


def test_expect_compares_other_types_bit_for_bit():
    arguments = echo(np.complex64([1j, 2]), "complex64[2]")
    np.save("other.npy", np.complex64([1j, 3]))
    succeed(*arguments, "--expect", "x.npy")
    assert "output 'y' differs" in fail(*arguments, "--expect", "other.npy")


def test_expect_reads_its_file_before_output_replaces_it():
    np.save("gap.npy", A)
    assert "differs" in fail(*ONE, "--expect", "gap.npy", "--output", "gap.npy")


def test_fetch_suggests_the_nearest_name():
    assert "no tensor 'iner'; did you mean 'inner'?" in fail(*BOTH, "--fetch", "iner")


def test_run_may_be_spelt_out_and_may_be_the_name_of_a_model(folder):
    expected = succeed(*BOTH).stdout
    (folder / "run").write_bytes((folder / "two.onnx").read_bytes())
    for start in (["run", "two.onnx"], ["run"], ["run", "run"]):
        assert succeed(*start, *BOTH[1:]).stdout == expected


def test_fetch_takes_the_names_that_bench_prints():
    graph = """g (float[1, 2, 3] x) => (y) { [dense] p = MatMul(x, w) r = Relu(p) e = Exp(r)
        [norm] n = com.microsoft.SkipLayerNormalization(e, x, scale) [top] y, at = TopK(n, k) }"""
    onnx.save(build(graph, w=np.eye(3, dtype="f"), scale=B, k=[1]), "nodes.onnx")
    np.save("x.npy", -A[None])
    nodes = json.loads(succeed("bench", "nodes.onnx", "--runs", 1, "--json").stdout)["nodes"]
    names = sorted({node["name"] for node in nodes})
    assert names == ["dense", "e", "norm", "top"]
    fetches = [word for name in [*names, "n"] for word in ("--fetch", name)]
    succeed("nodes.onnx", "--input", "x.npy", *fetches, "--output", "all.npz")
    fetched = np.load("all.npz")
    assert list(fetched) == ["dense", "e", "norm", "top.0", "top.1", "n"]
    np.testing.assert_array_equal(fetched["dense"], -A[None])
    np.testing.assert_array_equal(fetched["norm"], fetched["n"])
    np.testing.assert_array_equal(fetched["top.1"], [[[0], [0]]])


def test_fetch_says_that_a_node_is_out_of_reach():
    graph = """g (bool c) => (y) { y = If(c) <then_branch = a () => (p) { [deep] p = Not(c) },
                                              else_branch = b () => (q) { q = Identity(c) }> }"""
    onnx.save(build(graph), "if.onnx")
    np.save("c.npy", True)
    assert "Not 'deep' is in a subgraph" in fail("if.onnx", "--input", "c.npy", "--fetch", "deep")


def test_a_wrong_size_on_a_fixed_axis_comes_with_a_command_that_frees_it():
    arguments = echo(A, "float[1, 5]")
    advice = shlex.split(fail(*arguments).rpartition("onnxrun ")[2])
    assert advice[-4:] == ["--dynamic", "x:0=batch", "--dynamic", "x:1=size1"]
    succeed(*advice)
    assert "float32[2, 3]" in succeed("fixed.onnx", *arguments[1:]).stdout


def test_dim_must_agree_with_the_model_and_the_inputs():
    succeed(*BOTH, "--dim", "n=2")
    assert "--dim sets n to 3, but input 'a' has 2" in fail(*BOTH, "--dim", "n=3")
    assert "no dynamic axis 'm'; the only one is 'n'" in fail(*BOTH, "--dim", "m=3")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["bench"],
        ["two.onnx", "--frobnicate"],
        ["two.onnx", "--input"],
        ["two.onnx", "a.npy"],
        ["two.onnx", "--threads", "-1"],
        ["two.onnx", "--rtol", "-1"],
        ["two.onnx", "--dim", "n"],
        ["two.onnx", "--dim", "n=-2"],
        ["bench", "two.onnx", "--runs", "0"],
    ],
    ids=" ".join,
)
def test_flags_that_cannot_be_parsed_give_status_2(arguments):
    assert "--help" in fail(*arguments, status=2)


def test_help_and_version_need_no_model():
    assert "onnxrun bench" in succeed("--help").stdout
    assert "--runs" in succeed("bench", "--help").stdout
    assert succeed("--version").stdout == f"onnxrun {onnxrun.__version__}\n"


def test_json_reports_errors_too():
    process = command("two.onnx", "--input", "a.npy", "--json")
    error = json.loads(process.stdout)["error"]
    assert (process.returncode, error["kind"], error["tensors"]) == (1, "argument", ["b"])


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colours_a_terminal_unless_asked_not_to(monkeypatch, environment, coloured):
    monkeypatch.delenv("NO_COLOR", raising=False)
    screen, terminal = pty.openpty()
    subprocess.run(["onnxrun", "gone"], stderr=terminal, env=os.environ | environment, check=False)
    assert (b"\033[" in os.read(screen, 1000)) == coloured
    os.close(screen)
    os.close(terminal)


def test_bench_makes_up_the_inputs_that_are_not_given():
    flags = ["--runs", "3", "--threads", "1", "--no-optimize", "--json"]
    report = json.loads(succeed("bench", "two.onnx", "--dim", "n=7", *flags).stdout)
    assert report["inputs"]["a"] == {"dtype": "float32", "shape": [7, 3]}
    assert report["runs"] == 3
    assert [node["name"] for node in report["nodes"]] == ["minus", "plus", "last"]
    assert list(report["latency_ms"].values()) == sorted(report["latency_ms"].values())


def test_bench_prints_a_table_and_says_which_sizes_it_chose():
    process = succeed("bench", "two.onnx", "--runs", "1")
    assert process.stderr == "note: taking n as 1; set it with --dim n=SIZE\n"
    assert process.stdout.splitlines()[1].split()[:2] == ["minus", "Sub"]
    assert "ms over 1 run\n" in process.stdout
    assert "0.00 MB" not in process.stdout


@pytest.mark.parametrize(
    ("inputs", "body", "flags", "shape"),
    [
        (
            "float[n, 1, h, w] x",
            """p = MaxPool<kernel_shape = [8, 8], strides = [8, 8]>(x)
               u = ConvTranspose<strides = [8, 8]>(p, k) y = Concat<axis = 1>(x, u)""",
            ["--dim", "w=24"],
            [1, 1, 8, 24],
        ),
        ("float[n, 1, h, w] x", "y = Conv(x, k)", [], [1, 1, 8, 8]),
        ("float[n, width] x", "y = Add(x, row)", [], [1, 3]),
        (
            "float[a] p, float[b] q, float[c] x",
            "j = Concat<axis = 0>(p, q) y = MatMul(j, x)",
            [],
            [2],
        ),
    ],
)
def test_bench_takes_sizes_that_the_model_accepts(inputs, body, flags, shape):
    model = build(f"g ({inputs}) => (y) {{ {body} }}", k=np.ones((1, 1, 8, 8), "f"), row=B)
    onnx.save(model, "fussy.onnx")
    report = json.loads(succeed("bench", "fussy.onnx", "--runs", 1, "--json", *flags).stdout)
    assert report["inputs"]["x"]["shape"] == shape


def test_bench_needs_a_file_for_an_input_without_a_shape():
    arguments = echo(A, "float[]")
    assert "needs an --input" in fail("bench", "echo.onnx")
    assert "x  float32[2, 3]" in succeed("bench", *arguments, "--runs", "1").stdout


def test_bench_writes_a_trace_whose_nodes_lie_within_their_runs(folder):
    onnx.save(build("g (float[9] x) => (y) { [one] a = Neg(x) [two] y = Abs(a) }"), "pair.onnx")
    assert command("bench", "pair.onnx", "--runs", 3, "--profile", "trace.json").returncode == 0
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events[:4]] == ["run 1", "one", "two", "run 2"]
    run, one, two = ((event["ts"], event["ts"] + event["dur"]) for event in events[:3])
    assert run[0] <= one[0] <= one[1] <= two[0] <= two[1] <= run[1]


def test_a_npz_that_was_packed_again_is_read_but_two_in_one_file_are_not(folder):
    np.savez("both.npz", a=A, b=B)
    (folder / "twice.npz").write_bytes(2 * (folder / "both.npz").read_bytes())
    with zipfile.ZipFile("both.npz", "a") as archive:
        archive.writestr("__MACOSX/", "")
        archive.writestr("__MACOSX/._a.npy", "resource fork")
    assert succeed(BOTH[0], "--input", "both.npz").stdout == succeed(*BOTH).stdout
    assert "is a damaged or cut .npz" in fail(BOTH[0], "--input", "twice.npz")
