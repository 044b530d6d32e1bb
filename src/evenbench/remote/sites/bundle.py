"""All that a site is sent: this evenbench, the study, its locks, the user's files, and the records so far."""

from __future__ import annotations

import copy
import importlib.util
import io
import json
import os
import sys
import tarfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import IO, Any

from evenbench.projects.commits import archive_of
from evenbench.records.launches import RemoteRunSpec
from evenbench.records.plan import Manifest, Plan
from evenbench.remote.agent.layout import AGENT_CONFIG, RUN_SPEC, UPLOADS
from evenbench.remote.sites.program import agent_program
from evenbench.remote.sites.variables import remote_config, secret_names
from evenbench.store import changes, user_files
from evenbench.store.destinations import is_run
from evenbench.store.listing import MANIFEST, records_in
from evenbench.study.site_config import ClusterConfig, SiteConfig
from evenbench.util import archives
from evenbench.util.files import sha256_of, short_hash, typed_path
from evenbench.util.nested import map_text
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor
from evenbench.util.secret_patterns import is_secret_file

PACKAGE = Path(__file__).parents[2]
Files = dict[str, Path | bytes]


@dataclass(frozen=True)
class CachedUpload:
    """Files that a site keeps, so that a later launch need not send them again."""

    id: str
    files: dict[str, Path]


@dataclass
class Bundle:
    agent_config: dict[str, Any]
    job_files: Files
    uploads: list[CachedUpload] = field(default_factory=list)

    def add_pip(self) -> None:
        """Send our own pip along: the agent installs evenbench with it, and Debian's and Ubuntu's Python has none."""
        spec = importlib.util.find_spec("pip")
        assert spec and spec.origin
        upload = _package_upload(Path(spec.origin).parent)
        self.uploads.append(upload)
        self.agent_config["pip"] = upload.id

    @property
    def bootstrap_files(self) -> dict[str, bytes]:
        """The agent and its config, which can unpack the rest."""
        return {"agent.py": agent_program(), AGENT_CONFIG: json.dumps(self.agent_config).encode()}

    @property
    def identity(self) -> dict[str, str]:
        """All that sets it apart from the bundles of a cluster's other nodes, beside the records."""
        return {key: self.agent_config[key] for key in ("job", "site")}

    def without_records(self) -> Bundle:
        return replace(self, job_files={name: file for name, file in self.job_files.items() if name[:4] != "run/"})

    def files(self, cached: Collection[str] = ()) -> Files:
        """Return the files by their paths in the archive, without the uploads that the site has `cached`."""
        wanted = [upload for upload in self.uploads if upload.id not in cached]
        files: Files = {
            f"{UPLOADS}/{upload.id}/{name}": path for upload in wanted for name, path in upload.files.items()
        }
        return files | {f"job/{name}": content for name, content in (self.job_files | self.bootstrap_files).items()}

    def write_archive(self, stream: IO[bytes], cached: Collection[str] = ()) -> None:
        with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
            for name, content in self.files(cached).items():
                member = tarfile.TarInfo(name)
                member.size = content_bytes(content)
                with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
                    archive.addfile(member, file)


def bundle_for(
    manifest: Manifest, run: Path, site: SiteConfig, job: str, locks: dict[str, str], records: Path | None = None
) -> Bundle:
    """Gather what one launch sends to its site.

    `run` holds the copies of the user's scripts, and `records` what an earlier launch brought back.
    """
    plan = manifest.plan
    study = copy.deepcopy(plan.study)
    data = {}
    uploads = []
    if not site.in_place:
        _make_relative(study, plan)
        uploads.append(_package_upload(PACKAGE))
        for written, path in _data_of(study, plan):
            upload = _data_upload(path)
            uploads.append(upload)
            data[written] = f"{upload.id}/{path.name}"
    secrets = secret_names(manifest, run, site)
    prices = {name: price for name, price in plan.prices.items() if name == site.name}
    for_site = plan.model_copy(update={"study": study, "sites": [], "prices": prices})
    run_spec = RemoteRunSpec(
        manifest=manifest.model_copy(update={"plan": for_site}).model_copy(deep=True),
        site=site.name,
        nodes=site.node_count,
        in_place=site.in_place,
        needs_gpu=isinstance(site, ClusterConfig) and bool(site.cluster) and site.has_gpus,
        only_spanning=isinstance(site, ClusterConfig) and site.is_joint,
        device="cuda" if site.has_gpus else "cpu",
        data=data,
        locks=locks,
        secrets=secrets,
    )
    if not site.in_place:
        for source in run_spec.manifest.plan.sources:
            archive = archive_of(source, Progress())
            source.archive = f"{archive.parent.name}/{archive.name}"
            if all(upload.id != archive.parent.name for upload in uploads):
                uploads.append(CachedUpload(archive.parent.name, {archive.name: archive}))
    files: Files = {RUN_SPEC: run_spec.model_dump_json().encode()}
    files |= {str(kept.relative_to(run)): kept for kept in changes.copies_in(plan, run)}
    for name in plan.files:
        script = user_files.copy_of(name, run)
        files[str(script.relative_to(run))] = script
    if records:
        files |= {f"run/{name}": records / name for name in records_in(records)}
    config = remote_config(site)
    agent_config = {
        "job": job,
        "site": site.name,
        "kind": site.kind,
        # These enter every contender's image. A secret enters only where a contender's own `env` has it.
        "variables": [name for name, value in config.env.items() if not _is_secret(name, value, config.secrets)],
        "nodes": site.node_count,
        "home": config.home,
        "wait_s": config.wait,
        "interpreter": sys.executable if site.in_place else None,
        "code": uploads[0].id if uploads else None,
        "pip": None,
        "deadline": None,
    }
    return Bundle(agent_config, files, uploads)


def _is_secret(name: str, value: str, listed: list[str]) -> bool:
    return name in listed or bool(redactor.marks_in(value))


def content_bytes(content: Path | bytes) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


def _make_relative(study: dict[str, Any], plan: Plan) -> None:
    user_files.map_data(study, plan, lambda text: plan.portable(text) if ".py:" in text else text)
    for contender in study["contenders"]:
        if "command" in contender:
            if isinstance(contender["command"], str):
                contender.setdefault("name", contender["command"])
            contender["command"] = map_text(contender["command"], plan.portable)
        if "files" in contender:
            contender["files"] = _chosen_files(contender["files"], plan)


def _chosen_files(listed: str | list[str] | None, plan: Plan) -> list[str]:
    """Name one by one the files that were chosen here, since a site lacks the rest and has no `.gitignore` of ours."""
    names = [listed] if isinstance(listed, str) else listed or []
    patterns = [os.path.relpath(Path(plan.folder, typed_path(str(name))), plan.folder) for name in names]

    def is_listed(file: str) -> bool:
        ways = [file, *map(str, Path(file).parents)]
        return any(way == pattern or fnmatchcase(way, pattern) for way in ways for pattern in patterns)

    return list(filter(is_listed, plan.files))


def _data_of(study: dict[str, Any], plan: Plan) -> Iterator[tuple[str, Path]]:
    """Yield each path of the user's data, as the study writes it and in full.

    A path that leads nowhere here is left for the site to find.
    """
    written: dict[str, str] = {}
    user_files.map_data(study, plan, lambda text: written.setdefault(text, text))
    for text in written:
        path = Path(plan.folder, typed_path(text))
        if text.strip() and os.path.exists(path):
            yield text, Path(os.path.abspath(path))


def _data_upload(path: Path) -> CachedUpload:
    """Gather a data file, or a folder without the files of secrets and the runs that lie in it."""
    found = archives.files_in(path)
    runs = [file.parent for file in found if file.name == MANIFEST and file != path and is_run(file.parent)]
    data = [file for file in found if file == path or not is_secret_file(file.name)]
    files = {str(file.relative_to(path.parent)): file for file in data if not any(map(file.is_relative_to, runs))}
    stats = {name: file.stat() for name, file in files.items()}
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return CachedUpload(f"data-{short_hash(str(path), stamps)}", files)


@cache
def _package_upload(folder: Path) -> CachedUpload:
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".pyc", ".exe"))
    files = {str(path.relative_to(folder.parent)): path for path in paths}
    return CachedUpload(f"{folder.name}-{short_hash([(name, sha256_of(path)) for name, path in files.items()])}", files)
