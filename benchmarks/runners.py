"""Each built-in runner against the best of several scripts written for one net in the same framework.

A script's step is ten training steps, so that it may fuse them. The first round picks the best
script and is then dropped. The others time the runner and that script in turns.
"""

import random
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from common import command, options, ratio

from evenbench.engine.context import ComparisonContext
from evenbench.engine.preparation import prepare_data, prepare_environment
from evenbench.envs.catalog import runner_folders
from evenbench.envs.staging import stage
from evenbench.records.plan import Manifest
from evenbench.shapes.steps.metrics import mean_step_s
from evenbench.store.run_folder import RunFolder
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.util.progress import Progress

FUSED = 10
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
    contenders = [runner, *({"name": name, "use": runner, "command": line} for name, line in lines.items())]
    plan = make_plan(document_for(Request({"workloads": [workload], "contenders": contenders, "device": "cpu"})))
    run = RunFolder.create(Manifest(evenbench="", created="", plan=plan, machine={}), folder)
    context = ComparisonContext(run, plan.comparisons[0], stage(runner_folders(), Progress()), Progress(), budget_s=0)
    prepare_data(context.comparison, run, Progress())
    for one in context.comparison.contenders:
        context.environments[one.name] = prepare_environment(one, context.comparison.family, Progress())
    return context


def one_round(context, contenders, number, turns):
    """Return each contender's seconds per training step."""
    steps, running, legs = STEPS_PER_TURN[context.comparison.workload], {}, {one.name: [] for one in contenders}
    per_step = {one.name: FUSED if one.command else 1 for one in contenders}
    with ExitStack() as stack:
        for one in contenders:
            running[one.name] = stack.enter_context(
                context.launch(one, context.new_trial(one, "timing", number, number))
            )
        for name, trial in running.items():
            trial.await_loop("cpu")
            trial.run(2 * FUSED // per_step[name])
            trial.tree.stop()
        for _ in range(turns):
            for name in random.sample(list(running), len(running)):
                running[name].tree.resume()
                legs[name].append(running[name].run(steps // per_step[name], skip=FUSED // per_step[name]))
                running[name].tree.stop()
    return {name: mean_step_s(own) / per_step[name] for name, own in legs.items()}


def finalists(ranked):
    """The best script and, if that sets Keras's steps_per_execution, also the best one that does not."""
    single = next(one for one in ranked if "grouped" not in one.name)
    return [single] if single is ranked[0] else [ranked[0], single]


if __name__ == "__main__":
    chosen = options(__doc__, rounds=5, turns=8, runners=list(SCRIPTS), workloads=list(STEPS_PER_TURN))
    for workload in chosen.workloads:
        for runner in (name for name in chosen.runners if ("spark" in name) == ("spark" in workload)):
            with tempfile.TemporaryDirectory() as folder:
                context = make_context(workload, runner, *SCRIPTS[runner], Path(folder))
                built_in, *scripts = context.comparison.contenders
                first = one_round(context, [built_in, *scripts], 0, chosen.turns)
                print(f"  {workload}:", ", ".join(f"{name} {1000 * value:.2f} ms" for name, value in first.items()))
                rivals = finalists(sorted(scripts, key=lambda one: first[one.name]))
                rounds = [one_round(context, [built_in, *rivals], n + 1, chosen.turns) for n in range(chosen.rounds)]
            for best in rivals if rounds else ():
                own, theirs = ([times[name] for times in rounds] for name in (runner, best.name))
                print(f"{workload} {runner} ÷ {best.name}: {ratio(own, theirs)}, {1000 * statistics.fmean(own):.2f} ms")
