"""Continue a text with a decoder that Hugging Face's Optimum has exported. Needs: tokenizers

usage: optimum-cli export onnx --model distilbert/distilgpt2 gpt2
       python generate.py gpt2/model.onnx "The ferry leaves at"
"""

import sys
from pathlib import Path

from tokenizers import Tokenizer

import onnxrun

model, prompt = Path(sys.argv[1]), sys.argv[2]
tokenizer = Tokenizer.from_file(str(model.with_name("tokenizer.json")))
session = onnxrun.Session(model)
stream = onnxrun.Stream(session)  # It keeps the cache, so each run takes the new tokens alone.
inputs = {info.name for info in session.inputs}

tokens: list[int] = tokenizer.encode(prompt).ids
seen = 0
for _ in range(32):
    feeds = {
        "input_ids": [tokens[seen:]],
        "attention_mask": [[1] * len(tokens)],
        "position_ids": [list(range(seen, len(tokens)))],
    }
    logits = stream.run({name: feeds[name] for name in feeds.keys() & inputs})["logits"]
    seen = len(tokens)
    tokens.append(int(logits[0, -1].argmax()))
print(tokenizer.decode(tokens))
