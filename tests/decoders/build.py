"""Have onnxruntime-genai build a tiny random decoder of each family, in float32 and in 4 bits."""

import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import tokenizers
import torch
import transformers

TINY = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "initializer_range": 0.1,
}
HEADS = TINY | {"head_dim": 32}
# The tests' texts are longer than this window.
SLIDING = HEADS | {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
QWEN35 = TINY | {
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [4, 2, 2],
        "mrope_interleaved": True,
    },
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}

# The builder itself fails on Gemma 3, Gemma 4 and SmolLM3, with this release of transformers.
FAMILIES = {
    "ernie4_5": HEADS,
    "gemma": HEADS,
    "gemma2": SLIDING,
    "granite": TINY,
    "hunyuan_v1_dense": HEADS,
    "lfm2": TINY | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 32},
    "llama": TINY,
    "mistral": TINY | {"sliding_window": 8},
    "nemotron": HEADS,
    "olmo": TINY,
    "phi": HEADS | {"hidden_size": 128},
    "phi3": TINY | {"original_max_position_embeddings": 64},
    "qwen2": TINY,
    "qwen3": HEADS,
    "qwen3_5": {"text_config": QWEN35, "vision_config": VISION | {"out_hidden_size": 64}},
}


def save_random(family, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family])
    is_multimodal = "text_config" in FAMILIES[family]
    kind = "AutoModelForImageTextToText" if is_multimodal else "AutoModelForCausalLM"
    getattr(transformers, kind).from_config(config).save_pretrained(folder)
    words = tokenizers.models.WordLevel({str(i): i for i in range(TINY["vocab_size"])}, "0")
    tokenizer = tokenizers.Tokenizer(words)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def build(source, target, precision):
    options = ["-i", source, "-o", str(target), "-p", precision, "-e", "cpu", "-c", source]
    extras = ["--extra_options", "hf_token=false", "exclude_embeds=false"]
    with mock.patch("sys.argv", ["", *options, *extras]):
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


if __name__ == "__main__":
    for family in FAMILIES:
        with tempfile.TemporaryDirectory() as source:
            save_random(family, source)
            for precision in ("fp32", "int4"):
                build(source, Path(sys.argv[1]) / f"{family}_{precision}", precision)
