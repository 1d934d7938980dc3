"""Imports the given modules in order. Each then works, fails and works again, around a fork."""

import importlib
import os
import sys

import pytest

MODEL = "conv3d_batchnorm.onnx"
modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
np = importlib.import_module("numpy")
clip = np.load("clip.npy")


def use_numpy(numpy, data):
    return numpy.linalg.norm(data, axis=4)


def use_onnx(onnx, data):
    model = onnx.load(MODEL)
    del model.graph.input[0].type.tensor_type.shape.dim[data.ndim :]
    onnx.checker.check_model(model, full_check=True)
    return len(model.graph.node)


def use_onnxruntime(onnxruntime, data):
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(MODEL).run(None, {"clip": data})[0]


def use_torch(torch, data):
    weights = torch.ones(4, clip.shape[1], 3, 3, 3)
    return torch.nn.functional.conv3d(torch.from_numpy(data), weights).numpy()


def use_onnxrun(onnxrun, data):
    return onnxrun.Session(MODEL, threads=2).run({"clip": data})["scores"]


def exercise(name):
    use = globals()[f"use_{name}"]
    result = use(modules[name], clip)
    with pytest.raises(Exception, match=r"\w"):
        use(modules[name], clip[0, 0])
    assert np.array_equal(use(modules[name], clip), result)
    return result


results = {name: exercise(name) for name in modules}
if "onnxruntime" in results:
    np.testing.assert_allclose(results["onnxrun"], results["onnxruntime"], rtol=1e-4, atol=1e-6)
if os.fork() == 0:
    os._exit(not np.array_equal(exercise("onnxrun"), results["onnxrun"]))
assert os.wait()[1] == 0
assert all(np.array_equal(exercise(name), results[name]) for name in modules)
print(modules["onnxrun"].__file__)
