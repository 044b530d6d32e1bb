"""Run an external program, such as uv, to its end."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from evenbench.errors import EvenbenchError
from evenbench.system.process.tree import LaunchError, ProcessTree
from evenbench.util.files import read_tail

WATCHED_BYTES = 32_000


class ToolError(EvenbenchError):
    """An external program failed. The message is the end of its output."""


def run_tool(
    argv: Sequence[str],
    env: Mapping[str, str] | None = None,
    on_output: Callable[[str], None] = lambda _: None,
    timeout_s: float = 3600,
) -> str:
    """Return the program's output, passing the end of it to `on_output` meanwhile."""
    scratch = Path(tempfile.mkdtemp(prefix="evenbench-"))
    log = scratch / "log"
    try:
        tree = ProcessTree(argv, {**os.environ, **(env or {})}, scratch, log, scratch=scratch)
    except LaunchError as error:
        raise ToolError(f"cannot start {argv[0]}: {error}") from None
    with tree:
        while tree.poll(0.25) is None:
            on_output(read_tail(log, WATCHED_BYTES))
            if time.monotonic() - tree.started > timeout_s:
                raise ToolError(f"{argv[0]} did not finish in {timeout_s:.0f} s")
        output = log.read_text(errors="replace")
    assert tree.exit
    if tree.exit.status != 0:
        raise ToolError(" ".join(" ".join(output.strip().splitlines()[-12:]).split()) or "it said nothing")
    return output


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()
