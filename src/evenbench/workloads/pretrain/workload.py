"""Check a layout and its faults before anything is launched, and hand the job out."""

from __future__ import annotations

import os
import random
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evenbench.envs.catalog import definitions
from evenbench.errors import InputError, SettingError, suggest
from evenbench.flops.architectures import built_in
from evenbench.records.plan import Contender
from evenbench.util.files import short_hash, typed_path
from evenbench.util.progress import Progress
from evenbench.util.units import count_of
from evenbench.workloads import Job, TrackedWorkload, Unused
from evenbench.workloads.pretrain.model import shape_to_build
from evenbench.workloads.pretrain.settings import PretrainSettings

FAULTS = ("kill", "hang", "kill_in_save")


class Pretraining(TrackedWorkload):
    def resolve(self, settings: PretrainSettings, folder: Path) -> dict[str, Any]:
        params = settings.model_dump()
        try:
            shape = shape_to_build(params, folder)
        except InputError as error:
            raise SettingError(("model",), str(error)) from None
        if settings.target:
            raise SettingError(("target",), "is an accuracy, and this trains on made-up tokens. Leave it out.")
        _divides("layers_per_unit", settings.layers_per_unit, shape.layers, "layers")
        target = settings.checkpoint_to
        if (folder / typed_path(settings.model)).exists() or not built_in(settings.model):
            params["model"] = os.path.abspath(folder / typed_path(settings.model))
        if target and not re.fullmatch(r"(s3|gs)://[^/*?\[]+[^*?\[]*", target):
            if "://" in target:
                raise SettingError(("checkpoint_to",), "needs a folder, s3://BUCKET/FOLDER or gs://BUCKET/FOLDER.")
            params["checkpoint_to"] = os.path.abspath(folder / typed_path(target))
        if not settings.checkpoint_every and (target or settings.fail_every):
            raise SettingError(("checkpoint_to" if target else "fail_every",), "needs `checkpoint_every` too.")
        for index, fault in enumerate(settings.faults):
            _check_fault(fault, settings, ("faults", index))
        if len(settings.faults) > settings.max_restarts:
            raise SettingError(("max_restarts",), f"is too few for {len(settings.faults)} faults.")
        if settings.faults and settings.fail_every:
            raise SettingError(("fail_every",), "and `faults` don't go together. Keep one.")
        return params

    def params_on_gpus(self, contender: Contender, gpus: int, given: set[str]) -> dict[str, Any]:
        present = gpus * contender.nodes
        asked = contender.params["devices"]
        if "devices" not in given:
            return contender.params | {"devices": min(asked, present)}
        if _devices(contender) > present:
            where = "here" if contender.nodes == 1 else f"on {contender.nodes} nodes"
            there = f"{count_of(present, 'GPU')} can be seen {where}. Ask for fewer, and mind CUDA_VISIBLE_DEVICES"
            raise SettingError(("devices",), f"{asked} devices are asked for, but {there}.")
        return contender.params

    def admit(self, contender: Contender) -> None:
        params = contender.params
        devices = _devices(contender)
        _divides("nodes", contender.nodes, devices, "devices")
        _divides("devices", devices, params["batch_size"], "sequences of a batch")
        _divides(
            "micro_batch_size",
            params["micro_batch_size"] or 1,
            params["batch_size"] // devices,
            "sequences of a device",
        )
        if contender.options.get("layout") == "fsdp":
            _divides("shard_devices", params["shard_devices"] or 1, devices, "devices")
        if contender.nodes > 1 and params["checkpoint_every"] and not params["checkpoint_to"]:
            raise SettingError(("checkpoint_to",), "is needed on several nodes: a bucket, or a folder that all share.")
        if devices > 1 and any(fault.get("rank", 0) >= devices for fault in params["faults"]):
            raise SettingError(("faults",), f"the ranks are 0 to {devices - 1}.")

    def unused(self, contender: Contender) -> dict[str, Unused]:
        unused = {}
        if not contender.params["checkpoint_every"]:
            unused["checkpoint_mode"] = Unused("nothing is saved without `checkpoint_every`", "checkpoint_every")
        if _devices(contender) != contender.params["devices"]:
            unused["devices"] = Unused(f"{contender.use} trains on one device, unlike torch-ddp and torch-fsdp", "use")
        return unused

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        return {"architecture": short_hash(asdict(shape_to_build(params)))}

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        return Job({"architecture": asdict(shape_to_build(params))}, {})

    def work(self, contender: Contender) -> dict[str, Any]:
        params = contender.params
        work = {key: params[key] for key in ("steps", "batch_size", "sequence_length")}
        work["devices"] = _devices(contender)
        return work | {"flops_per_sample": shape_to_build(params).flops_per_sample(params["sequence_length"])}

    def faults(self, contender: Contender, seed: int) -> list[dict[str, Any]]:
        params = contender.params
        devices = _devices(contender)
        dice = random.Random(seed)
        if mean_s := params["fail_every"]:
            moments = [dice.expovariate(1 / mean_s) for _ in range(params["max_restarts"])]
            return [{"kind": "kill", "after_s": moment, "rank": dice.randrange(devices)} for moment in moments]
        listed = [
            {"kind": kind, "step": fault[kind], "rank": min(fault.get("rank", devices), devices - 1)}
            for fault in params["faults"]
            for kind in fault.keys() - {"rank"}
        ]
        return sorted(listed, key=lambda fault: (fault["step"], fault["kind"] == "kill_in_save"))

    def undisturbed(self, params: dict[str, Any]) -> dict[str, Any]:
        return params | {"checkpoint_every": None}


def _devices(contender: Contender) -> int:
    is_runner = contender.use and not contender.command
    adapter = definitions()[contender.use or ""].families.get("pretrain") if is_runner else None
    return 1 if adapter and adapter.one_device else int(contender.params["devices"])


def _divides(key: str, part: int, whole: int, noun: str) -> None:
    if whole % part:
        fitting = [count for count in range(1, whole + 1) if not whole % count]
        fitting.sort(key=lambda count: abs(count - part))
        nearest = " or ".join(map(str, sorted(fitting[:2])))
        raise SettingError((key,), f"{key}={part} does not divide the {whole} {noun}. The nearest that do: {nearest}.")


def _check_fault(fault: dict[str, int], settings: PretrainSettings, path: tuple[str, int]) -> None:
    kinds = list(fault.keys() - {"rank"})
    if len(kinds) != 1 or kinds[0] not in FAULTS or min(fault.values()) < 0:
        raise SettingError(path, f"needs one kind and its step, as in {{kill: 12}}. {suggest(''.join(kinds), FAULTS)}")
    step = fault[kinds[0]]
    if not 2 <= step <= settings.steps:
        raise SettingError(path, f"its step must be from 2 to {settings.steps}.")
    if kinds[0] == "kill_in_save" and (step % (settings.checkpoint_every or step + 1) or step == settings.steps):
        raise SettingError(path, f"nothing is saved after step {step}. See `checkpoint_every`.")
