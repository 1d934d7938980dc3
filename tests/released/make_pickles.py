"""Pickle Sessions with the onnxrun that is on the path, for later releases to open.

Run it in a checkout of the release: ./dev exec python PATH/make_pickles.py COMMIT.pickle
"""

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import onnxrun


def main(target):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17]>
        g (float[n, 2] x) => (float[n, 3] y) { product = MatMul(x, w) y = Relu(product) }""")
    weights = np.float32([[1, 2, 3], [-4, 5, -6]])
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    options = onnxrun.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = onnxrun.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("colour", "blue")
    sessions = {
        "plain": onnxrun.Session(model),
        "limited": onnxrun.Session(
            model, threads=1, optimize=False, direct_convolution=True, memory_limit=10_000
        ),
        "drop-in": onnxrun.InferenceSession(model.SerializeToString(), options),
        "used drop-in": onnxrun.InferenceSession(model.SerializeToString()),
    }
    sessions["used drop-in"].run(None, {"x": np.ones((1, 2), np.float32)})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
        sessions["external"] = onnxrun.Session(path)
        target.write_bytes(pickle.dumps(sessions))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
