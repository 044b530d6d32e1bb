"""Name the cause of a trial's failure."""

from __future__ import annotations

import errno
import re
import shutil
import signal
from pathlib import Path

from evenbench.util.files import read_tail
from evenbench.util.program_output import readable_lines
from evenbench.util.redaction import redactor

MAX_LOG_BYTES = 32 * 2**20
OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|RESOURCE_EXHAUSTED|ResourceExhausted|bad_alloc|n.?t allocate memory", re.I
)
ERROR_LINE = re.compile(r"\w*(Error|Exception)\b.*")
#: A frame of a C++ stack trace, and its heading. The cause stands above them.
STACK_FRAME = re.compile(r"@ +0x[0-9a-f]+ |\*\*\* Check failure stack trace")


class TrialError(Exception):
    """The contender failed. The message completes a sentence that starts with its name."""


class AttachError(TrialError):
    """evenbench can't follow this script's training, which says nothing against the script."""


class OutOfMemoryError(TrialError):
    """It may work with a smaller batch."""


def exit_error(status: int, log: Path) -> TrialError:
    """Return the error for a process that exited with this status, with the cause that its log gives."""
    tail = redactor.redact(read_tail(log)) if log.exists() else ""
    lines = [line for line in readable_lines(tail) if not STACK_FRAME.match(line)][-30:]
    errors = [line for line in lines if ERROR_LINE.match(line.rpartition(".")[2]) or ERROR_LINE.match(line)]
    said = f": {(errors or lines)[-1][:300]}" if lines else ""
    if memory := [line for line in lines if OUT_OF_MEMORY.search(line)]:
        return OutOfMemoryError(f"ran out of memory: {memory[-1][:300]}")
    # A shell reports its child's death by a signal as 128 and the signal's number.
    number = -status if status < 0 else status - 128
    if number == signal.SIGKILL:
        return OutOfMemoryError("was killed by SIGKILL, most often a sign that memory ran out")
    if number in list(signal.Signals):
        return TrialError(f"crashed with {signal.Signals(number).name}{said}")
    return TrialError(f"exited with status {status}{said}")


def advice_on_memory(batch_size: object) -> str:
    if isinstance(batch_size, int) and batch_size > 1:
        return f"Try a smaller batch size, such as --set batch_size={batch_size // 2}"
    return "Try a smaller batch size"


def check_for_flood(log: Path) -> None:
    if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
        raise TrialError(f"flooded its output, past the limit of {MAX_LOG_BYTES >> 20} MiB. Make it print less")


def check_for_full_disk(failure: str, *folders: Path) -> None:
    """Raise OSError for a full disk, which must not be recorded as the contender's failure."""
    for folder in folders:
        free = shutil.disk_usage(folder).free
        if free < 2**20 or (free < 2**30 and "No space left on device" in failure):
            raise OSError(errno.ENOSPC, "No space left on device", str(folder))
