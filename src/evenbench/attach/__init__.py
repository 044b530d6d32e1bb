"""Joins an unedited script to its trial, from inside each of its Python processes.

It runs in the user's environment, so it needs only Python 3.8 and imports no framework itself.
"""

from __future__ import annotations

from importlib import import_module

from evenbench import trial
from evenbench.attach.imports import when_imported

#: Each has an `install`. A contender from git gets these even if it is not attached to.
ALWAYS = ("writes", "trackers", "project")
#: These keep a trial repeatable, whatever else fails.
ATTACHED = ("seeds", "figures", "fork_point")
#: These find the training loop, and are left out once that has failed.
HOOKS = ("pytorch", "keras", "jax")


def install() -> None:
    for name in ALWAYS:
        import_module(f"{__name__}.{name}").install()
    if not trial.job["attach"]:
        return
    for name in ATTACHED:
        import_module(f"{__name__}.{name}").install()
    if trial.job["hooks"]:
        for name in HOOKS:
            import_module(f"{__name__}.{name}").install()
        for framework in ("torch", "keras", "tf_keras", "jax"):
            when_imported(framework, lambda _: trial.describe(hooked=True))
