"""Tests what ./dev wheel has written, where neither the checkout nor its build exists."""

import re
import shutil
import zipfile

import pytest

from install.user import ROOT, RUNS_A_MODEL, SYSTEM_PYTHON, assert_examples_build, shell

OTHERS = ["numpy", "onnx", "onnxruntime", "torch"]
ORDERS = [
    order
    for others in [*OTHERS, " ".join(OTHERS), " ".join(reversed(OTHERS))]
    for order in (f"{others} onnxrun", f"onnxrun {others}")
]
# Of what the engine links, and of what is compiled into it.
BUNDLED = [
    "cli11",
    "fmt",
    "libabseil",
    "libgomp",
    "libhwy",
    "libonnx",
    "libprotobuf",
    "libre2",
    "libstdcxx",
    "libutf8proc",
    "libzlib",
    "nanobind",
    "nlohmann_json",
    "onednn",
]


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return shutil.copytree(ROOT / "build/dist", tmp_path_factory.mktemp("release") / "dist")


@pytest.fixture(scope="module")
def crowded(dist):
    """A venv of the system's Python, with the wheel and the other packages from PyPI."""
    shell(
        f"""{SYSTEM_PYTHON} -m venv ../venv; . ../venv/bin/activate
        pip install auditwheel pytest {" ".join(OTHERS)}
        pip install --no-index --find-links . onnxrun""",
        dist,
    )
    shutil.copy(ROOT / "tests/install/neighbours.py", dist.parent)
    return dist.parent / "venv"


@pytest.fixture(scope="module")
def oldest_runtime(dist):
    """GCC 8's, as on the oldest systems that manylinux_2_28 covers."""
    shell("micromamba create -y -c conda-forge -p ../gcc8 libstdcxx-ng=8.5 libgcc-ng=8.5", dist)
    return dist.parent / "gcc8/lib"


@pytest.mark.parametrize("tag", ["cp310-cp310", "cp311-cp311", "cp312-abi3"])
def test_a_wheel_is_small_portable_and_credits_what_it_bundles(dist, crowded, tag):
    (wheel,) = dist.glob(f"*-{tag}-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size <= 28e6
    verdict = " ".join(shell(f"{crowded}/bin/auditwheel show {wheel}", dist).split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)_x86_64"', verdict)[1]) <= 28
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA")))
    assert re.findall(rb"Requires-Dist: (\w+)", metadata) == [b"numpy"]
    for package in BUNDLED:
        assert any(f".dist-info/licenses/{package}" in name for name in names), package


@pytest.mark.parametrize("tag", ["cp310-cp310", "cp311-cp311", "cp312-abi3"])
def test_a_lean_wheel_unpacks_to_less_than_20_mb(dist, tag):
    (wheel,) = dist.glob(f"lean/*-{tag}-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert sum(member.file_size for member in archive.infolist()) < 20e6
        assert not [name for name in archive.namelist() if "dnn" in name]


def test_the_lean_wheel_runs_models_and_says_that_it_lacks_onednn(dist, examples):
    printed = shell(
        f"""{SYSTEM_PYTHON} -m venv ../venv; . ../venv/bin/activate
        pip install numpy; pip install --no-index --find-links {dist}/lean onnxrun
        {RUNS_A_MODEL}
        ! onnxrun conv3d_batchnorm.onnx --input clip.npy --backend onednn""",
        examples,
    )
    assert "the lean build of onnxrun, which has no backend 'onednn'" in printed


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13", "3.14"])
def test_each_python_finds_its_wheel(dist, examples, version):
    shell(
        f"""micromamba create --yes --channel conda-forge --prefix ../python python={version}
        ../python/bin/python -m venv ../venv; . ../venv/bin/activate
        pip install --only-binary :all: numpy; pip install --no-index --find-links {dist} onnxrun
        {RUNS_A_MODEL}""",
        examples,
    )


@pytest.mark.parametrize("order", ORDERS)
def test_the_wheel_lives_with_other_packages(crowded, examples, order):
    printed = shell(
        f"timeout 200 {crowded}/bin/python {crowded}/../neighbours.py {order}", examples
    )
    assert printed.splitlines()[-1].startswith(str(crowded))


@pytest.mark.parametrize("order", ORDERS)
def test_dev_exec_lives_with_other_packages(crowded, examples, order):
    script = f"{ROOT}/dev exec timeout 200 {crowded}/bin/python {crowded}/../neighbours.py {order}"
    printed = shell(script, examples, sees_checkout=True)
    assert printed.splitlines()[-1].startswith(str(ROOT))


def test_the_wheel_needs_no_newer_runtime_than_its_tag_allows(crowded, examples, oldest_runtime):
    variables = f"LD_BIND_NOW=1 LD_LIBRARY_PATH={oldest_runtime}"
    shell(f"{variables} {crowded}/bin/python {crowded}/../neighbours.py onnxrun", examples)


def test_the_archive_works_wherever_it_is_put(dist, examples, oldest_runtime):
    prefix = examples.parent / "elsewhere"
    shell(f"tar -xf {dist}/*.tar.gz; mv onnxrun-* {prefix}", examples.parent)
    assert_examples_build(prefix, examples)
    command = f"env -i LD_BIND_NOW=1 LD_LIBRARY_PATH={oldest_runtime} {prefix}/bin/onnxrun"
    shell(f"{command} conv3d_batchnorm.onnx --input clip.npy --output all.npz", examples)
    assert "error: " in shell(f"{command} clip.npy || test $? = 1", examples)
    headers = "".join(path.read_text() for path in prefix.rglob("*.h"))
    for name in re.findall(r"#include <(.*)>", headers):
        assert name.startswith("onnxrun/") or re.fullmatch(r"\w+|std\w+\.h", name)
