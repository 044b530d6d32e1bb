"""Read the state of the repository that holds the user's scripts."""

from __future__ import annotations

import subprocess

from evenbench.records.plan import GitState, Plan

MAX_CHANGED = 100


def git_state(plan: Plan) -> GitState | None:
    """Describe the study's repository, if any. Remotes and diffs are left out, since both can hold tokens."""
    command = ["git", "-c", "core.fsmonitor=false", "--no-optional-locks", "status", "--porcelain=v2", "--branch"]
    try:
        status = subprocess.run([*command, "-uno"], cwd=plan.folder, capture_output=True, check=True, timeout=10)
        listed = subprocess.run([*command[:3], "ls-files", "-z"], cwd=plan.folder, capture_output=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.stdout.decode(errors="replace").splitlines()
    head = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    changed = [_path_in(line) for line in lines if not line.startswith("#")]
    tracked = set(listed.stdout.decode(errors="replace").split("\0"))
    changed += [name for name in plan.files if name not in tracked and not name.startswith("..")]
    return GitState(commit=head["branch.oid"], branch=head["branch.head"], changed=changed[:MAX_CHANGED])


def _path_in(status_line: str) -> str:
    """Return the path in a line of `git status --porcelain=v2`. A rename has one more field, and its old path last."""
    fields_before = 8 if status_line.startswith("1") else 9
    return status_line.split(" ", fields_before)[-1].partition("\t")[0]
