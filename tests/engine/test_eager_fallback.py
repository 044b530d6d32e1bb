"""The row says so when `torch.compile` gives up."""

from pathlib import Path

import pytest
from support import by_name, run_study, save_bars

LOOP = """\
import logging, sys, torch
from evenbench import trial

def broken(graph, inputs):
    raise RuntimeError("no compiler")

case = sys.argv[1]
if "silent" in sys.argv:
    logging.disable()
torch._dynamo.config.suppress_errors = case == "error"
torch._dynamo.config.disable = case == "off"
torch._dynamo.config.recompile_limit = 2
step = torch.compile(lambda x: x.relu().sum(), dynamic=False, backend=broken if case == "error" else "eager")
batches = [torch.ones(1 + n % 4 if case == "limit" else 1) for n in range(40)]
for x in trial.steps(batches):
    step(x)
"""


def said(row):
    return " ".join(warning for warning in row["warnings"] if "torch.compile" in warning)


def test_its_signs_in_a_commands_output_and_variables_reach_the_row():
    Path("limit.txt").write_text("W1 [0/8] torch._dynamo hit config.cache_size_limit (8)\nW1 [0/8]  function: 'step' (")
    Path("error.txt").write_text("W1 convert_frame.py:1125] WON'T CONVERT forward net.py line 4")
    Path("job.sh").write_text("echo --torch_compile\n")
    off = {"env": {"TORCH_COMPILE_DISABLE": "1"}}
    contenders = {
        "limit": {"command": "cat limit.txt"},
        "error": {"command": "cat error.txt"},
        "off": {"command": "sh job.sh"} | off,
        "inline": {"command": "TORCHDYNAMO_DISABLE=1 sh job.sh"},
        "unrelated": {"command": "true"} | off,
    }
    rows = by_name(run_study(*({"name": name} | keys for name, keys in contenders.items())).results)
    assert "gave up on step after compiling it for 8 shapes" in said(rows["limit"])
    assert "gave up on forward after an error" in said(rows["error"])
    assert "switched off by TORCH_COMPILE_DISABLE" in said(rows["off"])
    assert "switched off by TORCHDYNAMO_DISABLE" in said(rows["inline"])
    assert not said(rows["unrelated"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("limit", "after compiling it for 2 shapes"),
        ("limit silent", "recompile_limit"),
        ("error", "gave up on <lambda> after an error"),
        ("error silent", "gave up"),
        ("off", "was switched off"),
        ("sound", ""),
    ],
)
def test_real_pytorch_giving_up_is_said(arguments, words):
    Path("loop.py").write_text(LOOP)
    row = run_study({"use": "torch", "command": f"python loop.py {arguments}"}, rounds=0).results[0]
    assert row["status"] == "ok" and words in said(row) and bool(words) == bool(said(row))


@pytest.mark.slow
def test_the_built_in_runner_compiles_or_fails(monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    workload = {"layers": [{"dense": 3}], "data": save_bars("bars.npz")}
    off = {"name": "off", "use": "torch-compile", "env": {"TORCH_COMPILE_DISABLE": "1"}}
    rows = by_name(run_study("torch-compile", off, workloads=[workload], rounds=0).results)
    assert (rows["torch-compile"]["status"], said(rows["torch-compile"])) == ("ok", "")
    assert "switches torch.compile off" in rows["off"]["reason"]
