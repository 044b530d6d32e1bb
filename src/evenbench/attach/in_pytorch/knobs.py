"""Turns a tune's knobs in an unedited script, each exactly as the edit that the tune prints would.

It also tells the harness which of them can matter, and which took effect.
"""

from __future__ import annotations

import functools
import inspect
import resource
import statistics
import sys
from time import perf_counter
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from evenbench import trial
from evenbench.attach.in_pytorch import compiler
from evenbench.attach.in_pytorch.call_sites import site_of_call, site_of_variable
from evenbench.attach.in_pytorch.compiler import is_compiling
from evenbench.attach.in_pytorch.model import tensors_of
from evenbench.attach.in_pytorch.training import after_each_step, training

KNOBS: dict[str, Any] = trial.job["options"]
FUSABLE = ("Adam", "AdamW", "SGD", "Adagrad")
#: The steps after which the harness is told. After the last, no hook of this file is left in a step.
TOLD_AFTER = (3, 32)
#: At most so many of a script's models, optimisers and loaders are noted.
MOST_NOTED = 8
_plain_call = nn.Module.__call__
_plain_next = _BaseDataLoaderIter.__next__


class Survey:
    def __init__(self) -> None:
        #: By the id of each module that the script calls itself, and that holds trained tensors.
        self.models: dict[int, dict[str, Any]] = {}
        self.optimizers: list[dict[str, Any]] = []
        self.loaders: list[dict[str, Any]] = []
        self.turned: set[str] = set()
        self.is_searching = True
        self.loading_s = 0.0
        #: The process's count after each step.
        self.page_faults: list[int] = []


survey = Survey()


def install() -> None:
    for name in FUSABLE:
        _hook_optimizer(getattr(torch.optim, name))
    _hook_loaders()
    compiler.leave_untraced(_call_module)
    compiler.before_compiling(_on_compiling)
    nn.Module.__call__ = _call_module
    after_each_step.append(_after_step)


# Models.


def _call_module(module: Any, *arguments: Any, **named: Any) -> Any:
    """Stand in for `Module.__call__` during the first step, but only for the script's own calls."""
    if is_compiling() or not survey.is_searching or nn.Module.__call__ is not _call_module:
        return _plain_call(module, *arguments, **named)
    is_new = torch.is_grad_enabled() and id(module) not in survey.models and _is_trained(module)
    nn.Module.__call__ = _plain_call
    try:
        if is_new:
            _adopt(module)
        output = _plain_call(module, *arguments, **named)
    finally:
        if survey.is_searching:
            nn.Module.__call__ = _call_module
    if is_new:
        survey.models[id(module)]["returns_tensor"] = isinstance(output, torch.Tensor)
    return output


def _on_compiling() -> None:
    if nn.Module.__call__ is _call_module:  # The script compiles a function, which must not be traced with this hook.
        _end_search()


def _end_search() -> None:
    survey.is_searching = False
    if nn.Module.__call__ is _call_module:
        nn.Module.__call__ = _plain_call


def _is_trained(module: Any) -> bool:
    trained = set(map(id, tensors_of(training.optimizers)))
    tensors = list(module.parameters())
    return any(id(tensor) in trained for tensor in tensors) and not any(map(nn.parameter.is_lazy, tensors))


def _adopt(model: Any) -> None:
    kernels = [module.weight for module in model.modules() if isinstance(module, nn.Conv2d)]
    is_channels_first = not all(kernel.is_contiguous(memory_format=torch.channels_last) for kernel in kernels)
    facts = survey.models[id(model)] = {
        **site_of_variable(model),
        "kind": type(model).__name__,
        "has_convolutions": bool(kernels),
        "is_channels_first": is_channels_first and all(tensor.dim() < 5 for tensor in model.parameters()),
    }
    training.begin()  # So that the knobs' own time, such as the compiler's import, is in the first step.
    if len(survey.models) == 1:
        _turn_switches()
    if KNOBS.get("channels_last") and facts["is_channels_first"]:
        model.to(memory_format=torch.channels_last)
        survey.turned.add("channels_last")
    if KNOBS.get("autocast"):
        model.forward = torch.autocast(training.trained[0].device.type, dtype=torch.bfloat16)(model.forward)
        if KNOBS["autocast"] == "with-float-output":
            model.register_forward_hook(lambda module, inputs, output: output.float())
        survey.turned.add("autocast")
    if KNOBS.get("compile"):
        model.compile(**({} if KNOBS["compile"] == "default" else {"mode": KNOBS["compile"]}))


def _turn_switches() -> None:
    if "threads" in KNOBS:
        torch.set_num_threads(KNOBS["threads"])
    if KNOBS.get("tf32"):
        torch.set_float32_matmul_precision("high")
    if KNOBS.get("cudnn_benchmark"):
        torch.backends.cudnn.benchmark = True


# Optimisers and loaders.


def _hook_optimizer(kind: Any) -> None:
    construct = kind.__init__
    if "fused" not in inspect.signature(construct).parameters:
        return

    @functools.wraps(construct)
    def construct_fused(self: Any, *arguments: Any, **named: Any) -> None:
        if type(self) is kind and not named.get("fused") and not named.get("foreach"):
            _note(survey.optimizers, {**site_of_call(), "kind": kind.__name__})
            if KNOBS.get("fused"):
                named["fused"] = True
        construct(self, *arguments, **named)

    kind.__init__ = construct_fused


def _hook_loaders() -> None:
    construct = DataLoader.__init__
    signature = inspect.signature(construct)

    @functools.wraps(construct)
    def construct_with_workers(*arguments: Any, **named: Any) -> None:
        call = signature.bind(*arguments, **named)
        site = site_of_call()
        # Each worker would read all of an iterable, and a library's own loaders are out of the user's reach.
        if site.get("is_direct") and not isinstance(call.arguments["dataset"], IterableDataset):
            workers = call.arguments.get("num_workers", 0)
            _note(survey.loaders, {**site, "workers": workers})
            if KNOBS.get("workers", workers) != workers:
                call.arguments["num_workers"] = KNOBS["workers"]
                survey.turned.add("workers")
        construct(*call.args, **call.kwargs)

    DataLoader.__init__ = construct_with_workers
    _BaseDataLoaderIter.__next__ = _timed_next


def _timed_next(batches: Any) -> Any:
    started = perf_counter()
    try:
        return _plain_next(batches)
    finally:
        if training.steps:
            survey.loading_s += perf_counter() - started


def _note(notes: list[dict[str, Any]], facts: dict[str, Any]) -> None:
    if facts not in notes and len(notes) < MOST_NOTED:
        notes.append(facts)


# Telling the harness.


def _after_step(step: int) -> None:
    if step > TOLD_AFTER[-1]:
        return
    _end_search()
    survey.page_faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    if step in TOLD_AFTER:
        trial.describe(script=_script(step), knobs=_in_effect())
    if step == TOLD_AFTER[-1] and _BaseDataLoaderIter.__next__ is _timed_next:
        _BaseDataLoaderIter.__next__ = _plain_next


def _script(step: int) -> dict[str, Any]:
    device = training.trained[0].device
    is_ampere = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    faults = [after - before for before, after in zip(survey.page_faults, survey.page_faults[1:])]
    return {
        "device": device.type,
        "version": [int(part) for part in torch.__version__.split(".")[:2]],
        "models": list(survey.models.values())[:MOST_NOTED],
        "optimizers": survey.optimizers,
        "loaders": survey.loaders,
        "threads": torch.get_num_threads(),
        "is_compiled": _has_graphs(),
        "is_fp32": not training.autocast and all(tensor.dtype == torch.float32 for tensor in training.trained),
        "has_bf16": is_ampere or (device.type == "cpu" and _cpu_has_bf16()),
        "lacks_tf32": is_ampere and not _multiplies_in_tf32(),
        "benchmarks_cudnn": bool(torch.backends.cudnn.benchmark),
        "loading_s": survey.loading_s / (step - 1),
        "page_faults": statistics.median(faults),
    }


def _in_effect() -> list[str]:
    """Ask PyTorch where it can say, since a script may undo a knob, and the compiler may pass a model over."""
    groups = [group for optimizer in training.optimizers for group in optimizer.param_groups]
    shown = {
        "compile": _has_graphs(),
        "fused": any(group.get("fused") for group in groups),
        "threads": torch.get_num_threads() == KNOBS.get("threads"),
        "tf32": _multiplies_in_tf32(),
        "cudnn_benchmark": torch.backends.cudnn.benchmark,
    }
    return sorted(name for name in KNOBS if shown.get(name, name in survey.turned))


def _has_graphs() -> bool:
    dynamo = sys.modules.get("torch._dynamo")
    return dynamo is not None and bool(dynamo.utils.counters.get("stats", {}).get("unique_graphs"))


def _multiplies_in_tf32() -> bool:
    try:
        return bool(torch.get_float32_matmul_precision() != "highest")
    except RuntimeError:  # The script has set it by a newer interface, which only lowers it.
        return True


def _cpu_has_bf16() -> bool:
    """Without instructions for it, bfloat16 is emulated, and slower than float32."""
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as file:
            return "bf16" in file.read(20_000)
    except OSError:
        return False
