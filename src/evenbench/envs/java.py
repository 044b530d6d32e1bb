"""A JDK and Maven: the machine's own where they fit, or else conda-forge's."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenbench.envs import CACHE_NAMESPACE, conda, lines
from evenbench.envs.maven import Maven
from evenbench.errors import EvenbenchError
from evenbench.system.process.tool import ToolError, run_tool
from evenbench.util import cache
from evenbench.util.files import short_hash
from evenbench.util.progress import Progress

LOCK = Path(__file__).with_name("toolchains") / "java.txt"
#: Those that Spark 4 supports.
VERSIONS = (17, 21)


@dataclass(frozen=True)
class Jdk:
    home: Path
    version: str


def find_jdk(progress: Progress) -> Jdk:
    compiler = shutil.which("javac")
    homes = (os.environ.get("JAVA_HOME"), compiler and Path(compiler).resolve().parents[1])
    for home in filter(None, homes):
        jdk = _jdk_at(Path(home))
        if jdk and int(jdk.version.partition(".")[0]) in VERSIONS:
            return jdk
    if jdk := _jdk_at(_provided(progress) / "lib" / "jvm"):
        return jdk
    raise EvenbenchError("the provided JDK is damaged. Run `evenbench env remove java`.")


def find_maven(progress: Progress) -> Maven:
    program = shutil.which("mvn") or _provided(progress) / "bin" / "mvn"
    return Maven(Path(program), find_jdk(progress).home, progress)


def compiled(source: Path, java_home: Path, jars: Path, progress: Progress) -> Path:
    """Return the folder of an adapter's classes, compiled beforehand so that no trial pays for it."""

    def build(folder: Path) -> dict[str, Any]:
        paths = ["-cp", f"{jars}/*", "-sourcepath", str(source.parent), "-d", str(folder)]
        try:
            run_tool([f"{java_home}/bin/javac", "-proc:none", "--release", str(VERSIONS[0]), *paths, str(source)])
        except ToolError as error:
            raise EvenbenchError(f"cannot compile {source.name} against these jars: {error}") from None
        return {}

    beside = [path.read_text(encoding="utf-8") for path in sorted(source.parent.glob("*.java"))]
    entry = cache.Entry("staged", short_hash(source.name, beside, str(java_home), str(jars)))
    entry.ensure(build, progress)
    return entry.path


def _jdk_at(home: Path) -> Jdk | None:
    with suppress(OSError):
        version = re.search(r'JAVA_VERSION="(\d+(\.\d+)*)', (home / "release").read_text(errors="replace"))
        if version and (home / "bin" / "javac").exists():
            return Jdk(home, version[1])
    return None


def _provided(progress: Progress) -> Path:
    """Return the prefix of conda-forge's JDK and Maven, installing them once."""
    lock = LOCK.read_text(encoding="utf-8")

    def build(folder: Path) -> dict[str, Any]:
        progress.line("Installing a JDK and Maven from conda-forge (once), as this machine lacks one of them")
        locked = lines.of_kind("conda", lock.splitlines())
        if not conda.for_this_platform(locked):
            wanted = lines.of_kind("conda", LOCK.with_suffix(".in").read_text(encoding="utf-8").splitlines())
            locked = lines.of_kind("conda", conda.resolve(wanted, False, progress))
        versions, _ = conda.install(locked, folder, progress)
        return {"packages": versions}

    entry = cache.Entry(CACHE_NAMESPACE, f"java-{short_hash(lock, lines.this_platform(), str(cache.home()))}")
    entry.ensure(build, progress)
    return entry.path
