"""A batch job. Its environments and data are prepared on the login node, since compute nodes may have no network."""

from __future__ import annotations

import math
import re
import time

from evenbench.records.launches import JobStatus
from evenbench.remote.sites.errors import UnreachableError, last_words
from evenbench.remote.sites.job import Node
from evenbench.remote.sites.shell import ShellJob
from evenbench.remote.sites.shipment import Shipment
from evenbench.study.site_config import SlurmConfig

OUTPUT = "slurm.log"
WAITING = ("PENDING", "CONFIGURING", "SUSPENDED", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
#: Reasons for waiting that no other job's end removes.
HOPELESS = re.compile(
    "Partition|BadConstraints|Invalid|PerJob|PerNode|MaxMemPerLimit|QOSMin|NotAllowed|NeverSatisfied|"
    "ReservationDeleted|MaxRequeue|launch failed|UnavailableNodes:"
)
#: Slurm may give this vague reason for some time before it names the limit.
OVER_A_LIMIT = ": it is over the time limit, or another limit, that `scontrol show partition` lists"
#: Newer versions begin the step daemon's lines with the time, in place of its name.
BY_SLURM = re.compile(r"slurmstepd|srun: error|\[\d{4}-[\d:T.+-]+\] error: ")
UNUSABLE = ("down", "drain", "fail", "inval", "maint", "unknown", "future")
LEAVING_S = 90


class SlurmJob(ShellJob[SlurmConfig]):
    verb = "submit"
    poll_s = 15.0

    def script(self, shipment: Shipment) -> str:
        lines = map(directive, sbatch_options(self.site, self.name))
        spread = "srun --whole --cpu-bind=none --export=ALL --kill-on-bad-exit " * (self.site.nodes > 1)
        return "\n".join(["#!/bin/sh", *lines, f'exec {spread}"$EVENBENCH_PYTHON" agent.py run', ""])

    def start(self, shipment: Shipment, variables: str) -> None:
        shipment.job_files["job.sh"] = self.script(shipment).encode()
        shipment.errand["sbatch"] = sbatch_options(
            self.site, self.name
        )  # As flags too, since SBATCH_ variables override a script.
        super().start(shipment, variables)

    def look(self) -> JobStatus:
        noted, is_preparing = self._collect()
        if is_preparing or self.is_done:
            return JobStatus(state="running", words=noted.words if noted else "")
        state, reason = self._queued("--states=all")
        if state in WAITING:
            words = f"{state} ({reason}){OVER_A_LIMIT * (reason == 'PartitionConfig')}"
            return JobStatus(state="stuck" if HOPELESS.search(reason) else "queued", words=words)
        if self._queued()[0] if state not in ("", "RUNNING") else state:
            return JobStatus(state="running", words=noted.words if noted else "")
        noted, _ = self._collect()
        output = self._ask("tail", name=OUTPUT)["lines"]
        by_slurm = filter(BY_SLURM.match, output)
        own = noted.words if noted and noted.state == "failed" else last_words("\n".join(output))
        causes = (state and f"Slurm says {state}", last_words("\n".join(by_slurm), 2), own)
        return JobStatus(
            state="failed", words=": ".join(dict.fromkeys(filter(None, causes))) or "Slurm has no such job"
        )

    def remove(self) -> None:
        self._ask("stop")
        deadline = time.monotonic() + LEAVING_S
        if self._queued()[0] and not self.is_done:
            self._slurm("scancel", f"--name={self.name}")
        while state := self._queued()[0]:
            if time.monotonic() > deadline:
                self._slurm("scancel", f"--name={self.name}")
                raise UnreachableError(f"Slurm still has the job {self.name}, as {state}")
            time.sleep(0.5)
        super().remove()

    def _queued(self, *flags: str) -> tuple[str, str]:
        """Return the job's state and the reason for it. Without flags, only if it has not ended."""
        listed = self._slurm("squeue", "--all", "--noheader", f"--name={self.name}", "--format=%T|%r", *flags)
        state, _, reason = listed.partition("\n")[0].partition("|")
        return state, reason

    def _slurm(self, *command: str) -> str:
        reply = self._ask("call", command=command)
        if reply["status"]:
            raise UnreachableError(last_words(reply["err"]))
        return str(reply["out"])

    def reach(self) -> None:
        super().reach()
        self._queued()
        self._check_node(self.site.node)

    def nodes(self, only: str | None = None) -> list[Node]:
        chosen = [
            f"--{key}={value}" for key, value in {"partition": self.site.partition, "nodes": only}.items() if value
        ]
        listed = self._slurm("sinfo", "--noheader", "--Node", "--format=%N|%P|%T|%G|%E", *chosen)
        rows = [line.split("|", 4) for line in listed.splitlines()]
        nodes = {}
        for name, _, state, resources, reason in [row for row in rows if row[1].endswith("*")] or rows:
            gpus = sum(map(int, re.findall(r"gpu(?::[^:,(]+)?:(\d+)", resources)))
            is_out = state.endswith("*") or state.startswith(UNUSABLE)
            if gpus or not self.site.has_gpus:
                nodes[name] = Node.on(self.site, name, gpus, f"{state} ({reason})" * is_out)
        return list(nodes.values())


def sbatch_options(site: SlurmConfig, name: str, output: str = OUTPUT) -> list[str]:
    values = {"job-name": name, "output": output, "open-mode": "append", "nodes": site.nodes, "nodelist": site.node}
    values |= {"ntasks-per-node": 1, "partition": site.partition, "account": site.account}
    values |= {"cpus-per-task": site.cpus, "gres": f"gpu:{site.gpus}" if site.has_gpus else None}
    values |= {"mem": site.memory and f"{math.ceil(site.memory / 2**20)}M"}
    values |= {"time": site.time and math.ceil(site.time / 60)}
    options = [f"--{name}={value}" for name, value in values.items() if value]
    return [*options, *["--exclusive"] * (not site.cpus), *site.options]


def directive(option: str) -> str:
    """sbatch reads these lines itself, with quotes and backslashes and no expansion."""
    name, _, value = option.partition("=")
    if all(character.isalnum() or character in "_.,:/@+-" for character in value):
        return f"#SBATCH {option}"
    return '#SBATCH {}="{}"'.format(name, value.replace("\\", "\\\\").replace('"', '\\"'))
