"""Launch one site's job, follow it, and clean up after it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evenbench.records.launches import Ending, JobStatus, Launch, SiteStatus
from evenbench.records.plan import Manifest
from evenbench.remote.sites import spending
from evenbench.remote.sites.bundle import bundle_for
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.job import SiteJob
from evenbench.remote.sites.kubernetes import KubernetesJob
from evenbench.remote.sites.shell import ShellJob
from evenbench.remote.sites.skypilot import SkyPilotJob
from evenbench.remote.sites.slurm import SlurmJob
from evenbench.remote.sites.variables import remote_config, secret_names, variables_for
from evenbench.store.listing import RESULTS
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import add_launch, cancel_mark, launches_of, site_folder
from evenbench.study.site_config import KubernetesConfig, SiteConfig
from evenbench.util.files import short_hash, slug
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


def launch_name(manifest: Manifest, site: SiteConfig, number: int) -> str:
    """Name a launch so that it is short, and valid as a DNS label."""
    label = slug(site.name).lower().replace("_", "-")[:12].strip("-") or "x"
    return f"evenbench-{label}-{short_hash(manifest.created, manifest.plan.folder, site.name)[:8]}-{number}"


def job_for(site: SiteConfig, name: str, inbox: Path, log: Callable[[str], None] = lambda _: None) -> SiteJob[Any]:
    return JOBS[site.kind](site, name, inbox, log)


class SiteController:
    def __init__(self, run: RunFolder, site: SiteConfig, log: Callable[[str], None] = lambda _: None) -> None:
        self._run = run
        self.site = site
        self._log_line = log
        self._inbox = site_folder(run.path, site.name)
        self.status = JobStatus(state="unstarted")
        #: Set it to stop following, and leave the job running.
        self.detach = threading.Event()
        #: True once the job that is followed was seen alive.
        self._has_run = False

    @property
    def was_cancelled(self) -> bool:
        return self.status.state == "cancelled"

    def run_to_end(self, locks: dict[str, str]) -> None:
        """Go on with the job that is there, or else launch one, and follow it to its end."""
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
            self._launch(locks)

    def site_status(self, poll: bool = True) -> SiteStatus:
        """Describe the site's last job. With `poll`, ask the site about one that has not ended."""
        launches = self._launches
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
            **status.model_dump(include={"state", "words"}),
            site=self.site.name,
            kind=self.site.kind,
            job=launches[-1].name if launches else None,
            trials=len(list(self._inbox.glob("trials/[!.]*.json"))),
        )

    def cancel(self) -> None:
        if launch := self._open_launch():
            cancel_mark(self._run, launch).touch()
            self._end(launch, self._job(launch), JobStatus(state="cancelled"))

    def _launch(self, locks: dict[str, str]) -> None:
        manifest = self._run.manifest
        site = self.site
        earlier = self._launches
        launch = Launch(site=site.name, name=launch_name(manifest, site, len(earlier) + 1), time=time.time())
        job = self._job(launch, is_new=True)
        self.status = JobStatus(state="queued", words="connecting")
        try:
            with CONNECTING:
                job.check_reachable()
            launch.pinned = job.pinned()
            job.site = job.site.model_copy(update=launch.pinned)
            bundle = bundle_for(manifest, self._run.path, site, job.folder, locks, self._inbox)
            bundle.agent_config["deadline"] = spending.deadline(manifest.plan, site, [*earlier, launch])
        except SiteError as error:
            job.close()
            self._record_ending(launch, JobStatus(state="failed", words=str(error)))
            return
        variables = variables_for(secret_names(manifest, self._run.path, site), site)
        add_launch(self._run, launch)
        self.status = JobStatus(state="queued", words="launching")
        try:
            job.start(bundle, variables)
        except SiteError as error:
            self._end(launch, job, JobStatus(state="failed", words=str(error)))
            return
        if cancel_mark(self._run, launch).exists():  # The cancellation came too early to find anything to remove.
            self._end(launch, job, JobStatus(state="cancelled"))
        else:
            self._log_line(f"Launched {launch.name}. It goes on if this command ends")
            self._follow(launch, job)

    def _follow(self, launch: Launch, job: SiteJob[Any] | None = None) -> None:
        """Poll the job until it ends, its site stays silent for too long, or we detach."""
        job = job or self._job(launch)
        patience_s = remote_config(self.site).wait
        began = healthy_at = time.monotonic()
        deadline = spending.deadline(self._run.manifest.plan, self.site, self._launches)
        while not self.detach.is_set():
            status = self._poll(job)
            if cancel_mark(self._run, launch).exists():
                self.status = JobStatus(state="cancelled")
                break
            if deadline and time.time() > deadline + GRACE_S and status.state not in ("done", "failed"):
                status = JobStatus(state="failed", words="it was ended to keep the dollar cap")
            elif status.state not in ("stuck", "lost"):
                healthy_at = time.monotonic()
            elif time.monotonic() - healthy_at > patience_s:
                message = f"{status.words} (for {format_seconds(patience_s)}, the site's `wait`)"
                status = JobStatus(state="failed" if status.state == "stuck" else "lost", words=message)
                self.status = status
                if status.state == "lost":
                    break
            elif status.state != self.status.state:
                self._log_line(f"{'No answer' if status.state == 'lost' else 'Waiting'}: {status.words}")
            if status.state in ("done", "failed"):
                self._end(launch, job, status)
                return
            self.status = status
            if status.state != "lost":
                self._has_run = True
            # A short job is polled often, and a long one ever more rarely.
            self.detach.wait(min(job.poll_s, max(SHORTEST_POLL_S, (time.monotonic() - began) / 20)))
        job.close()

    def _poll(self, job: SiteJob[Any]) -> JobStatus:
        try:
            status = DONE if job.is_done else job.poll()
        except SiteError as error:
            status = JobStatus(state="lost", words=str(error))
        return DONE if job.is_done else JobStatus(state=status.state, words=redactor.redact(status.words))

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
            self._record_ending(launch, DONE if job.is_done else status)
        finally:
            job.close()

    def _record_ending(self, launch: Launch, status: JobStatus) -> None:
        launches = [*(other for other in self._launches if other.name != launch.name), launch]
        ended = min(time.time(), spending.latest_end(self._run.manifest.plan, self.site, launches))
        launch.ending = Ending(state=status.state, words=redactor.redact(status.words).rstrip("."), time=ended)
        add_launch(self._run, launch)
        self.status = launch.ending

    @property
    def _launches(self) -> list[Launch]:
        return launches_of(self._run, self.site.name)

    def _open_launch(self) -> Launch | None:
        return next((launch for launch in self._launches if not launch.ending), None)

    def _job(self, launch: Launch, is_new: bool = False) -> SiteJob[Any]:
        """Return a launch's job. One that has started can be followed and cancelled without the study's secrets."""
        site = self.site.model_copy(update={"env": {}} if self.site.kind != "local" else {})
        if isinstance(site, KubernetesConfig) and not is_new:
            site = site.model_copy(update={"pod": {}})
        site = redactor.restored(site).model_copy(update=launch.pinned)
        return job_for(site, launch.name, self._inbox, self._log_line)
