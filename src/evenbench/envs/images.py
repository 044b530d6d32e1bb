"""A container image as a contender's environment, under Podman, Docker, Apptainer, Singularity or Enroot."""

from __future__ import annotations

import csv
import io
import json
import os
import resource
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from evenbench.envs import CACHE_NAMESPACE, Environment, Image
from evenbench.envs.enroot import enroot_command, import_address
from evenbench.envs.existing import MARK, PROBE
from evenbench.errors import EvenbenchError, UnavailableError
from evenbench.system.process.tool import ToolError, last_line, run_tool
from evenbench.util import cache
from evenbench.util.files import sha256_of, short_hash, slug
from evenbench.util.progress import Progress

#: These keep images in a store of their own, which is one machine's.
STORE_RUNTIMES = ("podman", "docker")
#: These run a file, which all of a cluster's nodes can read. By the end of its name.
FILE_RUNTIMES = {"enroot": ".sqsh", "apptainer": ".sif", "singularity": ".sif"}
GPU_FLAGS = {
    "podman": "--device=nvidia.com/gpu=all",
    "docker": "--gpus=all",
    "apptainer": "--nv",
    "singularity": "--nv",
}
RDMA_DEVICES = Path("/dev/infiniband")


def describe_image(name: str, runtime: str, progress: Progress) -> Environment:
    """Describe an image, pulling it if need be. Trials name it by its id, so that a tag which moves changes nothing."""
    found = _find_runtime(name, runtime)
    try:
        if found in FILE_RUNTIMES:
            reference, version = _as_file(found, name, progress)
        else:
            reference = version = _pulled_id(found, name, progress)
    except ToolError as error:
        raise EvenbenchError(f"can't get its image from {found}: {str(error)[-500:]}") from None
    image = Image(runtime=found, reference=reference)
    facts: dict[str, Any] = {"python_version": "none", "packages": {}}
    with suppress(ToolError, IndexError):  # A command needs no Python.
        start, _ = container_command(image, None, [], Path("/"), has_gpus=False, cores=[])
        printed = run_tool([*start, "-c", 'exec python3 -c "$0"', PROBE], timeout_s=300)
        facts = json.loads(printed.partition(MARK)[2].splitlines()[0])
    facts["packages"]["image"] = version
    return Environment(python=Path("python3"), image=image, **facts)


def _find_runtime(image: str, runtime: str) -> str:
    for_its_file = [name for name, suffix in FILE_RUNTIMES.items() if image.endswith(suffix)]
    is_on_slurm = "SLURM_JOB_ID" in os.environ or os.environ.get("EVENBENCH_SITE_KIND") == "slurm"
    if runtime != "auto":
        choices = ["enroot" if runtime == "pyxis" else runtime]
    elif for_its_file:
        choices = for_its_file
    elif is_on_slurm and not image.startswith("localhost/"):
        choices = [*FILE_RUNTIMES, *STORE_RUNTIMES]
    else:
        choices = [*STORE_RUNTIMES, *FILE_RUNTIMES]
    for choice in choices:
        if shutil.which(choice):
            return choice
    raise UnavailableError(f"its image needs {' or '.join(choices)}. Install one")


def container_command(
    image: Image, name: str | None, mounts: Iterable[Path], cwd: Path, has_gpus: bool, cores: list[int]
) -> tuple[list[str], list[str]]:
    """Return a command that starts `sh` in it, and one that removes what is left of a container with a name."""
    runtime = image.runtime
    if runtime == "enroot":
        return enroot_command(image.reference, name, mounts, has_gpus)
    flags = [GPU_FLAGS[runtime]] if has_gpus else []
    flags += [_mount_flag(path) for path in sorted(set(mounts))]
    if runtime in FILE_RUNTIMES:
        return [runtime, "exec", "--cleanenv", "--no-home", f"--pwd={cwd}", *flags, image.reference, "/bin/sh"], []
    # Podman's root is the user. Docker's would leave files that the user can't remove.
    user = "0" if runtime == "podman" else f"{os.getuid()}:{os.getgid()}"
    flags += [
        "--network=host",
        "--ipc=host",
        f"--user={user}",
        f"--workdir={cwd}",
        f"--name={name}" if name else "--rm",
    ]
    if cores:
        flags.append(f"--cpuset-cpus={','.join(map(str, cores))}")
    flags.append("--security-opt=label=disable")
    flags += _fast_network_flags(runtime)
    removal = []
    if name:
        at_once = ["--time=0"] if runtime == "podman" else []
        removal = [runtime, "rm", "--force", *at_once, name]
    return [runtime, "run", *flags, "--entrypoint=/bin/sh", image.reference], removal


def _fast_network_flags(runtime: str) -> list[str]:
    """Pass on the machine's InfiniBand, RoCE or EFA adapters, and let their buffers be pinned.

    The runtimes of files share the host's devices and limits by themselves.
    """
    if not any(RDMA_DEVICES.glob("uverbs*")):
        return []
    # Podman without root can't go above the user's own limit.
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] if runtime == "podman" else -1
    return [f"--device={RDMA_DEVICES}", "--cap-add=IPC_LOCK", f"--ulimit=memlock={limit}:{limit}"]


def _mount_flag(path: Path) -> str:
    # The runtimes read the value as CSV, and a path may hold commas and quotes.
    fields = io.StringIO()
    csv.writer(fields, lineterminator="").writerow(["type=bind", f"source={path}", f"destination={path}"])
    return f"--mount={fields.getvalue()}"


def _pulled_id(runtime: str, name: str, progress: Progress) -> str:
    def image_id() -> str:
        return run_tool([runtime, "image", "inspect", "--format={{.Id}}", name]).split()[-1].removeprefix("sha256:")

    with suppress(ToolError):
        return image_id()
    progress.line(f"Pulling {name} (once)")
    run_tool([runtime, "pull", name], on_output=lambda output: progress.status(f"Pulling {name}: {last_line(output)}"))
    return image_id()


def _as_file(runtime: str, name: str, progress: Progress) -> tuple[str, str]:
    """Return the path of an image's file, and its hash."""
    suffix = FILE_RUNTIMES[runtime]
    if name.endswith(suffix) and "://" not in name:
        if not os.path.isfile(name):
            raise ToolError(f"{name} does not exist")
        return os.path.abspath(name), sha256_of(Path(name))

    def pull(folder: Path) -> dict[str, Any]:
        progress.line(f"Pulling {name} (once)")
        file = folder / f"image{suffix}"
        if runtime == "enroot":
            argv = [runtime, "import", "--output", str(file), import_address(name)]
        else:
            has_scheme = "://" in name or name.startswith(("docker-archive:", "oci-archive:"))
            argv = [runtime, "pull", str(file), name if has_scheme else f"docker://{name}"]
        run_tool(argv, on_output=lambda output: progress.status(f"Pulling {name}: {last_line(output)}"))
        return {"packages": {"image": sha256_of(file)}}

    key = short_hash(name, suffix) if runtime == "enroot" else short_hash(name)
    entry = cache.Entry(CACHE_NAMESPACE, f"{slug(name)}-{key}")
    return str(entry.path / f"image{suffix}"), entry.ensure(pull, progress)["packages"]["image"]
