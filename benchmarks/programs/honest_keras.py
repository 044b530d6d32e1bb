"""Fits a Keras model for 4 epochs of 20 steps on any backend, rewritten in the way that the argument names."""

import os
import sys

import keras
import numpy as np
import synthetic
from keras import layers

case = sys.argv[1]
keras.utils.set_random_seed(0)
keras.config.set_dtype_policy("mixed_bfloat16" if case == "mixed-bfloat16" else "float32")

pixels, labels = synthetic.images(1536)
images = synthetic.normalised(pixels).astype(np.float32).reshape(len(pixels), -1)
model = keras.Sequential(
    [
        keras.Input((192,)),
        layers.GaussianNoise(0.2),
        layers.Dense(128, activation="relu"),
        layers.Dropout(0.2),
        layers.Dense(64, activation="relu"),
        layers.Dense(synthetic.CLASSES, dtype="float32"),
    ]
)
accumulation = 2 if case == "accumulation" else None
model.compile(
    keras.optimizers.Adam(2e-3, gradient_accumulation_steps=accumulation),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
    steps_per_execution=5 if case == "steps-per-execution" else 1,
    jit_compile=True if case == "tensorflow-jit-compile" else "auto",
)
model.fit(
    images[:1280],
    labels[:1280],
    batch_size=32 if accumulation else 64,
    epochs=4,
    shuffle=os.environ.get("SHUFFLE") != "no",
    validation_data=(images[1280:], labels[1280:]),
    validation_freq=4 if case == "evaluated-once" else 1,
    verbose=2,
)
