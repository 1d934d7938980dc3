"""Small models that would keep the reasoning about their sizes busy for years."""

import numpy as np
import pytest

import onnxrun
from support import build, load, normal, saved


def nested_loops(depth):
    """Each Loop makes what it carries grow, so each has to look at its body twice."""
    body = "out0 = Identity(x)"
    for i in range(1, depth + 1):
        body = f"""out{i} = Loop(trips, "", x) <
            body = b (int64 i{i}, bool c{i}, v{i}) => (c{i}, r{i}) {{
                {body} r{i} = Concat<axis = 0>(v{i}, out{i - 1})
            }}>"""
    return build(f"g (int64 trips, float[2] x) => (y) {{ {body} y = Identity(out{depth}) }}")


def test_loops_may_be_nested_far_deeper_than_in_real_models():
    assert load(nested_loops(10)).run({"trips": 1, "x": [1, 2]})["y"].tolist() == [1, 2] * 11


def test_loops_that_are_nested_too_deeply_are_refused():
    with pytest.raises(onnxrun.Error, match="nested too deeply") as caught:
        load(nested_loops(28))
    assert caught.value.kind == "unsupported"
    assert load(nested_loops(1)).run({"trips": 1, "x": [3, 4]})["y"].tolist() == [3, 4, 3, 4]


def test_a_proof_with_too_many_cases_is_refused(tmp_path):
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(200))
    body = " ".join(f"s{i} = Shape(x{i})" for i in range(200))
    for group in range(5):
        sizes = ", ".join(f"s{i}" for i in range(group, 200, 5))
        body += f" least{group} = Min({sizes}) sum{group + 1} = Add(sum{group}, least{group})"
    model = build(f"g ({inputs}) => (y) {{ {body} y = Less(sum5, cap) }}", sum0=[0], cap=[1000])
    with pytest.raises(onnxrun.Error, match="too intricate"):
        onnxrun.shapes(saved(model, tmp_path))


def many_ones():
    """Sizes that were 1 in the trace can be dealt out to the target's 1s in countless ways."""
    axes = ", ".join(f"n{i}" for i in range(14))
    graph = f"g (float[{axes}, h, 3] x) => (y) {{ y = Reshape(x, target) }}"
    return build(graph, target=[1] * 30 + [3, 2])


def test_a_repair_with_too_many_readings_is_refused(tmp_path):
    with pytest.raises(onnxrun.Error, match="too many ways to read"):
        onnxrun.repair(saved(many_ones(), tmp_path), tmp_path / "fixed.onnx")
    assert not (tmp_path / "fixed.onnx").exists()


def test_a_failed_run_is_explained_although_the_search_for_advice_gives_up():
    with pytest.raises(onnxrun.Error, match="cannot turn") as caught:
        load(many_ones()).run({"x": normal(*[1] * 14, 5, 3)})
    assert caught.value.kind == "shape"


def test_repairs_of_a_model_that_never_ends_cannot_be_compared(tmp_path):
    model = build(
        """g (float[n, 4] x) => (y) {
            lifted = Reshape(x, target)
            y = Loop("", yes, lifted) <body = b (int64 i, bool c, v) => (c, v) {}>
        }""",
        target=[1, 1, 4],
        yes=np.array(True),
    )
    with pytest.raises(onnxrun.Error, match="several repairs fit"):
        onnxrun.repair(saved(model, tmp_path), tmp_path / "fixed.onnx")
