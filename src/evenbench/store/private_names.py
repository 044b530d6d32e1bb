"""Find stand-ins for a user's name and folders, for the ids and file names made from those, and for serial numbers."""

from __future__ import annotations

import getpass
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from evenbench.records.plan import Plan
from evenbench.records.trials import Trial
from evenbench.store.run_folder import file_name
from evenbench.store.site_runs import site_folder
from evenbench.store.user_files import copy_of
from evenbench.util import cache
from evenbench.util.files import slug

HOME = "/home/user"
STUDY = "/study"
ANY_HOME = r"/(?:home|Users)/[^/\s\"':;,&|<>(){}\[\]$`\\]+"
#: They name nobody, and are also words in paths that are not a user's.
COMMON_ACCOUNTS = {"root", "user", "admin", "ubuntu", "debian", "runner", "app", "dev", "test", "git", "python"}
#: A word that may be a GPU's serial number. Some cards give "0" or "N/A" in its place.
SERIAL = re.compile(r"[0-9A-Za-z]{6,}")
HIDDEN_SERIAL = "hidden"


class StandIns:
    """Replace what is private in a text or a file's name, in the same way throughout a run."""

    def __init__(self, plans: list[Plan], run: Path, trials: Iterable[Trial] = ()) -> None:
        # Kept apart from the table, as a cluster has thousands.
        self._serials = {serial for trial in trials for serial in _serials_in(trial) if SERIAL.fullmatch(serial)}
        self._table: dict[str, str] = {}
        users = _users(plans)
        # Clusters keep a folder for each user in many places, such as /scratch/NAME.
        self._homes = [ANY_HOME, *(rf"(?<![:/])/(?:[\w.-]+/){{1,4}}{re.escape(user)}" for user in users)]
        folders = {os.path.dirname(path): "/data" for plan in plans for path in _data_paths(plan)}
        folders |= {str(Path.home()): HOME, str(cache.home()): "/cache"}
        folders |= {source.repository: "/project" for plan in plans for source in plan.sources}
        folders |= {plan.folder: STUDY for plan in plans} | {str(run): "/run"}
        for name in {os.path.basename(source.repository) for plan in plans for source in plan.sources}:
            folders[f"tree/{name}"] = "tree/project"  # A checkout's folder is named as the user's is.
        self.add(folders | {host: "user@" + host.partition("@")[2] for host in _logins(plans)})
        for plan in plans:
            self.add(self._outside_files(plan))
        self.add(self._kept_apart([contender.name for plan in plans for contender in plan.contenders]))
        self.add(self._kept_apart([comparison.site for plan in plans for comparison in plan.comparisons]))
        self.add({old: new for plan in plans for old, new in self._ids(plan)})

    def add(self, stand_ins: dict[str, str]) -> None:
        self._table |= {old: new for old, new in stand_ins.items() if old != new and old.strip("/")}
        known = map(re.escape, sorted(self._table, key=len, reverse=True))
        # An id's parts are joined by dots, whereas a dot beside a folder's name makes it another.
        choices = [rf"(?<!\.){name}(?!\.\w)" if name.startswith("/") else name for name in [*known, *self._homes]]
        self._pattern = re.compile(rf"(?<![\w-])(?:{'|'.join(choices)})(?![\w-])")

    def hide(self, text: str) -> str:
        if self._serials:
            text = SERIAL.sub(lambda found: HIDDEN_SERIAL if found[0] in self._serials else found[0], text)
        return self._pattern.sub(lambda found: self._table.get(found[0], HOME), text)

    def _outside_files(self, plan: Plan) -> dict[str, str]:
        """Rename the scripts outside the study's folder, so that commands still find their copies."""
        renamed: dict[str, str] = {}
        for name in plan.files:
            path = os.path.normpath(os.path.join(plan.folder, name))
            if not name.startswith("../") or self.hide(path) == path:
                continue
            shared = os.path.commonpath([plan.folder, path])
            # If the way to it passes a private folder, its relative name spells that out.
            new = os.path.relpath(self.hide(path), STUDY) if self.hide(shared) == shared else name
            renamed |= {name: new, path: os.path.normpath(os.path.join(STUDY, new))}
            renamed[str(copy_of(name, Path()))] = str(copy_of(new, Path()))
        return renamed

    def _kept_apart(self, names: list[str]) -> dict[str, str]:
        """Number the names that differ only in what is hidden, or their trials would be pooled."""
        taken = {name for name in names if self.hide(name) == name}
        numbered = {}
        for name in dict.fromkeys(name for name in names if self.hide(name) != name):
            hidden = self.hide(name)
            number = 1
            while hidden in taken:
                number += 1
                hidden = numbered[name] = f"{self.hide(name)} #{number}"
            taken.add(hidden)
        return numbered

    def _ids(self, plan: Plan) -> Iterator[tuple[str, str]]:
        """Make each id and file name again from the hidden name, since a slug cuts a folder's name anywhere."""
        for site in plan.sites:
            name = site["name"]
            yield str(site_folder(Path(), name)), str(site_folder(Path(), self.hide(name)))
        for comparison in plan.comparisons:
            number, _, rest = comparison.id.partition("-")
            source = next((name for name in (comparison.site, comparison.workload or "") if slug(name) == rest), "")
            new_id = comparison.id if self.hide(source) == source else slug(f"{number}-{slug(self.hide(source))}")
            yield comparison.id, new_id
            yield slug(comparison.id), slug(new_id)
            yield file_name(comparison.id, None), file_name(new_id, None)
            for contender in comparison.contenders:
                hidden = self.hide(contender.name)
                yield f"{slug(comparison.id)}.{slug(contender.name)}", f"{slug(new_id)}.{slug(hidden)}"
                if hidden != contender.name:
                    yield slug(contender.name), slug(hidden)
                for old, new in ((comparison.family, comparison.family), (comparison.id, new_id), (None, None)):
                    yield file_name(contender.name, old), file_name(hidden, new)


def _serials_in(trial: Trial) -> Iterator[str]:
    if trial.health:
        yield from (gpu.serial for gpu in trial.health.before.gpus + trial.health.after.gpus if gpu.serial)
    if trial.diagnosis:
        yield from trial.diagnosis.serials


def _logins(plans: list[Plan]) -> list[str]:
    hosts = [str(site.get("host")) for plan in plans for site in plan.sites]
    return [host for host in hosts if "@" in host and host.partition("@")[0] not in COMMON_ACCOUNTS]


def _users(plans: list[Plan]) -> list[str]:
    users = {login.partition("@")[0] for login in _logins(plans)}
    with suppress(KeyError, OSError):  # In a container, the account may have no name.
        users.add(getpass.getuser())
    return sorted(users - COMMON_ACCOUNTS - {""})


def _data_paths(plan: Plan) -> Iterator[str]:
    """Yield the absolute paths of the user's data."""
    for comparison in plan.comparisons:
        if not comparison.use:
            continue
        for params in (comparison.params, *(contender.params for contender in comparison.contenders)):
            for value in map(params.get, comparison.path_keys):
                paths = value if isinstance(value, list) else [value]
                yield from (path for path in paths if isinstance(path, str) and os.path.isabs(path))
