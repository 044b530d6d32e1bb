"""The tests of a machine: what is planned, NVIDIA's tools as their sources print, health, and the burn-in."""

import ctypes
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import stand_in_gpus
from support import everything_in, values_of

import evenbench
from evenbench.records.plan import Contender
from evenbench.store.public_copy import pack
from evenbench.store.run_folder import RunFolder
from evenbench.system import health, infiniband
from evenbench.workloads import GradingError, workloads
from evenbench.workloads.hardware.dcgm import read_dcgm
from evenbench.workloads.hardware.nccl_tests import read_nccl_tests

NCCL_TESTS = """\
# nccl-tests version 2.17.6 nccl-headers=22807 nccl-library=22807
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)
     1048576        262144     float     sum      -1    40.00   26.21   45.87       0    41.00   25.58   44.76       0
box:71:71 [0] NCCL INFO comm 0x1 rank 0 nranks 8 cudaDev 0 busId 18000 - Init COMPLETE
  1073741824     268435456     float     sum      -1  4000.00  268.44  469.76       0  4100.00  261.89  458.30       0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 254.67
"""
OLD_NCCL_TESTS = """\
0: #       size         count    type     time   algbw   busbw  error     time   algbw   busbw  error
0:    134217728       4194304   float   1000.0  134.22  117.44  0e+00   1010.0  132.89  116.28  0e+00
0: # Out of bounds values : 2 FAILED
"""


def dcgm_4(status="Pass", category=10):
    warnings = [{"warning": "A double bit error was seen.", "error_id": 4, "error_category": category}]
    results = [
        {"entity_group": "GPU", "entity_group_id": 1, "entity_id": number, "status": "Pass"} for number in (0, 1)
    ]
    if status != "Pass":
        results[1] |= {"status": status, "warnings": warnings}
    tests = [{"name": "memory", "results": results, "test_summary": {"status": status}}]
    entities = [{"entity_id": 0, "serial_num": "1320000000042", "device_id": "2330"}]
    document = {
        "DCGM Diagnostic": {"test_categories": [{"category": "Hardware", "tests": tests}]},
        "entity_groups": [{"entity_group": "GPU", "entity_group_id": 1, "entities": entities}],
        "metadata": {"version": "4.2.3", "Driver Version Detected": "580.54.03"},
    }
    return json.dumps(document, indent=3)


def dcgm_3(warnings):
    results = [None, {"gpu_id": "1", "status": "Fail", "warnings": warnings}]
    categories = [{"category": "Integration", "tests": [{"name": "PCIe", "results": results}]}]
    return json.dumps({"DCGM GPU Diagnostic": {"test_categories": categories}, "version": "3.3.9"}, indent=3)


def test_nccl_tests_gives_its_largest_messages_bandwidth_and_its_own_check():
    new, old = read_nccl_tests(NCCL_TESTS), read_nccl_tests(OLD_NCCL_TESTS)
    assert new.figures == pytest.approx({"algorithm_bytes_per_s": 268.44e9, "bus_bytes_per_s": 469.76e9})
    assert (new.tool, new.findings[0].outcome) == ("nccl-tests 2.17.6", "pass")
    assert (old.figures["bus_bytes_per_s"], old.findings[0].outcome) == (pytest.approx(117.44e9), "fail")


@pytest.mark.parametrize(
    ("log", "test", "outcome", "words"),
    [
        (dcgm_4(), "memory", "pass", ""),
        ("A warning.\n" + dcgm_4("Fail"), "memory on GPU 1", "fail", "double bit"),
        (dcgm_4("Fail", category=3), "memory on GPU 1", "unknown", "double bit"),
        (dcgm_3([{"warning": "Too few lanes.", "error_category": 13}]), "PCIe on GPU 1", "fail", "lanes"),
        (dcgm_3("Too few lanes."), "PCIe on GPU 1", "fail", "lanes"),
        ('{"DCGM Diagnostic": {"runtime_error": "Error: it is\\npaused."}}', "diagnostic", "unknown", "is paused"),
    ],
)
def test_dcgm_fails_a_gpu_only_for_a_fault_that_is_not_of_its_set_up(log, test, outcome, words):
    (finding,) = read_dcgm(log).findings
    assert (finding.test, finding.outcome) == (test, outcome) and words in finding.words


@pytest.mark.parametrize(
    ("read", "log", "words"),
    [
        (read_nccl_tests, NCCL_TESTS.partition("# Out")[0], "no whole table"),
        (read_nccl_tests, "box: Test NCCL failure common.cu:1 'unhandled system error'", "unhandled system error"),
        (read_dcgm, "Error: Unable to connect to host engine.", "Unable to connect"),
        (read_dcgm, '{"DCGM Diagnostic": {"test_categories": [{"tests": [7]}]}}', "not laid out"),
    ],
)
def test_output_that_is_cut_short_or_strange_is_no_pass(read, log, words):
    with pytest.raises(GradingError, match=words):
        read(log)


@pytest.mark.parametrize(
    ("workload", "device", "gpus", "nodes", "words"),
    [
        ("all-reduce", "cuda", 1, 1, "needs two devices"),
        ("all-reduce", "cuda", 1, 2, None),
        ("all-reduce", "cuda", None, 1, None),
        ("all-to-all", "mps", None, 1, "device: cpu"),
        ("links", "cuda", 8, 1, "several nodes"),
        ("burn-in", "cuda", 8, 2, "each_node"),
        ("dcgm-diag", "cpu", None, 1, "NVIDIA's GPUs"),
    ],
)
def test_what_cannot_run_is_skipped_in_the_plan_with_the_cause(workload, device, gpus, nodes, words):
    contender = Contender(name="torch", use="torch", device=device, nodes=nodes, params={"devices_per_node": None})
    reason = workloads()[workload].reason_to_skip(contender, gpus)
    assert words in reason if words else reason is None


def test_all_reduce_on_one_gpu_installs_nothing_and_says_why(monkeypatch):
    stand_in_gpus.install(monkeypatch, "H100")
    run = evenbench.run({"workloads": [{"name": "all-reduce", "message_bytes": "1MiB"}], "contenders": ["torch"]})
    assert "needs two devices" in run.results[0]["reason"] and not (run.path / "environments").exists()


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Two H100s with all that NVML tells of their health, and a folder of programs on the PATH."""
    cards = stand_in_gpus.install(monkeypatch, "H100", "H100")
    machine = SimpleNamespace(cards=cards, xids=[], reasons=0x4, lost=[])

    def pci(card):
        if card in machine.lost:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return SimpleNamespace(busId=f"00000000:{cards.index(card)}8:00.0".encode())

    def nvlink(card, link):
        if link >= 18:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
        return int(link != 3)

    def next_event(events, timeout_ms):
        if not machine.xids:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)
        return SimpleNamespace(device=cards[1], eventData=machine.xids.pop())

    answers = {
        "DeviceGetPciInfo": pci,
        "DeviceGetSerial": lambda card: f"165000000000{cards.index(card)}",
        "DeviceGetTotalEccErrors": lambda card, kind, counter: 0 if kind else 7,
        "DeviceGetRemappedRows": lambda card: (2, 1, 0, 0),
        "DeviceGetNvLinkState": nvlink,
        "DeviceGetTemperature": lambda card, sensor: 71,
        "DeviceGetCurrentClocksEventReasons": lambda card: machine.reasons,
        "DeviceGetCurrPcieLinkWidth": lambda card: 16,
        "DeviceRegisterEvents": lambda card, kinds, events: None,
        "EventSetCreate": object,
        "EventSetWait": next_event,
        "EventSetFree": lambda events: None,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    monkeypatch.setattr(stand_in_gpus.Card, "__bytes__", lambda card: card.uuid.encode(), raising=False)
    monkeypatch.setattr(infiniband, "DEVICES", tmp_path / "infiniband")
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/bin:/usr/bin")
    return machine


def install_program(name, script):
    path = Path(os.environ["PATH"].partition(":")[0], name)
    path.write_text(f"#!/bin/sh\n{script}")
    path.chmod(0o755)


def run_tool(workload, **keys):
    contender = {"name": "torch", "python": sys.executable}  # Its runner imports no framework for a tool.
    return evenbench.run({"workloads": [workload], "contenders": [contender], **keys})


def test_health_is_read_before_during_and_after(machine, monkeypatch):
    port = infiniband.DEVICES / "mlx5_0/ports/1"
    (port / "counters").mkdir(parents=True)
    for name, text in {"state": "4: ACTIVE", "rate": "2.5 Gb/sec (1X SDR)", "counters/link_downed": "1"}.items():
        (port / name).write_text(f"{text}\n")
    monkeypatch.setattr(health, "SAMPLE_S", 0.01)
    machine.cards[0].busy, machine.reasons = 100, 0x44
    watch = health.HealthWatch()
    machine.xids.append(79)
    while machine.xids:
        time.sleep(0.01)
    machine.lost.append(machine.cards[1])
    (port / "state").write_text("1: DOWN\n")
    found = watch.stop()

    first = found.before.gpus[0]
    assert (first.serial, first.corrected_errors, first.remapped_rows, first.nvlinks) == ("1650000000000", 7, 3, 17)
    assert first.pcie_replays is None and found.after.gpus == [first]
    assert [(load.xids, load.pcie_lanes, load.hottest_c) for load in found.during] == [([], 16, 71), ([79], None, 71)]
    assert set(found.during[0].throttled_s) == {"power cap", "heat"}
    ports = found.before.ports + found.after.ports
    assert [(port.is_active, port.gbit_per_s, port.drops) for port in ports] == [(True, 2.5, 1), (False, 2.5, 1)]


def test_nvmls_handles_are_told_apart_by_where_they_point():
    first, again, other = (ctypes.cast(address, pynvml.c_nvmlDevice_t) for address in (64, 64, 128))
    assert health._is_same_device(first, again) and not health._is_same_device(first, other)


def test_nccl_tests_runs_on_all_gpus_and_meets_an_expectation(machine):
    install_program("all_reduce_perf", f'test "$*" = "-b 1073741824 -e 1073741824 -g 2 -c 1" && echo "{NCCL_TESTS}"')
    run = run_tool("nccl-tests", rounds=2, expect="bus_bytes_per_s >= 400GB/s")
    assert run.ok and run.results[0]["metrics"]["bus_bytes_per_s"]["n"] == 2
    assert "nccl-tests 2.17.6" in (run.path / "acceptance.html").read_text()


def test_a_command_of_your_own_may_start_nccl_tests_and_wrong_values_fail():
    Path("printed").write_text(OLD_NCCL_TESTS)
    run = evenbench.run({"workloads": ["nccl-tests"], "contenders": [{"command": "cat printed; exit 1"}]}, rounds=1)
    assert [(each.outcome, each.reason) for each in run.analysis.acceptance.judgements] == [
        ("fail", "results: it got wrong values")
    ]


def test_dcgms_fault_and_an_xid_fail_the_machine_and_no_serial_is_published(machine):
    report = f"cat <<'END'\n{dcgm_4('Fail')}\nEND\nexit 226"
    install_program("dcgmi", f'if [ $1 = discovery ]; then echo "2 GPUs found (Active)."; exit; fi\n{report}')
    machine.xids.append(48)
    run = run_tool("dcgm-diag", rounds=3)
    page = (run.path / "acceptance.html").read_text()
    assert not run.ok and run.results[0]["rounds"] == 1
    assert "memory on GPU 1: A double bit" in page and "serial 1650000000001) reported Xid 48" in page

    pack(RunFolder(run.path), Path("public"), small=False)
    for serial in (b"1650000000001", b"1320000000042"):
        assert any(serial in content for _, content in everything_in(run.path))
        assert not any(serial in content for _, content in everything_in("public"))
    assert evenbench.open_run("public").analysis.acceptance.outcome == "fail"


@pytest.mark.parametrize(
    ("listing", "words"),
    [(None, "not on the PATH"), ("Error: Unable to connect", "host engine"), ("8 GPUs found.", "all 8 GPUs")],
)
def test_dcgm_is_skipped_where_it_is_absent_or_would_load_other_peoples_gpus(machine, listing, words):
    if listing:
        install_program("dcgmi", f'test $1 = discovery && echo "{listing}"')
    (row,) = run_tool("dcgm-diag").results
    assert row["status"] == "skipped" and words in row["reason"]


FLIPS_ONE_BIT = """
import os
if os.environ.get("RANK") == "1":
    import itertools, torch
    calls, matmul = itertools.count(), torch.matmul
    def faulty(left, right, out):
        matmul(left, right, out=out)
        if next(calls) == 5:
            out.view(torch.int32)[700, 3] ^= 1
    torch.matmul = faulty
"""


@pytest.mark.slow
def test_a_burn_in_finds_one_flipped_bit_and_names_its_device():
    Path("fault").mkdir()
    Path("fault/sitecustomize.py").write_text(FLIPS_ONE_BIT)
    contender = {"name": "torch", "device": "cpu", "env": {"PYTHONPATH": str(Path("fault").absolute())}}
    workload = {"name": "burn-in", "duration": "1s", "devices_per_node": 2, "size": "tiny"}
    run = evenbench.run({"workloads": [workload], "contenders": [contender]})
    sound, faulty = run.analysis.rows[0].findings
    assert (sound.outcome, faulty.outcome, faulty.test) == ("pass", "fail", "device 1") and faulty.words[:5] == "1 of "
    assert not run.ok


@pytest.mark.slow
def test_copies_and_collectives_give_their_rates():
    copies = [{"name": name, "buffer_bytes": "4MB"} for name in ("memory-bandwidth", "host-to-device")]
    collectives = [{"name": name, "message_bytes": "1MB"} for name in ("all-gather", "all-to-all")]
    study = {"workloads": copies + collectives, "contenders": [{"name": "torch", "device": "cpu"}]}
    rows = map(values_of, evenbench.run(study, rounds=0).results)
    moved = [row["step_s"] * row.get("copy_bytes_per_s", row.get("bus_bytes_per_s")) for row in rows]
    assert moved == pytest.approx([8e6, 4e6, 0.5e6, 0.5e6])
