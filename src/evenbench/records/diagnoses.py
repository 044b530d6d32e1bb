"""What a test of the machine found: a burn-in, a sweep of its links, or one of the vendor's tools."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from evenbench.records import Record


class Finding(Record):
    """The outcome of one part of a test."""

    test: str
    #: `unknown` where the test could not run, as for a library that it lacks.
    outcome: Literal["pass", "fail", "unknown", "skipped"]
    words: str = ""


class Links(Record):
    """The bandwidth between pairs of nodes. Each device exchanges data with that of the same number on the other."""

    hosts: list[str]
    #: By their places in `hosts`.
    pairs: list[tuple[int, int]]
    #: For each pair and device, in one direction. It is the best of all tries, and 0 if the data arrived wrong.
    bytes_per_s: list[list[float]]
    #: For each pair. One that was slow is tried again while the network is quieter.
    tries: list[int]


class Diagnosis(Record):
    #: The program that made it, with its version, unless that is evenbench.
    tool: str | None = None
    findings: list[Finding] = Field(default_factory=list)
    #: By the names of their metrics.
    figures: dict[str, float] = Field(default_factory=dict)
    links: Links | None = None
    #: Those that the tool printed, which a public copy must not hold.
    serials: list[str] = Field(default_factory=list)
