"""GPU readings, against a fake NVML."""

import time
from types import SimpleNamespace

import pynvml
import pytest

from evenbench.engine.meters.gpu import GpuMeter
from evenbench.system.nvml import visible_gpus

GB = 10**9


@pytest.fixture
def cards(monkeypatch):
    cards = [SimpleNamespace(uuid=f"GPU-{name}", used=GB, pids={}, busy=0, millijoules=5000) for name in ("aa", "bb")]

    def energy(card):
        if card.millijoules is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return card.millijoules

    fakes = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": cards.__getitem__,
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(used=card.used),
        "nvmlDeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=card.busy),
        "nvmlDeviceGetTotalEnergyConsumption": energy,
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [
            SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in card.pids.items()
        ],
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(pynvml, name, fake)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return cards


def trial(age_s=10):
    """One process, of the id 10."""
    return SimpleNamespace(current=[SimpleNamespace(pid=10)], tree=SimpleNamespace(started=time.monotonic() - age_s))


def readings(meter, **of_trial):
    found = meter.readings(trial(**of_trial))
    return found["peak_gpu_memory_bytes"], found["gpu_utilization"], found["energy_j"]


def test_only_the_trees_own_memory_and_devices_count(cards):
    cards[1].pids = {99: 7 * GB}
    meter = GpuMeter(visible_gpus(), 100 * GB)
    for size, busy in ((2 * GB, 40), (3 * GB, 80), (GB, 60)):
        cards[0].pids, cards[0].busy, cards[1].busy = {10: size, 98: 5 * GB}, busy, 100
        meter.sample(trial())
    cards[0].millijoules += 300_000
    cards[1].millijoules += 900_000
    assert readings(meter) == (3 * GB, pytest.approx(0.6), 300)
    assert readings(meter, age_s=0.5)[2] is None


@pytest.mark.parametrize("pids", [{}, {123_456: 4 * GB}], ids=["no ids", "the host's ids"])
def test_in_a_container_the_devices_growth_stands_in(cards, pids):
    meter = GpuMeter(visible_gpus(), 100 * GB)
    cards[0].used, cards[0].pids = 5 * GB, pids
    meter.sample(trial())
    assert readings(meter)[0] == 4 * GB


def test_what_was_not_measured_is_absent_and_not_zero(cards):
    cards[0].millijoules = None
    meter = GpuMeter(visible_gpus(), 100 * GB)
    meter.sample(trial())
    assert readings(meter) == (None, None, None)
    cards[0].pids = {10: GB}
    meter.sample(trial())
    assert readings(meter) == (GB, 0, None)


@pytest.mark.parametrize(
    ("names", "uuids"), [("1", ["GPU-bb"]), ("GPU-a", ["GPU-aa"]), ("", []), ("0,7,1", ["GPU-aa"])]
)
def test_cuda_visible_devices_is_obeyed(cards, monkeypatch, names, uuids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", names)
    assert [gpu.ask("UUID") for gpu in visible_gpus()] == uuids


def test_a_card_that_is_anothers_hides_no_others_and_takes_no_number(cards, monkeypatch):
    def handle(index):
        if index == 0:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return cards[index]

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [gpu.ask("UUID") for gpu in visible_gpus()] == ["GPU-bb"]


@pytest.mark.parametrize(("name", "uuids"), [("MIG-cc", ["MIG-cc"]), ("MIG-GPU-aa/1/0", ["GPU-aa", "GPU-bb"])])
def test_a_slice_is_read_by_its_own_handle_if_it_has_one(cards, monkeypatch, name, uuids):
    def handle(uuid):
        if uuid != "MIG-cc":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return SimpleNamespace(uuid=uuid)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", handle)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", name)
    assert [gpu.ask("UUID") for gpu in visible_gpus()] == uuids
