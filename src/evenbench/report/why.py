"""The cause of a difference, as a sentence and as a chart."""

from __future__ import annotations

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.causes import Extra, Why
from evenbench.report.svg import Axis, Chart, Rows, seconds
from evenbench.util.units import format_seconds

#: A part is named if it has this share of the difference.
TELLING = 0.3
MOST_CHARTS = 6
CHARTED_OPERATORS = 3


def sentences(ranking: Ranking) -> list[str]:
    return [sentence(row.label, row.result.why) for row in ranking.rows if row.result.why]


def sentence(name: str, why: Why) -> str:
    is_slower = why.extra_s > 0
    text = f"Why: {name} takes {format_seconds(abs(why.extra_s))} {'more' if is_slower else 'less'} a step"
    phases = [_named(phase) for phase in _telling(why, why.phases)[:2]]
    if not why.phases:
        return f"{text}, all of it unexplained: one of the two gave no profile."
    text += f", mostly in {' and '.join(phases)}" if phases else ", in no one phase"
    # Two programs that share no line differ in all of them.
    lines = _telling(why, why.lines)[:1] if phases else []
    text += "".join(f", at {line.name}{'' if is_slower else ' of the baseline'}" for line in lines) + "."
    text += "".join(_event(event, is_slower) for event in why.events if _is_cause(why, event))
    if why.has_shared_operators:
        text += "".join(f" Operator: {_named(operator)}." for operator in _telling(why, why.operators)[:1])
    if why.unexplained_s / why.extra_s > TELLING:
        text += f" The profile leaves {format_seconds(abs(why.unexplained_s))} unexplained."
    elif why.unexplained_s / why.extra_s < -TELLING:
        text += f" The profile shows {format_seconds(abs(why.unexplained_s))} more than was timed."
    return text


def charts(ranking: Ranking) -> list[Chart]:
    return [_chart(row, row.result.why) for row in ranking.rows if row.result.why][:MOST_CHARTS]


def _telling(why: Why, extras: list[Extra]) -> list[Extra]:
    return [extra for extra in extras if why.extra_s and extra.extra_s / why.extra_s >= TELLING]


def _is_cause(why: Why, event: Extra) -> bool:
    if event.name == "graph breaks":  # They take no time of their own.
        return (event.extra_calls or 0) * why.extra_s > 0
    # Whatever slows the device lengthens the wait for it, so a wait is a cause only where there are more of them.
    return bool(_telling(why, [event])) and (event.name != "syncs" or bool(event.extra_calls))


def _event(event: Extra, is_slower: bool) -> str:
    place = f", at {event.line}" if event.line else ""
    if event.name == "graph breaks":
        return f" Graph breaks: {abs(event.extra_calls or 0):g} {'more' if is_slower else 'fewer'}{place}."
    return f" {event.name.capitalize()}: {_figures(event)}{place}."


def _named(extra: Extra) -> str:
    return f"{extra.name} ({_figures(extra)})"


def _figures(extra: Extra) -> str:
    calls = f", {extra.extra_calls:+g} calls".replace("-", "−") if extra.extra_calls else ""
    return _signed(extra.extra_s) + calls


def _signed(extra_s: float) -> str:
    return ("−" if extra_s < 0 else "+") + format_seconds(abs(extra_s))


def _chart(row: ResultRow, why: Why) -> Chart:
    operators = why.operators[:CHARTED_OPERATORS] if why.has_shared_operators else []
    bars = [(phase.name, phase.extra_s, 2) for phase in why.phases] + [("unexplained", why.unexplained_s, 0)]
    bars += [(operator.name, operator.extra_s, 1) for operator in operators]
    values = [0.0, *(extra_s for _, extra_s, _ in bars)]
    axis = Axis("more time in a step than the baseline", values, lambda s: ("−" if s < 0 else "") + seconds(abs(s)))
    rows = Rows(axis, [name for name, _, _ in bars])
    for index, (_, extra_s, style) in enumerate(bars):
        rows.box(f"phase p{style}", rows.x(min(0, extra_s)), rows.x(max(0, extra_s)), rows.y(index), 16)
    rows.line("guide", (rows.x(0), rows.top), (rows.x(0), rows.bottom))
    if operators:
        rows.legend([("phases", 2), ("operators within them", 1)], phases=True)
    title = f"Why {row.label} is {'slower' if why.extra_s > 0 else 'faster'}"
    caption = f"From one untimed trial. The phases and the unexplained part add up to {_signed(why.extra_s)}."
    return Chart(f"why-{row.label}", title, caption, rows.svg(title))
