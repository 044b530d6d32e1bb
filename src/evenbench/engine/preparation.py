"""Get a comparison's data and environments ready, and pin them in the run."""

from __future__ import annotations

import os
from pathlib import Path

from evenbench.envs import Environment
from evenbench.envs.builds import base_lock
from evenbench.envs.catalog import definitions
from evenbench.envs.compilers import require_compiler
from evenbench.envs.cpu_builds import without_needless_cuda
from evenbench.envs.cuda_fit import require_fit
from evenbench.envs.existing import describe_interpreter
from evenbench.envs.images import describe_image
from evenbench.envs.java import compiled, find_jdk
from evenbench.envs.locked import ensure_environment
from evenbench.envs.locks import lock_for
from evenbench.errors import EvenbenchError
from evenbench.projects.checkouts import Checkout
from evenbench.projects.installs import dependencies_in, install_project, lock_project
from evenbench.projects.metadata import Project
from evenbench.records.plan import Comparison, Contender
from evenbench.store.run_folder import RunFolder
from evenbench.system import machine
from evenbench.util.files import short_hash, write_atomically
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor
from evenbench.workloads import workloads


def prepare_data(comparison: Comparison, run: RunFolder, progress: Progress) -> None:
    if comparison.use:
        workload = workloads()[comparison.use]
        settings = {contender.name: redactor.restored(contender).params for contender in comparison.contenders}
        distinct = {short_hash(params): params for params in (comparison.params, *settings.values())}
        prepared = {key: workload.prepare(params, progress) for key, params in distinct.items()}
        hashes = {name: prepared[short_hash(params)] for name, params in settings.items()}
        run.pin("data", comparison.id, None, {"sha256": hashes, "warnings": workload.warnings(comparison.params)})


def prepare_environment(
    contender: Contender,
    family: str | None,
    progress: Progress,
    run: RunFolder | None = None,
    checkout: Checkout | None = None,
) -> Environment | None:
    """Build or describe a contender's environment. None for a command that runs in the caller's."""
    definition = definitions()[contender.use] if contender.use else None
    _require_device(contender)
    if contender.image:
        environment = describe_image(contender.image, contender.runtime, progress)
    elif contender.python:
        environment = describe_interpreter(Path(contender.python))
    elif contender.use or contender.packages or (checkout and Project(checkout.project).says_how_to_install):
        if definition and definition.compiler:
            require_compiler(definition.compiler)
        environment = _locked(contender, family, progress, run, checkout)
    else:
        return None
    if environment.jars or (definition and definition.java and not contender.image):
        jdk = find_jdk(progress)
        environment.java_home = jdk.home
        environment.packages["java"] = jdk.version
        adapter = definition.adapter_file(family) if definition and family and not contender.command else None
        if adapter and adapter.suffix == ".java":
            if not environment.jars:
                raise EvenbenchError("runs in Java, from its own jars. Leave out `python`")
            environment.classes = compiled(adapter, jdk.home, environment.jars, progress)
    if run:
        run.pin("environments", contender.name, family, environment.model_dump(include={"python_version", "packages"}))
    return environment


def _require_device(contender: Contender) -> None:
    """Raise EvenbenchError if it asks for a device that it can't have, since most programs then just use the CPU."""
    device = contender.device
    if not device or contender.is_endpoint:
        return
    if device == "cuda" and contender.env.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        raise EvenbenchError("asks for cuda, and its CUDA_VISIBLE_DEVICES hides every GPU. Leave one of them out")
    # The locked environments are built for the GPUs that NVML lists. The user's own may be built for others.
    is_users_build = bool(contender.python or contender.image or (contender.command and not contender.use))
    has_other_gpu = device == "cuda" and is_users_build and machine.has_unlisted_gpu()
    if device not in machine.devices() and not has_other_gpu:
        raise EvenbenchError(f"asks for {device}, and this machine has none. See `evenbench doctor`")


def _locked(
    contender: Contender, family: str | None, progress: Progress, run: RunFolder | None, checkout: Checkout | None
) -> Environment:
    device = contender.device or machine.devices()[0]
    base = base_lock(contender.use, family, device, contender.packages) if contender.use else None
    packages = redactor.restored(contender).packages
    kept = run and run.lock_file(contender.name, family)
    if kept and kept.exists():
        lock = redactor.restore(kept.read_text(encoding="utf-8"))
    else:
        if checkout and Project(checkout.project).says_how_to_install:
            lock = lock_project(checkout, base, packages, _first_rivals_lock(contender, family, run), progress)
        else:
            lock = lock_for(base, packages, progress)
        if kept:
            write_atomically(kept, redactor.redact(lock))
    if contender.device == "cuda":
        require_fit(lock, {**os.environ, **contender.env})
    label = "+".join(([base.stem] if base else []) + contender.packages)
    if not checkout:
        # The run keeps the lock that any machine can install.
        return ensure_environment(label, without_needless_cuda(lock, label, base, packages, progress), progress)
    environment = ensure_environment(label or "project", dependencies_in(lock), progress)
    install_project(checkout, environment, lock, progress)
    return environment


def _first_rivals_lock(contender: Contender, family: str | None, run: RunFolder | None) -> str:
    """Return the lock of the first other version of its project."""
    assert contender.source
    if not run:
        return ""
    for rival in run.manifest.plan.contenders:
        is_same_project = rival.source and rival.source.repository == contender.source.repository
        if is_same_project and rival.use == contender.use and run.lock_file(rival.name, family).exists():
            return redactor.restore(run.lock_file(rival.name, family).read_text(encoding="utf-8"))
    return ""
