"""A contender's process that has done its imports, and forks a child for each timing trial."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from evenbench.engine.eager_fallback import fallback_in_log
from evenbench.engine.logs import kept_log
from evenbench.engine.running_trial import RunningTrial
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial

if TYPE_CHECKING:
    from evenbench.engine.context import ComparisonContext

#: A child that left more files and folders than this is the parent's last.
MOST_LEFTOVERS = 200
END_WAIT_S = 30.0
#: Files are dated by a clock that may be this much behind.
FILE_CLOCK_S = 0.02


class Parent:
    def __init__(self, context: ComparisonContext, contender: Contender, first: Trial, is_fresh: bool) -> None:
        """Launch it. It forks its first child unasked, or runs that trial itself where a fork is not safe."""
        self._run_path = context.run.path
        self._own = context.new_trial(contender, "timing", first.round, first.seed)
        self._stack = ExitStack()
        self._stack.callback(lambda: (self._run_path / f"logs/{self._own.id}.log").unlink(missing_ok=True))
        switches = {"forks": "fresh" if is_fresh else "redrawn"}
        self._launched = self._stack.enter_context(context.launch(contender, self._own, switches))
        self.tree = self._launched.tree
        self.seed = first.seed
        self.children = 0
        self.is_open = True

    @contextmanager
    def child(self, trial: Trial) -> Iterator[RunningTrial]:
        """Run a trial in the next child, and end that on the way out."""
        channel = self._launched.channel
        trial.log = f"logs/{trial.id}.log"
        trial.facts = dict(self._own.facts)
        trial.notes = list(self._own.notes)
        can_go_on = False
        try:
            with kept_log(self._launched.log, self._run_path / trial.log):
                if self.children:
                    channel.send_to_parent(do="fork")
                self.children += 1
                running = self._launched.for_trial(trial)
                yield running
                trial.parent = self._own.id if channel.parent_pid else None
                if not trial.failure:
                    trial.eager_fallback = (
                        fallback_in_log(running.log) or trial.eager_fallback or self._own.eager_fallback
                    )
                    can_go_on = self._end_child(running)
        finally:
            if not can_go_on:
                self.close()

    def close(self) -> None:
        self.is_open = False
        self._stack.close()

    def _end_child(self, running: RunningTrial) -> bool:
        """End it and undo its writes. Return False if the parent can't give the next child the same start."""
        channel = running.channel
        if not channel.parent_pid or self.tree.poll():
            return False
        self.tree.stop()
        try:
            parent = psutil.Process(channel.parent_pid)
            if parent not in self.tree.processes() or [child.pid for child in parent.children()] != [running.pid]:
                return False  # It only started the process that trains.
            family = parent.children(recursive=True)
        except psutil.Error:
            return False
        leftovers = self._leftovers()
        if leftovers is None:
            return False
        channel.send_to_parent(do="stay", remove=leftovers)
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        self.tree.resume()
        deadline = time.monotonic() + END_WAIT_S
        while any(process.is_running() for process in family) and time.monotonic() < deadline:
            time.sleep(0.002)
        channel.forget_ranks()
        return time.monotonic() < deadline

    def _leftovers(self) -> list[str] | None:
        """List the new private files, as the trial names them. None if it changed a file that really exists."""
        private = self.tree.private
        if private is None:
            return []
        if any((private / "gone").iterdir()):
            return None
        forked_at = self._launched.channel.first_fork_at - FILE_CLOCK_S
        new = []
        for folder, folders, files in os.walk(private / "files"):
            for name in [*folders, *files]:
                twin = Path(folder, name)
                real = "/" / twin.relative_to(private / "files")
                is_new = twin.lstat().st_ctime > forked_at and name != "__pycache__"
                if is_new and os.path.lexists(real) and not (twin.is_dir() and real.is_dir()):
                    return None
                is_leftover = is_new and not os.path.lexists(real)
                if is_leftover:
                    new.append(str(real))
                if name in folders and (is_leftover or name == "__pycache__"):
                    folders.remove(name)
        return new if len(new) <= MOST_LEFTOVERS else None
