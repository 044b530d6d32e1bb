"""What attaching saw of a script, which says which knobs can matter and where each edit goes."""

from __future__ import annotations

from pydantic import ValidationError

from evenbench.records import Record
from evenbench.records.trials import Trial


class Line(Record):
    """A line of the user's code."""

    file: str | None = None
    line: int = 0
    #: False if a library made the call for it.
    is_direct: bool = True


class Model(Line):
    kind: str
    #: The variable that holds it at that line.
    name: str | None = None
    has_convolutions: bool = False
    is_channels_first: bool = False
    returns_tensor: bool = False


class Optimizer(Line):
    kind: str


class Loader(Line):
    workers: int


class Script(Record):
    device: str
    #: Of PyTorch.
    version: tuple[int, int]
    models: list[Model] = []
    #: Those that could be fused, and are not.
    optimizers: list[Optimizer] = []
    loaders: list[Loader] = []
    threads: int = 1
    is_compiled: bool = False
    is_fp32: bool = True
    has_bf16: bool = False
    lacks_tf32: bool = False
    benchmarks_cudnn: bool = False
    #: In a step.
    loading_s: float = 0.0
    page_faults: float = 0.0


def script_of(trial: Trial) -> Script | None:
    """Return None unless it trained with PyTorch."""
    try:
        return Script.model_validate(trial.facts.get("script"))
    except ValidationError:
        return None
