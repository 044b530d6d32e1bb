import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from evenbench.util import cache
from services import BARE_PYTHON, NETWORK, await_success, free_port, require, running, sh, short_folder


@dataclass
class Box:
    folder: Path
    pid: int

    def site(self, name="box", host="box", **keys):
        """Its home is the tests' cache, so that nothing is installed twice."""
        reach = {"host": host, "ssh_config": str(self.folder / "config"), "python": BARE_PYTHON}
        env = NETWORK | keys.pop("env", {})
        return {"name": name, "kind": "ssh", **reach, "home": str(cache.home()), "env": env} | keys


@contextmanager
def sshd():
    require("sshd", "ssh")
    Path("/run/sshd").mkdir(exist_ok=True)
    with short_folder() as folder:
        port = free_port()
        for key in ("host", "user", "stranger"):
            sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        for name, key in {"known": "host", "outdated": "stranger"}.items():
            (folder / name).write_text(f"[127.0.0.1]:{port} {(folder / f'{key}.pub').read_text()}")
        hosts = {
            "box": [f"IdentityFile {folder}/user"],
            "refusing": [f"IdentityFile {folder}/stranger"],
            "down": [f"Port {free_port()}"],
            "changed": [
                f"IdentityFile {folder}/user",
                f"UserKnownHostsFile {folder}/outdated",
                "StrictHostKeyChecking no",
            ],
            "*": ["HostName 127.0.0.1", f"Port {port}", "IdentitiesOnly yes", f"UserKnownHostsFile {folder}/known"],
        }
        (folder / "config").write_text(
            "".join("\n  ".join([f"Host {name}", *lines]) + "\n" for name, lines in hosts.items())
        )
        settings = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": folder / "host",
            "PidFile": "none",
            "StrictModes": "no",
        }
        settings |= {"AuthorizedKeysFile": folder / "user.pub", "AuthenticationMethods": "publickey"}
        (folder / "sshd").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        with running([shutil.which("sshd"), "-D", "-e", "-f", folder / "sshd"], folder / "log") as server:
            await_success("ssh", "-F", folder / "config", "-oBatchMode=yes", "box", "true")
            yield Box(folder, server.pid)
