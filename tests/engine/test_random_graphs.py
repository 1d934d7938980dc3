import numpy as np
import pytest

from differential import Draw, check, seeds
from random_graph import Graph, arithmetic_on_sizes


@seeds(150)
@pytest.mark.parametrize("with_empty_run", [False, True])
def test_random_graphs_match_onnx_runtime(seed, with_empty_run):
    draw = Draw(seed)
    graph = Graph(draw, with_empty_run)
    graph.grow(draw.int(3, 24))
    # Any tensor may be an output as well: an input, an alias, or one that is used again.
    chosen = [graph.tensors[-1], *(draw.pick(*graph.tensors) for _ in range(draw.int(0, 3)))]
    outputs = ", ".join(dict.fromkeys(tensor.name for tensor in chosen))
    before = [{name: x.copy() for name, x in run.items()} for run in graph.runs]
    check(graph.body, graph.runs, outputs, **graph.weights)
    np.testing.assert_equal(graph.runs, before)


@seeds(60)
def test_random_arithmetic_on_sizes_matches_onnx_runtime(seed):
    graph, values = arithmetic_on_sizes(Draw(seed))
    check(graph.body, graph.runs, ", ".join(values), **graph.weights)
