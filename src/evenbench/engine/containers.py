"""Puts a trial's command inside its contender's image."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from evenbench.engine.background import WORK_IDLE_S
from evenbench.engine.conditions import Conditions
from evenbench.envs import Image
from evenbench.envs.images import STORE_RUNTIMES, container_command
from evenbench.records.plan import Contender
from evenbench.system.nvml import visible_gpus
from evenbench.util import cache

#: A container ends with its first process, so that must wait for the others. It asks for no program but `sleep`, and
#: `kill -0 -1` only tests whether the container has another process.
AWAIT_BACKGROUND = f"""\
[ $$ = 1 ] || exit 0
read began _ </proc/uptime
while kill -0 -1 2>/dev/null; do
    read now _ </proc/uptime
    if [ $((${{now%.*}} - ${{began%.*}})) -gt {WORK_IDLE_S:.0f} ]; then
        echo 'Error: it left a process in the background. End the command with `wait $!`, or with `kill $!`' >&2
        exit 1
    fi
    sleep 0.005 2>/dev/null
done
exit 0
"""
#: The settings of a cluster's network, which its `setup` or its modules export.
NETWORK_PREFIXES = ("NCCL_", "FI_", "OFI_NCCL_", "UCX_", "GLOO_", "NVSHMEM_")
#: These would lead to the host's files, where the image has its own.
HOST_PATHS = ("PATH", "HOME", "PYTHONPATH", "PYTHONHOME")


def contained(
    conditions: Conditions, image: Image, contender: Contender, scratch: Path, cwd: Path, folders: Iterable[Path]
) -> Conditions:
    """Return conditions that run the same command inside the image.

    Folders keep their paths inside. Variables go by a file, since a command line shows its secrets to all.
    """
    gpus = visible_gpus() if contender.device in (None, "cuda") else []
    # By their ids, since a container numbers the host's GPUs for itself.
    env = {
        "HOME": str(scratch),
        "CUDA_VISIBLE_DEVICES": ",".join(str(gpu.ask("UUID")) for gpu in gpus),
    } | conditions.env
    env = _from_the_site() | env
    lines = [f"export {shlex.quote(f'{name}={value}')}" for name, value in env.items() if name != "PYTHONPATH"]
    lines.append(f'export PYTHONPATH={shlex.quote(env["PYTHONPATH"])}"${{PYTHONPATH:+:$PYTHONPATH}}"')
    if "EVENBENCH_TOOLS" in env:  # The image's PATH is known only inside.
        lines.append('export PATH="$EVENBENCH_TOOLS:$PATH"')
    lines.append(f"cd {shlex.quote(str(cwd))} || exit")  # Enroot has no flag for it.
    command = shlex.join(conditions.argv)
    if contender.command and image.runtime in STORE_RUNTIMES:
        lines += [f"{command} || exit", AWAIT_BACKGROUND]
    else:
        lines.append(f"exec {command}\n")
    script = scratch / "enter.sh"
    script.write_text("\n".join(lines), "utf-8")
    # A daemon's container does not inherit our cores.
    cores = conditions.cores if image.has_daemon else []
    mounts = (scratch, cwd, cache.home(), *folders)
    start, removal = container_command(image, scratch.name, mounts, cwd, bool(gpus), cores)
    return replace(conditions, argv=[*start, str(script)], env=dict(os.environ), removal=removal)


def _from_the_site() -> dict[str, str]:
    """Return the site's `env` but for its secrets, and the settings of its network."""
    listed = set(json.loads(os.environ.get("EVENBENCH_SITE_VARIABLES", "[]"))) - set(HOST_PATHS)
    return {name: value for name, value in os.environ.items() if name in listed or name.startswith(NETWORK_PREFIXES)}
