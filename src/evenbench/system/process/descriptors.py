"""Handle many open files, for a process that holds a connection to each of many ranks or nodes."""

from __future__ import annotations

import resource
import selectors
from collections.abc import Iterable
from contextlib import suppress
from typing import Any


def lift_file_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    # macOS reports no hard limit, and refuses more than its own.
    for soft in (hard, 65_536, 10_240):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
            return


def ready(files: Iterable[Any], seconds: float | None = None, event: int = selectors.EVENT_READ) -> list[Any]:
    """Wait for files to be ready, and return those. Unlike `select.select`, it takes descriptors past 1,023."""
    with selectors.PollSelector() as selector:
        for file in files:
            selector.register(file, event)
        return [key.fileobj for key, _ in selector.select(seconds)]
