"""Install the evenbench that was shipped, once for each version of its code and of its lock."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Callable

#: Runs a command to its end, or raises with its last output.
RunCommand = Callable[..., None]
DESCRIBE = (
    "import platform, sys; assert sys.version_info >= (3, 11); print(sys.version, sys.base_prefix, platform.machine())"
)


class JobError(Exception):
    """The job can't go on. The message gives the cause."""


def ensure_harness(home: Path, code: Path, pip: Path | None, run: RunCommand, log: Callable[[str], None]) -> Path:
    """Return an interpreter that imports `code`."""
    python, identity = _find_python(run)
    lock = code / "evenbench/remote/sites/harness.txt"
    packages = home / "harness" / f"packages-{_hash(identity, lock.read_text())}"
    venv = home / "harness" / f"python-{_hash(str(packages), str(code))}"

    def install() -> None:
        log("Installing evenbench (once)")
        options = ["--require-hashes", "--no-deps", "--no-input", "--disable-pip-version-check", "--no-user"]
        run([python, "-m", "pip", "install", *options, "--target", packages, "-r", lock], PYTHONPATH=str(pip or ""))

    def link() -> None:
        run([python, "-m", "venv", "--without-pip", venv])
        (next(venv.glob("lib/*/site-packages")) / "evenbench.pth").write_text(f"{code}\n{packages}\n")

    _build_once(packages, install)
    _build_once(venv, link)
    return venv / "bin" / "python"


def _find_python(run: RunCommand) -> tuple[str, str]:
    """Return a Python of 3.11 or newer, and a text that identifies it."""

    def recent_enough() -> tuple[str, str] | None:
        for python in (sys.executable, *(f"python3.{minor}" for minor in (12, 13, 11, 14))):
            identity = _output([python, "-c", DESCRIBE])
            if identity:
                return python, identity
        return None

    found = recent_enough()
    uv = shutil.which("uv") or shutil.which("uv", path=str(Path.home() / ".local/bin"))
    if not found and uv:  # Cloud images often have an old Python, and uv.
        run([uv, "python", "install", "3.12"])
        python = _output([uv, "python", "find", "--no-project", "3.12"])
        found = python, _output([python, "-c", DESCRIBE])
    if not found:
        version = sys.version.split()[0]
        raise JobError(f"its Python is {version}, and evenbench needs 3.11. Name a newer one under the site's `python`")
    return found


def _output(command: list[str]) -> str:
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(command, stderr=subprocess.DEVNULL).decode().strip()
    return ""


def _build_once(folder: Path, build: Callable[[], None]) -> None:
    if (folder / "ready").exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            build()
            (folder / "ready").touch()


def _hash(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]
