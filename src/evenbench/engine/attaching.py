"""The harness's side of attaching: which trials get `evenbench.attach`, and how it reaches their Python."""

from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path

from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial

#: Trials with nudged weights or other seeds, whose results are nobody's to keep.
UNTIMED = ("twin", "seed")
#: What a shell script starts after it has set a PYTHONPATH of its own.
LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed", "uv", "poetry")
#: Puts our folders back on that PYTHONPATH, and then starts the next program of its name on the PATH.
LAUNCHER_SHIM = """\
#!/bin/sh
ours={ours}
case ":$PYTHONPATH:" in *":$ours:"*) ;; *) export PYTHONPATH="$ours${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
shims={shims}
rest=":$PATH:"
rest="${{rest#*":$shims:"}}"
exec "$(PATH="${{rest%:}}"; command -v {name})" "$@"
"""


def trained(trial: Trial) -> bool:
    """True if it showed training, or ran in a way that the user never asked for."""
    return trial.loop is not None or trial.unattached is not None or trial.kind in UNTIMED


def may_train(index: TrialIndex, contender: Contender) -> bool:
    """False once a trial of this command has run to its end, and none has trained."""
    trials = [trial for trial in index.all_of(contender) if trial.kind not in UNTIMED]
    return any(map(trained, trials)) or not any(trial.wall_s is not None for trial in trials)


def why_unattached(index: TrialIndex, contender: Contender) -> str | None:
    return next(filter(None, (trial.unattached for trial in index.all_of(contender))), None)


def hook_switches(index: TrialIndex, contender: Contender) -> dict[str, bool]:
    """Return what its earlier trials have shown of how to attach to it."""
    by_hand = any(trial.facts.get("updates_by_hand") for trial in index.all_of(contender))
    return {"hooks": not why_unattached(index, contender), "updates_by_hand": by_hand}


def attach(env: dict[str, str], staged: Path, scratch: Path, seed: int, in_image: bool) -> None:
    """Change a trial's variables so that each of its Python processes loads `evenbench.attach`."""
    startup = str(staged / "evenbench" / "attach" / "startup")
    env["PYTHONPATH"] = os.pathsep.join([startup, env["PYTHONPATH"]])
    # A vocabulary made from a set has the order of its words' hashes.
    env.setdefault("PYTHONHASHSEED", str(seed + 1))
    if in_image:  # Its PATH is not known here.
        return
    shims = scratch / "launchers"
    shims.mkdir()
    path = env.get("PATH", os.defpath)
    quoted = {"ours": shlex.quote(os.pathsep.join([startup, str(staged)])), "shims": shlex.quote(str(shims))}
    for name in LAUNCHERS:
        if shutil.which(name, path=path):
            (shims / name).write_text(LAUNCHER_SHIM.format(name=name, **quoted), encoding="utf-8")
            (shims / name).chmod(0o755)
    env["PATH"] = os.pathsep.join([str(shims), path])
