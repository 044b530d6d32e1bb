"""Make a node's fast network usable. NCCL falls back to sockets, without a word, where it is not."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import shutil
from typing import Callable

from evenbench.remote.agent.install import JobError, RunCommand

RDMA_DEVICES = "/dev/infiniband"


def allow_pinned_memory() -> None:
    """RDMA pins its buffers, and Slurm hands a job the login node's low limit on that."""
    with contextlib.suppress(OSError, ValueError):
        hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))


def ensure_verbs(run: RunCommand, log: Callable[[str], None]) -> None:
    """In a pod with RDMA devices, install the library through which NCCL reaches them, if its image lacks that."""
    if not os.path.isdir(RDMA_DEVICES) or _has_verbs():
        return
    if not os.geteuid() and shutil.which("apt-get"):
        log("Installing libibverbs, for the fast network")
        with contextlib.suppress(JobError):
            run(["apt-get", "update"])
            run(["apt-get", "install", "--yes", "libibverbs1", "ibverbs-providers"], DEBIAN_FRONTEND="noninteractive")
    if not _has_verbs():
        log("warning: the image has no libibverbs, so NCCL will use sockets. Give the site an `image` that has it")


def _has_verbs() -> bool:
    try:
        ctypes.CDLL("libibverbs.so.1")
    except OSError:
        return False
    return True
