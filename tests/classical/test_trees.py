"""Tree ensembles of every form, against a plain walk, and those that are malformed."""

import operator

import numpy as np
import onnx
import pytest

import onnxrun
from classical.support import ml_model
from differential import THREADS, Draw, seeds
from support import assert_close, assert_same, load, reference

TESTS = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
    "BRANCH_MEMBER": np.isin,
}
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
EDGES = [-np.inf, -1e38, -1, -1e-45, -0.0, 0, 0.1, np.nextafter(np.float32(0.1), 1), 2, np.inf]
FEATURES, TARGETS = 3, 3


def random_tree(draw, depth, modes):
    """A leaf is a target and a weight, and any other node a dict."""
    if depth == 0:
        return draw.int(0, TARGETS - 1), draw.int(-8, 8) / 4
    mode = draw.pick(*modes)
    count = draw.int(1, 4) if mode == "BRANCH_MEMBER" else 1
    return {
        "mode": mode,
        "feature": draw.int(0, FEATURES - 1),
        "values": [draw.pick(*EDGES) for _ in range(count)],
        "nan": draw.flag(),
        "sides": [random_tree(draw, draw.int(0, depth - 1), modes) for _ in range(2)],
    }


def walked(trees, x, aggregate, dtype):
    def leaf_of(node, row):
        while isinstance(node, dict):
            value, limits = np.float64(row[node["feature"]]), np.float64(dtype(node["values"]))
            is_true = TESTS[node["mode"]](value, limits).all() or (node["nan"] and np.isnan(value))
            node = node["sides"][0 if is_true else 1]
        return node

    combine = {"MIN": min, "MAX": max}.get(aggregate, sum)
    y = np.zeros((len(x), TARGETS))
    for i, row in enumerate(x):
        leaves = [leaf_of(tree, row) for tree in trees]
        for target in range(TARGETS):
            y[i, target] = combine([weight for at, weight in leaves if at == target] or [0])
    return y / len(trees) if aggregate == "AVERAGE" else y


def numbered(trees, draw):
    """The attributes of a TreeEnsembleRegressor, with the nodes after the roots in any order."""
    nodes, weights = [], []

    def add(tree, node):
        number = 100 - 3 * len(nodes)
        row = {"treeids": 7 * tree, "nodeids": number, "featureids": 0, "modes": "LEAF"}
        row |= {"values": 0.0, "truenodeids": 0, "falsenodeids": 0, "missing_value_tracks_true": 0}
        nodes.append(row)
        if isinstance(node, dict):
            row["featureids"], row["modes"] = node["feature"], node["mode"]
            row["values"], row["missing_value_tracks_true"] = float(node["values"][0]), node["nan"]
            row["truenodeids"], row["falsenodeids"] = (add(tree, side) for side in node["sides"])
        else:
            weights.append(
                {"treeids": 7 * tree, "nodeids": number, "ids": node[0], "weights": node[1]}
            )
        return number

    roots = [add(i, tree) for i, tree in enumerate(trees)]
    nodes = [nodes[i] for i in draw.permutation(len(nodes))]
    nodes.sort(key=lambda row: row["nodeids"] not in roots)
    return {
        f"{prefix}_{name}": [row[name] for row in rows]
        for prefix, rows in (("nodes", nodes), ("target", weights))
        for name in rows[0]
    }


def indexed(trees, dtype):
    """The attributes of a TreeEnsemble."""
    nodes, leaves, members = [], [], []

    def add(node):
        if not isinstance(node, dict):
            leaves.append(node)
            return len(leaves) - 1, 1
        position, row = len(nodes), {"featureids": node["feature"], "splits": node["values"][0]}
        row |= {"modes": list(TESTS).index(node["mode"]), "missing_value_tracks_true": node["nan"]}
        nodes.append(row)
        members.extend([*node["values"], np.nan] if node["mode"] == "BRANCH_MEMBER" else [])
        for name, side in zip(("true", "false"), node["sides"], strict=True):
            row[f"{name}nodeids"], row[f"{name}leafs"] = add(side)
        return position, 0

    given = {"tree_roots": [add(tree)[0] for tree in trees]}
    given |= {f"nodes_{name}": [row[name] for row in nodes] for name in nodes[0]}
    given["leaf_targetids"], weights = zip(*leaves, strict=True)
    return given | {
        "nodes_modes": np.uint8(given["nodes_modes"]),
        "nodes_splits": dtype(given["nodes_splits"]),
        "leaf_weights": dtype(weights),
        "membership_values": dtype(members),
    }


def samples(draw, count, dtype):
    return dtype(draw.rng.choice([*EDGES, np.nan, -np.nan, 0.5], (count, FEATURES)))


@seeds(12)
def test_a_regressor_takes_each_branch_as_a_plain_walk_does(seed):
    draw = Draw(seed)
    trees = [random_tree(draw, draw.int(0, 6), list(TESTS)[:6]) for _ in range(draw.pick(1, 8, 19))]
    aggregate, dtype = draw.pick(*AGGREGATES), draw.pick(np.float32, np.float64)
    given = numbered(trees, draw) | {"aggregate_function": aggregate, "n_targets": TARGETS}
    model = ml_model("TreeEnsembleRegressor", {"x": dtype}, **given)
    session = load(model, threads=draw.pick(*THREADS))
    for count in (1, 0, 7, 203):
        x = samples(draw, count, dtype)
        assert_close(
            session.run({"x": x})["y"], np.float32(walked(trees, x, aggregate, np.float32))
        )


@seeds(12)
def test_the_indexed_form_does_too(seed):
    draw = Draw(seed)
    trees = [random_tree(draw, draw.int(1, 6), TESTS) for _ in range(draw.pick(1, 8, 19))]
    aggregate, dtype = draw.int(0, 3), draw.pick(np.float32, np.float64)
    given = indexed(trees, dtype) | {"aggregate_function": aggregate, "n_targets": TARGETS}
    session = load(ml_model("TreeEnsemble", {"x": dtype}, version=5, **given))
    for count in (1, 203):
        x = samples(draw, count, dtype)
        assert_close(
            session.run({"x": x})["y"], dtype(walked(trees, x, AGGREGATES[aggregate], dtype))
        )


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
WEIGHTS = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [0.2, 0.7]}
REGRESSOR = STUMP | {f"target_{name}": value for name, value in WEIGHTS.items()} | {"n_targets": 1}
CLASSIFIER = STUMP | {f"class_{name}": value for name, value in WEIGHTS.items()}
INDEXED = {
    "n_targets": 1,
    "tree_roots": [0],
    "nodes_featureids": [1],
    "nodes_modes": np.uint8([0]),
    "nodes_splits": np.float32([0.5]),
    "nodes_truenodeids": [0],
    "nodes_trueleafs": [1],
    "nodes_falsenodeids": [1],
    "nodes_falseleafs": [1],
    "leaf_targetids": [0, 0],
    "leaf_weights": np.float32([0.2, 0.7]),
}
BOTH_SIDES = {"x": np.float32([[0, 0], [0, 1]])}


@pytest.mark.parametrize("base", [None, [0.1]])
@pytest.mark.parametrize("weights", [[0.2, 0.7], [-0.4, 0.3]])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_two_classes_may_share_one_score(transform, weights, base):
    given = CLASSIFIER | {"class_weights": weights, "post_transform": transform}
    given |= {"base_values": base, "classlabels_strings": ["no", "yes"]}
    model = ml_model("TreeEnsembleClassifier", {"x": np.float32}, ["label", "y"], **given)
    actual = load(model).run(BOTH_SIDES)
    assert_close(actual["y"], reference(model, BOTH_SIDES)["y"])
    assert list(actual["label"]) == [["no", "yes"][i] for i in actual["y"].argmax(1)]


def test_a_leaf_may_have_no_weight_and_a_tree_may_be_a_leaf():
    given = {
        name: value[1:] if name.startswith("nodes") else value for name, value in REGRESSOR.items()
    }
    given |= {"nodes_treeids": [0, 1], "target_treeids": [0, 0], "target_nodeids": [1, 1]}
    session = load(ml_model("TreeEnsembleRegressor", {"x": np.float32}, **given))
    assert_close(session.run({"x": np.zeros((2, 0), np.float32)})["y"], np.float32([[0.9], [0.9]]))


def test_a_large_tensor_attribute_is_read_by_check_too(tmp_path):
    count = 5000
    chain = {name: np.resize(value, count) for name, value in INDEXED.items() if "nodes" in name}
    chain = {k: v if isinstance(INDEXED[k], np.ndarray) else v.tolist() for k, v in chain.items()}
    chain["nodes_falsenodeids"] = [*range(1, count), 1]
    chain["nodes_falseleafs"] = [0] * (count - 1) + [1]
    model = ml_model("TreeEnsemble", {"x": np.float32}, version=5, **INDEXED | chain)
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, convert_attribute=True)
    assert onnxrun.check(path).problems == []
    assert_same(onnxrun.Session(path).run(BOTH_SIDES)["y"], np.float32([[0.2], [0.7]]))


@pytest.mark.parametrize(
    ("form", "change", "message"),
    [
        (REGRESSOR, {"nodes_truenodeids": [0, 0, 0]}, "has a tree with a cycle"),
        (REGRESSOR, {"nodes_modes": ["BRANCH_LT", "BRANCH_EQ", "LEAF"]}, "has a tree with a cycle"),
        (REGRESSOR, {"nodes_falsenodeids": [9, 0, 0]}, "node 9 of tree 0, which does not exist"),
        (REGRESSOR, {"nodes_treeids": [0, 0, 1]}, "node 2 of tree 0, which does not exist"),
        (REGRESSOR, {"nodes_nodeids": [0, 1, 1]}, "node 1 of tree 0, which exists twice"),
        (REGRESSOR, {"nodes_featureids": [-1, 0, 0]}, "names feature -1"),
        (REGRESSOR, {"nodes_featureids": [2, 0, 0]}, "reads feature 2, but gets only 2"),
        (REGRESSOR, {"nodes_values": [0.5]}, "needs 3 entries in nodes_values, but has 1"),
        (REGRESSOR, {"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown mode 'BRANCH'"),
        (REGRESSOR, {"target_ids": [0, 1]}, "names target 1"),
        (REGRESSOR, {"target_nodeids": [1, 5]}, "node 5 of tree 0"),
        (REGRESSOR, {"base_values": [1.0, 2.0]}, "needs 1 entry in base_values"),
        (REGRESSOR, {"n_targets": 2**40}, "more than 2\\^31"),
        (INDEXED, {"nodes_trueleafs": [0]}, "has a tree with a cycle"),
        (INDEXED, {"nodes_falsenodeids": [2]}, "names leaf 2"),
        (INDEXED, {"tree_roots": [1]}, "names node 1"),
        (INDEXED, {"leaf_targetids": [0, -1]}, "names target -1"),
        (INDEXED, {"nodes_modes": np.uint8([6])}, "too few sets"),
        (INDEXED, {"nodes_modes": np.uint8([7])}, "unknown mode 7"),
        (INDEXED, {"aggregate_function": 4}, "unknown aggregate_function 4"),
    ],
)
def test_a_malformed_tree_is_refused_at_load(form, change, message):
    op, version = ("TreeEnsemble", 5) if form is INDEXED else ("TreeEnsembleRegressor", 3)
    model = ml_model(op, {"x": (np.float32, ["n", 2])}, version=version, **form | change)
    with pytest.raises(onnxrun.Error, match=message) as caught:
        load(model)
    assert caught.value.node == "culprit"
