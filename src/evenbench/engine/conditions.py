"""The command line, cores and environment of a trial: set alike for all, and recorded."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evenbench.engine.eager_fallback import SWITCHES
from evenbench.engine.gpus import gpus_of
from evenbench.engine.nccl import debug_variables
from evenbench.engine.shell_pipelines import watching_stages
from evenbench.envs import Environment
from evenbench.envs.catalog import definitions
from evenbench.records.plan import Contender
from evenbench.system import machine
from evenbench.system.nvml import VISIBLE
from evenbench.trial import RANK_VARIABLES
from evenbench.util import cache

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
#: Each gets an empty folder, or later rounds would skip the compilation that the first paid for.
COMPILE_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
#: The most that the driver's cache may be given.
DRIVER_CACHE_BYTES = 2**32
FIXED = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    # NVML's order, so that an index means the same GPU to the harness and the contender.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    "PYTHONUNBUFFERED": "1",
    # No telemetry, and no probing for a cloud's metadata server.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "TPU_SKIP_MDS_QUERY": "1",
}
RECORDED = (
    *THREAD_VARIABLES,
    "OMP_WAIT_POLICY",
    "CUDA_VISIBLE_DEVICES",
    "XLA_FLAGS",
    "NVIDIA_TF32_OVERRIDE",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_ENABLE_ONEDNN_OPTS",
    "JAVA_TOOL_OPTIONS",
)


@dataclass(frozen=True)
class Conditions:
    """How a trial's process is started."""

    argv: list[str]
    env: dict[str, str]
    cores: list[int]
    #: A command that ends what killing the process tree would leave, such as a container.
    removal: list[str] = field(default_factory=list)

    def facts(self) -> dict[str, Any]:
        of_nccl = sorted(name for name in self.env if name.startswith("NCCL_") and not name.startswith("NCCL_DEBUG"))
        return {
            "cores": self.cores,
            "env": {name: self.env[name] for name in (*RECORDED, *of_nccl) if name in self.env},
        }


def conditions_for(
    contender: Contender, family: str | None, environment: Environment | None, staged: Path, scratch: Path
) -> Conditions:
    """Return the command line, environment variables and cores for one trial of a contender."""
    cores = machine.usable_cores()[: contender.threads]
    # The harness may itself be one task of a launcher, which must not make each trial a rank.
    dropped = {size for _, size in RANK_VARIABLES} | {"JAX_COMPILATION_CACHE_DIR"}
    if not contender.command and not contender.python:
        dropped |= {"PYTHONPATH", "PYTHONHOME"}
    if not contender.command:  # A runner that is to compile must do so, or fail.
        dropped |= {*SWITCHES, "TORCHDYNAMO_SUPPRESS_ERRORS"}
    # An image has its own variables, and ours would lead to files that it lacks.
    inherited = {name: value for name, value in os.environ.items() if not contender.image or name.startswith("NCCL_")}
    env = {name: value for name, value in inherited.items() if name not in dropped} | FIXED
    env |= {name: str(scratch / name.lower()) for name in COMPILE_CACHES}
    # The driver translates a framework that lacks code for this GPU once per machine, which is no cost of a job.
    env.setdefault("CUDA_CACHE_PATH", str(cache.home() / "cuda"))
    env.setdefault("CUDA_CACHE_MAXSIZE", str(DRIVER_CACHE_BYTES))
    env["EVENBENCH_JOB"] = str(scratch / "job.json")
    # On a whole machine a command keeps its own choice: torchrun, for one, divides the cores among ranks.
    if not contender.command or contender.threads or len(cores) < (os.cpu_count() or 1):
        env |= dict.fromkeys(THREAD_VARIABLES, str(len(cores)))
    if contender.device == "cpu":
        env |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    if contender.use:
        env |= definitions()[contender.use].env
    env |= contender.env
    if gpus := gpus_of(contender, family):
        # A container numbers the host's GPUs for itself.
        env[VISIBLE] = ",".join(str(gpu.ask("UUID")) if contender.image else gpu.cuda_name for gpu in gpus)
    if gpus and contender.nodes > 1:
        env |= debug_variables(env, scratch)
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(staged), env.get("PYTHONPATH"))))

    if environment and not contender.image:
        env |= other_kinds(environment, env.get("PATH", os.defpath))

    if contender.command:
        if environment and not contender.image:
            folders = (_python_shims(environment.python, scratch), environment.python.parent)
            env["PATH"] = os.pathsep.join([*map(str, folders), env.get("PATH", os.defpath)])
        return Conditions(["/bin/sh", "-c", watching_stages(contender.command, scratch)], env, cores)
    assert contender.use and family and environment
    env["KERAS_HOME"] = str(scratch / "keras")
    definition = definitions()[contender.use]
    if environment.classes:
        # Libraries unpack their native code under the home folder. This keeps it in the cache.
        java = [f"{environment.java_home}/bin/java", "-Dfile.encoding=UTF-8", f"-Duser.home={environment.classes}"]
        classes = os.pathsep.join((str(environment.classes), env["CLASSPATH"]))
        return Conditions([*java, "-cp", classes, definition.adapter_file(family).stem], env, cores)
    adapter = definition.module(definition.families[family].adapter)
    return Conditions([str(environment.python), "-m", adapter], env, cores)


def other_kinds(environment: Environment, path: str) -> dict[str, str]:
    """Return the variables that lead to an environment's conda-forge programs, JDK and jars."""
    folders = [f"{prefix}/bin" for prefix in (environment.conda, environment.java_home) if prefix]
    variables = {}
    if environment.java_home:
        variables["JAVA_HOME"] = str(environment.java_home)
    if environment.jars:
        variables["CLASSPATH"] = str(environment.jars / "*")
    return variables | {"PATH": os.pathsep.join([*folders, path])}


def _python_shims(python: Path, scratch: Path) -> Path:
    """Make `python` mean this interpreter, whatever its own name is."""
    folder = scratch / "bin"
    folder.mkdir()
    for name in ("python", "python3"):
        if not os.path.exists(python.with_name(name)) or not python.with_name(name).samefile(python):
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n', encoding="utf-8")
            (folder / name).chmod(0o755)
    return folder
