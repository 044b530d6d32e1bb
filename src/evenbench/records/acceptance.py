"""What a study expects, and whether its machines delivered it."""

from __future__ import annotations

from typing import Any, Literal

from evenbench.records import Record

Outcome = Literal["pass", "fail", "unknown"]


class Expectation(Record):
    metric: str
    at_least: float | None = None
    at_most: float | None = None
    #: These narrow the rows that it is for.
    workload: str | None = None
    contender: str | None = None
    params: dict[str, Any] = {}
    #: True for only the rows that ran on several nodes, and False for only the others.
    across_nodes: bool | None = None


class Judgement(Record):
    """One row against one expectation, one node against the rest, or one finding on a node's health or a link."""

    outcome: Outcome
    about: Literal["work", "health", "link"] = "work"
    #: None unless it is on an expectation.
    expected: Expectation | None = None
    comparison: str | None = None
    contender: str | None = None
    site: str | None = None
    #: For a link: its name.
    link: str | None = None
    #: The metric or, for a node or a link, its speed as a share of the rest's.
    value: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str | None = None
    reason: str | None = None


class Acceptance(Record):
    outcome: Outcome
    #: Those that are slower than the rest, those that are dead or on which a test failed, and those in bad health.
    slow_nodes: list[str] = []
    failed_nodes: list[str] = []
    unhealthy_nodes: list[str] = []
    #: Those with nothing against them, of which something could not be judged.
    unknown_nodes: list[str] = []
    bad_links: list[str] = []
    #: What could not be tested here, in sentences. It counts in no outcome.
    not_checked: list[str] = []
    judgements: list[Judgement]
