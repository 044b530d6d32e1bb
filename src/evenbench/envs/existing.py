"""Describes an interpreter as it is, installing nothing."""

from __future__ import annotations

import json
from pathlib import Path

from evenbench.envs import Environment
from evenbench.errors import EvenbenchError
from evenbench.system.process.tool import ToolError, run_tool

MARK = "evenbench-probe:"
PROBE = f"""
import json, platform
try:
    from importlib.metadata import distributions
    found = [(d.metadata["Name"], d.version) for d in distributions()]
except ImportError:
    import pkg_resources
    found = [(d.project_name, d.version) for d in pkg_resources.working_set]
packages = dict((name.lower(), version) for name, version in reversed(found) if name)
print("{MARK}" + json.dumps(dict(python_version=platform.python_version(), packages=packages), sort_keys=True))
"""


def describe_interpreter(python: Path) -> Environment:
    try:
        output = run_tool([str(python), "-c", PROBE], timeout_s=120)
    except ToolError as error:
        raise EvenbenchError(f"{python} does not run as Python: {error}") from None
    if MARK not in output:
        raise EvenbenchError(f"{python} is not a Python interpreter. Give the path of one.")
    return Environment(python=python, **json.loads(output.partition(MARK)[2].splitlines()[0]))
