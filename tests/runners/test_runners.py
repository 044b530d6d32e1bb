"""The built-in runners, in their real frameworks, against a float64 oracle."""

import shutil

import numpy as np
import pytest
from scripts import oracle
from support import ROOT, SCRIPTS, by_name, run_study, save_bars, script, trials_of, write_study

import evenbench

MAIN = ["torch", "jax", "tensorflow"]
OTHERS = ["torch-compile", "keras-jax", "keras-torch", "keras-tensorflow"]
#: Every kind of layer, with strides and a pool whose windows overlap and leave a row over.
LAYERS = [
    {"conv": 6, "kernel": 3, "stride": 2},
    "tanh",
    {"maxpool": 3, "stride": 2},
    {"dense": 12},
    "sigmoid",
    {"dense": 12},
    "relu",
    {"dense": 3},
]


def own_net(**settings):
    data = save_bars("bars.npz", size=14)
    return {"name": "bars", "layers": LAYERS, "data": data, "batch_size": 48, "lr": 0.1, "steps": 150} | settings


def assert_all_match_the_oracle(workload, contenders):
    run = run_study(script("oracle", "oracle.py"), *contenders, workloads=[workload], device="cpu", rounds=0)
    rows = by_name(run.results)
    for name in contenders:
        row = rows[name]
        assert (row["status"], row["check"]["status"], row["check"]["by"]) == ("ok", "same", "updates"), row
        assert row["check"]["error"] < 1.1e-3
        assert row["facts"]["device"] == "cpu"
        assert row["metrics"]["accuracy"]["value"] == pytest.approx(
            rows["oracle"]["metrics"]["accuracy"]["value"], abs=0.01
        )
    return rows


def test_the_oracles_gradients_are_the_slopes_of_its_loss():
    random = np.random.default_rng(0)
    shapes = {"conv1": (3, 3, 3, 6), "dense1": (24, 12), "dense2": (12, 12), "dense3": (12, 3)}
    weights = {f"{name}.weight": random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": random.normal(0, 0.3, shape[-1]) for name, shape in shapes.items()}
    batch = random.normal(size=(5, 14, 14, 3)), random.integers(3, size=5)
    gradients = oracle.loss_and_gradients(LAYERS, weights, *batch)[1]
    for name, value in weights.items():
        nudge = 1e-6 * random.normal(size=value.shape)
        up, down = (oracle.loss_and_gradients(LAYERS, weights | {name: value + d}, *batch)[0] for d in (nudge, -nudge))
        assert (up - down) / 2 == pytest.approx((gradients[name] * nudge).sum(), rel=1e-5)


@pytest.mark.parametrize("contenders", [MAIN, pytest.param(OTHERS, marks=pytest.mark.slow)], ids=["main", "others"])
def test_a_users_own_net_matches_the_oracle_and_learns(contenders):
    rows = assert_all_match_the_oracle(own_net(nesterov=False, weight_decay=0.002), contenders)
    assert rows["oracle"]["metrics"]["accuracy"]["value"] > 0.6


def test_a_relu_in_pytorch_leaves_alone_what_a_shortcut_still_needs():
    layers = [{"dense": 8}, {"residual": ["relu", {"dense": 8}, "relu"]}, {"dense": 3}]
    rows = run_study("jax", "torch", workloads=[own_net(layers=layers, steps=5)], device="cpu", rounds=0).results
    assert (rows[1]["check"]["status"], rows[1]["check"]["by"]) == ("same", "updates"), rows[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tensorflow", "keras-tensorflow"])
def test_convolutions_are_fused_unless_xla_compiles_them(name):
    compiled = {"name": "compiled", "use": name, "options": {"jit_compile": True}}
    run = run_study(name, compiled, workloads=[{"name": "mnist-lenet", "steps": 12}], device="cpu", rounds=0)
    assert [row["facts"]["fuse_steps"] for row in run.results] == [True, False]
    assert run.results[1]["check"]["status"] == "same"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["keras-jax", "keras-tensorflow", "keras2"])
def test_keras_fuses_steps_and_still_stops_at_any_one(name):
    # Neither the gradings nor the end fall on a whole call, and Adam and batch norm would show a step too many.
    layers = [{"dense": 16}, "batchnorm", "tanh", {"dense": 3}]
    workload = own_net(layers=layers, optimizer="adam", lr=0.003, steps=87, grade_every=23)
    single = {"name": "single", "use": name, "options": {"fuse_steps": False}}
    run = run_study(single, name, workloads=[workload], device="cpu", rounds=0)
    assert [row["facts"]["fuse_steps"] for row in run.results] == [False, True]
    check = run.results[1]["check"]
    assert (check["status"], check["by"]) == ("same", "updates"), check
    one_by_one, fused = (
        {grade["step"]: grade["quality"] for grade in trial["grades"]}
        for trial in trials_of(run.path)
        if trial["kind"] == "full"
    )
    assert list(fused) == [23, 46, 69, 87]
    assert fused == pytest.approx(one_by_one, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mnist-mlp", pytest.param("mnist-lenet", marks=pytest.mark.readme)])
def test_the_mnist_nets_match_the_oracle_in_all_ten(name):
    workload = {"name": name, "steps": 12}
    assert_all_match_the_oracle(workload, [*MAIN, *OTHERS, "keras2", "caffe", "dl4j"])


@pytest.mark.slow
@pytest.mark.readme
def test_the_demos_workload_gives_every_column_on_real_mnist(cli):
    arguments = ["mnist-mlp", "--set", "steps=150", "--set", "target=0.8", "--set", "grade_every=50", "--rounds", 1]
    rows = cli.json("run", *arguments, "--out", "run")["results"]
    assert [row["contender"] for row in rows] == MAIN
    for row in rows:
        assert (row["check"]["status"], row["mode"], row["primary_metric"]) == ("same", "turns", "step_s")
        figures = {name: metric["value"] for name, metric in row["metrics"].items()}
        assert 0.85 < figures["accuracy"] < 0.92
        assert 0 < figures["time_to_quality_s"] <= figures["train_s"] < figures["wall_s"]
        assert figures["samples_per_s"] == pytest.approx(100 / figures["step_s"])
        assert figures["peak_memory_bytes"] > 60_000 * 784 * 4
    table = cli("report", "run").stdout
    assert all(title in table for title in ("same work", "verdict", "speed-up", "step", "start-up", "peak memory"))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_lower_precision_really_runs_and_is_checked_against_a_twin(precision):
    names = [*MAIN, *OTHERS[1:]]
    lowered = [{"name": f"{name}-low", "use": name, "precision": precision} for name in names]
    workload = own_net(layers=[{"dense": 32}, "relu", {"dense": 3}], lr=0.02, weight_decay=0.01)
    for row in run_study("jax", *lowered, workloads=[workload], device="cpu", rounds=0).results[1:]:
        assert (row["status"], row["check"]["status"], row["check"]["agreement"]) == ("ok", "same", "precision"), row


@pytest.mark.slow
def test_a_runner_given_another_learning_rate_is_not_ranked(cli):
    study = write_study("jax", {"name": "hot", "use": "jax"}, workloads=[own_net()], rounds=1)
    row = cli.json("run", study, "--set", "hot.lr=0.3", status=1)["results"][1]
    assert (row["check"]["cause"], row["verdict"], row["speedup"]) == ("learning-rate", None, None)


@pytest.mark.slow
@pytest.mark.readme
def test_the_unfair_example_is_caught_and_named(cli):
    printed = " ".join(cli("run", ROOT / "examples/unfair/study.yaml", status=1).stdout.split())
    assert "mine is not ranked" in printed
    assert "100 times as far" in printed
    assert "Is the loss summed over the batch where torch takes its mean?" in printed


@pytest.mark.slow
@pytest.mark.readme
def test_the_own_model_example_is_the_same_work_in_pytorch_and_flax():
    run = evenbench.run(ROOT / "examples/own-model/study.yaml", rounds=2, settings=["epochs=2"])
    flax = by_name(run.results)["flax"]
    assert (flax["check"]["status"], flax["check"]["by"]) == ("same", "updates")
    assert flax["verdict"] in ("faster", "slower", "tie", "unknown")
    assert flax["speedup"]["low"] < flax["speedup"]["value"] < flax["speedup"]["high"]
    assert flax["metrics"]["accuracy"]["source"] == "reported"
    assert {path.name for path in (run.path / "files").iterdir()} == {"spirals.py", "train_flax.py", "train_torch.py"}
    assert any("flax==0.12.8" in path.read_text() for path in (run.path / "locks").iterdir())


@pytest.mark.slow
def test_several_ranks_are_checked_against_one_process_and_take_no_turns():
    shutil.copy(SCRIPTS / "ranks_torch.py", "train.py")
    two = {"use": "torch", "command": "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 train.py"}
    two["env"] = {"GLOO_SOCKET_IFNAME": "lo"}
    single = {"name": "one", "use": "torch", "command": "python train.py"}
    run = run_study(single, two | {"name": "two"}, two | {"name": "summed", "params": {"summed": True}})
    rows = by_name(run.results)
    assert (rows["two"]["check"]["status"], rows["two"]["mode"]) == ("same", "sequential")
    assert rows["summed"]["check"]["cause"] == "summed-ranks"
    assert "several ranks" in run.analysis.results.comparisons[0].mode_reason
    memory = {name: row["metrics"]["peak_memory_bytes"]["value"] for name, row in rows.items()}
    assert memory["two"] > 1.5 * memory["one"]


@pytest.mark.slow
def test_two_versions_of_a_framework_run_side_by_side():
    old = {"name": "jax-old", "use": "jax", "packages": ["jax==0.8.1"]}
    rows = run_study("jax", old, workloads=[own_net()], device="cpu").results
    versions = [row["facts"]["frameworks"]["jax"] for row in rows]
    assert versions[0] != versions[1] == "0.8.1"
    assert rows[1]["check"]["status"] == "same"


@pytest.mark.slow
def test_a_warm_cache_needs_no_network(cli, monkeypatch):
    cli("env", "build", "jax")
    cli("data", "fetch", "mnist")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", "empty")
    done = cli("run", "mnist-mlp", "-c", "jax", "--set", "steps=5", "--rounds", 1)
    assert "Building" not in done.stderr
    assert "Fetching" not in done.stderr
