"""The suite's models under plain `fit`, `predict` and `generate`. Only the constructors' calls are the runner's."""

import itertools

import keras
import numpy as np

from evenbench import trial
from evenbench.runners.foundation_job import FoundationJob

BATCHES = 200


class Counter(keras.callbacks.CallbackList):
    def on_train_batch_end(self, batch, logs=None):
        self.logs = logs
        trial.step_done()

    on_predict_batch_end = on_train_batch_end

    def wait(self):
        logs = getattr(self, "logs", {})
        float(logs.get("loss", 0))
        if keras.backend.backend() == "jax" and "outputs" in logs:
            keras.tree.map_structure(np.asarray, logs["outputs"])


if keras.__version__.startswith("2"):
    from evenbench.runners.keras2.foundation import TASKS
else:
    from evenbench.runners.keras.hub_models import TASKS
if is_torch := keras.backend.backend() == "torch":
    import torch

    torch.set_flush_denormal(True)
job = FoundationJob()
task, batch = TASKS[job.architecture](job), next(job.batches())
model, counter = task.model, Counter(add_history=True, model=task.model)
settings = {"jit_compile": not is_torch} | ({"sampler": "greedy", "weighted_metrics": None} if job.is_decoder else {})
has_classes = job.is_decoder or job.architecture == "bert"
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if has_classes else "mse"
model.compile(optimizer=keras.optimizers.AdamW(), loss=loss, metrics=None, **settings)
many = {name: np.concatenate([array] * BATCHES) for name, array in batch.items()}
inputs, loop = task.inputs(many), {"batch_size": job.batch_size, "verbose": 0, "callbacks": counter}
if job.is_decoder and not job.is_training:
    words = np.pad(batch["input_ids"], ((0, 0), (0, job.spec["new_tokens"])))
    for _ in trial.steps(itertools.count(), sync=lambda: None):
        model.generate({"token_ids": words, "padding_mask": words > 0}, stop_token_ids=None)
trial.begin(sync=counter.wait)
while True:
    if job.is_training:
        keras.Model.fit(model, inputs, many["targets"], epochs=1000, shuffle=False, **loop)
    else:
        keras.Model.predict(model, inputs, **loop)
