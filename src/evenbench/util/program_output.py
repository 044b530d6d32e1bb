"""Clean up what another program printed, for quoting in a message."""

from __future__ import annotations

import re

#: A terminal's escape sequences, and control characters other than tab and newline.
CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def readable_lines(output: str) -> list[str]:
    """Return the lines that hold a letter or a digit, without colours and control characters."""
    lines = [CONTROL.sub("", line).strip() for line in output.splitlines()]
    return [line for line in lines if any(map(str.isalnum, line))]
