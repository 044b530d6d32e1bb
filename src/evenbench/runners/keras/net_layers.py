"""A declared net as a Keras model, in Keras 3 or Keras 2."""

from __future__ import annotations

from typing import Any

import keras
from keras import layers

from evenbench.runners.net_job import NORM_EPSILON, NORM_KEPT, NetJob, walk

#: Keras 2's backend has the few operations that are used here under the same names.
ops = getattr(keras, "ops", keras.backend)


class LocalResponseNorm(layers.Layer):
    def __init__(self, declared: dict[str, Any]) -> None:
        super().__init__()
        self.size = declared["size"]
        self.k = declared["k"]
        self.alpha = declared["alpha"]
        self.beta = declared["beta"]

    def call(self, x: Any) -> Any:
        edge = [ops.zeros_like(x[..., :1])] * (self.size // 2)
        squares = ops.concatenate([*edge, x * x, *edge], axis=-1)
        near = sum(squares[..., first : first + x.shape[-1]] for first in range(self.size))
        return x * (self.k + self.alpha / self.size * near) ** -self.beta


class MirroredDropout(layers.Layer):
    """Dropout for mirrored devices, to which Keras's own would give the same mask."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def call(self, x: Any, training: bool = False) -> Any:
        import tensorflow as tf

        return tf.nn.dropout(x, self.rate) if training and self.rate else x


class RbmLayer(layers.Layer):
    """Reconstructs its input. In training it passes its input on to `divergence`, the loss."""

    def __init__(self, visible: int, hidden: int, decay: Any, name: str) -> None:
        super().__init__(name=name)
        common = {"initializer": "zeros", "regularizer": decay}
        self.kernel = self.add_weight(name="part0", shape=(visible, hidden), **common)
        self.bias = self.add_weight(name="part1", shape=(hidden,), **common)
        self.visible_bias = self.add_weight(name="part2", shape=(visible,), **common)

    def call(self, visible: Any, training: bool = False) -> Any:
        return visible if training else self.rebuilt(ops.sigmoid(self.field(visible)))

    def field(self, visible: Any) -> Any:
        return ops.dot(visible, self.kernel) + self.bias

    def rebuilt(self, hidden: Any) -> Any:
        return ops.sigmoid(ops.dot(hidden, ops.transpose(self.kernel)) + self.visible_bias)

    def divergence(self, noise: Any, visible: Any) -> Any:
        noise = ops.cast(noise, "float32")
        visible = ops.cast(visible, "float32")
        field = self.field(visible)
        rebuilt = ops.stop_gradient(self.rebuilt(ops.cast(ops.sigmoid(field) > noise, "float32")))
        gaps = ops.softplus(self.field(rebuilt)) - ops.softplus(field)
        return ops.sum(gaps, axis=1) + ops.sum((rebuilt - visible) * self.visible_bias, axis=1)


def _inner_relus(declared: list[dict[str, Any]]) -> set[str]:
    """Name the layers that only a ReLU reads. They apply it themselves, which saves an eager call."""
    reads = [name for layer in declared for name in layer["inputs"]]
    rectified = {layer["inputs"][0] for layer in declared if layer["kind"] == "relu"}
    able = {layer["name"] for layer in declared if layer["kind"] in ("dense", "conv")}
    return {name for name in rectified & able if reads.count(name) == 1}


def build_model(job: NetJob) -> Any:
    # Keras's L2 adds 2λw to the gradient, and its optimisers' own weight decay bypasses momentum.
    decay = keras.regularizers.L2(job.l2 / 2) if job.l2 else None
    is_mirrored = job.devices > 1 and keras.backend.backend() == "tensorflow"  # JAX sees whole batches.

    inner_relus = _inner_relus(job.layers)

    def apply(layer: dict[str, Any], x: Any, other: Any = None) -> Any:
        name = layer["name"]
        size = layer["size"]
        window = (layer["kernel"], layer["stride"])
        padding = "same" if layer["is_same"] else "valid"
        trained = {"kernel_regularizer": decay, "bias_regularizer": decay, "kernel_initializer": "zeros"}
        trained |= {"name": name, "use_bias": layer["bias"]}
        activation = "relu" if name in inner_relus else None
        match layer["kind"]:
            case "relu" if layer["inputs"][0] in inner_relus:
                return x
            case "dense":
                return layers.Dense(size, activation, **trained)(x)
            case "conv":
                if not layer["is_same"] and any(map(any, layer["padding"])):
                    x = layers.ZeroPadding2D(tuple(map(tuple, layer["padding"])))(x)
                return layers.Conv2D(size, *window, padding, activation=activation, **trained)(x)
            case "maxpool":
                return layers.MaxPooling2D(*window, padding)(x)
            case "avgpool":
                return layers.AveragePooling2D(*window, padding)(x)
            case "batchnorm":
                decays = {"gamma_regularizer": decay, "beta_regularizer": decay}
                norm = layers.BatchNormalization(
                    -1, NORM_KEPT, NORM_EPSILON, **decays, synchronized=is_mirrored, name=name
                )
                return norm(x)
            case "lrn":
                return LocalResponseNorm(layer)(x)
            case "dropout":
                dropout = MirroredDropout if is_mirrored else layers.Dropout
                return dropout(layer["rate"])(x)
            case "embedding":
                return layers.Embedding(layer["vocabulary"], size, embeddings_regularizer=decay, name=name)(x)
            case "lstm":
                trained |= {"recurrent_regularizer": decay, "recurrent_initializer": "zeros"}
                if keras.backend.backend() == "jax" and job.precision in ("bf16", "fp16"):
                    trained["use_cudnn"] = False  # JAX's call of cuDNN fails to compile below float32.
                return layers.LSTM(size, return_sequences=len(layer["output_shape"]) > 1, **trained)(x)
            case "rbm":
                return RbmLayer(layer["input_shape"][0], size, decay, name)(x)
            case "add":
                return layers.Add()([x, other])
            case "flatten":
                return layers.Flatten()(x) if len(x.shape) > 2 else x
            case "reshape":
                return layers.Reshape(tuple(layer["output_shape"]))(x)
        return layers.Activation(layer["kind"])(x)

    batch = keras.Input(job.input_shape, dtype="int32" if job.has("embedding") else "float32")
    return keras.Model(batch, walk(job.layers, apply, batch))


def build_loss(job: NetJob, model: Any) -> Any:
    if job.loss == "cross_entropy":
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return keras.losses.MeanSquaredError() if job.loss == "squared_error" else model.layers[-1].divergence


def named_weights(job: NetJob, model: Any) -> dict[str, Any]:
    return {
        f"{layer['name']}.{part}": model.get_layer(layer["name"]).weights[index]
        for layer in job.layers
        for index, part in enumerate(layer["tensors"])
    }
