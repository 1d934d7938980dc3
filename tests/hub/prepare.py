"""Fetch published models from Hugging Face, and export, optimize and quantize them as users do."""

import logging
import sys
import warnings
from pathlib import Path

import monai
import numpy as np
import onnx
import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from inputs import SENTENCES, ct_scan, photographs, piper_feeds
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer
from optimum.exporters.onnx import main_export

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def link(folder, name, repository, file):
    """The hub's cache is made of symbolic links, and the models are read through those."""
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(hf_hub_download(repository, file))
    return folder / name


def to_4_bits(source, target, **options):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **options)
    quantizer.process()
    Path(f"{target}.data").unlink(missing_ok=True)  # It would be appended to.
    quantizer.model.save_model_to_file(str(target), use_external_data_format=True)


def minilm(folder):
    repository = "Xenova/all-MiniLM-L6-v2"
    link(folder, "tokenizer.json", repository, "tokenizer.json")
    link(folder, "int8.onnx", repository, "onnx/model_quantized.onnx")
    source = link(folder, "float32.onnx", repository, "onnx/model.onnx")
    halved = float16.convert_float_to_float16(onnx.load(source), keep_io_types=True)
    onnx.save(halved, folder / "float16.onnx")
    # The quantizer declares opset 21 for its 4-bit table, whatever the nodes were written for.
    onnx.save(onnx.version_converter.convert_version(onnx.load(source), 21), folder / "int4.onnx")
    to_4_bits(folder / "int4.onnx", folder / "int4.onnx", op_types_to_quantize=("MatMul", "Gather"))
    optimized = optimizer.optimize_model(str(source), "bert", num_heads=12, hidden_size=384)
    optimized.save_model_to_file(str(folder / "optimized.onnx"))
    quantization.quantize_dynamic(
        folder / "optimized.onnx",
        folder / "optimized_int8.onnx",
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = ({"x": image[None]} for image in photographs(16, seed=1))

    def get_next(self):
        return next(self.batches, None)


def resnet50(folder):
    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    source = folder / "float32.onnx"
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": 17}
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), source, dynamo=False, **options)
    for form in (quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator):
        is_qdq = form == quantization.QuantFormat.QDQ
        quantization.quantize_static(
            source,
            folder / f"{form.name.lower()}.onnx",
            Calibration(),
            form,
            per_channel=True,
            activation_type=quantization.QuantType["QInt8" if is_qdq else "QUInt8"],
        )


def whisper(folder):
    task = "automatic-speech-recognition-with-past"
    main_export("openai/whisper-tiny", folder, task, do_validation=False, no_post_process=False)


def language_model(repository, folder):
    main_export(repository, folder, "text-generation-with-past", do_validation=False)
    source = (folder / "model.onnx").rename(folder / "float32.onnx")
    quantization.quantize_dynamic(source, folder / "int8.onnx")
    to_4_bits(source, folder / "int4.onnx")


def distilgpt2(folder):
    language_model("distilbert/distilgpt2", folder)


def smollm2(folder):
    language_model(SMOLLM, folder)


def speech(folder):
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    link(folder, "piper.onnx", "rhasspy/piper-voices", voice)
    link(folder, "piper.json", "rhasspy/piper-voices", f"{voice}.json")
    kokoro = "onnx-community/Kokoro-82M-v1.0-ONNX"
    link(folder, "kokoro.onnx", kokoro, "onnx/model.onnx")
    link(folder, "kokoro_int8.onnx", kokoro, "onnx/model_quantized.onnx")
    link(folder, "kokoro.json", kokoro, "tokenizer.json")


def samples(folder):
    """Token ids and features, so that the tests need no tokenizer."""
    hub = folder.parent
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(hub / "minilm/tokenizer.json"), pad_token="[PAD]"
    )
    np.savez(
        folder / "minilm.npz", **tokenizer(SENTENCES, padding=True, return_token_type_ids=True)
    )
    for name in ("distilgpt2", "smollm2"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(hub / name)
        np.save(folder / f"{name}.npy", [tokenizer.encode(" ".join(SENTENCES))])

    voice = onnxruntime.InferenceSession(hub / "speech/piper.onnx")
    clip = voice.run(None, piper_feeds(hub / "speech/piper.json"))[0].ravel()
    clip = np.fft.irfft(np.fft.rfft(clip), len(clip) * 16000 // 22050)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(hub / "whisper")
    np.save(folder / "whisper.npy", extractor(clip, sampling_rate=16000).input_features)
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.double()
    heard = encoder(torch.from_numpy(np.load(folder / "whisper.npy")).double()).last_hidden_state
    np.save(folder / "whisper_heard.npy", heard.detach().float().numpy())


class FirstOutput(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network(x)[0]


def segmenter():
    """The hub has no 3-D network, so a small one learns the tissues of made-up scans."""
    torch.manual_seed(0)
    network = monai.networks.nets.BasicUNet(3, 1, 4, (64, 128, 128, 128, 128, 64))
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for seed in range(30):
        scan, tissue = map(torch.from_numpy, ct_scan(32, seed))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(scan), tissue).backward()
        optimiser.step()
    return network


def trained(folder):
    """Networks with a sample each, to judge precisions on."""

    def export(name, network, x):
        target, example = folder / f"{name}.onnx", (torch.from_numpy(x),)
        torch.onnx.export(network.eval(), example, target, input_names=["x"], dynamo=False)
        np.savez(folder / f"{name}.npz", x=x)

    image = photographs(1, seed=3)
    export("unet3d", segmenter(), ct_scan(64, seed=100)[0])
    export("resnet50", timm.create_model("resnet50.a1_in1k", pretrained=True), image)
    vit = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export("vit", FirstOutput(vit), image)
    for name, kind, repository in (
        ("minilm", transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
        ("bert", transformers.AutoModel, "google-bert/bert-base-uncased"),
        ("t5", transformers.T5EncoderModel, "google/flan-t5-small"),
    ):
        tokens = transformers.AutoTokenizer.from_pretrained(repository).encode(" ".join(SENTENCES))
        network = kind.from_pretrained(repository)
        export(name, FirstOutput(network), np.int64([tokens]))

    (folder / "distilgpt2.onnx").unlink(missing_ok=True)
    (folder / "distilgpt2.onnx").symlink_to("../distilgpt2/float32.onnx")
    tokens = np.load(folder.parent / "samples/distilgpt2.npy")
    empty = np.zeros((1, 12, 0, 64), np.float32)
    np.savez(
        folder / "distilgpt2.npz",
        input_ids=tokens,
        attention_mask=np.ones_like(tokens),
        position_ids=np.arange(tokens.size)[None],
        **{f"past_key_values.{i}.{part}": empty for i in range(6) for part in ("key", "value")},
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for prepare in (speech, minilm, resnet50, whisper, distilgpt2, smollm2, samples, trained):
        folder = Path(sys.argv[1], prepare.__name__)
        folder.mkdir(exist_ok=True)
        prepare(folder)
