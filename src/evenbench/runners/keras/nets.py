"""Trains a declared net with Keras 3's `model.fit`, on the backend that KERAS_BACKEND names."""

from __future__ import annotations

import os
from typing import Any

from evenbench import trial
from evenbench.runners.keras.conditions import POLICIES, set_conditions
from evenbench.runners.net_job import NetJob


def build_model(job: NetJob) -> Any:
    import keras

    # Keras's L2 adds 2λw to the gradient, and its optimisers' own weight decay bypasses momentum.
    decay = keras.regularizers.L2(job.weight_decay / 2) if job.weight_decay else None
    trained = {"kernel_regularizer": decay, "bias_regularizer": decay, "kernel_initializer": "zeros"}

    def build_layer(layer: dict[str, Any]) -> Any:
        match layer["kind"]:
            case "dense":
                return keras.layers.Dense(layer["size"], name=layer["name"], **trained)
            case "conv":
                shape = layer["size"], layer["kernel"], layer["stride"]
                return keras.layers.Conv2D(*shape, name=layer["name"], **trained)
            case "maxpool":
                return keras.layers.MaxPooling2D(layer["kernel"], layer["stride"])
            case "flatten":
                return keras.layers.Flatten()
        return keras.layers.Activation(layer["kind"])

    keras.backend.set_image_data_format("channels_last")
    keras.mixed_precision.set_global_policy(POLICIES.get(job.precision, "float32"))
    return keras.Sequential([keras.Input(job.input_shape), *map(build_layer, job.layers)])


def named_weights(model: Any) -> dict[str, Any]:
    return {
        f"{layer.name}.{part}": variable
        for layer in model.layers
        for part, variable in zip(("weight", "bias"), layer.weights, strict=False)
    }


def batches(backend: str, job: NetJob) -> Any:
    """Feed the harness's batches in the form that the backend takes fastest."""
    indices = job.batch_indices()
    rows = job.row_numbers(len(indices))
    if backend == "tensorflow":
        import tensorflow as tf

        with tf.device("CPU"):
            x, y = (tf.constant(trial.load(name, mmap=True)) for name in ("x_train", "y_train"))
        dataset = tf.data.Dataset.from_tensor_slices(indices).repeat().take(job.steps or -1)
        return dataset.map(lambda batch: (tf.gather(x, batch), tf.gather(y, batch))).prefetch(2)
    x, y = trial.load("x_train"), trial.load("y_train")
    return ((x.take(indices[row], axis=0), y.take(indices[row])) for row in rows)


def main() -> None:
    job = NetJob()
    backend = os.environ["KERAS_BACKEND"]
    set_conditions(backend, job)  # Keras reads its device, and may start threads, on import.
    import keras

    from evenbench.runners.keras.step_counter import StepCounter

    model = build_model(job)
    initial = job.initial_weights()
    for name, variable in named_weights(model).items():
        variable.assign(initial[name])
    model.compile(
        optimizer=keras.optimizers.SGD(job.lr, job.momentum, job.nesterov),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        loss_weights=None if job.loss_scale == 1 else job.loss_scale,
        **({"auto_scale_loss": False} if job.precision == "fp16" else {}),
        jit_compile=job.option_or(
            "jit_compile", auto=backend == "jax" or (backend == "tensorflow" and job.xla_helps_tensorflow)
        ),
    )

    def predict(current: Any) -> Any:
        return job.test_scores(current.predict_on_batch)

    counter = StepCounter(model, named_weights, predict)
    # Told the length, JAX does not start a step past the last, which would drop the state that grading synced.
    model.fit(batches(backend, job), steps_per_epoch=job.steps, shuffle=False, verbose=0, callbacks=counter)
    trial.finish()


if __name__ == "__main__":
    main()
