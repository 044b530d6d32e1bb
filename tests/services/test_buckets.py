"""Runs in a real S3 server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import script, wait_until, write_study
from synthetic import write_run

import evenbench


@pytest.mark.slow
def test_a_run_in_a_bucket_is_resumed_and_reported_from_anywhere(cli, s3, home):
    url = "s3://runs/a folder/first"
    process = cli.start("run", write_study(script("a"), script("b"), rounds=2), "--out", url)
    wait_until(lambda: s3.glob(f"{url}/trials/*"))
    process.kill()
    process.wait()
    kept = set(s3.glob(f"{url}/trials/*"))
    shutil.rmtree(home)
    resumed = cli.json("resume", url)
    assert (resumed["runs"], resumed["results"][1]["check"]["status"]) == ([url], "same")
    assert kept < set(s3.glob(f"{url}/trials/*"))
    shutil.rmtree(home)
    assert cli.json("report", url) == resumed
    assert "already holds a run" in cli("run", "study.yaml", "--out", url, status=2).stderr
    assert "test-secret-1" not in str(s3.cat(s3.find(url)))
    assert set(os.listdir()) == {"study.yaml", "home"}


@pytest.mark.slow
def test_a_run_in_a_bucket_is_the_baseline_of_a_comparison(cli, s3):
    s3.put(write_run("old", {"net": 0.01}), "s3://runs/baseline", recursive=True)
    assert not cli.json("compare", "s3://runs/baseline", write_run("alike", {"net": 0.01}, seed=1))["regressed"]
    assert cli.json("compare", "s3://runs/baseline", write_run("slower", {"net": 0.02}), status=1)["regressed"]


@pytest.mark.slow
def test_a_second_machine_takes_a_run_over_and_no_round_is_stored_twice(cli, s3, home):
    url = "s3://runs/taken"
    waits = 'test -n "$SECOND" || { touch waiting; until test -e go; do sleep 0.1; done; }'
    first = cli.start("run", write_study({"command": waits}, rounds=3), "--out", url)
    wait_until(Path("waiting").exists)
    cli("resume", url, env=os.environ | {"EVENBENCH_HOME": str(home / "second"), "SECOND": "1"})
    stored = s3.cat(s3.find(url))
    Path("go").touch()
    assert "another evenbench has resumed" in first.communicate()[1]
    assert cli.json("resume", url)["results"][0]["rounds"] == 3
    assert set(s3.find(url)) == set(stored)


@pytest.mark.slow
def test_a_run_on_a_site_goes_into_a_bucket(cli, s3, box, request):
    study = write_study({"command": "true"}, sites=[box.site()], rounds=1)
    home = request.getfixturevalue("home")
    cli("run", study, "--out", "s3://runs/remote")
    shutil.rmtree(home)
    assert cli.json("status", "s3://runs/remote")["sites"][0]["state"] == "done"
    assert evenbench.open_run("s3://runs/remote").ok


@pytest.mark.slow
def test_a_bucket_that_fails_says_why_before_any_trial(cli, s3, home, monkeypatch):
    assert "no run.json" in cli("report", "s3://runs/absent", status=2).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "signature" in cli("run", "--cmd", "touch ran", "--out", "s3://runs/third", status=1).stderr
    assert not Path("ran").exists()


def test_a_bucket_without_its_client_names_the_extra(cli):
    program = "import sys; sys.modules['gcsfs'] = None; from evenbench.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "report", "gs://runs/a"], capture_output=True, text=True)
    assert (done.returncode, "'.[gcs]'" in done.stderr) == (2, True)
    assert "needs a bucket and a folder" in cli("report", "s3://runs", status=2).stderr
