"""How much of each added device a framework turns into speed."""

from __future__ import annotations

import math

from evenbench.analysis.rules import ResultsByName
from evenbench.analysis.stats.intervals import summarise
from evenbench.analysis.stats.pairs import Pair, RoundTimes
from evenbench.records.plan import Contender

HARDWARE = {"name", "device", "threads", "params", "check", "skip", "price"}


def software_of(contender: Contender) -> str:
    """Return a text that is equal for contenders that differ only in what they run on."""
    settings = {key: value for key, value in contender.params.items() if key != "devices"}
    return f"{contender.model_dump(exclude=HARDWARE)} {settings}"


def add_scaling(ranked: list[Contender], results: ResultsByName, times: dict[str, RoundTimes]) -> list[str]:
    """Give each contender on several devices its speed-up over itself on one, per device. Return any warnings."""
    on_one_device: dict[tuple[str, str | None], Contender] = {}
    for contender in ranked:
        if contender.devices == 1:
            on_one_device.setdefault((software_of(contender), contender.device), contender)
    warnings = []
    for contender in ranked:
        if contender.devices == 1:
            continue
        result = results[contender.name]
        single = on_one_device.get((software_of(contender), contender.device))
        logs = Pair.of(times[single.name], times[contender.name]).logs if single else []
        if single and logs:
            shares = [math.exp(log) / contender.devices for log in logs]
            result.metrics["scaling_efficiency"] = summarise(shares, "derived")
            if contender.device == "cpu" and result.facts.get("cores") == results[single.name].facts.get("cores"):
                warnings.append("The CPU devices share the cores that one had alone. To scale cores, set `threads`.")
        elif not on_one_device:
            warnings.append(f"For a check against one device, give it devices: [1, {contender.devices}].")
    return list(dict.fromkeys(warnings))
