"""Published models against ONNX Runtime. `./dev test-hub` fetches and prepares them."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxrun
from hub.inputs import SPOKEN, kokoro_feeds, photographs, piper_feeds
from support import assert_close, assert_sounds_like, cosine

HUB = Path(os.environ["ONNXRUN_HUB"])
DECODERS = ["distilgpt2/float32", "smollm2/float32", "smollm2/built_fp32/model"]
# Of both models. The builder does not declare it.
HEAD_SIZE = 64


class Peer:
    """ONNX Runtime as its users have it, behind the interface of a Session."""

    def __init__(self, model, **options):
        self.session = onnxruntime.InferenceSession(model, **options)
        self.inputs = self.session.get_inputs()

    def run(self, feeds):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, feeds), strict=True))


def both(name):
    return onnxrun.Session(HUB / f"{name}.onnx"), Peer(HUB / f"{name}.onnx")


def first(outputs):
    return next(iter(outputs.values()))


def text_feeds(session, tokens, length):
    """For the last `tokens` of a text of that length."""
    feeds = {
        "input_ids": np.int64(tokens),
        "attention_mask": np.ones((1, length), np.int64),
        "position_ids": np.arange(length - np.size(tokens), length)[None],
    }
    return {info.name: feeds[info.name] for info in session.inputs if info.name in feeds}


def empty_past(session):
    pasts = (info for info in session.inputs if info.name.startswith("past"))
    return {x.name: np.zeros((1, x.shape[1], 0, HEAD_SIZE), np.float32) for x in pasts}


def feeds_for(name, session):
    family = name.split("/")[0]
    if family == "minilm":
        arrays = np.load(HUB / "samples/minilm.npz")
        return {info.name: arrays[info.name] for info in session.inputs}
    if family == "resnet50":
        return {"x": photographs(16, seed=2)}
    if family == "whisper":
        return {"input_features": np.load(HUB / "samples/whisper.npy")}
    tokens = np.load(HUB / f"samples/{family}.npy")
    return text_feeds(session, tokens, tokens.size) | empty_past(session)


def carried_by_hand(session):
    past = empty_past(session)

    def run(feeds):
        outputs = session.run(feeds | past)
        for name in past:
            present = outputs[name.replace("past_key_values", "present")]
            past[name] = present if present.size else past[name]
        return outputs

    return run


def greedy(run, feeds_of, prompt, count, end=None):
    tokens, fresh = list(prompt), list(prompt)
    while len(tokens) < len(prompt) + count and tokens[-1] != end:
        fresh = [int(run(feeds_of([fresh], len(tokens)))["logits"][0, -1].argmax())]
        tokens += fresh
    return tokens[len(prompt) :]


@pytest.mark.parametrize(
    "name",
    ["minilm/float32", "minilm/optimized", "resnet50/float32", *DECODERS],
)
def test_float32_gives_what_the_peer_gives(name):
    ours, peer = both(name)
    feeds = feeds_for(name, peer)
    actual = ours.run(feeds)
    for output, expected in peer.run(feeds).items():
        assert_close(actual[output], expected)


def test_whispers_encoder_gives_what_pytorch_gives_in_float64():
    """The peer is no judge here: it is itself more than 1e-4 of the largest value from that."""
    encoder = onnxrun.Session(HUB / "whisper/encoder_model.onnx")
    assert_close(
        first(encoder.run(feeds_for("whisper", encoder))),
        np.load(HUB / "samples/whisper_heard.npy"),
    )


def test_float16_points_the_way_that_the_peer_does():
    path = HUB / "minilm/float16.onnx"
    # With this fusion of its own, the peer cannot load the file.
    ours, peer = (
        onnxrun.Session(path),
        Peer(path, disabled_optimizers=["SimplifiedLayerNormFusion"]),
    )
    feeds = feeds_for("minilm", peer)
    assert cosine(first(ours.run(feeds)), first(peer.run(feeds))) > 0.9999


@pytest.mark.parametrize(
    "name",
    [
        *(f"minilm/{form}" for form in ("int8", "int4", "optimized_int8")),
        *(f"resnet50/{form}" for form in ("qdq", "qoperator")),
        *(f"{model}/{form}" for model in ("distilgpt2", "smollm2") for form in ("int8", "int4")),
        "smollm2/built_int4/model",
    ],
)
def test_quantized_is_as_near_its_original_as_under_the_peer(name):
    original = Peer(HUB / name.split("/")[0] / "float32.onnx")
    exact = first(original.run(feeds_for(name, original)))
    ours, theirs = (
        np.linalg.norm(first(session.run(feeds_for(name, session))) - exact) / np.linalg.norm(exact)
        for session in both(name)
    )
    print(f"{name}: {ours:.4f}, and {theirs:.4f} under the peer")
    assert ours <= 1.1 * theirs


@pytest.mark.parametrize("name", DECODERS)
def test_greedy_decoding_gives_the_same_64_tokens(name):
    ours, peer = both(name)
    prompt = np.load(HUB / f"samples/{name.split('/')[0]}.npy")[0, :12]

    def decode(run):
        return greedy(run, lambda *text: text_feeds(peer, *text), prompt, 64)

    expected = decode(carried_by_hand(peer))
    assert decode(carried_by_hand(ours)) == expected
    assert decode(onnxrun.Stream(ours).run) == expected


def test_whisper_writes_down_a_spoken_clip():
    encoder = onnxrun.Session(HUB / "whisper/encoder_model.onnx")
    heard = first(encoder.run(feeds_for("whisper", encoder)))
    ids = json.loads((HUB / "whisper/vocab.json").read_text())
    ids |= json.loads((HUB / "whisper/added_tokens.json").read_text())
    prompt = [ids[f"<|{x}|>"] for x in ("startoftranscript", "en", "transcribe", "notimestamps")]

    def merged_feeds(tokens, length):
        is_later = np.array([length > len(prompt)])
        feeds = {"encoder_hidden_states": heard, "use_cache_branch": is_later}
        return feeds | {"input_ids": np.int64(tokens)}

    def decode(run):
        return greedy(run, merged_feeds, prompt, 64, ids["<|endoftext|>"])

    ours, peer = both("whisper/decoder_model_merged")
    tokens = decode(onnxrun.Stream(ours).run)
    assert tokens == decode(carried_by_hand(ours)) == decode(carried_by_hand(peer))
    pieces = {number: piece for piece, number in ids.items()}
    assert "".join(pieces[x] for x in tokens[:-1]).replace("Ġ", " ").strip() == SPOKEN

    # The same with a decoder for the first step, and one for the others.
    opening, opening_peer = both("whisper/decoder_model")
    feeds = {"input_ids": np.int64([prompt]), "encoder_hidden_states": heard}
    outputs = opening.run(feeds)
    assert_close(outputs.pop("logits"), opening_peer.run(feeds)["logits"])
    past = {name.replace("present", "past_key_values"): x for name, x in outputs.items()}
    stream = onnxrun.Stream(onnxrun.Session(HUB / "whisper/decoder_with_past_model.onnx"))
    for token, following in itertools.pairwise(tokens):
        assert stream.run(past | {"input_ids": np.int64([[token]])})["logits"].argmax() == following
        past = {name: x for name, x in past.items() if ".encoder." in name}


def test_piper_sounds_as_under_the_peer():
    feeds = piper_feeds(HUB / "speech/piper.json")
    assert_sounds_like(*(first(session.run(feeds)) for session in both("speech/piper")))


def test_kokoro_sounds_as_under_the_peer_on_both_sides_of_its_noise():
    """It feeds on the phases of empty bins, which are rounding errors and so differ everywhere."""
    source = "/decoder/decoder/generator/Pad_output_0"
    phases = "/decoder/decoder/generator/Where_1_output_0"
    model, feeds = onnx.load(HUB / "speech/kokoro.onnx"), kokoro_feeds(HUB / "speech/kokoro.json")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (source, phases))
    expected = Peer(model.SerializeToString()).run(feeds)

    for node in model.graph.node:
        node.input[:] = ["given" if name == phases else name for name in node.input]
    model.graph.input.append(onnx.helper.make_tensor_value_info("given", 1, [1, 11, None]))
    actual = onnxrun.Session(model).run(feeds | {"given": expected[phases]})
    assert_sounds_like(actual[source], expected[source])
    assert_sounds_like(actual["waveform"], expected["waveform"])


@pytest.mark.parametrize("path", sorted(HUB.glob("*/*.onnx")), ids=lambda x: x.parent.name + x.stem)
def test_check_finds_no_error(path):
    assert [problem.message for problem in onnxrun.check(path).problems if problem.is_error] == []


def test_the_generation_example_continues_a_text():
    example = Path(__file__).parents[2] / "examples/generate.py"
    python = HUB.parent / "hub-env/bin/python"
    text = subprocess.check_output(
        [python, example, HUB / "smollm2/float32.onnx", "One, two, three,"], text=True
    )
    assert text.startswith("One, two, three, four, five")
