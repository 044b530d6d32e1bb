"""The interpreters in which the contenders of these tests run."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from evenbench.engine.preparation import prepare_environment
from evenbench.envs import Environment
from evenbench.envs.existing import describe_interpreter
from evenbench.errors import InputError
from evenbench.records.plan import Contender
from evenbench.system.nvml import visible_gpus
from evenbench.util.progress import Progress

#: Contenders and families whose locks together have all that the tests need.
LOCKS = (("torch", "inference"), ("jax", "nets"))


@dataclass(frozen=True)
class Frameworks:
    environments: list[Environment]

    def python_with(self, packages):
        fitting = (each for each in self.environments if set(packages) <= each.packages.keys())
        return next((str(environment.python) for environment in fitting), None)


def find_frameworks(python, device):
    """Describe the user's interpreter, or else install evenbench's own environments."""
    if not python:
        print("Preparing PyTorch and JAX. The first time, that downloads gigabytes. FRAMEWORKS=PYTHON uses your own.")
        contenders = [(Contender(name=name, use=name, device=device), family) for name, family in LOCKS]
        return Frameworks([prepare_environment(contender, family, Progress()) for contender, family in contenders])
    environment = describe_interpreter(_path_of(python))
    if not environment.packages.keys() & {"torch", "jax"}:
        raise InputError(f"{python} has neither PyTorch nor JAX. Give FRAMEWORKS an interpreter that has them.")
    return Frameworks([environment])


def reason_without_gpu(python):
    """Return None if there is a GPU. NVML does not know an AMD one, but a ROCm build of PyTorch does."""
    if visible_gpus():
        return None
    if not python:
        return "NVML finds no GPU here"
    asking = [_path_of(python), "-c", "import torch; assert torch.cuda.is_available()"]
    if subprocess.run(asking, capture_output=True).returncode == 0:
        return None
    return f"neither NVML nor the PyTorch of {python} finds a GPU here"


def _path_of(python):
    found = shutil.which(Path(python).expanduser())
    if not found:
        raise InputError(f"FRAMEWORKS={python} is no program. Give the path of a Python interpreter.")
    return Path(found).absolute()  # Not resolved, since a link's target lies outside its environment.
