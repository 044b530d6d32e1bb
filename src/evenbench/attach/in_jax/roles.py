"""Tells a compiled JAX function's part in training, and which of its leaves are weights, batch and loss."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax

from evenbench.attach.in_jax.graph import Graph, is_float, shape_of


@dataclass
class Role:
    """Leaves are numbered within `(args, kwargs)` without the static arguments, and within the result."""

    #: The arguments that are weights, with their names and shapes.
    weights: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    shapes: tuple[tuple[int, ...], ...] = ()
    #: The results that replace the weights. A function that only takes their gradient has none.
    new_weights: list[int] = field(default_factory=list)
    takes_gradient: bool = False
    updates_per_call: int = 1
    #: Under `pmap`, every array has one more axis in front.
    has_device_axis: bool = False
    #: The positions or keywords of the arguments that are data.
    batch: list[int | str] = field(default_factory=list)
    #: Which member of the result holds the loss, if that is a tuple, and which of its leaves the loss is.
    loss: tuple[int | None, int] | None = None
    #: For a function that only runs a model: its results, and the shapes of all that it takes.
    outputs: list[int] = field(default_factory=list)
    argument_shapes: set[tuple[int, ...]] = field(default_factory=set, compare=False)
    #: The argument that it runs on, and the precision in which it does.
    inputs: int | None = None
    precision: str = "fp32"
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def trains(self) -> bool:
        return self.takes_gradient or bool(self.new_weights)


def find_role(traced: Any, arguments: Any, has_device_axis: bool, differentiated: set[int], models: list[Any]) -> Role:
    """Read a trace.

    differentiated: the ids of the arrays whose gradient another function has just taken.
    models: the shapes of each tree whose gradient has been traced.
    """
    graph = Graph(traced.jaxpr.jaxpr)
    leaves = jax.tree_util.tree_flatten_with_path(arguments)[0]
    if len(leaves) != len(graph.arguments):
        return Role(takes_gradient=graph.takes_gradient)
    paths = [path for path, _ in leaves]
    role = Role(takes_gradient=graph.takes_gradient, has_device_axis=has_device_axis)
    handed = {index for index, (_, leaf) in enumerate(leaves) if id(leaf) in differentiated}
    updated = _updated(graph, handed)
    role.weights = list(updated) or _one_model(graph, _differentiated(graph, paths), models)
    role.new_weights = list(updated.values())
    role.names = names_of([paths[index] for index in role.weights])
    first_axis = 1 if has_device_axis else 0
    role.shapes = tuple(shape_of(graph.arguments[index])[first_axis:] for index in role.weights)
    role.updates_per_call = max([1, *(graph.origins[index].updates for index in role.new_weights)])
    if graph.takes_gradient:
        role.batch = _batch(graph, paths, role)
        role.loss = _loss(graph, traced.out_info, role)
        role.settings["precision"] = graph.precision
    elif not updated:
        role.argument_shapes = {shape_of(argument)[first_axis:] for argument in graph.arguments}
        role.outputs = [
            index for index, origin in enumerate(graph.origins) if origin.from_product and graph.results[index].shape
        ]
        role.inputs = _inputs(graph, paths, role)
        role.precision = graph.precision
    return role


def names_of(paths: list[Any]) -> list[str]:
    """Name leaves by their paths, without the ends that all share: those only tell how a script wraps its weights."""
    parts = [[jax.tree_util.keystr((key,)).strip(".[]'\"<>") for key in path] for path in paths]
    for end in (0, -1):
        while parts and all(len(words) > 1 and words[end] == parts[0][end] for words in parts):
            for words in parts:
                del words[end]
    names = ["/".join(words) or "weights" for words in parts]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}.{index}" for index, name in enumerate(names)]


def _updated(graph: Graph, handed: set[int]) -> dict[int, int]:
    """Pair each weight that the function updates with the result that replaces it."""
    pairs = {}
    for argument in sorted(graph.given_updates or graph.differentiated | handed):
        result = graph.successor(argument)
        if result is None or not is_float(graph.arguments[argument]):
            continue
        origin = graph.origins[result]
        # Without a gradient in sight, an update is the weight plus another argument.
        is_sum = not graph.takes_gradient and origin.versions[argument] == 0 and len(origin.versions) > 1
        if origin.from_gradient or (argument in handed and is_sum):
            pairs[argument] = result
    return pairs


def _differentiated(graph: Graph, paths: list[Any]) -> list[int]:
    """Return the leaves of the one argument that the function's gradients fit best."""
    gradients = {shape_of(result) for result, origin in zip(graph.results, graph.origins) if origin.from_gradient}
    by_argument: dict[Any, list[int]] = {}
    for index in sorted(graph.differentiated):
        result = graph.successor(index)
        is_statistic = result is not None and graph.origins[result].versions[index] > 0
        if is_float(graph.arguments[index]) and shape_of(graph.arguments[index]) in gradients and not is_statistic:
            by_argument.setdefault(_argument(paths[index]), []).append(index)
    return max(by_argument.values(), key=len, default=[])


def _one_model(graph: Graph, leaves: list[int], models: list[Any]) -> list[int]:
    """Leave out what only lies beside the weights in their argument, such as frozen statistics."""
    shapes = tuple(shape_of(graph.arguments[index]) for index in leaves)
    for model in sorted(models, key=len, reverse=True):
        for first in range(len(shapes) - len(model) + 1):
            if len(model) > 1 and shapes[first : first + len(model)] == model:
                return leaves[first : first + len(model)]
    return leaves


def _argument(path: Any) -> int | str:
    key: int | str = path[1].idx if hasattr(path[1], "idx") else path[1].key
    return key


def _batch(graph: Graph, paths: list[Any], role: Role) -> list[int | str]:
    """Return the arguments that hold no state, if their arrays have the same number of rows."""
    first_axis = 1 if role.has_device_axis else 0
    weights = set(role.weights)
    state = set()
    rows: dict[int | str, set[int]] = {}
    for index, value in enumerate(graph.arguments):
        shape = shape_of(value)[first_axis:]
        if index in weights or graph.successor(index) is not None:
            state.add(_argument(paths[index]))
        elif shape and not is_random_key(value):
            rows.setdefault(_argument(paths[index]), set()).add(shape[0])
    data = {argument: sizes for argument, sizes in rows.items() if argument not in state and len(sizes) == 1}
    return list(data) if len({min(sizes) for sizes in data.values()}) == 1 else []


def _inputs(graph: Graph, paths: list[Any], role: Role) -> int | None:
    """Return the last array that is an argument by itself, and has as many rows as the outputs."""
    rows = [shape_of(graph.results[index])[:1] for index in role.outputs[:1]]
    alone = [index for index, path in enumerate(paths) if len(path) == 2 and not is_random_key(graph.arguments[index])]
    return next((index for index in reversed(alone) if shape_of(graph.arguments[index])[:1] in rows), None)


@lru_cache(maxsize=None)
def _name_of(dtype: Any) -> str:
    return str(dtype)  # NumPy takes microseconds for it.


def is_random_key(value: Any) -> bool:
    dtype = _name_of(getattr(value, "dtype", ""))
    return dtype.startswith("key") or (dtype == "uint32" and shape_of(value)[-1:] == (2,))


def _loss(graph: Graph, results: Any, role: Role) -> tuple[int | None, int] | None:
    """Find the first figure that the forward pass gives, or the first such that is called a loss."""
    paths = [path for path, _ in jax.tree_util.tree_flatten_with_path(results)[0]]
    first_axis = 1 if role.has_device_axis else 0
    is_scanned = role.updates_per_call > 1
    shapes = [(), (role.updates_per_call,)] if is_scanned else [()]
    figures = [
        index
        for index, origin in enumerate(graph.origins)
        # One that is a new version of an argument is a running total.
        if origin.smooth and not origin.from_gradient and shape_of(graph.results[index])[first_axis:] in shapes
        if 0 not in origin.versions.values()
    ]
    named = [index for index in figures if "loss" in jax.tree_util.keystr(paths[index]).lower()]
    predicted = [index for index in figures if graph.origins[index].from_product]
    if not figures:
        return None
    loss = (named or predicted or figures)[0]
    if type(results) is not tuple:
        return None, loss
    # Flattening the weights as well would take longer than all else that a step notes.
    member = paths[loss][0].idx
    return member, sum(path[0].idx == member for path in paths[:loss])
