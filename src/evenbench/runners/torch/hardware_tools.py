"""Runs NVIDIA's own tests where they are installed. The harness reads what they print."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import time
from typing import Any, NoReturn

from evenbench import trial

#: nccl-tests is built from source, and seldom put on the PATH.
NCCL_TESTS_FOLDERS = ("/opt/nccl-tests/build", "/usr/local/nccl-tests/build", "~/nccl-tests/build")
HEARTBEAT_S = 1.0


def run_nccl_tests(spec: dict[str, Any], gpus: int) -> None:
    name = f"{spec['test']}_perf"
    folders = [os.environ.get("PATH", os.defpath), *map(os.path.expanduser, NCCL_TESTS_FOLDERS)]
    program = shutil.which(name, path=os.pathsep.join(folders))
    if not program:
        _give_up(f"{name} is not on the PATH")
    size = str(spec["message_bytes"])
    os.execv(program, [program, "-b", size, "-e", size, "-g", str(spec["devices_per_node"] or gpus), "-c", "1"])


def run_dcgm(spec: dict[str, Any], gpus: int) -> None:
    if not shutil.which("dcgmi"):
        _give_up("dcgmi is not on the PATH")
    listing = subprocess.run(["dcgmi", "discovery", "--list"], capture_output=True, text=True)
    found = re.search(r"(\d+) GPUs? found", listing.stdout)
    if not found:
        _give_up("dcgmi can't reach DCGM's host engine. Start the service nvidia-dcgm")
    # The host engine is outside the job's limits, and would load other people's GPUs too.
    if int(found[1]) > gpus:
        _give_up(f"DCGM would test all {found[1]} GPUs of the node, and this job has {gpus}. Ask for whole nodes")

    deadline = time.monotonic() + spec["patience_s"]
    diagnostic = subprocess.Popen(["dcgmi", "diag", "--run", str(spec["level"]), "--json"])
    while True:
        try:
            sys.exit(diagnostic.wait(HEARTBEAT_S))
        except subprocess.TimeoutExpired:
            if time.monotonic() < deadline:  # It prints nothing until its end, which must not count as a hang.
                trial.mark("step")


def _give_up(reason: str) -> NoReturn:
    trial.describe(unavailable=reason)
    sys.exit(0)
