"""What a run would do, for `--dry-run`."""

from __future__ import annotations

import json

from rich.console import Console

from evenbench.records.plan import Contender, Plan
from evenbench.report.text import plain, say
from evenbench.util.units import format_seconds

#: For each comparison: the fewest and the most trials of each kind.
TrialCounts = dict[str, dict[str, tuple[int, int]]]


def print_plan(
    console: Console, plan: Plan, counts: TrialCounts, budget_s: float, scripts: dict[str, str], costs: list[str]
) -> None:
    for comparison in plan.comparisons:
        say(console, comparison.title, "bold")
        settings = {key: value for key, value in comparison.params.items() if value is not None}
        if settings:
            text = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())
            say(console, f"  {text}", "dim")
        for contender in comparison.contenders:
            console.print(plain(f"  {contender.name}", "cyan") + plain(f": {_how(contender)}", "default"))
        kinds = (f"{_span(*span)} {kind}" for kind, span in counts[comparison.id].items())
        say(console, f"  trials: {', '.join(kinds)}")
        if comparison.shape == "batch":
            if comparison.quality_target:
                say(console, "  Shorter trials follow each one that reaches the target, adding up to as long.", "dim")
        elif comparison.shape == "stepped" and any(contender.command for contender in comparison.contenders):
            say(console, "  If a command never calls trial.steps, full trials replace the timing ones.", "dim")
    for site, script in scripts.items():
        say(console, f"\nSite {site}, which chooses devices for itself:", "bold")
        say(console, script)
    for cost in costs:
        say(console, f"It would rent {cost}", "yellow")
    for site, price in plan.prices.items():
        if any(one["name"] == site and one["kind"] == "skypilot" for one in plan.sites):
            continue
        say(console, f"Price of {site}: ${price.usd_per_hour:g} an hour ({price.source}; {price.date}).")
    say(console, f"Budget: {format_seconds(budget_s)}, set-up apart. Nothing was installed or run.")


def _how(contender: Contender) -> str:
    if contender.skip:
        return f"skipped, as {contender.skip}"
    if contender.is_endpoint:
        return f"the running server at {contender.url}"
    locked = " + ".join(filter(None, (contender.use, *contender.packages)))
    environment = contender.python or contender.image or (f"the {locked} environment" if locked else "your environment")
    if contender.command:
        return f"`{contender.command}` in {environment}"
    return f"{contender.precision} on {contender.device}, in {environment}"


def _span(least: int, most: int) -> str:
    return str(least) if least == most else f"{least} to {most}"
