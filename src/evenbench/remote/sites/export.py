"""Export a study as the build folder of an image that runs it with no network."""

from __future__ import annotations

import json
import shutil
import tempfile
from pathlib import Path

from evenbench.errors import InputError
from evenbench.records.plan import Manifest
from evenbench.remote.sites.bundle import bundle_for
from evenbench.remote.sites.locks import resolve_locks
from evenbench.store.changes import keep_changes
from evenbench.store.destinations import check_outside_runs, is_taken
from evenbench.store.user_files import keep_files
from evenbench.study.site_config import KubernetesConfig, stored_site
from evenbench.util.files import folder_written_whole, write_atomically
from evenbench.util.progress import Progress

HOME = "/opt/evenbench"
JOB = "study"
AGENT = f"{HOME}/jobs/{JOB}/agent.py"


def export(manifest: Manifest, out: Path, progress: Progress) -> None:
    """Write a Containerfile and its context into `out`.

    The manifest's one site gives the base image, and says whether to install for GPUs.
    """
    site = stored_site(manifest.plan.sites[0])
    assert isinstance(site, KubernetesConfig)
    if is_taken(out):
        raise InputError(f"{out} exists and is not an empty folder. Choose another --out.")
    check_outside_runs(out)
    if any(contender.image for comparison in manifest.plan.comparisons for contender in comparison.contenders):
        raise InputError("a contender has an `image` of its own, which no image can hold. Leave it out with -c.")
    with tempfile.TemporaryDirectory(prefix="evenbench-") as copies:
        keep_files(manifest, Path(copies))
        keep_changes(manifest.plan, Path(copies), None)
        bundle = bundle_for(manifest, Path(copies), site, JOB, resolve_locks(manifest.plan, progress))
        bundle.add_pip()
        with folder_written_whole(out) as folder:
            for name, content in bundle.files().items():
                place = f"jobs/{JOB}/{name.removeprefix('job/')}" if name.startswith("job/") else name
                target = folder / "context" / place
                target.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, bytes):
                    target.write_bytes(content)
                else:
                    shutil.copyfile(content, target)
            write_atomically(folder / "Containerfile", _containerfile(site))


def _containerfile(site: KubernetesConfig) -> str:
    lines = [
        f"FROM {site.image}",
        f"ENV EVENBENCH_HOME={HOME}",
        f"COPY context {HOME}",
        f"RUN {json.dumps([site.python, AGENT, 'build'])}",
        "WORKDIR /out",
        f"ENTRYPOINT {json.dumps([site.python, AGENT, 'here'])}",
    ]
    return "\n".join([*lines, ""])
