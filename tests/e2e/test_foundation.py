"""The Keras 3 suite, users' own models and fine-tuning, on the real libraries."""

import gzip
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import foundation_mistakes
import kagglehub
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import by_name, script

import evenbench
from evenbench.check.outputs import compare_outputs
from evenbench.check.tensor_files import step_file
from evenbench.check.track import Evidence, Track, TrackNotes
from evenbench.errors import InputError
from evenbench.workloads.foundation.labelled_text import labelled_rows
from evenbench.workloads.foundation.models import CONFIGS

slow = pytest.mark.slow
MINI = "sentence-transformers/all-MiniLM-L6-v2"


def checked(workloads, *contenders, **keys):
    rows = evenbench.run({"workloads": workloads, "contenders": list(contenders), **keys}, "run", 0).results
    assert all(row["status"] == "ok" for row in rows), [row["reason"] for row in rows]
    return rows


def save_config(config):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))


def test_the_suite_plans_ten_workloads_at_one_size_and_skips_what_cannot_exist(cli):
    comparisons = cli.json("run", "keras-suite", "--dry-run")["plan"]["comparisons"]
    assert [one["params"]["size"] for one in comparisons] == ["tiny"] * 10
    skipped = {(one["workload"], c["name"]) for one in comparisons for c in one["contenders"] if c["skip"]}
    assert {name for _, name in skipped} == {"keras2"}
    assert {workload.rpartition("-")[0] for workload, _ in skipped} == {"stable-diffusion", "gemma", "mistral"}


@pytest.mark.parametrize(("second", "size"), [("80GB", "full"), ("8GB", "tiny")])
def test_the_size_is_the_largest_that_fits_every_site(cli, second, size):
    sites = [{"host": host, "gpu_memory": room} for host, room in (("a", "80GB"), ("b", second))]
    sites = [site | {"name": site["host"]} for site in sites]
    Path("s.yaml").write_text(
        json.dumps({"workloads": ["gemma-fit", "bert-fit"], "contenders": ["torch"], "sites": sites})
    )
    assert {one["params"]["size"] for one in cli.json("run", "s.yaml", "--dry-run")["plan"]["comparisons"]} == {size}


def test_a_model_that_cannot_fit_or_is_another_kind_is_refused_before_any_install(cli, home):
    save_config(CONFIGS["gemma"]["full"] | {"num_hidden_layers": 5000})
    assert "TB for its weights" in cli("run", "gemma-fit", "--set", "model=model", status=2).stderr
    assert "is a gemma model, not bert" in cli("run", "bert-fit", "--set", "model=model", status=2).stderr
    assert not (home / "envs").exists()


class Gate(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(403)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_POST = do_GET


def test_a_gated_model_names_its_licence_page_and_the_login(cli, home):
    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": "hf"}
        said = cli("run", "gemma-fit", "--set", "model=maker/closed", status=2, env=env).stderr
        server.shutdown()
    assert "huggingface.co/maker/closed" in said and "hf auth login" in said
    assert not (home / "envs").exists()


def test_a_gated_kaggle_model_does_too(monkeypatch):
    def refuse(*_):
        raise kagglehub.exceptions.KaggleApiHTTPError("Forbidden", SimpleNamespace(status_code=403))

    monkeypatch.setattr(kagglehub, "model_download", refuse)  # Its client can't be sent to another server.
    with pytest.raises(InputError, match=r"kaggle\.com/models/maker/closed.*KAGGLE_API_TOKEN"):
        checked([{"name": "gemma-fit", "model": "kaggle://maker/closed/transformers/7b"}], "torch")


def test_doctor_shows_both_logins_and_no_secret(cli, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "not-to-be-shown-1")
    monkeypatch.setenv("KAGGLE_API_TOKEN", "not-to-be-shown-2")
    said = cli("doctor").stdout
    assert "HF_TOKEN" in said and "KAGGLE_API_TOKEN" in said and "not-to-be-shown" not in said


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, None),
        ({"tokens": [[1, 9, 9]]}, None),
        ({"tokens": [[1, 2, 9]]}, "tokens"),
        ({"tokens": [[1, 2]]}, "length"),
        ({"logits": [1, 2.001]}, "precision"),
        ({"logits": [2, 1]}, "outputs"),
        ({"logits": [1, np.nan]}, "not-finite"),
    ],
)
def test_greedy_tokens_may_part_only_at_a_near_tie(changes, cause):
    def evidence(name, **own):
        arrays = {"logits": [1, 2], "tokens": [[1, 2, 3]], "margins": [[1, 1e-6, 1]]} | own
        Path(name).mkdir()
        save_file({key: np.array(value, "float32") for key, value in arrays.items()}, step_file(Path(name), 1))
        return Evidence(name, None, Path(name), {}, track=Track(TrackNotes(output_steps=[1])))

    check = compare_outputs(evidence("a"), evidence("b", **changes), 3e-5)
    assert (check.status, check.cause) == ("different" if cause else "same", cause)


@pytest.mark.parametrize(
    "content",
    [
        b'text,label\n"good, very",1\ncaf\xc3\xa9,0\n',
        b"\xef\xbb\xbfText;Label\r\ngood, very;1.0\r\n\r\ncaf\xc3\xa9;0.0",
        b"id\tsentence\tlabel\n1\tgood, very\t1\n2\tcaf\xe9\t0\n",
        gzip.compress(b'{"text": "good, very", "label": 1}\n{"text": "caf\\u00e9", "label": 0}\n'),
    ],
    ids=["csv", "excel", "tsv", "jsonl.gz"],
)
def test_labelled_text_reads_alike_however_it_was_saved(content):
    Path("data").write_bytes(content)
    assert list(labelled_rows(Path("data"), None, None)) == [("good, very", "1"), ("café", "0")]


@pytest.mark.parametrize(
    ("content", "words"),
    [("words,label\na,1\n", "Set `text_column`"), ("text,label\na,b,1\n", "line 2"), ('text,label\n"a,1\n', "quote")],
)
def test_bad_labelled_text_names_its_fault(content, words):
    Path("data").write_text(content)
    with pytest.raises(InputError, match=words):
        list(labelled_rows(Path("data"), None, None))


@slow
@pytest.mark.parametrize(
    ("workloads", "contenders"),
    [
        (["bert-fit"], ["keras-tensorflow", "keras2"]),
        (["sam-predict"], ["keras-jax", "keras2"]),
        (["gemma-predict"], ["keras-jax"]),
        (["bert-predict"], ["keras-jax"]),
    ],
)
def test_other_backends_do_the_same_work(workloads, contenders):
    assert {row["check"]["status"] for row in checked(workloads, "torch", *contenders)} == {"same"}


@pytest.fixture(scope="module")
def planters():
    with foundation_mistakes.planters() as commands:
        yield commands


@slow
@pytest.mark.parametrize(("workload", "mistakes"), foundation_mistakes.MISTAKES.items())
def test_keras_matches_native_pytorch_and_no_planted_mistake_does(planters, workload, mistakes):
    found = foundation_mistakes.checks(planters, workload, "fp32", [*mistakes, "tf32"])
    assert found.pop("keras")["status"] == "same"
    assert {check["status"] for check in found.values()} == {"different"}, found


@slow
def test_the_real_bert_gives_the_same_logits_in_keras():
    workload = {"name": "bert-predict", "model": "google-bert/bert-base-uncased", "steps": 4}
    check = checked([workload], "torch", "keras-torch")[1]["check"]
    assert (check["status"], check["by"]) == ("same", "outputs")


@slow
def test_a_users_own_model_leaves_a_profile_that_the_report_links():
    workload = {"name": "hf-predict", "model": "distilbert/distilgpt2", "steps": 4, "new_tokens": 3}
    (row,) = checked([workload], "torch", profile=True)
    assert row["metrics"]["tokens_per_s"]["value"] == pytest.approx(3 * row["metrics"]["samples_per_s"]["value"])
    assert json.loads(gzip.decompress(Path(row["profile"]).read_bytes()))["traceEvents"]
    assert Path(row["profile"]).parent.name in Path("run/report.html").read_text()


@slow
def test_remote_code_runs_only_when_asked():
    save_config({"model_type": "own", "vocab_size": 9, "auto_map": {"AutoConfig": "own.Config"}})
    Path("model/own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    for is_asked in (False, True):
        workload = {"name": "hf-predict", "model": "model", "remote_code": is_asked}
        evenbench.run(
            {
                "workloads": [workload],
                "contenders": [{"use": "torch", "env": {"HF_MODULES_CACHE": str(Path("modules").absolute())}}],
            }
        )
        assert Path("ran").exists() == is_asked


@slow
def test_fine_tuning_is_graded_on_held_out_rows():
    things = [f"{size} {thing}" for size in range(60) for thing in ("films", "books")]
    rows = [f"I {verb} these {thing},{verb}" for thing in things for verb in ("love", "hate")]
    Path("data.csv").write_text("\n".join(["text,label", *rows]))
    workload = {"name": "bert-finetune", "model": MINI, "data": "data.csv", "sequence_length": 8, "steps": 20}
    (row,) = checked([workload | {"lr": 1e-4, "batch_size": 8}], "torch", price=1)
    assert row["reached_target"] and row["metrics"]["cost_to_quality_usd"]["value"] > 0


def hungry(name):
    return script(name, "hungry.py")


def test_the_largest_batch_is_found_and_running_out_suggests_a_smaller_one():
    study = {"workloads": [{"name": "bert-predict", "batch_size": 4}], "largest_batch": True}
    contenders = [hungry("fits"), hungry("greedy") | {"params": {"batch_size": 16}}]
    rows = by_name(evenbench.run(study | {"contenders": contenders}, "run", 0).results)
    assert [row["metrics"]["largest_batch_size"]["value"] for row in rows.values()] == [10, 10]
    assert rows["greedy"]["status"] == "failed" and "batch_size=8" in rows["greedy"]["reason"]


def test_the_suite_table_leaves_out_a_workload_that_one_failed(cli):
    workloads = [{"name": "bert-predict"}, {"name": "gemma-predict"}, {"name": "sam-predict", "batch_size": 8}]
    contenders = [hungry("a"), hungry("b") | {"params": {"room": 6}}]
    evenbench.run({"workloads": workloads, "contenders": contenders, "turns": "off"}, "run", 1)
    document = cli.json("report", "run")
    assert document["suite"]["common"] == ["1-bert-predict", "2-gemma-predict"]
    ratios = [row["speedup"]["value"] for row in document["results"][1:4:2]]
    assert document["suite"]["speedups"]["b"]["value"] == pytest.approx(np.sqrt(np.prod(ratios)))
