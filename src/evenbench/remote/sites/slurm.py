"""A batch job. Its environments and data are prepared on the login node, since compute nodes may have no network."""

from __future__ import annotations

import math
import re
import time
from dataclasses import dataclass

from evenbench.records.launches import JobStatus, State
from evenbench.remote.agent.slurm_queue import NO_ANSWER
from evenbench.remote.sites.bundle import Bundle
from evenbench.remote.sites.clients import last_lines
from evenbench.remote.sites.errors import BusyError, UnreachableError
from evenbench.remote.sites.job import Node
from evenbench.remote.sites.shell import ShellJob
from evenbench.study.site_config import SlurmConfig

OUTPUT = "slurm.log"
WAITING = ("PENDING", "CONFIGURING", "SUSPENDED", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "LAUNCH_FAILED", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "RECONFIG_FAIL", "REVOKED", "TIMEOUT"),
)
#: Reasons for waiting that neither another job's end removes, nor the return of a node or a partition.
HOPELESS = re.compile(
    "Partition(?!Down|Inactive)|BadConstraints|Invalid|PerJob|PerNode|MaxMemPerLimit|QOSMin|NotAllowed|NeverSatisfied|"
    "ReservationDeleted|MaxRequeue|launch failed"
)
#: Limits on submissions that only the user's own jobs count towards.
OWN_SUBMIT_LIMIT = re.compile("SubmitJobPerUser|AssocMaxSubmitJob")
#: Slurm may give this vague reason for some time before it names the limit.
OVER_A_LIMIT = ": it is over the time limit, or another limit, that `scontrol show partition` lists"
#: Newer versions begin the step daemon's lines with the time, in place of its name.
BY_SLURM = re.compile(r"slurmstepd|srun: error|\[\d{4}-[\d:T.+-]+\] error: ")
FAULTY = ("down", "fail", "inval")
#: A node is drained for an upgrade as well as for a repair.
SET_ASIDE = ("drain", "maint", "future")
LEAVING_S = 90


@dataclass(frozen=True)
class ListedJob:
    id: str = ""
    state: str = ""
    reason: str = ""

    @property
    def is_active(self) -> bool:
        return bool(self.state) and self.state not in ENDED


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
        bundle.agent_config |= {"launch": self.name, "is_paced": bool(self.site.cluster)}
        super().start(bundle, variables)

    def poll(self) -> JobStatus:
        reported, is_on_login_node = self._collect()
        running = JobStatus(state="running", words=reported.words if reported else "")
        if self.is_done:
            return running
        if is_on_login_node:
            return self._before_submission(reported) if reported and reported.state != "failed" else running
        job = self._listed()
        if job.state in WAITING:
            hint = OVER_A_LIMIT if job.reason == "PartitionConfig" else ""
            words = f"{job.state} ({job.reason}){hint}"
            state: State = "stuck" if HOPELESS.search(job.reason) else "queued"
            return self._stuck_on_nodes() or JobStatus(state=state, words=words)
        if job.is_active:
            return running
        return self._failure(job.state)

    def _before_submission(self, reported: JobStatus) -> JobStatus:
        if OWN_SUBMIT_LIMIT.search(reported.words) and not any(job.is_active for job in self._users_jobs().values()):
            return JobStatus(state="stuck", words=reported.words)  # No job's end will make room.
        return reported

    def _failure(self, state: str) -> JobStatus:
        reported, _ = self._collect()
        output = self._request("tail", name=OUTPUT)["lines"]
        causes = [
            f"Slurm says {state}" if state else "",
            last_lines("\n".join(filter(BY_SLURM.match, output)), 2),
            reported.words if reported and reported.state == "failed" else last_lines("\n".join(output)),
        ]
        words = ": ".join(dict.fromkeys(filter(None, causes))) or "Slurm has no such job"
        has_died = state in ("NODE_FAIL", "BOOT_FAIL") or "DUE TO NODE FAILURE" in words
        return JobStatus(state="failed", words=words, node_fault=has_died or bool(reported and reported.node_fault))

    def remove(self) -> None:
        self._request("stop")
        job = self._listed()
        if job.is_active and not self.is_done:
            self._cancel(job)
        deadline = time.monotonic() + LEAVING_S
        while job.is_active:
            if time.monotonic() > deadline:
                if job.state == "COMPLETING":  # As on a dead node. It has ended, and Slurm will forget it.
                    break
                self._cancel(job)
                raise UnreachableError(f"Slurm still has the job {self.name}, as {job.state}")
            time.sleep(0.5)
            job = self._listed()
        super().remove()

    def _cancel(self, job: ListedJob) -> None:
        # Quietly, since one of them may just have ended.
        self.group.together("scancel", job.id, lambda ids: self._slurm("scancel", "--quiet", *ids))

    def _listed(self) -> ListedJob:
        return self._users_jobs().get(self.name, ListedJob())

    def _users_jobs(self) -> dict[str, ListedJob]:
        """List the user's jobs by name. Without `--me`, squeue would load everybody's from the controller."""

        def list_jobs(_: list[None]) -> dict[str, ListedJob]:
            lines = self._slurm("squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i|%T|%r|%j")
            rows = [line.split("|", 3) for line in lines.splitlines() if line.count("|") >= 3]
            jobs = [(name, ListedJob(*fields)) for *fields, name in rows]
            return dict(sorted(jobs, key=lambda named: named[1].is_active))  # Of two with one name, the active one.

        return self.group.together("squeue", None, list_jobs)

    def _slurm(self, *command: str) -> str:
        reply = self._request("call", command=command, is_paced=bool(self.site.cluster))
        if reply["status"]:
            raise UnreachableError(last_lines(reply["err"]))
        return str(reply["out"])

    def check_reachable(self) -> None:
        super().check_reachable()
        try:
            self._listed()
            self._check_nodes()
        except UnreachableError as error:
            if NO_ANSWER.search(str(error)):  # As while the controller restarts.
                raise BusyError(str(error)) from None
            raise

    def nodes(self, only: str | None = None) -> list[Node]:
        filters = {"partition": self.site.partition, "nodes": only}
        flags = [f"--{key}={value}" for key, value in filters.items() if value]
        listed = self._slurm("sinfo", "--noheader", "--Node", "--format=%N|%P|%T|%G|%E", *flags)
        rows = [line.split("|", 4) for line in listed.splitlines()]
        in_default_partition = [row for row in rows if row[1].endswith("*")]
        nodes = {}
        for name, _, state, resources, reason in in_default_partition or rows:
            gpus = sum(map(int, re.findall(r"gpu(?::[^:,(]+)?:(\d+)", resources)))
            is_set_aside = state.startswith(SET_ASIDE)
            is_faulty = state.startswith(FAULTY)
            is_silent = state.endswith("*") or state.startswith("unknown")
            if (gpus or not self.site.has_gpus) and name not in self.site.exclude:
                problem = f"{state} ({reason})" if is_set_aside or is_faulty or is_silent else ""
                nodes[name] = Node.for_site(self.site, name, gpus, problem, is_set_aside, may_return=not is_faulty)
        return list(nodes.values())


def sbatch_options(site: SlurmConfig, name: str, output: str = OUTPUT) -> list[str]:
    values = {
        "job-name": name,
        "output": output,
        "open-mode": "append",
        "nodes": site.nodes,
        "nodelist": site.node,
        "exclude": ",".join(site.exclude),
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
        if not site.memory and not any(option.startswith("--mem") for option in site.options):
            options.append("--mem=0")  # All of it. A whole node's job would get only the cluster's default.
    return options + site.options


def directive(option: str) -> str:
    """Write an option as an #SBATCH line.

    sbatch reads these lines itself, with quotes and backslashes and no expansion.
    """
    name, _, value = option.partition("=")
    if all(character.isalnum() or character in "_.,:/@+-" for character in value):
        return f"#SBATCH {option}"
    return '#SBATCH {}="{}"'.format(name, value.replace("\\", "\\\\").replace('"', '\\"'))
