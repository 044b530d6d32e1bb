"""Finds the user's files that a run must keep for a contender."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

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
WORKING_FOLDER = re.compile(r"^(\$PWD|\$\{PWD\}|\$\(pwd\))(?=/|$)")
OWN_FOLDER = re.compile(r"""\$\(dirname +"?\$(0|\{0\}|\{BASH_SOURCE(\[0\])?\})"?\)""")
MAX_WRAPPER_BYTES = 2**17
Language = Literal["python", "shell", "other"]


class Script(NamedTuple):
    path: Path
    language: Language
    #: Where it is started, and where its imports are looked for.
    cwd: Path
    root: Path
    is_sourced: bool


def files_of(contender: DeclaredContender, folder: Path) -> list[str]:
    """Return its `files`, the scripts that it runs, directly or not, and the modules that they import."""
    files = list(listed_files(contender, folder))
    for script in scripts_of(contender.config.command or "", folder):
        files.append(script.path)
        if script.language == "python":
            for root in (script.root, *_import_folders(contender, folder)):
                files += with_imports(script.path, root)
    return sorted({os.path.relpath(file, folder) for file in files})


def with_their_imports(scripts: list[Path], folder: Path) -> list[str]:
    return [os.path.relpath(file, folder) for script in scripts for file in with_imports(script, script.parent)]


def scripts_of(command: str, folder: Path) -> list[Script]:
    return _with_wrapped(_scripts_in(command, folder), folder)


def _import_folders(contender: DeclaredContender, folder: Path) -> list[Path]:
    """Return the folders on a PYTHONPATH that it sets."""
    words = (word.text for words in simple_commands(contender.config.command or "") for word in words)
    values = [word.removeprefix("PYTHONPATH=") for word in words if word.startswith("PYTHONPATH=")]
    names = os.pathsep.join([contender.config.env.get("PYTHONPATH", ""), *values]).split(os.pathsep)
    folders = (Path(os.path.normpath(folder / WORKING_FOLDER.sub(".", name))) for name in names if name)
    return [path for path in folders if os.path.isdir(path) and "site-packages" not in path.parts]


def _with_wrapped(scripts: Iterable[Script], folder: Path) -> list[Script]:
    """Add the scripts in the study's folder that the shell scripts among these run."""
    found = {script.path: script for script in scripts}
    wrappers = [script for script in found.values() if script.language == "shell"]
    for wrapper in wrappers:  # It grows as wrappers are found.
        if wrapper.path.stat().st_size > MAX_WRAPPER_BYTES:
            continue
        for script in _scripts_in(_text_of(wrapper), wrapper.cwd):
            # A sourced file is often where the keys are.
            is_wanted = script.path.is_relative_to(folder) and not script.is_sourced
            if is_wanted and script.path not in found and len(found) < MAX_FILES:
                found[script.path] = script
                if script.language == "shell":
                    wrappers.append(script)
    return list(found.values())


def _text_of(wrapper: Script) -> str:
    """Return a shell script's text, with its own folder filled in."""
    own_folder = os.path.relpath(wrapper.path.parent, wrapper.cwd)
    return OWN_FOLDER.sub(lambda _: own_folder, os.fsdecode(wrapper.path.read_bytes()))


def _scripts_in(line: str, here: Path) -> Iterator[Script]:
    for command in simple_commands(line):
        before = ""
        # The program whose arguments these are, or nothing while that is still to come.
        program = ""
        for word in (WORKING_FOLDER.sub(".", word.text) for word in command):
            file = Path(os.path.normpath(_module_file(here, word) if before == "-m" else here / word))
            if before == "cd":
                here = here / word
            elif SHELLS.fullmatch(program) and re.fullmatch(r"-[a-z]*c", before):
                yield from _scripts_in(word, here)
            elif _is_script(file, word, program):
                root = here if before == "-m" else file.parent
                yield Script(file, _language(file, program), here, root, is_sourced=before in ("source", "."))
                program = "a script"
            name = os.path.basename(word)
            if _is_interpreter(name) or not (program or NO_PROGRAM.fullmatch(word) or WRAPPERS.fullmatch(name)):
                program = name
            elif _is_interpreter(program) and before in ("-m", "-c", "-e"):
                program = "a script"  # What follows is its arguments.
            before = word


def _module_file(here: Path, module: str) -> Path:
    """Return the file that `python -m` runs."""
    stem = module.replace(".", "/")
    main = here / stem / "__main__.py"
    return main if os.path.isfile(main) else here / f"{stem}.py"


def _language(script: Path, program: str) -> Language:
    if script.suffix == ".py" or PYTHONS.fullmatch(program) or b"python" in _shebang(script):
        return "python"
    is_shell = (
        script.suffix == ".sh" or SHELLS.fullmatch(program) or re.search(rb"\b(ba|da|k|z)?sh\b", _shebang(script))
    )
    return "shell" if is_shell else "other"


def _is_interpreter(name: str) -> bool:
    return any(names.fullmatch(name) for names in (SHELLS, PYTHONS, OTHER_INTERPRETERS))


def _is_script(file: Path, word: str, program: str) -> bool:
    """True for a file with a script's suffix, and for any other text of the user's that the command runs."""
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return False
    if file.suffix in (".py", ".sh", ".awk"):
        return True
    if is_secret_file(file.name) or is_installed(file) or file.stat().st_size > MAX_FILE_BYTES:
        return False
    if not program and "/" not in word:
        return False  # The shell looks for it in PATH.
    return bool(_shebang(file)) or ((not program or _is_interpreter(program)) and b"\0" not in _head(file))


def is_installed(file: Path) -> bool:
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


def with_imports(script: Path, root: Path, passed_over: Container[Path] = ()) -> list[Path]:
    """Return a script and the modules under `root` that it imports, directly or through others of them."""
    found = [script]
    for file in found:  # It grows as modules are found.
        for path in _imported_files(file, root):
            if len(found) < MAX_FILES and path not in found and path not in passed_over:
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
