import json

import numpy as np
import pytest

import onnxrun
from standard.cases import NODE_CASES
from support import build, command, load, normal, saved


@pytest.fixture
def check(tmp_path):
    return lambda graph, **weights: onnxrun.check(saved(build(graph, **weights), tmp_path))


def verdicts(checkup):
    return [(problem.node, problem.is_error) for problem in checkup.problems]


def test_reports_each_independent_fault_once(check):
    graph = """g (float[n, 4] x) => (y) {
        [first] a = MatMul(x, w) b = Relu(a) c = MatMul(b, w)
        [second] d = Transpose<perm = [0, 0]>(x) [third] e = Mystery(x) y = Sum(c, d, e) }"""
    found = verdicts(check(graph, w=normal(3, 5)))
    assert sorted(found) == [("first", True), ("second", True), ("third", True)]


def test_a_model_that_no_size_suits_is_an_error(check):
    graph = """g (float[n, 4] x) => (a, b) {
        a = Concat<axis = 1>(x, two) [late] b = Concat<axis = 1>(x, three) }"""
    assert verdicts(check(graph, two=normal(2, 1), three=normal(3, 1))) == [("late", True)]


@pytest.mark.parametrize(("declared", "expected"), [("n", [("empty", True)]), ("0", [])])
def test_a_node_that_needs_an_empty_input(check, declared, expected):
    graph = f"g (float[{declared}, 4] x) => (y) {{ [empty] y = Reshape<allowzero = 1>(x, s) }}"
    assert verdicts(check(graph, s=[0, 7])) == expected


def test_faults_that_no_run_has_to_meet_are_warnings(check):
    graph = """g (float[n, 4] x, bool c) => (y) {
        [unused] u = MatMul(x, w)
        y = If(c) <then_branch = a () => (p) { [sometimes] p = MatMul(x, w) },
                   else_branch = b () => (q) { q = Relu(x) }> }"""
    assert verdicts(check(graph, w=normal(3, 5))) == [("unused", False), ("sometimes", False)]


def test_a_fault_that_rests_on_a_shared_name_is_a_warning(check):
    graph = """g (float[n] a, float[n] b) => (y) {
        longer = Pad(a, pads) [join] y = MatMul(longer, b) }"""
    assert verdicts(check(graph, pads=[0, 1])) == [("join", False)]


def test_a_constant_index_needs_its_axis_to_be_long_enough(check):
    graph = "g (float[n, {}] x) => (y) {{ [pick] y = Gather<axis = 1>(x, i) }}"
    assert verdicts(check(graph.format(4), i=7)) == [("pick", True)]
    assert check(graph.format("t"), i=[2, -8]).rules == ["t must be at least 8"]


@pytest.mark.parametrize(("trips", "is_error"), [("three", True), ("n", False)])
def test_a_fault_in_a_loop_is_an_error_if_that_is_sure_to_run(check, trips, is_error):
    graph = f"""g (float[2, 4] x, int64 n) => (y) {{
        y = Loop({trips}, "", x) <body = b (int64 i, bool go, v) => (go, w) {{
            [inner] w = MatMul(v, v) }}> }}"""
    assert verdicts(check(graph, three=3)) == [("inner", is_error)]


def test_a_node_without_a_name_is_reported_once_too(check):
    graph = "g (float[b, t, 8] x) => (y) { a = Reshape(x, rows) y = Reshape(a, heads) }"
    assert verdicts(check(graph, rows=[-1, 8], heads=[0, 0, 2, -1])) == [("", True)]


def test_names_every_constant_that_froze_a_size(check):
    graph = """g (float[n, 6] x) => (y) {
        [split] a = Reshape(x, parts) b = Softmax(a) [join] y = Reshape(b, whole) }"""
    [problem] = check(graph, parts=[4, 2, 3], whole=[4, 6]).problems
    assert (problem.node, problem.is_error, problem.tensors) == ("split", False, ("parts", "whole"))
    assert "right only for n = 4" in problem.message
    assert "'join' has the constant target [4, 6]" in problem.message


def test_names_the_weights_that_froze_a_size(check):
    [problem] = check("g (float[n, k] x) => (y) { y = MatMul(x, w) }", w=normal(3, 5)).problems
    assert "k must be 3" in problem.message
    assert "constant 'w'  float32[3, 5]" in problem.message


def test_a_stale_annotation_is_reported_where_it_begins(check):
    graph = """g (float[n, 3] x) => (float[1, 3] y) <float[n, 3] a, float[1, 3] b> {
        a = Relu(x) [parting] b = Neg(a) y = Abs(b) }"""
    [problem] = check(graph).problems
    assert (problem.node, problem.tensors) == ("parting", ("b", "y"))


UNET = """g (float[n, 1, h] x) => (y) {
    down = MaxPool<kernel_shape = [8], strides = [8]>(x) up = Resize(down, "", scales)
    y = Concat<axis = 1>(x, up) }"""
WINDOW = "g (float[n, 1, time] x) => (y) { y = MaxPool<kernel_shape = [30]>(x) }"
PAIR = "g (float[n, {}] ids, float[n, {}] mask) => (y) {{ y = Concat<axis = 0>(ids, mask) }}"
TABLE = "g (float[n] x) => (y) { n = Shape(x) part = Slice(table, zero, n) y = MatMul(x, part) }"
WEIGHTS = {"scales": np.float32([1, 1, 8]), "table": normal(50), "zero": [0]}


@pytest.mark.parametrize(
    ("graph", "rule", "shapes", "ending"),
    [
        (
            UNET,
            "h must be a multiple of 8",
            [(1, 1, 30)],
            "30; the nearest sizes that work are 24 and 32",
        ),
        (WINDOW, "time must be at least 30", [(1, 1, 7)], "7; the nearest size that works is 30"),
        (TABLE, "n must be at most 50", [(51,)], "51; the nearest size that works is 50"),
        (
            PAIR.format("t", "t"),
            "axis 1 of mask must equal axis 1 of ids",
            [(1, 3), (1, 4)],
            "4 and 3",
        ),
        (
            PAIR.format("?", "?"),
            "axis 1 of mask must equal axis 1 of ids",
            [(1, 3), (1, 4)],
            "is 3",
        ),
    ],
)
def test_states_a_rule_and_a_run_that_breaks_it_quotes_it(check, graph, rule, shapes, ending):
    checkup = check(graph, **WEIGHTS)
    assert (checkup.rules, checkup.problems) == ([rule], [])
    session = load(build(graph, **WEIGHTS))
    with pytest.raises(onnxrun.Error, match=f"rule    {rule}, but .*{ending}"):
        session.run({i.name: normal(*s) for i, s in zip(session.inputs, shapes, strict=True)})


@pytest.mark.parametrize(
    ("shift", "count", "words"),
    [
        (1, 2, "a multiple of 16, or 1 less"),
        (3, 4, "a multiple of 16, or 1 to 3 less"),
        (1, 4, "a multiple of 16, or 1 or 2 more, or 1 less"),
        (13, 1, "3 more than a multiple of 16"),
    ],
)
def test_a_rule_leads_with_the_plain_multiple(check, shift, count, words):
    graph = """g (float[n] x) => (y) { n = Shape(x) shifted = Add(n, shift)
        rest = Mod(shifted, period) room = Sub(last, rest) y = ConstantOfShape(room) }"""
    assert check(graph, shift=[shift], period=[16], last=[count - 1]).rules == [
        f"n must be {words}"
    ]


def test_a_rule_with_a_period_too_long_to_survey_stays_a_formula(check):
    graph = """g (float[n] x) => (y) {
        n = Shape(x) rest = Mod(n, period) room = Sub(ten, rest) y = ConstantOfShape(room) }"""
    checkup = check(graph, period=[3_000_017], ten=[10])
    assert checkup.rules == ["3000017*(n//3000017)+10 must be at least n"]


def test_exit_status_and_json(tmp_path):
    stale = saved(build("g (float[n] x) => (float[1] y) { y = Relu(x) }"), tmp_path, "stale.onnx")
    window = saved(build(WINDOW), tmp_path)
    assert command("check", stale).returncode == 0
    assert command("check", stale, "--strict").returncode == 1
    assert command("check", window, "--strict").returncode == 0
    done = command("check", window, "--dim", "time=7", "--json")
    assert done.returncode == 1
    assert [problem["severity"] for problem in json.loads(done.stdout)["problems"]] == ["error"]


def test_finds_no_fault_in_the_models_of_onnx_itself(tmp_path):
    errors, checked = [], 0
    for case in NODE_CASES.values():
        path = saved(case.model, tmp_path)
        try:
            problems = onnxrun.check(path).problems
        except onnxrun.Error as error:
            problems = (
                [] if error.kind == "unsupported" else [onnxrun.Problem(True, str(error), "", ())]
            )
        checked += 1
        errors += [
            (case.name, problem.message)
            for problem in problems
            if problem.is_error and "does not support" not in problem.message
        ]
    assert checked > 2200
    assert errors == []
