"""Kills the harness at random moments and resumes. Fails if a trial is lost or changed, or a process is left."""

import ctypes
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
from common import command, options

from evenbench.system.process.watchdog import PR_SET_CHILD_SUBREAPER

#: The sleeper leaves the process group, as a daemon does.
WITH_DAEMON = "daemon=$(setsid sleep 500 >/dev/null & echo $!); {} && kill $daemon"
STUDIES = {
    "stepped": {"rounds": 2, "command": command("programs/descent.py", 100)},
    "whole": {"rounds": 5, "command": "sleep 0.1"},
}
#: Far longer than a watchdog needs to end its tree.
GRACE_S = 10
FAULTS = ("trials lost or changed", "processes left", "runs that ended wrong")


def write_study(folder, rounds, command):
    contenders = [{"name": "a", "command": WITH_DAEMON.format(command)}, {"name": "b", "command": command}]
    # Otherwise a round that other programs disturbed would not count, and would look lost.
    (folder / "study.yaml").write_text(json.dumps({"rounds": rounds, "turns": "all", "contenders": contenders}))


def start(folder):
    arguments = ["resume", "run"] if (folder / "run/run.json").exists() else ["run", "study.yaml", "--out", "run"]
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        argv = [sys.executable, "-m", "evenbench", *arguments, "--json"]
        return subprocess.Popen(argv, cwd=folder, stdout=out, stderr=err)


def records(folder):
    return {path.name: path.read_bytes() for path in folder.glob("run/trials/[!.]*.json")}


def outcome(folder):
    """What any finished run of the study has, however often it was killed."""
    try:
        results = json.loads((folder / "out").read_text())
    except ValueError:
        return (folder / "err").read_text()
    kinds = Counter((one["contender"], one["kind"]) for one in map(json.loads, records(folder).values()))
    # A round in turns that was stored in part is run again.
    others = {key: number for key, number in kinds.items() if key[1] != "timing"}
    rows = [(row["status"], row["rounds"], row["check"]["status"]) for row in results["results"]]
    return results["complete"], rows, others


def survivors():
    """Orphans become our children, so these are all that the harness started and that still run. They are ended."""
    deadline = time.monotonic() + GRACE_S
    while (left := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        psutil.wait_procs(left, timeout=0.02)
    for process in left:
        print("left:", process.as_dict(["name", "status", "cmdline"]))
        process.kill()
    return len(left)


def is_stopped(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_STOPPED


def wait_for(moment, harness, folder):
    """Wait for some more trials, and then for some seconds.

    A plain delay would mostly end in the harness's imports.
    """
    trials, seconds = len(records(folder)) + moment[0], moment[1]
    while harness.poll() is None and not ((folder / "err").stat().st_size and len(records(folder)) >= trials):
        time.sleep(0.02)
    with suppress(subprocess.TimeoutExpired):
        harness.wait(seconds)


def kill_until_done(folder, moments, tally):
    """Yield the stored trials after each attempt."""
    for moment in moments:
        harness = start(folder)
        wait_for(moment, harness, folder) if moment else harness.wait()
        before, tree = records(folder), psutil.Process().children(recursive=True)
        was_stopped = any(map(is_stopped, tree))
        harness.kill()
        is_killed, killed_at = harness.wait() == -9, time.monotonic()
        tally["processes left"] += survivors()
        tally["longest clean-up, ms"] = max(tally["longest clean-up, ms"], round(1000 * (time.monotonic() - killed_at)))
        yield before | records(folder)
        if not is_killed:
            return
        tally["kills"] += 1
        tally["kills with a contender running"] += len(tree) > 1
        tally["kills with a contender stopped"] += was_stopped


def main(kills, seed, root):
    dice, tally, undisturbed = random.Random(seed), Counter(dict.fromkeys(FAULTS, 0)), {}
    for name, study in STUDIES.items():
        (folder := root / name).mkdir()
        write_study(folder, **study)
        began = time.monotonic()
        if start(folder).wait():
            sys.exit((folder / "err").read_text())
        undisturbed[name] = (time.monotonic() - began) / len(records(folder)), outcome(folder)
    while tally["kills"] < kills:
        number = tally["runs"]
        name = "whole" if number % 3 == 2 else "stepped"
        trial_s, expected = undisturbed[name]
        (folder := root / str(number)).mkdir()
        write_study(folder, **STUDIES[name])
        moments = (tally["kills"] < kills and (dice.randrange(2), dice.uniform(0, 2 * trial_s)) for _ in count())
        kept = {item for seen in kill_until_done(folder, moments, tally) for item in seen.items()}
        tally.update({"runs": 1, "trials": len(kept), "trials lost or changed": len(kept - records(folder).items())})
        if outcome(folder) != expected:
            tally["runs that ended wrong"] += 1
            print(f"run {number} ended with {outcome(folder)}, not {expected}")
    return tally


if __name__ == "__main__":
    chosen = options(__doc__, kills=100, seed=0)
    if sys.platform != "linux":
        sys.exit("Only Linux hands every orphan to this process.")
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as scratch:
        (temporary := Path(scratch, "tmp")).mkdir()
        os.environ["TMPDIR"] = str(temporary)
        figures = main(chosen.kills, chosen.seed, Path(scratch))
        figures["temporary files left"] = len([*temporary.iterdir(), *Path(scratch).rglob("*.part")])
    print(*(f"{name}: {figure}" for name, figure in figures.items()), sep="\n")
    sys.exit(any(figures[name] for name in FAULTS))
