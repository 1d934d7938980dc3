"""`repair` runs what it has made, and says what it ran."""

import json

import onnxrun
from broken import refusal, variants
from support import ENDLESS, build, command, saved

FROZEN = "g (float[b, t, 4] x) => (float[b, t, 4] y) { r = Reshape(x, @[2, 10, 4]) y = Tanh(r) }"


def evidence_for(model, folder):
    return onnxrun.repair(saved(model, folder), folder / "fixed.onnx").evidence


def test_both_run_at_the_traced_size_and_the_result_at_odd_ones(tmp_path):
    lines = [
        "at b = 2, t = 10, the result gives the outputs of the original",
        "at b = 3, t = 15, the result runs",
        "at b = 2, t = 5, the result runs",
    ]
    assert evidence_for(variants(FROZEN)[0], tmp_path) == lines
    arguments = ("repair", tmp_path / "model.onnx", "--output", tmp_path / "fixed.onnx")
    assert "\n  ".join(["tried on random inputs:", *lines]) in command(*arguments).stdout
    assert json.loads(command(*arguments, "--json").stdout)["evidence"] == lines


def test_an_original_that_cannot_run_is_no_reference(tmp_path):
    model = build("g (float[3] x) => (y) { y = Erfc(x) }")
    assert evidence_for(model, tmp_path) == [
        "at its fixed sizes, the result runs, and the original does not"
    ]


def test_random_outputs_are_not_compared(tmp_path):
    (line,) = evidence_for(build("g (float[9] x) => (y) { y = RandomNormalLike(x) }"), tmp_path)
    assert "their outputs are random" in line


def test_a_run_that_does_not_end_is_no_evidence(tmp_path):
    assert "could not be run" in evidence_for(build(ENDLESS), tmp_path)[0]


def test_a_size_that_fails_only_in_a_run_is_said_to_remain(tmp_path):
    graph = """g (float[n] x) => (float[?, 2] y) { e = Exp(x) all = Cast<to = 9>(e)
        kept = Compress(x, all) [pairs] y = Reshape(kept, @[-1, 2]) }"""
    repairs = onnxrun.repair(saved(variants(graph)[0], tmp_path), tmp_path / "fixed.onnx")
    assert [problem.node for problem in repairs.remaining] == ["pairs"]
    assert repairs.evidence[1].startswith("at n = 3, the result could not be run")


def test_a_batch_of_one_is_not_freed_into_a_sum_over_all_samples(tmp_path):
    graph = """g (float[1, 5] x) => (y) { [merge] r = Reshape(x, @[5]) s = Softmax(r)
        n = Shape(x) y = Reshape(s, n) }"""
    free = {("x", 0): "b", ("x", 1): "t"}
    message = refusal(variants(graph)[0], tmp_path, dynamic=free)
    assert "mixes the samples" in message
    assert "Reshape 'merge'" in message
    apart, _ = variants(graph.replace("Softmax", "Tanh"))
    repairs = onnxrun.repair(saved(apart, tmp_path), tmp_path / "fixed.onnx", dynamic=free)
    assert "at b = 2, t = 5, the first sample gives what it gives alone" in repairs.evidence
