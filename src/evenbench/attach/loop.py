"""What each framework's hooks call: the loop that they drive in place of the script, and the journal of its steps."""

from __future__ import annotations

import functools
import os
import random
from collections import Counter
from time import perf_counter
from typing import Any, Callable, Iterable, TypeVar, cast

from evenbench import trial
from evenbench.attach import outputs

Hook = TypeVar("Hook", bound=Callable[..., Any])

#: Frozen weights are watched too, as they may be thawed, unless they hold more values than this.
MOST_FROZEN_VALUES = 50_000_000
#: The journal's names for the types below float32.
PRECISIONS = {"bfloat16": "bf16", "float16": "fp16"}
#: True where the harness checks a command that does not train by what its models return.
wants_outputs: bool = bool(trial.job.get("outputs"))


class AttachedLoop(trial.Loop):
    is_attached = True

    def __init__(self) -> None:
        super().__init__()
        self.setter: Callable[[dict[str, Any]], Any] | None = None
        #: Any one of the weights, where finding them all is too slow for the clock.
        self.example: Any = None
        #: Gives the length of the last step's gradient, where the updates hide it.
        self.gradient_norm: Callable[[], float | None] = lambda: None

    def facts(self) -> dict[str, Any]:
        return super().facts() if self.example is None else trial.observed_facts([self.example])

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        answer = super().answer(request)
        return {**answer, "gradient_norm": self.gradient_norm()} if request["do"] == "sample" else answer

    def finish(self) -> None:
        if self.begun and not self.finished and self.pid == os.getpid():
            for callback in before_finish:
                callback()
        super().finish()

    def can_set_weights(self) -> bool:
        return self.setter is not None or super().can_set_weights()

    def set_weights(self, named: Iterable[tuple[str, Any]]) -> None:
        if self.setter is None:
            super().set_weights(named)
        else:
            self.setter(dict(named))


_loop = AttachedLoop()
_shuffles: Counter[int] = Counter()
_has_given_up = False
before_finish: list[Callable[[], Any]] = []


def current() -> AttachedLoop:
    global _loop
    if _loop.pid != os.getpid():
        _loop = AttachedLoop()
    return _loop


def is_scripts_own() -> bool:
    return trial.has_begun()


def begin(
    weights: Any,
    sync: Callable[[], Any] | None,
    set_weights: Callable[[dict[str, Any]], Any] | None = None,
    total: int | None = None,
) -> None:
    """Start the clock before the first step. The harness may read and set the weights before this returns."""
    if not is_scripts_own():
        loop = current()
        loop.setter = set_weights or loop.setter
        loop.enter(weights, sync, None, total)


def step_done(count: int = 1) -> None:
    """Count updates of the weights. The harness may read and set them before this returns."""
    start_clock()
    current().step_done(count)


def stop_clock() -> None:
    current().leave()


def start_clock() -> None:
    loop = current()
    if loop.clock_started is None and loop.begun and not loop.finished:
        loop.wait()
        loop.clock_started = loop.last_step_at = perf_counter()


def finish() -> None:
    """End training now, since its weights are about to go out of reach."""
    current().finish()


def note_batch(batch: Any) -> None:
    if trial.journal.is_kept:
        trial.journal.note_batch(batch)


def note_loss(loss: Any) -> None:
    if trial.journal.is_kept:
        trial.journal.note_loss(loss)


def note_settings(**settings: Any) -> None:
    if trial.journal.is_kept:
        trial.journal.note_settings(settings)


def note_outputs(result: Any, inputs: Any = None) -> None:
    if wants_outputs:
        outputs.note(result, inputs)


def shared_order(n: int) -> list[int]:
    """Return the next shuffle of n samples, which is the same in every framework."""
    _shuffles[n] += 1
    return random.Random(f"{trial.seed}/{n}/{_shuffles[n]}").sample(range(n), n)


def give_up(reason: str) -> None:
    """Have the trial run again without hooks. The reason completes "it ..."."""
    global _has_given_up
    if not _has_given_up:
        _has_given_up = True
        trial.describe(unattached=reason)


def guarded(hook: Hook) -> Hook:
    """Keep a hook's own errors from the script."""

    @functools.wraps(hook)
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            return hook(*arguments, **named)
        except Exception as error:
            give_up(f"made evenbench's hooks fail ({type(error).__name__}: {str(error)[:200]})")
            return None

    return cast(Hook, call)
