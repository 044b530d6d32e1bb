import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import PYTHON, run_study, save_bars

import evenbench
from evenbench.errors import InputError


@pytest.fixture
def sent(cli, tmp_path):
    """A priced run of a project that is then deleted, as a zip file."""
    Path("project/lib").mkdir(parents=True)
    Path("project/lib/pause.py").write_text("from time import sleep\n")
    Path("project/job.py").write_text("import sys, six\nfrom lib.pause import sleep\nsleep(float(sys.argv[1]))\n")
    contenders = [
        {"name": name, "command": f"python {tmp_path}/project/job.py {seconds}", "packages": ["six>=1.16"]}
        for name, seconds in (("slow", 0.4), ("quick", 0))
    ]
    Path("project/study.yaml").write_text(json.dumps({"contenders": contenders, "rounds": 4, "price": 2}))
    git = ["git", "-C", "project", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], check=True)
    with open("project/job.py", "a") as file:
        file.write("print(six.__version__)\n")
    cli("run", "project/study.yaml", "--out", "run")
    shutil.rmtree("project")
    return shutil.make_archive("sent", "zip", ".", "run")


@pytest.mark.slow
def test_a_zipped_run_is_reported_reproduced_and_compared_from_another_folder(cli, sent, monkeypatch):
    git = json.loads(Path("run/run.json").read_text())["git"]
    assert (len(git["commit"]), git["changed"]) == (40, ["job.py"])
    shutil.rmtree("run")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    asked = cli("reproduce", sent, status=2, stdin=subprocess.DEVNULL).stderr
    assert all(words in asked for words in ("job.py 0.4", "six==", "--yes"))
    assert os.listdir() == []

    document = cli.json("reproduce", sent, "--yes", "--out", "again")
    assert document["held"] is True
    assert [(one["old"], one["outcome"]) for one in document["verdicts"]] == [("baseline", "held"), ("faster", "held")]
    assert document["results"][1]["metrics"]["cost_usd"]["value"] > 0
    assert "no regression" in cli("compare", sent, "again", "--threshold", "500%").stdout
    assert "cheaper" in cli("report", sent, "--rank-by", "cost").stdout


@pytest.mark.slow
def test_the_recorded_lock_is_rebuilt_not_resolved_anew(cli, sent):
    older = cli("env", "lock", "jax", "-p", "six==1.16.0").stdout
    six = "six==" + older.partition("\nsix==")[2].replace("\\\n", "").splitlines()[0]
    for lock in Path("run/locks").iterdir():
        lock.write_text(six)
    with pytest.raises(InputError, match="comes from elsewhere"):
        evenbench.reproduce("run")
    again = evenbench.reproduce("run", yes=True)
    assert {log.read_text() for log in (again.run.path / "logs").iterdir()} == {"1.16.0\n"}
    assert ("package", "quick: six", "1.16.0") in [(one.kind, one.name, one.new) for one in again.changes]


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 2)])
def test_a_run_made_here_needs_no_consent_and_a_moved_one_asks(cli, answer, status):
    run_study({"command": "true"}, out="run")
    cli("reproduce", "run", stdin=subprocess.DEVNULL)
    shutil.move("run", "moved")
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    assert "Go on? [y/N]" in cli("reproduce", "moved", stdin=theirs, status=status).stderr


def test_a_verdict_that_turns_round_exits_1(cli, monkeypatch):
    monkeypatch.setenv("PAUSE", "0.6")
    run_study({"command": "sleep 0.2"}, {"command": "sleep $PAUSE"}, rounds=4, out="run")
    monkeypatch.setenv("PAUSE", "0.02")
    assert "Verdicts: 1 changed." in cli("reproduce", "run", status=1).stdout


def test_an_edited_copy_of_a_script_is_refused():
    Path("job.sh").write_text("true\n")
    run_study({"command": "sh job.sh"}, out="run")
    Path("run/files/job.sh").write_text("false\n")
    with pytest.raises(InputError, match=r"files/job\.sh is missing or has changed"):
        evenbench.reproduce("run", yes=True)


def test_own_data_is_found_again_and_checked_by_hash(home):
    workload = {"layers": [{"dense": 3}], "data": save_bars("bars.npz")}
    run_study(
        {"command": f"{PYTHON} -c 'from evenbench import trial; trial.load(\"x_test\")'"},
        workloads=[workload],
        out="run",
    )
    shutil.move("bars.npz", "renamed.npz")
    with pytest.raises(InputError, match="--data PATH"):
        evenbench.reproduce("run")
    with pytest.raises(InputError, match="y_test has another hash"):
        evenbench.reproduce("run", data=save_bars("other.npz", y_test=np.zeros(130)))
    assert evenbench.reproduce("run", data="renamed.npz").run.ok
