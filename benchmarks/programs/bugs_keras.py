"""Fits a Keras model for 4 epochs of 20 steps, with the bug that the argument names."""

import sys

import keras
import numpy as np
import synthetic

case = sys.argv[1]
keras.utils.set_random_seed(0)


class Batches(keras.utils.PyDataset):
    def __init__(self, images, labels):
        super().__init__()
        self.images, self.labels = images, labels
        self.order = np.random.permutation(len(labels))

    def __len__(self):
        return len(self.labels) // 64

    def __getitem__(self, index):
        chosen = self.order[64 * index : 64 * (index + 1)]
        return self.images[chosen], self.labels[chosen]

    def on_epoch_end(self):
        if case != "never-reshuffled":
            self.order = np.random.permutation(len(self.labels))


class Block(keras.layers.Layer):
    def __init__(self, width):
        super().__init__()
        self.dense = keras.layers.Dense(width, activation="relu")
        self.dropout = keras.layers.Dropout(0.2)

    def build(self, input_shape):
        self.dense.build(input_shape)

    def call(self, x, training=False):
        # Keras now hands the flag down by itself, so its loss on the way has to be written out.
        return self.dropout(self.dense(x), training=training and case != "training-flag-lost")


pixels, labels = synthetic.images(1536)
images = synthetic.normalised(pixels).astype(np.float32).reshape(len(pixels), -1)
model = keras.Sequential([keras.Input((192,)), Block(128), Block(64), keras.layers.Dense(synthetic.CLASSES)])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(2e-3), loss, metrics=["accuracy"])
training, held_out = Batches(images[:1280], labels[:1280]), (images[1280:], labels[1280:])
model.fit(training, epochs=4, shuffle=False, validation_data=held_out, verbose=2)
