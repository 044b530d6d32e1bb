"""Says which phase of a step a stack belongs to.

The libraries and the names of the functions in it tell most. A line of the user's that shows neither goes by where it
stands among the lines that do: before the model's call it is data, and after the optimiser's it is neither.
"""

from __future__ import annotations

import dis
import functools
import linecache
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType

from evenbench.profiling.stacks import Frame, Stack

#: The wait for a compiled step, which the profiler's operators then divide.
COMPILED = "compiled"
NOT_USERS = re.compile(r"/(site|dist)-packages/|^<|/torchinductor")
OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + "/"
STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
#: These are matched with `FILE:FUNCTION`.
RECOMPILING = re.compile(
    r"/jax/_src/(compiler|interpreters/mlir)\.py|:trace_to_jaxpr|/torch/_dynamo/convert_frame\.py"
    r"|/torch/_inductor/compile_fx\.py|:func_graph_from_py_func$"
)
SYNCING = re.compile(r"/jax/_src/(array|api)\.py:(_value|block_until_ready|device_get)$|/torch/cuda/.*:synchronize$")
COPYING = re.compile(r"/jax/_src/api\.py:device_put$|/copy\.py:deepcopy$")
EVALUATING = re.compile(r":(evaluate|evaluation_loop|validation_step|test_step|_evaluation_step)$")
#: The first that any frame shows counts: Lightning runs the whole step inside the optimiser's.
LIBRARIES = {
    "data": r"/torch/utils/data/|-packages/(datasets|grain)/|/tensorflow/python/data/"
    r"|/torchvision/(transforms|datasets)/|/trainers/(data_adapters/|epoch_iterator)|/evenbench/trial\.py:steps$",
    "backward": r"/torch/autograd/(__init__|graph)\.py|/eager/backprop\.py",
    "forward": r"/torch/nn/modules/module\.py:_call_impl$|/torch/_dynamo/eval_frame\.py|/keras/src/layers/layer\.py",
    "optimizer": r"/torch/optim/|/clip_grad\.py|/grad_scaler\.py|/optax/|/keras/src/.*optimizers/",
    COMPILED: rf"/attach/in_jax/|/polymorphic_function/|/framework/ops\.py:_numpy$|/trial\.py:wait$|{SYNCING.pattern}",
}
#: What users call their functions.
EVALUATION_NAMES = re.compile(r"eval|valid|(^|_)(val|test)(_|$)|estimate_loss", re.I)
MODEL_CALL = re.compile(r"\b(model|net|network)\(")
FUNCTION_NAMES = {
    "backward": r"backward|backprop|^grad",
    "forward": r"forward|loss|^predict",
    "optimizer": r"optim|adam|sgd|update|clip",
    "data": r"(?<!train_)(?<!on_)batch(?!_?norm)|load|data|augment|preprocess|collate|tokeni[sz]|shuffle",
}


@functools.lru_cache(None)
def is_users(code: CodeType) -> bool:
    file = code.co_filename
    return not NOT_USERS.search(file) and not file.startswith((OURS, STANDARD_LIBRARY))


def shows(stack: Stack, pattern: str | re.Pattern[str]) -> bool:
    return any(_is_like(frame.code.co_filename, frame.code.co_name, pattern) for frame in stack.frames)


@functools.lru_cache(None)
def _is_like(file: str, function: str, pattern: str | re.Pattern[str]) -> bool:
    return bool(re.search(pattern, f"{file}:{function}"))


class Phases:
    def __init__(self, stacks: list[Stack], is_compiled: bool) -> None:
        self._is_compiled = is_compiled
        shown = {stack: self._by_library(stack) for stack in stacks}
        #: The functions that hold the loop, whose names say nothing.
        self._around = set.intersection(*({frame.code for frame in stack.frames} for stack in stacks))
        self._around |= {frame.code for stack in stacks if shown[stack] == "backward" for frame in stack.frames}
        self._known = {stack: self._by_name(stack, shown[stack]) for stack in stacks}
        self._trains = "backward" in self._known.values()
        #: For each of the user's functions, the lines at which each phase was seen.
        self._lines: dict[CodeType, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for stack, phase in self._known.items():
            for frame in _users_frames(stack):
                if phase and stack.is_on_clock:
                    self._lines[frame.code][phase].add(frame.line)
        for code in {frame.code for stack in stacks for frame in _users_frames(stack)}:
            for phase, line in _training_calls(code):
                self._lines[code][phase].add(line)

    def of(self, stack: Stack) -> str:
        phase = self._known[stack]
        if not stack.is_on_clock:
            return "evaluation" if phase in ("evaluation", "forward", COMPILED) else "other"
        if phase == "forward" and self._trains and self._is_apart_from_training(stack):
            return "evaluation"
        return phase or self._by_position(stack)

    def _by_library(self, stack: Stack) -> str | None:
        if shows(stack, RECOMPILING):
            return "other"
        if shows(stack, r"/trial\.py:step_done$"):  # It waits for queued work, inside `trial.steps` or the optimiser.
            return COMPILED if self._is_compiled else "other"
        phase = next((phase for phase, pattern in LIBRARIES.items() if shows(stack, pattern)), None)
        is_in_runner = bool(stack.frames) and stack.frames[-1].code.co_filename.startswith(OURS + "runners/")
        if phase == COMPILED or (not phase and is_in_runner):
            return COMPILED if self._is_compiled else None
        return phase

    def _by_name(self, stack: Stack, shown: str | None) -> str | None:
        inner = tuple(frame for frame in stack.frames if frame.code not in self._around)
        names = [frame.code.co_name for frame in inner if is_users(frame.code) or "/runners/" in frame.code.co_filename]
        is_evaluating = any(map(EVALUATION_NAMES.search, names)) or shows(stack._replace(frames=inner), EVALUATING)
        if is_evaluating and shown != "other":
            return "evaluation"
        named = (phase for name in names for phase, pattern in FUNCTION_NAMES.items() if re.search(pattern, name, re.I))
        phase = next(named, None)
        return phase if not shown or (shown == COMPILED and phase == "data") else shown

    def _is_apart_from_training(self, stack: Stack) -> bool:
        """True for a model's call after the step's update, or in `eval` mode away from any backward pass."""
        for frame in reversed(_users_frames(stack)):
            backward = self._lines[frame.code]["backward"]
            if backward:
                return frame.line > max(backward | self._lines[frame.code]["optimizer"])
        return stack.in_eval_mode

    def _by_position(self, stack: Stack) -> str:
        for frame in reversed(_users_frames(stack)):
            lines = self._lines[frame.code]
            here = [phase for phase, seen in lines.items() if frame.line in seen]
            if len(here) == 1 and here != [COMPILED]:
                return here[0]
            computing = lines["forward"] | lines["backward"] | lines[COMPILED]
            if not computing:
                continue
            if frame.line < min(computing):
                return "data"
            if frame.line < max(lines["backward"], default=0):
                return "forward"
            return "optimizer" if frame.line < max(lines["optimizer"], default=0) else "other"
        return "other"


def _training_calls(code: CodeType) -> Iterator[tuple[str, int]]:
    """Yield the lines that call the model, `backward` and then `step`, which may be too quick for any sample."""
    starts = dict(dis.findlinestarts(code))
    line, has_backward = 0, False
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        attribute = instruction.argval if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
        if attribute == "backward":
            has_backward = True
            yield "backward", line
            model_line = _last_model_call(code, line)
            if model_line != line:
                yield "forward", model_line
        elif attribute == "step" and has_backward:
            yield "optimizer", line
            return


def _last_model_call(code: CodeType, line: int) -> int:
    """Return the nearest line up to this one that calls the model, or else this one."""
    earlier = range(line, code.co_firstlineno - 1, -1)
    return next((number for number in earlier if MODEL_CALL.search(linecache.getline(code.co_filename, number))), line)


def _users_frames(stack: Stack) -> list[Frame]:
    return [frame for frame in stack.frames if is_users(frame.code)]
