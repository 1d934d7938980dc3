"""The tests of ONNX's backend suite that fail. Each reason is a function that checks it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import onnxrun
from support import assert_close, assert_same, reference

REASONS = {}


@dataclass
class Outcome:
    """What a test of the suite raised, and what it had compared if it got that far."""

    error: Exception
    folder: Path
    expected: list
    actual: list

    def inputs(self):
        files = sorted(self.folder.glob("test_data_set_0/input_*.pb"))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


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


@explains("""ai_onnx_ml_array_feature_extractor ai_onnx_ml_binarizer
    ai_onnx_ml_label_encoder_string_int ai_onnx_ml_label_encoder_string_int_no_default
    ai_onnx_ml_label_encoder_tensor_mapping ai_onnx_ml_label_encoder_tensor_value_only_mapping
    ai_onnx_ml_tree_ensemble_set_membership ai_onnx_ml_tree_ensemble_single_tree""")
def classical_models_are_not_supported(outcome):
    assert_unsupported(outcome, "domain ai.onnx.ml")


@explains("""bernoulli bernoulli_expanded bernoulli_double bernoulli_double_expanded bernoulli_seed
    bernoulli_seed_expanded""")
def they_expect_numpys_own_draws(outcome):
    (actual,), (expected,) = outcome.actual, outcome.expected
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert np.isin(actual, [0, 1]).all()


@explains("""training_dropout training_dropout_default training_dropout_default_mask
    training_dropout_mask""")
def they_expect_numpys_own_choice_of_what_to_drop(outcome):
    (x, ratio, _), (y, *mask) = outcome.inputs(), outcome.actual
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


@explains("maxunpool_export_with_output_shape")
def it_reads_the_indices_against_a_smaller_image_than_the_result(outcome):
    """The indices of a real MaxPool are those of its input, which has the size of the result."""
    values, indices, _ = outcome.inputs()
    for image in (outcome.actual[0], outcome.expected[0][..., :4, :4]):
        assert_same(image.ravel()[indices], values)
        assert np.count_nonzero(image) == values.size


@explains("""resize_downsample_scales_cubic_align_corners
    resize_downsample_scales_linear_align_corners""")
def they_align_corners_with_a_fractional_length(outcome):
    """The specification's formula, ONNX Runtime and PyTorch take the length of the result."""
    model = onnx.load(outcome.folder / "model.onnx")
    feeds = dict(zip(["X", "scales"], outcome.inputs(), strict=True))
    assert_close(outcome.actual[0], reference(model, feeds)["Y"])
