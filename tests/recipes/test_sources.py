"""Each recipe launches what its source does.

The tables beside this file hold facts from the config files of AI-Hypercomputer/gpu-recipes at 2e1fd5ef, and from the
presets of Megatron-Bridge and NeMo that those leave in force. `row` counts the 104 rows of its README. Change a table
only from those files, never to suit a recipe.
"""

import csv
import re
from pathlib import Path

import pytest
from recipes.launching import asked_of_nemo, calls_of, flags_in, placed

from evenbench.recipes.catalog import built_in, recipe_named

REPOSITORY = "https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/"
RECIPES = [recipe_named(name) for name in built_in()]
#: Its 235 GB of weights would be on one GPU of 96.
CANNOT_WORK = "99"


def table(name):
    with Path(__file__).with_name(f"source_{name}.csv").open() as file:
        return list(csv.DictReader(file))


def bare(name):
    return re.sub(r"[\W_]", "", name.rpartition("/")[2].lower())


def recipe_for(facts):
    """Several servers share a folder, and differ in their model."""
    (recipe,) = (
        recipe
        for recipe in RECIPES
        if recipe.source == REPOSITORY + facts["source"] and bare(recipe.model).startswith(bare(facts["model"]))
    )
    assert recipe.has_never_run
    return recipe


def assert_agrees(launched, facts, placement):
    site = placement.site
    launched |= {"gpu": placement.recipe.machine.gpu, "gpus": site.nodes * site.gpus}
    assert {key: str(value).lower() for key, value in launched.items()} == {key: facts[key].lower() for key in launched}


def launched_by_bridge(placement, facts):
    *gits, python = calls_of(placement)
    flags = flags_in(python)
    assert int(flags["num_gpus"]) == int(flags["nnodes"]) * int(flags["nproc_per_node"]) == int(facts["gpus"])
    keys = {"batch": "global_batch_size", "micro_batch": "micro_batch_size", "length": "model.seq_length"}
    keys |= {"precision": "compute_dtype", "context": "context_parallel_size"}
    keys |= {kind: f"{kind}_model_parallel_size" for kind in ("tensor", "pipeline", "expert")}
    return {fact: flags[flag] for fact, flag in keys.items()} | {
        "model": flags.get("model_recipe_name") or f"{flags['model_name']}_{flags['model_size']}",
        "virtual": flags.get("virtual_pipeline_model_parallel_size", "1").replace("None", "1"),
        "fsdp": flags.get("use_megatron_fsdp", False),
        "commit": next(git[3] for git in gits if git[1] == "checkout"),
    }


def launched_by_maxtext(placement, facts):
    flags = flags_in(calls_of(placement)[-1])
    shard = int(flags["ici_fsdp_parallelism"]) * int(flags["dcn_fsdp_parallelism"])
    devices = shard * int(flags["dcn_data_parallelism"])
    assert devices == int(facts["gpus"])
    launched = {"model": flags["model_name"], "precision": flags["quantization"], "length": flags["max_target_length"]}
    return launched | {"shard": shard, "batch": devices * int(flags["per_device_batch_size"])}


def launched_by_nemo(placement, facts):
    asked = asked_of_nemo(placement)
    assert bare(asked.model) == bare(facts["model"])
    assert asked.size["num_nodes"] * asked.size["num_gpus_per_node"] == int(facts["gpus"])
    launched = {"batch": asked.data["global_batch_size"], "micro_batch": asked.data["micro_batch_size"]}
    launched["length"] = asked.data["seq_length"]
    if tuning := asked.tuning:
        sizes = {"tensor": "tp", "pipeline": "pp", "virtual": "vp", "context": "cp", "expert": "ep"}
        precision = f"fp8_{tuning['fp8_recipe']}" if tuning["compute_dtype"] == "fp8" else tuning["compute_dtype"]
        launched |= {fact: tuning[f"{short}_size"] for fact, short in sizes.items()}
        return launched | {"precision": precision, "fsdp": tuning["use_mcore_fsdp"]}
    layout = asked.recipe.trainer.strategy
    launched |= {kind: getattr(layout, f"{kind}_model_parallel_size") for kind in ("tensor", "pipeline", "expert")}
    launched |= {"virtual": layout.virtual_pipeline_model_parallel_size or 1, "context": layout.context_parallel_size}
    precision = {"bf16_mixed": "bf16", "bf16_with_fp8_mixed": "fp8_ds"}[asked.recipe.trainer.plugins[0].name]
    return launched | {"precision": precision, "fsdp": False}


@pytest.mark.parametrize("facts", table("training"), ids=lambda facts: facts["row"])
def test_a_training_recipe_launches_its_sources_job(facts):
    recipe = recipe_for(facts)
    launchers = {"megatron-bridge": launched_by_bridge, "maxtext": launched_by_maxtext, "nemo": launched_by_nemo}
    launched = launchers[recipe.framework](placed(recipe.name), facts)
    if facts["image"]:  # The others run NeMo 1.
        launched["image"] = recipe.image.rpartition("/")[2]
    assert_agrees(launched, facts, placed(recipe.name))


@pytest.mark.parametrize("facts", table("serving"), ids=lambda facts: facts["row"])
def test_a_serving_recipe_launches_its_sources_server_and_load(facts):
    recipe = recipe_for(facts)
    command = calls_of(placed(recipe.name))[-1]
    flags = flags_in(command)
    # A checkpoint fixes the precision.
    assert recipe.model in command
    assert not flags.keys() & {"dtype"}
    if facts["quantised"]:
        assert recipe.model.lower().endswith(f"-{facts['quantised']}")
    else:
        assert recipe.model == facts["model"]
    config = Path(flags["extra_llm_api_options"]).read_text() if "extra_llm_api_options" in flags else ""
    launched = {
        "engine": {"vllm": "vllm", "python3": "sglang", "trtllm-serve": "tensorrt-llm"}[command[0]],
        "tensor": flags.get("tensor_parallel_size") or flags["tp_size"],
        "pipeline": flags.get("pipeline_parallel_size") or flags.get("pp_size", 1),
        "expert": flags.get("ep_size", 1),
        "attention_dp": "enable_dp_attention" in flags or "enable_attention_dp: true" in config,
        "input": recipe.load["input_tokens"],
        "output": recipe.load["output_tokens"],
        "requests": recipe.load["requests"],
        "concurrency": recipe.load["concurrency"],
    }
    if facts["row"] == CANNOT_WORK:
        assert launched.pop("tensor") == facts["gpus"]
        assert "can't hold" in recipe.differs
    assert_agrees(launched, facts, placed(recipe.name))


def test_the_manual_counts_the_rows_that_agree_and_no_source_goes_unchecked():
    facts = table("training") + table("serving")
    assert {recipe_for(row).name for row in facts} == {recipe.name for recipe in RECIPES if recipe.source}
    rows = {row["row"] for row in facts} - {"", CANNOT_WORK}
    assert f"{len(rows)} of the 104 rows" in (Path(__file__).parents[2] / "docs/recipes.md").read_text()


def test_each_image_has_a_network_plug_in_that_google_uses_with_it():
    used = {tuple(row.values()) for row in table("plugins")}
    # gpu-recipes has no NeMo 2 on A3 Mega. TCPXO's release notes pair these two, whose NCCL is newer than the image's.
    used.add(("nemo:25.07", "nccl-plugin-gpudirecttcpx-dev:v1.0.15", "tcpgpudmarxd-dev:v1.0.21"))
    ours = set()
    for recipe in RECIPES:
        if containers := placed(recipe.name).site.pod.get("spec", {}).get("initContainers"):
            images = [recipe.image, *(container["image"] for container in containers), ""]
            ours.add(tuple(image.rpartition("/")[2] for image in images[:3]))
    assert len(ours) > 10
    assert ours <= used
