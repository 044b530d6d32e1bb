"""Launch one site's job, follow it, and clean up after it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from evenbench.records.launches import Ending, JobStatus, Launch, SiteStatus
from evenbench.records.plan import Manifest
from evenbench.remote.sites import joint, spending
from evenbench.remote.sites.bundle import bundle_for
from evenbench.remote.sites.errors import BusyError, NodeError, SiteError
from evenbench.remote.sites.groups import JobGroup
from evenbench.remote.sites.job import SiteJob
from evenbench.remote.sites.kubernetes import KubernetesJob
from evenbench.remote.sites.shell import ShellJob
from evenbench.remote.sites.skypilot import SkyPilotJob
from evenbench.remote.sites.slurm import SlurmJob
from evenbench.remote.sites.variables import remote_config, secret_names, variables_for
from evenbench.store.listing import RESULTS
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import add_launch, cancel_mark, last_seen_up, site_folder
from evenbench.study.site_config import ClusterConfig, KubernetesConfig, SiteConfig
from evenbench.util.files import short_hash, slug, write_atomically
from evenbench.util.redaction import redactor
from evenbench.util.units import format_seconds

JOBS: dict[str, type[SiteJob[Any]]] = {
    "local": ShellJob,
    "ssh": ShellJob,
    "slurm": SlurmJob,
    "kubernetes": KubernetesJob,
    "skypilot": SkyPilotJob,
}
DONE = JobStatus(state="done")
SHORTEST_POLL_S = 0.2
#: A site ends its own job at the dollar cap. This long after, we do.
GRACE_S = 60
#: By default, sshd drops new connections while ten are being set up.
CONNECTING = threading.Semaphore(6)
#: How long to leave a site alone that has no room.
RETRY_S = 5.0
MAX_SITES_SHOWN = 6


def folder_name(manifest: Manifest, site: str) -> str:
    """Name a site's jobs so that it is short, and valid as a DNS label."""
    label = slug(site).lower().replace("_", "-")[:12].strip("-") or "x"
    return f"evenbench-{label}-{short_hash(manifest.created, manifest.plan.folder, site)[:8]}"


def launch_name(manifest: Manifest, site: SiteConfig, number: int) -> str:
    return f"{folder_name(manifest, site.name)}-{number}"


def job_for(
    site: SiteConfig,
    name: str,
    inbox: Path,
    log: Callable[[str], None] = lambda _: None,
    group: JobGroup | None = None,
) -> SiteJob[Any]:
    return JOBS[site.kind](site, name, inbox, log, group)


class SiteController:
    def __init__(
        self,
        run: RunFolder,
        site: SiteConfig,
        launches: list[Launch],
        group: JobGroup | None,
        log: Callable[[str], None],
    ) -> None:
        self._run = run
        self.site = site
        self.launches = launches
        self._group = group
        self._log_line = log
        self._inbox = site_folder(run.path, site.name)
        #: Tells the command that follows the run to launch no more here. A job that is still to come has no launch.
        self._stop_mark = run.path / "launches" / f".{folder_name(run.manifest, site.name)}.cancelled"
        self.status = JobStatus(state="unstarted")
        #: Set it to stop following, and leave the job running.
        self.detach = threading.Event()
        #: True once the job that is followed was seen alive.
        self._has_run = False

    @property
    def is_one_of_many(self) -> bool:
        return self._group is not None and self._group.size > MAX_SITES_SHOWN

    def run_to_end(self, locks: dict[str, str], failed_nodes: Collection[str] = ()) -> None:
        """Go on with the job that is there, or else launch one, and follow it to its end.

        A job on all of a cluster's nodes leaves the `failed_nodes` out.
        """
        launch = self._open_launch()
        if launch and cancel_mark(self._run, launch).exists():
            self.cancel()
            if self.status.state == "lost":
                return
        elif launch:
            self._follow(launch)
            if self.status.state != "failed" or self._has_run:
                return
            self._log_line(f"Its last job ended: {self.status.words}")
        if (self._inbox / RESULTS).exists():
            self.status = DONE
        else:
            self._launch(locks, failed_nodes)

    def site_status(self, poll: bool = True) -> SiteStatus:
        """Describe the site's last job. With `poll`, ask the site about one that has not ended."""
        launches = self.launches
        status: JobStatus = self.status
        if launches and launches[-1].ending:
            status = launches[-1].ending
        launch = self._open_launch() if poll else None
        if launch:
            job = self._job(launch)
            try:
                status = self._poll(job)
            finally:
                job.close()
        return SiteStatus(
            **status.model_dump(include={"state", "words", "node_fault"}),
            site=self.site.name,
            kind=self.site.kind,
            job=launches[-1].name if launches else None,
            trials=len(list(self._inbox.glob("trials/[!.]*.json"))),
        )

    def cancel(self) -> None:
        if launch := self._open_launch():
            cancel_mark(self._run, launch).touch()
            self._end(launch, self._job(launch), JobStatus(state="cancelled"))

    def forbid_launches(self) -> None:
        write_atomically(self._stop_mark, "")

    def allow_launches(self) -> None:
        self._stop_mark.unlink(missing_ok=True)

    def _is_cancelled(self, launch: Launch) -> bool:
        return self._stop_mark.exists() or cancel_mark(self._run, launch).exists()

    def _launch(self, locks: dict[str, str], failed_nodes: Collection[str]) -> None:
        manifest = self._run.manifest
        site = self.site
        launch = Launch(site=site.name, name=launch_name(manifest, site, len(self.launches) + 1), time=time.time())
        if self._is_cancelled(launch):
            self.status = JobStatus(state="cancelled")
            return
        if isinstance(site, ClusterConfig) and site.is_joint:
            launch.left_out = sorted({*failed_nodes, *joint.unusable_nodes(self._run, site, self._job(launch))})
            launch.nodes = joint.node_count(self._run, site, self.launches, launch.left_out)
            if launch.nodes < 2:
                self._record_ending(launch, JobStatus(state="failed", words="fewer than two nodes are left"))
                return
            if launch.left_out:
                self._log_line(f"On {launch.nodes} nodes, without {joint.named(launch.left_out)}")
            manifest = joint.priced_for(manifest, site, launch.nodes)
            site = joint.as_launched(site, launch)
        job = self._job(launch, is_new=True)
        self.status = JobStatus(state="queued", words="connecting")
        try:
            if not self._when_there_is_room(launch, lambda: self._check_reachable(job)):
                job.close()
                if self._is_cancelled(launch):
                    self.status = JobStatus(state="cancelled")
                return
            launch.pinned = job.pinned()
            job.site = job.site.model_copy(update=launch.pinned)
            bundle = bundle_for(manifest, self._run.path, site, job.folder, locks, self._inbox)
            bundle.agent_config["deadline"] = spending.deadline(manifest.plan, site, [*self.launches, launch])
        except SiteError as error:
            job.close()
            self._record_ending(launch, _failure(error))
            return
        variables = variables_for(secret_names(manifest, self._run.path, site), site)
        self._store(launch)
        self.status = JobStatus(state="queued", words="launching")
        try:
            has_started = self._when_there_is_room(launch, lambda: job.start(bundle, variables))
        except SiteError as error:
            self._end(launch, job, _failure(error))
            return
        if self._is_cancelled(launch):  # The cancellation came too early to find anything to remove.
            self._end(launch, job, JobStatus(state="cancelled"))
        elif has_started:
            if not self.is_one_of_many:
                self._log_line(f"Launched {launch.name}. It goes on if this command ends")
            self._follow(launch, job)
        else:
            job.close()

    def _check_reachable(self, job: SiteJob[Any]) -> None:
        # A group has one connection, and its jobs must be free to ask together.
        with nullcontext() if self._group else CONNECTING:
            job.check_reachable()

    def _when_there_is_room(self, launch: Launch, attempt: Callable[[], None]) -> bool:
        """Repeat an attempt while the site is busy. Return False if we detach, or the launch is cancelled, first."""
        hopeful_at = time.monotonic()
        while not self.detach.is_set() and not self._is_cancelled(launch):
            try:
                attempt()
            except BusyError as error:
                if error.is_queue:
                    hopeful_at = time.monotonic()
                elif time.monotonic() - hopeful_at > self._patience_s:
                    failure = NodeError if error.node_fault else SiteError
                    raise failure(self._given_up(str(error))) from None
                self._show(JobStatus(state="queued" if error.is_queue else "stuck", words=redactor.redact(str(error))))
                self.detach.wait(min(RETRY_S, self._patience_s))
            else:
                return True
        return False

    def _follow(self, launch: Launch, job: SiteJob[Any] | None = None) -> None:
        """Poll the job until it ends, its site stays silent for too long, or we detach."""
        job = job or self._job(launch)
        began = polled_at = time.monotonic()
        # Time spent stuck adds up until the job runs, since a pull that always fails is also always being tried.
        troubled_s = {"stuck": 0.0, "lost": 0.0}
        deadline = spending.deadline(self._run.manifest.plan, self.site, self.launches)
        while not self.detach.is_set():
            status = self._poll(job)
            if cancel_mark(self._run, launch).exists():
                self.status = JobStatus(state="cancelled")
                break
            if status.state != "lost":
                troubled_s["lost"] = 0
            if status.state == "running":
                troubled_s["stuck"] = 0
            if status.state in troubled_s:
                troubled_s[status.state] += time.monotonic() - polled_at
            polled_at = time.monotonic()
            if deadline and time.time() > deadline + GRACE_S and status.state not in ("done", "failed"):
                status = JobStatus(state="failed", words="it was ended to keep the dollar cap")
            elif troubled_s.get(status.state, 0) > self._patience_s:
                state = "failed" if status.state == "stuck" else "lost"
                status = status.model_copy(update={"state": state, "words": self._given_up(status.words)})
                if status.state == "lost":
                    self.status = status
                    break
            if status.state in ("done", "failed"):
                self._end(launch, job, status)
                return
            self._show(status)
            if status.state != "lost":
                self._has_run = True
            # A short job is polled often, and a long one ever more rarely.
            pause_s = min(job.poll_s, max(SHORTEST_POLL_S, (time.monotonic() - began) / 20))
            self.detach.wait(max(pause_s, job.group.gap_s / 2))
        job.close()

    def _show(self, status: JobStatus) -> None:
        if status.state in ("stuck", "lost") and status.state != self.status.state:
            self._log_line(f"{'No answer' if status.state == 'lost' else 'Waiting'}: {status.words}")
        self.status = status

    @property
    def _patience_s(self) -> float:
        return remote_config(self.site).wait

    def _given_up(self, cause: str) -> str:
        return f"{cause} (for {format_seconds(self._patience_s)}, the site's `wait`)"

    def _poll(self, job: SiteJob[Any]) -> JobStatus:
        try:
            status = DONE if job.is_done else job.poll()
        except SiteError as error:
            status = JobStatus(state="lost", words=str(error))
        return DONE if job.is_done else status.model_copy(update={"words": redactor.redact(status.words)})

    def _end(self, launch: Launch, job: SiteJob[Any], status: JobStatus) -> None:
        """Remove the job from its site, and record how it ended."""
        try:
            job.remove()
        except SiteError as error:
            outcome = f"{status.state}: {status.words}".removesuffix(": ")
            self.status = JobStatus(
                state="lost", words=f"{launch.name} could not be removed ({error}). It is {outcome}"
            )
        else:
            self._record_ending(launch, DONE if job.is_done else status, job.restarted_s)
        finally:
            job.close()

    def _record_ending(self, launch: Launch, status: JobStatus, restarted_s: float = 0) -> None:
        plan = self._run.manifest.plan
        launches = [*(other for other in self.launches if other.name != launch.name), launch]
        # A cluster that ended unseen did so by its cap. One that was seen up later counts in full.
        unseen_end = min(time.time(), spending.latest_end(plan, self.site, launches) + restarted_s)
        launch.ending = Ending(
            state=status.state,
            words=redactor.redact(status.words).rstrip("."),
            node_fault=status.node_fault,
            time=max(unseen_end, last_seen_up(self._inbox, launch)),
        )
        if overrun := spending.overrun(plan, self.site, launches):
            launch.ending.words = ". ".join(filter(None, (launch.ending.words, overrun)))
        self._store(launch)
        self.status = launch.ending

    def _store(self, launch: Launch) -> None:
        add_launch(self._run, launch)
        self.launches = [*(other for other in self.launches if other.name != launch.name), launch]

    def _open_launch(self) -> Launch | None:
        return next((launch for launch in self.launches if not launch.ending), None)

    def _job(self, launch: Launch, is_new: bool = False) -> SiteJob[Any]:
        """Return a launch's job. One that has started can be followed and cancelled without the study's secrets."""
        site = self.site.model_copy(update={"env": {}} if self.site.kind != "local" else {})
        if isinstance(site, KubernetesConfig) and not is_new:
            site = site.model_copy(update={"pod": {}})
        if isinstance(site, ClusterConfig):
            site = joint.as_launched(site, launch)
        site = redactor.restored(site).model_copy(update=launch.pinned)
        return job_for(site, launch.name, self._inbox, self._log_line, self._group)


def _failure(error: SiteError) -> JobStatus:
    return JobStatus(state="failed", words=str(error), node_fault=error.node_fault)
