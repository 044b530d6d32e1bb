"""Finds the steps of a loop that a script writes itself: a step ends when each of its optimisers has been applied."""

from __future__ import annotations

import gc
import weakref
from typing import Any

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.in_keras import without_noise
from evenbench.attach.in_keras.model import model_settings, optimizer_settings, parameters, watched
from evenbench.callbacks.fit_clock import accumulated_batches, inner_optimizer, waiter

#: Outside check trials the settings are read at one step in so many, since that waits for the device.
SETTINGS_EVERY = 16


class Training:
    def __init__(self) -> None:
        self.model_classes: tuple[type, ...] = ()
        #: The optimisers that a script has made and not given to `fit`, and those applied in this step, by id.
        self.optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.stepped: dict[int, Any] = {}
        self.applied: dict[int, int] = {}
        self.models: list[Any] = []
        self.has_begun = False
        self.steps = 0
        self.evaluated_after = -2

    def on_new_optimizer(self, optimizer: Any) -> None:
        self.optimizers[id(optimizer)] = optimizer

    def leave_to_fit(self, optimizer: Any) -> None:
        for known in (optimizer, inner_optimizer(optimizer)):
            self.optimizers.pop(id(known), None)

    @property
    def outer_optimizers(self) -> list[Any]:
        known = list(self.optimizers.values())
        inner = {id(each) for outer in known for each in _inner_optimizers(outer)}
        return [optimizer for optimizer in known if id(optimizer) not in inner]

    def begin(self, optimizer: Any, variables: list[Any]) -> None:
        if self.has_begun or not variables:
            return
        self.has_begun = True
        self.models = self.owners(variables)
        watched.add([*(weight for model in self.models for weight in parameters(model)), *variables])
        loop.before_finish.append(self.end_open_step)
        loop.begin(watched.weights, waiter(optimizer, lambda: None))

    def owners(self, variables: list[Any]) -> list[Any]:
        """Return the outermost models that hold these weights. With several optimisers, as in a GAN, return all."""
        # By type, since `isinstance` would wake lazy objects.
        found = [each for each in gc.get_objects() if issubclass(type(each), self.model_classes)]
        built = [model for model in found if getattr(model, "built", False)]
        inner = {id(layer) for model in built for layer in model._flatten_layers(include_self=False)}
        inner.update(id(getattr(model, "_functional", None)) for model in built)  # A Sequential's other form.
        given = set(map(id, variables))
        owners = {id(model) for model in built if given.intersection(map(id, model.weights))}
        takes_all = len(self.outer_optimizers) > 1
        models = [model for model in built if id(model) not in inner and (takes_all or id(model) in owners)]
        return sorted(models, key=lambda model: (id(model) not in owners, len(model.name), model.name))

    def before_update(self, optimizer: Any, variables: list[Any]) -> None:
        self.begin(optimizer, variables)
        loop.start_clock()
        if id(optimizer) in self.stepped:
            self.end_step(1)

    def after_updates(self, applied: list[tuple[Any, int]]) -> None:
        """Take the optimisers that a call has applied, each with its number of gradients."""
        most = 0
        for optimizer, gradients in applied:
            if updates := self.count_updates(optimizer, gradients):
                self.stepped[id(optimizer)] = optimizer
                most = max(most, updates)
        if most and len(self.stepped) >= len(self.outer_optimizers):
            self.end_step(most)

    def count_updates(self, optimizer: Any, gradients: int) -> int:
        """Count the updates that an optimiser has made of these gradients, which it may accumulate."""
        before = self.applied.get(id(optimizer), 0)
        self.applied[id(optimizer)] = before + gradients
        every = accumulated_batches(optimizer)
        return (before + gradients) // every - before // every

    def end_step(self, count: int) -> None:
        if trial.checking:
            without_noise.note_what_was_drawn()
        if trial.journal.is_kept and (trial.checking or self.steps % SETTINGS_EVERY == 0):
            loop.note_settings(**optimizer_settings(list(self.stepped.values())), **model_settings(self.models))
        self.stepped = {}
        self.steps += count
        if not loop.is_scripts_own():
            loop.step_done(count)

    def end_open_step(self) -> None:
        """Count the last step, which no later one closed, where an optimiser stayed idle."""
        if self.stepped:
            self.end_step(1)

    def on_evaluation(self) -> None:
        """Keep evaluation between two steps off the clock, unless it is a part of every step."""
        if self.steps and not self.stepped:
            if self.steps > self.evaluated_after + 1:
                loop.stop_clock()
            self.evaluated_after = self.steps


def _inner_optimizers(optimizer: Any) -> list[Any]:
    inner = inner_optimizer(optimizer)
    return [*getattr(inner, "optimizers", ()), *([] if inner is optimizer else [inner])]


training = Training()
