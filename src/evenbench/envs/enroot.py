"""Images under Enroot, which Slurm's Pyxis also runs.

A trial is on its node already, so it calls Enroot itself. A job step would hide its processes from the meters.
"""

from __future__ import annotations

import re
import shlex
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from evenbench.errors import EvenbenchError
from evenbench.util import cache
from evenbench.util.files import write_atomically


def import_address(name: str) -> str:
    """Write an image's name as `enroot import` takes it, with `#` after the registry."""
    if "://" in name:
        return name
    host, _, path = name.partition("/")
    is_registry = bool(path) and "#" not in name and (host == "localhost" or bool(re.search("[.:]", host)))
    if not is_registry:
        return f"docker://{name}"
    # Docker Hub's images are served under another name, which is Enroot's default.
    return f"docker://{path}" if host == "docker.io" else f"docker://{host}#{path}"


def enroot_command(file: str, name: str | None, mounts: Iterable[Path], has_gpus: bool) -> tuple[list[str], list[str]]:
    """Return a command that starts `sh` in a fresh container, and one that removes what is left of that."""
    flags = ["--rw", "--rc", str(_no_entrypoint()), "--env", f"NVIDIA_VISIBLE_DEVICES={'all' if has_gpus else 'void'}"]
    if has_gpus:
        flags += ["--env", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"]
    for path in sorted(set(mounts)):
        flags += ["--mount", _mount(path)]
    if shutil.which("squashfuse") and shutil.which("fuse-overlayfs"):  # It can then run the file as it is.
        return ["enroot", "start", *flags, file, "/bin/sh"], []
    # Otherwise it is unpacked for each trial, as Pyxis does for each step.
    container = name or f"evenbench-{uuid.uuid4().hex}"
    create = shlex.join(["enroot", "create", "--name", container, file])
    start = shlex.join(["enroot", "start", *flags, container, "/bin/sh"])
    removal = ["enroot", "remove", "--force", container]
    script = f'{create} >/dev/null || exit; {start} "$@"'
    if not name:
        script += f"; status=$?; {shlex.join(removal)}; exit $status"
    return ["/bin/sh", "-c", script, "enroot"], removal if name else []


def _mount(path: Path) -> str:
    if re.search(r"[:\\\n]", str(path)):
        raise EvenbenchError(f"Enroot can't mount {path}, which has a colon or a backslash in its name. Rename it")
    field = str(path).replace(" ", r"\040").replace("\t", r"\011")  # It becomes a line of an fstab.
    return f"{field}:{field}:none:x-create=auto,rbind"


def _no_entrypoint() -> Path:
    """Return a script that takes the place of the image's entrypoint."""
    path = cache.home() / "enroot.rc"
    if not path.exists():
        write_atomically(path, 'exec "$@"\n')
    return path
