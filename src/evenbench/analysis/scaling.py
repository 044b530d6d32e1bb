"""How much of each added device a framework turns into speed."""

from __future__ import annotations

from evenbench.analysis.stats.intervals import summarise
from evenbench.records.plan import Contender
from evenbench.records.results import Result

HARDWARE = {"name", "device", "threads", "params", "check", "skip", "price"}


def software_of(contender: Contender) -> str:
    """Equal for contenders that differ only in what they run on."""
    settings = {key: value for key, value in contender.params.items() if key != "devices"}
    return f"{contender.model_dump(exclude=HARDWARE)} {settings}"


def add_scaling(ranked: list[Contender], rows: dict[str, Result], times: dict[str, list[float]]) -> list[str]:
    """Give each row of several devices its speed-up over its own one device, per device. Return what needs saying."""
    singles = {(software_of(one), one.device): one for one in reversed(ranked) if one.devices == 1}
    warnings = []
    for contender in (one for one in ranked if one.devices > 1):
        row, single = rows[contender.name], singles.get((software_of(contender), contender.device))
        if single and times[single.name]:
            pairs = zip(times[single.name], times[contender.name], strict=True)
            shares = [alone / together / contender.devices for alone, together in pairs]
            row.metrics["scaling_efficiency"] = summarise(shares, "derived")
            if contender.device == "cpu" and row.facts.get("cores") == rows[single.name].facts.get("cores"):
                warnings.append("The CPU devices share the cores that one had alone. To scale cores, set `threads`.")
        elif not singles:
            warnings.append(f"For a check against one device, give it devices: [1, {contender.devices}].")
    return list(dict.fromkeys(warnings))
