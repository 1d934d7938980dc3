"""A prompt and then some tokens, through `run` and through a Stream, against ONNX Runtime."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxrun
from support import assert_close_to_largest

FOLDER = Path(os.environ["ONNXRUN_DECODERS"])
MODELS = sorted(path.parent.name for path in FOLDER.glob("*/model.onnx"))
STEPS = (5, 1, 1, 3, 1, 1, 1, 9, 1)
SLIDING_CAPACITY = 11


def without_rounding(path):
    """Two runtimes that both round their activations to int8 differ by chance."""
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    return model.SerializeToString()


def feeds_of(session):
    rng, length = np.random.default_rng(0), 0
    ranks = {info.name: len(info.shape) for info in session.inputs}
    for count in STEPS:
        positions = np.arange(length, length := length + count)[None]
        if ranks.get("position_ids") == 3:
            positions = np.stack([positions, positions // 2, positions % 3])
        feeds = {
            "input_ids": rng.integers(3, 128, (1, count)),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": positions,
        }
        yield {name: array for name, array in feeds.items() if name in ranks}


def empty_state(model):
    """The sizes of heads are those that a Stream works out."""
    stream = onnxrun.Stream(session := onnxrun.Session(model))
    stream.run(next(feeds_of(session)))
    state = {}
    for info in session.inputs:
        if info.name.startswith("past"):
            shape = list(stream.state()[info.name].shape)
            if info.name.startswith("past_key_values"):
                shape[2] = SLIDING_CAPACITY if "sliding" in info.shape[2] else 0
            state[info.name] = np.zeros(shape, np.float32)
    return state


def carried(outputs, state):
    return {name: outputs["present." + name.partition(".")[2]] for name in state}


def test_all_were_built():
    assert len(MODELS) == 30


@pytest.mark.parametrize("name", MODELS)
def test_decodes_as_onnx_runtime_does(name):
    model = without_rounding(FOLDER / name / "model.onnx")
    judge, session = onnxruntime.InferenceSession(model), onnxrun.Session(model)
    names = [output.name for output in judge.get_outputs()]
    stream, ours = onnxrun.Stream(session), empty_state(model)
    theirs = ours
    for feeds in feeds_of(session):
        expected = dict(zip(names, judge.run(names, feeds | theirs), strict=True))
        actual, streamed = session.run(feeds | ours), stream.run(feeds)
        assert list(streamed) == ["logits"]
        for outputs in (actual, streamed):
            assert_close_to_largest(outputs["logits"], expected["logits"])
        ours, theirs = carried(actual, ours), carried(expected, theirs)


@pytest.mark.parametrize("name", MODELS)
def test_check_finds_no_error(name):
    problems = onnxrun.check(FOLDER / name / "model.onnx").problems
    assert [each.message for each in problems if each.is_error] == []
