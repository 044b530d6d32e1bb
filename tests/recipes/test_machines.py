"""What a recipe asks of its cluster: plug-ins, placement, claims, several nodes for a server, and time."""

import json
import sys
from pathlib import Path

import pytest
from recipes.launching import calls_of, flags_in, placed
from ruamel.yaml import YAML

from evenbench.cli import app
from evenbench.errors import InputError
from evenbench.recipes.catalog import recipe_named
from evenbench.recipes.placement import Choices, place
from evenbench.recipes.rendering import plain_manifests, slurm_script
from evenbench.recipes.running import plan_for
from evenbench.remote.sites.offers import offers

MAXTEXT = "llama-3.1-70b-maxtext-a3-ultra"
TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"


def pod_of(placement):
    *_, jobset = YAML(typ="safe").load_all(plain_manifests(placement, "own"))
    return jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]


def planned_site(name, kind="kubernetes", rounds=1, **choices):
    (site,) = plan_for(place(name, Choices(**choices), kind), rounds, None).sites
    return site


def plugins_in(spec):
    return [container["image"].rpartition(":")[2] for container in spec["initContainers"]]


def test_a_run_gets_the_images_plug_in_once_even_where_the_site_names_the_machine(home, monkeypatch):
    Path("config.yaml").write_text(json.dumps({"sites": [{"name": "gke", "kind": "k8s", "machine": "a3-ultra"}]}))
    monkeypatch.setenv("EVENBENCH_CONFIG", "config.yaml")
    site = planned_site(MAXTEXT, site="gke")
    assert (plugins_in(site["pod"]["spec"]), site["rdma"]) == (["v1.0.3"], False)


def test_another_image_gets_the_newest_plug_in_and_another_recipe_no_source():
    Path("mine.yaml").write_text(f"base: {MAXTEXT}\nimage: mine:1")
    for placement in (place("mine.yaml", Choices(), "kubernetes"), place(MAXTEXT, Choices(image="a:1"), "kubernetes")):
        assert plugins_in(pod_of(placement)["spec"]) == ["v1.1.0"]
    assert not recipe_named("mine.yaml").source
    assert recipe_named(MAXTEXT).machine.plugin == "v1.0.3"


def test_pods_ask_to_be_close_together_unless_told_not_to():
    assert TOPOLOGY in pod_of(placed(MAXTEXT))["metadata"]["annotations"]
    assert "annotations" not in pod_of(place(MAXTEXT, Choices(topology=False), "kubernetes"))["metadata"]


def test_rendering_shows_the_gpus_and_how_to_create_each_claim_that_the_pods_use(cli):
    rendered = cli("recipe", "render", "kimi-k2-bridge-a4x-max")
    assert "256 GB300 GPUs on 64 nodes. This recipe has never run" in rendered.stderr
    spec = pod_of(placed("kimi-k2-bridge-a4x-max"))["spec"]
    assert [claim["name"] for claim in spec["containers"][0]["resources"]["claims"]] == ["nvlink", "rdma"]
    assert spec["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "4"}
    for claim in spec["resourceClaims"]:
        assert f"{claim['resourceClaimTemplateName']}.yaml" in rendered.stderr.replace("\n", "")


def test_a_slurm_script_takes_all_of_its_nodes_memory():
    assert "#SBATCH --mem=0\n" in slurm_script(place(MAXTEXT, Choices(), "slurm"), "own")


def test_a_run_is_limited_by_the_size_of_its_job(home):
    # 512 samples of 3.94e15 FLOPs take 53 s on 256 GPUs at 15% of 989 TFLOPS. The start has an hour.
    assert planned_site(MAXTEXT)["time"] == 2 * 3600
    assert planned_site(MAXTEXT, "slurm", settings=["steps=1000"])["time"] == 16 * 3600
    assert planned_site(MAXTEXT, rounds=3)["time"] == 6 * 3600
    assert planned_site(MAXTEXT, time="45m")["time"] == 45 * 60
    assert not planned_site("tiny-pretrain").get("time")


@pytest.mark.parametrize("is_agreed", [False, True])
def test_a_large_run_shows_its_gpu_hours_and_goes_on_only_with_yes(is_agreed, home, monkeypatch, capsys):
    def ask_and_stop(plan, out, progress, confirm):
        sys.exit(confirm(offers(plan)))

    monkeypatch.setattr("evenbench.api.runs.run_plan", ask_and_stop)
    with pytest.raises(SystemExit) as ended:
        app(["recipe", "run", MAXTEXT, "--site", "slurm", "--no-checks", *(["--yes"] if is_agreed else [])])
    assert ended.value.code is is_agreed
    assert "256 GPUs on 32 nodes, for at most 512 GPU-hours" in capsys.readouterr().err


@pytest.mark.parametrize("env", [{}, {"HF_TOKEN": "not-for-a-script-1"}])
def test_a_gated_recipe_names_the_token_for_its_image(env, home):
    placement = place("llama-3.1-70b-vllm-a3-mega", Choices(), "slurm")
    placement.site.env = env
    (contender,) = plan_for(placement, 1, None).contenders
    assert contender.image and "HF_TOKEN" in contender.env


def test_sglangs_nodes_all_meet_at_the_first():
    placement = placed("kimi-k3-sglang-a4x")
    for node in (0, 3):
        flags = flags_in(calls_of(placement, node)[-1])
        assert (flags["nnodes"], flags["node_rank"], flags["dist_init_addr"]) == ("4", str(node), "first:29500")


def test_only_vllms_first_node_serves():
    name = "deepseek-r1-vllm-a3-mega"
    assert [call[:3] for call in calls_of(placed(name), 1)] == [
        ["ray", "start", "--address=first:29500"],
        ["sleep", "infinity"],
    ]
    assert flags_in(calls_of(placed(name))[-1])["distributed_executor_backend"] == "ray"
    without_ray = place(name, Choices(settings=["executor=mp"]), "kubernetes")
    assert ["--headless" in calls_of(without_ray, node)[-1] for node in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    ("name", "choices", "words"),
    [
        ("deepseek-r1-vllm-a3-mega", Choices(nodes=3), "nearest that work: 2"),
        ("deepseek-r1-vllm-a4", Choices(settings=["pipeline_parallel=2"]), "no fast network"),
        ("deepseek-v3-bridge-a4x", Choices(nodes=32), "nearest that work: 64"),
    ],
)
def test_a_layout_that_the_nodes_cannot_hold_is_refused(name, choices, words):
    with pytest.raises(InputError, match=words):
        place(name, choices, "kubernetes")


def test_a_server_starts_on_this_machine_only_if_that_was_asked_for():
    with pytest.raises(InputError, match="--site"):
        place("qwen3-32b-vllm-g4", Choices())
    assert place("qwen3-32b-vllm-g4", Choices(site="local")).site.kind == "local"


def test_the_list_tells_b200_from_gb200_and_marks_what_has_never_run(cli):
    rows = cli.json("recipe", "list", "--gpu", "b200")["recipes"]
    assert {(row["gpu"], row["never_run"]) for row in rows} == {("B200", True)}
    assert ["qwen3-32b-vllm-g4", "1", "1", "1000", "never", "run"] in map(
        str.split, cli("recipe", "list", "--gpu", "g4").stdout.splitlines()
    )
