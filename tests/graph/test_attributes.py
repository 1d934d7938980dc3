"""An attribute that its operator lacks is refused, since ignoring it would change the result."""

import re
from pathlib import Path

import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import onnxrun
from support import assert_same, build, load, normal

MANUAL = (Path(__file__).parents[2] / "docs/operators.md").read_text()
SUPPORTED = set(re.findall(r"^\| ([\w.]+) \| \d", MANUAL, re.MULTILINE))
TAKE_ANYTHING = {"LayerNormalization", "SimplifiedLayerNormalization"}


@pytest.mark.parametrize(
    ("opset", "node", "message"),
    [
        (17, "LeakyRelu<alpah = 0.5>(x)", "takes no attribute 'alpah'; .*'alpha'"),
        (17, "MaxPool<kernel_shape = [2], stride = [2]>(x)", "did you mean 'strides'"),
        (17, "Relu<alpha = 0.5>(x)", "takes no attribute 'alpha'; there are none"),
        (17, "Clip<min = 0.0>(x)", "'min' only before opset 11, but the model has opset 17"),
        (9, "MaxPool<kernel_shape = [2], ceil_mode = 1>(x)", "only from opset 10 on"),
        (17, "LeakyRelu<alpha = 0.5, alpha = 0.1>(x)", "has the attribute 'alpha' twice"),
        (17, "com.microsoft.QuickGelu<beta = 2.0>(x)", "takes no attribute 'beta'"),
    ],
)
def test_says_what_is_wrong_with_an_attribute(opset, node, message):
    with pytest.raises(onnxrun.Error, match=message) as caught:
        load(build(f"g (float[1,2,3] x) => (y) {{ [culprit] y = {node} }}", opset))
    # An attribute that no opset has may be newer than onnxrun.
    kind = "unsupported" if "takes no attribute" in str(caught.value) else "model"
    assert (caught.value.kind, caught.value.node) == (kind, "culprit")


def test_a_tool_may_keep_its_notes():
    session, x = load(build("g (float[2] x) => (y) { y = Neg<__device = 1>(x) }")), normal(2)
    assert_same(session.run({"x": x})["y"], -x)


def is_refused(schema, name):
    node = onnx.helper.make_node(schema.name, [], ["y"], domain=schema.domain, **{name: 1})
    opset = onnx.helper.make_opsetid(schema.domain, schema.since_version)
    model = onnx.helper.make_model(onnx.GraphProto(node=[node]), opset_imports=[opset])
    model.graph.output.add(name="missing")  # So that loading ends soon after the attributes.
    with pytest.raises(onnxrun.Error) as caught:
        load(model)
    return bool(re.search("takes (no|the) attribute", str(caught.value)))


def test_each_version_of_each_operator_takes_the_attributes_of_its_schema():
    standard = onnx.defs.get_all_schemas_with_history()
    # ONNX Runtime has its own operators, and those that the standard has retired.
    known = {(each.domain, each.name) for each in standard}
    others = [each for each in get_all_operator_schema() if (each.domain, each.name) not in known]
    versions = {}
    for schema in [*standard, *others]:
        versions.setdefault(f"{schema.domain}.{schema.name}".lstrip("."), []).append(schema)
    checked = {op for op in SUPPORTED if op.rpartition(".")[2] not in TAKE_ANYTHING}
    assert len(checked) > 200
    for op in checked:
        names = {"unheard_of"}.union(*(each.attributes for each in versions[op]))
        names.discard("consumed_inputs")
        for schema in versions[op]:
            refused = {name for name in names if is_refused(schema, name)}
            assert refused == names - set(schema.attributes), (op, schema.since_version)
