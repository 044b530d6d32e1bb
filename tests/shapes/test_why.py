"""A decided difference comes with its cause, in real frameworks."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import SCRIPTS, by_name, run_study, trials_of

from evenbench.profiling.phases import Phases
from evenbench.profiling.stacks import Frame, Stack
from evenbench.records.causes import Extra, Why
from evenbench.report.why import sentence

PHASES = ["data", "forward", "backward", "optimizer", "evaluation", "other"]


def causes(framework, *planted):
    script = SCRIPTS / "unedited" / f"planted_{framework}.py"
    contenders = [
        {"name": name, "use": framework, "command": f"python {script} {name}"} for name in ("plain", *planted)
    ]
    run = run_study(*contenders, rounds=4, threads=1, why=True)
    return {name: row["why"] for name, row in by_name(run.results).items()}


@pytest.mark.slow
def test_each_phase_of_a_pytorch_step_is_told_apart():
    found = causes("torch", *PHASES)
    assert found.pop("plain") is None
    assert {name: why["phases"][0]["name"] for name, why in found.items()} == {name: name for name in PHASES}
    for why in found.values():
        assert sorted(phase["name"] for phase in why["phases"]) == sorted(PHASES)
        assert why["unexplained_s"] == pytest.approx(why["extra_s"] - sum(phase["extra_s"] for phase in why["phases"]))
    assert found["data"]["operators"][0]["name"] == "aten::copy_"
    assert found["data"]["events"][0]["name"] == "copies"
    assert found["data"]["lines"][0]["name"] == "planted_torch.py:20"


@pytest.mark.slow
def test_a_compiled_step_is_divided_by_its_operators_and_recompiles_are_named():
    found = causes("jax", "backward", "recompiles")
    assert found["backward"]["phases"][0]["name"] == "backward" and found["backward"]["operators"]
    assert found["recompiles"]["events"][0]["name"] == "recompiles"
    assert found["recompiles"]["events"][0]["line"] == "planted_jax.py:37"


SAMPLED = """\
import threading, time, types
from evenbench.profiling.stacks import StackSampler

def count():
    for _ in range(3000): pass

def train(until):
    while time.monotonic() < until:
        count()
        for _ in range(3000): pass

def let_the_trainer_run(*_):  # Before each of the sampler's lines, wherever the threads are scheduled.
    time.sleep(0.0001)
    return let_the_trainer_run

threading.settrace(let_the_trainer_run)
sampler = StackSampler(types.SimpleNamespace(resumed_at=time.perf_counter(), clock_started=0.0), whole_job=False)
train(time.monotonic() + 2)
stacks = [stack for stack in sampler.finish([0]) if stack.frames[-1].code is count.__code__]
print(*{stack.frames[-2].line for stack in stacks})
"""


def test_a_call_is_only_ever_seen_under_the_line_that_made_it():
    sampled = subprocess.run([sys.executable, "-c", SAMPLED], capture_output=True, text=True, check=True)
    assert sampled.stdout.split() == ["9"]


COLLECTED = """\
import gc, time, types
from evenbench.profiling.stacks import StackSampler

def descend(depth):
    return descend(depth - 1) if depth else sum(range(50))

gc.callbacks.append(lambda *_: time.sleep(0.0001))  # JAX has a callback too, during which the trainer can run on.
gc.set_threshold(5)
sampler = StackSampler(types.SimpleNamespace(resumed_at=time.perf_counter(), clock_started=0.0), whole_job=False)
until = time.monotonic() + 1
while time.monotonic() < until:
    descend(600)
print(*{stack.frames[0].code.co_name for stack in sampler.finish([0])})
"""


def test_a_garbage_collection_while_a_stack_is_read_crashes_nothing():
    sampled = subprocess.run([sys.executable, "-c", COLLECTED], capture_output=True, text=True, check=True)
    assert sampled.stdout.split() == ["<module>"]


QUICK_MODEL = """\
def train():
    inputs = prepare()
    outputs = model(inputs)
    loss = slow_loss(outputs)
    loss.backward()
    optimizer.step()
"""


def test_the_lines_after_a_models_call_are_forward_even_if_no_sample_met_it():
    Path("train.py").write_text(QUICK_MODEL)
    code = compile(QUICK_MODEL, str(Path("train.py").resolve()), "exec").co_consts[0]
    stacks = [Stack((Frame(code, line),), in_eval_mode=False, is_on_clock=True) for line in (2, 4)]
    assert list(map(Phases(stacks, is_compiled=False).of, stacks)) == ["data", "forward"]


def test_no_trial_looks_for_a_cause_if_the_study_says_so():
    loop = "from evenbench import trial; import time\nfor _ in trial.steps(range(40)): time.sleep({})"
    contenders = [
        {"name": str(seconds), "command": f"python3 -c '{loop.format(seconds)}'"} for seconds in (0.001, 0.005)
    ]
    run = run_study(*contenders, rounds=3, why=False)
    assert (run.results[1]["verdict"], run.results[1]["why"]) == ("slower", None)
    assert "why" not in {trial["kind"] for trial in trials_of(run.path)}


def test_the_sentence_says_how_much_is_unexplained():
    phases = [Extra(name="data", extra_s=0.0004), Extra(name="forward", extra_s=0.0)]
    assert sentence("head", Why(extra_s=0.001, unexplained_s=0.0006, phases=phases)) == (
        "Why: head takes 1.00 ms more a step, mostly in data (+400 µs). The profile leaves 600 µs unexplained."
    )
    overstated = Why(extra_s=0.0002, unexplained_s=-0.0002, phases=phases)
    assert sentence("head", overstated).endswith("The profile shows 200 µs more than was timed.")
    assert "all of it unexplained" in sentence("head", Why(extra_s=0.001, unexplained_s=0.001))
