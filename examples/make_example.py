"""Write conv3d_batchnorm.onnx and clip.npy, the model and the input that `./dev run` uses."""

from pathlib import Path

import numpy as np
import onnx

NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
video (float[batch, 3, time, height, width] clip) => (float[batch, 4] scores) {
  [conv] convolved = Conv<pads = [1, 1, 1, 1, 1, 1]>(clip, kernel)
  [norm] normalized = BatchNormalization(convolved, scale, shift, mean, variance)
  [relu] features = Relu(normalized)
  [pool] pooled = GlobalAveragePool(features)
  [flatten] flat = Flatten(pooled)
  [classify] logits = Gemm(flat, classes)
  [softmax] scores = Softmax(logits)
}
"""


def main() -> None:
    random = np.random.default_rng(0)
    weights = {
        "kernel": random.normal(0, 0.1, (8, 3, 3, 3, 3)),
        "scale": random.uniform(0.5, 1.5, 8),
        "shift": random.normal(0, 0.1, 8),
        "mean": random.normal(0, 0.1, 8),
        "variance": random.uniform(0.5, 1.5, 8),
        "classes": random.normal(0, 1, (8, 4)),
    }
    model = onnx.parser.parse_model(NETWORK)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f4"), name))
    folder = Path(__file__).parent
    onnx.save(model, folder / "conv3d_batchnorm.onnx")
    np.save(folder / "clip.npy", random.standard_normal((1, 3, 4, 8, 8), dtype=np.float32))


if __name__ == "__main__":
    main()
