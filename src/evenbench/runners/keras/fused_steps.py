"""Takes any number of steps through the train function of `fit`, several to a call.

With `steps_per_execution`, `fit` can stop only after a whole call, and the harness stops after any step. So this calls
the function in its place. All is compiled in the first step, where the harness expects it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from evenbench.runners.keras.batches import all_batches, batch_gatherer
from evenbench.runners.net_job import NetJob

TakeSteps = Callable[[int, int], None]
#: In Keras 3 a call has a fixed length, and the steps that are left over go one by one. Short calls leave few.
STEPS_PER_CALL = 10
#: Older versions of Keras 3 give their train function its batches in other forms.
OLDEST_KERAS_3 = (3, 16)
VERSION = tuple(int(part) for part in keras.__version__.split(".")[:2])


def can_fuse(job: NetJob) -> bool:
    return job.devices == 1 and (VERSION[0] == 2 or VERSION >= OLDEST_KERAS_3)


def step_taker(backend: str, job: NetJob, model: Any) -> TakeSteps:
    model.make_predict_function()  # Before `steps_per_execution` is raised, since grading gives one batch to a call.
    model.steps_per_execution = STEPS_PER_CALL
    model.make_train_function()
    if backend == "jax":
        return _on_jax(job, model)
    return _in_keras_2(job, model) if VERSION[0] == 2 else _on_tensorflow(job, model)


def _in_keras_2(job: NetJob, model: Any) -> TakeSteps:
    """Keras 2's loop reads its length from a variable, so one call takes any number of steps."""
    batches = iter(all_batches("tensorflow", job))

    def take_steps(first: int, count: int) -> None:
        model.steps_per_execution = count
        model.train_function(batches)

    return take_steps


def _on_tensorflow(job: NetJob, model: Any) -> TakeSteps:
    """The function looks at `steps_per_execution` in each call, to choose between its loop and a single step."""
    dataset = all_batches("tensorflow", job)
    batches = iter(dataset)
    model.optimizer.build(model.trainable_variables)

    def compile_loop() -> None:
        """Only running the loop compiles it, so take a step in it, and undo that."""
        variables = [*model.variables, *model.optimizer.variables]
        before = [variable.numpy() for variable in variables]
        model.train_function(iter(dataset.take(1)))
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)

    def take_steps(first: int, count: int) -> None:
        if first == 0:
            compile_loop()
        whole_calls, left_over = divmod(count, STEPS_PER_CALL)
        for steps in [STEPS_PER_CALL] * whole_calls + [1] * left_over:
            model.steps_per_execution = steps
            model.train_function(batches)

    return take_steps


def _on_jax(job: NetJob, model: Any) -> TakeSteps:
    """The function takes the state and stacked batches: a whole call's in its loop, and fewer one by one."""
    gather = batch_gatherer("jax", job)
    model.optimizer.build(model.trainable_variables)
    kinds = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )

    def call(state: Any, steps: Any) -> Any:
        _logs, state = model.train_function(state, iter([gather(steps)]))
        return state

    def take_steps(first: int, count: int) -> None:
        # Between calls the state is in the variables, where the harness reads and sets weights.
        state = tuple([variable.value for variable in kind] for kind in kinds)
        if first == 0:  # Only a whole call compiles the loop. It uses up its state, so this one gets a copy.
            call(keras.tree.map_structure(keras.ops.copy, state), np.arange(STEPS_PER_CALL))
        steps = np.arange(first, first + count)
        for start in range(0, count, STEPS_PER_CALL):
            state = call(state, steps[start : start + STEPS_PER_CALL])
        for kind, values in zip(kinds, state, strict=True):
            for variable, value in zip(kind, values, strict=True):
                variable.assign(value)

    return take_steps
