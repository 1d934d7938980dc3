"""Unmodified libraries from PyPI, on onnxrun and on ONNX Runtime."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxrun
from support import assert_close, assert_sounds_like, build, load, normal

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"


# Ray asks the clouds' metadata addresses where it runs, even with its usage statistics turned off.
LOOPBACK_ONLY = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && "$@"',
    "sh",
]


def python(*arguments, under=(), **options):
    return subprocess.run(
        [*under, sys.executable, *arguments],
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        **options,
    ).stdout


def same_on_both(client, folder):
    results = []
    for engine in ("onnxruntime", "onnxrun"):
        python(HERE / "clients.py", engine, client, folder)
        results.append(dict(np.load(folder / f"{engine}-{client}.npz")))
    for name, expected in results[0].items():
        (assert_sounds_like if name == "audio" else assert_close)(results[1][name], expected)
    return results[1]


def test_magika_tells_the_kinds_of_files(tmp_path):
    labels = same_on_both("magika", tmp_path)["labels"]
    assert list(labels) == ["markdown", "shell", "json", "cpp", "python", "svg"]


def test_piper_speaks(tmp_path):
    assert same_on_both("piper", tmp_path)["audio"].std() > 0.01


def test_silero_hears_two_sentences_in_a_stream(tmp_path):
    python(HERE / "clients.py", "onnxruntime", "piper", tmp_path)
    events = same_on_both("silero", tmp_path)["events"]
    assert ["start" in event for event in events] == [True, False, True, False]


@pytest.mark.parametrize(("actors", "cpus"), [(2, 1), (1, 2)])
def test_ray_scores_a_data_set(tmp_path, actors, cpus):
    model = EXAMPLES / "conv3d_batchnorm.onnx"
    clips = normal(50, *np.load(EXAMPLES / "clip.npy").shape[1:])
    np.save(tmp_path / "clips.npy", clips)
    local = os.environ | {"RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0"}
    arguments = [model, "clips.npy", "scores.npy", f"--actors={actors}", f"--cpus={cpus}"]
    python(
        EXAMPLES / "score_with_ray.py",
        *arguments,
        under=LOOPBACK_ONLY,
        cwd=tmp_path,
        env=local,
        timeout=300,
    )
    assert_close(
        np.load(tmp_path / "scores.npy"), onnxrun.Session(model).run({"clip": clips})["scores"]
    )


def test_the_embedding_example_finds_the_paraphrase():
    lines = python(
        EXAMPLES / "embed.py", "The ferry is late.", "The boat is delayed.", "I like jam."
    )
    same, near, far = (float(line.split()[0]) for line in lines.splitlines())
    assert same == 1
    assert near > 0.5 > far


def test_tensors_of_pytorch_are_feeds():
    import torch

    x = torch.arange(6.0, requires_grad=True).reshape(2, 3)
    negated = torch.complex(x, x).conj().imag  # Its memory holds x.
    for name, tensor in (
        ("float", x),
        ("float", x.T),
        ("float", negated),
        ("bfloat16", x.T.bfloat16()),
    ):
        session = load(build(f"g ({name}[a,b] x) => (y) {{ y = Cast<to = 1>(x) }}"))
        assert session.run({"x": tensor})["y"].tolist() == tensor.tolist()
    with pytest.raises(onnxrun.Error, match="'x' cannot be turned into an array"):
        session.run({"x": torch.empty(2, 3, device="meta")})


@pytest.mark.parametrize(
    "order", list(itertools.permutations(("onnxrun", "onnx, onnxruntime", "torch")))
)
def test_it_imports_before_and_after_the_others(order):
    script = f"""
import {", ".join(order)}, numpy
model, feeds = onnx.load("conv3d_batchnorm.onnx"), {{"clip": numpy.load("clip.npy")}}
torch.ones(512, 512).matmul(torch.ones(512, 512))
for ort in (onnxrun, onnxruntime):
    print(ort.InferenceSession(model.SerializeToString()).run(None, feeds)[0].argmax())
"""
    ours, theirs = python("-W", "error::RuntimeWarning", "-c", script, cwd=EXAMPLES).split()
    assert ours == theirs
