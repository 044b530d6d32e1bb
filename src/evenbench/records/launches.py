"""A run's jobs on its sites."""

from __future__ import annotations

from typing import Literal

from evenbench.records import Record
from evenbench.records.plan import Manifest

#: A job is `stuck` while its engine says that it can't start, and `lost` while its site does not answer.
State = Literal["unstarted", "queued", "stuck", "running", "lost", "done", "failed", "cancelled"]
#: The words of a node without a driver. If all nodes say them, the cause is more likely the job's set-up.
NO_GPU_FOUND = "it was given GPUs, but NVML finds none"


class JobStatus(Record):
    state: State
    #: What it is doing, or the cause in its engine's own words.
    words: str = ""
    #: True if the cause is shown to lie with a node: it is down, short of GPUs or without a driver, or it died.
    #: Any other trouble, such as a lost connection, a limit or a failed pull, says nothing about the node.
    node_fault: bool = False


class Ending(JobStatus):
    #: Seconds since 1970.
    time: float


class Launch(Record):
    """One launch of a run's job on a site.

    It is stored before anything starts. Until it has an ending, something may be left on the site.
    """

    site: str
    #: The name of the job, pod or cluster.
    name: str
    time: float
    #: The keys that the site left to defaults, which may change, as they were at the launch.
    pinned: dict[str, str] = {}
    #: For the job on all of a cluster's nodes: on how many it runs, and the failed or unusable that it leaves out.
    nodes: int | None = None
    left_out: list[str] = []
    ending: Ending | None = None


class SiteStatus(JobStatus):
    site: str
    kind: str
    job: str | None = None
    trials: int = 0


class RemoteRunSpec(Record):
    """What the engine on a site is told."""

    #: The whole run's manifest, with the study as it is to be planned there.
    manifest: Manifest
    site: str
    nodes: int
    #: True if it shares this machine's files.
    in_place: bool
    #: True for a cluster's nodes together, where those that run on one node have run already.
    only_spanning: bool = False
    #: True for a node under trial, which must not fall back to its CPU.
    needs_gpu: bool = False
    #: What to prepare for on a machine that lacks the GPUs itself.
    device: str
    #: The paths of the user's data as the study writes them, and where they lie among the uploads.
    data: dict[str, str] = {}
    #: For contenders with `packages`, by `lock_key`.
    locks: dict[str, str] = {}
    #: The variables whose values no record may hold.
    secrets: list[str] = []


def lock_key(contender: str, family: str | None, device: str) -> str:
    return f"{contender} {family} {device}"
