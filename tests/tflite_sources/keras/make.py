"""Writes the files beside it: untrained Keras models, converted in each way. Needs TensorFlow; 2.22 made them."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

KEPT = ("conv1d_dynamic", "conv1d_int8", "mixed_float16", "mixed_uint8io", "resid_int8", "resid_sparse")
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)


def conv1d():
    x = keras.Input((24, 3))
    y = layers.Conv1D(8, 3, padding="causal", dilation_rate=2, activation="relu")(x)
    y = layers.MaxPooling1D(2)(y)
    y = layers.Conv1D(8, 3, strides=2, padding="same")(y)
    y = layers.BatchNormalization()(y)
    y = layers.ReLU(6.0)(y)
    y = layers.Flatten()(y)
    y = layers.Dense(24, activation="relu", name="hidden")(y)
    return keras.Model(x, layers.Dense(4, activation="softmax")(y))


def resid():
    x = keras.Input((9, 8, 3))
    y = layers.Rescaling(0.5, 0.1)(x)
    y = layers.Conv2D(12, 3, padding="same")(y)
    a = layers.ReLU()(layers.BatchNormalization()(y))
    y = layers.SeparableConv2D(12, 3, padding="same", depth_multiplier=2)(a)
    y = layers.ReLU()(layers.Add()([a, y]))
    y = layers.ZeroPadding2D(((0, 1), (1, 0)))(y)
    y = layers.Conv2D(10, 3, strides=2, activation="relu")(y)
    y = layers.Concatenate()([layers.GlobalAveragePooling2D()(y), layers.GlobalMaxPooling2D()(y)])
    return keras.Model(x, layers.Dense(3, activation="sigmoid")(y))


def mixed():
    x = keras.Input((8, 8, 4))
    y = layers.Conv2D(32, 3, padding="same", activation="hard_swish")(x)
    y = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=4)(y)
    y = layers.Conv2D(8, 1, groups=2)(y)
    y = layers.LeakyReLU(0.1)(y)
    s = layers.Dense(8, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    y = y * s
    y = layers.AveragePooling2D(3, 2, padding="same")(y)
    y = layers.Cropping2D(((1, 0), (0, 1)))(y)
    y = layers.Reshape((9, 8))(y)
    y = layers.Dense(130, activation="tanh")(y)
    y = layers.Permute((2, 1))(y)
    y = layers.GlobalAveragePooling1D()(y)
    return keras.Model(x, [layers.Dense(5)(y), y])


for make in (conv1d, resid, mixed):
    model = make()
    for weight in model.weights:
        if weight.ndim == 1:
            weight.assign(weight + rng.uniform(0, 0.3, weight.shape))
    for mode in ("float", "dynamic", "float16", "int8", "uint8io", "sparse"):
        if mode == "sparse":
            for weight in model.weights:
                if weight.ndim > 1:
                    weight.assign(weight * (rng.random(weight.shape) < 0.15))
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        if mode != "float":
            converter.optimizations = [
                tf.lite.Optimize.EXPERIMENTAL_SPARSITY if mode == "sparse" else tf.lite.Optimize.DEFAULT
            ]
        if mode == "float16":
            converter.target_spec.supported_types = [tf.float16]
        if "int8" in mode:
            converter.representative_dataset = lambda model=model: (
                [rng.standard_normal((1, *model.input_shape[1:]), np.float32)] for _ in range(20)
            )
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = converter.inference_output_type = tf.int8 if mode == "int8" else tf.uint8
        if (name := f"{make.__name__}_{mode}") in KEPT:
            Path(__file__).with_name(f"{name}.tflite").write_bytes(converter.convert())
