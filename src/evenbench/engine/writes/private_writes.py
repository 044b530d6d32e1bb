"""One trial's private folder: how its writes get there, and what becomes of them."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenbench.engine.attaching import trained
from evenbench.engine.failures import TrialError, exit_error
from evenbench.engine.writes import downloads, places, shell_tools
from evenbench.engine.writes.applying import apply_writes, share_caches
from evenbench.engine.writes.command_text import CommandText
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial
from evenbench.system.process.mount_namespace import SYSTEM_FOLDERS, is_under, mirror_folder
from evenbench.system.process.tree import ProcessTree
from evenbench.util.files import read_tail, short_hash

#: Set to `python` to do without the mount namespace.
CHOICE = "EVENBENCH_CONTAINMENT"
#: These need the machine's own mounts or user ids, or hand the work to a service that is outside any namespace of ours.
LEAVE_NAMESPACE = {"apptainer", "docker", "podman", "sbatch", "scp", "singularity", "srun", "ssh", "su", "sudo"}
#: What a program says of a write that the kernel stopped: in a namespace, and under Landlock.
STOPPED_BY_MOUNT = re.compile(r"Read-only file system|too large for defined data|cross-device link")
STOPPED_BY_LANDLOCK = re.compile(r"Permission denied")
MAX_NOTES = 20
#: The parts of a trial's folder that it may write to.
WRITABLE = ("files", "gone", "services", "tmp")
TRACKER_SWITCHES = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


@dataclass
class PrivateWrites:
    contender: Contender
    trial: Trial
    study: Path
    folder: Path
    text: CommandText
    has_namespace: bool
    #: True if it has trained before, or its files name a framework.
    expects_training: bool
    #: Where this contender's fetched data is kept between its trials.
    kept: Path
    scratch: Path
    #: The folders in which its writes are real: the harness's own, and the shared caches.
    real: list[str]

    def command(self) -> str:
        """Return the contender's command as it must be run. Raise TrialError if it would write beyond our reach."""
        command = self.contender.command or ""
        if self.expects_training:
            shell_tools.refuse_bucket_tools(self.text)
        if self._contains_shell:
            return shell_tools.with_private_files(command, self.text, self._tools)
        return command

    def prepare(self, env: dict[str, str], staged: Path) -> dict[str, Any]:
        """Fill the folder, change the trial's variables, and return what its job file says of writes."""
        for name in WRITABLE:
            (self.folder / name).mkdir()
        self.real += places.shared_caches(env, self.study)
        if self.has_namespace:
            self._mirror_named_folders(env.values())
        elif self.expects_training and not self.contender.image:
            places.make_hub_cache(self.real)
        if self._contains_shell:
            shell_tools.write_tools(self._tools, self.text, staged, in_image=bool(self.contender.image))
            if self.contender.image:
                env["EVENBENCH_TOOLS"] = str(self._tools)
            else:
                env["PATH"] = os.pathsep.join([str(self._tools), env.get("PATH", os.defpath)])
        if self.expects_training:
            env |= TRACKER_SWITCHES
        if self.kept.is_dir():
            downloads.lend_downloads(self.kept, self.folder / "files")
        return {
            "folder": self.folder,
            "real": [path for path in self.real if os.path.isdir(path)],
            "study": os.path.realpath(self.study),
            "writable": [self.folder / name for name in WRITABLE],
            "tools": self._tools,
            "tracker_switches": TRACKER_SWITCHES,
            "has_namespace": self.has_namespace,
            "expects_training": self.expects_training,
        }

    def guarded(self, argv: list[str], env: dict[str, str], checkout: Path, staged: Path) -> list[str]:
        """Without a namespace, have Landlock stop a program such as make from writing through a checkout's links."""
        if self.has_namespace or self.contender.image or self.text.names & LEAVE_NAMESPACE:
            return argv
        env.setdefault("TMPDIR", str(self.folder / "tmp"))
        writable = [str(self.folder), str(checkout), *self.real, "/dev", "/proc"]
        landlock = [sys.executable, "-IS", str(staged / "evenbench/attach/containment/landlock.py")]
        probe = str(self.folder / "unrestricted")
        return ["/bin/sh", "-c", 'exec "$@"', "sh", *landlock, probe, *writable, "--", *argv]

    def view(self) -> dict[str, object] | None:
        if not self.has_namespace:
            return None
        # The end of an overlay otherwise waits for the whole disk, and a timing trial's saving is not timed.
        return places.view_of(self.folder, self.real, self.study, skips_sync=self.trial.kind == "timing")

    @contextmanager
    def settling(self, tree: ProcessTree, may_apply_under: Iterable[Path]) -> Iterator[None]:
        """Decide what becomes of the writes once the trial is over, and before its tree is closed."""
        started_at = time.time() - (time.monotonic() - tree.started)
        try:
            yield
        except TrialError as error:
            raise self._explained(error, tree) from None
        finally:
            downloads.drop_if_changed(self.kept, started_at)
        if not self.folder.is_dir() or self.trial.failure:
            return
        tree.stop()
        if not trained(self.trial) and tree.exit and tree.exit.status == 0:
            self._apply(may_apply_under)
        else:
            self._take_notes()
        share_caches(self.folder, [] if self.contender.image else self.real)
        loop = self.trial.loop
        if loop and loop.startup_s is not None and not self.kept.exists():
            downloads.keep_downloads(self.folder / "files", self.kept, self.study, started_at + loop.startup_s)

    @property
    def _tools(self) -> Path:
        return self.scratch / "tools"

    @property
    def _contains_shell(self) -> bool:
        return self.expects_training and not self.has_namespace

    def _mirror_named_folders(self, values: Iterable[str]) -> None:
        """Make the twins of folders that it may write in. In a user namespace the kernel can't, below another's."""
        for name in {".", tempfile.gettempdir(), "/var/tmp", *values, *self.text.words}:
            with suppress(OSError, ValueError):
                path = os.path.realpath(self.study / os.path.expanduser(name.rpartition("=")[2]))
                folder = path if os.path.isdir(path) else os.path.dirname(path)
                if os.access(folder, os.W_OK) and not is_under(folder, (*SYSTEM_FOLDERS, *self.real)):
                    mirror_folder(folder, str(self.folder / "files"))

    def _apply(self, folders: Iterable[Path]) -> None:
        try:
            apply_writes(self.folder, folders)
        except OSError as error:
            raise TrialError(f"could not write {error.filename2 or error.filename}: {error.strerror}") from None

    def _take_notes(self) -> None:
        with suppress(OSError):
            lines = (self.folder / "services/notes").read_text(encoding="utf-8").splitlines()
            self.trial.notes += list(dict.fromkeys(lines))[:MAX_NOTES]

    def _keep_redirected_output(self, log: Path) -> bool:
        """Add the end of what it wrote with `>` to its log, since those files are about to go."""
        paths = (os.path.realpath(self.study / name.strip("'\"")) for name in dict.fromkeys(self.text.outputs))
        written = [Path(f"{self.folder}/files{path}") for path in paths]
        tails = "".join(read_tail(file) for file in written if file.is_file())
        with log.open("a", encoding="utf-8") as output:
            output.write(tails)
        return bool(tails)

    def _explained(self, error: TrialError, tree: ProcessTree) -> TrialError:
        log = self.scratch / "log"
        status = tree.exit.status if tree.exit else None
        # The watchdog has removed both folders if the tree was closed.
        if self.folder.is_dir() and status and self._keep_redirected_output(log):
            error = exit_error(status, log) if str(error).startswith("exited") else error
        stopped = STOPPED_BY_MOUNT if self.has_namespace else STOPPED_BY_LANDLOCK
        if not log.exists() or not stopped.search(read_tail(log, 2000)):
            return error
        return type(error)(
            f"{error}. If that path is yours to write, evenbench could not contain the write and stopped it. "
            "Write elsewhere, or pass --no-attach to write in place"
        )


@contextmanager
def private_writes(
    contender: Contender, trial: Trial, study: Path, shared: Path, scratch: Path, has_trained: bool
) -> Iterator[PrivateWrites | None]:
    """Yield a trial's private folder, or None if it writes in place. `shared` is its comparison's scratch folder."""
    # A checkout is shared, and has links to the user's data. So its writes are private whatever it runs.
    is_contained = contender.attach or contender.source
    text = CommandText.of(contender.command, study) if is_contained and contender.command else None
    if text is None or (text.is_plain and not contender.source):
        yield None
        return
    expects_training = has_trained or bool(contender.source) or text.imports_framework
    # Nodes that do not train may talk through files.
    needs_real_files = contender.image or text.names & LEAVE_NAMESPACE or (contender.nodes > 1 and not expects_training)
    is_python_chosen = contender.env.get(CHOICE, os.environ.get(CHOICE)) == "python"
    place = None if needs_real_files or is_python_chosen else places.overlay_place(study, shared)
    folder = Path(tempfile.mkdtemp("", "evenbench-writes-", place or places.places_on_disk(shared)[0]))
    kept = shared / "downloads" / short_hash(contender.name)
    real = [os.path.realpath(path) for path in (scratch, shared)]
    try:
        yield PrivateWrites(contender, trial, study, folder, text, bool(place), expects_training, kept, scratch, real)
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # The watchdog has done so, unless the trial never started.
