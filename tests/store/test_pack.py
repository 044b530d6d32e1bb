import gzip
import json
import zipfile
from pathlib import Path

import pytest
from support import ROOT, everything_in, run_study, save_bars, script, write_study

import evenbench
from evenbench.store.private_names import StandIns
from evenbench.store.public_copy import pack
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import site_folder
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.util.files import slug

FOLDER = 'Zoë\'s "secret" project'


def texts_of(folder):
    return {str(file.relative_to(folder)): file.read_text() for file in Path(folder).rglob("*") if file.is_file()}


def verdicts(cli, run):
    keys = ("contender", "status", "check", "verdict", "speedup", "metrics")
    return [[row[key] for key in keys] for row in cli.json("report", run)["results"]]


@pytest.fixture
def run(cli, monkeypatch):
    Path(FOLDER).mkdir()
    monkeypatch.chdir(FOLDER)
    monkeypatch.setenv("HOMES", "/home/alice/data /Users/bob")
    Path("job.sh").write_text("pwd; echo $HOMES; exit $1 # From /home/carol\n")
    study = write_study(*({"name": f"exit-{code}", "command": f"sh job.sh {code}"} for code in (0, 3)), rounds=2)
    cli("run", study, "--out", "../run", status=1)
    monkeypatch.chdir("..")
    return "run"


def test_a_packed_run_names_no_folder_and_gives_the_same_results(cli, run, tmp_path):
    private = (str(tmp_path), "secret", "alice", "bob")
    assert all(word in str(texts_of(run)) for word in private)
    cli("pack", run, "-o", "public")
    cli("pack", run, "-o", "small.zip", "--small")
    zipfile.ZipFile("small.zip").extractall()
    whole = texts_of("public")
    small = texts_of("small")

    assert [word for word in private if word in str(whole) + str(small)] == []
    assert verdicts(cli, "public") == verdicts(cli, "small.zip") == verdicts(cli, run)
    assert [text for name, text in small.items() if name.startswith("logs")] == ["/study\n/home/user/data /home/user\n"]
    assert sum(name.startswith("logs") for name in whole) == len(list(Path(run, "logs").iterdir())) > 1
    assert "exit-0" in cli("reproduce", "small.zip", "--yes", "--out", "again", status=1).stdout


def test_a_script_loses_the_folders_that_it_names(run):
    pack(RunFolder(Path(run)), Path("public"), small=False)
    assert Path("public/files/job.sh").read_text() == "pwd; echo $HOMES; exit $1 # From /home/user\n"


def test_no_id_and_no_file_name_keeps_a_user_or_a_folder(tmp_path, monkeypatch):
    home = tmp_path / "zqhome"
    for name in ("zqstudy/job.sh", "zqhome/tool.sh"):
        Path(name).parent.mkdir()
        Path(name).write_text("true\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("LOGNAME", "zqcarol")
    monkeypatch.chdir("zqstudy")
    commands = ["echo /home/zqalice/a", "echo /home/zqbob/a", "echo /scratch/zqcarol/a"]
    commands += [f"sh {Path.cwd()}/job.sh", f"sh {home}/tool.sh"]
    run = RunFolder(run_study(*({"command": command} for command in commands), out="../run").path)
    (run.path / "logs/node-0.log.gz").write_bytes(gzip.compress(b"/home/zqalice/x"))
    (run.path / "logs/core").write_bytes(b"\0/home/zqalice/x")
    (run.path / "post.md").write_text("zqalice")
    run.lock_file(commands[0], None).parent.mkdir()
    run.lock_file(commands[0], None).write_text("x @ file:///home/zqalice/x")

    assert pack(run, tmp_path / "public.zip", small=False) == ["logs/core"]
    assert [name for name, content in everything_in(tmp_path / "public.zip") if b"zq" in content] == []
    packed = RunFolder(tmp_path / "public.zip")
    assert packed.locks() == [packed.lock_file("echo /home/user/a", None)]
    assert all(packed.holds(trial.log) and packed.holds(f"trials/{trial.id}.json") for trial in packed.trials)
    figures = [[row["metrics"] for row in evenbench.open_run(path).results] for path in (run.path, packed.origin)]
    assert figures[0] == figures[1]
    packed.locks()[0].unlink()
    assert evenbench.reproduce(packed.path, tmp_path / "again", yes=True).run.ok


def test_runs_read_from_logs_keep_no_folder_either(tmp_path):
    logs = [tmp_path / name / "job.log" for name in ("a", "b")]
    for log in logs:
        log.parent.mkdir()
        log.write_text("".join(f"completed step: {n}, seconds: 1.0, loss: 1.0\n" for n in range(20)))
    pack(RunFolder(evenbench.analyze(logs, "run").path), Path("public"), small=False)
    private = [str(tmp_path).encode(), slug(str(tmp_path))[:20].encode()]
    assert [name for name, content in everything_in("public") if any(word in content for word in private)] == []
    assert [row["status"] for row in evenbench.open_run("public").results] == ["ok", "ok"]


def test_the_folder_of_the_data_is_hidden_but_not_its_name(cli, tmp_path_factory):
    data = tmp_path_factory.mktemp("private") / "bars.npz"
    save_bars(data)
    run_study("jax", workloads=[{"name": "mnist-mlp", "data": str(data), "steps": 5}], rounds=0, out="run")
    cli("pack", "run", "-o", "public")
    assert (
        json.loads(Path("public/run.json").read_text())["plan"]["comparisons"][0]["params"]["data"] == "/data/bars.npz"
    )
    assert str(data.parent) not in str(texts_of("public"))


def test_a_link_out_of_the_run_is_not_followed(cli):
    run_study(script("a", steps=5), rounds=0, out="run")
    Path("diary.txt").write_text("private")
    Path("run/logs/link.log").symlink_to(Path("diary.txt").absolute())
    cli("pack", "run", "-o", "public")
    assert not Path("public/logs/link.log").exists()


def test_nothing_is_overwritten_and_an_unfinished_run_is_refused(cli, run):
    Path("taken.zip").write_text("mine")
    assert "exists" in cli("pack", ROOT / "tests/fixtures/format-1", "-o", "taken.zip", status=2).stderr
    assert Path("taken.zip").read_text() == "mine"
    assert "inside the run" in cli("pack", run, "-o", "run/copy", status=2).stderr
    Path(run, "results.json").unlink()
    assert "evenbench resume" in cli("pack", run, "-o", "public", status=2).stderr
    assert not Path("public").exists()


def test_a_sites_login_is_hidden_with_the_names_made_from_it():
    site = "zqalice@box.example.org"
    plan = make_plan(document_for(Request({"contenders": [{"command": "true"}], "sites": [{"host": site}]})))
    stand_ins = StandIns([plan], Path("run").absolute())
    assert stand_ins.hide(f"{site} /scratch/zqalice/x") == "user@box.example.org /home/user/x"
    assert stand_ins.hide("(cd /home/bob;ls /Users/eve)") == "(cd /home/user;ls /home/user)"
    assert stand_ins.hide(f"{site_folder(Path(), site)}/run.json") == "sites/user-box-example-org/run.json"
