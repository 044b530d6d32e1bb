"""The built-in runners on the device, against an oracle in float64 and against each other."""

from pathlib import Path

from support import save_bars, script

LAYERS = [{"conv": 16, "kernel": 3}, "tanh", {"maxpool": 2}, {"dense": 64}, "tanh", {"dense": 3}]
MODEL = """
import torch
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.GELU(), nn.Flatten(), nn.Linear(576, 8)), (torch.randn(4, 3, 8, 8),)
"""


def net(layers):
    return [{"name": "bars", "layers": layers, "data": save_bars("bars.npz", 14), "batch_size": 64, "steps": 40}]


def runner(use, python, **keys):
    return {"name": use, "use": use, "python": python, **keys}


def assert_same_updates(row, agreement):
    check = row["check"]
    assert (check["status"], check["by"], check["agreement"]) == ("same", "updates", agreement), check["hint"]


def test_pytorch_eager_and_compiled_matches_the_oracle_in_float32(compare, python_with):
    contenders = [runner(use, python_with("torch")) for use in ("torch", "torch-compile")]
    rows = compare(script("oracle", "oracle.py") | {"device": "cpu"}, *contenders, workloads=net(LAYERS))
    assert_same_updates(rows["torch"], "rounding")
    assert_same_updates(rows["torch-compile"], "rounding")


def test_jax_matches_the_oracle_in_float32_and_in_the_devices_lower_precision(compare, python_with, device):
    python = python_with("jax", "optax")
    lower = runner("jax", python, name="lower", precision="tf32" if device == "cuda" else "bf16")
    rows = compare(
        script("oracle", "oracle.py") | {"device": "cpu"}, runner("jax", python), lower, workloads=net(LAYERS)
    )
    assert_same_updates(rows["jax"], "rounding")
    assert_same_updates(rows["lower"], "precision")


def test_an_lstm_in_bfloat16_matches_one_in_float32(compare, python_with):
    python = python_with("torch")
    lower = runner("torch", python, name="lower", precision="bf16")
    rows = compare(runner("torch", python), lower, workloads=net([{"lstm": 32}, {"dense": 3}]))
    assert_same_updates(rows["lower"], "precision")


def test_inference_gives_the_models_own_answers(compare, python_with):
    Path("model.py").write_text(MODEL)
    python = python_with("torch", "cloudpickle")
    lower = runner("torch", python, name="lower", precision="bf16")
    rows = compare(runner("torch", python), lower, workloads=[{"name": "infer", "model": "model.py:build"}])
    assert (rows["lower"]["check"]["status"], rows["lower"]["check"]["by"]) == ("same", "outputs")
