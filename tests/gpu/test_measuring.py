"""Turns, the clock, the meters and a tune, on work of a known size."""

import shlex
import shutil
from pathlib import Path

import pytest
from support import values_of

import evenbench
from evenbench.system.nvml import preferred_gpus

SCRIPT = Path(__file__).with_name("train.py")
#: What the hungry script holds beyond the other, and how far a meter may be off by caches.
HELD_BYTES = 2**30
SLACK_BYTES = 2**28


def test_turns_and_meters_see_work_of_a_known_size(compare, python_with, device):
    def changed(*changes):
        command = f"python {shlex.quote(str(SCRIPT))} {device} {shlex.join(changes)}"
        return {"name": changes[0], "python": python_with("torch"), "command": command}

    rows = compare(changed("light"), changed("heavy", "hungry"), rounds=2, turns="all")
    light, heavy = values_of(rows["light"]), values_of(rows["heavy"])
    gpu = next(iter(preferred_gpus()), None) if device == "cuda" else None
    assert rows["heavy"]["check"]["status"] == "same"
    assert (rows["heavy"]["mode"] == "turns") != bool(gpu and gpu.is_exclusive())
    assert heavy["step_s"] > 1.25 * light["step_s"], "the clock missed a product that is eight times as large"

    if device == "cuda" and not gpu:
        pytest.skip("the turns passed, but only NVML meters a GPU")
    memory = "peak_gpu_memory_bytes" if gpu else "peak_memory_bytes"
    assert heavy[memory] - light[memory] == pytest.approx(HELD_BYTES, abs=SLACK_BYTES)
    if gpu and gpu.utilization() is not None:
        assert 0 < heavy.get("gpu_utilization", 0) <= 1, "does another program use the GPU?"
    if gpu and gpu.energy_j() is not None and (limit_mw := gpu.ask("EnforcedPowerLimit")):
        assert 0 < heavy.get("energy_j", 0) / heavy["wall_s"] < 1.2 * limit_mw / 1000
    if not gpu:
        assert not heavy.keys() & {"peak_gpu_memory_bytes", "gpu_utilization", "energy_j"}


def test_a_tune_turns_knobs_and_recommends_the_same_work(reported, python_with, device, request):
    shutil.copy(SCRIPT, "train.py")
    budget_s = 6 * request.config.option.minutes
    run = evenbench.tune(command=f"python train.py {device}", python=python_with("torch"), budget=budget_s, out="run")
    rows = reported(run)
    assert rows["baseline"]["facts"]["script"]["device"] == device
    assert (rows["fused"]["facts"]["knobs"], rows["fused"]["check"]["status"]) == (["fused"], "same")
    assert rows[run.recommended]["check"]["status"] == "same"
    assert [name for name, row in rows.items() if row["check"]["status"] == "different"] == []
