"""A training trial sends nothing to the user's trackers and buckets, and its script runs all the same."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from support import PYTHON, run_study

LOOP = """
import numpy as np
from evenbench import trial
weights = {"w": np.zeros(4)}
for step in trial.steps(range(9), weights=lambda: weights):
    weights["w"] += 1
"""
LISTING = b"<ListBucketResult><Contents><Key>out/old.txt</Key><Size>3</Size></Contents></ListBucketResult>"


class Service(BaseHTTPRequestHandler):
    """Notes every request. As a bucket, it holds `out/old.txt`."""

    def answer(self):
        self.server.requests.append(f"{self.command} {self.path}")
        content = {"/mine": LISTING, "/mine/out/old.txt": b"old"}.get(self.path.partition("?")[0])
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write(content if content and self.command == "GET" else b"")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.requests = []
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["namespace", "python"])
def run_script(request, service):
    def run(script, packages=()):
        Path("train.py").write_text(f"import os\nURL = os.environ['URL']\n{script}")
        url = f"http://127.0.0.1:{service.server_port}"
        env = dict.fromkeys(("URL", "AWS_ENDPOINT_URL", "HF_ENDPOINT", "WANDB_BASE_URL"), url)
        env |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "not-a-real-key")
        env |= {"HOME": str(Path.cwd()), "HF_HOME": "hub", "EVENBENCH_CONTAINMENT": request.param}
        command = "python train.py" if packages else f"{PYTHON} train.py"
        (row,) = run_study({"command": command, "packages": list(packages), "env": env}, rounds=0, out="run").results
        return row

    return run


@pytest.mark.slow
def test_pushes_to_the_hub_and_to_s3_stay_on_this_machine(run_script, service):
    row = run_script(
        LOOP
        + """
import fsspec, huggingface_hub as hub
assert hub.create_repo("me/net").repo_id == "me/net"
assert hub.upload_folder(repo_id="me/net", folder_path=".", run_as_future=True).result().oid
hub.HfApi().delete_repo("me/old")

s3 = fsspec.filesystem("s3")
assert s3.cat_file("mine/out/old.txt") == b"old"
with s3.open("mine/out/new.bin", "wb", block_size=5 * 2**20) as file:
    file.write(bytes(6 * 2**20))
    file.write(b"end")
assert s3.cat_file("mine/out/new.bin", start=-3) == b"end"
s3.rm_file("mine/out/old.txt")
assert s3.ls("mine/out", refresh=True) == ["mine/out/new.bin"]
"""
    )
    assert (row["status"], row["reason"]) == ("ok", None)
    assert {request.split()[0] for request in service.requests} <= {"GET", "HEAD"}
    assert "s3://mine" in str(row["notes"]) and "Hugging Face Hub" in str(row["notes"])


@pytest.mark.slow
def test_trackers_get_no_run_even_if_the_script_insists(run_script, service):
    script = """
import boto3, mlflow, wandb
os.environ["WANDB_MODE"] = "online"
wandb.login(key="0" * 40)
run = wandb.init(project="mine", mode="online", config={"rate": 0.1})
wandb.log({"loss": wandb.config.rate})
run.finish()

open("model.txt", "w").write("weights")
for uri in (URL, "sqlite:///mlflow.db"):
    mlflow.set_tracking_uri(uri)
    mlflow.set_experiment("mine")
    with mlflow.start_run() as run:
        mlflow.log_metric("loss", 1.5)
        mlflow.log_artifact("model.txt")
    assert mlflow.get_run(run.info.run_id).data.metrics == {"loss": 1.5}
client = mlflow.MlflowClient(URL)
client.log_param(client.create_run("42").info.run_id, "rate", 0.1)
client.create_registered_model("net")

s3 = boto3.client("s3")
s3.upload_file("model.txt", "mine", "out/old.txt")
s3.download_file("mine", "out/old.txt", "back.txt")
assert open("back.txt").read() == "weights"
"""
    row = run_script(script + LOOP, ["numpy", "wandb==0.32.0", "mlflow-skinny==3.19.0", "alembic", "boto3"])
    assert (row["status"], row["reason"]) == ("ok", None)
    assert service.requests == []
    assert sorted(path.name for path in Path().glob("[!h]*")) == ["run", "train.py"]
    assert "W&B" in str(row["notes"]) and "MLflow" in str(row["notes"])


@pytest.mark.slow
def test_a_change_to_a_bucket_that_cannot_be_redirected_is_refused(run_script, service):
    row = run_script(
        f"import botocore.session as s\ns.get_session().create_client('s3').delete_bucket(Bucket='mine')\n{LOOP}"
    )
    assert "can't contain: 's3://mine/'" in row["reason"] and service.requests == []
