"""Broken models, each beside the network that it was meant to be."""

import json
import re

import numpy as np
import pytest

import onnxrun
from support import build, normal, saved


def variants(graph, opset=17, **weights):
    """The broken and the meant model. `{{broken|meant}}` marks where they differ."""

    def version(side):
        text = re.sub(r"\{\{(.*?)\|(.*?)\}\}", lambda match: match[side], graph, flags=re.S)
        # A list of numbers among a node's inputs becomes a constant.
        lists = {}

        def constant(match):
            lists[name := f"list{len(lists)}"] = np.int64(json.loads(match[1]))
            return name

        return build(re.sub(r"@(\[.*?\])", constant, text), opset, **weights, **lists)

    return version(1), version(2)


def runs(*shapes):
    return [{"x": normal(*shape)} for shape in shapes]


def checked(model, folder):
    return "\n".join(problem.message for problem in onnxrun.check(saved(model, folder)).problems)


def refusal(model, folder, **options):
    with pytest.raises(onnxrun.Error, match="nothing was written") as failure:
        onnxrun.repair(saved(model, folder), folder / "fixed.onnx", **options)
    assert not (folder / "fixed.onnx").exists()
    return str(failure.value)
