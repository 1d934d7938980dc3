"""ONNX Runtime's own float operators, most of which are lowered to standard ones."""

import numpy as np
import pytest

import onnxrun
from differential import THREADS, Draw, assert_refuses, check, check_type, node, seeds
from support import build, load, normal, saved

SEQUENCES = [{"x": normal(*shape, 48)} for shape in ((2, 5), (1, 1), (3, 200))]
ROWS = {name: normal(48, seed=seed) for seed, name in enumerate(["gamma", "beta", "bias"])}


def contrib(op, *arguments, **attributes):
    return node(f"com.microsoft.{op}", *arguments, **attributes)


@pytest.mark.parametrize(
    "body",
    [
        contrib("Gelu"),
        contrib("BiasGelu", "x, bias"),
        contrib("FastGelu"),
        contrib("FastGelu", "x, bias"),
        contrib("QuickGelu"),
        contrib("QuickGelu", alpha=-0.5),
    ],
)
def test_the_forms_of_gelu(body):
    check(body, SEQUENCES, **ROWS)


@pytest.mark.parametrize("epsilon", [None, 0.5])
@pytest.mark.parametrize("outputs", ["y", 'y, "", "", sum'])
@pytest.mark.parametrize(
    ("op", "parameters"),
    [
        ("SkipLayerNormalization", "gamma"),
        ("SkipLayerNormalization", "gamma, beta, bias"),
        ("SkipLayerNormalization", 'gamma, "", bias'),
        ("SkipSimplifiedLayerNormalization", "gamma"),
        ("SkipSimplifiedLayerNormalization", "gamma, bias"),
    ],
)
def test_normalization_of_a_sum(op, parameters, outputs, epsilon):
    runs = [run | {"skip": normal(*run["x"].shape, seed=1)} for run in SEQUENCES]
    runs.append({"x": normal(3, 4, 48), "skip": normal(1, 4, 48)})
    # So small that only the right default for epsilon gives the right result.
    runs.append({"x": normal(2, 4, 48) / 1e4, "skip": normal(2, 4, 48, seed=1) / 1e4})
    body = contrib(op, f"x, skip, {parameters}", outputs, epsilon=epsilon)
    check(body, runs, outputs.replace('"", ', ""), **ROWS)


@pytest.mark.parametrize(("axis", "epsilon"), [(None, None), (1, 0.5), (-1, 1e-9)])
def test_simplified_normalization_is_in_the_default_domain(axis, epsilon):
    runs = [{"x": normal(2, 5, 48)}, {"x": normal(70, 5, 48) / 1e3}]
    body = node("SimplifiedLayerNormalization", "x, scale", axis=axis, epsilon=epsilon)
    scale = normal(5, 48) if axis == 1 else normal(48)
    check(body, runs, opset=14, scale=scale)
    check_type(np.float16, body, runs, opset=14, scale=scale)


@pytest.mark.parametrize("kind", ["", "Simplified"])
def test_the_statistics_of_a_skip_normalization(kind):
    def judge(x):
        total = 2 * np.float64(x)
        mean = total.mean(-1, keepdims=True) * (kind == "")
        return np.float32([mean, (np.square(total - mean).mean(-1, keepdims=True) + 0.25) ** -0.5])

    body = contrib(f"Skip{kind}LayerNormalization", "x, x, gamma", "y, mean, inverse", epsilon=0.25)
    check(body, SEQUENCES, "mean, inverse", judge=judge, **ROWS)
    check(body, SEQUENCES, "y", **ROWS)


def test_other_statistics_are_refused_only_if_something_reads_them():
    body = node("SimplifiedLayerNormalization", "x, gamma", "z, y")
    assert_refuses("output 1 of", body, SEQUENCES[0], **ROWS)
    check(body, SEQUENCES, "z", **ROWS)


@seeds(12)
def test_embeddings_are_summed_and_normalized(seed):
    draw = Draw(seed)
    optional = [name for name in ("kinds", "mask", "at") if draw.flag()]
    runs = []
    for batch, length in ((2, 9), (1, 1), (3, 40)):
        feeds = {
            "ids": draw.rng.integers(0, 30, [batch, length]),
            "kinds": draw.rng.integers(0, 2, [batch, length]),
            "mask": np.arange(length) < draw.rng.integers(0, length + 1, [batch, 1]),
            "at": draw.rng.integers(0, 40, [draw.pick(batch, 1), length]),
        }
        runs.append({name: np.int32(feeds[name]) for name in ["ids", *optional]})
    kinds, mask, at = (name if name in optional else '""' for name in ("kinds", "mask", "at"))
    segments = "segments" if "kinds" in optional else kinds
    inputs = f"ids, {kinds}, words, positions, {segments}, gamma, beta, {mask}, {at}"
    outputs = draw.pick("y, lengths", "y, lengths, sum")
    body = contrib("EmbedLayerNormalization", inputs, outputs, epsilon=draw.pick(1e-12, 0.5))
    tables = {"words": normal(30, 48), "positions": normal(40, 48), "segments": normal(2, 48)}
    check(body, runs, outputs, **tables, **ROWS)


@seeds(24)
def test_fused_matmul_transposes_and_scales(seed):
    draw = Draw(seed)
    flags = {name: draw.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    batch, depth, columns = draw.ints(draw.int(1, 2), 1, 3), draw.int(1, 40), draw.int(1, 70)

    def operand(side, height, width):
        first, last = (width, height) if flags[f"trans{side}"] else (height, width)
        is_moved = flags[f"transBatch{side}"]
        return draw.array([first, *batch, last] if is_moved else [*batch, first, last])

    runs = [{"a": operand("A", rows, depth)} for rows in (5, 1, 60)]
    weights = {"b": operand("B", depth, columns)}
    if draw.flag():
        runs, weights = [run | weights for run in runs], {}
    body = contrib("FusedMatMul", "a, b", alpha=draw.pick(None, 0.25), **flags)
    check(body, runs, threads=draw.pick(*THREADS), **weights)


@pytest.mark.parametrize("after", ["y = Identity(z)", "s = Add(z, bias) y = Relu(s)"])
@pytest.mark.parametrize(("transposes", "alpha"), [(0, None), (0, 0.5), (1, None), (1, -2.0)])
def test_fused_matmul_with_a_matrix_of_weights(transposes, alpha, after):
    body = contrib("FusedMatMul", "x, w", "z", transB=transposes, alpha=alpha) + after
    check(body, SEQUENCES, w=normal(48, 48), **ROWS)


@pytest.mark.parametrize("inputs", ["x, w", "x, w, b", "x, w, b, z"])
@pytest.mark.parametrize(
    ("activation", "values"),
    [
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.25]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.125, 0.25]),
    ],
)
def test_fused_conv_adds_and_then_activates(activation, values, inputs):
    runs = [{"x": normal(n, 4, s, s), "z": normal(n, 6, s, s)} for n, s in ((1, 5), (2, 12))]
    body = contrib(
        "FusedConv", inputs, activation=activation, activation_params=values, pads=[1] * 4, group=2
    )
    check(body, runs, w=normal(6, 2, 3, 3) / 3, b=normal(6))


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Relu"},
        {"activation": "LeakyRelu", "activation_alpha": 0.25},
        {"activation": "HardSigmoid", "activation_alpha": 0.125, "activation_beta": 0.25},
    ],
)
def test_fused_gemm_keeps_its_factors_apart_from_those_of_the_activation(attributes):
    body = contrib("FusedGemm", "x, w, bias", alpha=0.5, beta=2.0, transB=1, **attributes)
    check(body, [{"x": normal(3, 20)}], w=normal(48, 20), **ROWS)


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("unknown activation 'Mish'", contrib("FusedConv", "x, x", activation="Mish")),
        ("lacks its input gamma", contrib("SkipLayerNormalization", "x, x")),
        ("at most 1 input,", contrib("Gelu", "x, bias")),
    ],
)
def test_refuses_what_it_cannot_lower(message, body):
    assert_refuses(message, body, SEQUENCES[0], **ROWS)


@pytest.mark.parametrize("activation", ["silu", "sigmoid"])
def test_gated_rms_norm(activation):
    runs = [run | {"gate": run["x"][..., ::-1].copy()} for run in SEQUENCES]
    body = node("com.microsoft.GatedRMSNorm", "x, scale, gate", activation=activation, epsilon=0.1)
    check(body, runs, scale=normal(16))


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_distances_keep_their_digits_far_from_the_origin(metric):
    b = normal(7, 5) + 1e4

    def judge(x):
        squares = np.square(np.float64(x)[:, None] - b).sum(2)
        return [np.float32(squares if metric == "sqeuclidean" else np.sqrt(squares))]

    runs = [{"x": normal(rows, 5, seed=1) + 1e4} for rows in (1, 30)]
    check(node("com.microsoft.CDist", "x, b", metric=metric), runs, judge=judge, b=b)


IMAGES = [{"x": normal(*shape)} for shape in ((2, 3, 8, 9), (1, 3, 6, 7))]


@pytest.mark.parametrize(
    "body",
    [
        node("Affine", alpha=2.0, beta=-1.0),
        node("Affine"),
        node("ImageScaler", scale=0.5, bias=[1.0, 2.0, 3.0]),
        node("Crop", border=[1, 2, 3, 1]),
        node("Crop", border=[1, 2, 0, 0], scale=[2, 3]),
    ],
)
def test_operators_that_the_standard_has_retired(body):
    check(body, IMAGES, opset=9)


@pytest.mark.parametrize("scale", [None, [5, 2]])
def test_a_crop_must_fit_its_image(scale):
    assert_refuses("Pad|Gather", node("Crop", border=[0, 2, 0, 5], scale=scale), IMAGES[1], opset=9)


def test_forerunners_of_standard_operators():
    check(node("com.microsoft.Trilu", "x, k", upper=0), IMAGES, k=np.int64(1))
    runs = [run | {"grid": normal(len(run["x"]), 4, 5, 2)} for run in IMAGES]
    for mode in (None, "bicubic"):
        check(node("com.microsoft.GridSample", "x, grid", mode=mode, padding_mode="border"), runs)


def test_a_file_that_onnx_runtime_has_laid_out_for_its_cpu(tmp_path):
    model = build("g (float[1,8,4,4] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    with pytest.raises(onnxrun.Error, match="use the original model"):
        load(model)
    problems = onnxrun.check(saved(model, tmp_path)).problems
    assert any("use the original model" in each.message for each in problems)
