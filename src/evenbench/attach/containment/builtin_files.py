"""Leads Python's own file functions through a `View`."""

from __future__ import annotations

import builtins
import errno
import io
import os
import posix
import stat
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from typing import Any, Callable, Iterator

from evenbench.attach.containment.patching import refusal, replace_in_os, with_errors_naming
from evenbench.attach.containment.view import View

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
#: The audit events that change a file, with the positions of their paths.
CHANGES = {
    "os.chmod": (0,),
    "os.link": (1,),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "os.utime": (0,),
}
_open = io.open


def redirect(view: View) -> None:
    files = _Files(view)
    for name in ("open", "listdir", "scandir", "rmdir", "unlink", "rename", "link", "symlink", "readlink", "chdir"):
        replace_in_os(name, getattr(files, name))
    replace_in_os("remove", files.unlink)
    replace_in_os("replace", files.rename)
    replace_in_os("getcwd", lambda: view.named(posix.getcwd()))
    for name in ("stat", "lstat", "access", "statvfs", "listxattr", "getxattr"):
        _lead(name, view.for_reading)
    for name in ("chmod", "chown", "lchown", "utime", "truncate", "setxattr", "removexattr", "chflags"):
        _lead(name, view.for_writing)
    for name in ("mkdir", "mkfifo", "mknod"):
        _lead(name, lambda path, follow: view.for_creating(path))
    builtins.open = io.open = files.open_file
    SourceFileLoader.set_data = files.save_compiled  # type: ignore[method-assign, assignment]


def stop_other_writes(view: View) -> None:
    """Stop the writes that reach Python's C code by another way, such as `io.FileIO`."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        positions = CHANGES.get(event, ())
        if event == "open" and arguments[2] & WRITING:
            positions = (0,)
        for position in positions:
            path = arguments[position]
            if isinstance(path, int) or os.path.abspath(os.fsdecode(path)).startswith(view.files):
                continue
            place = view.find(path, follow=event == "open")
            is_file = not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path)
            if is_file and not view.is_real(place.path):
                raise refusal(place.path)

    sys.addaudithook(audit)


def _lead(name: str, locate: Callable[..., Any]) -> None:
    """Redirect a function whose first argument is its only path."""
    original = getattr(posix, name, None)
    if original is None:
        return

    def call(path: Any, *arguments: Any, dir_fd: int | None = None, **options: Any) -> Any:
        if isinstance(path, int):
            return original(path, *arguments, **options)
        follow = options.get("follow_symlinks", name not in ("lstat", "lchown"))
        with with_errors_naming(path):
            return original(locate(_within(path, dir_fd), follow=follow), *arguments, **options)

    replace_in_os(name, call)


def _within(path: Any, folder: int | None) -> Any:
    return path if folder is None else os.path.join(_path_of(folder), os.fsdecode(path))


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return posix.readlink(f"/proc/self/fd/{descriptor}")


class _Files:
    """The functions that need more than another path."""

    def __init__(self, view: View) -> None:
        self._view = view

    def open_file(self, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        # An opener, as tempfile's, calls `os.open` with a path of its own.
        if isinstance(file, int) or options.get("opener") or not isinstance(mode, str):
            return _open(file, mode, *arguments, **options)
        with with_errors_naming(file):
            if "x" in mode:
                actual = self._view.for_creating(file)
            elif set(mode) & set("wa+"):
                actual = self._view.for_writing(file, keeps_content="w" not in mode)
            else:
                actual = self._view.for_reading(file)
            return _open(actual, mode, *arguments, **options)

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        whole = _within(path, dir_fd)
        follow = not flags & os.O_NOFOLLOW
        with with_errors_naming(path):
            if flags & os.O_CREAT and flags & os.O_EXCL:
                actual = self._view.for_creating(whole)
            elif flags & WRITING:
                actual = self._view.for_writing(whole, not flags & os.O_TRUNC, follow)
            else:
                actual = self._view.for_reading(whole, follow)
            return posix.open(actual, flags, mode)

    def listdir(self, path: Any = None) -> list[Any]:
        folder = _path_of(path) if isinstance(path, int) else path
        with with_errors_naming(path):
            names = self._view.names_in("." if folder is None else folder)
        return list(map(os.fsencode, names)) if isinstance(path, bytes) else names

    def scandir(self, path: Any = None) -> Any:
        given = "." if path is None else path
        folder = _path_of(given) if isinstance(given, int) else os.fspath(given)
        place = self._view.find(folder)
        if not (place.is_written or place.is_gone or place.has_removals or place.is_diverted):
            return posix.scandir(given)
        return _Listing(_Entry(folder, name, isinstance(given, int)) for name in self.listdir(folder))

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        self._view.remove(_within(path, dir_fd), is_folder=False)

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        self._view.remove(_within(path, dir_fd), is_folder=True)

    def rename(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        self._view.rename(_within(src, src_dir_fd), _within(dst, dst_dir_fd))

    def link(
        self,
        src: Any,
        dst: Any,
        *,
        src_dir_fd: int | None = None,
        dst_dir_fd: int | None = None,
        follow_symlinks: bool = True,
    ) -> None:
        # To the trial's own copy, since a write through the link would otherwise reach the real file.
        source = self._view.for_writing(_within(src, src_dir_fd), follow=follow_symlinks)
        posix.link(source, self._view.for_creating(_within(dst, dst_dir_fd)))

    def symlink(self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
        posix.symlink(self._view.named(os.fsdecode(src)), self._view.for_creating(_within(dst, dir_fd)))

    def readlink(self, path: Any, *, dir_fd: int | None = None) -> Any:
        with with_errors_naming(path):
            return posix.readlink(self._view.for_reading(_within(path, dir_fd), follow=False))

    def chdir(self, path: Any) -> None:
        with with_errors_naming(path):
            posix.chdir(path if isinstance(path, int) else self._view.find(path).actual)

    def save_compiled(self, path: str, data: bytes, **_: Any) -> None:
        """Save a module's bytecode, which the harness makes real after the trial."""
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            partial = f"{path}.{os.getpid()}"
            with open(partial, "wb") as file:
                file.write(data)
            os.replace(partial, path)


class _Entry:
    """As `os.DirEntry`, which can't be made from Python."""

    def __init__(self, folder: Any, name: Any, is_by_descriptor: bool) -> None:
        self.name = name
        self._whole = os.path.join(folder, name)
        self.path = name if is_by_descriptor else self._whole

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def _is(self, has_kind: Callable[[int], bool], follow: bool) -> bool:
        try:
            return has_kind(self.stat(follow_symlinks=follow).st_mode)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP):
                raise
            return False


class _Listing:
    """As what `os.scandir` returns."""

    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
