"""Run the user's client programs, such as ssh, kubectl and sky."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence

from evenbench.remote.sites.errors import SiteError, UnreachableError
from evenbench.util.program_output import readable_lines


def run_client(
    command: Sequence[str],
    stdin: bytes = b"",
    failure: type[SiteError] = UnreachableError,
    timeout_s: float = 120,
    env: Mapping[str, str] | None = None,
) -> str:
    """Return the command's output, or raise `failure` with the end of it."""
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, timeout=timeout_s, env=env, start_new_session=True
        )
    except OSError as error:
        raise SiteError(f"{command[0]} can't be run ({error.strerror}). Install it") from None
    except subprocess.TimeoutExpired:
        raise UnreachableError(f"{command[0]} gave no answer in {timeout_s:.0f} s") from None
    output = done.stdout.decode(errors="replace")
    if done.returncode:
        message = last_lines(done.stderr.decode(errors="replace")) or last_lines(output)
        raise failure(message or f"{command[0]} ended with status {done.returncode}")
    return output


def last_lines(output: str, count: int = 4) -> str:
    """Join the end of a program's output into one line, for a message."""
    return " ".join(readable_lines(output)[-count:])[-1000:]
