"""Is an unedited public script `same` against itself, and `different` against another learning rate?

This fetches and builds nothing. For the entries of public_scripts.yaml, put into the folder:

    NAME/              the script's repository at its commit, with its data
    envs/ENVIRONMENT/  a virtual environment with the packages listed

A script without a flag for its learning rate gets a copy beside it, with that number changed, while its study runs.
"""

import hashlib
import os
import shlex
import sys
import time
from collections import Counter
from contextlib import chdir, contextmanager
from pathlib import Path

import yaml
from common import HERE, options, run

import evenbench
from evenbench.errors import EvenbenchError

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "WANDB_MODE": "disabled"}


def command_line(entry, file, more_arguments=""):
    words = [entry.get("launcher", "python"), shlex.quote(file.name), entry.get("arguments"), more_arguments]
    return " ".join(filter(None, words))


@contextmanager
def other_rate_command(entry, script):
    change = entry["other_rate"]
    if "arguments" in change:
        yield command_line(entry, script, change["arguments"])
        return
    copy = script.with_stem(f"{script.stem}_other_rate")
    copy.write_text(script.read_text().replace(change["replace"], change["by"]))
    try:
        yield command_line(entry, copy)
    finally:
        copy.unlink(missing_ok=True)


def fingerprints(checkout):
    """Describe everything in a checkout, but for Python's own caches."""
    found = {}
    for path in checkout.rglob("*"):
        if "__pycache__" in path.parts:
            continue
        name = str(path.relative_to(checkout))
        if path.is_symlink():
            found[name] = os.readlink(path)
        elif path.is_file():
            # A seeded script can overwrite a checkpoint with the same bytes.
            found[name] = (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns)
        else:
            found[name] = "folder"
    return found


def run_study(name, entry, folder, other_command, out):
    """Return the rows of the script, the same again and the other learning rate."""
    script = folder / name / entry["path"]
    own_command = command_line(entry, script)
    commands = {"script": own_command, "again": own_command, "other-rate": other_command}
    shared = {"python": str(folder / "envs" / entry["environment"]), "env": OFFLINE | entry.get("env", {})}
    contenders = [{"name": contender, "command": line, **shared} for contender, line in commands.items()]
    study = {"name": name, "contenders": contenders, "rounds": 0, "threads": 1}
    with chdir(script.parent):
        return (evenbench.run(study, out=out / name) if out else run(study)).results


def describe(row):
    check = row["check"]
    if row["status"] != "ok":
        return row["status"]
    details = [check.get("agreement"), check["cause"], check.get("step") and f"step {check['step']}"]
    return f"{check['status']} ({', '.join(filter(None, details))})" if any(details) else check["status"]


def measure(name, entry, folder, out):
    """Run one script's study and print its line. Return which of the totals it counts in."""
    with other_rate_command(entry, folder / name / entry["path"]) as other_command:
        before = fingerprints(folder / name)
        started = time.monotonic()
        try:
            rows, failures = run_study(name, entry, folder, other_command, out), []
        except EvenbenchError as error:
            rows, failures = [], [str(error)]
        seconds = time.monotonic() - started
        after = fingerprints(folder / name)

    changed = sorted(path for path in before | after if before.get(path) != after.get(path))
    failures += [f"{row['contender']}: {row['reason']}" for row in rows if row["status"] != "ok"]
    statuses = {row["contender"]: row["check"]["status"] for row in rows if row["status"] == "ok"}
    counts = {
        "same against itself": statuses.get("again") == "same",
        "different against another rate": statuses.get("other-rate") == "different",
        "failed": bool(failures),
        "changed its folder": bool(changed),
    }
    is_right = counts["same against itself"] and counts["different against another rate"] and not changed

    found = "  ".join(f"{row['contender']}: {describe(row)}" for row in rows[1:])
    covered = rows[1]["check"]["covered"] if rows else None
    print(
        f"{'right' if is_right else 'WRONG'}  {name:26} {entry['kind']:10} {seconds:4.0f} s  {found}  {covered or ''}"
    )
    for failure in failures:
        print(f"       {failure}")
    if changed:
        print(f"       {len(changed)} changed in its folder: {', '.join(changed[:5])}")
    if not is_right:
        for row in rows:
            if row["check"]["hint"]:
                print(f"       {row['contender']}: {row['check']['hint']}")
    return {"right": is_right} | counts


def check_folder(name, entry, folder):
    """Stop before any study, so that a missing file does not count as a miss."""
    script = folder / name / entry["path"]
    environment = folder / "envs" / entry["environment"]
    if not script.is_file():
        sys.exit(f"{script} is missing. Check out {entry['repository']} at {entry['commit']} in {folder / name}.")
    if not environment.is_dir():
        sys.exit(f"{environment} is missing. public_scripts.yaml lists its packages.")
    rate = entry["other_rate"].get("replace")
    if rate and script.read_text().count(rate) != 1:
        sys.exit(f"{script} should hold `{rate}` once. Is it at commit {entry['commit']}?")


def main():
    scripts = yaml.safe_load((HERE / "public_scripts.yaml").read_text())["scripts"]
    chosen = options(
        f"{__doc__}\n--out keeps each run, in a folder named after its script.", folder=".", only=[], out=""
    )
    folder = Path(chosen.folder).resolve()
    out = Path(chosen.out).resolve() if chosen.out else None
    names = chosen.only or list(scripts)
    for name in names:
        if name not in scripts:
            sys.exit(f"No script is called {name}. Choose from: {', '.join(scripts)}.")
        check_folder(name, scripts[name], folder)

    totals = Counter()
    for name in names:
        for total, counts in measure(name, scripts[name], folder, out).items():
            totals[total] += counts
    for total, count in totals.items():
        print(f"{total}: {count} of {len(names)} ({count / len(names):.0%})")


if __name__ == "__main__":
    main()
