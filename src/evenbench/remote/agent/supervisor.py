"""Runs a job's programs on a site, and notes how far it has come and why it ended."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

from evenbench.remote.agent.harness import JobError, ensure_harness
from evenbench.remote.agent.places import VARIABLES, write_state

#: Starts a line on which the engine speaks to us: a kind, a space, and JSON text.
MARK = "evenbench:"
#: Where Slurm, Kubernetes and SkyPilot put a node's number, and the first node's address.
NODE_VARIABLES = {
    "slurm": ("SLURM_NODEID", "SLURM_LAUNCH_NODE_IPADDR"),
    "kubernetes": ("JOB_COMPLETION_INDEX", "EVENBENCH_LEADER"),
    "skypilot": ("SKYPILOT_NODE_RANK", "SKYPILOT_NODE_IPS"),
}
#: GKE mounts the GPU's driver here, where only CUDA images look for it.
GKE_DRIVER = "/usr/local/nvidia/lib64"


class Supervisor:
    def __init__(self, job: Path) -> None:
        self.job, self.home = job, job.parents[1]
        self.errand = json.loads((job / "errand.json").read_bytes())
        given = json.loads(base64.b64decode(os.environ.get(VARIABLES, "")) or "{}")
        self.env = {**os.environ, **given, "EVENBENCH_HOME": str(self.home)}
        self.env.pop(VARIABLES, None)
        if os.path.isdir(GKE_DRIVER):
            self.env["LD_LIBRARY_PATH"] = ":".join(filter(None, (self.env.get("LD_LIBRARY_PATH"), GKE_DRIVER)))
        number, leader = NODE_VARIABLES[self.errand["kind"]] if self.errand["nodes"] > 1 else ("", "")
        self.node, self._leader = int(os.environ.get(number, 0)), os.environ.get(leader, "").partition("\n")[0]
        self._child: subprocess.Popen[bytes] | None = None
        self._stopped_by = ""

    def carry_out(self, verb: str) -> bool:
        """`verb` is run; build, for an image; or submit, which prepares and then hands the job to Slurm."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
            signal.signal(number, self._stop)
        if self.errand["deadline"]:
            signal.alarm(max(1, int(self.errand["deadline"] - time.time())))
        try:
            self._note("running", "starting")
            if verb == "submit":
                self._run(["sbatch", *self.errand["sbatch"], "--test-only", "job.sh"])
            self._run(self.engine(verb))
            if verb == "submit":
                self._note("queued", "")  # Before it, as the job may begin at once.
                inherited = {VARIABLES: os.environ.get(VARIABLES, ""), "EVENBENCH_PYTHON": sys.executable}
                self._run(["sbatch", *self.errand["sbatch"], "--export=ALL", "job.sh"], **inherited)
            else:
                self._note("done", "")
        except (JobError, OSError) as error:
            words = self._stopped_by or str(error)
            self._note("failed", words)
            self._print(f"error: {words}")
            return False
        return True

    def engine(self, verb: str) -> list[str]:
        parcels, errand = self.home / "parcels", self.errand
        python = errand["interpreter"] or ensure_harness(
            self.home, parcels / errand["code"], errand["pip"] and parcels / errand["pip"], self._run, self._tell
        )
        return [str(python), "-P", "-m", "evenbench.remote.main", verb, str(self.job), str(self.node), self._leader]

    def _run(self, command: list[str], **env: str) -> None:
        if self._stopped_by:
            raise JobError
        said: deque[str] = deque(maxlen=6)
        self._child = subprocess.Popen(
            list(map(str, command)),
            cwd=self.job,
            env={**self.env, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        with self._child as child:
            for line in child.stdout or ():
                text = line.decode(errors="replace").strip()
                kind, _, content = text[len(MARK) :].partition(" ") if text.startswith(MARK) else ("", "", "")
                if kind == "status":
                    self._note("running", json.loads(content))
                elif kind == "line":
                    self._tell(json.loads(content))
                elif kind == "error":
                    said = deque([json.loads(content)], maxlen=6)
                elif text:
                    said.append(text[:300])
        if child.returncode:
            ending = f"signal {-child.returncode}" if child.returncode < 0 else f"status {child.returncode}"
            raise JobError(" ".join(said) or f"{command[0]} ended with {ending}")

    def _stop(self, number: int, _: object) -> None:
        is_late = number == signal.SIGALRM
        self._stopped_by = "it was ended to keep the dollar cap" if is_late else "it was told to stop (SIGTERM)"
        if self._child:
            self._child.terminate()

    def _tell(self, text: str) -> None:
        if not self.node:
            with contextlib.suppress(OSError), (self.job / "log").open("a") as log:
                log.write(json.dumps(text) + "\n")
        self._print(text)

    def _print(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(1, (f"node {self.node}: " * bool(self.node) + text + "\n").encode(errors="replace"))

    def _note(self, state: str, words: str) -> None:
        if not self.node:
            with contextlib.suppress(OSError):
                write_state(self.job, state=state, words=words)
