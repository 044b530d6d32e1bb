"""Trains a declared net with Keras's `fit` or its train function, on the backend that KERAS_BACKEND names."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from evenbench import trial
from evenbench.callbacks.fit_clock import waiter
from evenbench.runners.keras.batches import all_batches
from evenbench.runners.keras.conditions import POLICIES, set_conditions
from evenbench.runners.net_job import NetJob


def main() -> None:
    job = NetJob(flattens_early=True)
    backend = os.environ["KERAS_BACKEND"]
    # Keras reads its device, and may start threads, on import.
    distributed = set_conditions(backend, job, job.devices)
    import keras

    from evenbench.runners.keras import fused_steps
    from evenbench.runners.keras.net_layers import build_loss, build_model, named_weights
    from evenbench.runners.keras.optimizers import build_optimizer
    from evenbench.runners.keras.step_counter import StepCounter

    keras.utils.set_random_seed(trial.seed)
    keras.backend.set_image_data_format("channels_last")
    keras.mixed_precision.set_global_policy(POLICIES.get(job.precision, "float32"))
    xla_helps = backend == "jax" or (backend == "tensorflow" and job.xla_helps_tensorflow)
    jit_compile = job.option_or("jit_compile", auto=xla_helps)
    fusing_helps = job.fusing_helps(with_xla=jit_compile)
    # On PyTorch, Keras has no compiled loop to fuse steps in.
    fuse = backend != "torch" and job.option_or("fuse_steps", auto=fusing_helps) and fused_steps.can_fuse(job)
    with distributed:
        model = build_model(job)
        initial = job.initial_weights()
        for name, variable in named_weights(job, model).items():
            variable.assign(initial[name])
        model.compile(
            optimizer=build_optimizer(job),
            loss=build_loss(job, model),
            loss_weights=None if job.loss_scale == 1 else job.loss_scale,
            **({"auto_scale_loss": False} if job.precision == "fp16" else {}),
            jit_compile=jit_compile,
        )

    trial.describe(jit_compile=bool(model.jit_compile), fuse_steps=fuse)  # Either may be off though it was asked for.

    def predict(current: Any) -> Any:
        if backend == "tensorflow" and job.devices > 1:  # There `predict_on_batch` gives each device the whole batch.
            return job.test_scores(partial(current, training=False))
        return job.test_scores(current.predict_on_batch)

    if fuse:
        weights = named_weights(job, model)
        wait = waiter(model, lambda: [variable.value for variable in weights.values()])
        take_steps = fused_steps.step_taker(backend, job, model)
        job.train_in_calls(take_steps, fuse, wait, weights=lambda: weights, predict=partial(predict, model))
        return
    counter = StepCounter(model, partial(named_weights, job), predict)
    # Told the length, JAX does not start a step past the last, which would drop the state that grading synced.
    model.fit(all_batches(backend, job), steps_per_epoch=job.steps, shuffle=False, verbose=0, callbacks=counter)
    trial.finish()


if __name__ == "__main__":
    main()
