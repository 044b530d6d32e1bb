"""Real services for the tests of sites, buckets and images."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from evenbench.engine.preparation import prepare_environment
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress

#: Without the tests' packages, like the Python of another machine.
BARE_PYTHON = os.path.realpath(sys.executable)
#: How this machine reaches its package index, which a login or a build does not inherit.
NETWORK = {
    name: value
    for name, value in os.environ.items()
    if name.startswith(("PIP_", "UV_", "SSL_")) or "PROXY" in name.upper()
}


def require(*programs):
    if "/usr/sbin" not in os.environ["PATH"].split(":"):
        os.environ["PATH"] += ":/usr/sbin"
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}, which `make test-all` installs on Debian")
    if os.geteuid():
        pytest.skip("needs root, to start its services")


def installed(*packages):
    return prepare_environment(Contender(name="service", packages=list(packages)), None, Progress())


def conda_python(version):
    return installed(f"conda:python={version}").conda / "bin/python"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def sh(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


def await_success(*command, seconds=180):
    deadline = time.monotonic() + seconds
    while True:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if not done.returncode:
            return
        assert time.monotonic() < deadline, done.stderr
        time.sleep(0.2)


def write_program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@contextmanager
def short_folder():
    """Short enough for the sockets that services make in it."""
    with tempfile.TemporaryDirectory(prefix="eb-", dir="/tmp") as folder:
        yield Path(folder)


@contextmanager
def running(command, log, **options):
    with (
        log.open("w") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


class Enclosure:
    """Namespaces with no route out, in which fixed ports are safe."""

    def __init__(self, pid, folder, join_cgroups):
        self._pid = pid
        self.folder = folder
        self._join = join_cgroups
        self.started = []

    def inside(self, *command):
        return ["nsenter", "--target", str(self._pid), "--net", "--mount", "--pid", "--uts", "--cgroup", *command]

    def start(self, *command):
        with (self.folder / f"{Path(command[0]).name}.log").open("a") as log:
            entering = self.inside(*map(str, command))
            self.started.append(subprocess.Popen(entering, stdout=log, stderr=log, preexec_fn=self._join))

    def add_client(self, program, variable):
        """Put a program into `bin` that talks to the services from outside."""
        command = ["nsenter", "--target", str(self._pid), "--net", "--uts", "env", variable, str(program)]
        write_program(self.folder / "bin" / Path(program).name, f'exec {shlex.join(command)} "$@"')


@contextmanager
def enclosure():
    require("unshare", "nsenter", "ip")
    memberships = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    with short_folder() as folder:
        groups = [
            Path(f"/sys/fs/cgroup/{name.removeprefix('name=')}{path}", folder.name)
            for _, name, path in memberships
            if name
        ]
        if not groups:
            pytest.skip("needs cgroup version 1")
        for group in groups:
            group.mkdir()
            if (group / "cpuset.cpus").exists():
                for name in ("cpuset.cpus", "cpuset.mems"):
                    (group / name).write_text((group.parent / name).read_text())

        def join():
            for group in groups:
                (group / "cgroup.procs").write_text("0")

        unshare = [
            "unshare",
            "--net",
            "--mount",
            "--pid",
            "--uts",
            "--cgroup",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        command = [*unshare, Path(__file__).with_name("enclosure.sh")]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=join) as first:
            assert first.stdout.readline() == b"ready\n"
            made = Enclosure(psutil.Process(first.pid).children()[0].pid, folder, join)
            try:
                yield made
            finally:
                first.stdin.close()
                for process in made.started:
                    process.wait()
        for group in groups:
            for path, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):
                    os.rmdir(path)
