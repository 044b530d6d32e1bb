"""The lines of a requirements list or a lock. Those that start with a kind, such as `conda:`, are not for uv."""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

#: By conda's names, each with the classifier of its native jars.
PLATFORMS = {
    "linux-64": "linux-x86_64",
    "linux-aarch64": "linux-arm64",
    "osx-64": "macosx-x86_64",
    "osx-arm64": "macosx-arm64",
}
PART = r"\w[\w.+-]*"
#: For each kind of line: its pattern, whose first group is the name, and an example.
FORMS = {
    "build": (r"([\w.-]+)=\S+", "build:cmake.define.GGML_BLAS=ON"),
    "conda": (rf"({PART})[\w.*,<>=!|+ -]*", "conda:openjdk=17"),
    "exclude": (rf"({PART})", "exclude:tensorflow"),
    "torch-backend": (r"(cpu)", "torch-backend:cpu"),
    "python": (r"(3|conda)(\.\d+)?", "python:3.11"),
    "maven": (
        rf"({PART}:{PART})(:{PART}){{1,2}}( --exclude={PART}:{PART}| --no-deps)*",
        "maven:GROUP:ARTIFACT:VERSION",
    ),
}


@dataclass(frozen=True)
class PackageLine:
    """A line without its kind: what it names, and its `--option=value` pairs."""

    target: str
    options: list[tuple[str, str]]

    def values_of(self, option: str) -> list[str]:
        return [value for name, value in self.options if name == option]

    @property
    def has_no_deps(self) -> bool:
        """True if it is taken without what it depends on."""
        return bool(self.values_of("no-deps"))

    @property
    def sha256(self) -> str:
        return "".join(self.values_of("hash")).removeprefix("sha256:")


def this_platform() -> str:
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    if sys.platform == "darwin":
        return "osx-arm64" if is_arm else "osx-64"
    return "linux-aarch64" if is_arm else "linux-64"


def for_uv(lines: Iterable[str]) -> list[str]:
    return [line for line in lines if line.strip() and line.partition(":")[0] not in FORMS]


def of_kind(kind: str, lines: Iterable[str]) -> list[PackageLine]:
    found = []
    for line in lines:
        if line.startswith(f"{kind}:"):
            target, *options = line.removeprefix(f"{kind}:").strip().split(" --")
            parts = [option.partition("=") for option in options]
            found.append(PackageLine(target, [(name, value) for name, _, value in parts]))
    return found


def torch_backend(lines: Iterable[str]) -> list[str]:
    """Return uv's options that take PyTorch from its own index, if a line asks for that."""
    return [f"--torch-backend={line.target}" for line in of_kind("torch-backend", lines)]


def uses_condas_python(lines: Iterable[str]) -> bool:
    """True if the interpreter is the one among the conda-forge packages, so that it can import the others."""
    return "python:conda" in lines


def package_name(requirement: str) -> str:
    """Return the name that a requirement pins. Raises ValueError, with an example of the right form."""
    kind, _, rest = requirement.partition(":")
    if kind in FORMS:
        pattern, example = FORMS[kind]
        if match := re.fullmatch(pattern, rest.strip()):
            return f"{kind}:{match[1]}"
        raise ValueError(f"{requirement!r} is not a requirement, such as {example}")
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        raise ValueError(f"{requirement!r} is not a requirement, such as torch==2.9.1") from None
