"""One site of one run: launches its job, follows it, and clears up after it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evenbench.records.launches import Ending, JobStatus, Launch, SiteStatus
from evenbench.records.plan import Manifest
from evenbench.remote.sites import spending
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.job import Job
from evenbench.remote.sites.kubernetes import KubernetesJob
from evenbench.remote.sites.shell import ShellJob
from evenbench.remote.sites.shipment import far_keys, secret_names, shipment_for, variables_for
from evenbench.remote.sites.skypilot import SkyPilotJob
from evenbench.remote.sites.slurm import SlurmJob
from evenbench.store.listing import RESULTS
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import add_launch, cancel_mark, launches_of, site_folder
from evenbench.study.site_config import SiteConfig
from evenbench.util.files import short_hash, slug
from evenbench.util.redaction import redactor
from evenbench.util.units import format_seconds

JOBS: dict[str, type[Job[Any]]] = {
    "local": ShellJob,
    "ssh": ShellJob,
    "slurm": SlurmJob,
    "kubernetes": KubernetesJob,
    "skypilot": SkyPilotJob,
}
DONE = JobStatus(state="done")
SHORTEST_REST_S = 0.2
#: A site ends its own job at the dollar cap. This long after, we do.
GRACE_S = 60
#: By default, sshd drops new connections while ten are being set up.
CONNECTING = threading.Semaphore(6)


def launch_name(manifest: Manifest, site: SiteConfig, number: int) -> str:
    """Short, and fit for a DNS name."""
    words = slug(site.name).lower().replace("_", "-")[:12].strip("-") or "x"
    return f"evenbench-{words}-{short_hash(manifest.created, manifest.plan.folder, site.name)[:8]}-{number}"


def job_for(site: SiteConfig, name: str, inbox: Path, tell: Callable[[str], None] = lambda _: None) -> Job[Any]:
    return JOBS[site.kind](site, name, inbox, tell)


class Outpost:
    def __init__(self, run: RunFolder, site: SiteConfig, tell: Callable[[str], None] = lambda _: None) -> None:
        self._run, self.site, self._tell = run, site, tell
        self._inbox = site_folder(run.path, site.name)
        self.standing = JobStatus(state="unstarted")
        #: Set it to stop following, and leave the job running.
        self.detach = threading.Event()
        #: True once the job that is followed was seen alive.
        self._has_run = False

    @property
    def was_cancelled(self) -> bool:
        return self.standing.state == "cancelled"

    def see_through(self, locks: dict[str, str]) -> None:
        """Go on with the job that is there, or else launch one, and follow it to its end."""
        if (launch := self._open_launch()) and cancel_mark(self._run, launch).exists():
            self.cancel()
            if self.standing.state == "lost":
                return
        elif launch:
            self._follow(launch)
            if self.standing.state != "failed" or self._has_run:
                return
            self._tell(f"Its last job ended: {self.standing.words}")
        if (self._inbox / RESULTS).exists():
            self.standing = DONE
        else:
            self._launch(locks)

    def status(self, look: bool = True) -> SiteStatus:
        launches = self._launches
        standing: JobStatus = (launches[-1].ending if launches else None) or self.standing
        if look and (launch := self._open_launch()):
            job = self._job(launch)
            try:
                standing = self._look(job)
            finally:
                job.close()
        return SiteStatus(
            **standing.model_dump(include={"state", "words"}),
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
        manifest, site, earlier = self._run.manifest, self.site, self._launches
        launch = Launch(site=site.name, name=launch_name(manifest, site, len(earlier) + 1), time=time.time())
        job, self.standing = self._job(launch), JobStatus(state="queued", words="connecting")
        try:
            with CONNECTING:
                job.reach()
            launch.pinned = job.pinned()
            job.site = job.site.model_copy(update=launch.pinned)
            shipment = shipment_for(manifest, self._run.path, site, job.folder, locks, self._inbox)
            shipment.errand["deadline"] = spending.deadline(manifest.plan, site, [*earlier, launch])
        except SiteError as error:
            job.close()
            self._close(launch, JobStatus(state="failed", words=str(error)))
            return
        variables = variables_for(secret_names(manifest, self._run.path, site), site)
        add_launch(self._run, launch)
        self.standing = JobStatus(state="queued", words="launching")
        try:
            job.start(shipment, variables)
        except SiteError as error:
            self._end(launch, job, JobStatus(state="failed", words=str(error)))
            return
        if cancel_mark(self._run, launch).exists():  # It came too early to find anything to remove.
            self._end(launch, job, JobStatus(state="cancelled"))
        else:
            self._tell(f"Launched {launch.name}. It goes on if this command ends")
            self._follow(launch, job)

    def _follow(self, launch: Launch, job: Job[Any] | None = None) -> None:
        job, patience_s = job or self._job(launch), far_keys(self.site).wait
        began = fine_at = time.monotonic()
        deadline = spending.deadline(self._run.manifest.plan, self.site, self._launches)
        while not self.detach.is_set():
            before, standing = self.standing, self._look(job)
            if cancel_mark(self._run, launch).exists():
                self.standing = JobStatus(state="cancelled")
                break
            if deadline and time.time() > deadline + GRACE_S and standing.state not in ("done", "failed"):
                standing = JobStatus(state="failed", words="it was ended to keep the dollar cap")
            elif standing.state not in ("stuck", "lost"):
                fine_at = time.monotonic()
            elif time.monotonic() - fine_at > patience_s:
                words = f"{standing.words} (for {format_seconds(patience_s)}, the site's `wait`)"
                self.standing = standing = JobStatus(
                    state="failed" if standing.state == "stuck" else "lost", words=words
                )
                if standing.state == "lost":
                    break
            elif before.state != standing.state:
                self._tell(f"{'No answer' if standing.state == 'lost' else 'Waiting'}: {standing.words}")
            if standing.state in ("done", "failed"):
                self._end(launch, job, standing)
                return
            self.standing, self._has_run = standing, self._has_run or standing.state != "lost"
            self.detach.wait(min(job.poll_s, max(SHORTEST_REST_S, (time.monotonic() - began) / 20)))
        job.close()

    def _look(self, job: Job[Any]) -> JobStatus:
        try:
            standing = DONE if job.is_done else job.look()
        except SiteError as error:
            standing = JobStatus(state="lost", words=str(error))
        return DONE if job.is_done else JobStatus(state=standing.state, words=redactor.redact(standing.words))

    def _end(self, launch: Launch, job: Job[Any], standing: JobStatus) -> None:
        try:
            job.remove()
        except SiteError as error:
            outcome = f"{standing.state}: {standing.words}".removesuffix(": ")
            self.standing = JobStatus(
                state="lost", words=f"{launch.name} could not be removed ({error}). It is {outcome}"
            )
        else:
            self._close(launch, DONE if job.is_done else standing)
        finally:
            job.close()

    def _close(self, launch: Launch, standing: JobStatus) -> None:
        launches = [*(one for one in self._launches if one.name != launch.name), launch]
        ended = min(time.time(), spending.latest_end(self._run.manifest.plan, self.site, launches))
        launch.ending = Ending(state=standing.state, words=redactor.redact(standing.words).rstrip("."), time=ended)
        add_launch(self._run, launch)
        self.standing = launch.ending

    @property
    def _launches(self) -> list[Launch]:
        return launches_of(self._run, self.site.name)

    def _open_launch(self) -> Launch | None:
        return next((launch for launch in self._launches if not launch.ending), None)

    def _job(self, launch: Launch) -> Job[Any]:
        site = redactor.restored(self.site.model_copy(update={"env": {}} if self.site.kind != "local" else {}))
        return job_for(site.model_copy(update=launch.pinned), launch.name, self._inbox, self._tell)
