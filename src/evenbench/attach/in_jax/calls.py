"""Stands in for a compiled JAX function, and tells the training what each call of it does.

The function itself is compiled as it is. Its trace is read once, and JAX uses that same trace for the call.
"""

from __future__ import annotations

import functools
import operator
import types
from dataclasses import replace
from typing import Any

from jax._src.core import trace_state_clean

from evenbench.attach import loop
from evenbench.attach.in_jax import inference
from evenbench.attach.in_jax.roles import Role
from evenbench.attach.in_jax.traces import KnownRole, Roles
from evenbench.attach.in_jax.training import training


class Compiled:
    """Has all that the function has, and is pickled as the function."""

    # Not in `__dict__`, which `functools.wraps` would copy to a function that wraps this one.
    __slots__ = ("__dict__", "__weakref__", "_compilations", "_function", "_last_step", "_roles")

    def __init__(self, function: Any, roles: Roles) -> None:
        functools.update_wrapper(self, function)
        self.__dict__.pop("lower", None)
        self._function = function
        self._roles = roles
        self._compilations = 0
        self._last_step = -2

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if training.is_suspended or not trace_state_clean():
            return self._function(*args, **kwargs)
        role = self._before(args, kwargs)
        if training.replacements:
            args, kwargs = _replaced(args, kwargs)
        result = self._function(*args, **kwargs)
        if role is not None:
            self._after(role, args, kwargs, result)
        return training.replaced(result)

    @loop.guarded
    def _before(self, args: Any, kwargs: Any) -> Role:
        role = self._roles.before_call(args, kwargs)
        if role.trains:
            training.before(role, self._roles.statics.without(args, kwargs))
        elif role.outputs and training.steps:
            # What runs in every step, such as a teacher's forward pass, is part of the step.
            if training.steps > self._last_step + 1 and training.evaluates(role):
                training.stop_clock()
            self._last_step = training.steps
        elif inference.is_checked(role):
            inference.nudge(role, self._roles.statics.without(args, kwargs))
        return role

    @loop.guarded
    def _after(self, role: Role, args: Any, kwargs: Any, result: Any) -> None:
        compilations = self._function._cache_size() if hasattr(self._function, "_cache_size") else 0
        if compilations != self._compilations:
            self._compilations = compilations
            role = self._roles.after_compiling(args, kwargs)
        if role.trains:
            training.after(role, self._roles.statics.without(args, kwargs), result)
        elif role.settings:
            training.settings.update(role.settings)
        elif inference.is_checked(role):
            inference.note(role, self._roles.statics.without(args, kwargs), result)

    def clear_cache(self) -> None:
        self._compilations = 0
        self._function.clear_cache()

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ahead_of_time("trace", args, kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ahead_of_time("lower", args, kwargs)

    def _ahead_of_time(self, stage: str, args: Any, kwargs: Any) -> Any:
        role = None if training.is_suspended else loop.guarded(self._roles.read)(args, kwargs)
        staged = getattr(self._function, stage)(*args, **kwargs)
        # What is compiled ahead of time is called without its static arguments, so positions would shift.
        if role is None or not role.trains:
            return staged
        return Staged(staged, replace(role, batch=[]) if self._roles.statics.positions else role)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self._function,), 0)

    def __deepcopy__(self, memo: Any) -> Compiled:
        return self

    def __repr__(self) -> str:
        return repr(self._function)


class Staged:
    """A step on its way through `trace`, `lower` and `compile`."""

    def __init__(self, stage: Any, role: Role) -> None:
        self._stage = stage
        self._role = role

    def lower(self, *args: Any, **kwargs: Any) -> Staged:
        return Staged(self._stage.lower(*args, **kwargs), self._role)

    def compile(self, *args: Any, **kwargs: Any) -> Compiled:
        return Compiled(self._stage.compile(*args, **kwargs), KnownRole(self._role))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stage, name)


def _replaced(args: Any, kwargs: Any) -> tuple[Any, Any]:
    return tuple(map(training.replaced, args)), {key: training.replaced(value) for key, value in kwargs.items()}
