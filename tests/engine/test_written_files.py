"""The command writes as other Unix tools do, and never leaves half a file."""

import contextlib
import io
import os
import pty
import signal
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import build, command

X = np.float32([1, 2, 3])
RUN = ["run", "model.onnx", "--input", "x.npy", "--output"]
# Each is followed by a path, and writes the file of that name.
WRITERS = {
    "y.npy": RUN,
    "y.npz": RUN,
    "shapes.onnx": ["shapes", "model.onnx", "--save"],
    "fixed.onnx": ["repair", "model.onnx", "--output"],
}
each_file = pytest.mark.parametrize("name", [*WRITERS, "out/y.npy"])
each_writer = pytest.mark.parametrize("name", ["y.npy", "shapes.onnx", "fixed.onnx"])


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(build("g (float[n] x) => (y) { minus = Neg(x) y = Abs(minus) }"), "model.onnx")
    np.save("x.npy", X)
    Path("out").mkdir()


def write(name, **options):
    return command(*WRITERS.get(name, RUN), name.partition("/")[0], **options)


def written(name):
    """What a write to a new file gives."""
    assert write(name).returncode == 0
    contents = Path(name).read_bytes()
    Path(name).unlink()
    return contents


def pipe(*arguments, **options):
    return subprocess.run(["onnxrun", *arguments], stderr=subprocess.PIPE, check=True, **options)


@each_file
@pytest.mark.parametrize("mode", [0o664, 0o600, 0o777])
def test_a_file_keeps_its_mode_whatever_the_umask(name, mode):
    expected = written(name)
    Path(name).touch()
    Path(name).chmod(mode)
    write(name, umask=0o027)
    assert (Path(name).stat().st_mode & 0o777, Path(name).read_bytes()) == (mode, expected)


@each_file
def test_a_new_file_follows_the_umask(name):
    write(name, umask=0o027)
    assert Path(name).stat().st_mode & 0o777 == 0o640


@each_file
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_keeps_its_owner(name):
    Path(name).touch()
    os.chown(name, 1234, 5678)
    assert write(name).returncode == 0
    assert (Path(name).stat().st_uid, Path(name).stat().st_gid) == (1234, 5678)


@each_file
def test_a_read_only_file_stays(name):
    Path(name).write_text("precious")
    Path(name).chmod(0o444)
    done = write(name)
    assert (done.returncode, done.stderr) == (1, f"error: '{name}' is read-only\n")
    assert Path(name).read_text() == "precious"


@each_file
def test_all_names_of_a_file_get_the_new_contents(name):
    expected = written(name)
    Path(name).write_text("old" * 1000)
    Path("twin").hardlink_to(name)
    write(name)
    assert Path("twin").read_bytes() == expected
    assert not list(Path().rglob("*.part"))


@each_file
def test_a_dangling_link_is_written_through(name):
    expected = written(name)
    Path(name).symlink_to(Path("hop").absolute())
    Path("hop").symlink_to("out/target")
    write(name)
    assert (Path(name).is_symlink(), Path("out/target").read_bytes()) == (True, expected)


def test_a_dangling_link_to_a_folder_is_written_through():
    Path("link").symlink_to("target")
    assert command(*RUN, "link/").returncode == 0
    assert (Path("link").is_symlink(), Path("target/y.npy").is_file()) == (True, True)


@each_file
@pytest.mark.parametrize("target", ["{name}", "gone/file"])
def test_a_link_that_leads_nowhere_stays(name, target):
    Path(name).symlink_to(Path(target.format(name=name)).absolute())
    assert (write(name).returncode, Path(name).is_symlink()) == (1, True)


@each_writer
@pytest.mark.parametrize("path", ["-", "stdout"])
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_standard_output_gets_the_file_and_nothing_else(name, path, flags):
    Path("stdout").symlink_to("/proc/self/fd/1")
    expected = written(name)
    assert pipe(*WRITERS[name], path, *flags, stdout=subprocess.PIPE).stdout == expected

    Path("log").write_text("earlier\n")
    with Path("log").open("ab") as log:
        pipe(*WRITERS[name], path, *flags, stdout=log)
    assert Path("log").read_bytes() == b"earlier\n" + expected

    with Path("deleted").open("w+b") as deleted:
        Path("deleted").unlink()
        pipe(*WRITERS[name], path, *flags, stdout=deleted)
        assert os.pread(deleted.fileno(), 10_000, 0) == expected
    assert (Path("stdout").is_symlink(), Path("-").exists()) == (True, False)


def test_several_outputs_go_down_a_pipe_as_a_npz():
    done = pipe(*RUN, "-", "--fetch", "y", "--fetch", "minus", stdout=subprocess.PIPE)
    np.testing.assert_array_equal([*np.load(io.BytesIO(done.stdout)).values()], [X, -X])


def test_a_terminal_gets_no_binary_data():
    screen, terminal = pty.openpty()
    with pytest.raises(subprocess.CalledProcessError) as failure:
        pipe(*RUN, "-", stdout=terminal)
    assert b"is a terminal" in failure.value.stderr
    os.close(screen)
    os.close(terminal)


def test_a_pipe_cannot_take_external_data():
    model = build("g (float[3] x) => (y) { y = Add(x, w) }", w=X)
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0)
    done = command("shapes", "model.onnx", "--save", "-")
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot take a model with external data" in done.stderr


def test_an_archive_with_more_members_than_a_plain_zip_holds():
    graph = "g (float[n] x) => (y) { y = SplitToSequence(x) }"
    onnx.save(build(graph), "model.onnx")
    np.save("x.npy", np.arange(66_000, dtype=np.float32))
    assert write("y.npz").returncode == 0
    with zipfile.ZipFile("y.npz") as archive:
        assert len(archive.namelist()) == 66_000
        assert np.load(archive.open("y.65999.npy")) == [65_999]


def save_large_model():
    onnx.save(build("g (float[3] x) => (y) { y = Expand(x, s) }", s=[16_000_000, 3]), "model.onnx")


def is_writing(process):
    with contextlib.suppress(OSError):
        files = [link.readlink() for link in Path(f"/proc/{process.pid}/fd").iterdir()]
        return any(
            file.is_relative_to(Path.cwd()) and file.name.startswith(("#", ".")) for file in files
        )
    return False


@pytest.mark.parametrize("path", ["y.npy", "y.npz", "new/", "out/"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_draft_behind(path, number):
    save_large_model()
    process = subprocess.Popen(
        ["onnxrun", *RUN, path], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while process.poll() is None and not is_writing(process):
        pass
    process.send_signal(number)
    process.wait()
    assert list(Path().rglob(".*")) == []
    for file in Path().rglob("y.np?"):  # It was done before the signal came.
        assert file.stat().st_size > 48_000_000 * 4


def test_a_pipe_in_a_folder_is_written_to_and_stays():
    expected = written("out/y.npy")
    os.mkfifo("out/y.npy")
    with subprocess.Popen(["cat", "out/y.npy"], stdout=subprocess.PIPE) as reader:
        assert write("out/y.npy").returncode == 0
        assert reader.stdout.read() == expected
    assert Path("out/y.npy").is_fifo()
