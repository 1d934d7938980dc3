"""Inputs that are made on the spot, so that no data has to be fetched."""

import json

import numpy as np

SENTENCES = [
    "The ferry leaves the harbour at six, and reaches the island before the shops have opened.",
    "In winter it is often late.",
    "Most of its passengers work at the school or the clinic, and they know each other by name.",
    "When the sea is rough they stay inside, drink coffee and talk about the price of fuel.",
    "Visitors stand on deck whatever the weather, because they hope to see a whale.",
    "The captain has made the trip for twenty years, and he has seen only three.",
]
SPOKEN = "What time does the next train leave the station?"
PHONEMES = "wˌʌt tˈaɪm dˈʌz ðə nˈɛkst tɹˈeɪn lˈiːv ðə stˈeɪʃən?"  # noqa: RUF001


def piper_feeds(config):
    """With both noise scales at zero."""
    ids = json.loads(config.read_text())["phoneme_id_map"]
    tokens = np.int64([[ids[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]])
    lengths = np.int64([tokens.size])
    return {"input": tokens, "input_lengths": lengths, "scales": np.float32([0, 1, 0])}


def kokoro_feeds(tokenizer):
    """The style is made up."""
    ids = json.loads(tokenizer.read_text())["model"]["vocab"]
    tokens = np.int64([[0, *(ids[symbol] for symbol in PHONEMES), 0]])
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) / 10
    return {"input_ids": tokens, "style": style, "speed": np.float32([1])}


def ct_scan(size, seed):
    """In Hounsfield units: a body in air, with fat, organs and bone. Also each voxel's tissue."""
    random = np.random.default_rng(seed)
    frequencies = np.linalg.norm(np.meshgrid(*[np.fft.fftfreq(size)] * 3), axis=0)
    noise = np.fft.fftn(random.standard_normal([size] * 3))
    field = np.fft.ifftn(noise * np.exp(-((frequencies * 16) ** 2))).real
    radius = np.linalg.norm(np.meshgrid(*[np.linspace(-1, 1, size)] * 3)[:2], axis=0)
    tissue = np.where(radius < 0.9, 1 + np.digitize(field / field.std(), [-0.5, 1.2]), 0)
    scan = np.array([-1000, -100, 50, 1200])[tissue] + random.normal(0, 40, tissue.shape)
    return np.float32(scan)[None, None], tissue[None]


def photographs(count, seed):
    """Noise with the spectrum and the range of normalised photographs."""
    random = np.random.default_rng(seed)
    frequencies = np.hypot(*np.meshgrid(np.fft.fftfreq(224), np.fft.fftfreq(224)))
    noise = (
        random.standard_normal((count, 1, 224, 224))
        + random.standard_normal((count, 3, 224, 224)) / 3
    )
    images = np.fft.ifft2(np.fft.fft2(noise) / np.maximum(frequencies, 1 / 224) ** 1.3).real
    return np.float32(images / images.std((1, 2, 3), keepdims=True)).clip(-2.1, 2.6)
