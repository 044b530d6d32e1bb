"""Keeps users' text as text on a terminal."""

from __future__ import annotations

import re
import textwrap
from typing import IO

from rich.console import Console
from rich.text import Text

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
#: One that ends a sentence, after a colon.
COMMAND = re.compile(r": (evenbench .*?)(?:\. |\.?$)")
#: For a report that is written to a file.
FILE_WIDTH = 160


def plain(text: object, style: str = "") -> Text:
    """Return text for rich in which no markup is read and no escape sequence gets through."""
    return Text(printable(str(text)), style=style)


def printable(text: str) -> str:
    """Replace control characters with their Python escapes."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def make_console(stderr: bool = False, file: IO[str] | None = None) -> Console:
    """Make one as wide as COLUMNS, or else as the terminal, or else 80 columns."""
    width = FILE_WIDTH if file else None
    return Console(stderr=stderr, file=file, width=width, markup=False, highlight=False, emoji=False)


def paragraph(console: Console, text: str, style: str = "") -> None:
    """Print prose, broken between words. An indented line stays indented, and a command can be copied whole."""
    for line in map(printable, text.split("\n")):
        command = COMMAND.search(line)
        if command and len(line) > console.width:
            paragraph(console, line[: command.start(1)].rstrip(), style)
            say(console, f"  {command[1]}", style)
            if rest := line[command.end() :].strip():
                paragraph(console, rest, style)
            continue
        indent = " " * (len(line) - len(line.lstrip(" ")))
        filled = textwrap.fill(
            line, console.width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        say(console, filled, style)


def say(console: Console, text: object, style: str = "") -> None:
    """Print without breaking lines, so that paths and commands can be copied."""
    console.print(plain(text, style), soft_wrap=True)
