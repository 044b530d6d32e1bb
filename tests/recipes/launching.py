"""Run a recipe's real launch script with stand-ins for its programs, and see what it asks of them."""

import importlib
import os
import runpy
import subprocess
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from evenbench.flops.architectures import built_in
from evenbench.recipes import catalog
from evenbench.recipes.catalog import HERE, recipe_named
from evenbench.recipes.placement import Choices, place

PROGRAMS = ("python3", "git", "vllm", "ray", "trtllm-serve", "sleep")
RECORDER = '#!/bin/sh\n{ printf "%s\\t" "${0##*/}" "$@" | tr "\\n" " "; echo; } >>"$CALLS"\n'
NEMO_MODULES = (
    "fiddle",
    "torch",
    "nemo",
    "nemo.collections",
    "nemo.collections.llm.gpt.data.mock",
    "nemo.collections.llm.recipes.precision",
    "scripts.performance.helpers",
    "nvidia_resiliency_ext.ptl_resiliency",
    "resiliency.callbacks.model_checkpoint",
    "resiliency.connectors.checkpoint_connector",
    "resiliency.plugins.min_ckpt_overhead",
    "resiliency.plugins.persistent_ckpt_proc",
)

#: One of each framework and each machine. The others differ from these only in their figures.
SAMPLE = (
    "llama-3.1-70b-nemo-a3-mega-resilient",
    "llama-3.1-70b-maxtext-a3-ultra",
    "llama-3.1-70b-nemo-a4",
    "kimi-k3-sglang-a4x",
    "deepseek-v3-bridge-a4x-max",
    "deepseek-r1-tensorrt-llm-g4",
    "llama-3.1-70b-vllm-a3-mega",
    "tiny-pretrain-checkpoints",
    "tiny-serve",
)
EVERY_RECIPE = [pytest.param(name, marks=() if name in SAMPLE else pytest.mark.slow) for name in catalog.built_in()]


@cache
def placed(name):
    """Callers share the result, and must not change it."""
    bucket = "gs://my-bucket/a" if "bucket" in recipe_named(name).needs else None
    return place(name, Choices(bucket=bucket, queue="q"), "kubernetes")


def calls_of(placement, node=0):
    """Return the command line of each program that the script starts on that node."""
    folder = Path("stand-ins").absolute()
    folder.mkdir(exist_ok=True)
    for program, text in (dict.fromkeys(PROGRAMS, RECORDER) | {"getent": "#!/bin/sh\necho 127.0.0.1"}).items():
        (folder / program).write_text(text)
        (folder / program).chmod(0o755)
    calls = folder / "calls"
    calls.unlink(missing_ok=True)
    env = placement.variables() | {
        "NNODES": str(placement.recipe.nodes),
        "NODE_RANK": str(node),
        "MASTER_ADDR": "first",
    }
    env |= {"PATH": f"{folder}:{os.defpath}", "CALLS": str(calls), "TMPDIR": str(folder), "RECIPE_MAXTEXT": "."}
    subprocess.run(["sh", "-c", placement.files()["launch.sh"]], env=env, check=True)
    return [line.split("\t")[:-1] for line in calls.read_text().splitlines()]


def flags_in(words):
    """Read `--a b`, `--a=b` and `a=b` alike. The last wins, as in the programs."""
    flags = {}
    for word, following in pairwise([*words, ""]):
        key, equals, value = word.partition("=")
        if equals or word.startswith("--"):
            flags[key.lstrip("-").replace("-", "_")] = value if equals else following
    return flags


def asked_of_nemo(placement):
    """Run the training script on a NeMo that only remembers. Return its recipe, and the calls for data and tuning."""
    modules = {name: mock.MagicMock() for name in NEMO_MODULES} | {
        "lightning.pytorch": SimpleNamespace(Callback=object)
    }
    recipes = mock.MagicMock()
    recipe = recipes.pretrain_recipe.return_value
    recipe.model.config.num_layers = built_in(placement.recipe.model).layers
    precisions = modules["nemo.collections.llm.recipes.precision"].mixed_precision
    for plugin in ("bf16_mixed", "bf16_with_fp8_mixed", "bf16_with_fp8_current_scaling_mixed"):
        getattr(precisions, plugin).return_value.name = plugin
    modules["fiddle"].build = lambda config: config
    env = placement.variables() | {"NNODES": str(placement.recipe.nodes), "RECIPE_JOB": "job"}
    with (
        mock.patch.dict(sys.modules, modules),
        mock.patch.dict(os.environ, env),
        mock.patch.object(sys, "path", [str(HERE / "scripts"), *sys.path]),
        mock.patch.object(importlib, "import_module", return_value=recipes) as imported,
    ):
        runpy.run_path(str(HERE / "scripts" / "nemo_pretrain.py"))["main"]()
    tuning = modules["scripts.performance.helpers"].set_primary_perf_configs.call_args
    return SimpleNamespace(
        model=imported.call_args.args[0].rpartition(".")[2],
        size=recipes.pretrain_recipe.call_args.kwargs,
        recipe=recipe,
        data=modules["nemo.collections.llm.gpt.data.mock"].MockDataModule.call_args.kwargs,
        tuning=tuning and tuning.kwargs,
    )
