"""Export tiny random instances of transformers' architectures, and save what PyTorch gives.

Before opset 17 there is no LayerNormalization, so each architecture spells out its own.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

OPSETS = (14, 17)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
DENSE = SIZES | {"intermediate_size": 48}
GROUPED = DENSE | {"num_key_value_heads": 2}
PATCHES = DENSE | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SEQ2SEQ = {
    "d_model": 32,
    "encoder_layers": 2,
    "encoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_layers": 1,
}
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
WAVES = DENSE | {
    "conv_dim": [8, 8],
    "conv_stride": [5, 2],
    "conv_kernel": [10, 3],
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}

TEXT = {
    "albert": DENSE | {"embedding_size": 16},
    "bart": SEQ2SEQ,
    "bert": DENSE,
    "bloom": SIZES,
    "clip_text_model": DENSE,
    "deberta-v2": DENSE | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "distilbert": SIZES | {"hidden_dim": 48},
    "electra": DENSE | {"embedding_size": 16},
    "falcon": SIZES,
    "gemma": GROUPED | {"head_dim": 8},
    "gemma2": GROUPED | {"head_dim": 8},
    "gpt2": SIZES,
    "gpt_neox": DENSE,
    "gptj": SIZES | {"rotary_dim": 4},
    "llama": GROUPED,
    "mistral": GROUPED,
    "mobilebert": DENSE
    | {"embedding_size": 16, "intra_bottleneck_size": 16, "true_hidden_size": 16},
    "modernbert": DENSE,
    "mpnet": DENSE,
    "mpt": SIZES,
    "olmo": GROUPED,
    "opt": SIZES | {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "phi": DENSE,
    "qwen2": GROUPED,
    "qwen3": GROUPED | {"head_dim": 8},
    "roberta": DENSE,
    "stablelm": GROUPED,
    "t5": T5,
}
IMAGES = {
    "beit": PATCHES,
    "convnext": STAGES | {"num_stages": 2},
    "dinov2": PATCHES,
    "segformer": STAGES
    | {"num_encoder_blocks": 2, "sr_ratios": [2, 1], "num_attention_heads": [1, 2]},
    "swin": {
        "image_size": 32,
        "embed_dim": 8,
        "depths": [2, 2],
        "num_heads": [2, 2],
        "window_size": 2,
    },
    "vit": PATCHES,
}
AUDIO = {"hubert": WAVES, "wav2vec2": WAVES}


class Hidden(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, mask=None):
        masks = {} if mask is None else {"attention_mask": mask}
        return self.network(x, **masks).last_hidden_state


def instance(kind, options):
    tokens = {"vocab_size": 100, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, **options, **(tokens if kind in TEXT else {}))
    config.use_cache = False
    network = transformers.AutoModel.from_config(config, attn_implementation="eager")
    # Fresh scales are all 1 and fresh biases 0, which would hide their loss, or be folded away.
    for weight in network.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return Hidden(network.get_encoder() if config.is_encoder_decoder else network).eval()


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -2:] = 0
    return {"x": torch.randint(3, 100, (batch, length)), "mask": mask}


def export(kind, options, runs, axes, folder):
    network = instance(kind, options)
    for i, feeds in enumerate(runs):
        np.savez(folder / f"{kind}.{i}.npz", y=network(**feeds), **feeds)
    for opset in OPSETS:
        torch.onnx.export(
            network,
            tuple(runs[0].values()),
            folder / f"{kind}.{opset}.onnx",
            input_names=list(runs[0]),
            output_names=["y"],
            dynamic_axes=dict.fromkeys(runs[0], axes),
            opset_version=opset,
            dynamo=False,
        )


def main(folder):
    torch.manual_seed(0)
    along_time = {0: "batch", 1: "length"}
    for kind, options in TEXT.items():
        export(kind, options, [text(2, 9), text(3, 14)], along_time, folder)
    for kind, options in IMAGES.items():
        runs = [{"x": torch.randn(batch, 3, 32, 32)} for batch in (2, 3)]
        export(kind, options, runs, {0: "batch"}, folder)
    for kind, options in AUDIO.items():
        runs = [{"x": torch.randn(shape)} for shape in ((2, 400), (1, 731))]
        export(kind, options, runs, along_time, folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    with torch.no_grad():
        main(Path(sys.argv[1]))
