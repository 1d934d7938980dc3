"""Unmodified libraries from PyPI, on onnxrun and on ONNX Runtime."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxrun
from support import assert_close, assert_sounds_like, build, load, normal, saved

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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The clients share the models that they export, and what piper said."""
    path = tmp_path_factory.mktemp("clients")
    yield path
    shutil.rmtree(path)


def results_of(engine, client, folder):
    path = folder / f"{engine}-{client}.npz"
    if not path.exists():
        python(HERE / "clients.py", engine, client, folder)
    return dict(np.load(path))


def same_on_both(client, folder, engine="onnxrun"):
    theirs, ours = (results_of(each, client, folder) for each in ("onnxruntime", engine))
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        (assert_sounds_like if name == "audio" else assert_close)(ours[name], expected)
    return ours


def texts_in(results):
    return [list(texts) for name, texts in results.items() if name.startswith("text")]


installed_or_not = pytest.mark.parametrize("engine", ["onnxrun", "alone"])


def test_magika_tells_the_kinds_of_files(folder):
    labels = same_on_both("magika", folder)["labels"]
    assert list(labels) == ["markdown", "shell", "json", "cpp", "python", "svg"]


def test_piper_speaks(folder):
    assert same_on_both("piper", folder)["audio"].std() > 0.01


def test_silero_hears_two_sentences_in_a_stream(folder):
    results_of("onnxruntime", "piper", folder)
    events = same_on_both("silero", folder)["events"]
    assert ["start" in event for event in events] == [True, False, True, False]


@installed_or_not
def test_sentence_transformers_finds_the_paraphrase(folder, engine):
    ferry, boat, jam = same_on_both("sentences", folder, engine)["vectors"]
    assert ferry @ boat > 0.5 > ferry @ jam


@installed_or_not
def test_optimum_translates_with_beams(folder, engine):
    assert (
        texts_in(same_on_both("t5", folder, engine))
        == [["Das Haus ist klein.", "Vielen Dank."]] * 4
    )


def test_optimum_hears_what_piper_said(folder):
    results_of("onnxruntime", "piper", folder)
    texts = texts_in(same_on_both("whisper", folder))
    assert ["often late" in text for (text,) in texts] == [True] * 4


def test_onnx_asr_hears_what_piper_said(folder):
    results_of("onnxruntime", "piper", folder)
    assert "often late" in str(same_on_both("asr", folder)["text"])


@installed_or_not
def test_fastembed_embeds_in_two_workers(folder, engine):
    ferry, boat, jam = same_on_both("fastembed", folder, engine)["vectors"][-3:]
    assert ferry @ boat > 0.5 > ferry @ jam


def test_the_workers_of_joblib_score_a_clip(folder):
    assert len(same_on_both("joblib", folder)["scores"]) == 2


def test_rapidocr_reads_three_lines(folder):
    lines = same_on_both("rapidocr", folder)["text"]
    assert list(lines) == [
        "The ferry is late.",
        "The boat is delayed.",
        "I like jam on warm toast.",
    ]


@installed_or_not
def test_ultralytics_ranks_ten_boxes(folder, engine):
    assert len(set(same_on_both("ultralytics", folder, engine)["scores"])) == 10


def test_insightface_embeds_a_face_and_pickles_its_model(folder):
    graph = """g (float[n,3,112,112] face) => (float[n,512] vector) {
        patches = Conv<strides = [14, 14]>(face, w) bent = PRelu(patches, slope)
        vector = Flatten(bent)
    }"""
    saved(build(graph, w=normal(8, 3, 14, 14), slope=normal(8, 1, 1)), folder, "face.onnx")
    results = same_on_both("insightface", folder)
    assert (results["task"], results["vectors"].shape) == ("recognition", (2, 1, 512))


def test_tensors_of_pytorch_become_ortvalues_and_come_back():
    import torch

    for dtype in (torch.float32, torch.bool, torch.bfloat16):
        tensor = torch.zeros(2, 3, dtype=dtype)
        value = onnxrun.OrtValue.from_dlpack(tensor)
        value.update_inplace(np.ones((2, 3), value.numpy().dtype))
        assert (value.data_ptr(), tensor.sum().item()) == (tensor.data_ptr(), 6)
    value = onnxrun.OrtValue.ortvalue_from_numpy(normal(2, 3))
    assert torch.from_dlpack(value).data_ptr() == value.data_ptr()
    with pytest.raises(onnxrun.Error, match="contiguous"):
        onnxrun.OrtValue.from_dlpack(torch.zeros(2, 3).T)


def test_the_type_helper_agrees_with_the_original():
    from onnxruntime.transformers.io_binding_helper import TypeHelper as Original

    from onnxrun._ort_type_helper import TypeHelper

    def answers(helper):
        model = build("g (float[2] x, int64[2] k, float16[2] h) => (bool[2] y) { y = IsNaN(x) }")
        session = onnxrun.InferenceSession(model)
        numpy_types = helper.get_io_numpy_type_map(session)
        torch_types = helper.get_io_torch_type_map(session)
        return (
            (numpy_types, torch_types, helper.get_io_onnx_type_map(session)),
            (helper.get_input_type(session, "k"), helper.get_output_type(session, "y")),
            [helper.numpy_type_to_torch_type(x) for x in numpy_types.values()],
            [helper.torch_type_to_numpy_type(x) for x in torch_types.values()],
            [helper.ort_type_to_torch_type(f"tensor({x})") for x in ("bfloat16", "float8e5m2")],
        )

    assert answers(TypeHelper) == answers(Original)
    with pytest.raises(ValueError, match="not the type of a tensor"):
        TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")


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
