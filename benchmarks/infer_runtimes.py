"""Each runtime of `infer` against stand-alone scripts that load the same model or export, and time themselves.

Runner and scripts take turns, each stopped while another runs, in new processes for each round.
"""

import math
import os
import random
import signal
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from common import HERE, options, ratio

from evenbench.engine.conditions import FIXED
from evenbench.pipeline.local_run import manifest_for
from evenbench.pipeline.schedule import prepare_run
from evenbench.store.run_folder import RunFolder
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.util.progress import Progress

TURN_S = 0.15
TEXT, IMAGES = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
SCRIPTS = {
    "torch": {TEXT: ["torch"], IMAGES: ["torch", "torch+channels_last"]},
    "onnxruntime": {TEXT: ["onnxruntime+bound", "onnxruntime+fused"], IMAGES: ["onnxruntime", "onnxruntime+bound"]},
    **{name: {TEXT: [name], IMAGES: [name]} for name in ("openvino", "torch-compile", "aot-inductor")},
}


def start_script(stack, context, contender, script, model):
    prepared = context.prepared[contender.name]
    program = [
        HERE / "standalone/infer_alone.py",
        script,
        prepared["file"] or model,
        prepared["inputs"] / "usual-0.npz",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    env = os.environ | FIXED | {"TORCHINDUCTOR_CACHE_DIR": str(context.scratch / "kernels-of-script")}
    process = stack.enter_context(
        subprocess.Popen([context.environments[contender.name].python, *program], env=env, **pipes)
    )
    stack.callback(process.kill)

    def turn(calls):
        process.send_signal(signal.SIGCONT)
        print(calls, file=process.stdin, flush=True)
        seconds = float(process.stdout.readline())
        process.send_signal(signal.SIGSTOP)
        return seconds

    return turn


def start_runner(stack, context, contender):
    running = stack.enter_context(context.launch(contender, context.new_trial(contender, "timing", 0, 0)))
    running.await_loop("cpu")

    def turn(calls):
        running.tree.resume()
        seconds = running.run(calls, skip=1).step_s
        running.tree.stop()
        return seconds

    return turn


def one_round(context, scripts, model, turns):
    """Return the median turn's ratio of the runner to each script."""
    contender = context.comparison.contenders[0]
    with ExitStack() as stack:
        takers = {script: start_script(stack, context, contender, script, model) for script in scripts}
        takers["runner"] = start_runner(stack, context, contender)
        for turn in takers.values():
            turn(5)
        calls = math.ceil(TURN_S / takers["runner"](5))
        times = [{name: takers[name](calls) for name in random.sample(list(takers), len(takers))} for _ in range(turns)]
    return {script: statistics.median(turn["runner"] / turn[script] for turn in times) for script in scripts}


if __name__ == "__main__":
    chosen = options(__doc__, runtimes=list(SCRIPTS), models=[TEXT, IMAGES], rounds=4, turns=25)
    for runtime in chosen.runtimes:
        for model in chosen.models:
            study = {"workloads": [{"name": "infer", "model": model}], "contenders": [runtime], "device": "cpu"}
            with tempfile.TemporaryDirectory() as folder:
                run = RunFolder.create(manifest_for(make_plan(document_for(Request(study)))), Path(folder))
                (context,) = prepare_run(run, Progress())
                rounds = [
                    one_round(context, SCRIPTS[runtime][model], model, chosen.turns) for _ in range(chosen.rounds)
                ]
            for script in rounds[0]:
                print(f"{model}, {runtime} ÷ {script}: {ratio([each[script] for each in rounds], [1] * len(rounds))}")
