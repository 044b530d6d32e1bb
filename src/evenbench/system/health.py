"""Read the health of this machine's GPUs through NVML: before some work, while it runs, and after it."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any

import pynvml

from evenbench.records.health import GpuLoad, GpuState, Health, NodeState
from evenbench.system.infiniband import read_ports
from evenbench.system.nvml import Gpu, visible_gpus

SAMPLE_S = 1.0
BUSY_UTILIZATION = 0.5
#: NVML's bits for why the clocks are held down.
THROTTLE_BITS = {"power cap": 0x04, "hardware slowdown": 0x08, "heat": 0x20 | 0x40, "power brake": 0x80}
NVLINK_COUNTERS = (
    pynvml.NVML_NVLINK_ERROR_DL_REPLAY,
    pynvml.NVML_NVLINK_ERROR_DL_RECOVERY,
    pynvml.NVML_NVLINK_ERROR_DL_CRC_FLIT,
    pynvml.NVML_NVLINK_ERROR_DL_CRC_DATA,
)
#: A failing GPU can report errors without end.
MOST_EVENTS = 100


class HealthWatch:
    """Watch the GPUs and ports from now until `stop`."""

    def __init__(self) -> None:
        cards = {_address(gpu.card): gpu.card for gpu in visible_gpus()}  # MIG slices share their card's health.
        self._cards = {address: card for address, card in cards.items() if address}
        self._before = self._state()
        self._loads = {address: GpuLoad(address=address) for address in self._cards}
        self._xid_events = _listen_for_xids(list(self._cards.values()))
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        if self._cards:
            self._thread.start()

    def stop(self) -> Health | None:
        """Return None on a machine that has neither GPUs nor ports."""
        self._stopping.set()
        if self._cards:
            self._thread.join()
        if self._xid_events is not None:
            self._take_xids()
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._xid_events)
        if not self._before.gpus and not self._before.ports:
            return None
        during = list(self._loads.values())
        return Health(before=self._before, during=during, after=self._state(), saw_xids=self._xid_events is not None)

    def _state(self) -> NodeState:
        # One that has fallen off the bus answers nothing, and so is missing.
        gpus = [_state_of(card, address) for address, card in self._cards.items() if _address(card)]
        return NodeState(gpus=gpus, ports=read_ports())

    def _watch(self) -> None:
        while not self._stopping.wait(SAMPLE_S):
            for address, card in self._cards.items():
                _sample(card, self._loads[address])
            if self._xid_events is not None:
                self._take_xids()

    def _take_xids(self) -> None:
        for _ in range(MOST_EVENTS):
            try:
                event = pynvml.nvmlEventSetWait(self._xid_events, 0)
            except pynvml.NVMLError:  # A time-out, once there are no more.
                return
            for address, card in self._cards.items():
                xids = self._loads[address].xids
                if _is_same_device(card.handle, event.device) and event.eventData not in xids:
                    xids.append(event.eventData)


def _is_same_device(handle: Any, other: Any) -> bool:
    """Compare two handles without asking the GPU, which may be gone by now. They are C pointers, equal by bytes."""
    return bytes(handle) == bytes(other)


def _listen_for_xids(cards: list[Gpu]) -> Any:
    """Return NVML's set of events, or None if it won't report those of every card."""
    if not cards:
        return None
    events = None
    try:
        events = pynvml.nvmlEventSetCreate()
        for card in cards:
            pynvml.nvmlDeviceRegisterEvents(card.handle, pynvml.nvmlEventTypeXidCriticalError, events)
    except pynvml.NVMLError:
        if events is not None:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(events)
        return None
    return events


def _address(card: Gpu) -> str | None:
    pci = card.ask("PciInfo")
    if pci is None:
        return None
    return pci.busId.decode() if isinstance(pci.busId, bytes) else str(pci.busId)


def _state_of(card: Gpu, address: str) -> GpuState:
    state = GpuState(
        address=address,
        name=card.ask("Name"),
        serial=card.ask("Serial") or None,
        corrected_errors=card.ask("TotalEccErrors", pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_VOLATILE_ECC),
        uncorrected_errors=card.ask(
            "TotalEccErrors", pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        ),
        pcie_replays=card.ask("PcieReplayCounter"),
    )
    if ecc_modes := card.ask("EccMode"):
        state.has_ecc = bool(ecc_modes[0])
    if rows := card.ask("RemappedRows"):
        corrected, uncorrected, is_pending, has_failed = rows
        state.remapped_rows = corrected + uncorrected
        state.awaits_reset = bool(is_pending)
        state.has_failed_remapping = bool(has_failed)
    else:  # Before Ampere.
        is_pending = card.ask("RetiredPagesPendingStatus")
        state.awaits_reset = None if is_pending is None else bool(is_pending)

    links = {link: card.ask("NvLinkState", link) for link in range(pynvml.NVML_NVLINK_MAX_LINKS)}
    if any(is_up is not None for is_up in links.values()):
        up = [link for link, is_up in links.items() if is_up]
        state.nvlinks = len(up)
        counts = [card.ask("NvLinkErrorCounter", link, counter) for link in up for counter in NVLINK_COUNTERS]
        known = [count for count in counts if count is not None]
        state.nvlink_errors = sum(known) if known else None
    return state


def _sample(card: Gpu, load: GpuLoad) -> None:
    load.hottest_c = _highest(load.hottest_c, card.ask("Temperature", pynvml.NVML_TEMPERATURE_GPU))
    reasons = card.ask("CurrentClocksEventReasons")
    if reasons is None:  # Its name before driver 535.
        reasons = card.ask("CurrentClocksThrottleReasons")
    for cause, bits in THROTTLE_BITS.items():
        if (reasons or 0) & bits:
            load.throttled_s[cause] = load.throttled_s.get(cause, 0) + SAMPLE_S
    if (card.utilization() or 0) >= BUSY_UTILIZATION:
        load.pcie_generation = _highest(load.pcie_generation, card.ask("CurrPcieLinkGeneration"))
        load.pcie_lanes = _highest(load.pcie_lanes, card.ask("CurrPcieLinkWidth"))


def _highest(*readings: int | None) -> int | None:
    return max((reading for reading in readings if reading is not None), default=None)
