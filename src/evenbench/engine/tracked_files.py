"""Watch the user's files during a run, so that no trial of an edited script is stored beside the old one's."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from evenbench.errors import InputError
from evenbench.store import user_files
from evenbench.store.run_folder import RunFolder
from evenbench.util.files import sha256_of

#: A file's inode, size and times, which every write changes. None for a file that is gone.
Stamp = tuple[int, int, int, int] | None


class RepeatTrialsError(Exception):
    """The last trials were not stored, and must run again to show whether it is they that write a tracked file."""


class TrackedFiles:
    """Tell edits from the commands' own output, which a tracked folder may hold from an earlier day.

    Nothing says who wrote a file. So trials during which one changed are run again, and it is their output if it is
    written again. A script never is.
    """

    def __init__(self, run: RunFolder) -> None:
        """Raise InputError unless the files are those with which the run began."""
        self._run = run
        self._folder = Path(run.manifest.plan.folder)
        self._outputs = {name for trial in run.trials for name in trial.wrote}
        self._suspects: set[str] = set()
        self._stamps = {name: self._stamp(name) for name in run.manifest.file_hashes}
        self._digests = {name: self._digest(name) for name in self._stamps}
        hashes = user_files.hashes_of(run.manifest.plan) if self._stamps else {}
        self._refuse({name for name, sha256 in run.manifest.file_hashes.items() if hashes.get(name) != sha256})

    def check_before_trials(self) -> None:
        self._refuse(self._changed(self._written()))

    def check_after_trials(self) -> list[str]:
        """Return the files that have now proved to be output. Raise unless the trials may be stored."""
        written = self._written()
        self._refuse(self._suspects - written)
        proved = sorted(self._suspects)
        self._outputs.update(proved)
        self._suspects = self._changed(written)
        self._refuse(set(filter(self._is_script, self._suspects)))
        if self._suspects:
            raise RepeatTrialsError(f"{min(self._suspects)} changed during a trial, which is therefore run again")
        return proved

    def _written(self) -> set[str]:
        """Return the files that were touched since the last look."""
        before = self._stamps
        self._stamps = {name: self._stamp(name) for name in before}
        return {name for name, stamp in self._stamps.items() if stamp != before[name]}

    def _changed(self, written: set[str]) -> set[str]:
        return {name for name in written - self._outputs if self._digest(name) != self._digests[name]}

    def _refuse(self, changed: set[str]) -> None:
        if edited := changed - self._outputs:
            raise InputError(
                f"{self._folder / min(edited)} has changed since the run began, so new trials would not match the "
                f"old. Restore it from {self._run.path / 'files'} and run `evenbench resume {self._run.quoted_path}`, "
                "or start a new run."
            )

    def _is_script(self, name: str) -> bool:
        if Path(name).suffix in (".py", ".sh"):
            return True
        with suppress(OSError), user_files.copy_of(name, self._run.path).open("rb") as copy:
            return copy.read(2) == b"#!"
        return False

    def _stamp(self, name: str) -> Stamp:
        with suppress(OSError):
            status = (self._folder / name).stat()
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return None

    def _digest(self, name: str) -> str | None:
        with suppress(OSError):
            return sha256_of(self._folder / name)
        return None
