"""The project's own checks of its structure find what they are there for."""

import runpy
from pathlib import Path

import pytest

LINT = runpy.run_path(str(Path(__file__).parents[1] / "tools/lint.py"))


@pytest.mark.parametrize(
    ("name", "code", "fault"),
    [
        ("kernels/ops/a.cpp", '#include "kernels/native/b.h"', None),
        ("kernels/core/a.cpp", '#include "kernels/native/b.h"', "later layer or part"),
        ("shape/repair/a.cpp", '#include "kernels/native/b.h"', "later layer or part"),
        ("kernels/a.cpp", "", "none of its layer's parts"),
        ("kernels/onednn/a.cpp", "dnnl::engine engine;", None),
        ("kernels/ops/a.cpp", "// Unlike a dnnl::engine.", None),
        ("kernels/ops/a.cpp", "dnnl::engine engine;", "kernels/onednn/ alone"),
        ("kernels/native/a.cpp", "HWY_INLINE void f();", "kernels/simd/ alone"),
        ("engine/api/a.cpp", "onnx::ModelProto proto;", "graph/onnx/ alone"),
        ("graph/ir/a.cpp", "#include <google/protobuf/arena.h>", "graph/onnx/ alone"),
    ],
)
def test_structure(name, code, fault, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, text in {Path("kernels/native/b.h"): "", Path(name): code}.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    faults = list(LINT["structure_faults"](Path(name)))
    assert len(faults) == (1 if fault else 0)
    assert all(fault in each for each in faults)
