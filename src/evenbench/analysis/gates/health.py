"""Judge each node's GPUs and network ports by their own counters, and by what most of their kind have."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from evenbench.analysis.node_health import growth
from evenbench.records.acceptance import Judgement, Outcome
from evenbench.records.health import GpuLoad, GpuState, Health, NodeState

#: Those that a program can cause on a sound GPU. NVIDIA's device plug-in for Kubernetes passes over the same.
APPLICATION_XIDS = {13, 31, 43, 45, 68, 109}
#: A row was remapped, and an error was corrected. The counters say whether that matters.
INFORMING_XIDS = {63, 92}
#: Reaching the power cap is how a busy GPU normally runs. A slowdown may show for a moment as the clocks change.
NORMAL_THROTTLING = "power cap"
LONGEST_SLOWDOWN_S = 2.0
#: Fewer can't outvote one.
FEWEST_VOTES = 3
#: An outcome and its reason. A `pass` is worth knowing, and fails nothing.
Remark = tuple[Outcome, str]


def judge_health(by_site: dict[str, list[Health]]) -> Iterator[Judgement]:
    """Judge the nodes of one cluster, or one machine."""
    fleet = [health for of_site in by_site.values() for health in of_site]
    usual = _usual_links(fleet)
    usual_gbit_per_s = _of_most([_gbit_per_s(health.before) for health in fleet])
    for site, of_site in by_site.items():
        remarks: list[Remark] = []
        for health in of_site:
            remarks += [*_on_gpus(health, usual), *_on_ports(health, usual_gbit_per_s)]
        for outcome, reason in remarks:
            yield Judgement(outcome=outcome, about="health", site=site, reason=reason)
        if not remarks:
            yield Judgement(outcome="pass", about="health", site=site)


def _gpus_of(health: Health) -> Iterator[tuple[GpuState, GpuLoad, GpuState | None]]:
    loads = {load.address: load for load in health.during}
    after = {gpu.address: gpu for gpu in health.after.gpus}
    for gpu in health.before.gpus:
        yield gpu, loads.get(gpu.address) or GpuLoad(address=gpu.address), after.get(gpu.address)


def _links_of(gpu: GpuState, load: GpuLoad) -> dict[str, int | None]:
    return {"NVLinks up": gpu.nvlinks, "PCIe lanes": load.pcie_lanes, "PCIe generation": load.pcie_generation}


def _usual_links(fleet: Iterable[Health]) -> dict[tuple[str | None, str], float | None]:
    """Return what most GPUs of each name have. A card's own maximum won't do, as sound servers may wire less."""
    votes: dict[tuple[str | None, str], list[float]] = defaultdict(list)
    for health in fleet:
        for gpu, load, _ in _gpus_of(health):
            for what, count in _links_of(gpu, load).items():
                if count is not None:
                    votes[gpu.name, what].append(count)
    return {key: _of_most(counts) for key, counts in votes.items()}


def _of_most(votes: list[float]) -> float | None:
    if len(votes) < FEWEST_VOTES:
        return None
    value, count = Counter(votes).most_common(1)[0]
    return value if count > len(votes) / 2 else None


def _on_gpus(health: Health, usual: dict[tuple[str | None, str], float | None]) -> Iterator[Remark]:
    for number, (before, load, after) in enumerate(_gpus_of(health)):
        remarks = list(_on_its_load(load))
        remarks += _on_its_counters(before, after) if after else [("fail", "no longer answers")]
        for what, count in _links_of(before, load).items():
            most = usual.get((before.name, what))
            if count is not None and most and count < most:
                remarks.append(("fail", f"has {what}: {count}, where most have {most:g}"))
        serial = f", serial {before.serial}" if before.serial else ""
        for outcome, words in remarks:
            yield outcome, f"GPU {number} ({before.address}{serial}) {words}"


def _on_its_load(load: GpuLoad) -> Iterator[Remark]:
    for xid in load.xids:
        if xid in APPLICATION_XIDS:
            yield "pass", f"reported Xid {xid}, which a program can cause"
        else:
            yield "pass" if xid in INFORMING_XIDS else "fail", f"reported Xid {xid}"
    for cause, seconds in load.throttled_s.items():
        if cause != NORMAL_THROTTLING:
            yield "fail" if seconds > LONGEST_SLOWDOWN_S else "pass", f"was throttled for {seconds:,.0f} s: {cause}"


def _on_its_counters(before: GpuState, after: GpuState) -> Iterator[Remark]:
    if count := after.uncorrected_errors or before.uncorrected_errors:
        new = growth(before.uncorrected_errors, after.uncorrected_errors)
        yield (
            "fail",
            f"has uncorrectable ECC errors: {count:,} since its driver was loaded, {new:,} of them in this run",
        )
    if after.has_failed_remapping:
        yield "fail", "could not remap a row of its memory"
    if after.awaits_reset:
        yield "fail", "has faulty memory that stays in use until it is reset"
    if lost := growth(after.nvlinks, before.nvlinks):
        yield "fail", f"lost {lost} of its {before.nvlinks} NVLinks"
    if after.has_ecc is False:
        yield "pass", "has ECC off, so it counts no errors of its memory"
    grown = {
        "corrected ECC errors": growth(before.corrected_errors, after.corrected_errors),
        "NVLink errors": growth(before.nvlink_errors, after.nvlink_errors),
        "PCIe replays": growth(before.pcie_replays, after.pcie_replays),
    }
    for what, count in grown.items():
        if count:
            yield "pass", f"had {what} in this run: {count:,}"


def _gbit_per_s(state: NodeState) -> float:
    return sum(port.gbit_per_s or 0 for port in state.ports if port.is_active)


def _on_ports(health: Health, usual_gbit_per_s: float | None) -> Iterator[Remark]:
    """A port that is down from the start may just have no cable, so it counts only against the other nodes."""
    later = {port.name: port for port in health.after.ports}
    for port in health.before.ports:
        after = later.get(port.name)
        if port.is_active and (not after or not after.is_active or growth(port.drops, after.drops)):
            yield "fail", f"port {port.name} went down in this run"
        elif errors := growth(port.errors, after.errors if after else None):
            yield "pass", f"port {port.name} had errors in this run: {errors:,}"
    gbit_per_s = _gbit_per_s(health.before)
    if usual_gbit_per_s and gbit_per_s < usual_gbit_per_s:
        fastest = max((port.gbit_per_s or 0 for port in health.before.ports), default=0)
        odd = [
            f"{port.name} has {port.gbit_per_s or 0:g} Gb/s" if port.is_active else f"{port.name} is down"
            for port in health.before.ports
            if not port.is_active or (port.gbit_per_s or 0) < fastest
        ]
        total = f"its active ports have {gbit_per_s:,g} Gb/s, where most nodes' have {usual_gbit_per_s:,g}"
        yield "fail", f"{total}: {', '.join(odd)}" if odd else total
