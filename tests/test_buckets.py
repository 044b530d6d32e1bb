"""Runs in a real S3 server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest
from services import await_success, free_port, installed, running, short_folder
from support import script, wait_until, write_study

import evenbench

KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret-1"}


@pytest.fixture(scope="module")
def endpoint():
    weed, port = installed("conda:seaweedfs=4").conda / "bin/weed", free_port()
    parts = ("master", "volume", "filer")
    ports = [f"-{part}.port{kind}={free_port()}" for part in parts for kind in ("", ".grpc")]
    ports += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
    small = ["-master.volumeSizeLimitMB=64", "-volume.max=0", "-volume.preStopSeconds=0", "-master.telemetry=false"]
    with short_folder() as folder:
        command = [weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports, *small]
        with running(command, folder / "log", env=os.environ | KEYS | {"TMPDIR": str(folder)}):
            url = f"http://127.0.0.1:{port}"
            await_success(sys.executable, "-c", f"import urllib.request as r; r.urlopen('{url}/healthz')")
            fsspec.filesystem("s3", endpoint_url=url, key="test", secret="test-secret-1").mkdir("runs")
            yield url


@pytest.fixture
def s3(endpoint, home, monkeypatch):
    for name, value in (KEYS | {"AWS_ENDPOINT_URL": endpoint}).items():
        monkeypatch.setenv(name, value)
    return fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)


@pytest.mark.slow
def test_a_run_in_a_bucket_is_resumed_reported_and_compared_from_anywhere(cli, s3, home):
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
    assert not cli.json("compare", url, evenbench.run("study.yaml", "s3://runs/second").path)["regressed"]
    assert "already holds a run" in cli("run", "study.yaml", "--out", url, status=2).stderr
    assert "test-secret-1" not in str(s3.cat(s3.find(url)))
    assert set(os.listdir()) == {"study.yaml", "home"}


@pytest.mark.slow
def test_a_run_on_a_site_goes_into_a_bucket(cli, s3, box, monkeypatch, home):
    monkeypatch.delenv("EVENBENCH_HOME")
    study = write_study({"command": "true"}, sites=[box.site()], rounds=1)
    monkeypatch.setenv("EVENBENCH_HOME", str(home))
    cli("run", study, "--out", "s3://runs/far")
    shutil.rmtree(home)
    assert cli.json("status", "s3://runs/far")["sites"][0]["state"] == "done"
    assert evenbench.open_run("s3://runs/far").ok


@pytest.mark.slow
def test_a_bucket_that_fails_says_why_before_any_trial(cli, s3, monkeypatch):
    assert "no run.json" in cli("report", "s3://runs/absent", status=2).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "signature" in cli("run", "--cmd", "touch ran", "--out", "s3://runs/third", status=1).stderr
    assert not Path("ran").exists()


def test_a_bucket_without_its_client_names_the_extra(cli):
    program = "import sys; sys.modules['gcsfs'] = None; from evenbench.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "report", "gs://runs/a"], capture_output=True, text=True)
    assert (done.returncode, "'.[gcs]'" in done.stderr) == (2, True)
    assert "needs a bucket and a folder" in cli("report", "s3://runs", status=2).stderr
