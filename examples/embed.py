"""Say how alike some sentences are. Needs: pip install huggingface_hub tokenizers

usage: python embed.py "The ferry is late." "The boat is behind schedule." "I like jam."
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnxrun

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()
session = onnxrun.Session(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"))

sentences = sys.argv[1:]
encoded = tokenizer.encode_batch(sentences)
mask = np.array([each.attention_mask for each in encoded])
feeds = {
    "input_ids": [each.ids for each in encoded],
    "attention_mask": mask,
    "token_type_ids": 0 * mask,
}
embeddings = (session.run(feeds)["last_hidden_state"] * mask[..., None]).sum(axis=1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
for sentence, likeness in zip(sentences, embeddings @ embeddings[0], strict=True):
    print(f"{likeness:5.2f}  {sentence}")
