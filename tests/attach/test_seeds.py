"""What an attached script draws where it sets no seed, and where it does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_study

DRAWS = """
import json, multiprocessing, random
import numpy as np

def draws():
    return [random.random(), np.random.rand(), np.random.default_rng().random(), np.random.RandomState().rand()]

def in_worker(queue):
    queue.put(draws())

def own_draws():
    random.seed(7)
    np.random.seed(7)
    generators = random, np.random, np.random.default_rng(7), np.random.RandomState(7), random.Random(7)
    return [generator.random() for generator in generators]

if __name__ == "__main__":
    found = {"first": draws(), "second": draws()}
    for method in METHODS:
        context = multiprocessing.get_context(method)
        queue = context.SimpleQueue()
        for number in range(2):
            worker = context.Process(target=in_worker, args=(queue,))
            worker.start()
            found[f"{method} {number}"] = queue.get()
            worker.join()
    found |= {"own": own_draws(), "own again": own_draws()}
    assert isinstance(np.random.mtrand._rand, np.random.RandomState)
    print(json.dumps(found))
"""
#: Reports one number from a framework before the script seeds it, and one after.
FRAMEWORK = """
from evenbench import trial
{}
list(trial.steps(range(5)))  # A command that does not train is left unattached.
trial.report(unseeded=unseeded, own=own, accuracy=0.9 - trial.params.get("drop", 0))
"""
FRAMEWORKS = {
    "torch": "import torch; unseeded = torch.rand(()); torch.manual_seed(7); own = torch.rand(())",
    "tensorflow": "from tensorflow import random as r; unseeded = r.uniform(()); r.set_seed(7); own = r.uniform(())",
    "jax": "import jax, random; unseeded = random.random(); own = jax.random.uniform(jax.random.key(7))",
}


def drawn(seed=1, other_seeds=0, methods=(), attached=True, **variables):
    Path("job.json").write_text(json.dumps({"v": 1, "seed": seed, "other_seeds": other_seeds}))
    start = "from evenbench.attach import seeds; seeds.install()\n" if attached else ""
    Path("draws.py").write_text(f"{start}METHODS = {methods}\n{DRAWS}")
    env = os.environ | {"EVENBENCH_JOB": "job.json"} | variables
    return json.loads(subprocess.run([sys.executable, "draws.py"], env=env, capture_output=True, check=True).stdout)


def all_differ(*lists):
    return all(len(set(column)) == len(lists) for column in zip(*lists, strict=True))


def test_unseeded_numbers_follow_the_trials_seed_and_own_seeds_are_left_alone():
    found = drawn()
    assert found == drawn()
    assert all_differ(found["first"], found["second"], drawn(seed=2)["first"])
    assert found["own"] == drawn(attached=False)["own"]


def test_each_rank_draws_its_own_numbers_and_rank_0_those_of_a_single_process():
    alone = drawn()["first"]
    assert drawn(RANK="0", LOCAL_RANK="0")["first"] == alone
    ranks = {"RANK": "1", "LOCAL_RANK": "2", "SLURM_PROCID": "3", "OMPI_COMM_WORLD_RANK": "4"}
    assert all_differ(alone, *(drawn(**{name: rank})["first"] for name, rank in ranks.items()))


def test_each_worker_draws_its_own_numbers_but_for_what_a_fork_inherits():
    found = drawn(methods=("fork", "spawn"))
    assert found == drawn(methods=("fork", "spawn"))
    assert all_differ(found["first"], found["fork 0"], found["spawn 0"], found["spawn 1"])
    is_equal = [ours == theirs for ours, theirs in zip(found["fork 0"], found["fork 1"], strict=True)]
    assert is_equal == [False, True, False, False]


def test_a_seed_trial_varies_the_scripts_own_seeds_and_keeps_equal_ones_equal():
    usual, first, second = (drawn(other_seeds=number) for number in range(3))
    assert all_differ(usual["own"], first["own"], second["own"])
    assert first["own"] == first["own again"]


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_frameworks_are_seeded_alike_for_all_and_otherwise_in_seed_trials(framework):
    Path("draw.py").write_text(FRAMEWORK.format(FRAMEWORKS[framework]))
    contender = {"use": framework, "command": "python draw.py", "check": "quality"}
    worse = contender | {"name": "worse", "params": {"drop": 0.5}}
    base, other = run_study(contender, worse, rounds=0, threads=1).analysis.rows
    assert [base.value(name) for name in ("unseeded", "own")] == [other.value(name) for name in ("unseeded", "own")]
    trials = base.full + [trial for trial in base.trials if trial.kind == "seed"]
    assert len(trials) == 3
    assert all_differ(*([trial.reported["unseeded"], trial.reported["own"]] for trial in trials))
