"""Recipes, as far as they need no cluster. The tests of Slurm and Kubernetes run them."""

import json
from pathlib import Path

import pytest
from recipes.launching import EVERY_RECIPE
from ruamel.yaml import YAML
from services import sh
from support import AWKWARD, values_of

from evenbench.errors import InputError
from evenbench.recipes.catalog import recipe_named
from evenbench.recipes.placement import Choices, place
from evenbench.recipes.rendering import plain_manifests, slurm_script
from evenbench.recipes.running import plan_for

NEMO = "llama-3.1-70b-nemo-a3-mega"


def test_the_matrix_is_filtered_in_any_spelling(cli):
    rows = cli.json("recipe", "list", "--gpu", "A3 Ultra", "--workload", "serving", "--orchestrator", "GKE")["recipes"]
    assert {(row["framework"], row["gpu"], row["verified"]) for row in rows} == {
        (engine, "H200", "accepted") for engine in ("vllm", "sglang", "tensorrt-llm")
    }


@pytest.mark.parametrize("name", EVERY_RECIPE)
def test_each_recipe_plans_and_renders_scripts_that_parse(name, home, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "not-for-a-script-1")
    recipe = recipe_named(name)
    choices = Choices(bucket="/shared" if "bucket" in recipe.needs else None)
    for kind in recipe.orchestrators:
        placement = place(name, choices, kind)
        plan = plan_for(placement, 1, None)
        contenders = plan.comparisons[0].contenders
        assert [(contender.nodes, contender.skip) for contender in contenders] == [(recipe.nodes, None)]
        text = slurm_script(placement, "a") if kind == "slurm" else placement.files()["launch.sh"]
        sh("bash", "-n", input=text)
        assert "not-for-a-script-1" not in text + plan.model_dump_json()


@pytest.mark.parametrize(
    ("name", "nodes", "nearest"),
    [
        (NEMO, 24, "16 or 32"),
        ("llama-3.1-405b-nemo-a3-ultra", 64, "63 or 72"),
        ("llama-3.1-70b-maxtext-a3-ultra", 4, "8"),
    ],
)
def test_a_node_count_that_the_layout_cannot_use_gets_the_nearest(name, nodes, nearest):
    with pytest.raises(InputError, match=f"The nearest that work: {nearest}\\."):
        place(name, Choices(nodes=nodes), "kubernetes")


def test_manifests_hold_the_users_choices_as_text_and_the_token_by_reference():
    choices = Choices(queue="no", image="my/image:1", token_secret="mine/token", settings=[f"model={AWKWARD}"])
    *_, job = YAML().load_all(plain_manifests(place("llama-3.1-70b-vllm-a3-mega", choices, "kubernetes"), "own"))
    (container,) = job["spec"]["template"]["spec"]["containers"]
    env = {variable["name"]: variable.get("value") or variable["valueFrom"] for variable in container["env"]}
    assert env["RECIPE_MODEL"] == AWKWARD.replace("$", "$$")
    assert env["HF_TOKEN"] == {"secretKeyRef": {"name": "mine", "key": "token"}}
    assert (container["image"], job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"]) == ("my/image:1", "no")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("base: mine.yaml", "name itself"),
        ("base: tiny-pretrian", "tiny-pretrain"),
        ("base: tiny-pretrain\nnodez: 2", "mine.yaml:2: nodez"),
        ("base: tiny-pretrain\nlaunch: absent.sh", "absent.sh can't be read"),
        ("base: tiny-pretrain\nsettings: {'a;b': 1}", "only letters"),
        ("base: tiny-pretrain\nsettings: {batch_size: many}", "whole number"),
        ("base: tiny-pretrain\nsettings: {api_token: hf_" + "aB3" * 12 + "}", "in the clear"),
        (f"base: {NEMO}-checkpoints", "Give --bucket"),
    ],
)
def test_a_bad_recipe_names_its_fault(cli, content, words):
    Path("mine.yaml").write_text(content)
    assert words in cli("recipe", "render", "mine.yaml", status=2).stderr


def test_rendering_overwrites_nothing(cli):
    Path("job.yaml").write_text("mine")
    cli("recipe", "render", NEMO, "-o", "job.yaml", status=2)
    assert Path("job.yaml").read_text() == "mine"


def test_a_users_recipe_runs_here_and_is_judged_by_its_log(cli, home):
    line = "completed step: $step, seconds: 2.0, TFLOP/s/device: 1.0, Tokens/s/device: 256.0, loss: 1.5"
    Path("train.sh").write_bytes(f'\ufefffor step in $(seq "$RECIPE_STEPS"); do\r\necho "{line}"\r\ndone'.encode())
    recipe = {"workload": "pretrain", "model": "llama-tiny", "framework": "own", "launch": "train.sh"}
    recipe |= {"settings": {"steps": 9, "batch_size": 8, "sequence_length": 64}, "expect": "tokens_per_s >= 300"}
    Path("mine.yaml").write_text(json.dumps(recipe))
    assert cli.json("recipe", "list", "mine.yaml")["recipes"][0]["verified"] == "rendered"
    document = cli.json("recipe", "run", "mine.yaml", "--set", "steps=20", "--rounds", 2, status=1)
    figures = values_of(document["results"][0])
    assert (figures["last_logged_step"], figures["tokens_per_s"]) == pytest.approx((20, 256))
    assert document["acceptance"]["outcome"] == "fail"
