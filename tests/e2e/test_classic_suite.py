"""The classic nets in their real frameworks: agreement, learning, several devices and the open division."""

import os
import re
import signal
from pathlib import Path

import psutil
import pytest
from random_nets import random_net, save_tokens
from support import by_name, run_study, save_bars, trials_of, values_of, wait_until, write_study

pytestmark = pytest.mark.slow
FOUR = ["torch", "jax", "tensorflow", "keras-jax"]
SMALL = {"data": "fashion-mnist", "samples": 1000}


def assert_same(rows, by="updates"):
    for row in rows:
        assert (row["status"], row["check"]["status"], row["check"]["by"]) == ("ok", "same", by), row


def checked(workload, *contenders, **keys):
    # The budget is ample, so that a slow machine cuts no training short.
    return run_study(*contenders, workloads=[workload], device="cpu", rounds=0, budget="24h", **keys).results


def bars(**settings):
    layers = [{"conv": 4, "kernel": 3}, "tanh", {"maxpool": 2}, {"dense": 3}]
    return {"name": "bars", "layers": layers, "data": save_bars("bars.npz"), "batch_size": 32, "steps": 40} | settings


@pytest.mark.parametrize("seed", range(6))
def test_the_frameworks_agree_on_random_nets(seed):
    keras = ["keras-jax", "keras-torch", "keras-tensorflow"][seed % 3]
    rows = checked(random_net(seed), "torch", "jax", "tensorflow", keras, "caffe", "dl4j")
    assert_same(rows[:4])
    assert_same(row for row in rows[4:] if " lacks " not in (row["reason"] or ""))


@pytest.mark.parametrize(
    ("workload", "others", "least"),
    [
        (
            {"name": "cifar10-convnet", "image_size": 32, "steps": 80, "batch_size": 50, "lr": 0.02},
            ["caffe", "dl4j"],
            0.45,
        ),
        ({"name": "lstm", "steps": 100, "batch_size": 50, "lr": 0.005}, ["dl4j"], 0.55),
        ({"name": "autoencoder", "steps": 100}, ["dl4j"], 0.5),
        ({"name": "rbm", "steps": 100}, [], 0.4),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else "",
)
def test_each_net_is_the_same_work_everywhere_and_learns(workload, others, least):
    # Threads that wait for each other slow an LSTM several times over on a busy machine.
    rows = checked(workload | SMALL | {"target": None}, *FOUR, *others, threads=1)
    assert_same(rows)
    for figures in map(values_of, rows):
        assert figures.get("accuracy", figures.get("explained_variance")) > least


def test_alexnet_is_the_same_work_everywhere_on_random_images_and_has_no_quality():
    workload = {"name": "alexnet", "synthetic": True, "image_size": 67, "samples": 32, "batch_size": 4, "steps": 4}
    rows = checked(workload, *FOUR, "caffe", "dl4j")
    assert_same(rows)
    assert not any("accuracy" in row["metrics"] for row in rows)


def test_caffe_and_dl4j_agree_on_the_layers_that_random_nets_may_skip_them_for():
    block = [{"conv": 4, "kernel": 3, "padding": 1}, "batchnorm", "relu"]
    layers = [*block, {"residual": block}, {"maxpool": 3, "stride": 2}, {"dropout": 0.2}, {"dense": 3}]
    stacked = [{"embedding": 5}, {"lstm": 6, "sequences": True}, {"lstm": 7}, {"dense": 3}]
    sequences = bars(layers=stacked, data=save_tokens("tokens.npz"), lr=0.5, weight_decay=0.01)
    for workload in (bars(layers=layers), sequences):
        assert_same(checked(workload, "jax", "caffe", "dl4j"))


def test_what_the_check_sets_aside_is_compared_as_written():
    def dropping(share):
        return [{"dense": 8}, {"dropout": share}, {"dense": 3}]

    more = {"name": "more", "use": "jax", "params": {"layers": dropping(0.5)}}
    check = checked(bars(layers=dropping(0.1)), "jax", more)[1]["check"]
    assert (check["status"], check["cause"]) == ("different", "settings")


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow", "keras-jax", "keras-tensorflow", "dl4j"])
def test_two_devices_make_the_updates_of_one(name):
    workload = bars(weight_decay=0.01, lr=0.05)
    if name not in ("torch", "dl4j"):
        workload["layers"][1:1] = ["batchnorm", {"dropout": 0.1}]
    one, two = checked(workload, "jax", {"name": "two", "use": name, "devices": 2})
    assert_same([one, two])
    assert values_of(two)["accuracy"] == pytest.approx(values_of(one)["accuracy"], abs=0.03)


def test_a_batch_per_device_is_ranked_per_sample_and_reported_with_its_scaling(cli):
    study = write_study("jax", workloads=[bars(batch_per="device", lr=0.05, quality_margin=0.05)], devices=[1, 2])
    one, two = cli.json("run", study, "--rounds", 1, "--set", "device=cpu", "--out", "run")["results"]
    assert_same([one, two], "quality")
    assert two["primary_metric"] == "samples_per_s"
    gain = values_of(two)["samples_per_s"] / values_of(one)["samples_per_s"]
    assert values_of(two)["samples_per_s"] == pytest.approx(64 / values_of(two)["step_s"])
    assert two["speedup"]["value"] == pytest.approx(gain) == 2 * values_of(two)["scaling_efficiency"]
    table = cli("report", "run", "--format", "md").stdout
    assert "| training time | CPU | 2 CPU devices | accuracy | scaling to 2 CPU devices |" in table


def test_a_lost_rank_is_a_failed_row(cli):
    study = write_study({"name": "torch", "devices": 2}, workloads=[bars(steps=10**7)], device="cpu")
    harness = cli.start("run", study, "--out", "run")

    def joined_ranks():
        own = psutil.Process(harness.pid).children(recursive=True)
        ranks = [one for one in own if one.is_running() and one.environ().get("RANK") == "1"]
        return [one for one in ranks if one.net_connections("unix")]

    os.kill(wait_until(joined_ranks, 600)[0].pid, signal.SIGKILL)
    assert "torch failed" in harness.communicate(timeout=120)[0] and harness.returncode == 1
    assert Path("run/results.json").exists()


def test_the_open_division_ranks_other_nets_by_their_time_and_cost_to_the_target(cli):
    wide = {
        "name": "wide",
        "use": "caffe",
        "params": {"layers": [{"dense": 40}, "relu", {"dense": 3}], "batch_size": 20},
    }
    idle = {"name": "idle", "use": "caffe", "params": {"lr": 1e-9}}
    study = write_study(
        idle, "caffe", wide, workloads=[bars(lr=0.05, target=0.9, grade_every=5)], division="open", price=3.6
    )
    rows = by_name(cli.json("run", study, "--rounds", 2, "--out", "run", status=1)["results"])
    assert (rows["idle"]["check"]["cause"], rows["idle"]["verdict"]) == ("target", None)
    assert_same([rows["caffe"], rows["wide"]], "quality")
    full = [trial for trial in trials_of("run") if trial["kind"] == "full"]
    assert sorted((one["contender"], one["grades"][0]["step"]) for one in full) == [
        *[("caffe", 5)] * 2,
        ("idle", 5),
        *[("wide", 8)] * 2,
    ]
    assert (rows["caffe"]["verdict"], rows["wide"]["primary_metric"]) == ("baseline", "time_to_quality_s")
    base, own = values_of(rows["caffe"]), values_of(rows["wide"])
    assert rows["wide"]["speedup"]["value"] == pytest.approx(base["time_to_quality_s"] / own["time_to_quality_s"])
    assert own["cost_to_quality_usd"] == pytest.approx(own["time_to_quality_s"] / 1000)
    printed = " ".join(cli("report", "run", "--rank-by", "cost").stdout.split())
    assert re.search("open division.*idle is not ranked: it was not shown to reach the target", printed)
