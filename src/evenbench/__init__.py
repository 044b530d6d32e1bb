"""Compare ML frameworks on work that is checked to be the same."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenbench.api.bisection import bisect
    from evenbench.api.diffs import diff
    from evenbench.api.log_import import analyze
    from evenbench.api.reading import compare
    from evenbench.api.reproduction import reproduce
    from evenbench.api.runs import Run, cancel, load, open_run, resume, run, status
    from evenbench.api.tuning import tune
    from evenbench.embeddings.scoring import score

__version__ = "0.1.0"
__all__ = [
    "Run",
    "analyze",
    "bisect",
    "cancel",
    "compare",
    "diff",
    "load",
    "open_run",
    "reproduce",
    "resume",
    "run",
    "score",
    "status",
    "tune",
]
_MODULES = {
    "analyze": "api.log_import",
    "bisect": "api.bisection",
    "compare": "api.reading",
    "diff": "api.diffs",
    "reproduce": "api.reproduction",
    "score": "embeddings.scoring",
    "tune": "api.tuning",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, since training scripts import this package for `trial` alone.
    if name in __all__:
        return getattr(import_module(f"evenbench.{_MODULES.get(name, 'api.runs')}"), name)
    raise AttributeError(f"module 'evenbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
