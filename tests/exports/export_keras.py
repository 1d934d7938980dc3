"""Convert Keras models with tf2onnx, and save what Keras gives. The weights are random."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers


def mobilenet():
    return keras.applications.MobileNetV2((None, None, 3), weights=None, include_top=False)


def text_classifier():
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(1000, 48)(tokens)
    x = layers.Conv1D(64, 5, padding="causal", activation="swish")(x)
    x = layers.Bidirectional(layers.LSTM(32, return_sequences=True))(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
    return keras.Model(tokens, layers.Dense(7, activation="softmax")(layers.GRU(24)(x)))


def unet_3d():
    def block(x, channels):
        x = layers.Conv3D(channels, 3, padding="same")(x)
        return layers.LeakyReLU()(layers.BatchNormalization()(x))

    volume = keras.Input((None, None, None, 2))
    top = block(volume, 8)
    middle = block(layers.MaxPooling3D()(top), 16)
    bottom = block(layers.AveragePooling3D(2)(middle), 32)
    x = layers.Conv3DTranspose(16, 3, strides=2, padding="same")(bottom)
    x = block(layers.Concatenate()([x, middle]), 16)
    x = block(layers.Concatenate()([layers.UpSampling3D()(x), top]), 8)
    return keras.Model(volume, layers.Conv3D(3, 1, activation="softmax")(x))


CASES = {
    "mobilenet_v2": (mobilenet, (4, 96, 128, 3), (1, 161, 75, 3)),
    "text": (text_classifier, (2, 12), (3, 31)),
    "unet_3d": (unet_3d, (2, 16, 24, 20, 2), (1, 12, 8, 28, 2)),
}


def export(stem, build, *shapes):
    keras.utils.set_random_seed(0)
    model, random = build(), np.random.default_rng(0)
    dtype = model.inputs[0].dtype
    scale = 1000 if dtype == "int32" else 1
    inputs = [(scale * random.random(shape)).astype(dtype) for shape in shapes]
    # One step of training gives each BatchNormalization the statistics of its data.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(inputs[0], training=True)

    signature = [tf.TensorSpec(model.inputs[0].shape, dtype, name="x")]
    function = tf.function(lambda x: model(x, training=False))
    tf2onnx.convert.from_function(function, signature, opset=18, output_path=f"{stem}.onnx")
    for i, x in enumerate(inputs):
        np.savez(f"{stem}.{i}.npz", x, model(x).numpy())


if __name__ == "__main__":
    for name, case in CASES.items():
        export(Path(sys.argv[1], f"{name}_keras"), *case)
