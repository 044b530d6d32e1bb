"""Pass or fail a study's machines: by its expectations, and by their nodes' work, health and links."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from evenbench.analysis.gates.health import judge_health
from evenbench.analysis.gates.judgements import (
    INTERVAL,
    ON_SOCKETS,
    fell_back_to_sockets,
    judgement_of,
    lacks_its_tool,
    spans_nodes,
    trouble_of,
)
from evenbench.analysis.gates.links import can_compare, judge_links
from evenbench.analysis.gates.nodes import judge_nodes
from evenbench.analysis.node_health import health_by_site
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.errors import suggest
from evenbench.records.acceptance import Acceptance, Expectation, Judgement, Outcome
from evenbench.records.diagnoses import Links
from evenbench.records.health import Health
from evenbench.records.results import Metric
from evenbench.util.units import count_of

WORST_FIRST: tuple[Outcome, ...] = ("fail", "unknown", "pass")
LEFT_OUT = "it was left out of the job on all nodes, so its links were not tested. A new run tests them"


def acceptance_of(rankings: list[Ranking], expectations: list[Expectation]) -> Acceptance | None:
    """Return None unless the study has expectations, runs on each node, or tests its machine."""
    rows = [row for ranking in rankings for row in ranking.rows]
    tests_machine = any(row.diagnoses for row in rows)
    if not expectations and not tests_machine and not any(map(_is_in_cluster, rows)):
        return None
    health = health_by_site(rows)
    judgements = list(judge_nodes(_groups_of_nodes(rankings, tests_machine)))
    judgements += _judge_health(rows, health)
    for row, links in _sweeps(rows):
        judgements += judge_links(row, links)
    judgements += _judge_absent_nodes(rows)
    for expected in expectations:
        judgements += _judge_expectation(rankings, expected)
    if not judgements:
        return None
    acceptance = Acceptance(
        outcome=min((judgement.outcome for judgement in judgements), key=WORST_FIRST.index),
        bad_links=list(dict.fromkeys(each.link for each in judgements if each.link and each.outcome == "fail")),
        not_checked=list(_not_checked(rankings, rows, health)),
        judgements=judgements,
    )
    _name_nodes(acceptance, {row.result.site: row.node for row in rows if row.node})
    return acceptance


def _name_nodes(acceptance: Acceptance, node_by_site: dict[str, str]) -> None:
    def nodes(outcome: Outcome, is_meant: Callable[[Judgement], object] = lambda _: True) -> set[str]:
        judged = (each for each in acceptance.judgements if each.outcome == outcome and is_meant(each))
        return {node_by_site[each.site] for each in judged if each.site in node_by_site}

    acceptance.slow_nodes = sorted(nodes("fail", lambda each: each.verdict))
    acceptance.failed_nodes = sorted(
        nodes("fail", lambda each: each.about == "work" and not (each.verdict or each.expected))
    )
    acceptance.unhealthy_nodes = sorted(nodes("fail", lambda each: each.about == "health"))
    acceptance.unknown_nodes = sorted(nodes("unknown", lambda each: not each.expected) - nodes("fail"))


def _is_in_cluster(row: ResultRow) -> bool:
    return bool(row.site and row.site.cluster)


def _groups_of_nodes(rankings: list[Ranking], with_lone_machines: bool) -> list[list[ResultRow]]:
    groups: dict[tuple[str, str, str | None], list[ResultRow]] = defaultdict(list)
    for ranking in rankings:
        for row in ranking.rows:
            is_left_out = (row.contender and row.contender.skip) or lacks_its_tool(row)
            if row.site and (row.site.cluster or with_lone_machines) and not is_left_out:
                groups[ranking.summary.id, row.result.contender, row.site.cluster].append(row)
    return list(groups.values())


def _judge_absent_nodes(rows: list[ResultRow]) -> Iterator[Judgement]:
    """Leave open the links of each node that took no part in its cluster's job on all nodes."""
    on_nodes: dict[object, dict[str, str]] = defaultdict(dict)
    on_all: dict[object, list[ResultRow]] = defaultdict(list)
    for row in rows:
        if row.run and row.node:
            on_nodes[row.run.known_as, row.run.cluster][row.node] = row.result.site
        elif row.run and row.run.cluster:
            on_all[row.run.known_as, row.run.cluster].append(row)
    for cluster, joint_rows in on_all.items():
        site_by_node = on_nodes[cluster]
        row = joint_rows[0]
        absent = set(row.run.left_out if row.run else ())
        for swept, links in _sweeps(joint_rows):
            row = swept
            # An earlier launch may have made the sweep. Inside an image, hosts may go by other names.
            if set(links.hosts) <= site_by_node.keys():
                absent |= site_by_node.keys() - set(links.hosts)
        for node, site in site_by_node.items():
            if node in absent:
                yield judgement_of(row, "unknown", about="link", site=site, reason=LEFT_OUT)


def _judge_health(rows: list[ResultRow], health: dict[str, list[Health]]) -> Iterator[Judgement]:
    clusters: dict[str, dict[str, list[Health]]] = defaultdict(dict)
    for row in rows:
        if row.site and row.site.name in health:
            clusters[row.site.cluster or row.site.name][row.site.name] = health[row.site.name]
    for by_site in clusters.values():
        yield from judge_health(by_site)


def _sweeps(rows: list[ResultRow]) -> list[tuple[ResultRow, Links]]:
    return [(row, diagnosis.links) for row in rows for diagnosis in row.diagnoses if diagnosis.links]


def _not_checked(rankings: list[Ranking], rows: list[ResultRow], health: dict[str, list[Health]]) -> Iterator[str]:
    for ranking in rankings:
        sites_by_reason: dict[str, set[str]] = defaultdict(set)
        for row in ranking.rows:
            if lacks_its_tool(row) or (row.contender and row.contender.skip):
                sites_by_reason[str(row.result.reason).rstrip(".")].add(row.result.site)
        for reason, sites in sites_by_reason.items():
            where = count_of(len(sites), "node") if len(sites) > 1 else min(sites)
            yield f"{ranking.summary.title} did not run on {where}: {reason}."
    if any(not can_compare(links) for _, links in _sweeps(rows)):
        yield "The only link has no other to be compared with. Give it an expectation."
    if deaf := {site for site in health for each in health[site] if each.before.gpus and not each.saw_xids}:
        yield f"Xid errors could not be watched for on {count_of(len(deaf), 'node')}."


def _judge_expectation(rankings: list[Ranking], expected: Expectation) -> Iterator[Judgement]:
    rows: list[ResultRow] = []
    for ranking in rankings:
        meant = [row for row in ranking.rows if _is_meant(row, expected)]
        # Without a workload's name, it is for those that have such a figure.
        if expected.workload:
            rows += meant
        elif _may_have(meant, expected.metric):
            rows += [row for row in meant if not lacks_its_tool(row)]
    if not rows:
        known = {name for ranking in rankings for result in ranking.results for name in result.metrics}
        advice = "" if expected.metric in known or not known else f" {suggest(expected.metric, known)}"
        reason = f"no row that it is for has it.{advice}".rstrip(".")
        yield Judgement(outcome="unknown", expected=expected, reason=reason)
    for row in rows:
        if not row.is_ranked:
            if not _is_in_cluster(row) or lacks_its_tool(row):  # Or the judgement of its node says so already.
                outcome, reason = trouble_of(row)
                yield judgement_of(row, outcome, expected=expected, reason=reason)
        elif metric := row.result.metrics.get(expected.metric):
            yield _against_the_limits(row, metric, expected)
        else:
            yield judgement_of(row, "unknown", expected=expected, reason="it has no such figure")


def _against_the_limits(row: ResultRow, metric: Metric, expected: Expectation) -> Judgement:
    low = metric.value if metric.low is None else metric.low
    high = metric.value if metric.high is None else metric.high
    least = -math.inf if expected.at_least is None else expected.at_least
    most = math.inf if expected.at_most is None else expected.at_most
    outcome: Outcome = "unknown"
    if high < least or low > most:
        outcome = "fail"
    elif least <= low and high <= most:
        outcome = "pass"
    reason = None
    if fell_back_to_sockets(row):
        outcome, reason = "unknown", ON_SOCKETS
    elif metric.low is None:
        reason = "from one round, with no interval"
    elif outcome == "unknown":
        reason = "its interval holds the limit"
    return judgement_of(row, outcome, expected=expected, reason=reason, **metric.model_dump(include=INTERVAL))


def _may_have(rows: list[ResultRow], metric: str) -> bool:
    ranked = [row for row in rows if row.is_ranked]
    return not ranked or any(metric in row.result.metrics for row in ranked)


def _is_meant(row: ResultRow, expected: Expectation) -> bool:
    result = row.result
    return (
        not (row.contender and row.contender.skip)
        and expected.workload in (None, result.workload)
        and expected.contender in (None, result.contender, result.contender.partition("[")[0])
        and expected.across_nodes in (None, spans_nodes(row))
        and all(result.params.get(key) == value for key, value in expected.params.items())
    )
