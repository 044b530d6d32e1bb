"""Counts the steps of a JAX script and keeps track of its weights, which are new arrays after every step.

An array can't be changed, so to set a weight is to put another in its place wherever the script next hands it over.
"""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.in_jax.roles import Role, is_random_key

#: More gradients than anybody accumulates for one update.
MOST_GRADIENTS = 500
NO_STEP = (
    "takes gradients with JAX, but no update of the weights was found: one that is compiled and returns the new "
    "weights, or that goes through optax.apply_updates or jax.tree.map"
)


@dataclass
class Weights:
    """One model's weights, as leaves of a tree that is only flattened when they are asked for."""

    names: list[str]
    tree: Any
    leaves: list[int]
    has_device_axis: bool

    def arrays(self) -> dict[str, Any]:
        leaves = jax.tree_util.tree_leaves(self.tree)
        return {name: leaves[index] for name, index in zip(self.names, self.leaves)}


class Training:
    def __init__(self) -> None:
        #: By the shapes of their weights. A GAN has two.
        self.models: dict[Any, Weights] = {}
        #: Of the names that the harness was first shown.
        self.order: list[str] = []
        self.names: dict[Any, list[str]] = {}
        self.replacements: dict[int, tuple[Any, Any]] = {}
        #: The settings that hooks saw since they were last collected.
        self.seen: dict[str, Any] = {}
        self.settings: dict[str, Any] = {}
        self.differentiated: Any = None
        self.gradients = 0
        self.losses: list[Any] = []
        self.calls = 0
        self.accumulated = 0
        self.steps = 0
        self.begun = False
        self.is_evaluating = False
        self.uses_optax = False
        self.first_weight: Any = None
        #: Keras's `fit` counts its own steps.
        self.is_suspended = False

    def before(self, role: Role, arguments: Any) -> None:
        """Get ready for a call that takes a gradient, updates weights, or both."""
        if self.is_left_to_others():
            return
        if self.is_evaluating:
            self.is_evaluating = False
            loop.start_clock()
        # The gradient of a single array is as often that of an input, so then only an update shows the weights.
        if not self.models and (role.new_weights or len(role.weights) > 1):
            self.models[role.shapes] = Weights(self.unused_names(role), arguments, role.weights, role.has_device_axis)
            self.begin()
        if trial.journal.is_kept and role.batch and role.updates_per_call == 1:
            _note_batch(role, arguments)
            _note_keys(arguments)

    def is_left_to_others(self) -> bool:
        """True where another framework's hooks count the steps, and JAX only takes the odd gradient."""
        return not self.begun and loop.current().begun

    def begin(self) -> None:
        self.begun = True
        loop.begin(self.weights, self.wait, self.set_weights)

    def after(self, role: Role, arguments: Any, result: Any) -> None:
        if self.is_left_to_others():
            return
        if trial.journal.is_kept and role.loss is not None:
            member, leaf = role.loss
            self.losses.append(jax.tree_util.tree_leaves(result if member is None else result[member])[leaf])
        self.settings.update(role.settings)
        if role.new_weights:
            self.updated(role, arguments, result)
            return
        self.differentiated = (arguments, role.weights)
        self.gradients += 1
        if self.gradients == MOST_GRADIENTS:
            self.give_up_without_steps()

    def updated(self, role: Role, arguments: Any, result: Any) -> None:
        self.differentiated = None
        if not self.calls and self.models and role.shapes not in self.models:
            self.correct_first_guess(role, arguments)
        known = self.models.get(role.shapes)
        names = known.names if known else self.unused_names(role)
        self.models[role.shapes] = Weights(names, result, role.new_weights, role.has_device_axis)
        if not self.begun:  # The function only turned out to be a step once it had run.
            self.begin()
            return
        if self.calls < 2 and self.repeats_first_call(role, arguments):
            trial.journal.row.clear()
            self.losses = []
            return
        count = self.completed_updates(role.updates_per_call)
        if not count:
            return
        if trial.journal.is_kept:
            self.note_step()
        self.steps += count
        if not loop.is_scripts_own():
            loop.step_done(count)

    def correct_first_guess(self, role: Role, arguments: Any) -> None:
        """Keep the names that the harness knows, where the first gradient was of more than the update changes."""
        ((shapes, guess),) = self.models.items()
        known = {id(self.replacement(array)): name for name, array in guess.arrays().items()}
        leaves = jax.tree_util.tree_leaves(arguments)
        names = [known.get(id(self.replacement(leaves[index])), "") for index in role.weights]
        if not all(names):
            loop.give_up("takes its first gradient with JAX of other arrays than those that it then updates")
            return
        others = {name: array for name, array in guess.arrays().items() if name not in names}
        self.order = guess.names
        self.models[shapes] = Weights(list(others), list(others.values()), list(range(len(others))), False)
        self.models[role.shapes] = Weights(names, arguments, role.weights, role.has_device_axis)

    def repeats_first_call(self, role: Role, arguments: Any) -> bool:
        """Tell whether the first step was only there to compile the function, and its result was thrown away."""
        weight = jax.tree_util.tree_leaves(arguments)[role.weights[0]]
        is_repeat = weight is self.first_weight
        self.first_weight = None if self.calls or is_repeat else weight
        return is_repeat

    def completed_updates(self, calls: int) -> int:
        """Count calls of the optimiser, of which `optax.MultiSteps` takes several for an update."""
        self.calls += calls
        every = self.settings.get("every")
        if every is None:
            return calls
        count = 0
        self.accumulated += calls
        while self.accumulated >= int(every(self.steps + count)):
            self.accumulated -= int(every(self.steps + count))
            count += 1
        return count

    def note_step(self) -> None:
        if self.losses:
            loop.note_loss(MeanLoss(self.losses))
            self.losses = []
        settings = {name: value for name, value in self.settings.items() if not callable(value)}
        # A schedule runs on the device, which only an untimed trial can wait for.
        if "schedule" in self.settings and trial.checking:
            settings["learning_rate"] = [float(self.settings["schedule"](self.steps))]
        loop.note_settings(**settings)

    def evaluates(self, role: Role) -> bool:
        """Tell whether a function runs a model that is being trained."""
        return any(role.argument_shapes.issuperset(shapes) for shapes in self.models)

    def stop_clock(self) -> None:
        if not self.is_evaluating:
            self.is_evaluating = True
            loop.stop_clock()

    def differentiated_ids(self) -> set[int]:
        if self.differentiated is None:
            return set()
        arguments, weights = self.differentiated
        leaves = jax.tree_util.tree_leaves(arguments)
        return {id(self.replacement(leaves[index])) for index in weights}

    def see_optimiser(self, settings: dict[str, Any]) -> None:
        """Add to those of the optimisers that work on other weights."""
        for name, values in settings.items():
            self.seen[name] = values if callable(values) else sorted({*values, *self.seen.get(name, ())})

    def collect_settings(self, of_gradient: bool = False) -> dict[str, Any]:
        seen, self.seen = self.seen, {}
        rates = seen.pop("dropout", ())
        if of_gradient:
            seen["dropout"] = sorted(rates)
        return seen

    def give_up_without_steps(self) -> None:
        if self.gradients and not self.calls and not self.is_suspended and not loop.is_scripts_own():
            loop.give_up(NO_STEP)

    def unused_names(self, role: Role) -> list[str]:
        names = self.names.get(role.shapes, role.names)
        taken = {name for model in self.models.values() for name in model.names}
        return [f"model{len(self.models) + 1}/{name}" for name in names] if taken.intersection(names) else names

    def live_weights(self) -> Iterator[tuple[str, Any, Weights]]:
        for model in self.models.values():
            for name, array in model.arrays().items():
                # A function that is no step may have been donated it.
                if not _is_deleted(self.replacement(array)):
                    yield name, array, model

    def weights(self) -> dict[str, Any]:
        named = {
            name: self.replacement(array)[0] if model.has_device_axis else self.replacement(array)
            for name, array, model in self.live_weights()
        }
        return {name: named[name] for name in [*self.order, *named] if name in named}

    def wait(self) -> None:
        jax.block_until_ready([self.replacement(array) for _, array, _ in self.live_weights()])

    def set_weights(self, values: dict[str, Any]) -> None:
        for name, array, _ in list(self.live_weights()):
            if name in values:
                self.replace(array, values[name])

    def replace(self, array: Any, values: Any) -> None:
        if isinstance(array, (jax.Array, np.ndarray)):
            key = id(array)
            # The entry goes with the array, before another can get its id.
            reference = weakref.ref(array, lambda _: self.replacements.pop(key, None))
            self.replacements[key] = (reference, _like(array, values))

    def replacement(self, leaf: Any) -> Any:
        entry = self.replacements.get(id(leaf))
        return leaf if entry is None else entry[1]

    def replaced(self, tree: Any) -> Any:
        """Return a tree with the weights that the harness has set."""
        if not self.replacements:
            return tree
        leaves, structure = jax.tree_util.tree_flatten(tree)
        if not any(id(leaf) in self.replacements for leaf in leaves):
            return tree
        return structure.unflatten([self.replacement(leaf) for leaf in leaves])


class MeanLoss:
    """The mean of a step's losses, which are fetched from the device only when it is read."""

    def __init__(self, losses: list[Any]) -> None:
        self.losses = losses

    def __float__(self) -> float:
        return float(np.mean([np.asarray(loss, "float64").mean() for loss in self.losses]))


def _note_keys(arguments: Any) -> None:
    args, kwargs = arguments
    keys = [value for value in (*args, *kwargs.values()) if is_random_key(value)]
    if keys:
        trial.journal.row["dice"] = lambda: zlib.crc32(b"".join(jax.random.key_data(key).tobytes() for key in keys))


def _note_batch(role: Role, arguments: Any) -> None:
    args, kwargs = arguments
    by_key = {**dict(enumerate(args)), **kwargs}
    if not all(key in by_key for key in role.batch):  # It is called in a new way, which is read after the call.
        return
    given = [by_key[key] for key in role.batch]
    axes = 2 if role.has_device_axis else 1
    leaves = jax.tree_util.tree_leaves(given)
    arrays = [leaf for leaf in leaves if np.ndim(leaf) >= axes and not is_random_key(leaf)]
    loop.note_batch([array.reshape(-1, *array.shape[2:]) for array in arrays] if role.has_device_axis else arrays)


def _is_deleted(array: Any) -> bool:
    return isinstance(array, jax.Array) and bool(array.is_deleted())


def _like(array: Any, values: Any) -> Any:
    """Make an array for which a compiled function need not be compiled again."""
    host = np.array(np.broadcast_to(values, array.shape), array.dtype)
    if isinstance(array, np.ndarray):
        return host
    if getattr(array, "committed", True):
        return jax.make_array_from_callback(array.shape, array.sharding, lambda index: host[index])
    return jax.numpy.array(host)


training = Training()
