"""A copy-on-write view of the files, for a trial that has no mount namespace.

What is written to `/a/b` lands in `FOLDER/files/a/b`, and the file `FOLDER/gone/a/b` says that `/a/b` was removed. So
all of a trial's processes share one view. This module calls `posix`, since the functions of `os` lead here.
"""

from __future__ import annotations

import errno
import os
import posix
import stat
from contextlib import suppress
from io import FileIO
from threading import get_ident
from typing import Any, Iterable, NamedTuple

MAX_LINKS = 40
COPY_BYTES = 2**20


class Place(NamedTuple):
    #: The absolute path, without links, as the script thinks of it.
    path: str
    #: Where its content is. A folder that is both real and written counts as the real one.
    actual: str
    #: Its kind and permissions, or 0 if nothing is there.
    mode: int
    #: True if the trial has its own file or folder there.
    is_written: bool = False
    #: True if the trial has removed the real one, or a folder above it.
    is_gone: bool = False
    #: True if the trial has removed something beneath it.
    has_removals: bool = False
    #: True if the way to it led through a link or a folder that only the trial has.
    is_diverted: bool = False


class View:
    def __init__(self, folder: str, real: Iterable[str], study: str) -> None:
        self.files = folder + "/files"
        self._folder = folder
        self._gone = folder + "/gone"
        self._real = [*real, folder, "/dev", "/proc", "/sys"]
        self._study = study

    def is_real(self, path: str) -> bool:
        """True where writes are not redirected. The study's folder may lie in such a place, and is none."""
        holders = [folder for folder in (self._study, *self._real) if (path + "/").startswith(folder + "/")]
        return bool(holders) and max(holders, key=len) != self._study

    def named(self, path: str) -> str:
        """Return the script's name for a path that may be a private one."""
        return (path[len(self.files) :] or "/") if (path + "/").startswith(self.files + "/") else path

    def find(self, path: Any, follow: bool = True) -> Place:
        """Follow a path through the view, link by link."""
        path = os.fsdecode(path)
        waiting = (path if path.startswith("/") else f"{posix.getcwd()}/{path}").split("/")[::-1]
        trail = [Place("/", "/", stat.S_IFDIR, is_written=True, has_removals=True)]
        is_diverted = False
        links = 0
        while waiting:
            name = waiting.pop()
            if name == "..":
                trail = trail[:-1] or trail
            if name in ("", ".", ".."):
                continue
            place = self._child(trail[-1], name)
            if place.path in ("/proc", "/dev/fd"):  # Their links lead to pipes and sockets, which have no path.
                whole = "/".join([place.path, *waiting[::-1]])
                return Place(whole, whole, _mode(whole))
            is_diverted = is_diverted or place.actual != place.path or place.path == self.files
            if place.path == self.files:  # Private paths come back to us, as the names of open files do.
                trail = trail[:1]
            elif (follow or waiting) and links < MAX_LINKS and stat.S_ISLNK(place.mode):
                links += 1
                target = posix.readlink(place.actual)
                trail = trail[:1] if target.startswith("/") else trail
                waiting += target.split("/")[::-1]
            else:
                trail.append(place)
        return trail[-1]._replace(is_diverted=True) if is_diverted else trail[-1]

    def exists(self, path: Any) -> bool:
        return bool(self.find(path, follow=False).mode)

    def for_reading(self, path: Any, follow: bool = True) -> Any:
        if not os.fspath(path):
            return path
        place = self.find(path, follow)
        return place.actual if place.is_diverted else path

    def for_writing(self, path: Any, keeps_content: bool = True, follow: bool = True) -> str:
        """Return the path to write to, after giving the trial its own copy of what is there."""
        if not os.fspath(path):
            raise _error(errno.ENOENT, path)
        place = self.find(path, follow)
        if self.is_real(place.path):
            return place.path
        twin = self.files + place.path
        if place.is_written:
            return twin
        if not stat.S_ISDIR(self.find(os.path.dirname(place.path)).mode):
            raise _error(errno.ENOENT, path)
        mode = place.mode
        if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or stat.S_ISSOCK(mode):
            return place.path
        self._mirror(os.path.dirname(place.path))
        if stat.S_ISDIR(mode):
            self._mirror(place.path)
        elif mode:
            self._copy(place.path, twin, keeps_content)
        return twin

    def for_creating(self, path: Any) -> str:
        if self.exists(path):
            raise _error(errno.EEXIST, path)
        return self.for_writing(os.fsdecode(path).rstrip("/"), follow=False)

    def whole_copy(self, path: Any, follow: bool = True) -> str:
        """Like `for_writing`, but with all that a folder holds, for code that will not ask again."""
        twin = self.for_writing(path, follow=follow)
        if twin.startswith(self.files) and stat.S_ISDIR(_mode(twin)):
            for name in self.names_in(twin):
                self.whole_copy(f"{twin}/{name}", follow=False)
        return twin

    def names_in(self, path: Any) -> list[str]:
        place = self.find(path)
        actual = place.actual
        names = posix.listdir(actual)
        if actual == place.path and place.has_removals:
            names = [name for name in names if not self._child(place, name).is_gone]
        if actual == place.path and place.is_written:
            names += posix.listdir(self.files + place.path)
        return list(dict.fromkeys(names))

    def remove(self, path: Any, is_folder: bool) -> None:
        place = self.find(path, follow=False)
        remove = posix.rmdir if is_folder else posix.unlink
        if self.is_real(place.path):
            remove(place.path)
            return
        mode = place.mode
        if not mode:
            raise _error(errno.ENOENT, path)
        if is_folder != stat.S_ISDIR(mode):
            raise _error(errno.ENOTDIR if is_folder else errno.EISDIR, path)
        if is_folder and self.names_in(place.path):
            raise _error(errno.ENOTEMPTY, path)
        if place.is_written:
            remove(self.files + place.path)
        self._hide(place)

    def rename(self, source: Any, target: Any) -> None:
        old = self.find(source, follow=False)
        new = self.find(target, follow=False)
        if not self.exists(source):
            raise _error(errno.ENOENT, source)
        if old.path == new.path:
            return
        if stat.S_ISDIR(new.mode) and self.names_in(new.path):
            raise _error(errno.ENOTEMPTY, target)
        written = self.whole_copy(old.path, follow=False)
        posix.replace(written, self.for_writing(new.path, keeps_content=False, follow=False))
        for place in (old, new):
            if not self.is_real(place.path):
                self._hide(place)

    def _child(self, parent: Place, name: str) -> Place:
        path = f"{parent.path.rstrip('/')}/{name}"
        mark = _mode(self._gone + path) if parent.has_removals else 0
        is_gone = parent.is_gone or stat.S_ISREG(mark)
        written = _mode(self.files + path) if parent.is_written else 0
        real = 0 if is_gone else _mode(path)
        if is_gone or (written and not (stat.S_ISDIR(written) and stat.S_ISDIR(real))):
            return Place(path, self.files + path, written, bool(written), is_gone, stat.S_ISDIR(mark))
        return Place(path, path, real, bool(written), is_gone, stat.S_ISDIR(mark))

    def _hide(self, place: Place) -> None:
        if place.is_gone or not _mode(place.path):
            return
        mark = self._gone + place.path
        _remove_all(mark)
        _make_folders(os.path.dirname(mark))
        FileIO(mark, "w").close()

    def _mirror(self, folder: str) -> None:
        twin = self.files + folder
        if not _mode(twin):
            self._mirror(os.path.dirname(folder))
            with suppress(FileExistsError):
                posix.mkdir(twin)
                posix.chmod(twin, stat.S_IMODE(_mode(folder)) | stat.S_IRWXU)

    def _copy(self, source: str, twin: str, keeps_content: bool) -> None:
        """Copy a file so that another rank, which may be doing the same, sees all of it or nothing."""
        status = posix.lstat(source)
        with suppress(FileExistsError):
            if stat.S_ISLNK(status.st_mode):
                posix.symlink(posix.readlink(source), twin)
                return
            partial = f"{self._folder}/tmp/copy-{posix.getpid()}-{get_ident()}"
            try:
                with FileIO(partial, "w") as copy:
                    if keeps_content:
                        _copy_content(source, copy)
                posix.chmod(partial, stat.S_IMODE(status.st_mode))
                posix.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
                posix.link(partial, twin)
            finally:
                posix.unlink(partial)


def _copy_content(source: str, copy: FileIO) -> None:
    with FileIO(source) as original:
        while block := original.read(COPY_BYTES):
            while block:
                block = block[copy.write(block) :]


def _mode(path: str) -> int:
    """Return a path's kind and permissions, or 0 if nothing is there."""
    try:
        return posix.lstat(path).st_mode
    except OSError:
        return 0


def _make_folders(path: str) -> None:
    if not _mode(path):
        _make_folders(os.path.dirname(path))
        with suppress(FileExistsError):
            posix.mkdir(path)


def _remove_all(path: str) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(_mode(path)):
            for name in posix.listdir(path):
                _remove_all(f"{path}/{name}")
            posix.rmdir(path)
        else:
            posix.unlink(path)


def _error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path))
