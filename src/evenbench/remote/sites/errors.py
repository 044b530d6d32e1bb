"""What goes wrong on a site, in the words of the program that said so."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence

from evenbench.errors import EvenbenchError
from evenbench.util.program_output import readable_lines


class SiteError(EvenbenchError):
    """The site's job can't go on."""


class UnreachableError(SiteError):
    """The site gave no answer. Its job may well be going on."""


def last_words(output: str, lines: int = 4) -> str:
    return " ".join(readable_lines(output)[-lines:])[-1000:]


def call(
    command: Sequence[str],
    given: bytes = b"",
    failure: type[SiteError] = UnreachableError,
    timeout_s: float = 120,
    env: Mapping[str, str] | None = None,
) -> str:
    """Run an engine's client, and return its output."""
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, timeout=timeout_s, env=env, start_new_session=True
        )
    except OSError as error:
        raise SiteError(f"{command[0]} can't be run ({error.strerror}). Install it") from None
    except subprocess.TimeoutExpired:
        raise UnreachableError(f"{command[0]} gave no answer in {timeout_s:.0f} s") from None
    output = done.stdout.decode(errors="replace")
    if done.returncode:
        said = last_words(done.stderr.decode(errors="replace")) or last_words(output)
        raise failure(said or f"{command[0]} ended with status {done.returncode}")
    return output
