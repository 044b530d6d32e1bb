"""Which knobs a script's tune tries, and that the edit which it prints does what was timed."""

import re
import subprocess
from pathlib import Path

import pytest
from support import by_name, trials_of

import evenbench
from evenbench.analysis.tuning import Standing
from evenbench.attach.in_pytorch.call_sites import site_of_variable
from evenbench.engine.preparation import prepare_environment
from evenbench.records.plan import Contender
from evenbench.shapes.knobs.edits import edits_for
from evenbench.shapes.knobs.rounds import KnobRounds
from evenbench.shapes.knobs.script import Script
from evenbench.shapes.knobs.variants import name_of, next_knobs, variant_of
from evenbench.util.progress import Progress

BASELINE = Contender(name="baseline", command="python train.py")
MODEL = {"kind": "Net", "name": "net", "file": "train.py", "line": 5, "returns_tensor": True}
TRAIN = """\
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

def train(model, batches):
    for x, y in batches:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
    return loss.item()

torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.randn(96, 3, 8, 8), torch.randn(96, 2)), 8)
net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(288, 2))
optimizer = torch.optim.AdamW(net.parameters())
for epoch in range(3):
    loss = train(net, loader)
is_last = net[0].weight.is_contiguous(memory_format=torch.channels_last)
print("state", loss.hex(), is_last, optimizer.defaults["fused"], loader.num_workers, torch.get_num_threads())
"""


def script(**facts):
    return Script(**{"device": "cpu", "version": (2, 9), "models": [MODEL], "threads": 1} | facts)


def standing(knobs, seconds, obstacle=None):
    return Standing(variant_of(BASELINE, knobs), None, seconds, obstacle)


def offered(seen, *tried, steps=100, cores=1):
    return list(map(name_of, next_knobs(seen, 0.01, steps, cores, [standing({}, 1.0), *tried])))


@pytest.mark.parametrize(
    ("facts", "cores", "names"),
    [
        ({}, 1, []),
        ({"threads": 8}, 8, ["threads=4", "threads=1"]),
        ({"optimizers": [{"kind": "AdamW"}]}, 1, ["fused"]),
        ({"optimizers": [{"kind": "AdamW"}], "version": (2, 3)}, 1, []),
        ({"loaders": [{"workers": 0}], "models": [], "loading_s": 0.005}, 4, ["workers=2", "workers=4"]),
        ({"loaders": [{"workers": 0}], "models": [], "loading_s": 0.00001}, 4, []),
        ({"loaders": [{"workers": 2}]}, 1, ["workers=0"]),
        ({"has_bf16": True}, 1, ["bf16"]),
        ({"has_bf16": True, "is_fp32": False}, 1, []),
        ({"models": [MODEL | {"is_channels_first": True}]}, 1, ["channels-last"]),
        ({"device": "cuda", "lacks_tf32": True}, 8, ["tf32", "expandable-segments"]),
    ],
)
def test_only_knobs_that_can_matter_are_tried(facts, cores, names):
    assert offered(script(is_compiled=True, **facts), cores=cores) == names


def test_compiling_comes_first_in_a_long_job_and_its_modes_only_once_it_has_helped():
    seen = script(has_bf16=True)
    assert (offered(seen), offered(seen, steps=10_000)) == (["bf16", "compile"], ["compile", "bf16"])
    assert offered(script(), standing({"compile": "default"}, 1.5)) == []
    assert offered(script(), standing({"compile": "default"}, 0.5)) == ["compile=max-autotune"]


def test_only_knobs_that_helped_with_the_same_results_are_combined():
    tried = [standing({"fused": True}, 0.8), standing({"workers": 2}, 0.7), standing({"workers": 4}, 0.9)]
    tried += [standing({"autocast": "alone"}, 0.5, "gives other results"), standing({"channels_last": True}, 1.2)]
    assert offered(script(is_compiled=True), *tried) == ["fused+workers=2"]


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("net = Net()\nfor epoch in epochs:\n  for x in batches:\n    y = (\n      net(x))\n", 2),
        ("for fold in folds:\n  net = Net()\n  while True:\n    pass\n    net(x)\n", 3),
        ("for seed in seeds:\n  def main():\n    net = Net()\n    fit(\n      net)\n", 4),
    ],
)
def test_the_edit_goes_before_the_training_loop(source, line):
    Path("train.py").write_text(source)
    place, code = edits_for(variant_of(BASELINE, {"compile": "default"}), script(), Path())
    assert f"train.py: add this before line {line} " in place and code == "net.compile()"


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("DataLoader(data, batch_size=8)", "give DataLoader(...) this argument"),
        ("DataLoader(\n    data,\n    num_workers=args.workers,\n)", "replace num_workers with this"),
        ("DataLoader(data, **options)", "may already get num_workers. Change it where it is set, or else add it"),
    ],
)
def test_the_edit_never_gives_an_argument_twice(call, advice):
    Path("train.py").write_text(f"loader = {call}\n")
    surveyed = script(loaders=[{"file": "train.py", "line": 1, "workers": 4}])
    place, code = edits_for(variant_of(BASELINE, {"workers": 0}), surveyed, Path())
    assert place.endswith(advice) and code == "num_workers=0"


def test_a_model_is_named_as_the_script_knows_it():
    class Trainer:
        def __init__(self):
            self.model = object()

    def train(model):
        return site_of_variable(model)["name"]

    trainer, net = Trainer(), object()
    names = train(net), site_of_variable(trainer.model)["name"]
    assert names == ("net", "trainer.model")


def edited(source, lines):
    """Follow the printed edit as a user would."""
    text = source.splitlines()
    for block in reversed("\n".join(lines).split("\n\n")):
        place, *code = block.splitlines()
        number = int(re.search(r"line (\d+)", place)[1]) - 1
        if "argument" in place:
            text[number] = f"{text[number][:-1]}, {code[0]})"
        else:
            text[number:number] = code
    return "\n".join(text)


def tune_with(monkeypatch, source, *variants):
    Path("train.py").write_text(source)
    offer = lambda _, standings: [variant_of(standings[0].contender, knobs) for knobs in variants]  # noqa: E731
    monkeypatch.setattr(KnobRounds, "next_variants", offer)
    monkeypatch.setattr("evenbench.analysis.tuning.Standings.racers", lambda _: [])
    return evenbench.tune(command="python train.py", use="torch", budget="20m")


def state_in(text):
    return re.search("state .*", text)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "knobs",
    [
        {"fused": True, "channels_last": True, "workers": 1, "threads": 1, "autocast": "with-float-output"},
        {"compile": "default"},
    ],
    ids=name_of,
)
def test_the_printed_edit_does_what_was_tried(monkeypatch, knobs):
    monkeypatch.setattr("evenbench.analysis.tuning.Standings.leader", lambda _: None)
    run = tune_with(monkeypatch, TRAIN, knobs)
    baseline, variant = run.results
    assert (variant["check"]["status"], variant["facts"]["knobs"]) == ("same", sorted(knobs))
    assert Path("train.py").read_text() == TRAIN

    lines = edits_for(variant_of(BASELINE, knobs), Script(**baseline["facts"]["script"]), Path())
    Path("edited.py").write_text(edited(TRAIN, lines))
    python = prepare_environment(Contender(name="torch", use="torch"), None, Progress()).python
    by_hand = subprocess.check_output([python, "edited.py"], text=True)
    full = next(each for each in trials_of(run.path) if (each["contender"], each["kind"]) == (name_of(knobs), "full"))
    assert state_in(by_hand) == state_in((run.path / full["log"]).read_text())


@pytest.mark.slow
def test_a_knob_that_is_undone_or_breaks_the_script_is_not_recommended(monkeypatch):
    source = TRAIN.replace("        loss.backward()\n", "        loss.backward()\n        torch.set_num_threads(2)\n")
    source = source.replace("    return loss.item()", "    model[0].weight.view(-1)\n    return loss.item()")
    run = tune_with(monkeypatch, source, {"threads": 1}, {"channels_last": True})
    assert (run.recommended, run.exit_status) == ("baseline", 0)
    assert run.tuning.tried[1].obstacle == "had no effect on this script"
    assert "view size is not compatible" in by_name(run.results)["channels-last"]["reason"]


@pytest.mark.slow
def test_the_leader_is_confirmed_in_whole_runs_of_fresh_processes(monkeypatch):
    monkeypatch.setattr("evenbench.analysis.tuning.Standings.leader", lambda standings: standings.all[-1])
    monkeypatch.setattr("evenbench.pipeline.search.Search._fresh_rounds", lambda *_: 3)
    run = tune_with(monkeypatch, TRAIN, {"fused": True})
    fresh = [trial for trial in trials_of(run.path) if trial["kind"] == "timing"]
    assert len(fresh) == 6 and all(trial["wall_s"] and not trial["parent"] for trial in fresh)
    assert (run.tuning.confirmed, run.tuning.rounds) == ("fused", 3)
    assert [row["metrics"]["wall_s"]["source"] for row in run.results] == ["measured"] * 2
