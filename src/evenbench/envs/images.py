"""A container image as a contender's environment, under Podman, Docker or Apptainer."""

from __future__ import annotations

import csv
import io
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from evenbench.envs import CACHE_NAMESPACE, Environment, Image
from evenbench.envs.existing import MARK, PROBE
from evenbench.errors import EvenbenchError, UnavailableError
from evenbench.system.process.tool import ToolError, run_tool
from evenbench.util import cache
from evenbench.util.files import sha256_of, short_hash, slug
from evenbench.util.progress import Progress

RUNTIMES = ("podman", "docker", "apptainer")
GPU_FLAGS = {"podman": "--device=nvidia.com/gpu=all", "docker": "--gpus=all", "apptainer": "--nv"}


def describe_image(name: str, runtime: str, progress: Progress) -> Environment:
    """Describe an image, pulling it if need be. Trials name it by its id, so that a tag which moves changes nothing."""
    found = _find_runtime(name, runtime)
    try:
        if found == "apptainer":
            reference, version = _as_file(name, progress)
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
    choices: tuple[str, ...]
    if runtime != "auto":
        choices = (runtime,)
    elif image.endswith(".sif"):
        choices = ("apptainer",)
    else:
        choices = RUNTIMES
    for choice in choices:
        if shutil.which(choice):
            return choice
    raise UnavailableError(f"its image needs {' or '.join(choices)}. Install one")


def container_command(
    image: Image, name: str | None, mounts: Iterable[Path], cwd: Path, has_gpus: bool, cores: list[int]
) -> tuple[list[str], list[str]]:
    """Return a command that starts `sh` in it, and one that removes what is left of a container with a name."""
    runtime = image.runtime
    flags = [GPU_FLAGS[runtime]] if has_gpus else []
    flags += [_mount_flag(path) for path in sorted(set(mounts))]
    if runtime == "apptainer":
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
    removal = []
    if name:
        at_once = ["--time=0"] if runtime == "podman" else []
        removal = [runtime, "rm", "--force", *at_once, name]
    return [runtime, "run", *flags, "--entrypoint=/bin/sh", image.reference], removal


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
    run_tool([runtime, "pull", name], on_output=lambda line: progress.status(f"Pulling {name}: {line}"))
    return image_id()


def _as_file(name: str, progress: Progress) -> tuple[str, str]:
    """Return the path of an image's file for Apptainer, and its hash."""
    if name.endswith(".sif") and "://" not in name:
        if not os.path.isfile(name):
            raise ToolError(f"{name} does not exist")
        return name, sha256_of(Path(name))

    def pull(folder: Path) -> dict[str, Any]:
        progress.line(f"Pulling {name} (once)")
        source = name if "://" in name or name.startswith(("docker-archive:", "oci-archive:")) else f"docker://{name}"
        run_tool(["apptainer", "pull", str(folder / "image.sif"), source])
        return {"packages": {"image": sha256_of(folder / "image.sif")}}

    entry = cache.Entry(CACHE_NAMESPACE, f"{slug(name)}-{short_hash(name)}")
    return str(entry.path / "image.sif"), entry.ensure(pull, progress)["packages"]["image"]
