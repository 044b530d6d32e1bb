"""The node counts that a recipe's parallel layout can use."""

from __future__ import annotations

from evenbench.errors import InputError
from evenbench.flops.architectures import built_in
from evenbench.recipes.catalog import Recipe

MAX_NODES = 4096
COUNTS = (
    "tensor_parallel",
    "pipeline_parallel",
    "virtual_stages",
    "context_parallel",
    "expert_parallel",
    "shard_devices",
    "micro_batch_size",
    "batch_size",
)


def usable_nodes(recipe: Recipe) -> list[int]:
    if recipe.workload == "serve":
        return [1]
    counts = []
    for key in COUNTS:
        if (
            not (text := recipe.settings.get(key, "1")).isascii()
            or not text.isdigit()
            or not 0 < int(text[:12]) < 10**9
        ):
            raise InputError(f"{recipe.name}: {key} must be a whole number above zero, but is {text!r}.")
        counts.append(int(text))
    tensor, pipeline, stages, context, experts, shard, micro, batch = counts
    if (shape := built_in(recipe.model)) and (shape.layers % (pipeline * stages) or shape.kv_heads % tensor):
        raise InputError(
            f"{recipe.model} has {shape.layers} layers and {shape.kv_heads} key-value heads. Make pipeline_parallel × "
            "virtual_stages divide the first, and tensor_parallel the second."
        )

    if shard > 1 and shard % recipe.devices_per_node:
        raise InputError(f"shard_devices must be a multiple of a node's {recipe.devices_per_node} devices.")

    def fits(nodes: int) -> bool:
        replicas, rest = divmod(nodes * recipe.devices_per_node, tensor * pipeline * context)
        # An interleaved pipeline takes its micro-batches in groups of its depth.
        group = micro * replicas * (pipeline if stages > 1 else 1)
        return not (
            rest or replicas % experts or replicas % shard or ("batch_size" in recipe.settings and batch % group)
        )

    return list(filter(fits, range(1, MAX_NODES + 1)))


def check_nodes(recipe: Recipe) -> None:
    if recipe.nodes in (usable := usable_nodes(recipe)):
        return
    nearest = [*[one for one in usable if one < recipe.nodes][-1:], *[one for one in usable if one > recipe.nodes][:1]]
    layout = ", ".join(f"{key}={value}" for key in COUNTS if (value := recipe.settings.get(key, "1")) != "1")
    advice = f"The nearest that work: {' or '.join(map(str, nearest))}" if nearest else "No number works with them"
    raise InputError(
        f"{recipe.name} can't use {recipe.nodes:,} nodes{layout and f' with {layout}'}. {advice}."
        + " Or change those with --set." * (recipe.workload != "serve")
    )
