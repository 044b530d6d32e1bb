"""Studies over a real sshd, and a rented cluster whose cloud is that sshd."""

import json
import os
import shlex
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest
from repositories import gates_of, library, model
from support import (
    AWKWARD,
    PYTHON,
    SCRIPTS,
    by_name,
    everything_in,
    interrupt_and_resume,
    save_bars,
    script,
    stored_trials,
    text_of,
    wait_until,
    write_study,
)

import evenbench
from evenbench.util import cache
from evenbench.util.files import slug
from services import BARE_PYTHON, NETWORK, conda_python, installed, require, sh, write_program

pytestmark = pytest.mark.slow


def job_folder(run="run"):
    name = next(Path(run, "launches").glob("*-1.json")).stem
    return cache.home() / "jobs" / name.removesuffix("-1")


def job_processes(run="run"):
    supervisor = psutil.Process(int((job_folder(run) / "alive").read_text()))
    return [supervisor, *supervisor.children(recursive=True)]


def test_the_job_goes_on_while_the_local_side_is_dead(cli, box, monkeypatch):
    secret = "not-for-the-run-1"
    monkeypatch.setenv("PASSED_ON", secret)
    monkeypatch.setenv("KEPT_HERE_TOKEN", "stays-at-home-1")
    told = {"name": AWKWARD, "command": f'echo "$PASSED_ON $KEPT_HERE_TOKEN|$NOTE"; {script("")["command"]}'}
    site = box.site(AWKWARD, secrets=["PASSED_ON"], env={"NOTE": AWKWARD}, price=0.5)

    def meanwhile():
        assert not any(secret in " ".join(process.cmdline()) for process in job_processes()[:2])
        wait_until((job_folder() / "run/results.json").exists)
        assert cli.json("status", "run")["sites"][0]["state"] == "done"

    rows = interrupt_and_resume(cli, write_study(script("a"), told, sites=[site], rounds=2), meanwhile)
    assert [(row["site"], row["rounds"], row["check"]["status"]) for row in rows] == [(AWKWARD, 2, "same")] * 2
    assert "cost_usd" in rows[0]["metrics"]
    assert f"<secret:PASSED_ON> |{AWKWARD}" in text_of("run")
    assert secret not in text_of("run")
    assert not job_folder().exists()
    assert "evenbench reproduce run/sites/" in cli("reproduce", "run", status=2).stderr


def test_a_diff_sends_both_versions_to_a_site_and_installs_them_there(cli, box):
    project = library()
    project.write({"src/mylib/__init__.py": model(load_s=0.004)})
    study = Path(write_study({"command": "python train.py"}, sites=[box.site("box")])).rename(
        project.path / "study.yaml"
    )
    found = cli.json("diff", "main", study, "--out", Path("run").absolute(), status=1, cwd=project.path)
    assert gates_of(found)["step_s"] == "regressed"
    assert [(row["site"], row["contender"]) for row in found["results"]] == [("box", "base"), ("box", "head")]
    assert found["results"][1]["why"]["phases"][0]["name"] == "data"
    (sent,) = evenbench.open_run("run/sites/box").manifest.plan.sources[:1]
    assert Path(sent.archive).is_file()


def test_sites_rank_together_and_updates_are_checked_between_them(cli, box):
    sites = [
        {"name": "local", "price": 1},
        box.site("cheap", price=0.001),
        box.site("odd", price=1, env={"NET_LR": 0.1}),
    ]
    study = write_study(script("a", sleep=0.002), sites=sites, rounds=3)
    rows = cli.json("run", study, "--out", "run", status=1)["results"]
    checks = [(row["site"], row["check"]["status"], row["check"]["by"]) for row in rows]
    assert checks == [("local", "same", "updates"), ("cheap", "same", "updates"), ("odd", "different", "updates")]
    assert (rows[2]["check"]["cause"], rows[1]["speedup"]["paired"]) == ("learning-rate", False)
    by_cost = cli.json("report", shutil.make_archive("run", "zip", "run"), "--rank-by", "cost")
    assert by_cost["comparisons"][0]["best"]["cheapest"] == "a on cheap"
    assert not cli.json("compare", "run", "run.zip")["regressed"]


def test_runners_get_the_users_data_and_the_same_locks(box):
    net = {"name": "own", "data": save_bars("bars.npz"), "layers": [{"dense": 3}], "epochs": 2, "batch_size": 32}
    pinned = {"name": "pinned", "command": "python -c 'import six'", "packages": ["six"]}
    trained = evenbench.run({"workloads": [net], "contenders": ["jax"], "sites": [box.site(), "local"]}, "run", 1)
    assert [(row["check"]["by"], row["metrics"]["accuracy"]["value"] > 0.8) for row in trained.results] == [
        ("updates", True)
    ] * 2
    assert "/parcels/data-" in trained.results[0]["params"]["data"]
    assert evenbench.run({"contenders": [pinned], "sites": [box.site()]}, "locked", 1).ok
    (lock,) = Path("locked/sites/box/locks").iterdir()
    assert lock.read_text() in json.loads(Path("locked/locks/sites.json").read_text()).values()


def test_a_site_that_fails_says_why_and_the_others_finish(cli, box):
    causes = {"down": "Connection refused", "refusing": "Permission denied", "changed": "has changed"}
    sites = [*(box.site(name, name) for name in causes), box.site("bare", python="no-python"), box.site()]
    known = (box.folder / "outdated").read_text()
    rows = cli.json("run", write_study({"command": "true"}, sites=sites, rounds=1), "--out", "run", status=1)["results"]
    reasons = {row["site"]: row["reason"] for row in rows}
    assert reasons.pop("box") is None
    assert all(words in reasons[name] for name, words in (causes | {"bare": "no-python"}).items()), reasons
    assert (box.folder / "outdated").read_text() == known
    assert "Permission denied" in cli("report", "run").stdout
    assert "Permission denied" in Path("run/report.html").read_text()


def test_cancelling_leaves_nothing_and_resuming_launches_again(cli, box):
    process = cli.start("run", write_study(script("a", sleep=0.01), sites=[box.site()], rounds=3), "--out", "run")
    wait_until(lambda: stored_trials("run"))
    tree = job_processes()
    (status,) = cli.json("cancel", "run")["sites"]
    assert (status["state"], process.wait()) == ("cancelled", 1)
    assert not psutil.wait_procs(tree, 10)[1]
    assert not job_folder().exists()
    kept = stored_trials("run")
    assert evenbench.resume("run").results[0]["rounds"] == 3
    assert kept.items() < stored_trials("run").items()


def test_a_dropped_connection_is_made_again_and_ctrl_c_only_detaches(cli, box):
    process = cli.start("run", write_study(script("a", sleep=0.02), sites=[box.site()], rounds=30), "--out", "run")
    count = len(wait_until(lambda: stored_trials("run")))
    (connection,) = psutil.Process(process.pid).children()
    connection.kill()
    wait_until(lambda: len(stored_trials("run")) > count + 1)
    process.send_signal(signal.SIGINT)
    assert "evenbench cancel run" in process.communicate()[1]
    assert (process.returncode, evenbench.status("run")[0]["state"]) == (130, "running")
    tree = job_processes()
    os.killpg(tree[0].pid, signal.SIGKILL)
    wait_until(lambda: "process is gone" in evenbench.status("run")[0]["words"])
    assert evenbench.cancel("run")[0]["trials"] > count


def test_a_full_disk_is_named_and_the_finished_trials_are_kept(cli, box):
    home = Path("small").absolute()
    home.mkdir()
    for shared in ("harness", "parcels"):
        (cache.home() / shared).mkdir(exist_ok=True)
    sh("mount", "-t", "tmpfs", "-o", "size=24m", "small", home)
    try:
        (home / "harness").symlink_to(cache.home() / "harness")
        has_a_round = "grep -q 'kind.: *.full' ../../run/trials/*.json"
        filler = f"{has_a_round} && cat /dev/zero >{shlex.quote(str(home))}/filler; true"
        study = write_study({"name": "filler", "command": filler}, sites=[box.site(home=str(home))], rounds=5)
        done = cli("run", study, "--out", "run", status=1)
    finally:
        sh("umount", "--lazy", home)
    assert "No space left on device" in done.stdout
    assert len(stored_trials("run")) == 2


def test_a_login_with_tcsh_and_python_3_6_runs_its_setup_and_the_study(box, monkeypatch):
    require("tcsh")
    old_python = conda_python("3.6")
    # sshd hands its command to the login shell, as this does.
    write_program(
        Path("bin/ssh"), 'case " $* " in *" -G "*) exit;; esac; for last; do :; done; exec tcsh -f -c "$last"'
    )
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    setup = f"export PATH={os.path.dirname(BARE_PYTHON)}:$PATH\n! false\nexport NOTE='a!b \\n'"
    site = box.site(python=str(old_python), setup=setup)
    run = evenbench.run({"contenders": [{"command": 'printf "[%s]" "$NOTE"'}], "sites": [site]}, "run", 1)
    assert run.ok, run.results
    assert "[a!b \\n]" in text_of("run/sites/box/logs")


FAKE_SKY = """
import contextlib, json, os, re, shutil, subprocess, sys, time
from pathlib import Path
cloud, verb = Path(os.environ["FAKE_CLOUD"]), sys.argv[1]
if verb == "launch":
    task = Path(sys.argv[-1])
    (cloud / "up").write_text(sys.argv[3])
    shutil.copy(task, cloud)
    time.sleep(float(os.environ.get("FAKE_LAUNCH_S", 0)))
    (cloud / "argv").write_text(" ".join(sys.argv))
    words = re.search(r"agent.py\\s+(boot(?:\\s+stay)?)", task.read_text())[1].split()
    quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    (cloud / "pid").write_text(str(subprocess.Popen([sys.executable, task.with_name("agent.py"), *words], **quiet).pid))
elif verb == "down" and (cloud / "up").exists():
    time.sleep(float(os.environ.get("FAKE_DOWN_S", 0)))
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        os.killpg(int((cloud / "pid").read_text()), 9)
    (cloud / "up").unlink()
elif verb == "start":
    if (cloud / "full").exists():
        sys.exit("No capacity")
    (cloud / "stopped").rename(cloud / "up")
elif verb == "status":
    files = [file for file in (cloud / "up", cloud / "stopped") if file.exists()]
    print("A note\\n" + json.dumps([{"name": f.read_text(), "status": f.name.upper()} for f in files], indent=2))
"""


@pytest.fixture
def cloud(box, monkeypatch):
    """No test rents a cloud. This `sky` starts the task on the sshd's machine, which ssh reaches while it is up."""
    folder = Path("cloud").absolute()
    write_program(folder / "sky", f'exec {PYTHON} -c {shlex.quote(FAKE_SKY)} "$@"')
    config = (box.folder / "config").read_text().replace("Host box", "Host evenbench-*")
    (folder / "config").write_text(config)
    write_program(folder / "ssh", f'[ -e {folder}/up ] || exit 255\nexec {shutil.which("ssh")} -F {folder}/config "$@"')
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("FAKE_CLOUD", str(folder))
    site = {"name": "cloud", "kind": "skypilot", "cloud": "aws", "instance": "g5.xlarge", "wait": "1m"}
    return site | {"python": BARE_PYTHON, "home": str(cache.home()), "env": NETWORK | {"MY_API_KEY": "typed-secret-1"}}


def test_a_cluster_is_rented_used_and_torn_down(cli, cloud):
    results = cli.json("run", write_study(script("a"), sites=[cloud], rounds=1), "--yes", "--out", "run")
    assert results["sites"][0]["billed_usd"] >= 1.006 / 60 - 1e-9
    assert not Path("cloud/up").exists()
    assert "typed-secret-1" not in text_of("run") + text_of("cloud")


def test_the_dollar_cap_ends_the_job_with_nobody_watching(cli, cloud):
    site = cloud | {"price": 3600, "max_usd": 240 + 8}  # Four minutes are kept back.
    process = cli.start("run", write_study({"command": "sleep 0.5"}, sites=[site], rounds=999), "--yes", "--out", "run")
    wait_until(lambda: stored_trials("run"))
    process.kill()
    wait_until(lambda: "dollar cap" in evenbench.status("run")[0]["words"])
    assert "higher `max_usd`" in cli("resume", "run", status=1).stdout
    assert not Path("cloud/up").exists()


def test_a_slow_launch_is_ended_at_the_cap(cli, cloud, monkeypatch):
    monkeypatch.setenv("FAKE_LAUNCH_S", "600")
    site = cloud | {"price": 3600, "max_usd": 240 + 5}
    said = cli("run", write_study({"command": "true"}, sites=[site]), "--yes", status=1, timeout=200).stdout
    assert "still launching" in " ".join(said.split())
    assert Path("cloud/task.yaml").exists() and not Path("cloud/up").exists()


def test_a_cluster_that_outlives_its_cap_is_billed_in_full(cloud, monkeypatch):
    monkeypatch.setattr("evenbench.remote.sites.spending.TEAR_DOWN_S", 0)
    monkeypatch.setattr("evenbench.remote.sites.spending.idle_s", lambda _: 0)
    monkeypatch.setenv("FAKE_LAUNCH_S", "600")
    monkeypatch.setenv("FAKE_DOWN_S", "4")
    site = cloud | {"price": 3600, "max_usd": 3}
    run = evenbench.run({"contenders": [{"command": "true"}], "sites": [site]}, "run", yes=True)
    assert run.analysis.results.sites[0].billed_usd >= 3 + 4
    assert "over its cap of $3" in run.results[0]["reason"]


def test_a_pre_empted_cluster_keeps_its_trials(cli, cloud):
    process = cli.start("run", write_study(script("a", sleep=0.01), sites=[cloud], rounds=2), "--yes", "--out", "run")
    kept = wait_until(lambda: stored_trials("run"))
    process.send_signal(signal.SIGSTOP)
    os.killpg(job_processes()[0].pid, signal.SIGKILL)
    for connection in psutil.Process(process.pid).children():
        connection.kill()
    Path("cloud/up").unlink()
    shutil.rmtree(job_folder())
    process.send_signal(signal.SIGCONT)
    assert "pre-empted" in process.communicate()[0]
    again = cli.json("resume", "run", env=os.environ | {"MY_API_KEY": "typed-secret-1"})
    assert by_name(again["results"])["a"]["rounds"] == 2
    assert kept.items() < stored_trials("run").items()


def leave_alone(cli, site):
    """Launch a job, and follow it no further than its start. Return its process once the job has ended."""
    contender = {"command": f"until test -e {Path('go').absolute()}; do sleep 0.1; done"}
    process = cli.start("run", write_study(contender, sites=[site], rounds=2), "--yes", "--out", "run")
    wait_until(lambda: Path("cloud/pid").exists() and Path("cloud/pid").read_text())
    agent = psutil.Process(int(Path("cloud/pid").read_text()))
    process.kill()
    Path("go").touch()
    results = job_folder() / "run/results.json"
    wait_until(results.exists)
    return agent


def test_a_stopped_cluster_keeps_its_records_until_they_are_collected(cli, cloud):
    leave_alone(cli, cloud)
    Path("cloud/up").rename("cloud/stopped")
    assert "`resume` collects" in evenbench.status("run")[0]["words"]
    Path("cloud/full").touch()
    refused = cli("resume", "run", status=1, env=os.environ | {"MY_API_KEY": "typed-secret-1"})
    assert "sky down" in refused.stdout + refused.stderr
    assert Path("cloud/stopped").exists()
    Path("cloud/full").unlink()
    assert cli.json("resume", "run")["results"][0]["rounds"] == 2
    assert len(list(Path("run/launches").glob("*.ended.json"))) == 1
    assert not Path("cloud/up").exists() and not Path("cloud/stopped").exists()


def test_a_cluster_that_cannot_be_stopped_stays_busy_until_it_is_collected_from(cli, cloud):
    agent = leave_alone(cli, cloud | {"spot": True, "price": 1})
    time.sleep(3)
    assert agent.status() == psutil.STATUS_SLEEPING
    assert cli.json("resume", "run")["results"][0]["rounds"] == 2
    assert not Path("cloud/up").exists()


def test_skypilot_accepts_the_tasks(cli):
    python = installed("skypilot==0.14.1").python
    offers = [("aws", "g5.xlarge"), ("gcp", "a2-highgpu-1g"), ("azure", "Standard_NC24ads_A100_v4")]
    offers += [("ibm", "bx2-8x32"), ("lambda", "gpu_1x_a10")]
    more = {"kind": "skypilot", "price": 1, "nodes": 2, "disk": "300GB", "spot": True, "region": "a-region"}
    sites = [{"name": name, "cloud": name, "instance": instance} | more for name, instance in offers]
    on_demand = [site | {"name": f"{site['name']}-on-demand", "spot": False} for site in sites]
    tasks = cli.json("run", write_study({"command": "true"}, sites=sites + on_demand), "--dry-run")["scripts"]
    fast = [("aws", "p5.48xlarge"), ("gcp", "a3-highgpu-8g")]
    sites = [{"name": f"{name}-fast", "cloud": name, "instance": instance} | more for name, instance in fast]
    tasks |= cli.json("run", write_study({"command": "true"}, sites=sites), "--dry-run")["scripts"]
    assert [name for name, task in tasks.items() if "network_tier: best" in task] == [site["name"] for site in sites]
    tasks["misspelt"] = tasks["aws"].replace("idle_minutes", "idle")
    for name, task in tasks.items():
        Path(f"{name}.task").write_text(task)
    check = """
import sys, sky
for name in sys.argv[1:]:
    try:
        (resources,) = sky.Task.from_yaml(name + ".task").resources
        lacks = resources.cloud._unsupported_features_for_resources(resources)
        cannot_stop = bool({feature.name for feature in lacks} & {"STOP", "AUTOSTOP"}) and not resources.use_spot
        print(name, str(resources.cloud).lower(), resources.autostop_config.down, cannot_stop)
    except ValueError:
        print(name, "refused")
"""
    said = sh("unshare", "--net", python, "-c", check, *tasks, env=os.environ | {"HOME": os.getcwd()})
    assert said.splitlines() == [
        *(f"{name} {name} True False" for name, _ in offers),
        *(f"{name}-on-demand {name} {name == 'lambda'} {name == 'lambda'}" for name, _ in offers),
        *(f"{name}-fast {name} True False" for name, _ in fast),
        "misspelt refused",
    ]


def test_a_site_runs_the_chosen_files_and_its_pack_names_no_secret_and_no_folder(cli, box, tmp_path):
    files = {"job": 'test "$2" = "$DB_PASSWORD" && test -e a.txt && ! test -e b.log', "a.txt": "", "b.log": "zq3"}
    for name, text in (files | {".gitignore": "*.log"}).items():
        Path(name).write_text(text)
    contender = {"command": f"sh {tmp_path}/job --password zq1\\ a\\$b\\&zq2", "files": [".", "*.log"]}
    study = write_study(contender | {"env": {"DB_PASSWORD": "zq1 a$b&zq2"}}, sites=[box.site()], rounds=1)
    cli("run", study, "--out", "run")
    cli("pack", "run", "-o", "public.zip")
    assert [name for name, content in everything_in("run") if b"zq" in content] == []
    folders = [str(tmp_path).encode(), slug(str(tmp_path))[:24].encode()]
    assert [name for name, content in everything_in("public.zip") if any(word in content for word in folders)] == []
    assert [row["status"] for row in cli.json("report", "public.zip")["results"]] == ["ok"]


def test_a_tune_searches_on_the_site_and_its_variants_come_back(box):
    command = f"python {SCRIPTS / 'unedited/with_torch.py'}"
    study = {"contenders": [{"name": "mine", "use": "torch", "command": command}], "sites": [box.site()]}
    run = evenbench.run(study | {"tune": {}, "budget": "1s"}, "run")
    baseline, variant = run.results
    assert (baseline["site"], variant["site"], variant["check"]["status"]) == ("box", "box", "same")
    assert run.ok and run.recommended in ("mine", variant["contender"]) and run.tuning.untried


def test_a_model_is_tuned_on_a_site_and_its_winner_comes_back(cli, box, monkeypatch):
    Path("mine.py").write_text("import torch\ndef build():\n    return torch.nn.Linear(8, 4), (torch.randn(1, 8),)\n")
    Path("config.yaml").write_text(json.dumps({"sites": [box.site("box")]}))
    monkeypatch.setenv("EVENBENCH_CONFIG", str(Path("config.yaml").absolute()))
    flags = ["--site", "box", "-c", "onnxruntime", "--budget", "10s", "--out", "run"]
    found = cli.json("tune", "mine.py:build", *flags)
    assert {(row["site"], row["check"]["status"]) for row in found["results"][:2]} == {("box", "same")}
    assert found["recommended"] in by_name(found["results"])
    (loader,) = Path("run").rglob("recommended/load.py")
    assert found["tune"]["lines"]
    assert "/jobs/" not in loader.read_text() + str(found["tune"]["lines"]), "the site's copies are gone"
