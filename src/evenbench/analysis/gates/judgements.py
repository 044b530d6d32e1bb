"""What every part of an acceptance asks of a row: whose fault its trouble is, and which network it used."""

from __future__ import annotations

from evenbench.analysis.rows import ResultRow
from evenbench.records.acceptance import Judgement, Outcome

INTERVAL = {"value", "low", "high"}
ON_SOCKETS = (
    "NCCL fell back to TCP sockets, so this says nothing about the fabric. Give the job its RDMA devices and NCCL's "
    "network plug-in. If the cluster has only TCP, put NCCL_NET=Socket into the contender's `env`"
)


def judgement_of(row: ResultRow, outcome: Outcome, **fields: object) -> Judgement:
    result = row.result
    names = {"comparison": result.comparison, "contender": result.contender, "site": result.site}
    return Judgement.model_validate({"outcome": outcome, **names, **fields})


def spans_nodes(row: ResultRow) -> bool:
    return not row.node and bool(row.contender and row.contender.nodes > 1)


def fell_back_to_sockets(row: ResultRow) -> bool:
    """True if its work crossed the network, over TCP that nobody asked for."""
    if not row.contender or not spans_nodes(row) or row.result.facts.get("independent_ranks"):
        return False
    was_asked_for = row.contender.env.get("NCCL_NET", "").lower() == "socket"
    return not was_asked_for and any(trial.facts.get("nccl_transport") == "Socket" for trial in row.trials)


def lacks_its_tool(row: ResultRow) -> bool:
    return any(trial.unavailable and trial.kind == "full" for trial in row.trials)


def trouble_of(row: ResultRow) -> tuple[Outcome, str]:
    """Judge a row that has no figures to rank. Only what went wrong on the machine itself is held against it."""
    result = row.result
    if result.status == "skipped":
        return "unknown", str(result.reason)
    if result.status == "ok":
        return "fail", f"it did other work: {result.check.hint}"
    failed = next((trial for trial in row.trials if trial.failure and trial.kind != "seed"), None)
    if failed and failed.kind == "setup":
        return "unknown", f"it could not be set up: {failed.failure}"
    if row.run and row.run.trouble and row.run.node_fault:
        return "fail", f"it {result.reason}" if failed else row.run.trouble
    # A scheduler that ends a job kills its ranks too, so the trial that ran then may have been stored as failed.
    if row.run and row.run.trouble and (not failed or failed is row.run.trials[-1]):
        return "unknown", f"its job did not finish, through no known fault of the node: {row.run.trouble}"
    if failed and failed.out_of_memory:
        return "unknown", f"it {result.reason}"
    if fell_back_to_sockets(row):
        return "unknown", f"it {result.reason}. {ON_SOCKETS}"
    return "fail", f"it {result.reason}"
