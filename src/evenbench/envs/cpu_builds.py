"""PyTorch without CUDA's libraries, for a machine that has no GPU. They are most of its default Linux build."""

from __future__ import annotations

import os
from pathlib import Path

from evenbench.envs.cuda_fit import installed_versions, needs_of
from evenbench.envs.locked import entry_for
from evenbench.envs.locks import lock_for
from evenbench.errors import EvenbenchError
from evenbench.system import machine
from evenbench.util.progress import Progress

#: These must come from one build.
TORCH_PACKAGES = ("torch", "torchvision", "torchaudio")
OWN_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")


def without_needless_cuda(lock: str, label: str, base: Path | None, packages: list[str], progress: Progress) -> str:
    """Return what to install for a lock of `base` and `packages`: the same versions, with PyTorch's CPU build.

    The lock comes back unchanged if there may be a GPU, or if no index has that build.
    """
    versions = installed_versions(lock)
    if "torch" not in versions or versions["torch"].local or not needs_of(lock) or machine.may_have_gpu():
        return lock
    if entry_for(label, lock).description() is not None:  # A warm cache needs no network.
        return lock
    pins = [f"{name}=={versions[name]}" for name in TORCH_PACKAGES if name in versions]
    # Whoever names an index may not want any other to be asked.
    has_own_index = any(map(os.environ.get, OWN_INDEX_VARIABLES))
    pins = [f"{pin}+cpu" for pin in pins] if has_own_index else [*pins, "torch-backend:cpu"]
    try:
        for_cpu = lock_for(base, [*packages, *pins], progress, preferred=lock)
    except EvenbenchError:
        source = "Your index does not give" if has_own_index else "PyTorch's own index did not give"
        progress.line(f"{source} a build without CUDA, so the default one is installed. It takes 6 GB.")
        return lock
    # An old run's lock may not fit what the runner asks for today.
    needed = installed_versions(for_cpu)
    is_same = all(name in versions and versions[name].public == version.public for name, version in needed.items())
    return for_cpu if is_same else lock
