"""The agent as one file, which any Python can run from a pipe or a folder."""

from __future__ import annotations

from functools import cache
from pathlib import Path

AGENT = Path(__file__).parents[1] / "agent"
#: Each imports only those before it.
MODULES = ("places", "harness", "supervisor", "desk", "main")
LOADER = """
import sys, types
for name, source in SOURCES:
    module = sys.modules["evenbench.remote.agent." + name] = types.ModuleType(name)
    exec(compile(source, name + ".py", "exec"), module.__dict__)
module.main()
"""


@cache
def agent_program() -> bytes:
    sources = [(name, (AGENT / f"{name}.py").read_text(encoding="utf-8")) for name in MODULES]
    return f"SOURCES = {sources!a}\n{LOADER}".encode()
