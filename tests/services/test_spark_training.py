"""Parameter averaging on real Spark."""

import json
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import run_study, values_of, wait_until, write_study

from evenbench.workloads import workloads
from evenbench.workloads.spark.workload import SparkSettings
from services.spark import spark_cluster

TINY = {"parameters": 2000, "data_size": 8, "minibatch": 4, "averaging_frequency": 2, "minibatches": 24}
PARTS = ("loading_s", "broadcast_s", "compute_s", "aggregation_s")


def assert_same_and_split(rows):
    for row in rows:
        assert (row["status"], row["check"]["status"], row["check"]["by"]) == ("ok", "same", "updates"), row
        figures = values_of(row)
        assert all(figures[part] > 0 for part in PARTS if part != "broadcast_s" or "dl4j" in row["contender"])
        assert sum(figures.get(part, 0) for part in PARTS) < figures["train_s"]


def is_training(worker, folder):
    """DL4J has then ended a task there, or a PyTorch rank has met its store, the other rank and the driver."""
    time.sleep(0.5)
    for process in worker.processes():
        with suppress(psutil.Error):
            links = process.net_connections("tcp") if process.cmdline()[1:2] == ["-u"] else []
            if sum(link.status == "ESTABLISHED" for link in links) >= 3:
                return True
    return any("Finished task" in path.read_text() for path in folder.glob("app-*/*/stderr"))


@pytest.mark.parametrize("net", ["mlp", "rnn"])
def test_a_net_has_just_over_the_parameters_asked_for(net, tmp_path):
    workload = workloads()[f"spark-{net}"]
    params = workload.resolve(SparkSettings(net=net, parameters=10**6, sequence_length=2, minibatches=20), tmp_path)
    assert 1 < workload.job(params, 0, tmp_path).initial_weights.stat().st_size / 4e6 < 1.01


@pytest.mark.slow
def test_every_way_of_loading_gives_the_same_updates():
    others = [
        {"name": "dl4j files", "use": "dl4j-spark", "params": {"loading": "binary_files"}},
        {"name": "dl4j csv", "use": "dl4j-spark", "params": {"loading": "csv"}},
        {"name": "dl4j dealt", "use": "dl4j-spark", "params": {"repartition": "balanced"}},
    ]
    workload = {"name": "spark-mlp", **TINY, "loading": "parallelize"}
    assert_same_and_split(run_study("torch-spark", "dl4j-spark", *others, workloads=[workload], rounds=0).results)


@pytest.mark.slow
def test_both_train_an_rnn_on_a_cluster(tmp_path):
    with spark_cluster("torch-spark", tmp_path) as (url, _):
        workload = {"name": "spark-rnn", **TINY, "sequence_length": 5, "master": url}
        run = run_study("dl4j-spark", "torch-spark", workloads=[workload], rounds=0)
    assert_same_and_split(run.results)
    assert "The parts of a step" in (run.path / "report.html").read_text()
    assert all(len(list((tmp_path / name).glob("app-*"))) == 2 for name in ("one", "two"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "status"), [("dl4j-spark", "ok"), ("torch-spark", "failed")])
def test_a_lost_worker_ends_as_a_result_or_a_failure(name, status, tmp_path, cli):
    """Spark gives DL4J's tasks to the other worker, while TorchDistributor's ranks stand or fall together."""
    with spark_cluster("torch-spark", tmp_path) as (url, workers):
        workload = {"name": "spark-mlp", **TINY, "minibatches": 60 if status == "ok" else 40_000, "master": url}
        harness = cli.start("run", write_study(name, workloads=[workload], rounds=0), "--out", "run")

        wait_until(lambda: is_training(workers[1], tmp_path / "two"), 600)
        workers[1].close()
        harness.communicate(timeout=400)
    (row,) = json.loads(Path("run/results.json").read_text())["results"]
    assert row["status"] == status and "timed out" not in (row["reason"] or "")
