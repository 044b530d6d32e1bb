"""All that a site is sent: this evenbench, the study, its locks, the user's files, and the records so far."""

from __future__ import annotations

import base64
import copy
import importlib.util
import io
import json
import os
import secrets
import sys
import tarfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Any

from evenbench.engine.multinode.coordinator import TOKEN
from evenbench.envs.catalog import definitions
from evenbench.envs.locks import lock_for
from evenbench.errors import EvenbenchError, InputError
from evenbench.records.launches import RemoteRunSpec, lock_key
from evenbench.records.plan import Manifest, Plan
from evenbench.remote.sites.program import agent_program
from evenbench.store import user_files
from evenbench.store.listing import records_in
from evenbench.study.site_config import ClusterConfig, RemoteSiteConfig, SiteConfig
from evenbench.util import archives
from evenbench.util.files import sha256_of, short_hash, typed_path
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

PACKAGE = Path(__file__).parents[2]
Files = dict[str, Path | bytes]


@dataclass(frozen=True)
class Parcel:
    """Files that a site keeps, so that a later launch need not send them again."""

    id: str
    files: dict[str, Path]


@dataclass
class Shipment:
    #: For the agent.
    errand: dict[str, Any]
    job_files: Files
    parcels: list[Parcel] = field(default_factory=list)

    def add_pip(self) -> None:
        """Debian's and Ubuntu's Python comes without it."""
        spec = importlib.util.find_spec("pip")
        assert spec and spec.origin
        self.parcels.append(parcel := _package_parcel(Path(spec.origin).parent))
        self.errand["pip"] = parcel.id

    @property
    def opening_files(self) -> dict[str, bytes]:
        """What can unpack the rest."""
        return {"agent.py": agent_program(), "errand.json": json.dumps(self.errand).encode()}

    def files(self, known: Collection[str] = ()) -> Files:
        wanted = (parcel for parcel in self.parcels if parcel.id not in known)
        files: Files = {f"parcels/{one.id}/{name}": path for one in wanted for name, path in one.files.items()}
        return files | {f"job/{name}": content for name, content in (self.job_files | self.opening_files).items()}

    def pack(self, stream: IO[bytes], known: Collection[str] = ()) -> None:
        with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
            for name, content in self.files(known).items():
                member = tarfile.TarInfo(name)
                member.size = len(content) if isinstance(content, bytes) else content.stat().st_size
                with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
                    archive.addfile(member, file)


def shipment_for(
    manifest: Manifest, run: Path, site: SiteConfig, job: str, locks: dict[str, str], records: Path | None = None
) -> Shipment:
    """`run` holds the copies of the user's scripts, and `records` what an earlier launch brought back."""
    plan, far = manifest.plan, far_keys(site)
    study, data, parcels = copy.deepcopy(plan.study), {}, []
    if not site.in_place:
        _make_relative(study, plan)
        parcels.append(_package_parcel(PACKAGE))
        for written, path in _data_of(study, plan):
            parcels.append(parcel := _data_parcel(path))
            data[written] = f"{parcel.id}/{path.name}"
    order = RemoteRunSpec(
        manifest=manifest.model_copy(deep=True),
        site=site.name,
        nodes=site.node_count,
        in_place=site.in_place,
        needs_gpu=isinstance(site, ClusterConfig) and bool(site.cluster) and site.has_gpus,
        only_spanning=isinstance(site, ClusterConfig) and site.is_joint,
        device="cuda" if site.has_gpus else "cpu",
        data=data,
        locks=locks,
        secrets=secret_names(manifest, run, site),
    )
    order.manifest.plan.study, order.manifest.plan.sites = study, []
    files: Files = {"order.json": order.model_dump_json().encode()}
    files |= {str(kept.relative_to(run)): kept for kept in (user_files.copy_of(name, run) for name in plan.files)}
    files |= {f"run/{name}": records / name for name in records_in(records)} if records else {}
    errand = {"job": job, "kind": site.kind, "nodes": site.node_count, "home": far.home, "wait_s": far.wait}
    errand |= {"interpreter": sys.executable if site.in_place else None, "code": parcels[0].id if parcels else None}
    return Shipment(errand | {"pip": None, "deadline": None}, files, parcels)


def far_keys(site: SiteConfig) -> RemoteSiteConfig:
    return site if isinstance(site, RemoteSiteConfig) else RemoteSiteConfig.model_validate({})


def secret_names(manifest: Manifest, run: Path, site: SiteConfig) -> list[str]:
    """Only those that the study uses or the site lists leave this machine."""
    named = {one.api_key_env for comparison in manifest.plan.comparisons for one in comparison.contenders}
    marks = redactor.marks_in(json.dumps([manifest.plan.study, site.model_dump()])) | user_files.marks(manifest, run)
    return sorted({*filter(None, named), *marks, *far_keys(site).secrets})


def variables_for(names: list[str], site: SiteConfig) -> str:
    values = {name: redactor.restore(f"<secret:{name}>") for name in names} | {TOKEN: secrets.token_hex(16)}
    return base64.b64encode(json.dumps(far_keys(redactor.restored(site)).env | values).encode()).decode()


def resolve_locks(plan: Plan, progress: Progress) -> dict[str, str]:
    """Once and here, so that every site installs the same versions."""
    locks = {}
    for comparison in plan.comparisons:
        for one in (redactor.restored(one) for one in comparison.contenders if one.packages):
            for device in ("cpu", "cuda", "mps"):
                base = definitions()[one.use].lock_file(comparison.family, device) if one.use else None
                try:
                    lock = lock_for(base, one.packages, progress, universal=True)
                except InputError:
                    raise
                except EvenbenchError as error:
                    progress.warn(f"Each site will lock {one.name} for itself, as that failed here: {error}")
                    break
                locks[lock_key(one.name, comparison.family, device)] = redactor.redact(lock)
    return locks


def _make_relative(study: dict[str, Any], plan: Plan) -> None:
    def file(name: str) -> str:
        return os.path.relpath(Path(plan.folder, typed_path(name)), plan.folder)

    for contender in study["contenders"]:
        if "command" in contender:
            if isinstance(contender["command"], str):
                contender.setdefault("name", contender["command"])
            contender["command"] = user_files.map_text(contender["command"], plan.portable)
        if "files" in contender:
            contender["files"] = user_files.map_text(contender["files"], file)


def _data_of(study: dict[str, Any], plan: Plan) -> Iterator[tuple[str, Path]]:
    """A path that leads nowhere here is left for the site to find."""
    written: dict[str, str] = {}
    user_files.map_data(study, plan, lambda text: written.setdefault(text, text))
    for text in written:
        if text.strip() and os.path.exists(path := Path(plan.folder, typed_path(text))):
            yield text, Path(os.path.abspath(path))


def _data_parcel(path: Path) -> Parcel:
    files = {str(file.relative_to(path.parent)): file for file in archives.files_in(path)}
    stamps = [(name, (stat := file.stat()).st_size, stat.st_mtime_ns) for name, file in files.items()]
    return Parcel(f"data-{short_hash(str(path), stamps)}", files)


@cache
def _package_parcel(folder: Path) -> Parcel:
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".pyc", ".exe"))
    files = {str(path.relative_to(folder.parent)): path for path in paths}
    return Parcel(f"{folder.name}-{short_hash([(name, sha256_of(path)) for name, path in files.items()])}", files)
