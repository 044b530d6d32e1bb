"""Keras's `fit` on made-up points, with validation and early stopping."""

import argparse

import keras
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

keras.utils.set_random_seed(0)
x = np.random.randn(5120, 32).astype("float32")
y = (x @ np.random.randn(32, 4)).argmax(1)

model = keras.Sequential(
    [
        keras.Input((32,)),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(4, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(args.lr), "sparse_categorical_crossentropy", metrics=["accuracy"])

callbacks = [keras.callbacks.EarlyStopping(patience=3)]
history = model.fit(x, y, batch_size=64, epochs=args.epochs, validation_split=0.2, callbacks=callbacks)
print(f"accuracy {history.history['val_accuracy'][-1]:.3f}")
