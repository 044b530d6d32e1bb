"""Jars, locked by hash. Maven itself fetches them, so that the user's mirrors and proxies apply."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

from evenbench.envs.lines import PLATFORMS, PackageLine, this_platform
from evenbench.errors import EvenbenchError, UnavailableError
from evenbench.system.process.tool import ToolError, last_line, run_tool
from evenbench.util import cache
from evenbench.util.files import sha256_of
from evenbench.util.progress import Progress

PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1"
#: A line of the plugin's list: group, artifact, classifier, version and file.
LISTED = re.compile(r"^ *([^:\s]+):([^:]+):jar:(?:([^:]+):)?([^:]+):(?:compile|runtime):(/.*?\.jar)", re.M)
UNREACHABLE = ("Could not transfer", "offline mode", "transfer failed")


def downloads() -> Path:
    return cache.home() / "maven"


class Maven:
    def __init__(self, program: Path, java_home: Path, progress: Progress) -> None:
        self._program = program
        self._java_home = java_home
        self._progress = progress

    def resolve(self, wanted: list[PackageLine]) -> list[str]:
        jars = self._fetch(wanted, transitive=True)
        return [f"maven:{name} --hash=sha256:{sha256_of(path)}" for name, path in sorted(jars.items())]

    def install(self, locked: list[PackageLine], folder: Path) -> tuple[dict[str, str], int]:
        """Copy the jars into a folder, and return the versions by name and how many had to be downloaded."""
        foreign = tuple(classifier for name, classifier in PLATFORMS.items() if name != this_platform())
        wanted = [line for line in locked if not "".join(line.target.split(":")[3:]).startswith(foreign)]
        cached = set(downloads().rglob("*.jar"))
        jars = self._fetch(wanted, transitive=False)
        versions = {}
        folder.mkdir()
        for line in wanted:
            if line.target not in jars or sha256_of(jars[line.target]) != line.sha256:
                raise EvenbenchError(f"{line.target} is not the jar that was locked. Try `evenbench env remove --all`.")
            group, artifact, version, *classifier = line.target.split(":")
            shutil.copy(jars[line.target], folder / f"{group}-{jars[line.target].name}")
            versions[":".join(["maven", group, artifact, *classifier])] = version
        return versions, len(set(jars.values()) - cached)

    def _fetch(self, lines: list[PackageLine], transitive: bool) -> dict[str, Path]:
        with tempfile.TemporaryDirectory(prefix="evenbench-") as folder:
            pom = Path(folder, "pom.xml")
            listing = Path(folder, "jars.txt")
            pom.write_text(_pom(lines, transitive), encoding="utf-8")
            arguments = [str(self._program), "--batch-mode", "--file", str(pom), f"{PLUGIN}:list"]
            arguments += [f"-Dmaven.repo.local={downloads()}", f"-DoutputFile={listing}", "-DoutputEncoding=UTF-8"]
            arguments += ["-DincludeScope=runtime", "-DoutputAbsoluteArtifactFilename=true", "--update-snapshots"]
            env = {"JAVA_HOME": str(self._java_home), "PATH": f"{os.environ.get('PATH', '')}{os.pathsep}{os.defpath}"}
            try:
                run_tool(arguments, env, lambda output: self._progress.status(f"Maven: {last_line(output)}"))
            except ToolError as error:
                first_error = re.search(r"\[ERROR\] (.*?) -> \[Help", str(error))
                cause = (first_error[1] if first_error else str(error))[:600]
                if any(sign in str(error) for sign in UNREACHABLE):
                    advice = "Check the network, or name a mirror in ~/.m2/settings.xml"
                    raise UnavailableError(f"the Maven repository can't be reached ({cause}). {advice}") from None
                raise EvenbenchError(f"Maven failed: {cause}") from None
            listed = LISTED.findall(listing.read_text(encoding="utf-8"))
        return {
            ":".join(filter(None, (group, artifact, version, classifier))): Path(path)
            for group, artifact, classifier, version, path in listed
        }


def _pom(lines: list[PackageLine], transitive: bool) -> str:
    def fields(coordinates: str) -> str:
        parts = zip(("groupId", "artifactId", "version", "classifier"), coordinates.split(":"), strict=False)
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in parts)

    def dependency(line: PackageLine) -> str:
        excluded = line.values_of("exclude") if transitive and not line.has_no_deps else ["*:*"]
        exclusions = "".join(f"<exclusion>{fields(name)}</exclusion>" for name in excluded)
        return f"<dependency>{fields(line.target)}<exclusions>{exclusions}</exclusions></dependency>"

    body = f"{fields('evenbench:environment:1')}<dependencies>{''.join(map(dependency, lines))}</dependencies>"
    return f"<project><modelVersion>4.0.0</modelVersion>{body}</project>"
