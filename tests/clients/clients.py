"""Runs one library as its users do. usage: clients.py ENGINE CLIENT FOLDER"""

import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def piper(folder):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    )
    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = voice.synthesize("The ferry leaves at six. In winter it is often late.", settings)
    pause = np.zeros(22050, np.float32)
    return {
        "audio": np.concatenate([x for each in chunks for x in (each.audio_float_array, pause)])
    }


def silero(folder):
    import torch
    from silero_vad import VADIterator, load_silero_vad

    clip = np.load(folder / "onnxruntime-piper.npz")["audio"]
    clip = np.fft.irfft(np.fft.rfft(clip), len(clip) * 16000 // 22050)
    frames = torch.tensor(clip[: len(clip) // 512 * 512], dtype=torch.float32).reshape(-1, 512)
    model = load_silero_vad(onnx=True)
    chances = [model(frame, 16000).item() for frame in frames]
    listener = VADIterator(model)
    events = [str(event) for frame in frames if (event := listener(frame))]
    return {"chances": np.float32(chances), "events": events}


def magika(folder):
    from magika import Magika

    names = (
        "README.md",
        "dev",
        "CMakePresets.json",
        "engine/plan.cpp",
        "tools/lint.py",
        "docs/speed.svg",
    )
    results = Magika().identify_paths([ROOT / name for name in names])
    return {
        "labels": [str(x.output.label) for x in results],
        "scores": np.float32([x.score for x in results]),
    }


if __name__ == "__main__":
    engine, client, folder = sys.argv[1:]
    if engine == "onnxrun":
        import onnxrun

        onnxrun.replace_onnxruntime()
    results = {"piper": piper, "silero": silero, "magika": magika}[client](Path(folder))
    has_peer = "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()
    assert has_peer == (engine == "onnxruntime")
    np.savez(Path(folder, f"{engine}-{client}.npz"), **results)
