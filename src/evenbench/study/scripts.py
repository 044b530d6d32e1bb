"""Finds the user's files that a run must keep for a contender."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from evenbench.study.contenders import DeclaredContender
from evenbench.study.listed_files import MAX_FILE_BYTES, MAX_FILES, listed_files
from evenbench.util.python_source import imports_of
from evenbench.util.secret_patterns import is_secret_file
from evenbench.util.shell_words import simple_commands

SHELLS = re.compile(r"(ba|da|k|z)?sh")
PYTHONS = re.compile(r"(python|pypy)[\d.]*|torchrun|deepspeed")
OTHER_INTERPRETERS = re.compile(r"perl|ruby|node|julia|Rscript|lua|php")
#: They run the command that follows their options.
WRAPPERS = re.compile(r"env|exec|time|timeout|nice|nohup|taskset|numactl|stdbuf|srun|mpirun|then|do|else|if|[!{]")
#: An option, a variable, or a wrapper's number.
NO_PROGRAM = re.compile(r"-.*|\w+=.*|[\d.,-]+[smh]?", re.S)
SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin")


def files_of(contender: DeclaredContender, folder: Path) -> list[str]:
    """Return its `files`, the scripts that its command runs and the modules beside them that they import."""
    files = [*listed_files(contender, folder), *_scripts_in(contender.config.command or "", folder)]
    return sorted({os.path.relpath(file, folder) for file in files})


def _scripts_in(line: str, here: Path) -> Iterator[Path]:
    for command in simple_commands(line):
        before = ""
        # The program whose arguments these are, or nothing while that is still to come.
        program = ""
        for word in (word.text for word in command):
            script = here / (f"{word.replace('.', '/')}.py" if before == "-m" else word)
            if before == "cd":
                here = here / word
            elif SHELLS.fullmatch(program) and re.fullmatch(r"-[a-z]*c", before):
                yield from _scripts_in(word, here)
            elif _is_script(script, word, program):
                is_python = script.suffix == ".py" or PYTHONS.fullmatch(program) or b"python" in _shebang(script)
                root = here if before == "-m" else script.parent
                yield from _with_imports(script, root) if is_python else [script]
                program = "a script"
            name = os.path.basename(word)
            if _is_interpreter(name) or not (program or NO_PROGRAM.fullmatch(word) or WRAPPERS.fullmatch(name)):
                program = name
            elif _is_interpreter(program) and before in ("-m", "-c", "-e"):
                program = "a script"  # What follows is its arguments.
            before = word


def _is_interpreter(name: str) -> bool:
    return any(names.fullmatch(name) for names in (SHELLS, PYTHONS, OTHER_INTERPRETERS))


def _is_script(file: Path, word: str, program: str) -> bool:
    """True for a `.py` or `.sh` file, and for any other text of the user's that the command runs."""
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return False
    if file.suffix in (".py", ".sh"):
        return True
    if is_secret_file(file.name) or _is_installed(file) or file.stat().st_size > MAX_FILE_BYTES:
        return False
    if not program and "/" not in word:
        return False  # The shell looks for it in PATH.
    return bool(_shebang(file)) or ((not program or _is_interpreter(program)) and b"\0" not in _head(file))


def _is_installed(file: Path) -> bool:
    """True for a program of the system or of an environment, which works only where it lies."""
    prefix = file.parent.parent
    in_environment = file.parent.name == "bin" and any(map(Path.exists, (prefix / "pyvenv.cfg", prefix / "conda-meta")))
    return in_environment or str(file.parent) in SYSTEM_FOLDERS


def _shebang(file: Path) -> bytes:
    head = _head(file)
    return head.partition(b"\n")[0] if head.startswith(b"#!") else b""


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(1024)


def _with_imports(script: Path, root: Path) -> list[Path]:
    """Return a script and the modules under `root` that it imports, directly or not."""
    found = [script]
    for file in found:  # It grows as modules are found.
        for path in _imported_files(file, root):
            if len(found) < MAX_FILES and path not in found:
                found.append(path)
    return found


def _imported_files(file: Path, root: Path) -> list[Path]:
    candidates = []
    for imported in imports_of(file):
        stem = root
        if imported.level:
            stem = Path(os.path.normpath(file.joinpath(*[".."] * imported.level)))
        for part in imported.parts:
            stem /= part
            candidates += [stem.with_suffix(".py"), stem / "__init__.py"]
    return [path for path in candidates if os.path.isfile(path)]
