"""Has Linux refuse every write that the redirection misses: those of native code, and of programs that we start."""

from __future__ import annotations

import os
import posix
import signal
import struct
import sys
from contextlib import suppress
from typing import Iterable

#: The same on every architecture.
CREATE_RULESET = 444
ADD_RULE = 445
RESTRICT_SELF = 446
PATH_BENEATH = 1
ASK_VERSION = 1
PR_SET_NO_NEW_PRIVS = 38
#: Writing a file; removing and making each kind of file; and moving one between folders.
CHANGES = 1 << 1 | sum(1 << bit for bit in range(4, 14))
TRUNCATE = 1 << 14


def allow_writes_only_in(folders: Iterable[str], probe: str) -> bool:
    """Restrict this thread and all that it starts, and return whether that worked.

    `probe` is a file of ours outside these folders. If it can't be written, a parent has restricted us already.
    """
    if sys.platform != "linux":
        return False
    try:
        posix.close(posix.open(probe, os.O_WRONLY | os.O_CREAT))
    except PermissionError:
        return True
    try:
        import ctypes
    except ImportError:
        return False
    libc = ctypes.CDLL(None)
    number = ctypes.c_long
    version = libc.syscall(number(CREATE_RULESET), None, number(0), number(ASK_VERSION))
    if version < 2:  # The first forbids all moves between folders.
        return False
    rights = CHANGES | TRUNCATE if version >= 3 else CHANGES
    ruleset = libc.syscall(number(CREATE_RULESET), struct.pack("=Q", rights), number(8), number(0))
    if ruleset < 0:
        return False
    for folder in folders:
        with suppress(OSError):
            descriptor = posix.open(folder, os.O_PATH)
            rule = struct.pack("=Qi", rights, descriptor)
            libc.syscall(number(ADD_RULE), number(ruleset), number(PATH_BENEATH), rule, number(0))
            posix.close(descriptor)
    libc.prctl(PR_SET_NO_NEW_PRIVS, number(1), number(0), number(0), number(0))
    is_restricted: bool = libc.syscall(number(RESTRICT_SELF), number(ruleset), number(0)) == 0
    posix.close(ruleset)
    return is_restricted


if __name__ == "__main__":  # PROBE FOLDER... -- PROGRAM ARGUMENT...
    end = sys.argv.index("--")
    allow_writes_only_in(sys.argv[2:end], sys.argv[1])
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(sys.argv[end + 1], sys.argv[end + 1 :])
