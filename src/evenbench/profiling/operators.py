"""Reads the time of each operator from the framework's own profiler."""

from __future__ import annotations

import functools
import glob
import importlib
import re
import sys
from typing import Any, Callable, NamedTuple

from evenbench.profiling import traces

HLO_INSTRUCTION = re.compile(r'^\s*(?:ROOT )?%?([\w.-]+) = .*?op_name="([^"]*)"', re.M)
#: Their time is that of the operators inside them.
CONTROL_FLOW = re.compile(r"(while|call|conditional)([._-].*)?|\w*PartitionedCall|(Stateless)?(While|If)|EagerExecute")
TENSORFLOW_OPERATOR = re.compile(r"(?P<scope>[\w./-]*):(?P<kind>[A-Za-z_]\w*)")
OPTIMIZER = re.compile(r"adam|sgd|rmsprop|lion|lamb|optim|update|apply|clip", re.I)
EVALUATION = re.compile(r"eval|valid|test|accuracy", re.I)


class Operator(NamedTuple):
    name: str
    seconds: float
    calls: int = 1
    #: Known only in a compiled step, whose Python stack shows no phases.
    phase: str | None = None


def start(folder: str) -> Callable[[], list[Operator]]:
    """Start the profiler, and return the function that stops it."""
    name = traces.framework()
    if name is None:
        return list
    profilers = sys.modules[name].profiler
    if name == "torch":
        profiler = profilers.profile()
        profiler.start()
        return functools.partial(_of_torch, profiler)
    if name == "jax":
        options = profilers.ProfileOptions()
        options.python_tracer_level = 0
        profilers.start_trace(folder, profiler_options=options)
        return functools.partial(_of_jax, folder)
    profilers.experimental.start(folder)
    return functools.partial(_of_tensorflow, folder)


def _of_torch(profiler: Any) -> list[Operator]:
    profiler.stop()
    found = []
    for event in profiler.key_averages():
        is_operator = "#" not in event.key and not event.key.startswith("autograd::engine")
        if is_operator and event.device_type.name == "CPU":  # A kernel's time is its operator's already.
            microseconds = max(event.self_cpu_time_total, getattr(event, "self_device_time_total", 0))
            found.append(Operator(event.key, microseconds / 1e6, event.count))
    return found


def _of_jax(folder: str) -> list[Operator]:
    jax = sys.modules["jax"]
    jax.profiler.stop_trace()
    events = []
    for plane in jax.profiler.ProfileData.from_file(_trace_in(folder)).planes:
        for event in (event for line in plane.lines for event in line.events):
            facts = dict(event.stats)
            if "hlo_op" in facts and not event.name.startswith("end:") and not CONTROL_FLOW.fullmatch(facts["hlo_op"]):
                events.append((facts.get("hlo_module", ""), facts["hlo_op"], event.duration_ns / 1e9))
    scopes = _scopes_in_jax({module for module, _, _ in events})
    training = {module for module, named in scopes.items() if any("jvp(" in scope for scope in named.values())}
    found = []
    for module, instruction, seconds in events:
        scope = scopes.get(module, {}).get(instruction, "")
        name = scope.rpartition("/")[2] or re.sub(r"[._]?\d+$", "", instruction)
        found.append(Operator(name, seconds, phase=_phase_in_jax(module, scope, training)))
    return found


def _scopes_in_jax(modules: set[str]) -> dict[str, dict[str, str]]:
    """Return where each instruction of these programs came from, such as `jit(step)/jvp(loss)/dot_general`."""
    scopes: dict[str, dict[str, str]] = {}
    for executable in importlib.import_module("jax.extend.backend").get_backend().live_executables():
        for module in executable.hlo_modules():
            if module.name in modules:
                scopes.setdefault(module.name, {}).update(HLO_INSTRUCTION.findall(module.to_string()))
    return scopes


def _phase_in_jax(module: str, scope: str, training: set[str]) -> str | None:
    if not training:
        return "forward"
    if module not in training:
        if EVALUATION.search(module):
            return "evaluation"
        return "optimizer" if OPTIMIZER.search(module) else "other"
    if "transpose(" in scope:
        return "backward"
    if "jvp(" in scope:
        return "forward"
    return "optimizer" if scope else None


def _of_tensorflow(folder: str) -> list[Operator]:
    sys.modules["tensorflow"].profiler.experimental.stop()
    space = importlib.import_module("tensorflow.tsl.profiler.protobuf.xplane_pb2").XSpace()
    with open(_trace_in(folder), "rb") as file:
        space.ParseFromString(file.read())
    found = []
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            named = TENSORFLOW_OPERATOR.fullmatch(plane.event_metadata[event.metadata_id].name)
            if named and not CONTROL_FLOW.fullmatch(named["kind"]):
                phase = _phase_in_tensorflow(named["scope"], named["kind"])
                found.append(Operator(named["kind"], event.duration_ps / 1e12, phase=phase))
    return found


def _phase_in_tensorflow(scope: str, kind: str) -> str:
    if kind.startswith("Iterator"):
        return "data"
    if "gradient" in scope or "Grad" in kind or "Backprop" in kind:
        return "backward"
    return "optimizer" if OPTIMIZER.search(scope + kind) or kind.startswith("Assign") else "forward"


def _trace_in(folder: str) -> str:
    return max(glob.glob(glob.escape(folder) + "/**/*.xplane.pb", recursive=True))
