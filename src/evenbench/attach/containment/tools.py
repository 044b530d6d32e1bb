"""Stands in for the shell's file tools in a trial that has no mount namespace."""

from __future__ import annotations

import os
import re
import shutil
import signal
import sys

from evenbench.attach.containment import builtin_files
from evenbench.attach.containment.patching import refusal, settings
from evenbench.attach.containment.view import View


def main() -> None:
    """Take what to do, the tool's name, and its own arguments. The harness's `shell_tools` has the roles."""
    role, tool, *words = sys.argv[1:]
    try:
        _stand_in(role, tool, words)
    except OSError as error:
        print(f"Error: {tool}: {error}", file=sys.stderr, flush=True)
        if role.startswith("stop:"):  # The shell would go on to train without what this was to prepare.
            os.kill(os.getppid(), signal.SIGTERM)
        sys.exit(1)


def _stand_in(role: str, tool: str, words: list[str]) -> None:
    view = View(settings["folder"], settings["real"], settings["study"])
    operands = [word for word in words if not word.startswith("-")]
    flags = "".join(word[1:] if word[:2] != "--" else word[2:3] for word in words if word.startswith("-"))
    if role == "redirect":
        operator, path = words
        print(view.for_reading(path) if operator == "<" else view.for_writing(path, operator in (">>", "&>>", "<>")))
    elif role == "read":
        _run(tool, [view.for_reading(word) if word in operands and view.exists(word) else word for word in words])
    elif role == "write":
        _run(tool, [view.for_writing(word) if word in operands else word for word in words])
    elif role.startswith("stop:"):
        if any(re.match(role[len("stop:") :], word) for word in words):
            raise refusal(" ".join([tool, *words]))
        _run(tool, words)
    elif "t" in flags.lower() and tool in ("cp", "ln", "mv"):  # These change which operand is the target.
        raise refusal(" ".join([tool, *words]))
    else:
        builtin_files.redirect(view)
        _imitate(tool, flags, operands)


def _run(tool: str, words: list[str]) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    path = [folder for folder in os.get_exec_path() if folder != settings["tools"]]
    os.execv(shutil.which(tool, path=os.pathsep.join(path)) or tool, [tool, *words])


def _imitate(tool: str, flags: str, operands: list[str]) -> None:
    if tool in ("cp", "ln", "mv"):
        *sources, target = operands if len(operands) > 1 else [*operands, "."]
        is_into = os.path.isdir(target) and not (tool == "ln" and "n" in flags and os.path.islink(target))
        for source in sources:
            _transfer(
                tool, flags, source, os.path.join(target, os.path.basename(source.rstrip("/"))) if is_into else target
            )
        return
    for path in operands:
        if tool == "mkdir" and "p" in flags:
            os.makedirs(path, exist_ok=True)
        elif tool == "mkdir":
            os.mkdir(path)
        elif tool == "rmdir":
            os.rmdir(path)
        elif "r" in flags.lower() and os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif "f" not in flags or os.path.lexists(path):
            os.remove(path)


def _transfer(tool: str, flags: str, source: str, target: str) -> None:
    if tool == "ln":
        if "f" in flags and os.path.lexists(target):
            os.remove(target)
        link = os.symlink if "s" in flags else os.link
        link(source, target)
    elif "n" in flags and os.path.lexists(target):
        return
    elif tool == "mv":
        shutil.move(source, target)
    elif os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)
