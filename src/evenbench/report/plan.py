"""What a run would do, for `--dry-run`."""

from __future__ import annotations

from dataclasses import dataclass

from rich.console import Console

from evenbench.records.plan import Contender, Plan
from evenbench.report.provenance import settings_line
from evenbench.report.text import paragraph, plain, say
from evenbench.util.units import format_hourly, format_seconds


@dataclass(frozen=True)
class ExpectedTrials:
    """What one comparison would run."""

    #: The fewest and the most trials of each kind.
    counts: dict[str, tuple[int, int]]
    note: str | None


def print_plan(
    console: Console,
    plan: Plan,
    trials: dict[str, ExpectedTrials],
    budget_s: float,
    scripts: dict[str, str],
    costs: list[str],
) -> None:
    for comparison in plan.comparisons:
        say(console, comparison.title, "bold")
        if settings := settings_line(comparison.params):
            paragraph(console, f"  {settings}", "dim")
        for contender in comparison.contenders:
            console.print(plain(f"  {contender.name}", "cyan") + plain(f": {_how(contender)}", "default"))
        expected = trials[comparison.id]
        say(console, f"  trials: {', '.join(f'{_span(*span)} {kind}' for kind, span in expected.counts.items())}")
        if expected.note:
            paragraph(console, f"  {expected.note}", "dim")
    for site, script in scripts.items():
        choices = "devices, and any size left open," if len(scripts) == 1 else "devices"
        say(console, f"\nSite {site}, which chooses {choices} for itself:", "bold")
        say(console, script)
    for cost in costs:
        say(console, f"It would take, on {cost}", "yellow")
    rented = {site["name"] for site in plan.sites if site["kind"] == "skypilot"}
    for site, price in plan.prices.items():
        if site not in rented:
            hourly = format_hourly(price.usd_per_hour)
            say(console, f"Price of {site}: {hourly} an hour ({price.source}; {price.date}).")
    say(console, f"Budget: {format_seconds(budget_s)}, set-up apart. Nothing was installed or run.")


def _how(contender: Contender) -> str:
    if contender.skip:
        return f"skipped, as {contender.skip}"
    if contender.is_endpoint:
        return f"the running server at {contender.url}"
    locked = " + ".join(filter(None, (contender.use, *contender.packages)))
    environment = contender.python or contender.image or (f"the {locked} environment" if locked else "your environment")
    if contender.source:
        added = " + ".join(filter(None, ("the project's own environment", locked)))
        environment = f"{contender.python or contender.image or added}, at {contender.source.described}"
    if contender.command:
        return f"`{contender.command}` in {environment}"
    return f"{contender.precision} on {contender.device}, in {environment}"


def _span(least: int, most: int) -> str:
    return str(least) if least == most else f"{least} to {most}"
