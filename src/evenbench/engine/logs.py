"""A trial's output. It reaches the run folder only once its secrets are taken out."""

from __future__ import annotations

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evenbench.util.files import write_atomically
from evenbench.util.redaction import redactor

KEPT_BYTES = 2**19
#: Printable ASCII, without the space.
WORD = bytes(range(33, 127))


@contextmanager
def kept_log(raw: Path, kept: Path, whole: Path | None = None) -> Iterator[None]:
    """Let a trial write its log to `raw`, and afterwards copy it to `kept` without its secrets.

    `kept` gets only the two ends of a long log. `whole` gets all of it, compressed.
    """
    # Held open, since the trial's watchdog removes the folder that it lies in.
    with raw.open("a+b") as file:
        try:
            yield
        finally:
            size = os.fstat(file.fileno()).st_size
            file.seek(0)
            if whole:
                text = redactor.redact(file.read(size).decode(errors="replace"))
                write_atomically(whole, gzip.compress(text.encode()))
                file.seek(0)
            if size <= 4 * KEPT_BYTES:
                content = file.read(size)
            else:
                # Cut between words, or half a secret would go unnoticed.
                start = file.read(KEPT_BYTES).rstrip(WORD)
                file.seek(size - KEPT_BYTES)
                end = file.read().lstrip(WORD)
                content = start + b"\n[evenbench left out the middle of this log]\n" + end
            write_atomically(kept, redactor.redact(content.decode(errors="replace")))
            file.truncate(0)  # A parent's next child writes to it too.
