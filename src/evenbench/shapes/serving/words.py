"""Names for a server's loads and limits, which its tables, charts and sentences share."""

from __future__ import annotations

from typing import Any

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.loads import PERCENTILES, SYNTHETIC, TRACED, Load, Service
from evenbench.records.metrics import LATENCIES
from evenbench.shapes.serving.metrics import services_of
from evenbench.util.units import count_of, format_rate, format_seconds

#: By the metric of a throughput: what it counts, in short and in full.
COUNTS = {"output_tokens_per_s": ("tokens", "output tokens"), "texts_per_s": ("texts", "texts")}


def first_rounds(ranking: Ranking) -> list[tuple[ResultRow, Service]]:
    """Return each server that ran, with its first round."""
    return [(row, service) for row in ranking.finished for service in services_of(row.full[:1])]


def shown_percentile(service: Service) -> int:
    """Of the percentiles that a load keeps, return the nearest to the search's."""
    wanted = service.search.percentile if service.search else 99
    return min(PERCENTILES, key=lambda share: abs(share - wanted))


def name_of_load(load: Load) -> str:
    if load.concurrency:
        return f"{load.concurrency:,} at once"
    return f"{format_rate(load.rate)} a second" if load.rate else "all at once"


def load_in_words(load: Load) -> str:
    if load.concurrency:
        return f"{count_of(load.concurrency, 'request')} at once"
    return f"{format_rate(load.rate)} requests a second" if load.rate else "all requests at once"


def prompts_in_words(work: dict[str, Any], load: Load) -> str:
    if work.get("texts"):
        length = f"of {work['input_tokens']} tokens" if work["prompts"] == SYNTHETIC else "from a file"
        return f"each with {count_of(work['texts'], 'text')} {length}"
    if work.get("prompts") not in (SYNTHETIC, TRACED):
        return "prompts from a file"
    text = f"{work.get('input_tokens')} tokens in and {work.get('output_tokens')} out"
    if load.long_outputs:
        text += " asked for"
    if work.get("trace"):
        text += f" on average, replaying {work['trace']}"
    return f"{text} with its shared prefixes" if work["prompts"] == TRACED else text


def conversation_in_words(work: dict[str, Any]) -> str:
    """Continue a description of the prompts."""
    text = f", after a system prompt of {work['system_tokens']:,}" if work.get("system_tokens") else ""
    if work.get("session_turns", 1) > 1:
        text += f", in conversations of {work['session_turns']} turns"
    if work.get("tool_turns"):
        text += f" with {count_of(work['tool_turns'], 'tool call')}"
    if work.get("think_time"):
        text += f", about {format_seconds(work['think_time'])} apart"
    return text


def limits_in_words(service: Service) -> str:
    limits = " and ".join(f"{LATENCIES[name]} ≤ {format_seconds(limit)}" for name, limit in service.limits.items())
    return f"p{service.search.percentile:g} {limits}" if service.search else limits
