"""Have onnxruntime-genai build SmolLM2. The hub's files for such models come from that builder."""

import os
import runpy
import sys
from pathlib import Path
from unittest import mock

# The builder's own first import would load the system's C++ library, which is too old.
import torch  # noqa: F401

for precision in ("fp32", "int4"):
    target, cache = (
        Path(sys.argv[1], f"smollm2/built_{precision}"),
        Path(os.environ["HF_HOME"], "hub"),
    )
    options = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-o", target, "-p", precision]
    options += ["-e", "cpu", "-c", cache, "--extra_options", "hf_token=false"]
    with mock.patch("sys.argv", ["", *map(str, options)]):
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
