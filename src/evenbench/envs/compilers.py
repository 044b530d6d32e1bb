"""The compilers that some contenders need from the system."""

from __future__ import annotations

import os
import shutil
import subprocess

from evenbench.errors import UnavailableError

#: For each language: the variable that names its compiler, and the usual names.
COMPILERS = {"C": ("CC", ("gcc",)), "C++": ("CXX", ("g++", "clang++"))}
ADVICE = "Install one: `apt install build-essential`, or on macOS `xcode-select --install`"


def find_compiler(language: str) -> str | None:
    variable, usual = COMPILERS[language]
    chosen = os.environ.get(variable, "").split()[:1]  # Flags may follow its name.
    for name in chosen or usual:
        if path := shutil.which(name):
            return path
    return None


def compiles_for_new_cpus() -> bool:
    """True if a C++ compiler is here that knows the instructions of today's x86-64 CPUs, as gcc does from 11 on."""
    compiler = find_compiler("C++")
    if not compiler:
        return False
    command = [compiler, "-march=sapphirerapids", "-fsyntax-only", "-x", "c++", os.devnull]
    return subprocess.run(command, capture_output=True).returncode == 0


def require_compiler(language: str) -> None:
    if not find_compiler(language):
        raise UnavailableError(f"it needs a {language} compiler, and this machine has none. {ADVICE}")
