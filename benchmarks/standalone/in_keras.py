import itertools

import keras
from keras import layers
from setting import DECAY, GROUPS, INPUTS, LABELS, LENET, LR, MOMENTUM, START, VARIANT

from evenbench import trial


class EveryTenSteps(keras.callbacks.CallbackList):
    """Stands in for all callbacks, so that the steps between fetch no logs."""

    def on_train_batch_end(self, batch, logs=None):
        if batch % 10 == 9:
            float(logs["loss"])
            trial.step_done()


backend = keras.backend.backend()
if backend == "torch":
    import torch

    torch.set_flush_denormal(True)
decay = dict.fromkeys(("kernel_regularizer", "bias_regularizer"), keras.regularizers.L2(DECAY / 2))
body = [layers.Conv2D(20, 5, **decay), layers.MaxPooling2D(), layers.Conv2D(50, 5, **decay), layers.MaxPooling2D()]
head = [layers.Dense(500 if LENET else 1000, "relu", **decay), layers.Dense(10, **decay)]
model = keras.Sequential([keras.Input(INPUTS.shape[1:]), *([*body, layers.Flatten()] if LENET else []), *head])
names = ["conv1", "conv2"] * LENET + ["dense1", "dense2"]
model.set_weights([START[f"{name}.{part}"] for name in names for part in ("weight", "bias")])
model.compile(
    keras.optimizers.SGD(LR, MOMENTUM, nesterov=True),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    jit_compile=backend == "jax" or "xla" in VARIANT,
    steps_per_execution=10 if "grouped" in VARIANT else 1,
)
order = GROUPS.reshape(-1, GROUPS.shape[-1])
batches = ((INPUTS[rows], LABELS[rows]) for rows in itertools.cycle(order))
if backend == "tensorflow":
    import tensorflow as tf

    x, y = tf.constant(INPUTS), tf.constant(LABELS)
    batches = tf.data.Dataset.from_tensor_slices(order).repeat().map(lambda i: (tf.gather(x, i), tf.gather(y, i)))
    batches = batches.prefetch(tf.data.AUTOTUNE)
trial.begin()
model.fit(batches, shuffle=False, verbose=0, callbacks=EveryTenSteps(add_history=True, model=model))
