"""`onnxrun --tile`"""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import assert_same, build, command, normal, saved
from tiles.cases import PYRAMID, UNET, tiled

# Large enough to be mapped.
SCAN = np.int16(300 * normal(1, 1, 70, 90, 100))
RUN = ("model.onnx", "--input", "x.npy", "--tile")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(UNET, tmp_path)
    np.save("x.npy", SCAN)


@pytest.mark.parametrize(
    "x", [SCAN, np.asfortranarray(SCAN), SCAN.astype(">i2"), np.float64(SCAN), SCAN[..., :9, :9]]
)
def test_labels(x):
    np.save("x.npy", x)
    flags = ("--overlap", 0.5, "--blend", "constant", "--argmax", "--output", "y.npy")
    assert command(*RUN, "32x32x64", *flags).returncode == 0
    expected = tiled(UNET, x, (32, 32, 64), overlap=0.5, blend="constant", argmax=True)
    assert_same(np.load("y.npy"), expected["y"])
    assert {path.name for path in Path().iterdir()} == {"model.onnx", "x.npy", "y.npy"}


def test_several_outputs_go_to_an_archive_or_a_folder(tmp_path):
    saved(PYRAMID, tmp_path)
    np.save("x.npy", x := normal(1, 2, 40, 56))
    for output in ("all.npz", "all/"):
        assert command(*RUN, "16x16", "--output", output).returncode == 0
    for name, expected in tiled(PYRAMID, x, (16, 16)).items():
        assert_same(np.load("all.npz")[name], expected)
        assert_same(np.load(f"all/{name}.npy"), expected)


def test_the_output_may_replace_the_input():
    assert command(*RUN, "32x32x32", "--argmax", "--output", "x.npy").returncode == 0
    assert_same(np.load("x.npy"), tiled(UNET, SCAN, (32, 32, 32), argmax=True)["y"])


def test_an_expected_file_is_read_before_the_output_replaces_it():
    np.save("y.npy", np.zeros(SCAN.shape, np.uint8))
    flags = ("--argmax", "--expect", "y.npy", "--output", "y.npy")
    assert command(*RUN, "32x32x32", *flags).returncode == 1


def test_a_large_file_becomes_other_integers_as_a_small_one_does(tmp_path):
    saved(build("g (int32[1, 1, d, h, w] x) => (y) { y = Cast<to = 1>(x) }"), tmp_path)
    np.save("x.npy", np.asfortranarray(SCAN))
    assert command(*RUN, "70x90x100", "--blend", "constant", "--output", "y.npy").returncode == 0
    assert_same(np.load("y.npy"), np.float32(SCAN))


def test_auto_takes_the_largest_tile_that_fits():
    flags = ("--argmax", "--output", "y.npy", "--memory-limit", "8MB")
    note = command(*RUN, "auto", *flags).stderr
    side = int(re.search(r"taking tiles of \[(\d+), \1, \1\]", note)[1])
    assert_same(np.load("y.npy"), tiled(UNET, SCAN, [side] * 3, argmax=True)["y"])
    assert "need at least" in command(*RUN, "x".join([str(side + 4)] * 3), *flags).stderr


@pytest.mark.parametrize("flags", [["--tile", "8x"], ["--tile", "big"], ["--argmax"]])
def test_bad_flags(flags):
    done = command("model.onnx", "--input", "x.npy", *flags)
    assert done.returncode == 2
    assert "--tile" in done.stderr


def test_a_file_that_is_cut_short_is_named():
    os.truncate("x.npy", SCAN.nbytes)
    assert re.search("'x.npy'.*short", command(*RUN, "32x32x32").stderr)


def test_a_terminal_gets_a_bar_and_ctrl_c_keeps_the_old_file():
    Path("y.npy").write_text("old")
    ours, theirs = pty.openpty()
    words = ["onnxrun", *RUN, "16x16x16", "--overlap", "0.95", "--output", "y.npy"]
    with subprocess.Popen(
        words, stderr=theirs, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        shown = os.read(ours, 1000).decode()
        process.send_signal(signal.SIGINT)
    os.close(ours)
    os.close(theirs)
    assert re.search(r"\[-+\] 1 of 350625 tiles, \d+:\d\d left", shown)
    assert process.returncode == -signal.SIGINT
    assert Path("y.npy").read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"model.onnx", "x.npy", "y.npy"}


def test_a_pipe_gets_no_bar():
    assert command(*RUN, "32x32x32").stderr == ""
