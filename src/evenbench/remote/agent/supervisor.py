"""Run a job's programs on a site, and record how far it has come and why it ended."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from collections import deque
from pathlib import Path

from evenbench.remote.agent.install import JobError, ensure_harness
from evenbench.remote.agent.layout import AGENT_CONFIG, UPLOADS, VARIABLES, write_state
from evenbench.remote.agent.network import allow_pinned_memory, ensure_verbs

#: Starts a line on which the engine reports to the supervisor: a kind, a space, and JSON text.
MARK = "evenbench:"
#: Where Slurm, Kubernetes and SkyPilot put a node's number, and the first node's address.
NODE_VARIABLES = {
    "slurm": ("SLURM_NODEID", "SLURM_LAUNCH_NODE_IPADDR"),
    "kubernetes": ("JOB_COMPLETION_INDEX", "EVENBENCH_LEADER"),
    "skypilot": ("SKYPILOT_NODE_RANK", "SKYPILOT_NODE_IPS"),
}
#: GKE mounts the GPU's driver here, where only CUDA images look for it.
GKE_DRIVER = "/usr/local/nvidia/lib64"
#: How long the engine has to clean up once it is told to stop. A machine on which it hangs is never idle.
KILL_AFTER_S = 60.0


class Supervisor:
    def __init__(self, job: Path) -> None:
        self.job = job
        self.home = job.parents[1]
        self.agent_config = json.loads((job / AGENT_CONFIG).read_bytes())
        given = json.loads(base64.b64decode(os.environ.get(VARIABLES, "")) or "{}")
        self.env = {**os.environ, **given, "EVENBENCH_HOME": str(self.home)}
        self.env.pop(VARIABLES, None)
        # For a contender in an image, which inherits nothing else.
        self.env["EVENBENCH_SITE_VARIABLES"] = json.dumps(self.agent_config["variables"])
        self.env["EVENBENCH_SITE_KIND"] = self.agent_config["kind"]
        if os.path.isdir(GKE_DRIVER):
            self.env["LD_LIBRARY_PATH"] = ":".join(filter(None, (self.env.get("LD_LIBRARY_PATH"), GKE_DRIVER)))
        self.node = 0
        self._leader = ""
        if self.agent_config["nodes"] > 1:
            number_variable, leader_variable = NODE_VARIABLES[self.agent_config["kind"]]
            self.node = int(os.environ.get(number_variable, 0))
            self._leader = os.environ.get(leader_variable, "").partition("\n")[0]
        self._child: subprocess.Popen[bytes] | None = None
        self._stop_reason = ""
        self._is_node_faulty = False
        #: True once a node other than the first is ready for trials.
        self.has_joined = False

    def supervise(self, verb: str) -> bool:
        """Run the job to its end, and return whether it succeeded.

        `verb` is run; build, for an image; or prepare, on a login node.
        """
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
            signal.signal(number, self._stop)
        if self.agent_config["deadline"]:
            signal.alarm(max(1, int(self.agent_config["deadline"] - time.time())))
        try:
            self._set_state("running", "starting")
            allow_pinned_memory()
            if verb == "run" and self.agent_config["kind"] == "kubernetes":
                ensure_verbs(self._run, self._log_line)
            self._run(self.engine_command(verb))
            self._set_state("queued" if verb == "prepare" else "done", "")
        except (JobError, OSError) as error:
            message = self._stop_reason or str(error)
            self._set_state("failed", message)
            self._print(f"error: {message}")
            return False
        return True

    def engine_command(self, verb: str) -> list[str]:
        """Return the command that starts evenbench here, after installing it if need be."""
        config = self.agent_config
        python = config["interpreter"]
        if not python:
            uploads = self.home / UPLOADS
            pip = uploads / config["pip"] if config["pip"] else None
            python = ensure_harness(self.home, uploads / config["code"], pip, self._run, self._log_line)
        if verb == "here":  # A user started the image, and reads its output.
            return [str(python), "-P", "-m", "evenbench.cli.image", str(self.job)]
        return [str(python), "-P", "-m", "evenbench.remote.main", verb, str(self.job), str(self.node), self._leader]

    def _run(self, command: list[str], **env: str) -> None:
        if self._stop_reason:
            raise JobError
        last_output: deque[str] = deque(maxlen=6)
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
                    self._set_state("running", json.loads(content))
                elif kind == "line":
                    self._log_line(json.loads(content))
                elif kind == "joined":
                    self.has_joined = True
                elif kind in ("error", "node-fault"):
                    self._is_node_faulty = kind == "node-fault"
                    last_output = deque([json.loads(content)], maxlen=6)
                elif text:
                    last_output.append(text[:300])
        if child.returncode:
            ending = f"signal {-child.returncode}" if child.returncode < 0 else f"status {child.returncode}"
            raise JobError(" ".join(last_output) or f"{command[0]} ended with {ending}")

    def _stop(self, number: int, _: object) -> None:
        is_late = number == signal.SIGALRM
        self._stop_reason = "it was ended to keep the dollar cap" if is_late else "it was told to stop (SIGTERM)"
        if self._child:
            self._child.terminate()
            killer = threading.Timer(KILL_AFTER_S, self._child.kill)
            killer.daemon = True
            killer.start()

    def _log_line(self, text: str) -> None:
        if not self.node:
            with contextlib.suppress(OSError), (self.job / "log").open("a") as log:
                log.write(json.dumps(text) + "\n")
        self._print(text)

    def _print(self, text: str) -> None:
        prefix = f"node {self.node}: " if self.node else ""
        with contextlib.suppress(OSError):
            os.write(1, f"{prefix}{text}\n".encode(errors="replace"))

    def _set_state(self, state: str, message: str) -> None:
        if not self.node:
            with contextlib.suppress(OSError):
                write_state(self.job, state, message, self._is_node_faulty)
