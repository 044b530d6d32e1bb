"""Keeps users' text as text on a terminal."""

from __future__ import annotations

import re
from typing import IO

from rich.console import Console
from rich.text import Text

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
WIDTH_OFF_TERMINAL = 160


def plain(text: object, style: str = "") -> Text:
    """Return text for rich in which no markup is read and no escape sequence gets through."""
    return Text(printable(str(text)), style=style)


def printable(text: str) -> str:
    """Replace control characters with their Python escapes."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def make_console(stderr: bool = False, file: IO[str] | None = None) -> Console:
    console = Console(stderr=stderr, file=file, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = WIDTH_OFF_TERMINAL
    return console


def say(console: Console, text: object, style: str = "") -> None:
    """Print without breaking lines, so that paths and commands can be copied."""
    console.print(plain(text, style), soft_wrap=True)
