"""A job that runs on its own on a machine with a shell: this one, or one that ssh reaches."""

from __future__ import annotations

import re
import shlex
import sys
import tempfile

from evenbench.records.launches import JobStatus
from evenbench.remote.sites.bundle import Bundle
from evenbench.remote.sites.clients import run_client
from evenbench.remote.sites.connection import agent_command
from evenbench.remote.sites.errors import BusyError, SiteError, UnreachableError
from evenbench.remote.sites.job import Config, SiteJob
from evenbench.study.site_config import SshConfig

SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=15", "RemoteCommand=none")
ADVICE = {
    "has changed": "If you know why, remove the old key with `ssh-keygen -R`",
    "Host key verification failed": "Connect once with ssh, and check its key",
    "Permission denied": "evenbench can't ask for a password: use a key, an agent or a ControlMaster",
    "not found": "Name an interpreter under the site's `python`",
}
#: How sshd turns away a connection over MaxStartups, a session over MaxSessions, and a login over PAM's limit.
TURNED_AWAY = re.compile("(kex|ssh)_exchange_identification|Session open refused|[Tt]oo many logins")


def over_ssh(host: str, config: str | None, command: list[str]) -> list[str]:
    ssh = ["ssh", "-F", config] if config else ["ssh"]
    settings = run_client([*ssh, "-G", host])
    # Whatever the user's config says, a key that has changed is refused.
    is_lenient = re.search(r"^stricthostkeychecking (false|no|off|accept-new)$", settings, re.M)
    options = (*SSH_OPTIONS, f"StrictHostKeyChecking={'accept-new' if is_lenient else 'yes'}")
    return [*ssh, "-T", *(f"-o{option}" for option in options), "--", host, shlex.join(command)]


def _for_any_login_shell(script: str) -> str:
    """Rewrite bash's script without what other shells read even inside quotes: tcsh a newline or `!`, fish `\\\\`."""
    escaped = re.sub(r"[\n!\\']", lambda found: f"\\x{ord(found[0]):02x}", script)
    return f"eval $'{escaped}'"


class ShellJob(SiteJob[Config]):
    #: What the agent is to do.
    verb = "run"

    def script(self, bundle: Bundle) -> str:
        return f"{shlex.join(self._agent_command())}\n# which starts, in a session of its own: agent.py {self.verb}\n"

    def check_reachable(self) -> None:
        try:
            self._request("collect")
        except UnreachableError as error:
            if TURNED_AWAY.search(str(error)):
                raise BusyError(str(error)) from None
            advice = next((f" {text}" for sign, text in ADVICE.items() if sign in str(error)), "")
            raise SiteError(f"{str(error).rstrip('.')}.{advice}") from None

    def start(self, bundle: Bundle, variables: str) -> None:
        with self.group.lock, tempfile.TemporaryFile() as archive:  # Locked, so that a group uploads once.
            holdings = self._request("holdings")
            if not holdings["has_pip"] and not self.site.in_place:
                bundle.add_pip()
            bundle.write_archive(archive, holdings["uploads"])
            self._request("start", archive, verb=self.verb, variables=variables)

    def poll(self) -> JobStatus:
        reported, is_alive = self._collect()
        if is_alive:
            return JobStatus(state="running", words=reported.words if reported else "")
        if reported and reported.state == "failed":
            return reported
        return JobStatus(state="failed", words="its process is gone. Was it killed, or the machine restarted?")

    def remove(self) -> None:
        self._request("stop")
        self._collect()
        self._request("remove")

    def _agent_command(self) -> list[str]:
        site = self.site
        if not isinstance(site, SshConfig):
            return agent_command(sys.executable)
        command = agent_command(site.python if site.host else sys.executable)
        if site.setup:
            script = f"{{ {site.setup}\n}} </dev/null >&2 && exec {shlex.join(command)}"
            command = ["bash", "-lc", _for_any_login_shell(script)]
        return over_ssh(site.host, site.ssh_config, command) if site.host else command
