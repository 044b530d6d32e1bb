"""The jobs that wait on a login node to be handed to Slurm.

One process prepares for all of a queue's jobs, submits them one by one, and waits under a limit on submissions.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Iterator

from evenbench.remote.agent.layout import VARIABLES, is_alive, read_state, start_agent, write_state
from evenbench.remote.agent.supervisor import Supervisor

#: A little over a second, so that two calls stay a second apart when the first starts late.
CALL_GAP_S = 1.05
RETRY_S = 10
SUBMIT_LIMIT = re.compile("SubmitJob|temporarily una")
NO_ANSWER = re.compile("Unable to contact slurm controller|timed out|in standby mode|Zero Bytes were transmitted")
#: `--test-only` fails if the job can't start now, where a real submission is queued.
NOT_NOW = re.compile("not available now|Required node not available|nodes are busy")


def call_slurm(command: list[str], job: Path | None = None) -> tuple[int, str, str]:
    """Run one of Slurm's clients, for `job` if it submits that. Return its exit status, output and errors."""
    env = dict(os.environ)
    if job:
        env = {**Supervisor(job).env, VARIABLES: env.get(VARIABLES, ""), "EVENBENCH_PYTHON": sys.executable}
    # The user's own filters would hide the job.
    env = {name: value for name, value in env.items() if not name.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))}
    pipe = subprocess.PIPE
    try:
        done = subprocess.run(command, cwd=job, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, timeout=90)
    except subprocess.TimeoutExpired:
        return 1, "", f"{command[0]} timed out"
    return done.returncode, done.stdout.decode(errors="replace").strip(), done.stderr.decode(errors="replace").strip()


def await_turn(home: Path) -> None:
    """Keep the calls of all agents with this home CALL_GAP_S apart."""
    home.mkdir(parents=True, exist_ok=True)
    with (home / ".last-slurm-call").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        now = time.time()
        # Bounded, since another login node's clock may be ahead.
        turn = min(max(now, float(file.read() or 0) + CALL_GAP_S), now + 10 * CALL_GAP_S)
        file.truncate(0)
        file.write(str(turn))
    time.sleep(max(0.0, turn - time.time()))


class SlurmQueue:
    """A folder beside the jobs' folders. It has a mark for each job that waits, and ends with the last of them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._home = folder.parents[1]

    def add(self, job: Path, variables: str) -> None:
        with self._locked():
            self.folder.mkdir(0o700, exist_ok=True)
            self._mark(job).touch()
            if not is_alive(self.folder):
                shutil.copy(str(job / "agent.py"), str(self.folder))
                write_state(self.folder, "queued", "waiting to be submitted")
                start_agent(self.folder, "submit", variables)

    def holds(self, job: Path) -> bool:
        return self._mark(job).exists() and is_alive(self.folder)

    def withdraw(self, job: Path) -> None:
        """Once this has returned, the job is either with Slurm or never will be."""
        if self.folder.exists():
            with self._locked():
                self._unmark(job)
                if not self._waiting() and not is_alive(self.folder):
                    shutil.rmtree(self.folder, ignore_errors=True)

    def submit_all(self) -> None:
        os.chdir(str(self._home))
        is_prepared = False
        while True:
            with self._locked():
                waiting = self._waiting()
                if not waiting:
                    shutil.rmtree(self.folder, ignore_errors=True)
                    return
            job = waiting[0]
            try:
                if is_prepared:
                    self._submit(job)
                else:
                    is_prepared = self._is_acceptable(job) and self._prepare(job)
            except OSError as error:
                self._fail(job, str(error))

    def _is_acceptable(self, job: Path) -> bool:
        """Have Slurm check the job, so that a mistake shows before minutes of installing."""
        self._await_turn(job)
        status, refusal = self._sbatch(job, "--test-only")
        if status and not any(passing.search(refusal) for passing in (SUBMIT_LIMIT, NO_ANSWER, NOT_NOW)):
            self._fail(job, refusal)
            return False
        return True

    def _prepare(self, job: Path) -> bool:
        """Install and fetch what the job needs, which is what the queue's other jobs need too."""
        with self._locked():
            if not self._mark(job).exists():
                return False
            preparation = start_agent(job, "prepare", os.environ.get(VARIABLES, ""))
        write_state(self.folder, "queued", "waiting for the login node to prepare")
        has_failed = preparation.wait()
        write_state(self.folder, "queued", "waiting to be submitted")
        if has_failed and self._mark(job).exists():  # Or it was only withdrawn.
            state = read_state(job)
            cause = state["words"] if state.get("state") == "failed" else "its preparation was killed"
            for waiting in self._waiting():
                self._fail(waiting, cause)
        return not has_failed

    def _submit(self, job: Path) -> None:
        while True:
            self._await_turn(job)  # Before taking the lock, which would keep jobs from being added or withdrawn.
            with self._locked():
                if not self._mark(job).exists():
                    return
                write_state(job, "queued", "")  # First, as the job may begin at once.
                status, refusal = self._sbatch(job, "--export=ALL")
                if not status:
                    break
            if SUBMIT_LIMIT.search(refusal):
                self._pause(job, "queued", f"waiting under a limit on submissions ({refusal})")
            elif not NO_ANSWER.search(refusal):
                self._fail(job, refusal)
                return
            elif self._has_arrived(job, refusal):
                break
        self._unmark(job)
        write_state(self.folder, "queued", "waiting to be submitted")

    def _has_arrived(self, job: Path, trouble: str) -> bool:
        """Wait for Slurm to answer again, and ask whether a submission that got no answer has arrived all the same."""
        name = Supervisor(job).agent_config["launch"]
        while self._pause(job, "stuck", trouble):
            self._await_turn(job)
            status, listed, trouble = call_slurm(["squeue", "--me", "--all", "-h", "--states=all", f"--name={name}"])
            if not status:
                return bool(listed)
        return False

    def _pause(self, job: Path, state: str, reason: str) -> bool:
        """Wait before trying again, and return whether the job is still wanted."""
        write_state(self.folder, state, reason)
        retry_at = time.monotonic() + RETRY_S
        while self._mark(job).exists() and time.monotonic() < retry_at:
            time.sleep(0.2)
        return self._mark(job).exists()

    def _await_turn(self, job: Path) -> None:
        if Supervisor(job).agent_config["is_paced"]:
            await_turn(self._home)

    def _sbatch(self, job: Path, flag: str) -> tuple[int, str]:
        status, output, errors = call_slurm(["sbatch", *Supervisor(job).agent_config["sbatch"], flag, "job.sh"], job)
        return status, " ".join((errors or output).splitlines()[-6:])

    def _fail(self, job: Path, cause: str) -> None:
        with contextlib.suppress(OSError):  # It may just have been removed.
            write_state(job, "failed", cause)
        self._unmark(job)

    def _waiting(self) -> list[Path]:
        return [self.folder.parent / mark.stem for mark in sorted(self.folder.glob("*.waiting"))]

    def _mark(self, job: Path) -> Path:
        return self.folder / f"{job.name}.waiting"

    def _unmark(self, job: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._mark(job).unlink()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with (self._home / ".slurm-queues.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
