"""Contain a shell's own writes where there is no mount namespace, or stop before them."""

from __future__ import annotations

import re
import shlex
import sys
from pathlib import Path

from tree_sitter import Node

from evenbench.engine.failures import TrialError
from evenbench.engine.writes.command_text import CommandText, file_redirects, nodes_under, parse, text_of, tool_named

#: What `attach.containment.tools` does in each tool's place.
ROLES = {
    # It runs the tool on the paths where the trial's view has its operands.
    **dict.fromkeys(("cat", "grep", "head", "tail", "wc"), "read"),
    **dict.fromkeys(("tee", "touch"), "write"),
    **dict.fromkeys(("cp", "ln", "mkdir", "mv", "rm", "rmdir"), "imitate"),
    # It stops the command if an argument matches, since what these write can't be told from their arguments.
    **dict.fromkeys(("gunzip", "gzip", "install", "rsync", "tar", "truncate", "unzip", "wget", "zip"), "stop:"),
    "curl": r"stop:-[a-zA-Z]*[oO]$|--output|--remote-name",
    "dd": r"stop:of=(?!/dev/)",
    "find": r"stop:-delete$",
    "sed": r"stop:-[a-zA-Z]*i|--in-place",
}
CHANGING = ("write", "imitate")
BUCKET_TOOLS = {"aws", "gcloud", "gsutil", "s3cmd", "s5cmd"}
BUCKET_CHANGES = {"cp", "del", "mv", "put", "rm", "rsync", "sync"}


def refuse_bucket_tools(text: CommandText) -> None:
    for words in text.programs:
        if Path(words[0]).name in BUCKET_TOOLS and BUCKET_CHANGES.intersection(words):
            operands = [word for word in words if not word.startswith("-")]
            addresses = [word for word in operands if re.match(r"(s3|gs)://", word)]
            # What follows the source of a download is its target.
            if addresses and (operands[-1] in addresses or {"mv", "rm"}.intersection(words)):
                raise _refusal(addresses[-1], "Take that step out of the command")


def with_private_files(command: str, text: CommandText, tools: Path) -> str:
    """Return a command whose `>`, `<` and file tools lead into the trial's view."""
    if text.inner_outputs:
        raise _refusal(text.inner_outputs[0], "Move that `>` from the shell script into the command itself")
    # By their paths, since BusyBox's shell runs its own tools whatever the PATH says.
    names = [(node, tool_named(text_of(node))) for node in nodes_under(parse(command)) if node.type == "command_name"]
    command = _replaced(command, [(node, shlex.quote(str(tools / name))) for node, name in names if name in ROLES])
    for words in CommandText.of(command, text.folder).programs:
        name = tool_named(words[0])
        if name != words[0] and ROLES.get(name) in CHANGING:
            raise _refusal(words[-1], f"Call {name} without its folder")
    redirect = shlex.quote(str(tools / "redirect"))
    found = [
        (target, f'"$({redirect} {shlex.quote(operator)} {text_of(target)})"')
        for operator, target in file_redirects(parse(command))
    ]
    return _replaced(command, found)


def write_tools(tools: Path, text: CommandText, staged: Path, in_image: bool) -> None:
    """Write stand-ins for the tools that change files, and for any other that the command names."""
    tools.mkdir()
    python = '"$(command -v python3 || command -v python)"' if in_image else shlex.quote(sys.executable)
    start = f"import sys; sys.path.append({str(staged)!r}); from evenbench.attach.containment.tools import main; main()"
    named = set(map(tool_named, text.words))
    roles = {name: role for name, role in ROLES.items() if name in named or role in CHANGING}
    for name, role in (roles | {"redirect": "redirect"}).items():
        script = f'#!/bin/sh\nexec {python} -ISc {shlex.join([start, role, name])} "$@"\n'
        (tools / name).write_text(script, encoding="utf-8")
        (tools / name).chmod(0o755)


def _replaced(command: str, changes: list[tuple[Node, str]]) -> str:
    source = command.encode(errors="surrogateescape")
    last = len(source)
    for node, text in sorted(changes, key=lambda change: -change[0].start_byte):
        if node.end_byte <= last:
            source = source[: node.start_byte] + text.encode(errors="surrogateescape") + source[node.end_byte :]
            last = node.start_byte
        else:
            raise _refusal(text_of(node), "Give that file a plainer name")
    return source.decode(errors="surrogateescape")


def _refusal(target: str, advice: str) -> TrialError:
    return TrialError(
        f"was not started, since its write to {target} can't be contained. {advice}, or pass --no-attach to allow it"
    )
