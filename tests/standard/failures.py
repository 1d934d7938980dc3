"""The tests of ONNX's backend suite that fail. Each reason is a function that checks it."""

from dataclasses import dataclass

import numpy as np
import onnx

import onnxrun
from support import assert_close, assert_same, reference, relative_error

REASONS = {}


@dataclass
class Outcome:
    """What a test of the suite raised, and what it had compared if it got that far."""

    error: Exception
    model: onnx.ModelProto
    inputs: list
    expected: list
    actual: list

    def feeds(self):
        return dict(zip((x.name for x in self.model.graph.input), self.inputs, strict=True))


def explains(names):
    return lambda reason: REASONS.update(dict.fromkeys(names.split(), reason))


def assert_unsupported(outcome, words):
    assert isinstance(outcome.error, onnxrun.Error)
    assert outcome.error.kind == "unsupported"
    assert words in str(outcome.error)


@explains("""adagrad adagrad_multiple adam adam_multiple momentum momentum_multiple
    nesterov_momentum gradient_of_add gradient_of_add_and_mul""")
def training_operators_are_not_supported(outcome):
    assert_unsupported(outcome, "domain ai.onnx.preview.training")


@explains("""image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb
    image_decoder_decode_jpeg_bgr image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb
    image_decoder_decode_png_rgb image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb
    image_decoder_decode_webp_rgb""")
def image_decoder_is_not_supported(outcome):
    assert_unsupported(outcome, "ImageDecoder (domain ai.onnx,")


@explains("""bernoulli bernoulli_expanded bernoulli_double bernoulli_double_expanded bernoulli_seed
    bernoulli_seed_expanded""")
def they_expect_numpys_own_draws(outcome):
    (actual,), (expected,) = outcome.actual, outcome.expected
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert np.isin(actual, [0, 1]).all()


@explains("""training_dropout training_dropout_default training_dropout_default_mask
    training_dropout_mask""")
def they_expect_numpys_own_choice_of_what_to_drop(outcome):
    (x, ratio, _), (y, *mask) = outcome.inputs, outcome.actual
    is_kept = mask[0] if mask else y != 0
    assert 0 < is_kept.mean() < 1
    assert_close(y, x * is_kept / (1 - ratio))


@explains("dft_inverse dft_inverse_opset19")
def they_expect_the_references_rounding_error_in_place_of_zero(outcome):
    (actual,), (expected,) = outcome.actual, outcome.expected
    differs = ~np.isclose(actual, expected, rtol=1e-3, atol=1e-7)
    assert abs(actual[differs]).max() < 1e-12
    assert abs(expected[differs]).max() < 1e-6


@explains("loop16_seq_none")
def the_suite_cannot_compare_a_sequence_that_holds_a_scalar(outcome):
    assert isinstance(outcome.error, TypeError)
    assert_same(list(outcome.actual), list(outcome.expected))


@explains("averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True")
def it_counts_what_lies_beyond_the_padding(outcome):
    """ONNX Runtime and PyTorch do not, and nor do the suite's other tests of ceil_mode."""
    outcome.model.ir_version = 10
    assert_close(outcome.actual[0], reference(outcome.model, outcome.feeds())["y"])


@explains(
    " ".join(
        f"logsoftmax_small_log_probability_{dtype}_axis_{axis}_expanded{version}"
        for dtype in ("float16", "float32", "float64")
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    )
)
def the_expansion_adds_tiny_terms_to_one(outcome):
    assert "Log1p" not in {node.op_type for node in outcome.model.graph.node}
    (actual,), (expected,) = outcome.actual, outcome.expected
    eps = np.finfo(actual.dtype).eps
    np.testing.assert_allclose(actual, expected, rtol=eps, atol=eps)


@explains("attention_4d_causal_fp16_expanded")
def it_expects_each_step_of_the_expansion_in_float16(outcome):
    """We round once, and so are nearer to the exact result."""
    q, k, v = map(np.float64, outcome.inputs)
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    weights = np.tril(np.exp(scores))
    exact = weights / weights.sum(3, keepdims=True) @ v
    assert relative_error(outcome.actual[0], exact) < relative_error(outcome.expected[0], exact)
