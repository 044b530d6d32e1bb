"""Podman, and a base image that is made of this machine's Python, as no registry may be asked."""

import os
import re
import shutil
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

from services import BARE_PYTHON, NETWORK, require, sh, short_folder

BASE = "localhost/python-base:1"
#: What wheels take every system to have.
SYSTEM_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1", "libpthread.so.0", "libdl.so.2", "librt.so.1")


def _fill(root):
    library = Path(sysconfig.get_path("stdlib"))
    left_out = shutil.ignore_patterns("site-packages", "test", "config-*", "*.opt-?.pyc", "idlelib")
    shutil.copytree(library, root / library.relative_to("/"), ignore=left_out)
    linked = subprocess.run(["ldd", BARE_PYTHON, *library.glob("lib-dynload/*.so")], capture_output=True, text=True)
    files = {BARE_PYTHON, *re.findall(r"(/\S+) \(0x", linked.stdout), "/etc/ssl/certs/ca-certificates.crt"}
    files |= {f"/lib/{sysconfig.get_config_var('MULTIARCH')}/{name}" for name in (*SYSTEM_LIBRARIES, "libutil.so.1")}
    for file in files:
        (root / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file[1:])
    for folder in ("bin", "tmp", "root"):
        (root / folder).mkdir(exist_ok=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for name in sh("busybox", "--list").split():
        if name != "busybox":
            (root / "bin" / name).symlink_to("busybox")
    (root / "bin/python3").symlink_to(BARE_PYTHON)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")


@contextmanager
def podman():
    """Yield the variables that lead Podman to a store of its own, which holds the base image."""
    require("podman", "busybox", "runc")
    with short_folder() as folder:
        storage = f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n'
        (folder / "storage.conf").write_text(storage)
        engine = '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\nruntime = "runc"\n'
        (folder / "containers.conf").write_text(f"[containers]\ndefault_ulimits = []\n{engine}")
        variables = {
            "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf",
            "CONTAINERS_CONF": f"{folder}/containers.conf",
        }
        root = folder / "root"
        _fill(root)
        sh("tar", "-cf", folder / "root.tar", "-C", root, ".")
        changes = ["ENV PATH=/bin", 'CMD ["sleep", "inf"]', *(f"ENV {name}={value}" for name, value in NETWORK.items())]
        env = os.environ | variables
        sh("podman", "import", *(f"--change={change}" for change in changes), folder / "root.tar", BASE, env=env)
        try:
            yield variables
        finally:
            sh("podman", "rm", "--all", "--force", "--time=0", env=env)
            subprocess.run(["umount", folder / "store/overlay"], capture_output=True)


#: The tests' own packages, for a container to mount.
OWN_PACKAGES = sysconfig.get_path("purelib")
