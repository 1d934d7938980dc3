"""The forms of ai.onnx.ml that today's exporters do not write, and maps in each interface."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import onnxrun
from classical.support import declared, ml_model
from support import assert_close, assert_same, command, load, normal, reference, saved

NAN = float("nan")
X = normal(5, 2)
WORDS = np.array([["b", "a"], ["", "stranger"]], object)
NUMBERS = np.int64([[7, 1], [-1, 0]])
LINEAR = {"coefficients": [0.1, 0.05, 0.0, 0.0, -0.1, 0.02], "intercepts": [0.5, 0.0, 0.4]}
THREE = {"classlabels_ints": [5, 7, 9]}
SUPPORTS = {"support_vectors": normal(8).tolist(), "kernel_params": [0.3, 1.0, 2.0]}
SVC = SUPPORTS | THREE | {"coefficients": normal(8, seed=1).tolist(), "rho": [0.1, -0.2, 0.3]}


@pytest.mark.parametrize(
    ("op", "feeds", "attributes"),
    [
        ("ArrayFeatureExtractor", [X[0], np.int64([[1], [0], [1]])], {}),
        ("ArrayFeatureExtractor", [WORDS, np.array(1)], {}),
        ("Binarizer", [X], {"threshold": 0.25}),
        ("CategoryMapper", [WORDS], {"cats_strings": ["a", "b"], "cats_int64s": [7, 1]}),
        ("CategoryMapper", [NUMBERS], {"cats_strings": ["a", "b"], "cats_int64s": [7, 1]}),
        ("FeatureVectorizer", [X, X], {"inputdimensions": [3, 1]}),
        ("FeatureVectorizer", [NUMBERS[0]], {"inputdimensions": [2]}),
        ("Imputer", [NUMBERS], {"imputed_value_int64s": [4, 5], "replaced_value_int64": -1}),
        ("Imputer", [np.float32([[0, NAN, 2]])], {"imputed_value_floats": [9.0]}),
        ("Scaler", [1.7e9 + np.float64([[1, 50]])], {"offset": [1.7e9], "scale": [2.0]}),
        ("LabelEncoder", [WORDS], {"version": 1, "classes_strings": ["a", "b"]}),
        ("LabelEncoder", [NUMBERS], {"version": 1, "classes_strings": ["a", "b"]}),
        ("LabelEncoder", [NUMBERS], {"keys_int64s": [7, 0], "values_floats": [0.5, 2.0]}),
        (
            "LabelEncoder",
            [np.float32([NAN, -0.0, 1])],
            {"version": 4, "keys_floats": [0.0, NAN], "values_strings": ["zero", "nan"]},
        ),
        *[
            ("LinearClassifier", [x], LINEAR | THREE | {"post_transform": transform})
            for x in (X, X[0])
            for transform in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
        ],
        ("LinearRegressor", [X], LINEAR | {"targets": 3}),
        (
            "LinearRegressor",
            [X],
            {"coefficients": [0.1, 0.1], "intercepts": [0.5], "post_transform": "PROBIT"},
        ),
        *[
            ("Normalizer", [np.float32([[-4, 2], [0, 0]])], {"norm": x})
            for x in ("MAX", "L1", "L2")
        ],
        ("OneHotEncoder", [np.float32([[1.5, 3]])], {"cats_int64s": [2, 1]}),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["a", ""]}),
        ("Scaler", [NUMBERS], {"scale": [2.0], "offset": [0.5]}),
        *[
            ("SVMClassifier", [X], SVC | {"kernel_type": kernel, "vectors_per_class": [1, 2, 1]})
            for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")
        ],
        (
            "SVMClassifier",
            [X],
            THREE
            | {"coefficients": LINEAR["coefficients"], "rho": [0.5], "kernel_params": [0.0] * 3},
        ),
        (
            "SVMRegressor",
            [X],
            {"coefficients": [1.0, -2.0], "rho": [0.5], "kernel_params": [0.0] * 3},
        ),
        (
            "SVMRegressor",
            [X],
            SUPPORTS
            | {"coefficients": [1.0, -2, 3, -1], "rho": [0.1], "n_supports": 4, "one_class": 1},
        ),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_agrees_with_onnx_runtime(op, feeds, attributes):
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(feeds)}
    outputs = ["label", "y"] if op.endswith("Classifier") else ["y"]
    model = ml_model(op, {name: x.dtype for name, x in feeds.items()}, outputs, **attributes)
    for session in (load(model), load(model, optimize=False)):
        for name, expected in reference(model, feeds).items():
            assert_close(session.run(feeds)[name], expected)


@pytest.mark.parametrize(
    ("op", "x", "attributes", "message"),
    [
        (
            "OneHotEncoder",
            WORDS,
            {"cats_strings": ["a", "b", ""], "zeros": 0},
            "got 'stranger', which",
        ),
        (
            "LabelEncoder",
            X,
            {"keys_strings": ["a"], "values_int64s": [1]},
            "cannot look float32 up",
        ),
        ("LabelEncoder", WORDS, {"keys_strings": ["a"], "values_int64s": [1, 2]}, "needs 1 entry"),
        ("LinearRegressor", X, {"coefficients": [1.0] * 3}, "inner sizes"),
        (
            "LinearRegressor",
            X,
            {"coefficients": [1.0] * 3, "targets": 2},
            "cannot cut the 3 entries",
        ),
        ("SVMClassifier", X, SVC | {"vectors_per_class": [2, 2]}, "3 entries in vectors_per_class"),
        ("SVMClassifier", X, SVC | {"vectors_per_class": [5, -2, 1]}, "impossible count"),
        ("Scaler", X[:, :1], {"offset": [1.0] * 3}, "the Reshape in Scaler 'culprit'"),
        ("Imputer", X[:, :1], {"imputed_value_floats": [1.0] * 3}, "in Imputer 'culprit'"),
        ("ZipMap", X, {"classlabels_int64s": [1, 2, 3]}, "one for each label"),
        ("DictVectorizer", X, {"int64_vocabulary": [1]}, "needs a map as X"),
    ],
)
def test_refusals_name_the_node(op, x, attributes, message):
    with pytest.raises(onnxrun.Error, match=message) as caught:
        load(ml_model(op, {"x": x.dtype}, **attributes)).run({"x": x})
    assert caught.value.node == "culprit"


def zipping(**labels):
    return ml_model("ZipMap", {"x": (np.float32, ["n", 2])}, **labels)


@pytest.mark.parametrize(
    "labels", [{"classlabels_int64s": [7, 3]}, {"classlabels_strings": ["é", "b"]}]
)
def test_zip_map_gives_a_list_of_dicts(labels):
    model = zipping(**labels)
    judge = onnxruntime.InferenceSession(model.SerializeToString())
    session = pickle.loads(pickle.dumps(onnxrun.InferenceSession(model.SerializeToString())))
    for x in (X, X[:0], X[:1]):
        (actual,), (expected,) = session.run(None, {"x": x}), judge.run(None, {"x": x})
        assert [list(row.items()) for row in actual] == [list(row.items()) for row in expected]
    (ours,), (theirs,) = session.get_outputs(), judge.get_outputs()
    assert (ours.type, ours.shape) == (theirs.type, theirs.shape)
    (value,) = session.run_with_ort_values(None, {"x": onnxrun.OrtValue.ortvalue_from_numpy(X)})
    assert (value.data_type(), value.is_tensor_sequence()) == (theirs.type, False)


def maps_of(keys, values):
    kind = helper.make_sequence_type_proto(declared("", {keys: values}).type)
    return helper.make_value_info("y", kind)


@pytest.mark.parametrize(
    ("op", "wrong"),
    [
        ("ZipMap", maps_of(np.int64, np.float32)),
        ("ZipMap", maps_of(object, np.float64)),
        ("ZipMap", declared("y", (np.float32, ["n", 2]))),
        ("Binarizer", maps_of(object, np.float32)),
    ],
)
def test_a_wrongly_declared_map_is_found_and_mended(op, wrong, tmp_path):
    labels = {"classlabels_strings": ["a", "b"]} if op == "ZipMap" else {}
    model = ml_model(op, {"x": (np.float32, ["n", 2])}, **labels)
    model.graph.output[0].CopyFrom(wrong)
    (problem,) = onnxrun.check(saved(model, tmp_path)).problems
    assert "maps from" in problem.message
    onnxrun.repair(tmp_path / "model.onnx", tmp_path / "fixed.onnx")
    assert not onnxrun.check(tmp_path / "fixed.onnx").problems
    assert len(onnxruntime.InferenceSession(tmp_path / "fixed.onnx").run(None, {"x": X})[0]) == 5


def test_an_infinite_feature_is_far_from_all_support_vectors():
    model = ml_model(
        "SVMRegressor",
        {"x": np.float32},
        kernel_type="RBF",
        n_supports=4,
        rho=[0.5],
        coefficients=[1.0] * 4,
        **SUPPORTS,
    )
    assert_same(load(model).run({"x": np.float32([[np.inf, 0]])})["y"], np.float32([[0.5]]))


def test_a_session_describes_its_maps():
    (info,) = load(zipping(classlabels_strings=["a", "b"])).outputs
    assert str(info) == "'y': sequence of maps from string to float32[n, 2]"


def test_the_command_prints_and_saves_keys_and_values(tmp_path):
    path = saved(zipping(classlabels_strings=["cat", "dog"]), tmp_path)
    np.save(tmp_path / "x.npy", X)
    printed = command(path, "--input", tmp_path / "x.npy").stdout
    assert "y.keys  string[2]\n  'cat' 'dog'\ny.values  float32[5, 2]" in printed
    assert (
        command(path, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz").returncode == 0
    )
    stored = np.load(tmp_path / "y.npz")
    assert list(stored["y.keys"]) == ["cat", "dog"]
    assert_same(stored["y.values"], X)


@pytest.mark.parametrize(
    ("op", "kind", "feed", "attributes"),
    [
        (
            "DictVectorizer",
            {object: np.float32},
            {"a": 1.5, "z": 2.0},
            {"string_vocabulary": ["b", "a", "a"]},
        ),
        ("DictVectorizer", {np.int64: np.float32}, {3: 0.1}, {"int64_vocabulary": [3, 1]}),
        ("CastMap", {np.int64: np.float32}, {3: 1.5, 1: 2.0}, {}),
        (
            "CastMap",
            {np.int64: np.float32},
            {3: 1.5, 1: 2.0, 9: 1.0},
            {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 5},
        ),
    ],
)
def test_a_dict_is_fed_as_a_map(op, kind, feed, attributes):
    model = ml_model(op, {"x": kind}, **attributes)
    assert_close(load(model).run({"x": feed})["y"], reference(model, {"x": feed})["y"])


def test_a_map_comes_to_the_command_as_two_arrays(tmp_path):
    model = ml_model("DictVectorizer", {"x": {object: np.float32}}, string_vocabulary=["b", "a"])
    np.savez(tmp_path / "map.npz", keys=["a"], values=[1.5])
    done = command(saved(model, tmp_path), "--input", f"x={tmp_path}/map.npz", "--json")
    assert json.loads(done.stdout)["outputs"]["y"]["first"] == [0, 1.5]
    np.save(tmp_path / "x.npy", X)
    for wrong in (tmp_path / "map.npz", f"x={tmp_path}/x.npy"):
        assert "--input x=MAP.npz" in command(tmp_path / "model.onnx", "--input", wrong).stderr


@pytest.mark.parametrize(
    ("feed", "got"), [({1: 2.0}, "map from int64 to float32"), (X, r"float32\[5, 2\]")]
)
def test_a_wrong_feed_for_a_map_is_named(feed, got):
    model = ml_model("DictVectorizer", {"x": {object: np.float32}}, string_vocabulary=["a"])
    with pytest.raises(onnxrun.Error, match=f"needs a map from string to float32, but got {got}"):
        load(model).run({"x": feed})
    with pytest.raises(onnxrun.Error, match="needs one dict"):
        load(model).run({"x": [feed]})


def test_a_newer_version_of_the_domain_gets_a_warning():
    with pytest.warns(UserWarning, match="ai.onnx.ml version 6, and is read as if it had 5"):
        load(ml_model("Binarizer", {"x": np.float32}, version=6))
