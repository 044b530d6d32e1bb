"""Give this process and its children a view of the files in which all reads work, and writes go to one folder.

Linux only, by overlayfs in a mount namespace. The watchdog loads this file, so it uses the standard library alone.
What is written to `/a/b` lands in `FOLDER/files/a/b`.
"""

from __future__ import annotations

import ctypes
import os
import stat
from collections.abc import Iterable

CLONE_NEWNS = 0x20000
CLONE_NEWUSER = 0x10000000
MS_RDONLY = 1
MS_REMOUNT = 32
MS_BIND = 4096
MS_MOVE = 8192
MS_REC = 16384
MS_SLAVE = 1 << 19
#: nosuid, nodev and noexec, which a user namespace may not clear.
LOCKED_FLAGS = 2 | 4 | 8
#: Devices, the kernel's own files and the sockets of services.
SYSTEM_FOLDERS = ("/dev", "/proc", "/sys", "/run")
#: Desktops mount disks here.
REMOVABLE_DISKS = "/run/media"
#: How much of the files in a folder that can't be overlaid is copied. The rest become read-only.
MAX_COPIED_BYTES = 32 * 2**20


def enter(folder: str, real: list[str], private: list[str], skips_sync: bool) -> int:
    """Change this process's root, and return a descriptor of the old one. Raises OSError where that is not allowed.

    Writes under `real` paths stay real. Writes under `private` ones must be contained, even inside a real one.
    """
    is_unprivileged = _unshare()
    # Our mounts must not reach the machine's, while an automounter's must still reach us.
    _mount("none", "/", None, MS_REC | MS_SLAVE)
    old_root = os.open("/", os.O_RDONLY)
    view = _View(folder, [*real, folder], private, is_unprivileged, skips_sync)
    view.plan("/")
    view.build()
    os.chdir(view.root)
    _mount(".", "/", None, MS_MOVE)
    os.chroot(".")
    return old_root


def leave(old_root: int) -> None:
    os.fchdir(old_root)
    os.chroot(".")


def mount_types() -> dict[str, str]:
    """Return the type of the file system at each mount point."""
    types = {}
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            fields = line.split()
            # Spaces and the like are written in octal.
            path = os.fsdecode(fields[4].decode("unicode_escape").encode("latin-1"))
            types[path] = fields[fields.index(b"-") + 1].decode()
    return types


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def mirror_folder(path: str, files: str) -> str:
    """Make a real folder's twin under `files`, with its parents, so that it looks the same through an overlay."""
    twin = files + path.rstrip("/")
    if not os.path.isdir(twin):
        if path != "/":
            mirror_folder(os.path.dirname(path), files)
        os.mkdir(twin)
        status = os.stat(path)
        os.chmod(twin, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
        if os.geteuid() == 0:
            try:  # noqa: SIM105
                os.chown(twin, status.st_uid, status.st_gid)
            except OSError:
                pass  # A container's root may not know the owner.
    return twin


class _View:
    """The mounts that make up the new root."""

    def __init__(
        self, folder: str, real: list[str], private: list[str], is_unprivileged: bool, skips_sync: bool
    ) -> None:
        self.root = f"{folder}/root"
        self._folder = folder
        self._real = real
        self._private = private
        self._is_unprivileged = is_unprivileged
        self._skips_sync = skips_sync
        self._types = mount_types()
        #: Each overlaid path, with the folder that shows through.
        self._overlays: dict[str, str] = {}
        #: Each path that is shown as it is, and whether it may be written.
        self._binds: dict[str, bool] = {}

    def plan(self, path: str) -> None:
        """Decide how to show a path and all the mounts beneath it."""
        if path in SYSTEM_FOLDERS:
            self._binds[path] = True
            return
        try:
            mode = os.stat(path).st_mode
            is_read_only = os.statvfs(path).f_flag & os.ST_RDONLY
        except OSError:
            return  # Another user's, or a network's that is gone.
        beneath = self._mounts_beneath(path)
        if not stat.S_ISDIR(mode):
            self._binds[path] = not stat.S_ISREG(mode)
        elif is_read_only or self._types.get(path) == "autofs":
            self._binds[path] = True
        elif beneath and self._is_unprivileged:
            self._plan_stand_in(path)
            return
        else:
            self._overlays[path] = path
        for mount in beneath:
            self.plan(mount)

    def build(self) -> None:
        for path in (*self._private, *self._mounts_beneath(REMOVABLE_DISKS)):
            if is_under(path, (*SYSTEM_FOLDERS, *self._real)):
                self.plan(path)
        # A mount on a real file would keep the watchdog from removing it.
        sockets = [path for path in _sockets() if not self._is_real(path)]
        self._binds |= dict.fromkeys([*self._real, *sockets], True)
        os.mkdir(self.root)
        # The deepest first, since the kernel warns of an upper folder inside one that is in use.
        staged = {path: self._overlay(path, number) for number, path in enumerate(sorted(self._overlays, reverse=True))}
        for path in sorted({*staged, *self._binds}):
            target = self.root + path
            if not os.path.exists(target):
                continue
            overlay = staged.get(path)
            is_in_real = self._is_real(path)
            if overlay and not is_in_real:
                _mount(overlay, target, None, MS_MOVE)
                continue
            # The folder holds the new root, which must not be shown inside itself.
            _mount(path, target, None, MS_BIND if path == self._folder else MS_BIND | MS_REC)
            if not is_in_real and not self._binds.get(path):
                _mount("none", target, None, MS_BIND | MS_REMOUNT | MS_RDONLY | os.statvfs(path).f_flag & LOCKED_FLAGS)

    def _is_real(self, path: str) -> bool:
        """True if it lies in a real folder, and in no private one inside that."""
        holders = [folder for folder in (*self._real, *self._private) if is_under(path, [folder])]
        return max(holders, key=len, default=None) in self._real

    def _mounts_beneath(self, path: str) -> list[str]:
        """Return the nearest mount points under a folder."""
        mounts = {mount for mount in (*self._types, *SYSTEM_FOLDERS) if mount != path and is_under(mount, [path])}
        return [mount for mount in mounts if not is_under(os.path.dirname(mount), mounts)]

    def _plan_stand_in(self, path: str) -> None:
        """Overlay a folder with the same entries, since only root may overlay one that has mounts beneath it."""
        from shutil import copy2

        stand_in = f"{self._folder}/stand-ins/{len(self._overlays)}"
        os.makedirs(stand_in)
        self._overlays[path] = stand_in
        room = MAX_COPIED_BYTES
        for name in self._names_in(path):
            entry = os.path.join(path, name)
            twin = os.path.join(stand_in, name)
            try:
                status = os.lstat(entry)
            except OSError:
                continue
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(entry), twin)
            elif stat.S_ISDIR(status.st_mode):
                os.mkdir(twin)
                self.plan(entry)
            elif stat.S_ISREG(status.st_mode) and status.st_size <= room and os.access(entry, os.R_OK | os.W_OK):
                room -= status.st_size
                copy2(entry, twin)
            else:
                os.close(os.open(twin, os.O_CREAT))
                self.plan(entry)

    def _names_in(self, path: str) -> set[str]:
        """List a folder. Of one that may only be passed through, as a cluster's /home, the names that we need."""
        try:
            return set(os.listdir(path))
        except OSError:
            known = (*self._types, *self._real, *self._private)
            inside = [other for other in known if other != path and is_under(other, [path])]
            return {os.path.relpath(other, path).split("/")[0] for other in inside}

    def _overlay(self, path: str, number: int) -> str | None:
        """Mount a path's overlay, and return where. None for a file system that takes none, and so is read-only."""
        work = f"{self._folder}/work/{number}"
        staged = f"{self._folder}/staged/{number}"
        os.makedirs(work)
        os.makedirs(staged)
        folders = {
            "lowerdir": self._overlays[path],
            "upperdir": mirror_folder(path, f"{self._folder}/files"),
            "workdir": work,
        }
        # With these off, the upper folder holds whole files under their own names, and can be applied as it is.
        options = ["index=off", "metacopy=off", "userxattr" if self._is_unprivileged else "redirect_dir=nofollow"]
        if self._skips_sync:
            options.append("volatile")
        # By descriptors, since a path may hold the commas and colons that separate options.
        descriptors = {}
        try:
            for option, folder in folders.items():
                descriptors[option] = os.open(folder, os.O_PATH)
            options += [f"{option}=/proc/self/fd/{descriptor}" for option, descriptor in descriptors.items()]
            _mount("overlay", staged, "overlay", 0, ",".join(options))
        except OSError:
            if path == "/" or path in map(self._overlay_of, self._private):
                raise
            return None
        finally:
            for descriptor in descriptors.values():
                os.close(descriptor)
        return staged

    def _overlay_of(self, path: str) -> str:
        return max((overlaid for overlaid in self._overlays if is_under(path, [overlaid])), key=len, default="/")


def _unshare() -> bool:
    """Enter a new mount namespace. Return True if that took a user namespace, or we were in one already."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNS) == 0:
        with open("/proc/self/uid_map", "rb") as ids:
            return ids.read().split() != [b"0", b"0", b"4294967295"]
    user = os.geteuid()
    group = os.getegid()
    if libc.unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "no user namespace is allowed")
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())
    return True


def _sockets() -> list[str]:
    """Return the sockets of running services, such as ssh's agent. One can't be reached through an overlay."""
    with open("/proc/net/unix", "rb") as table:
        paths = {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}
    found = [os.path.realpath(path) for path in paths if path.startswith("/") and os.path.exists(path)]
    return [path for path in found if not is_under(path, SYSTEM_FOLDERS)]


def _mount(source: str, target: str, kind: str | None, flags: int, options: str = "") -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    named = os.fsencode(source), os.fsencode(target), kind and kind.encode()
    if libc.mount(*named, ctypes.c_ulong(flags), options.encode() or None) != 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), target)
