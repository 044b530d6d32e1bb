"""A batch job. Its environments and data are prepared on the login node, since compute nodes may have no network."""

from __future__ import annotations

import math
import re
import time

from evenbench.records.launches import JobStatus
from evenbench.remote.sites.bundle import Bundle
from evenbench.remote.sites.clients import last_lines
from evenbench.remote.sites.errors import UnreachableError
from evenbench.remote.sites.job import Node
from evenbench.remote.sites.shell import ShellJob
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

    def script(self, bundle: Bundle) -> str:
        lines = map(directive, sbatch_options(self.site, self.name))
        launcher = "srun --whole --cpu-bind=none --export=ALL --kill-on-bad-exit " if self.site.nodes > 1 else ""
        return "\n".join(["#!/bin/sh", *lines, f'exec {launcher}"$EVENBENCH_PYTHON" agent.py run', ""])

    def start(self, bundle: Bundle, variables: str) -> None:
        bundle.job_files["job.sh"] = self.script(bundle).encode()
        # As flags too, since SBATCH_ variables override a script.
        bundle.agent_config["sbatch"] = sbatch_options(self.site, self.name)
        super().start(bundle, variables)

    def poll(self) -> JobStatus:
        reported, is_preparing = self._collect()
        running = JobStatus(state="running", words=reported.words if reported else "")
        if is_preparing or self.is_done:
            return running
        state, reason = self._queued("--states=all")
        if state in WAITING:
            hint = OVER_A_LIMIT if reason == "PartitionConfig" else ""
            return JobStatus(state="stuck" if HOPELESS.search(reason) else "queued", words=f"{state} ({reason}){hint}")
        # Slurm has many more states. Only a job that has not ended is also listed without `--states=all`.
        if state == "RUNNING" or (state and self._queued()[0]):
            return running
        return JobStatus(state="failed", words=self._cause_of_failure(state))

    def _cause_of_failure(self, state: str) -> str:
        reported, _ = self._collect()
        output = self._request("tail", name=OUTPUT)["lines"]
        causes = [
            f"Slurm says {state}" if state else "",
            last_lines("\n".join(filter(BY_SLURM.match, output)), 2),
            reported.words if reported and reported.state == "failed" else last_lines("\n".join(output)),
        ]
        return ": ".join(dict.fromkeys(filter(None, causes))) or "Slurm has no such job"

    def remove(self) -> None:
        self._request("stop")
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
        reply = self._request("call", command=command)
        if reply["status"]:
            raise UnreachableError(last_lines(reply["err"]))
        return str(reply["out"])

    def check_reachable(self) -> None:
        super().check_reachable()
        self._queued()
        self._check_node(self.site.node)

    def nodes(self, only: str | None = None) -> list[Node]:
        filters = {"partition": self.site.partition, "nodes": only}
        flags = [f"--{key}={value}" for key, value in filters.items() if value]
        listed = self._slurm("sinfo", "--noheader", "--Node", "--format=%N|%P|%T|%G|%E", *flags)
        rows = [line.split("|", 4) for line in listed.splitlines()]
        in_default_partition = [row for row in rows if row[1].endswith("*")]
        nodes = {}
        for name, _, state, resources, reason in in_default_partition or rows:
            gpus = sum(map(int, re.findall(r"gpu(?::[^:,(]+)?:(\d+)", resources)))
            is_unusable = state.endswith("*") or state.startswith(UNUSABLE)
            if gpus or not self.site.has_gpus:
                nodes[name] = Node.for_site(self.site, name, gpus, f"{state} ({reason})" if is_unusable else "")
        return list(nodes.values())


def sbatch_options(site: SlurmConfig, name: str, output: str = OUTPUT) -> list[str]:
    values = {
        "job-name": name,
        "output": output,
        "open-mode": "append",
        "nodes": site.nodes,
        "nodelist": site.node,
        "ntasks-per-node": 1,
        "partition": site.partition,
        "account": site.account,
        "cpus-per-task": site.cpus,
        "gres": f"gpu:{site.gpus}" if site.has_gpus else None,
        "mem": site.memory and f"{math.ceil(site.memory / 2**20)}M",
        "time": site.time and math.ceil(site.time / 60),
    }
    options = [f"--{key}={value}" for key, value in values.items() if value]
    if not site.cpus:
        options.append("--exclusive")
    return options + site.options


def directive(option: str) -> str:
    """Write an option as an #SBATCH line.

    sbatch reads these lines itself, with quotes and backslashes and no expansion.
    """
    name, _, value = option.partition("=")
    if all(character.isalnum() or character in "_.,:/@+-" for character in value):
        return f"#SBATCH {option}"
    return '#SBATCH {}="{}"'.format(name, value.replace("\\", "\\\\").replace('"', '\\"'))
