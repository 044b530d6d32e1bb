"""The state of a node's GPUs and network ports around a trial. A reading that the machine does not give is None."""

from __future__ import annotations

from pydantic import Field

from evenbench.records import Record


class GpuState(Record):
    #: Its PCI address, which is the same in every job and container.
    address: str
    name: str | None = None
    serial: str | None = None
    has_ecc: bool | None = None
    #: Since the driver was loaded.
    corrected_errors: int | None = None
    uncorrected_errors: int | None = None
    #: In its whole life.
    remapped_rows: int | None = None
    #: True if it has rows to remap, or pages to retire, at its next reset.
    awaits_reset: bool | None = None
    has_failed_remapping: bool | None = None
    #: Those that are up.
    nvlinks: int | None = None
    nvlink_errors: int | None = None
    pcie_replays: int | None = None


class GpuLoad(Record):
    """What was seen of a GPU while a trial ran."""

    address: str
    xids: list[int] = Field(default_factory=list)
    hottest_c: int | None = None
    #: By the cause, for about how long its clocks were held down.
    throttled_s: dict[str, float] = Field(default_factory=dict)
    #: The best while it was busy, since an idle GPU slows its link to save power.
    pcie_generation: int | None = None
    pcie_lanes: int | None = None


class PortState(Record):
    """An InfiniBand or RoCE port."""

    name: str
    is_active: bool
    gbit_per_s: float | None = None
    #: How often it went down, and its symbol and receive errors, since its counters were cleared.
    drops: int | None = None
    errors: int | None = None


class NodeState(Record):
    gpus: list[GpuState] = Field(default_factory=list)
    ports: list[PortState] = Field(default_factory=list)


class Health(Record):
    before: NodeState
    during: list[GpuLoad] = Field(default_factory=list)
    after: NodeState
    #: False if the driver would not report Xid errors.
    saw_xids: bool = False
