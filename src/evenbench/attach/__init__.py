"""Joins an unedited script to its trial, from inside each of its Python processes.

It runs in the user's environment, so it needs only Python 3.8 and imports no framework itself.
"""

from __future__ import annotations

import os
from importlib import import_module

from evenbench import trial

#: Each has an `install`. These keep a trial repeatable and the user's work safe, whatever else fails.
ALWAYS = ("writes", "trackers", "seeds", "figures")
#: These find the training loop, and are left out once that has failed.
HOOKS = ("pytorch", "keras", "jax")


def install() -> None:
    for name in ALWAYS + HOOKS if trial.job["hooks"] else ALWAYS:
        if os.path.exists(os.path.join(os.path.dirname(__file__), f"{name}.py")):
            import_module(f"{__name__}.{name}").install()
