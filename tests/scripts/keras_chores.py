"""Three fits of 2 epochs of 5 steps, with chores wherever Keras has room for them."""

import keras
import numpy as np
from made_up_time import chore, step

from evenbench.callbacks.keras import TrialCallback


class Steps(keras.callbacks.Callback):
    on_train_batch_begin = step


class EpochChores(keras.callbacks.Callback):
    on_epoch_begin = on_test_begin = on_test_end = on_epoch_end = on_train_end = chore


class BatchChores(keras.callbacks.Callback):
    on_train_batch_end = chore


class Model(keras.Sequential):
    def make_test_function(self, *arguments, **named):
        chore()  # No hook comes before it.
        return super().make_test_function(*arguments, **named)


x = np.ones((20, 3), "float32")
model = Model([keras.Input((3,)), keras.layers.Dense(3)])
model.compile("sgd", "mse")
for callbacks in (
    [EpochChores(), Steps(), TrialCallback()],
    [BatchChores(), TrialCallback(), BatchChores(), EpochChores(), Steps()],
    [TrialCallback(), Steps(), TrialCallback()],
):
    history = model.fit(x, x, batch_size=4, epochs=2, validation_data=(x, x), callbacks=callbacks, verbose=0)
    assert len(history.history["val_loss"]) == 2
