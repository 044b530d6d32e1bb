"""Adds up the samples and the operators of some steps, as the harness's `Breakdown` of a mean step."""

from __future__ import annotations

import linecache
import os
import re
import statistics
import sys
import zlib
from collections import defaultdict
from typing import Any

from evenbench.profiling import traces
from evenbench.profiling.operators import Operator
from evenbench.profiling.phases import COMPILED, COPYING, RECOMPILING, SYNCING, Phases, is_users, shows
from evenbench.profiling.stacks import Frame, Stack

MOST_ENTRIES = 200
EVENTS_IN_STACKS = {"recompiles": RECOMPILING, "syncs": SYNCING, "copies": COPYING}
EVENTS_IN_OPERATORS = {
    "copies": re.compile(r"aten::copy_|cudaMemcpy.*|copy|_?(Host)?(Send|Recv)"),
    "syncs": re.compile(r"aten::_local_scalar_dense|cuda(Stream|Device|Event)Synchronize"),
}


def breakdown_of(samples: dict[Stack, float], steps: int, profiles: list[tuple[list[Operator], float]]) -> Any:
    samples = {stack: seconds / steps for stack, seconds in samples.items()}
    framework = traces.framework()
    operators = _operators(profiles)
    return {
        "framework": framework,
        "phases": _phases(samples, framework in ("jax", "tensorflow"), profiles) if samples else {},
        "operators": dict(sorted(operators.items(), key=lambda item: -item[1]["seconds"])[:MOST_ENTRIES]),
        "events": _events(samples, operators),
        "lines": _lines(samples),
    }


def _phases(
    samples: dict[Stack, float], is_compiled: bool, profiles: list[tuple[list[Operator], float]]
) -> dict[str, float]:
    phases = Phases(list(samples), is_compiled)
    seconds: dict[str, float] = defaultdict(float)
    for stack, taken in samples.items():
        seconds[phases.of(stack)] += taken
    waited = seconds.pop(COMPILED, 0.0)
    inside: dict[str, float] = defaultdict(float)
    for operator in (operator for found, _ in profiles for operator in found):
        # Where the stacks show the evaluation, the wait for it is counted already.
        if operator.phase and not (operator.phase == "evaluation" and "evaluation" in seconds):
            inside[operator.phase] += operator.seconds
    if not sum(inside.values()):
        inside = {"other": 1.0}
    for phase, taken in inside.items():
        seconds[phase] += waited * taken / sum(inside.values())
    return seconds


def _operators(profiles: list[tuple[list[Operator], float]]) -> dict[str, dict[str, float]]:
    """Take each one's median over the stretches, of which another program may have disturbed one."""
    seconds: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(profiles))
    calls: dict[str, float] = defaultdict(float)
    for number, (found, steps) in enumerate(profiles):
        for operator in found:
            seconds[operator.name[:200]][number] += operator.seconds / steps
            calls[operator.name[:200]] += operator.calls / steps / len(profiles)
    return {name: {"seconds": statistics.median(times), "calls": calls[name]} for name, times in seconds.items()}


def _events(samples: dict[Stack, float], operators: dict[str, dict[str, float]]) -> dict[str, Any]:
    events: dict[str, Any] = {}
    for event, pattern in EVENTS_IN_OPERATORS.items():
        if tallies := [tally for name, tally in operators.items() if pattern.fullmatch(name)]:
            events[event] = {key: sum(tally[key] for tally in tallies) for key in ("seconds", "calls")}
    for event, pattern in EVENTS_IN_STACKS.items():
        seen = {stack: seconds for stack, seconds in samples.items() if shows(stack, pattern)}
        if sum(seen.values()) > events.get(event, {}).get("seconds", 0):
            line = next((tally["line"] for tally in _lines(seen)), None)
            events[event] = {"seconds": sum(seen.values()), "line": line}
    # It is private to PyTorch, so it may be gone.
    if breaks := getattr(sys.modules.get("torch._dynamo.utils"), "graph_break_reasons", None):
        places = [found.user_stack[-1] for found in breaks if found.user_stack]
        line = _place(places[0].filename, places[0].lineno, places[0].name) if places else None
        events["graph breaks"] = {"calls": len({(place.filename, place.lineno) for place in places}), "line": line}
    return events


def _lines(samples: dict[Stack, float]) -> list[dict[str, Any]]:
    """Charge each sample to the innermost line of the user's own. The line's text is not sent."""
    seconds: dict[tuple[str, int, str], float] = defaultdict(float)
    for stack, taken in samples.items():
        frame: Frame | None = next((frame for frame in reversed(stack.frames) if is_users(frame.code)), None)
        if frame:
            seconds[frame.code.co_filename, frame.line, frame.code.co_name] += taken
    return [
        {
            "line": _place(file, line, function),
            "function": function,
            "digest": f"{zlib.crc32(linecache.getline(file, line).strip().encode(errors='replace')) % 2**20:x}",
            "seconds": taken,
        }
        for (file, line, function), taken in sorted(seconds.items(), key=lambda item: -item[1])[:MOST_ENTRIES]
    ]


def _place(file: str, line: int, function: str) -> str:
    relative = os.path.relpath(file)
    place = f"{os.path.basename(file) if relative.startswith('..') else relative}:{line}"
    return place if function.startswith("<") else f"{place} in {function}"
