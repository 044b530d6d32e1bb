"""How much of a step's time is its process's luck: among fresh processes, among a parent's children, and by parent.

Four parents have a child each at a time, which take turns with four fresh processes of the same runner.
"""

import math
import random
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from common import options
from runners import make_context

from evenbench.engine.parents import Parent

COUNT, STEPS = 4, 20


def log_step_times(context, runner, parents, turns):
    """Return one row for each turn, with the children first, as differences from the turn's mean."""
    with ExitStack() as stack:
        trials = [context.new_trial(runner, "timing", 0, 0) for _ in range(2 * COUNT)]
        parents += [Parent(context, runner, trial, is_fresh=False) for trial in trials[len(parents) : COUNT]]
        running = [stack.enter_context(parent.child(trial)) for parent, trial in zip(parents, trials, strict=False)]
        running += [stack.enter_context(context.launch(runner, trial)) for trial in trials[COUNT:]]
        for trial in running:
            trial.await_loop("cpu")
        for trial in running:
            trial.run(STEPS)
            trial.tree.stop()
        logs = np.zeros((turns, len(running)))
        for turn in range(turns):
            for place in random.sample(range(len(running)), len(running)):
                running[place].tree.resume()
                logs[turn, place] = math.log(running[place].run(STEPS, skip=STEPS // 5).step_s)
                running[place].tree.stop()
    return logs - logs.mean(axis=1, keepdims=True)


def percent(variance):
    return f"{100 * math.sqrt(max(0, variance)):.1f}%"


if __name__ == "__main__":
    chosen = options(__doc__, runner="torch", generations=6, turns=25)
    parents = []
    with tempfile.TemporaryDirectory() as folder:
        context = make_context("mnist-mlp", chosen.runner, "", [], Path(folder))
        (runner,) = context.comparison.contenders
        logs = np.array([log_step_times(context, runner, parents, chosen.turns) for _ in range(chosen.generations)])
        for parent in parents:
            parent.close()
    turn = logs.var(axis=1, ddof=1).mean() * 2 * COUNT / (2 * COUNT - 1)
    children, fresh = np.split(logs.mean(axis=1), 2, axis=1)
    apart = children.mean(axis=1) - fresh.mean(axis=1)
    children = children - children.mean(axis=1, keepdims=True)
    siblings = children.var(axis=0, ddof=1).mean() * COUNT / (COUNT - 1)
    print(
        f"a turn's noise {percent(turn)}; luck of fresh processes",
        percent(fresh.var(axis=1, ddof=1).mean() - turn / chosen.turns),
    )
    print(
        f"among siblings {percent(siblings - turn / chosen.turns)}; by parent",
        percent(children.mean(axis=0).var(ddof=1) - siblings / chosen.generations),
    )
    print(f"forked ÷ fresh: {math.exp(apart.mean()):.3f} ± {apart.std(ddof=1) / math.sqrt(len(apart)):.3f} (SE)")
