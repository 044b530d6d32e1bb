"""Calibrates the foundation workloads' tolerances: honest pairs against planted mistakes, in each precision."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from common import options

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.envs.catalog import runner_folders
from evenbench.envs.staging import stage
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress

PROGRAM = Path(__file__).with_name("programs") / "planted_models.py"
LORA, ENDS = ["lora-target", "lora-scale"], ["early-end", "padded-end"]
MISTAKES = {
    "bert-fit": ["frozen-encoder", "unmasked-padding"],
    "bert-predict": ["unmasked-padding"],
    "sam-fit": ["frozen-encoder"],
    "sam-predict": [],
    "stable-diffusion-fit": [],
    "stable-diffusion-predict": ["less-guidance"],
    "gemma-fit": LORA,
    "gemma-predict": ENDS,
    "mistral-fit": LORA,
    "mistral-predict": ENDS,
}


@contextmanager
def planters():
    """Yield the command of a contender in each library."""
    env = os.environ | {"PYTHONPATH": str(stage(runner_folders(), Progress())), "HF_HUB_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, ExitStack() as stack:
        commands = {}
        for library, use in (("torch", "torch"), ("keras", "keras-torch")):
            python = prepare_environment(Contender(name=use, use=use), "foundation", Progress()).python
            server = subprocess.Popen([python, PROGRAM, "serve", path := f"{folder}/{library}", library], env=env)
            stack.enter_context(server)
            stack.callback(server.kill)
            while not os.path.exists(path) and server.poll() is None:
                time.sleep(0.1)
            commands[library] = shlex.join([sys.executable, "-S", str(PROGRAM), "run", path])
        yield commands


def checks(commands, workload, precision, mistakes, seed=42):
    """Hold Keras, float32 and each mistake against native PyTorch in this precision."""
    contenders = [{"name": library, "command": command} for library, command in commands.items()]
    contenders += [{"name": "fp32", "command": commands["torch"], "precision": "fp32"}] * (precision != "fp32")
    contenders += [{"name": one, "command": commands["torch"], "params": {"mistake": one}} for one in mistakes]
    study = {"workloads": [{"name": workload, "size": "tiny", "steps": 4}], "contenders": contenders, "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        rows = evenbench.run(study | {"precision": precision, "device": "cpu", "threads": 1}, folder, 0).results
    assert all(row["status"] == "ok" for row in rows), [(row["contender"], row["reason"]) for row in rows]
    return {row["contender"]: row["check"] for row in rows[1:]}


def main(precisions, workloads):
    with planters() as commands:
        for precision in precisions:
            for workload in workloads:
                small = ["tf32", *["exact-gelu"] * workload.startswith("bert")] * (precision == "fp32")
                found = checks(commands, workload, precision, MISTAKES[workload] + small)
                said = (f"{name} {c['status']} {c['cause'] or ''} {c['error'] or 0:.1e}" for name, c in found.items())
                print(f"{precision} {workload}: {', '.join(said)}", flush=True)


if __name__ == "__main__":
    main(**vars(options(__doc__, precisions=["fp32", "tf32", "fp16", "bf16"], workloads=list(MISTAKES))))
