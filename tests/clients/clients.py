"""Runs one library as its users do. usage: clients.py ENGINE CLIENT FOLDER

ENGINE is onnxruntime, onnxrun, or alone, which is onnxrun where ONNX Runtime is not installed.
"""

import importlib.util
import multiprocessing
import pickle
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = ["The ferry is late.", "The boat is delayed.", "I like jam on warm toast."]


def has_loaded(library, process="self"):
    return library in Path(f"/proc/{process}/maps").read_text()


def engines_in(process="self"):
    libraries = {"onnxrun": "onnxrun/_core", "onnxruntime": "onnxruntime_pybind11_state"}
    return [engine for engine, library in libraries.items() if has_loaded(library, process)]


def speech(folder):
    """What piper said, at 16 kHz."""
    clip = np.load(folder / "onnxruntime-piper.npz")["audio"]
    return np.float32(np.fft.irfft(np.fft.rfft(clip), len(clip) * 16000 // 22050))


def exported(name, task, folder):
    """The first engine to ask exports the model, so that all run the same files."""
    from optimum.exporters.onnx import main_export

    target = folder / name.partition("/")[2]
    if not target.exists():
        main_export(name, target, task=task, do_validation=False)
    return target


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

    clip = speech(folder)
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
        "engine/compile/plan.cpp",
        "tools/lint.py",
        "docs/speed.svg",
    )
    results = Magika().identify_paths([ROOT / name for name in names])
    return {
        "labels": [str(x.output.label) for x in results],
        "scores": np.float32([x.score for x in results]),
    }


def sentences(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        "Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
    )
    return {"vectors": model.encode(SENTENCES, normalize_embeddings=True)}


def generated(kind, path, inputs, decode, **settings):
    """From Optimum's two forms of a decoder, each with and without I/O binding."""
    results = {}
    for merged in (False, True):
        model = kind.from_pretrained(path, use_merged=merged)
        for bound in (False, True):
            model.use_io_binding = bound
            assert (model.decoder.use_io_binding, model.decoder.is_merged) == (bound, merged)
            output = model.generate(
                **inputs, **settings, output_logits=True, return_dict_in_generate=True
            )
            results[f"logits {merged} {bound}"] = np.stack(output.logits)
            results[f"text {merged} {bound}"] = decode(output.sequences, skip_special_tokens=True)
    return results


def t5(folder):
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    path = exported("google-t5/t5-small", "text2text-generation-with-past", folder)
    tokenizer = AutoTokenizer.from_pretrained(path)
    prompts = [f"translate English to German: {x}" for x in ("The house is small.", "Thank you.")]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    return generated(ORTModelForSeq2SeqLM, path, inputs, tokenizer.batch_decode, num_beams=3)


def exported_whisper(folder):
    return exported("openai/whisper-tiny", "automatic-speech-recognition-with-past", folder)


def whisper(folder):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    path = exported_whisper(folder)
    processor = AutoProcessor.from_pretrained(path)
    inputs = processor(speech(folder), sampling_rate=16000, return_tensors="pt")
    return generated(ORTModelForSpeechSeq2Seq, path, inputs, processor.batch_decode, language="en")


def asr(folder):
    import onnx_asr

    model = onnx_asr.load_model(
        "whisper",
        exported_whisper(folder),
        preprocessor_config={"use_numpy_preprocessors": False},
    )
    audio = np.load(folder / "onnxruntime-piper.npz")["audio"]
    return {"text": model.recognize(audio, sample_rate=22050)}


def fastembed(folder):
    from fastembed import TextEmbedding
    from huggingface_hub import snapshot_download

    path = snapshot_download(
        "Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"]
    )
    flat = Path(tempfile.mkdtemp(dir=folder))
    for file in [*Path(path).glob("*.json"), Path(path, "onnx/model.onnx")]:
        (flat / file.name).write_bytes(file.read_bytes())
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(flat))
    engines = []

    def sentences_and_a_look_at_the_workers():
        yield from SENTENCES * 8
        # No worker ends before the input does. Each imports its engine before its tokenizer.
        for worker in multiprocessing.active_children():
            while not has_loaded("/tokenizers/", worker.pid):
                assert worker.is_alive()
                time.sleep(0.1)
            engines.append(engines_in(worker.pid))

    vectors = list(model.embed(sentences_and_a_look_at_the_workers(), batch_size=2, parallel=2))
    assert engines == [engines_in()] * 2
    return {"vectors": np.stack(vectors)}


def score_in_worker():
    import onnxruntime

    session = onnxruntime.InferenceSession(ROOT / "examples/conv3d_batchnorm.onnx")
    return session.run(None, {"clip": np.load(ROOT / "examples/clip.npy")})[0], engines_in()


def joblib(folder):
    from joblib import Parallel, delayed

    scores, engines = zip(*Parallel(2)(delayed(score_in_worker)() for _ in range(2)), strict=True)
    assert engines == (score_in_worker()[1],) * 2
    return {"scores": np.stack(scores)}


def rapidocr(folder):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (640, 240), "white")
    ImageDraw.Draw(page).text(
        (30, 30), "\n".join(SENTENCES), "black", ImageFont.load_default(40), spacing=24
    )
    result = RapidOCR()(np.asarray(page))
    return {"text": result.txts, "boxes": result.boxes, "scores": np.float32(result.scores)}


def ultralytics(folder):
    import torch
    from PIL import Image
    from ultralytics import ASSETS, YOLO
    from ultralytics.utils.checks import check_requirements

    assert check_requirements("onnxruntime", install=False)
    path, picture = folder / "yolo.onnx", Image.open(ASSETS / "bus.jpg").resize((320, 320))
    if not path.exists():
        torch.manual_seed(0)
        model = YOLO("yolo11n.yaml")
        # Untrained, the signal fades on its way, and all boxes tie. Fitted norms keep it alive.
        for layer in model.model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
                layer.weight.data.fill_(0.3)
        # As initialized, boxes fill the picture, and scores are too near 0 to have many digits.
        for boxes, classes in zip(
            model.model.model[-1].cv2, model.model.model[-1].cv3, strict=True
        ):
            boxes[-1].bias.data = -torch.arange(16.0).repeat(4)
            classes[-1].bias.data.fill_(-4)
            classes[-1].weight.data *= 5
        model.model.train()(torch.tensor(np.float32(picture) / 255).permute(2, 0, 1)[None])
        model.model.eval().pt_path = str(path.with_suffix(".pt"))
        model.export(format="onnx", imgsz=320, simplify=False)
    (result,) = YOLO(path, task="detect")(picture, imgsz=320, conf=0.01, max_det=10)
    boxes = result.boxes.numpy()
    return {"boxes": boxes.xyxy, "scores": boxes.conf, "classes": boxes.cls}


def insightface(folder):
    from insightface.data import get_image
    from insightface.model_zoo import get_model

    # Its trained models are downloads. It takes any with this input and one output for ArcFace.
    model = get_model(str(folder / "face.onnx"))
    model.prepare(ctx_id=-1)
    face = get_image("Tom_Hanks_54745")
    copied = pickle.loads(pickle.dumps(model))
    return {"task": model.taskname, "vectors": [x.get_feat(face) for x in (model, copied)]}


def hide_onnxruntime(folder):
    """Put a folder of links, to all else that is there, in place of each that holds it."""
    while spec := importlib.util.find_spec("onnxruntime"):
        packages = Path(spec.origin).parents[1]
        links = Path(tempfile.mkdtemp(dir=folder))
        for entry in packages.iterdir():
            if not entry.name.startswith("onnxruntime"):
                (links / entry.name).symlink_to(entry)
        sys.path[sys.path.index(str(packages))] = str(links)


if __name__ == "__main__":
    engine, client, folder = sys.argv[1:]
    if engine == "alone":
        hide_onnxruntime(folder)
    if engine != "onnxruntime":
        import onnxrun

        onnxrun.replace_onnxruntime()
    results = globals()[client](Path(folder))
    assert engines_in() == ["onnxruntime" if engine == "onnxruntime" else "onnxrun"]
    np.savez(Path(folder, f"{engine}-{client}.npz"), **results)
