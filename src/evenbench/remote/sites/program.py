"""The agent as one file, which any Python can run from a pipe or a folder."""

from __future__ import annotations

from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[2]
#: Each imports only those before it.
MODULES = (
    "store.listing",
    "remote.agent.layout",
    "remote.agent.transfer",
    "remote.agent.install",
    "remote.agent.supervisor",
    "remote.agent.server",
    "remote.agent.main",
)
LOADER = """
import sys, types
for name, source in SOURCES:
    module = sys.modules["evenbench." + name] = types.ModuleType(name)
    exec(compile(source, name + ".py", "exec"), module.__dict__)
module.main()
"""


@cache
def agent_program() -> bytes:
    sources = [(name, (PACKAGE / f"{name.replace('.', '/')}.py").read_text(encoding="utf-8")) for name in MODULES]
    return f"SOURCES = {sources!a}\n{LOADER}".encode()
