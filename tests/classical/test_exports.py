"""Real exports of scikit-learn, XGBoost and LightGBM, against their source and ONNX Runtime."""

import warnings

import lightgbm
import numpy as np
import onnxmltools
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common import data_types as boosting_types
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

import onnxrun
from support import load, reference, saved

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn", "ignore:::skl2onnx")

RNG = np.random.default_rng(0)
X = RNG.standard_normal((400, 6), np.float32)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + RNG.standard_normal(400) / 4
HOLED = np.where(RNG.random(X.shape) < 0.15, np.nan, X)
LABELS = {
    "two": np.where(SIGNAL > 0, 7, 3),
    "words": np.array(["low", "mid", "très haut"])[np.digitize(SIGNAL, [-0.5, 0.5])],
}
FEW = {"n_estimators": 12, "random_state": 0}
TRAIN, TEST = slice(300), slice(300, None)


def as_array(output):
    if isinstance(output, list):
        return np.array([list(row.values()) for row in output])
    return output


def assert_agree(actual, expected):
    actual, expected = as_array(actual).squeeze(), as_array(np.asarray(expected)).squeeze()
    if actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_runs(model, feeds, *truths):
    """`truths` are the first outputs as the source library has them."""
    expected = reference(model, feeds)
    for session in (load(model), load(model, optimize=False, threads=1)):
        actual = session.run(feeds)
        for name, theirs in expected.items():
            assert type(actual[name]) is type(theirs)
            if isinstance(theirs, list):
                assert [list(row) for row in actual[name]] == [list(row) for row in theirs]
            else:
                assert (actual[name].dtype, actual[name].shape) == (theirs.dtype, theirs.shape)
            assert_agree(actual[name], as_array(theirs))
        for ours, truth in zip(actual.values(), truths, strict=False):
            assert_agree(ours, truth)


def assert_exports(estimator, x, y=None, methods=("predict",), **options):
    estimator.fit(x[TRAIN], None if y is None else y[TRAIN])
    model = skl2onnx.to_onnx(estimator, x[:1], options=options or None)
    for rows in (x[TEST], x[-1:]):
        truths = [getattr(estimator, name)(rows) for name in methods if hasattr(estimator, name)]
        assert_runs(model, {"X": rows}, *truths)
    return model


def name_of(estimator):
    return "".join(repr(estimator).split())[:70]


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "estimator",
    [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(n_estimators=11, random_state=0),
        ensemble.ExtraTreesClassifier(n_estimators=11, random_state=0),
        ensemble.GradientBoostingClassifier(**FEW),
        ensemble.AdaBoostClassifier(**FEW),
        ensemble.BaggingClassifier(n_estimators=3, random_state=0),
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        linear_model.SGDClassifier(loss="log_loss", random_state=0),
        naive_bayes.GaussianNB(),
        svm.LinearSVC(),
        svm.SVC(),
        svm.SVC(kernel="poly", coef0=1),
        svm.NuSVC(kernel="sigmoid"),
        svm.SVC(probability=True, random_state=0),
        svm.SVC(kernel="linear", probability=True, random_state=0),
        neighbors.KNeighborsClassifier(),
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
        calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
        make_pipeline(
            preprocessing.StandardScaler(),
            neural_network.MLPClassifier([8], max_iter=20, random_state=0),
        ),
    ],
    ids=name_of,
)
def test_classifiers(estimator, labels):
    assert_exports(estimator, X, LABELS[labels], ("predict", "predict_proba"))


REGRESSORS = [
    ensemble.RandomForestRegressor(**FEW),
    ensemble.GradientBoostingRegressor(**FEW),
    linear_model.LinearRegression(),
    linear_model.BayesianRidge(),
    svm.SVR(),
    neighbors.KNeighborsRegressor(),
]


@pytest.mark.parametrize("estimator", REGRESSORS, ids=name_of)
def test_regressors(estimator):
    assert_exports(estimator, X, SIGNAL)


@pytest.mark.parametrize("estimator", REGRESSORS, ids=name_of)
def test_regressors_in_float64(estimator):
    """ONNX Runtime refuses half of these exports."""
    x = np.float64(X) / 3
    session = load(skl2onnx.to_onnx(estimator.fit(x[TRAIN], SIGNAL[TRAIN]), x[:1]))
    assert_agree(session.run({"X": x[TEST]})["variable"], estimator.predict(x[TEST]))


@pytest.mark.parametrize(
    "estimator",
    [
        discriminant_analysis.LinearDiscriminantAnalysis(),
        neighbors.KNeighborsRegressor(weights="distance"),
    ],
    ids=name_of,
)
def test_exports_that_differ_from_their_source_in_any_runtime(estimator):
    assert_exports(estimator, X, LABELS["two"], methods=())


@pytest.mark.parametrize(
    "estimator", [ensemble.RandomForestRegressor(**FEW), linear_model.Ridge()], ids=name_of
)
def test_several_targets(estimator):
    assert_exports(estimator, X, np.stack([SIGNAL, X[:, 3], -SIGNAL], 1))


@pytest.mark.parametrize(
    "estimator",
    [
        neighbors.KNeighborsRegressor(),
        gaussian_process.GaussianProcessRegressor(alpha=0.1, optimizer=None),
    ],
    ids=name_of,
)
def test_distances(estimator):
    model = assert_exports(estimator, X.astype(np.float64), SIGNAL, optim="cdist")
    assert "CDist" in {node.op_type for node in model.graph.node}


@pytest.mark.parametrize(
    ("estimator", "methods"),
    [
        (svm.OneClassSVM(), ("predict", "decision_function")),
        (cluster.KMeans(3, random_state=0), ("predict", "transform")),
        (mixture.GaussianMixture(2, random_state=0), ("predict", "predict_proba")),
        (decomposition.PCA(3), ("transform",)),
        (preprocessing.Binarizer(threshold=0.5), ("transform",)),
        (preprocessing.Normalizer("l1"), ("transform",)),
        (preprocessing.Normalizer("l2"), ("transform",)),
        (preprocessing.RobustScaler(), ("transform",)),
        (preprocessing.PolynomialFeatures(), ("transform",)),
        (preprocessing.KBinsDiscretizer(encode="onehot-dense"), ("transform",)),
    ],
    ids=lambda given: name_of(given) if hasattr(given, "fit") else "",
)
def test_unsupervised(estimator, methods):
    assert_exports(estimator, X, methods=methods)


def test_isolation_forest():
    forest = ensemble.IsolationForest(**FEW).fit(X[TRAIN])
    model = skl2onnx.to_onnx(forest, X[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    assert_runs(model, {"X": X[TEST]}, forest.predict(X[TEST]), forest.decision_function(X[TEST]))


def test_a_scaler_keeps_the_digits_of_features_far_from_zero():
    pipeline = make_pipeline(preprocessing.StandardScaler(), linear_model.LinearRegression())
    pipeline.fit(X + 3e4, SIGNAL)
    assert_runs(skl2onnx.to_onnx(pipeline, X[:1]), {"X": X + 3e4})


@pytest.mark.parametrize("labels", LABELS)
def test_a_table_with_missing_values_and_categories(labels, tmp_path):
    colours = np.array(["red", "green", "blue", "rare"], object)[RNG.integers(0, 3, (400, 1))]
    colours[-1] = "rare"
    sizes = RNG.integers(0, 4, (400, 1))
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.MinMaxScaler())
    columns = compose.ColumnTransformer(
        [
            ("numbers", numbers, list(range(6))),
            ("colours", preprocessing.OneHotEncoder(handle_unknown="ignore"), [6]),
            ("sizes", preprocessing.OrdinalEncoder(), [7]),
        ]
    )
    table = np.hstack([HOLED.astype(object), colours, sizes])
    pipeline = make_pipeline(columns, linear_model.LogisticRegression())
    pipeline.fit(table[TRAIN], LABELS[labels][TRAIN])
    feeds = {"numbers": HOLED[TEST], "colour": colours[TEST], "size": sizes[TEST]}
    types = [
        ("numbers", data_types.FloatTensorType([None, 6])),
        ("colour", data_types.StringTensorType([None, 1])),
        ("size", data_types.Int64TensorType([None, 1])),
    ]
    model = skl2onnx.convert_sklearn(pipeline, initial_types=types)
    assert_runs(model, feeds, pipeline.predict(table[TEST]), pipeline.predict_proba(table[TEST]))

    assert onnxrun.check(saved(model, tmp_path)).problems == []
    onnxrun.repair(tmp_path / "model.onnx", tmp_path / "fixed.onnx")
    fixed = onnxrun.Session(tmp_path / "fixed.onnx")
    assert fixed.run(feeds)["output_probability"] == load(model).run(feeds)["output_probability"]


@pytest.mark.parametrize("ngrams", [(1, 1), (1, 3)])
def test_tf_idf(ngrams):
    words = np.array(["the", "Cat", "sat", "on", "mat42", "dog", "barks", "far_off"])
    texts = np.array([" ".join(RNG.choice(words, RNG.integers(1, 9))) + "!" for _ in X], object)
    pipeline = make_pipeline(
        feature_extraction.text.TfidfVectorizer(ngram_range=ngrams), naive_bayes.MultinomialNB()
    ).fit(texts[TRAIN], LABELS["words"][TRAIN])
    model = skl2onnx.convert_sklearn(
        pipeline,
        initial_types=[("text", data_types.StringTensorType([None]))],
        options={"tfidfvectorizer": {"locale": "C.UTF-8"}},
    )
    for rows in (texts[TEST], np.array(["unheard of", ""], object)):
        assert_runs(model, {"text": rows}, pipeline.predict(rows), pipeline.predict_proba(rows))


def test_dicts_as_features():
    rows = [{f"f{i}": float(x) for i, x in enumerate(row) if x > 0} for row in X]
    pipeline = make_pipeline(feature_extraction.DictVectorizer(), linear_model.Ridge())
    pipeline.fit(rows, SIGNAL)
    kind = data_types.DictionaryType(
        data_types.StringTensorType([]), data_types.FloatTensorType([])
    )
    model = skl2onnx.convert_sklearn(pipeline, initial_types=[("row", kind)])
    for row in (rows[0], rows[1] | {"unknown": 1.0}):
        assert_runs(model, {"row": row}, pipeline.predict([row]))
    assert_agree(load(model).run({"row": {}})["variable"], pipeline.predict([{}]))


def test_hashed_features():
    rows = np.array([["a", "bb"], ["ccc", "dddd"], ["eeeee", "é"]], object)
    hasher = feature_extraction.FeatureHasher(8, input_type="string").fit(rows)
    types = [("words", data_types.StringTensorType([None, 2]))]
    model = skl2onnx.convert_sklearn(hasher, initial_types=types)
    assert_runs(model, {"words": rows}, hasher.transform(rows).toarray())


CATEGORIES = RNG.integers(0, 12, 400)
WITH_CATEGORIES = np.column_stack([HOLED, CATEGORIES]).astype(np.float32)
BY_CATEGORY = SIGNAL + 2 * np.sin(CATEGORIES * 5)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosting_with_missing_values(library, classes):
    x = WITH_CATEGORIES
    y = np.digitize(BY_CATEGORY, [-1, 1][: classes - 1]) if classes else BY_CATEGORY
    if library == "xgboost":
        kind = xgboost.XGBClassifier if classes else xgboost.XGBRegressor
        estimator = kind(**FEW, n_jobs=1).fit(x[TRAIN], y[TRAIN])
    else:
        kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
        estimator = kind(**FEW, n_jobs=1, min_data_per_group=5, verbose=-1)
        y = np.array(["a", "b", "c"])[y] if classes else y
        estimator.fit(x[TRAIN], y[TRAIN], categorical_feature=[6])
    convert = getattr(onnxmltools, f"convert_{library}")
    model = convert(estimator, initial_types=[("X", boosting_types.FloatTensorType([None, 7]))])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        truths = [estimator.predict(x[TEST])]
        truths += [estimator.predict_proba(x[TEST])] if classes else []
    assert_runs(model, {"X": x[TEST]}, *truths)
