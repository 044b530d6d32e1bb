"""Compare ML frameworks on work that is checked to be the same."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenbench.api import Run, cancel, load, open_run, resume, run, status
    from evenbench.embeddings.scoring import score
    from evenbench.importing import analyze
    from evenbench.reading import compare
    from evenbench.reproduction import reproduce

__version__ = "0.1.0"
__all__ = ["Run", "analyze", "cancel", "compare", "load", "open_run", "reproduce", "resume", "run", "score", "status"]
_MODULES = {"analyze": "importing", "compare": "reading", "reproduce": "reproduction", "score": "embeddings.scoring"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, since training scripts import this package for `trial` alone.
    if name in __all__:
        return getattr(import_module(f"evenbench.{_MODULES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'evenbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
