"""What the programs that prepare a model share: each does one step for the harness, and says why if it can't."""

from __future__ import annotations

import json
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evenbench.runners.inference_job import Inputs, read_inputs

#: What cloudpickle gives as the file of a function that was defined inside another.
COPIED_CODE = "<dynamic-code>"
Request = dict[str, Any]
Step = Callable[[Request, Path], dict[str, Any]]


class UserError(Exception):
    """A setting or a file of the user's is wrong, for every runtime."""


def run_step(steps: Mapping[str, Step]) -> None:
    """Do the step that a request file names, and write what it found or what went wrong beside that file."""
    path = Path(sys.argv[1])
    request = json.loads(path.read_text(encoding="utf-8"))
    try:
        outcome = {"facts": steps[request["step"]](request, Path(request["target"]))}
    except UserError as error:
        outcome = {"mistake": {"text": str(error)}}
    except (Exception, SystemExit) as error:
        outcome = {"failure": {"text": explained(error), "trace": traceback.format_exc()}}
    path.with_suffix(".outcome").write_text(json.dumps(outcome), encoding="utf-8")


def explained(error: BaseException) -> str:
    """Give the first cause, which is where an exporter names the operator, and the user's line if that led to it."""
    while error.__cause__:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # OpenVINO lists what it lacks below a heading, each after two dashes.
    listed = [line[3:] for line in lines if line.startswith("-- ")]
    said = (listed or [line for line in lines if not line.endswith(":")] or [""])[0]
    place = ""
    for frame in traceback.extract_tb(error.__traceback__):
        if is_users_file(frame.filename):
            place = f", at {Path(frame.filename).name}:{frame.lineno}: {frame.line}"
        elif frame.filename == COPIED_CODE:
            place = f", in {frame.name}() at line {frame.lineno}"
    return f"{type(error).__name__}: {said[:300].rstrip('.')}{place[:200]}"


def is_users_file(name: str) -> bool:
    path = Path(name)
    ours = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
    return path.is_file() and "site-packages" not in path.parts and not any(map(path.is_relative_to, ours))


def calibration_batches(request: Request) -> Iterator[Inputs]:
    return map(read_inputs, sorted(Path(request["inputs"]).glob("calibration-*.npz")))
