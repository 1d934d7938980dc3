"""A plugin for pytest that keeps the small models and array files of the tests, for the fuzzers."""

import hashlib
import os
from pathlib import Path

import onnx
import pytest

LARGEST = 2048


def pytest_addoption(parser):
    parser.addoption("--seeds", type=Path, required=True)


def keep(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / hashlib.sha1(contents).hexdigest()).write_bytes(contents)


@pytest.fixture(autouse=True, scope="session")
def keep_seeds(request, tmp_path_factory):
    folder = request.config.getoption("--seeds")
    seen = set()
    serialize = onnx.ModelProto.SerializeToString

    def serialize_and_keep(model, **options):
        contents = serialize(model, **options)
        test = os.environ["PYTEST_CURRENT_TEST"]
        # These models are made to be slow, and would leave no time for the others.
        if test.startswith("tests/shape/test_work_limit.py"):
            return contents
        nodes = model.graph.node
        kind = frozenset((x.op_type, len(x.input), *(a.name for a in x.attribute)) for x in nodes)
        # Checking and repairing are slow, so their fuzzer starts from their own tests alone.
        for group in ("models", "shapes") if test.startswith("tests/shape/") else ("models",):
            if len(contents) <= LARGEST and (group, kind) not in seen:
                seen.add((group, kind))
                keep(folder / group, contents)
        return contents

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx.ModelProto, "SerializeToString", serialize_and_keep)
        yield
    for path in tmp_path_factory.getbasetemp().rglob("*"):
        if (
            path.suffix in (".npy", ".npz", ".pb")
            and path.is_file()
            and path.stat().st_size <= LARGEST
        ):
            keep(folder / "arrays", path.read_bytes())
