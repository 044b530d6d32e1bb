"""Reads from a traced JAX function what it does to each of its arguments.

JAX labels the operations of a gradient's forward pass "jvp" and those of its backward pass "transpose". So a weight
is an argument that enters a forward pass, and comes out again with something added that came from a backward pass.
That holds for any optimiser, and leaves out its state, running statistics and metrics.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from evenbench.attach.loop import PRECISIONS

#: The name scope of `optax.apply_updates`, which shows the weights of a function that is only handed gradients.
UPDATE_SCOPE = "apply_updates"
#: Operations whose result is still their first operand, perhaps with something added.
ADDITIONS = {"add", "add_any", "sub", "scatter-add", "scatter_add"}
MOVES = {
    "broadcast_in_dim",
    "convert_element_type",
    "copy",
    "copy_p",
    "device_put",
    "name",
    "pvary",
    "reshape",
    "reshard",
    "select_n",
    "sharding_constraint",
    "squeeze",
}
PRODUCTS = {"dot_general", "conv_general_dilated"}
#: A value that went through more operations than this, such as a decay and a clip, is no longer that argument.
MOST_CHANGES = 8


@dataclass
class Origin:
    """Where a value comes from."""

    #: The arguments of which it is a new version, each with the number of operations other than moves and additions.
    versions: dict[int, int] = field(default_factory=dict)
    from_gradient: bool = False
    from_product: bool = False
    #: It follows from a forward pass with no rounding to whole numbers on the way, as a loss does and no accuracy.
    smooth: bool = False
    #: How often an update was added to it: more than once in a `scan`.
    updates: int = 0


@dataclass(frozen=True)
class Scope:
    forward: bool = False
    backward: bool = False
    repeats: int = 1


class Graph:
    """The origins of a jaxpr's results. Arguments and results are numbered as leaves."""

    def __init__(self, jaxpr: Any) -> None:
        self.differentiated: set[int] = set()
        self.given_updates: set[int] = set()
        self.takes_gradient = False
        self.precision = "fp32"
        self.arguments = [variable.aval for variable in jaxpr.invars]
        self.results = [variable.aval for variable in jaxpr.outvars]
        self.origins = self.follow(jaxpr, [Origin({index: 0}) for index in range(len(self.arguments))], Scope())

    def successor(self, argument: int) -> int | None:
        """Return the result that takes an argument's place."""
        shape = shape_of(self.arguments[argument])
        candidates = [
            (origin.versions[argument], self.results[index].dtype != self.arguments[argument].dtype, index)
            for index, origin in self.results_by_argument.get(argument, ())
            if shape_of(self.results[index]) == shape
        ]
        return min(candidates)[-1] if candidates else None

    @cached_property
    def results_by_argument(self) -> dict[int, list[tuple[int, Origin]]]:
        found: dict[int, list[tuple[int, Origin]]] = {}
        for index, origin in enumerate(self.origins):
            for argument in origin.versions:
                found.setdefault(argument, []).append((index, origin))
        return found

    def follow(self, jaxpr: Any, arguments: list[Origin], outer: Scope) -> list[Origin]:
        # A loop's or a branch's operands end with its body's arguments, whatever comes before them.
        known = {id(variable): origin for variable, origin in zip(reversed(jaxpr.invars), reversed(arguments))}
        constant = Origin()
        for equation in jaxpr.eqns:
            labels = {entry.name for entry in equation.source_info.name_stack.stack}
            scope = Scope(outer.forward or "jvp" in labels, outer.backward or "transpose" in labels, outer.repeats)
            operands = [known.get(id(variable), constant) for variable in equation.invars]
            if UPDATE_SCOPE in labels and equation.primitive.name == "add":
                self.given_updates.update(_unchanged(operands[0]))
                operands[1] = replace(operands[1], from_gradient=True)
            known.update(zip(map(id, equation.outvars), self.apply(equation, operands, scope)))
        return [known.get(id(variable), constant) for variable in jaxpr.outvars]

    def apply(self, equation: Any, operands: list[Origin], scope: Scope) -> list[Origin]:
        name = equation.primitive.name
        bodies = _bodies(equation)
        if bodies:
            if name == "scan":
                scope = replace(scope, repeats=scope.repeats * equation.params["length"])
            branches = [self.follow(body, operands, scope) for body in bodies]
            return [_either(origins) for origins in zip(*branches)]
        self.takes_gradient |= scope.backward
        if scope.forward and not scope.backward:
            self.differentiated.update(index for operand in operands for index in _unchanged(operand))
        if name in PRODUCTS:
            self.precision = PRECISIONS.get(str(equation.invars[0].aval.dtype), self.precision)
        return [_result(equation, operands, variable.aval, scope) for variable in equation.outvars]


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def is_float(value: Any) -> bool:
    return "float" in str(getattr(value, "dtype", ""))


def _unchanged(origin: Origin) -> list[int]:
    return [index for index, changes in origin.versions.items() if changes == 0]


def _bodies(equation: Any) -> list[Any]:
    parameters = equation.params
    named = [parameters[key] for key in ("jaxpr", "call_jaxpr", "body_jaxpr", "fun_jaxpr") if key in parameters]
    bodies = [getattr(body, "jaxpr", body) for body in [*named, *parameters.get("branches", ())]]
    return [body for body in bodies if hasattr(body, "eqns") and len(body.outvars) == len(equation.outvars)]


def _either(origins: Sequence[Origin]) -> Origin:
    if len(origins) == 1:
        return origins[0]
    merged = Origin()
    for origin in origins:
        _add_versions(merged, origin, 0)
        merged.from_gradient |= origin.from_gradient
        merged.from_product |= origin.from_product
        merged.smooth |= origin.smooth
    return merged


def _result(equation: Any, operands: list[Origin], value: Any, scope: Scope) -> Origin:
    name = equation.primitive.name
    enters_forward_pass = scope.forward and any(_unchanged(operand) for operand in operands)
    origin = Origin(
        from_gradient=scope.backward or any(operand.from_gradient for operand in operands),
        from_product=name in PRODUCTS or any(operand.from_product for operand in operands),
        smooth=is_float(value) and (enters_forward_pass or any(operand.smooth for operand in operands)),
    )
    if name in PRODUCTS or scope.backward:
        return origin
    size = math.prod(shape_of(value))
    for position, (variable, operand) in enumerate(zip(equation.invars, operands)):
        if operand.versions and math.prod(shape_of(variable.aval)) == size:
            is_kept = name in MOVES or name == "add" or (name in ADDITIONS and position == 0)
            _add_versions(origin, operand, 0 if is_kept else 1)
    if name in ADDITIONS and origin.from_gradient:
        origin.updates = max(origin.updates, scope.repeats)
    return origin


def _add_versions(origin: Origin, operand: Origin, more_changes: int) -> None:
    for index, changes in operand.versions.items():
        if changes + more_changes < origin.versions.get(index, MOST_CHANGES + 1):
            origin.versions[index] = changes + more_changes
    origin.updates = max(origin.updates, operand.updates)
