"""Finds the role of each call of a compiled JAX function, without tracing it more often than JAX does."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from typing import Any

import jax

from evenbench.attach.in_jax.graph import shape_of
from evenbench.attach.in_jax.roles import Role, find_role
from evenbench.attach.in_jax.training import training

#: The hooks that see a function's settings run only while it is traced, and JAX keeps its traces.
_roles_by_trace: weakref.WeakKeyDictionary[Any, Role] = weakref.WeakKeyDictionary()


class Statics:
    """The arguments that are compiled into a function, and so are not among its trace's."""

    def __init__(self, function: Any, positions: Any, keywords: Any) -> None:
        self.positions = _as_set(positions)
        self.keywords = _as_set(keywords)
        # JAX fills in either from the other only if that one was not given.
        if (positions is None) != (keywords is None):
            for position, keyword in _named_positions(function):
                if position in self.positions or keyword in self.keywords:
                    self.positions.add(position)
                    self.keywords.add(keyword)

    def without(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if self.positions:
            args = tuple(None if self.has(index, args) else value for index, value in enumerate(args))
        if self.keywords:
            kwargs = {key: value for key, value in kwargs.items() if key not in self.keywords}
        return args, kwargs

    def values(self, args: Any, kwargs: Any) -> tuple[Any, ...]:
        positional = [value for index, value in enumerate(args) if self.has(index, args)]
        return (*positional, *(kwargs.get(key) for key in self.keywords))

    def has(self, index: int, args: Any) -> bool:
        return index in self.positions or index - len(args) in self.positions


class Roles:
    """Most functions have one role, however often they are compiled. Only the others pay for a look at each call."""

    def __init__(self, trace: Callable[..., Any], statics: Statics, has_device_axis: bool = False) -> None:
        self.trace = trace
        self.statics = statics
        self.has_device_axis = has_device_axis
        self.by_signature: dict[Any, Role] = {}
        self.only: Role | None = None

    def before_call(self, args: Any, kwargs: Any) -> Role:
        if self.only is not None:
            return self.only
        training.collect_settings()  # They are left from code that ran eagerly, such as a model's `init`.
        return self.after_compiling(args, kwargs)

    def after_compiling(self, args: Any, kwargs: Any) -> Role:
        """Read the trace of a call with other shapes or other static arguments than before."""
        leaves, structure = jax.tree_util.tree_flatten(self.statics.without(args, kwargs))
        signature = (self.statics.values(args, kwargs), structure, tuple(map(shape_of, leaves)))
        try:
            role = self.by_signature.get(signature)
        except (TypeError, ValueError):
            return Role()  # JAX refuses such static arguments too.
        if role is None:
            role = self.read(args, kwargs)
            is_like_the_others = not self.by_signature or role == self.only
            self.only = role if is_like_the_others else None
            self.by_signature[signature] = role
        return role

    def read(self, args: Any, kwargs: Any) -> Role:
        if jax.config.jax_disable_jit:
            return Role()
        try:
            traced = self.trace(*args, **kwargs)
        except Exception:
            return Role()  # The call itself raises it, where the script expects it.
        if traced.jaxpr not in _roles_by_trace:
            arguments = self.statics.without(args, kwargs)
            role = find_role(
                traced, arguments, self.has_device_axis, training.differentiated_ids(), list(training.names)
            )
            role.settings.update(training.collect_settings(role.takes_gradient))
            _roles_by_trace[traced.jaxpr] = role
        return _roles_by_trace[traced.jaxpr]


class KnownRole(Roles):
    """Of a function that was compiled ahead of time, for one signature."""

    def __init__(self, role: Role) -> None:
        self.statics = Statics(None, None, None)
        self.only = role


def _as_set(given: Any) -> set[Any]:
    if given is None:
        return set()
    return {given} if isinstance(given, (int, str)) else set(given)


def _named_positions(function: Any) -> list[tuple[int, str]]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [(index, each.name) for index, each in enumerate(parameters) if each.kind is each.POSITIONAL_OR_KEYWORD]
