"""Progress: a live line on a terminal, plain lines elsewhere."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from rich.live import Live
from rich.spinner import Spinner

from evenbench.report.text import make_console, paragraph, plain, printable, say
from evenbench.util.progress import Progress, format_clock

REDRAW_S = 0.1
#: In a log, a status is printed only to break a long silence.
QUIET_S = 30.0


class ConsoleProgress(Progress):
    def __init__(self) -> None:
        self._console = make_console(stderr=True)
        self._spinner = Spinner("dots", style="cyan")
        # Redrawn only when the engine calls, between legs, so that drawing takes no time from a trial.
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._started = self._last_output = time.monotonic()
        self._last_status = ""

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Give the terminal back, to ask a question."""
        self.__exit__()
        yield
        self.__enter__()

    def status(self, text: str) -> None:
        now = time.monotonic()
        if not self._live.is_started:
            if now - self._last_output > QUIET_S:
                self.line(f"{format_clock(now - self._started)} {self.with_time_left(text)}")
            return
        # Counts change often and can wait. Other changes may have to stand for a long time.
        words = "".join(filter(str.isalpha, text))
        if now - self._last_output > REDRAW_S or words != self._last_status:
            clock = f"{format_clock(now - self._started)} "
            text = printable(self.with_time_left(text.replace("\n", " ")))
            room = self._console.width - 3 - len(clock)
            if len(text) > room:  # Its end has the counts and the time left.
                text = f"…{text[len(text) - room + 1 :]}"
            line = plain(clock, "dim") + plain(text, "not dim")
            line.truncate(self._console.width - 3, overflow="ellipsis")
            self._spinner.update(text=line)
            self._live.update(self._spinner, refresh=True)
            self._last_output = now
            self._last_status = words

    def line(self, text: str) -> None:
        self._print(text, "dim")
        self._last_output = time.monotonic()
        self._last_status = ""

    def warn(self, text: str) -> None:
        self._print(f"warning: {text}", "yellow")

    def _print(self, text: str, style: str) -> None:
        """A log keeps each message on one line."""
        (paragraph if self._console.is_terminal else say)(self._console, text, style)
