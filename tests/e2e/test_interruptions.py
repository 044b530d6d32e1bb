"""Whatever ends the harness, no process is left and no finished trial is lost."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import ROOT, run_study, script, trials_of, wait_until, write_study

import evenbench
from evenbench.errors import EvenbenchError


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def tree_with_a_stopped_process(harness):
    try:
        tree = psutil.Process(harness.pid).children(recursive=True)
        return any(process.status() == psutil.STATUS_STOPPED for process in tree) and tree
    except psutil.NoSuchProcess:
        return None


def stored(run):
    return {path.name: path.read_bytes() for path in Path(run, "trials").glob("[!.]*.json")}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_a_signal_during_turns_leaves_nothing_running_and_resume_completes(cli, number, status):
    # The sleeper leaves the process group, as a daemon does.
    contenders = [script(name, sleep=0.005, steps=100) for name in "ab"]
    daemon = "daemon=$(setsid sleep 500 >/dev/null & echo $!)"
    contenders[0]["command"] = f"{daemon}; {contenders[0]['command']} && kill $daemon"
    harness = cli.start("run", write_study(*contenders, rounds=2), "--out", "run")
    tree = wait_until(lambda: tree_with_a_stopped_process(harness))
    before = stored("run")
    harness.send_signal(number)
    message = harness.communicate()[1]
    assert harness.returncode == status
    assert number == signal.SIGKILL or "evenbench resume run" in message
    wait_until(lambda: not any(map(is_alive, tree)), seconds=10)

    assert cli.json("report", "run")["complete"] is False
    resumed = cli.json("resume", "run")
    assert resumed["complete"] is True
    assert [(row["rounds"], row["check"]["status"]) for row in resumed["results"]] == [(2, "same")] * 2
    assert len(before) == 2
    assert before.items() <= stored("run").items()
    assert len(stored("run")) == 6


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows every orphan")
def test_kills_at_random_moments_lose_nothing_and_leave_nothing():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/kills.py", "--kills", "5"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "kills: 5\n" in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
def test_a_run_that_is_killed_before_its_manifest_leaves_its_folder_free():
    Path("job.sh").write_text("true\n")
    dying = "import os, evenbench; os.fsync = os._exit; evenbench.run(commands=['sh job.sh'], out='run')"
    assert subprocess.run([sys.executable, "-c", dying]).returncode and list(Path("run/files").iterdir())
    with pytest.raises(EvenbenchError, match="before it began"):
        evenbench.resume("run")
    assert run_study({"command": "true"}, out="run").ok
    assert not Path("run/files").exists()


@pytest.mark.parametrize("writes_that_fit", [3, 5, 7, 9, 11, 13])
@pytest.mark.slow
def test_a_full_disk_is_no_contenders_failure_and_resume_completes(monkeypatch, writes_that_fit):
    run_study({"command": "true"})  # Stages the runners, so that only the run's own writes count below.
    room = iter(range(writes_that_fit))

    def sync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(EvenbenchError, match=r"the disk is full.*evenbench resume run"):
        patch.setattr(os, "fsync", sync)
        run_study(script("a"), script("b"), out="run", rounds=2)
    assert not list(Path("run").rglob("*.part"))
    rows = evenbench.resume("run").results
    assert [(row["status"], row["rounds"], row["check"]["status"]) for row in rows] == [("ok", 2, "same")] * 2


def test_an_existing_run_or_folder_is_never_overwritten(cli):
    cli("run", "--cmd", "true", "--rounds", 1, "--out", "run")
    before = stored("run")
    assert "already holds a run" in cli("run", "--cmd", "true", "--out", "run", status=2).stderr
    assert "never overwritten" in cli("report", "run", "-o", "run/run.json", status=2).stderr
    cli("resume", "run")
    assert stored("run") == before
    assert "not an empty folder" in cli("run", "--cmd", "true", "--out", ".", status=2).stderr


def test_one_run_has_one_harness_and_resumes_only_with_its_own_scripts(cli):
    Path("job.sh").write_text("touch started; test -e go || sleep 100\n")
    harness = cli.start("run", "--cmd", "sh job.sh", "--rounds", 2, "--out", "run")
    wait_until(Path("started").exists)
    assert "another evenbench is running" in cli("resume", "run", status=2).stderr
    harness.terminate()
    harness.wait()
    Path("go").touch()
    Path("job.sh").write_text("true\n")
    assert "job.sh has changed" in cli("resume", "run", status=2).stderr
    Path("job.sh").write_bytes(Path("run/files/job.sh").read_bytes())
    cli("resume", "run")
    assert sorted(trial["kind"] for trial in trials_of("run")) == ["check", "full", "full"]
