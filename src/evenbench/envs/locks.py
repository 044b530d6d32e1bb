"""Locks: every package by name, version and hash."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

from evenbench.envs import conda, lines
from evenbench.envs.java import find_maven
from evenbench.envs.uv import explained, run_uv
from evenbench.errors import EvenbenchError, UnavailableError
from evenbench.system.process.tool import ToolError
from evenbench.util import cache
from evenbench.util.files import short_hash, write_atomically
from evenbench.util.progress import Progress

OLDEST_PYTHON = "3.11"
#: For an index that a firewall may hide, and that can be done without.
ONE_QUICK_TRY = {"UV_HTTP_RETRIES": "0", "UV_HTTP_CONNECT_TIMEOUT": "5"}


def compile_lock(requirements: list[str], preferred: str, progress: Progress, universal: bool) -> str:
    """Resolve requirements, keeping the Python versions of the `preferred` lock wherever they still fit."""
    kinds = ("python", "build", "torch-backend")
    lock = [f"{kind}:{line.target}" for kind in kinds for line in lines.of_kind(kind, requirements)]
    from_index = lines.for_uv(requirements)
    if from_index and lines.uses_condas_python(requirements):
        raise EvenbenchError(f"its Python is conda-forge's, so write {from_index[0]} as conda:{from_index[0]}")
    if from_index:
        kept = "\n".join(lines.for_uv(preferred.splitlines()))
        lock += _compile_python(requirements, kept, progress, universal).splitlines()
    if wanted := lines.of_kind("conda", requirements):
        lock += conda.resolve(wanted, universal, progress)
    if wanted := lines.of_kind("maven", requirements):
        lock += find_maven(progress).resolve(wanted)
    return "".join(f"{line}\n" for line in lock)


def _compile_python(requirements: list[str], preferred: str, progress: Progress, universal: bool) -> str:
    with tempfile.TemporaryDirectory(prefix="evenbench-") as folder:
        source = Path(folder, "requirements.in")
        lock = Path(folder, "lock.txt")
        excluded = Path(folder, "excluded")
        source.write_text("\n".join(lines.for_uv(requirements)), encoding="utf-8")
        excluded.write_text("\n".join(line.target for line in lines.of_kind("exclude", requirements)), encoding="utf-8")
        lock.write_text(preferred, encoding="utf-8")
        arguments = ["pip", "compile", str(source), "-o", str(lock), "--python", sys.executable, "--quiet"]
        arguments += ["--generate-hashes", "--no-header", "--no-annotate", "--excludes", str(excluded)]
        backend = lines.torch_backend(requirements)
        arguments += backend
        if universal:
            arguments.append("--universal")
        if pinned := lines.of_kind("python", requirements):
            arguments += ["--python-version", pinned[0].target]
        elif universal:
            arguments += ["--python-version", OLDEST_PYTHON]
        try:
            run_uv(arguments, "Locking", progress, ONE_QUICK_TRY if backend else None)
        except ToolError as error:
            raise explained(error, f"lock {', '.join(requirements)}") from None
        return lock.read_text(encoding="utf-8")


def requirements_of(lock_file: Path) -> list[str]:
    return lock_file.with_suffix(".in").read_text(encoding="utf-8").strip().splitlines()


def lock_for(
    base: Path | None, packages: list[str], progress: Progress, universal: bool = False, preferred: str = ""
) -> str:
    """Return a committed lock, or that lock with other packages pinned, which is resolved once and kept.

    It keeps the versions of the `preferred` lock, if there is one, and otherwise the committed lock's.
    """
    # A runner whose packages are not all on the index has only its requirements.
    committed = base.read_text(encoding="utf-8") if base and base.exists() else ""
    from_conda = lines.of_kind("conda", committed.splitlines())
    lacks_platform = bool(from_conda) and not conda.for_this_platform(from_conda)
    if not packages and not lacks_platform and (committed or not base):
        return committed
    pinned = set(map(lines.package_name, packages))
    base_requirements = requirements_of(base) if base else []
    if lines.uses_condas_python(packages):  # It takes nothing from the index, so the user names all that it needs.
        base_requirements = [line for line in base_requirements if not lines.for_uv([line])]
    # A line with extras or markers stays, so that `jax==X` keeps `jax[cuda12]`. Any other gives way.
    kept = [line for line in base_requirements if "[" in line or ";" in line or lines.package_name(line) not in pinned]
    requirements = kept + packages
    target = universal or (sys.version_info[:2], sys.platform)
    entry = cache.Entry("locks", short_hash(preferred or committed, requirements, target))

    def resolve(folder: Path) -> dict[str, Any]:
        progress.line(f"Locking {', '.join(packages or requirements)}")
        try:
            return {"lock": compile_lock(requirements, preferred or committed, progress, universal)}
        except EvenbenchError as error:
            if lacks_platform and not packages:
                raise UnavailableError(f"it has no build for {lines.this_platform()} ({error})") from None
            raise

    return str(entry.ensure(resolve, progress)["lock"])


def update_locks(folder: Path, progress: Progress) -> None:
    """Resolve every `NAME.in` of a runner afresh, for all platforms, into `NAME.txt`."""
    for source in sorted(folder.glob("*.in")):
        lock = source.with_suffix(".txt")
        try:
            write_atomically(lock, compile_lock(requirements_of(lock), "", progress, universal=True))
        except EvenbenchError as error:
            if lock.exists() or not lock.stem.endswith(("-cuda", "-mps")):
                raise
            progress.warn(f"{source.name} is left to the machines that have its device: {error}")
        else:
            progress.line(f"Wrote {lock}")
