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
    "remote.agent.network",
    "remote.agent.supervisor",
    "remote.agent.slurm_queue",
    "remote.agent.server",
    "remote.agent.main",
)
#: Python 3.6, the `python3` of RHEL 8 and SLES 15, would evaluate the annotations. There they are taken out.
LOADER = """
import ast, sys, types

def without_annotations(source):
    tree = ast.parse(source.replace("from __future__ import annotations", ""))
    for node in ast.walk(tree):
        for field in ("annotation", "returns"):
            if getattr(node, field, None):
                setattr(node, field, ast.copy_location(ast.NameConstant(None), node))
    return tree

for name, source in SOURCES:
    module = sys.modules["evenbench." + name] = types.ModuleType(name)
    if sys.version_info < (3, 7):
        source = without_annotations(source)
    exec(compile(source, name + ".py", "exec"), module.__dict__)
module.main()
"""


@cache
def agent_program() -> bytes:
    sources = [(name, (PACKAGE / f"{name.replace('.', '/')}.py").read_text(encoding="utf-8")) for name in MODULES]
    return f"SOURCES = {sources!a}\n{LOADER}".encode()
