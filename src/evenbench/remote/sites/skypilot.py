"""A cluster that SkyPilot rents for one launch."""

from __future__ import annotations

import json
import math
import os
import re
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from evenbench.records.launches import JobStatus
from evenbench.remote.agent.layout import VARIABLES
from evenbench.remote.agent.main import BUNDLE_PIECES
from evenbench.remote.sites.bundle import Bundle
from evenbench.remote.sites.clients import run_client
from evenbench.remote.sites.connection import agent_command
from evenbench.remote.sites.errors import SiteError, UnreachableError
from evenbench.remote.sites.job import SiteJob
from evenbench.remote.sites.shell import over_ssh
from evenbench.remote.sites.yaml_documents import as_yaml, without_blanks
from evenbench.store.site_runs import note_seen_up
from evenbench.study.site_config import SkyPilotConfig
from evenbench.util import cache
from evenbench.util.files import write_atomically

BUNDLE_FOLDER = "~/evenbench-bundle"
LAUNCHING_S = 3600
ASKING_S = 120
#: The instances whose fast network SkyPilot sets up: EFA, GPUDirect-TCPX and InfiniBand. Most clouds have none.
FAST_NETWORKS = {
    "aws": r"(p4de?|p5|p5en?|p6-b[23]00)\..+|(g4dn|g5|gr?6|g[67]e)\.((8|12|16|24|48)xlarge|metal)",
    "gcp": r"a3-(high|edge)gpu-8g",
    "nebius": r"gpu-[hb]\d00-sxm.*_8gpu-.+",
}
#: SkyPilot can stop these clouds' on-demand machines, which keeps their disks.
CLOUDS_THAT_STOP = ("aws", "azure", "gcp", "ibm", "oci")


class SkyPilotJob(SiteJob[SkyPilotConfig]):
    poll_s = 3.0
    #: True if it was up when this object last heard of it.
    _is_up = False

    def script(self, bundle: Bundle) -> str:
        site = self.site
        keeps_disk = can_stop(site)
        resources = {
            "infra": "/".join(filter(None, (site.cloud, site.region))),
            "instance_type": site.instance,
            "accelerators": site.accelerator,
            "use_spot": site.spot,
            "disk_size": site.disk and math.ceil(site.disk / 10**9),
            "image_id": site.image,
            "network_tier": "best" if has_fast_network(site) else None,
            # The backstop, for which an open connection of ours must not count as work.
            "autostop": {"idle_minutes": idle_s(site) // 60, "down": not keeps_disk, "wait_for": "jobs"},
        }
        task = {"name": self.name, "num_nodes": site.nodes, "resources": without_blanks(resources)}
        verb = "boot" if keeps_disk else "boot stay"
        task |= {
            "file_mounts": {BUNDLE_FOLDER: str(self._outbox)},
            "run": f"{shlex.quote(site.python)} {BUNDLE_FOLDER}/agent.py {verb}",
        }
        return f"# {shlex.join(self._launch_command('task.yaml'))}\n{as_yaml(task)}"

    def check_reachable(self) -> None:
        if not self._program:
            # Each cloud's client is an extra of SkyPilot's.
            extras = f"'.[skypilot]' 'skypilot[{self.site.cloud.lower()}]'"
            raise SiteError(f"SkyPilot is not installed. In evenbench's folder: pip install {extras}")

    def start(self, bundle: Bundle, variables: str) -> None:
        bundle.add_pip()
        self._outbox.mkdir(parents=True)
        for name, content in bundle.bootstrap_files.items():
            (self._outbox / name).write_bytes(content)
        with (self._outbox / f"{BUNDLE_PIECES}000").open("wb") as file:
            bundle.write_archive(file)
        task = self._outbox / "task.yaml"
        task.write_text(self.script(bundle), encoding="utf-8")
        self.log(
            f"Renting the cluster {self.name}, which takes minutes. Stay online: until it is up, it has no autostop"
        )
        deadline = bundle.agent_config["deadline"]
        arguments = self._launch_command(str(task))[1:]
        try:  # Its machines are billed while they boot, so the cap holds here too.
            timeout_s = min(LAUNCHING_S, deadline - time.time())
            self._sky(*arguments, failure=SiteError, timeout_s=timeout_s, variables=variables)
        except UnreachableError:
            if time.time() < deadline:
                raise
            raise SiteError("it was ended to keep the dollar cap, while SkyPilot was still launching it") from None
        self._note_up()

    def poll(self) -> JobStatus:
        try:
            reported, is_alive = self._collect()
        except UnreachableError as error:
            state = self._state()
            if state == "STOPPED":
                message = "SkyPilot stopped the idle cluster. `resume` collects its records, and takes it down"
                return JobStatus(state="failed", words=message)
            if state in ("UP", "INIT"):
                message = f"SkyPilot has the cluster as {state}, but ssh says: {error}"
                return JobStatus(state="lost" if state == "UP" else "stuck", words=message)
            message = f"SkyPilot has the cluster as {state}" if state else "SkyPilot no longer has the cluster"
            return JobStatus(state="failed", words=f"{message}. It was pre-empted, or taken down after standing idle")
        self._note_up()
        if reported is None:
            return JobStatus(state="stuck", words=f"its job has not begun. See `sky logs {self.name}`")
        if is_alive:
            return JobStatus(state="running", words=reported.words)
        if reported.state == "failed":
            return reported
        return JobStatus(state="failed", words="its process is gone")

    def remove(self) -> None:
        if not self.is_done:
            try:
                self._collect()
                self._note_up()
            except SiteError:
                if self._state() == "STOPPED":
                    self._collect_from_stopped()
        elif not self._is_up:
            with suppress(SiteError):
                self._state()
        self.close()
        try:
            self._sky("down", "--yes", self.name, timeout_s=LAUNCHING_S)
        finally:
            if self._is_up:
                self._note_up()
        if state := self._state():
            raise UnreachableError(f"SkyPilot still has the cluster {self.name} as {state}, and it may cost money")
        shutil.rmtree(self._outbox, ignore_errors=True)

    def _collect_from_stopped(self) -> None:
        self.log(f"Starting the stopped cluster {self.name}, to collect its records")
        autostop = ["--idle-minutes-to-autostop", str(idle_s(self.site) // 60), "--wait-for", "jobs"]
        began = time.monotonic()
        try:
            self._sky("start", "--yes", *autostop, self.name, timeout_s=LAUNCHING_S)
            self._collect()
        except SiteError as error:
            raise UnreachableError(f"{error}. Try again, or give its records up with `sky down {self.name}`") from None
        self.restarted_s = time.monotonic() - began

    def _note_up(self) -> None:
        """Note how long it is known to have been billed. After a stop, being up says nothing of the time before."""
        self._is_up = True
        if not self._stop_mark.exists():
            note_seen_up(self.inbox, self.name)

    @property
    def _stop_mark(self) -> Path:
        return self.inbox / f".{self.name}.stopped"

    def _agent_command(self) -> list[str]:
        return over_ssh(self.name, None, agent_command(self.site.python))  # SkyPilot adds it to the ssh config.

    def _launch_command(self, task: str) -> list[str]:
        return ["sky", "launch", "--cluster", self.name, "--yes", "--detach-run", "--secret", VARIABLES, task]

    def _state(self) -> str | None:
        lines = self._sky("status", "--refresh", "--output", "json", self.name).splitlines()
        start = next((number for number, line in enumerate(lines) if line in ("[", "[]")), 0)  # Its notes come first.
        try:
            clusters = json.JSONDecoder().raw_decode("\n".join(lines[start:]))[0]
            state = next((str(cluster["status"]) for cluster in clusters if cluster["name"] == self.name), None)
        except (ValueError, LookupError, TypeError):
            raise UnreachableError("`sky status --output json` gave no list. Upgrade SkyPilot") from None
        self._is_up = False
        if state in ("UP", "INIT"):
            self._note_up()
        elif state == "STOPPED":
            write_atomically(self._stop_mark, "")
        return state

    def _sky(
        self,
        *arguments: str,
        failure: type[SiteError] = UnreachableError,
        timeout_s: float = ASKING_S,
        variables: str = "",
    ) -> str:
        env = {"SKYPILOT_DISABLE_USAGE_COLLECTION": "1"} | dict(os.environ) | {VARIABLES: variables}
        return run_client([self._program or "sky", *arguments], failure=failure, timeout_s=timeout_s, env=env)

    @property
    def _program(self) -> str | None:
        return shutil.which("sky") or shutil.which("sky", path=os.path.dirname(sys.executable))

    @property
    def _outbox(self) -> Path:
        return cache.home() / "outbox" / self.name


def has_fast_network(site: SkyPilotConfig) -> bool:
    cloud = site.cloud.lower()
    if cloud == "aws" and site.image and not site.image.startswith("docker:"):
        return False  # SkyPilot would refuse it, as it needs a machine image of its own for EFA.
    has_one = cloud in FAST_NETWORKS and re.fullmatch(FAST_NETWORKS[cloud], site.instance) is not None
    return has_one and site.rdma and site.nodes > 1


def can_stop(site: SkyPilotConfig) -> bool:
    is_tpu = (site.accelerator or "").lower().startswith("tpu")
    return site.cloud.lower() in CLOUDS_THAT_STOP and not site.spot and not is_tpu


def idle_s(site: SkyPilotConfig) -> int:
    """Return how long a cluster whose job has ended waits for its records to be collected."""
    return 60 * math.ceil(site.wait / 60)
