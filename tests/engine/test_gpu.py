"""Which GPUs a trial gets, and their readings, against a stand-in for NVML."""

import time
from types import SimpleNamespace

import psutil
import pynvml
import pytest
import stand_in_gpus
from stand_in_gpus import GB
from support import run_study

from evenbench.engine.conditions import conditions_for
from evenbench.engine.gpus import gpus_of
from evenbench.engine.meters.gpu import GpuMeter
from evenbench.engine.multinode.usage import joint_usage
from evenbench.engine.nccl import debug_variables, record_transport
from evenbench.records.plan import Contender
from evenbench.records.trials import Usage
from evenbench.shapes.sharing import crowded_out, why_unstoppable
from evenbench.system import machine
from evenbench.system.nvml import visible_gpus

MIB = 2**20
OURS = 10


@pytest.fixture
def cards(monkeypatch):
    return stand_in_gpus.install(monkeypatch, "H100", "H100")


def trial(age_s=10):
    return SimpleNamespace(current=[SimpleNamespace(pid=OURS)], tree=SimpleNamespace(started=time.monotonic() - age_s))


def readings(meter, **of_trial):
    found = meter.readings(trial(**of_trial))
    return found["peak_gpu_memory_bytes"], found["gpu_utilization"], found["energy_j"]


def test_only_the_trees_own_memory_and_devices_count(cards):
    cards[0].pids, cards[1].pids = {98: 5 * GB}, {99: 7 * GB}
    meter = GpuMeter(visible_gpus(), 100 * GB)
    for size, busy in ((2 * GB, 40), (3 * GB, 80), (GB, 60)):
        cards[0].pids[OURS], cards[0].busy, cards[1].busy = size, busy, 100
        meter.sample(trial())
    cards[0].millijoules += 300_000
    cards[1].millijoules += 900_000
    assert readings(meter) == (3 * GB, pytest.approx(0.6), 300)
    assert readings(meter, age_s=0.5)[2] is None


def idle_contexts(cards):
    for card in cards[1:]:
        card.pids[OURS] = 416 * MIB


def growth(cards):
    for card in cards[1:]:
        card.used = 3 * MIB


def stranger(cards):
    cards[5].pids[99], cards[5].used, cards[5].busy = 60 * GB, 60 * GB, 100


def stranger_whose_kernels_show(cards):
    stranger(cards)
    cards[5].working = {99}


@pytest.mark.parametrize("work_mib", [1000, 500])
@pytest.mark.parametrize(
    "around",
    [
        [],
        [idle_contexts],
        [growth],
        [stranger],
        [idle_contexts, stranger],
        [idle_contexts, stranger_whose_kernels_show],
    ],
)
def test_a_script_that_sees_eight_gpus_is_metered_on_the_one_that_it_works_on(monkeypatch, around, work_mib):
    cards = stand_in_gpus.install(monkeypatch, *["H100"] * 8)
    meter = GpuMeter(visible_gpus(), 100 * GB)
    cards[0].pids, cards[0].used, cards[0].busy = {OURS: work_mib * MIB}, work_mib * MIB, 90
    for change in around:
        change(cards)
    for _ in range(10):
        for card in cards:
            card.millijoules += 300_000 if card.busy else 70_000
        meter.sample(trial())
    assert readings(meter) == (work_mib * MIB, pytest.approx(0.9), 3000)


def test_every_gpu_that_works_or_holds_a_model_counts(monkeypatch):
    cards = stand_in_gpus.install(monkeypatch, *["H100"] * 4)
    meter = GpuMeter(visible_gpus(), 100 * GB)
    for card, size, busy in zip(cards, (2 * GB, 500 * MIB, 9 * GB, 416 * MIB), (90, 30, 0, 0), strict=True):
        card.pids, card.busy = {OURS: size}, busy
        card.millijoules += 100_000
    meter.sample(trial())
    assert readings(meter) == (11 * GB + 500 * MIB, pytest.approx(0.4), 300)


@pytest.mark.parametrize("when", ["before", "meanwhile", "woken"])
def test_a_gpu_on_which_another_works_gives_only_our_memory(cards, when):
    if when != "meanwhile":
        cards[0].pids, cards[0].busy = {99: GB}, 70 if when == "before" else 0
    meter = GpuMeter(visible_gpus(), 100 * GB)
    cards[0].pids, cards[0].busy = {99: GB, OURS: 2 * GB}, 100
    cards[0].working = {99, OURS} if when == "woken" else None
    cards[0].millijoules += 300_000
    meter.sample(trial())
    assert readings(meter) == (2 * GB, None, None) and meter.readings(trial())["shared_gpus"] == 1


def test_a_gpu_whose_utilisation_lags_behind_the_last_trial_is_not_busy(cards):
    cards[0].busy = 100
    assert not visible_gpus()[0].is_busy()


def test_a_shared_gpu_on_any_node_is_kept():
    assert joint_usage([Usage(), Usage(shared_gpus=1)], was_graded=False).reading("shared_gpus") == 1


def test_a_run_on_a_busy_gpu_says_so(monkeypatch):
    (card,) = stand_in_gpus.install(monkeypatch, "H100")
    card.used, card.busy = 5 * GB, 80
    sample = GpuMeter.sample

    def growing(meter, processes):
        card.used += MIB
        sample(meter, processes)

    monkeypatch.setattr(GpuMeter, "sample", growing)
    run = run_study({"name": "a", "command": "sleep 0.1"}, rounds=1)
    assert "Another program worked on the GPU" in (run.path / "report.html").read_text()
    assert run.results[0]["facts"]["gpus"] == [card.name]


@pytest.mark.parametrize("pids", [{}, {123_456: 4 * GB}], ids=["no ids", "the host's ids"])
def test_in_a_container_the_devices_growth_stands_in(cards, pids):
    cards[0].used = GB
    meter = GpuMeter(visible_gpus(), 100 * GB)
    cards[0].used, cards[0].pids, cards[1].used = 5 * GB, pids, 416 * MIB
    meter.sample(trial())
    assert readings(meter)[0] == 4 * GB


def test_what_was_not_measured_is_absent_and_not_zero(cards):
    cards[0].millijoules = None
    meter = GpuMeter(visible_gpus(), 100 * GB)
    meter.sample(trial())
    assert readings(meter) == (None, None, None)
    cards[0].pids = {OURS: GB}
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


@pytest.mark.parametrize(
    ("name", "uuid"), [(None, "MIG-0aa"), ("0", "MIG-0aa"), ("MIG-2aa", "MIG-2aa"), ("MIG-GPU-aa/8/0", "MIG-1aa")]
)
def test_a_slice_stands_for_itself_and_never_for_its_card(monkeypatch, name, uuid):
    stand_in_gpus.install(monkeypatch, "A100")[0].divide(3)
    (gpu,) = visible_gpus({"CUDA_VISIBLE_DEVICES": name} if name else {})
    assert (gpu.cuda_name, gpu.total_bytes(), gpu.capability(), gpu.energy_j()) == (uuid, 5 * GB, 8.0, None)


def test_a_gpu_without_memory_of_its_own_has_the_machines(monkeypatch):
    stand_in_gpus.install(monkeypatch, "GB10")
    assert machine.describe()["gpus"][0]["memory_bytes"] == psutil.virtual_memory().total
    assert crowded_out([alone("a", MIB), alone("b", MIB)]) == {}


def given(family="nets", **keys):
    return [gpu.cuda_name for gpu in gpus_of(Contender(**{"name": "a", "device": "cuda"} | keys), family)]


def test_a_runner_gets_only_as_many_gpus_as_it_uses_and_a_script_all(monkeypatch):
    stand_in_gpus.install(monkeypatch, *["H100"] * 4)
    everything = ["0", "1", "2", "3"]
    assert given(use="jax") == given("pretrain", use="torch", params={"devices": 4}) == ["0"]
    assert given(use="jax", params={"devices": 2}) == given("serving", use="vllm", options={"gpus": 2}) == ["0", "1"]
    assert given("pretrain", use="torch-ddp", params={"devices": 6}, nodes=2) == ["0", "1", "2"]
    assert given("hardware", use="torch", params={"devices_per_node": None}) == everything
    assert given(command="python a.py") == given("serving", use="vllm", options={"args": ["-pp", 2]}) == everything
    assert given(use="jax", env={"CUDA_VISIBLE_DEVICES": "3,2"}) == ["3"] and given(use="jax", device="cpu") == []


def test_the_largest_kind_of_gpu_is_chosen_and_of_it_a_free_one_for_the_whole_run(monkeypatch, tmp_path):
    cards = stand_in_gpus.install(monkeypatch, "T4", "H100", "H100")
    cards[1].pids = {99: GB}
    assert given(use="jax") == ["2"]
    cards[1].pids, cards[2].pids = {}, {OURS: GB}
    environment = SimpleNamespace(python=tmp_path, conda=None, java_home=None, jars=None, classes=None)
    for keys, name in (({}, "2"), ({"image": "mine"}, "GPU-cc")):
        contender = Contender(name="a", use="jax", device="cuda", **keys)
        env = conditions_for(contender, "nets", environment, tmp_path, tmp_path).env
        assert env["CUDA_VISIBLE_DEVICES"] == name and not env["CUDA_CACHE_PATH"].startswith(str(tmp_path / "cuda_"))


def alone(name, gpu_bytes):
    return SimpleNamespace(contender=name, loop=None, facts={}, usage=Usage(peak_gpu_memory_bytes=gpu_bytes))


def test_turns_need_room_only_on_their_own_gpu_and_one_that_takes_several_processes(cards):
    cards[1].used = 80 * GB
    assert crowded_out([alone("a", 30 * GB), alone("b", 30 * GB)]) == {}
    assert list(crowded_out([alone("a", 30 * GB), alone("b", 40 * GB)])) == ["b"]
    contender = Contender(name="a", use="jax")
    assert why_unstoppable(contender, alone("a", GB)) is None
    cards[0].mode = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    assert "exclusive mode" in why_unstoppable(contender, alone("a", GB))
    assert why_unstoppable(contender, alone("a", None)) is None


@pytest.mark.parametrize(
    ("networks", "transport"),
    [(["IB", "IB"], "IB"), (["IB", "Socket"], "Socket"), (["AWS Libfabric"], "AWS Libfabric")],
)
def test_nccls_network_is_recorded_and_its_warnings_are_kept(tmp_path, networks, transport):
    pattern = debug_variables({"NCCL_DEBUG": "WARN"}, tmp_path)["NCCL_DEBUG_FILE"]
    for pid, network in enumerate(networks):
        with open(pattern.replace("%p", str(pid)), "w") as file:
            file.write(
                f"a:{pid}:1 [0] NCCL INFO Using network {network}\na:1:1 [0] net.cc:9 NCCL WARN a port is down\n"
            )
    (tmp_path / "log").write_text("started\n")
    found = SimpleNamespace(facts={}, notes=[])
    record_transport(found, tmp_path)
    assert found.facts == {"nccl_transport": transport} and bool(found.notes) == (transport == "Socket")
    assert (tmp_path / "log").read_text().count("NCCL") == len(networks)
    assert debug_variables({"NCCL_DEBUG": "info"}, tmp_path) == {}
