"""Each built-in runner against the best of several scripts written for one net in the same framework.

A script's step is ten training steps, so that it may fuse them. The first round picks the best script and is then
dropped. The others time the runner and that script in turns, each in new processes, and leave disturbed turns out.
"""

import math
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from common import command, options, ratio

from evenbench.engine.context import ComparisonContext
from evenbench.engine.parents import Parent
from evenbench.engine.preparation import prepare_data, prepare_environment
from evenbench.envs.catalog import runner_folders
from evenbench.envs.staging import stage
from evenbench.records.plan import Manifest
from evenbench.shapes.steps.step_times import mean_step_s
from evenbench.store.run_folder import RunFolder
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.util.progress import Progress

FUSED = 10
SIBLINGS = 4
STEPS_PER_TURN = {"mnist-mlp": 50, "mnist-lenet": 10, "spark-mlp": 20}
SCRIPTS = {
    "torch": ("in_torch.py", ["fused", "foreach+channels_last", "fused+channels_last"]),
    "torch-compile": ("in_torch.py", ["fused+channels_last+compile", "channels_last+compile_all"]),
    "jax": ("in_jax.py", ["plain", "scan", "reshape_pool"]),
    "tensorflow": ("in_tensorflow.py", ["plain", "xla", "unrolled", "unrolled+xla"]),
    "keras-jax": ("in_keras.py", ["plain", "grouped"]),
    "keras-torch": ("in_keras.py", ["plain"]),
    "keras-tensorflow": ("in_keras.py", ["plain", "xla", "grouped", "grouped+xla"]),
    "caffe": ("in_caffe.py", ["input", "memory"]),
    "dl4j": ("InDl4j.java", ["plain"]),
    "dl4j-spark": ("InDl4jSpark.java", ["plain"]),
    "torch-spark": ("in_torch_spark.py", ["plain"]),
}


def make_context(workload, runner, script, variants, folder):
    program, python = [f"standalone/{script}"], "python"
    if script.endswith(".java"):
        program, python = ["standalone/in_java.sh", Path(script).stem], "sh"
    lines = {name: command(*program, workload, name, python=python) for name in variants}
    contenders = [
        runner,
        *({"name": name, "use": runner, "command": line, "attach": False} for name, line in lines.items()),
    ]
    plan = make_plan(document_for(Request({"workloads": [workload], "contenders": contenders, "device": "cpu"})))
    run = RunFolder.create(Manifest(evenbench="", created="", plan=plan, machine={}), folder)
    context = ComparisonContext(run, plan.comparisons[0], stage(runner_folders(), Progress()), Progress(), budget_s=0)
    prepare_data(context.comparison, run, Progress())
    for one in context.comparison.contenders:
        context.environments[one.name] = prepare_environment(one, context.comparison.family, Progress())
    return context


def one_round(context, contenders, turns, steps):
    """Return each contender's mean step time. `steps` has each one's untimed and timed steps of a turn."""
    running, legs = {}, {one.name: [] for one in contenders}
    with ExitStack() as stack:
        for one in contenders:
            trial = context.new_trial(one, "timing", 0, 0)
            if one.name not in context.parents or not context.parents[one.name].is_open:
                context.parents[one.name] = Parent(context, one, trial, is_fresh=False)
            running[one.name] = stack.enter_context(context.parents[one.name].child(trial))
        for name, trial in running.items():
            trial.await_loop("cpu")
            trial.start_leg(sum(steps[name]))
        for trial in running.values():
            trial.finish_leg()
            trial.tree.stop()
        for _ in range(turns):
            turn = {}
            for name in random.sample(list(running), len(running)):
                running[name].tree.resume()
                turn[name] = running[name].run(steps[name][1], skip=steps[name][0])
                running[name].tree.stop()
            if not any(trial.core_use.is_disturbed for trial in running.values()):
                for name, leg in turn.items():
                    legs[name].append(leg)
    return {name: mean_step_s(own) for name, own in legs.items() if own}


def rounds_for(seconds, context, contenders, turns, steps):
    """Run at least four rounds, with new parents every so often."""
    rounds, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline or len(rounds) < 4:
        if times := one_round(context, contenders, turns, steps):
            rounds.append(times)
        if len(rounds) % SIBLINGS == 0:
            context.close_parents()
    context.close_parents()
    return rounds


if __name__ == "__main__":
    chosen = options(__doc__, seconds=90, turns=12, runners=list(SCRIPTS), workloads=list(STEPS_PER_TURN))
    for workload in chosen.workloads:
        for runner in (name for name in chosen.runners if ("spark" in name) == ("spark" in workload)):
            with tempfile.TemporaryDirectory() as folder:
                context = make_context(workload, runner, *SCRIPTS[runner], Path(folder))
                built_in, *scripts = context.comparison.contenders
                steps = {one.name: (1, STEPS_PER_TURN[workload] // FUSED) for one in scripts}
                steps[runner] = (FUSED, STEPS_PER_TURN[workload])
                first = one_round(context, scripts, chosen.turns, steps) if len(scripts) > 1 else {}
                best = min(scripts, key=lambda one: first.get(one.name, math.inf))
                rounds = rounds_for(chosen.seconds, context, [built_in, best], chosen.turns, steps)
            own, theirs = [times[runner] for times in rounds], [times[best.name] / FUSED for times in rounds]
            pace = f"{1000 * statistics.fmean(own):.2f} ms, {len(rounds)} rounds"
            print(f"{workload} {runner} ÷ {best.name}: {ratio(own, theirs)}, {pace}")
