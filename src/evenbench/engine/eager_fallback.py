"""Find the signs that `torch.compile` ran code eagerly, in a trial's output and in how it was started.

They also cover programs that never call `trial.steps`. `trial.py` asks PyTorch itself, in case the output is silenced.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evenbench.records.plan import Contender

#: Each switches it off when it is 1.
SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
LIMIT = re.compile(rb"torch\._dynamo hit config\.(\w+) \((\d+)\)(?:\n.*function: '([^'\n]{1,80})')?")
SUPPRESSED = re.compile(rb"WON'T CONVERT (\S{1,80}) ")
COMPILES = re.compile(rb"torch[._-]compile|jit_compile|from torch import .*\bcompile")


def fallback_in_log(log: Path) -> str | None:
    output = b""
    with suppress(OSError):
        output = log.read_bytes()
    if found := LIMIT.search(output):
        setting, count, function = (part.decode(errors="replace") for part in found.groups(b"a function"))
        return f"gave up on {function} after compiling it for {count} shapes or other cases ({setting})"
    if found := SUPPRESSED.search(output):
        return f"gave up on {found[1].decode(errors='replace')} after an error that was suppressed"
    return None


def fallback_by_switch(contender: Contender, env: Mapping[str, str], folder: Path) -> str | None:
    """Name the variable that switches it off, if the contender's command or scripts ask for it."""
    command = contender.command or ""
    switch = next((name for name in SWITCHES if env.get(name) == "1" or f"{name}=1" in command), None)
    if not switch:
        return None
    sources = [command.replace(switch, "").encode(errors="replace")]
    for name in contender.files:
        if Path(name).suffix in (".py", ".sh", ""):
            with suppress(OSError):
                sources.append((folder / name).read_bytes())
    return f"was switched off by {switch}" if any(map(COMPILES.search, sources)) else None
