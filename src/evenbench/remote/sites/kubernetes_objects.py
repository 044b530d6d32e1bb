"""Make, list and delete the objects of a group of launches, with one call for many launches."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass

from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.groups import JobGroup
from evenbench.remote.sites.kubectl import Object, call, listed
from evenbench.remote.sites.manifests import GROUP_LABEL, LABEL, Manifest
from evenbench.study.site_config import KubernetesConfig

#: Launches in one call, so that it ends in time and its selector fits into an address.
CHUNK = 64


@dataclass(frozen=True)
class SharedFiles:
    """What the pods of all the group's launches read."""

    config_maps: list[Manifest]
    #: The value of the Secret.
    variables: str


class ClusterObjects:
    def __init__(self, site: KubernetesConfig, group: JobGroup, kinds: list[str]) -> None:
        self._site = site
        self._group = group
        #: Of a launch's workload.
        self._kinds = kinds

    def of_launch(self, name: str) -> list[Object]:
        return self._group.together("objects", name, lambda _: self._by_launch()).get(name, [])

    def events(self, names: list[str]) -> list[Object] | None:
        """Return the events about these objects, and perhaps others. None if the user may not list them."""

        def list_events(asked: list[list[str]]) -> list[Object] | None:
            is_for_one = len(asked) == 1 and len(asked[0]) == 1
            flags = [f"--field-selector=involvedObject.name={asked[0][0]}"] if is_for_one else []
            try:
                return listed(self._site, "events", *flags)
            except SiteError:
                return None

        return self._group.together("events", names, list_events)

    def create(self, name: str, objects: list[Manifest], shared: SharedFiles) -> None:
        refusals = self._group.together("create", (name, objects), lambda asked: self._create(dict(asked), shared))
        if name in refusals:
            raise SiteError(refusals[name])

    def delete(self, name: str) -> None:
        """Delete a launch's objects, and the shared ones with the group's last. Its pods may take a while to go."""
        self._group.together("delete", name, self._delete)

    def delete_pods_by_force(self, name: str) -> None:
        def delete(names: list[str]) -> None:
            for chunk in _chunks(names):
                call(self._site, "delete", "pods", _selector(chunk), "--wait=false", "--force", "--grace-period=0")

        self._group.together("force", name, delete)

    def _by_launch(self) -> dict[str, list[Object]]:
        label = GROUP_LABEL if self._site.is_peer else LABEL
        found = defaultdict(list)
        for item in listed(self._site, ",".join(self._kinds), f"--selector={label}={self._group.name}"):
            found[item["metadata"]["labels"][LABEL]].append(item)
        return found

    def _create(self, launches: dict[str, list[Manifest]], shared: SharedFiles) -> dict[str, str]:
        """Create the launches' objects, and return why for each launch that was refused."""
        with self._group.lock:
            if not self._group.launched:
                self._send(next(iter(launches.values())), "--dry-run=server")
                secret = ["create", "secret", "generic", self._group.name, "--from-file=variables=/dev/stdin"]
                self._create_if_absent(secret, shared.variables.encode())
                self._send(shared.config_maps)
            refusal = ""
            for chunk in _chunks(list(launches)):
                try:
                    self._send([item for name in chunk for item in launches[name]])
                except SiteError as error:
                    refusal = str(error)
                    break
            # kubectl goes on past an object that is refused.
            created = set(self._by_launch()) if refusal else set(launches)
            self._group.launched |= created & launches.keys()
            return dict.fromkeys(launches.keys() - created, refusal)

    def _send(self, objects: list[Manifest], *flags: str) -> None:
        self._create_if_absent(["create", "--filename=-", *flags], "".join(map(json.dumps, objects)).encode())

    def _create_if_absent(self, arguments: list[str], content: bytes) -> None:
        """An earlier attempt, or an earlier command whose other jobs still run, may have made it."""
        try:
            call(self._site, *arguments, stdin=content, failure=SiteError)
        except SiteError as error:
            if str(error).count("already exists") < max(1, str(error).count("Error from server")):
                raise

    def _delete(self, names: list[str]) -> None:
        kinds = [*self._kinds, "configmaps", *(["services"] if self._site.nodes > 1 else [])]
        # Without waiting, since a pod on a dead node never goes by itself.
        flags = ["--cascade=background", "--wait=false"]
        with self._group.lock:
            for chunk in _chunks(names):
                call(self._site, "delete", ",".join(kinds), _selector(chunk), *flags)
            self._group.launched -= set(names)
            if self._site.is_peer:
                if self._group.launched or listed(self._site, "jobs", f"--selector={GROUP_LABEL}={self._group.name}"):
                    return
                call(self._site, "delete", "configmaps", _selector([self._group.name]), *flags)
            call(self._site, "delete", "secret", self._group.name, "--ignore-not-found", "--wait=false")


def _selector(names: list[str]) -> str:
    return f"--selector={LABEL} in ({','.join(names)})"


def _chunks(names: list[str]) -> list[list[str]]:
    return [names[start : start + CHUNK] for start in range(0, len(names), CHUNK)]
