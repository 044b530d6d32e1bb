"""Puts a comparison's outcome into words, claiming no more than its verdicts do."""

from __future__ import annotations

from collections import Counter

from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.records.results import RankBy, Site, Speedup
from evenbench.report import servers, training
from evenbench.util.units import count_of, format_bytes, format_seconds, format_usd

INSTANCE_CAVEAT = "An interval holds for the instance measured, at that time. Another of the same type may differ."
OWN_FAULTS = {"recovery": "did not recover rightly", "target": "was not shown to reach the target"}
SERVER_METRICS = {
    "capacity_requests_per_s": "capacity",
    "output_tokens_per_s": "throughput",
    "latency_p50_s": "median latency",
    "cost_per_million_output_tokens_usd": "cost per token",
}


def format_speedup(ratio: Speedup) -> str:
    interval = "" if ratio.low is None or ratio.high is None else f" ({_ratio(ratio.low)}–{_ratio(ratio.high)})"
    return f"{_ratio(ratio.value)}×{interval}"


def join(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def span_of(metric: str | None) -> str:
    """What a primary metric is the time or the cost of."""
    if "samples" in str(metric):
        return "of a sample"
    return "of a step" if "step" in str(metric) else "to the target" if "quality" in str(metric) else "of a run"


def name_of_time(metric: str | None) -> str:
    if metric in SERVER_METRICS:
        return SERVER_METRICS[metric]
    names = {"of a step": "step time", "of a sample": "time per sample", "of a run": "wall time"}
    return names.get(span_of(metric), "time to the target")


def headline(section: ComparisonResult, rank_by: RankBy) -> str:
    """One sentence: who is the best at what."""
    titles: dict[str, list[str]] = {}
    for title, name in section.summary.best.items():
        titles.setdefault(name, []).append(title)
    clauses = [f"{name} is the {join(own)}" for name, own in titles.items()]
    summary, ranked = section.summary, section.ranked
    wanted = "cheapest" if rank_by == "cost" else "fastest"
    if lone := _lone_server(section) or training.outcome(section):
        return lone
    if section.has_nodes:
        return f"{len(ranked)} of {count_of(len(section.entries), 'row')} finished, each on a node of its own."
    if not ranked and any(row.check.cause == "target" for row in section.rows):
        return "No contender reached the target."
    if len(ranked) < 2:
        return (
            f"Only {ranked[0].label} can be ranked, so there is no winner."
            if ranked
            else "No contender ran to its end."
        )
    if summary.lead_verdict == "tie":
        clauses.insert(0, f"{summary.leader} and {summary.runner_up} tie for the {wanted}")
    elif wanted not in summary.best:
        clauses.insert(0, f"The data can't tell which is the {wanted}")
    if missed := [entry.label for entry in ranked if entry.label in titles and entry.row.reached_target is False]:
        clauses.append(f"{join(missed)} never {'kept the limits' if section.has_servers else 'reached the target'}")
    unchecked = any(entry.row.check.status == "unchecked" for entry in ranked)
    return "; ".join(clauses) + (", but not all were shown to do the same work." if unchecked else ".")


def overall(findings: Analysis) -> str:
    """One sentence for several comparisons."""
    title, total = "cheapest" if findings.rank_by == "cost" else "fastest", len(findings.sections)
    wins = Counter(name for section in findings.sections if (name := section.summary.best.get(title)))
    if not wins:
        return f"The data shows no {title} contender in {count_of(total, 'comparison')}."
    (name, count), *others = wins.most_common(3)
    rest = "".join(f", {other} in {number}" for other, number in others)
    winners = [e for s in findings.sections for e in s.ranked if e.label == s.summary.best.get(title)]
    missed = next(filter(None, map(_missed, winners)), "").replace("target.", "target in some.")
    checks = [entry.row.check.status for section in findings.sections for entry in section.ranked]
    doubt = ", but not all were shown to do the same work" if "unchecked" in checks else ""
    return f"{name} is the {title} in {count} of {total} comparisons{rest}{doubt}.{missed}"


def answer(section: ComparisonResult, rank_by: RankBy) -> str | None:
    """The leader against the runner-up."""
    if section.has_nodes:
        return None
    summary = section.summary
    if summary.lead is None:
        return _lone_server(section) or training.outcome(section)
    leader, runner_up, lead = summary.leader, summary.runner_up, format_speedup(summary.lead)
    title, unit = ("cheapest", "work per dollar") if rank_by == "cost" else ("fastest", "speed")
    if unit == "speed" and section.ranked[0].row.primary_metric in ("capacity_requests_per_s", "output_tokens_per_s"):
        unit = name_of_time(section.ranked[0].row.primary_metric)
    if summary.lead_verdict == "faster":
        text = f"{leader} is the {title}: {lead} the {unit} of {runner_up}, the runner-up."
    elif summary.lead_verdict == "tie":
        text = f"{leader} and {runner_up} tie for the {title}, within ±{100 * summary.margin:g}%."
    else:
        rounds = count_of(max(row.rounds for row in section.rows), "round")
        more = "More --budget or --rounds may." if summary.lead.paired else "Running both in one study may."
        text = f"{rounds} can't tell {leader} from {runner_up}: {lead}. {more}"
    text += _sooner_to_target(section, rank_by)
    text += "".join(_missed(entry) for entry in section.ranked if entry.label == leader)
    if any(entry.row.check.status == "unchecked" for entry in section.ranked):
        text += " Not all were shown to do the same work."
    return text


def recommendations(section: ComparisonResult) -> list[str]:
    """What to choose for each aim that has a clear winner."""
    entries, advice = {entry.label: entry for entry in section.entries}, []
    quality = section.quality_metric.replace("_", " ")
    for title, name in section.summary.best.items():
        value, setup = entries[name].value, entries[name].row.setup
        if title in ("fastest", "cheapest") and (outcome := servers.outcome(entries[name])):
            advice.append(f"For {'speed' if title == 'fastest' else 'cost'}, choose {name}: it {outcome}.")
        elif title in ("fastest", "cheapest") and span_of(entries[name].row.primary_metric) == "to the target":
            seconds, dollars = value("time_to_quality_s") or 0, value("cost_to_quality_usd") or 0
            aim, spent = ("speed", format_seconds(seconds)) if title == "fastest" else ("cost", format_usd(dollars))
            advice.append(f"For {aim}, choose {name}: {spent} to an {quality} of {entries[name].row.target:g}.")
        elif title == "fastest":
            step = value("step_s") if "step" in str(entries[name].row.primary_metric) else None
            fact = f"{format_seconds(step)} a step" if step else f"{format_seconds(value('wall_s') or 0)} a run"
            advice.append(f"For speed, choose {name}: {fact}.{_missed(entries[name])}")
        elif title == "cheapest":
            million = value("cost_per_million_samples_usd")
            fact = (
                f"{format_usd(million)} per million samples"
                if million
                else f"{format_usd(value('cost_usd') or 0)} a run"
            )
            advice.append(f"For cost, choose {name}: {fact}.{_missed(entries[name])}")
        elif title == "leanest":
            advice.append(f"For memory, choose {name}: {format_bytes(value('peak_memory_bytes') or 0)} at its peak.")
        elif title == "most accurate":
            advice.append(f"For quality, choose {name}: {quality} {value(section.quality_metric):.4g}.")
        elif setup:
            size = format_bytes(setup.disk_bytes or 0)
            advice.append(f"For ease, choose {name}: {size} in {count_of(setup.packages or 0, 'package')}.")
    return advice


def method(section: ComparisonResult, rank_by: RankBy) -> str | None:
    summary = section.summary
    timed = [row for row in section.rows if row.status == "ok" and row.rounds]
    if not timed:
        return None
    if logged := [(entry, record) for entry in section.entries if (record := training.imported_of(entry))]:
        return " ".join(f"{entry.row.site}: {record.method}" for entry, record in logged)
    ways = {}
    for row in timed:
        how = "in turns" if row.mode == "turns" else "one trial after another"
        why = f" ({summary.mode_reason})" if row.mode != "turns" and summary.mode_reason else ""
        order = f", {how}{why if row.site == timed[0].site else ''}" if section.entries[1:] else ""
        ways[row.site] = f"{count_of(row.rounds, 'round')}{order}."
    counts = sorted({row.rounds for row in timed})
    text = " ".join(f"{site}: {way}" if len(ways) > 1 else way for site, way in ways.items())
    text = f"{'–'.join(map(str, counts[:1] + counts[1:][-1:]))} rounds on each node." if section.has_nodes else text
    levels = sorted({row.speedup.confidence for row in timed if row.speedup and row.speedup.confidence})
    if levels and len(section.ranked) > 1:
        metric = name_of_time(timed[0].primary_metric)
        basis = f"Ratios are of dollars, from {metric}" if rank_by == "cost" else f"Speed-ups are on {metric}"
        text += f" {basis}, with {join([f'{100 * level:.4g}%' for level in levels])} intervals."
    if any(trial.kind == "short" for entry in section.entries for trial in entry.trials):
        text += f" Time to the target of {timed[0].target:g} is interpolated between whole jobs, each half the last."
    return text + servers.method(section)


def evidence(section: ComparisonResult) -> list[str]:
    """Say what each `same` covered, once for all the contenders that share it."""
    groups: dict[tuple[str, str, float], list[int]] = {}
    for index, row in enumerate(section.rows):
        if row.check.status == "same" and row.check.covered and row.check.by:
            groups.setdefault((row.check.by, row.check.covered, row.check.tolerance or 0), []).append(index)
    lines = []
    for (by, covered, limit), indices in groups.items():
        group = [section.entries[index] for index in indices]
        worst = max(entry.row.check.error or 0 for entry in group)
        figures = f"margin {limit:g}" if by == "quality" else f"worst error {worst:.1e}, limit {limit:.2g}"
        if by == "outputs" and section.has_servers:
            figures = f"they part at {worst:.1%} of tokens, limit {limit:.1%}"
        if section.comparison and section.comparison.division == "open":
            lines.append(f"Same goal ({', '.join(entry.label for entry in group)}): {covered}.")
            continue
        lines.append(f"Same work by {by} ({', '.join(entry.label for entry in group)}): {covered}; {figures}.")
    return lines


def problems(section: ComparisonResult) -> list[tuple[str, str]]:
    """Return a kind and a text for everything that needs saying."""
    notes = []
    unchecked: dict[str, list[str]] = {}
    for entry in section.entries:
        name, row, check = entry.label, entry.row, entry.row.check
        if row.status == "failed" and not row.log:
            continue  # Its site failed, which is said once for all.
        if row.status == "failed":
            notes.append(("failed", f"{name} failed: it {row.reason}"))
        elif row.status == "skipped":
            notes.append(("skipped", f"{name} was skipped: {row.reason}."))
        elif check.status == "different" and row.baseline:
            site = f" on {row.baseline.site}" * (name != row.contender)
            head = f"{name} is not ranked: it does different work from {row.baseline.contender}{site}."
            if fault := OWN_FAULTS.get(check.cause or ""):
                head = f"{name} is not ranked: it {fault}."
            notes.append(("different", f"{head}\n  {check.hint}"))
        elif check.status == "unchecked" and check.hint and row.verdict != "baseline":
            unchecked.setdefault(check.hint, []).append(name)
        if row.status == "failed" and (largest := entry.value("largest_batch_size")):
            notes.append(("warning", f"{name}: a batch of {largest:,.0f} fits."))
        notes += [("warning", f"{name}: {warning}") for warning in row.warnings]
    notes += [("unchecked", f"Unchecked, {', '.join(names)}: {hint}") for hint, names in unchecked.items()]
    return notes + [("warning", text) for text in section.summary.warnings]


def overall_warnings(findings: Analysis) -> list[str]:
    unfinished = [
        f"{run.site if run.whole else run.path.name} is not finished{f': {run.trouble}' * bool(run.trouble)}"
        for run in findings.runs
        if run.trouble or not run.complete
    ]
    return [f"{text}. `evenbench resume` goes on with it." for text in unfinished] + findings.warnings


def hardware(site: Site) -> str:
    if not (machine := site.machine):
        return "no trial yet"
    if "logged" in machine:
        return str(machine["logged"])
    gpus = [str(gpu.get("name")) for gpu in machine.get("gpus") or []]
    cards = [f"{gpus.count(name)} × {name}" for name in dict.fromkeys(gpus)]
    return ", ".join([str(machine.get("cpu")), count_of(machine.get("cores") or 0, "core"), *cards])


def price_line(site: Site) -> str | None:
    if not (price := site.price):
        return None
    what = f"{site.name}{f' as {price.offer}' if price.offer else ''}"
    text = f"{what}: ${price.usd_per_hour:g} an hour ({price.source}; {price.date}), billed {price.billing.rule}."
    if site.billed_usd is not None:
        text += f" All of this run, {format_seconds(site.elapsed_s)}, comes to {format_usd(site.billed_usd)}."
    return f"{text} {price.warning or ''}".strip()


def _lone_server(section: ComparisonResult) -> str | None:
    """Where no two servers can be held against each other, say what the one achieved."""
    running = [entry for entry in section.ranked if not entry.has_no_capacity]
    if not section.has_servers or not section.ranked or running[1:]:
        return None
    entry = (running or section.ranked)[0]
    if section.ranked[1:]:
        return f"Only {entry.label} {servers.outcome(entry)}." if running else "No server keeps the limits at any rate."
    rest = " No other can be ranked, so there is no winner." if section.entries[1:] else ""
    return f"{entry.label} {servers.outcome(entry)}.{rest}"


def _missed(entry: ResultRow) -> str:
    return f" But {entry.label} never reached the target." if entry.row.reached_target is False else ""


def _sooner_to_target(section: ComparisonResult, rank_by: RankBy) -> str:
    """Verdicts are on steady steps, and a short job may rank otherwise."""
    metric, show = ("cost_to_quality_usd", format_usd) if rank_by == "cost" else ("time_to_quality_s", format_seconds)
    spent = {entry.label: value for entry in section.ranked if (value := entry.value(metric))}
    first, leaders = min(spent, key=spent.__getitem__, default=""), spent.get(section.summary.leader or "")
    if not leaders or section.summary.lead_verdict != "faster" or leaders < 1.1 * spent[first]:
        return ""
    figures = f"{show(spent[first])} against {show(leaders)}"
    return f" That is per step: {first} took less to reach the target ({figures}), which more full_rounds can confirm."


def _ratio(value: float) -> str:
    return f"{value:.2f}" if 0.095 <= value < 100 else f"{value:.0f}" if 100 <= value < 1e5 else f"{value:.2g}"
