"""Which settings of an engine a tune tries. Each is tried once, on top of the best variant so far."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from evenbench.analysis.tuning import Standing
from evenbench.envs.catalog import definitions
from evenbench.records.plan import Contender
from evenbench.system import machine

FAMILY = "serving"
#: What the slots are varied around where neither the study nor a closed loop gives a number.
USUAL_SLOTS = 16


def next_variants(standings: list[Standing]) -> list[Contender]:
    baseline = standings[0].contender
    sound = [each for each in standings if each.seconds and not each.is_lossy]
    best = min(sound, key=lambda each: (not each.may_be_recommended, each.seconds)).contender
    tried = [knobs_of(each.contender) for each in standings]
    return [
        _variant(baseline, best, knob, value)
        for knob, value in _settings(baseline)
        if all(knobs[knob] != value for knobs in tried)
    ]


def knobs_of(contender: Contender) -> dict[str, Any]:
    return contender.options | {"threads": contender.threads}


def changes(baseline: Contender, variant: Contender) -> dict[str, Any]:
    return {knob: value for knob, value in knobs_of(variant).items() if value != knobs_of(baseline)[knob]}


def _settings(baseline: Contender) -> Iterator[tuple[str, Any]]:
    for knob, values in definitions()[baseline.use or ""].families[FAMILY].knobs.items():
        yield from ((knob, value) for value in values)
    if "slots" in baseline.options:
        at_once = baseline.params["concurrency"]
        slots = baseline.options["slots"] or at_once or USUAL_SLOTS
        for count in dict.fromkeys((slots // 2, slots // 4, slots * 2)):
            if 0 < count <= (at_once or count):
                yield "slots", count
    threads = len(machine.usable_cores()[: baseline.threads])
    if baseline.device == "cpu" and threads > 1:
        yield "threads", threads // 2


def _variant(baseline: Contender, origin: Contender, knob: str, value: Any) -> Contender:
    change = {"threads": value} if knob == "threads" else {"options": origin.options | {knob: value}}
    variant = origin.model_copy(update=change)
    label = ", ".join(f"{name}={setting}" for name, setting in changes(baseline, variant).items())
    variant.name = f"{baseline.name}[{label}]"
    return variant
