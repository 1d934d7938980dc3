"""`replace_onnxruntime`, in workers and with nothing to replace."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

WORKERS = """
import multiprocessing, sys
if __name__ != "__main__":
    import onnxruntime  # As a library that the main module imports would.

def report(method, depth):
    import onnxruntime
    has_peer = "pybind11_state" in open("/proc/self/maps").read()
    print(onnxruntime.InferenceSession.__module__, has_peer, flush=True)
    start(method, depth - 1)

def start(method, depth):
    if depth:
        worker = multiprocessing.get_context(method).Process(target=report, args=(method, depth))
        worker.start()
        worker.join()

if __name__ == "__main__":
    import onnxrun
    onnxrun.replace_onnxruntime()
    start(sys.argv[1], 2)
"""
IN_WORKERS = ["onnxrun._ort_session False"] * 2


def python(folder, script, *arguments, flags=(), path=None):
    (folder / "script.py").write_text(script)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))} if path else None
    command = [sys.executable, *flags, "script.py", *arguments]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).splitlines()


def only(folder, *packages):
    """Arguments for a Python that has no other packages."""
    (folder / "packages").mkdir()
    for name in packages:
        source = Path(importlib.util.find_spec(name).origin).parent
        (folder / "packages" / name).symlink_to(source)
    return {"flags": ["-S"], "path": [folder / "packages"]}


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_it_reaches_workers_and_theirs(tmp_path, method):
    assert python(tmp_path, WORKERS, method, flags=["-W", "error::UserWarning"]) == IN_WORKERS


def test_it_reaches_workers_where_onnxruntime_is_absent(tmp_path):
    assert python(tmp_path, WORKERS, "spawn", **only(tmp_path, "numpy", "onnxrun")) == IN_WORKERS


def test_other_programs_and_a_sitecustomize_are_left_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    script = """
import multiprocessing, os, subprocess, sys
if __name__ == "__main__":
    import onnxrun
    before = dict(os.environ)
    onnxrun.replace_onnxruntime()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(eval, ["__import__('sys').customized"]), os.environ == before, flush=True)
    subprocess.run([sys.executable, "-c", "import onnxruntime; print(onnxruntime.__file__)"])
"""
    lines = python(tmp_path, script, path=[tmp_path, *sys.path])
    assert lines == ["True True", onnxruntime.__file__]


def test_a_worker_that_cannot_import_onnxrun_warns_and_works(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("""
import sys
if "--multiprocessing-fork" in sys.argv:
    sys.modules["onnxrun"], sys.stderr = None, sys.stdout
""")
    script = """
import multiprocessing
if __name__ == "__main__":
    import onnxrun
    onnxrun.replace_onnxruntime()
    worker = multiprocessing.get_context("spawn").Process(target=print, args=["working"])
    worker.start()
    worker.join()
"""
    lines = python(tmp_path, script, path=[tmp_path, *sys.path])
    assert "cannot replace onnxruntime" in lines[0]
    assert lines[-1] == "working"


def test_libraries_find_a_distribution_where_none_is_installed(tmp_path):
    script = """
import importlib.metadata, importlib.util, onnxrun
print(importlib.util.find_spec("onnxruntime"))
onnxrun.replace_onnxruntime()
import onnxruntime
from onnxruntime.transformers.io_binding_helper import TypeHelper
print(importlib.metadata.version("onnxruntime") == onnxruntime.__version__)
print(list(importlib.metadata.distributions()))
print(importlib.util.find_spec("onnxruntime.quantization"))
print(TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__)
"""
    lines = python(tmp_path, script, **only(tmp_path, "numpy", "onnxrun"))
    assert lines == ["None", "True", "[]", "None", "float64"]
