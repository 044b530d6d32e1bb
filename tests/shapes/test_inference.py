"""`infer` on a small ONNX file, in real ONNX Runtime and OpenVINO and in scripts that cheat."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import SCRIPTS, by_name, trials_of

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.errors import InputError
from evenbench.records.plan import Contender
from evenbench.system import machine
from evenbench.util.progress import Progress


@pytest.fixture(scope="module")
def python():
    return prepare_environment(Contender(name="it", use="onnxruntime", device="cpu"), "inference", Progress()).python


@pytest.fixture(scope="module")
def made(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("net")
    subprocess.run([python, SCRIPTS / "onnx_net.py"], cwd=folder, check=True)
    return folder


@pytest.fixture(autouse=True)
def net(made, in_own_folder):
    shutil.copytree(made, ".", dirs_exist_ok=True)


def infer(*contenders, rounds=0, settings=None, **keys):
    workload = {"name": "infer", "model": "net.onnx", **(settings or {})}
    study = {"workloads": [workload], "contenders": list(contenders), "device": "cpu", "threads": 1}
    return evenbench.run(study | {"rounds": rounds, **keys})


def cheat(name):
    return {"name": name, "use": "onnxruntime", "command": f"python {SCRIPTS / 'numpy_runtime.py'} {name}"}


def test_runtimes_are_checked_and_have_their_latencies_size_and_cost():
    run = infer("onnxruntime", "openvino", "torch", rounds=2, price=3.6, budget="20s")
    rows = by_name(run.results)
    assert run.ok and "ONNX files" in rows["torch"]["reason"]
    for name in ("onnxruntime", "openvino"):
        row = rows[name]
        figures = {name: metric["value"] for name, metric in row["metrics"].items()}
        assert (row["check"]["status"], row["check"]["by"]) == ("same", "outputs")
        assert [row["facts"][fact] for fact in ("device", "precision", "inputs")] == ["cpu", "fp32", "made up"]
        assert 0 < figures["latency_p50_s"] <= figures["latency_p90_s"] <= figures["latency_p99_s"]
        assert figures["cost_per_million_samples_usd"] == pytest.approx(1000 / figures["samples_per_s"])
        assert figures["first_answer_s"] > 0 and figures["peak_memory_bytes"] > 0
    on_disk = sum(Path(name).stat().st_size for name in ("net.onnx", "net.weights"))
    assert rows["onnxruntime"]["metrics"]["model_bytes"]["value"] == on_disk
    assert rows["openvino"]["speedup"]["low"] and evenbench.open_run(run.path).results == run.results


def test_no_cheat_is_ranked_and_no_timed_input_comes_twice():
    causes = {
        "by_shape": "cached",
        "in_place": "inputs",
        "early": "cached",
        "in_half": "outputs",
        "when_timed": "cached",
    }
    rows = by_name(infer(*map(cheat, [*causes, "by_content", "honest"]), rounds=1, budget="5s").results)
    assert {name: rows[name]["check"]["cause"] for name in causes} == causes
    assert not any(rows[name]["verdict"] for name in causes)
    assert rows["by_content"]["status"] == "ok"
    assert rows["honest"]["check"]["status"] == rows["by_content"]["check"]["status"] == "same"


def test_int8_is_judged_on_held_out_rows_and_only_shown_on_made_up_ones():
    int8 = {"name": "int8", "use": "onnxruntime", "precision": "int8"}
    labelled = infer(int8, settings={"data": "rows.npz", "batch_size": 4}).results[0]
    assert (labelled["check"]["status"], labelled["check"]["by"]) == ("same", "quality")
    assert "180 held-out rows" in labelled["check"]["covered"]
    assert labelled["metrics"]["accuracy"]["value"] == 1 and labelled["metrics"]["accuracy_lost"]["value"] == 0
    assert (labelled["facts"]["inputs"], labelled["facts"]["precision"]) == ("yours", "int8")
    made_up = infer(int8).results[0]
    assert (made_up["check"]["status"], made_up["check"]["cause"]) == ("unchecked", "made-up")
    assert 0.5 < made_up["metrics"]["agreement"]["value"] <= 1


def test_a_sweep_converts_once_and_its_exports_can_be_listed_and_removed(cli):
    shutil.copy("net.onnx", "swept-net.onnx")
    cli("run", "infer", "--set", "model=swept-net.onnx", "--set", "batch_size=[2,5]", "-c", "openvino", "--rounds", "0")

    def listed():
        return sorted(each["about"] for each in cli.json("exports", "list")["exports"] if "swept-net" in each["name"])

    try:
        assert listed() == ["converted model, by openvino", *["inputs and answers, by onnxruntime"] * 2]
    finally:
        cli("exports", "remove", "swept-net")
    assert not listed() and Path("swept-net.onnx").exists()


def test_other_weights_beside_the_file_are_another_model():
    first = infer("openvino").results[0]
    weights = np.fromfile("net.weights", "f")
    (2 * weights).tofile("net.weights")
    second = infer("openvino").results[0]
    assert second["check"]["status"] == "same" and first["work"]["model_version"] != second["work"]["model_version"]


def test_a_precision_that_the_cpu_lacks_is_skipped(monkeypatch):
    monkeypatch.setattr(machine, "cpu_precisions", set)
    row = infer({"use": "openvino", "precision": "bf16"}, "onnxruntime").results[0]
    assert (row["status"], row["reason"]) == ("skipped", "this CPU has no instructions for bf16")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": None}, "is needed"),
        ({"model": "weights.pt"}, "is a pickle"),
        ({"model": "someone/model.pt2"}, "never fetched"),
        ({"model": "mine.py"}, "mine.py:build"),
        ({"model": "cut.onnx"}, "can't be read as ONNX"),
        ({"data": "mine.py"}, "needs an .npz"),
        ({"data": "weights.npz"}, "the model takes x"),
        ({"data": "objects.npz"}, "plain arrays"),
        ({"sequence_length": 7}, "takes no other length"),
    ],
)
def test_bad_input_names_its_cause(settings, words):
    Path("mine.py").touch()
    Path("cut.onnx").write_bytes(Path("net.onnx").read_bytes()[:90])
    np.savez("objects.npz", x=np.array([{}, {}]))
    with pytest.raises(InputError, match=words):
        infer("onnxruntime", settings=settings)


@pytest.mark.slow
def test_a_slow_model_gets_more_calls_for_its_p99_if_the_budget_allows():
    Path("slow.py").write_text(
        (SCRIPTS / "numpy_runtime.py").read_text().replace("def honest(inputs):", "def honest(inputs):\n    wait(0.02)")
        .replace("import sys", "import sys\nfrom time import sleep as wait")
    )  # fmt: skip
    slow = {"name": "slow", "use": "onnxruntime", "command": "python slow.py honest"}
    run = infer(slow, rounds=1)
    p99 = run.results[0]["metrics"]["latency_p99_s"]
    assert p99["n"] >= 368 and p99["value"] > 0.02 and run.results[0]["rounds"] == 1
    assert "tail" in [trial["kind"] for trial in trials_of(run.path)]
    hurried = infer(slow, rounds=1, budget="4s").results[0]["metrics"]
    assert "latency_p99_s" not in hurried and "latency_p50_s" in hurried


@pytest.mark.slow
def test_a_tune_leaves_a_model_that_loads_and_pack_leaves_it_out(cli, python):
    found = cli.json("tune", "net.onnx", "--for", "throughput", "--budget", "40s", "--out", "run")
    rows = by_name(found["results"])
    winner = rows[found["recommended"]]
    assert winner["check"]["status"] == "same" and winner["work"]["batch_size"] > 1
    assert any(row["facts"].get("precision") == "int8" for row in rows.values())
    assert winner["facts"]["precision"] == "fp32"
    runtime = Contender(name="it", use=found["recommended"].partition("[")[0], device="cpu")
    program = "import runpy, numpy; print(runpy.run_path('run/recommended/load.py')['run']({'x': numpy.load('rows.npz')['x'].astype('f')})[0].argmax(1).tolist())"  # noqa: E501
    python = prepare_environment(runtime, "inference", Progress()).python
    labels = subprocess.run([python, "-c", program], capture_output=True, check=True).stdout
    assert json.loads(labels) == np.load("rows.npz")["labels"].tolist()
    cli("pack", "run", "-o", "public")
    cli("pack", "run", "-o", "whole", "--with-model")
    assert not Path("public/recommended").exists() and len(list(Path("whole/recommended").iterdir())) > 1
    assert cli.json("report", "public")["recommended"] == found["recommended"]
