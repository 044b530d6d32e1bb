"""Answers the harness's requests for a profile, inside a contender's process. It needs only Python 3.8."""

from __future__ import annotations

import json
from typing import Any, Callable

from evenbench.profiling import operators, traces
from evenbench.profiling.breakdown import breakdown_of
from evenbench.profiling.stacks import StackSampler
from evenbench.trial import Loop


class Session:
    def __init__(self) -> None:
        self.stop: Callable[[], Any] = lambda: None
        self.first_step = 0
        #: What the framework's profiler saw in each stretch, with that stretch's steps.
        self.profiles: list[tuple[list[operators.Operator], int]] = []
        self.sampler: StackSampler | None = None


_session = Session()


def answer(request: dict[str, Any], loop: Loop) -> None:
    what = request["do"]
    if what == "profile":
        _session.stop = traces.start(request["path"])
    elif what == "end_profile":
        _session.stop()
    elif what == "operators":
        _session.stop, _session.first_step = operators.start(request["path"]), loop.step
    elif what == "end_operators":
        _session.profiles.append((_session.stop(), loop.step - _session.first_step))
    elif what == "stacks":
        _session.sampler = StackSampler(loop, request["whole_job"])
    elif _session.sampler:
        samples = _session.sampler.finish(request["legs"])
        profiles = [(found, steps / request["passes"]) for found, steps in _session.profiles if steps]
        with open(request["path"], "w", encoding="utf-8") as file:
            json.dump(breakdown_of(samples, request["steps"], profiles), file)
