"""The node counts that a recipe's parallel layout can use."""

from __future__ import annotations

import math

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
    "expert_tensor_parallel",
    "shard_devices",
    "micro_batch_size",
    "batch_size",
)


def usable_nodes(recipe: Recipe) -> list[int]:
    if recipe.workload == "serve":
        return _serving_nodes(recipe)
    tensor = _count(recipe, "tensor_parallel")
    pipeline = _count(recipe, "pipeline_parallel")
    stages = _count(recipe, "virtual_stages")
    context = _count(recipe, "context_parallel")
    experts = _count(recipe, "expert_parallel")
    expert_tensor = _count(recipe, "expert_tensor_parallel") if "expert_tensor_parallel" in recipe.settings else tensor
    shard = _count(recipe, "shard_devices")
    micro_batch = _count(recipe, "micro_batch_size")
    batch = _count(recipe, "batch_size")
    shape = built_in(recipe.model)
    # Megatron can count the embedding and the loss as a layer each.
    if shape and (all((shape.layers + more) % (pipeline * stages) for more in (0, 2)) or shape.kv_heads % tensor):
        raise InputError(
            f"{recipe.model} has {shape.layers} layers and {shape.kv_heads} key-value heads. Make pipeline_parallel × "
            "virtual_stages divide the first, and tensor_parallel the second."
        )

    if shard > 1 and shard % recipe.devices_per_node:
        raise InputError(f"shard_devices must be a multiple of a node's {recipe.devices_per_node} devices.")

    def fits(nodes: int) -> bool:
        devices = nodes * recipe.devices_per_node
        replicas, rest = divmod(devices, tensor * pipeline * context)
        # The experts divide a stage's devices in a way of their own.
        if rest or devices % (pipeline * experts * expert_tensor) or replicas % shard:
            return False
        # An interleaved pipeline takes its micro-batches in groups of its depth.
        group = micro_batch * replicas * (pipeline if stages > 1 else 1)
        return "batch_size" not in recipe.settings or batch % group == 0

    return list(filter(fits, range(1, MAX_NODES + 1)))


def _serving_nodes(recipe: Recipe) -> list[int]:
    """A server takes as many nodes as hold its one copy of the model."""
    devices = _count(recipe, "tensor_parallel") * _count(recipe, "pipeline_parallel")
    nodes = math.ceil(devices / recipe.devices_per_node)
    if nodes > 1 and recipe.machine.is_single:
        raise InputError(
            f"{recipe.name} would take {devices} GPUs, and {recipe.machine.name} has {recipe.machine.gpus} and no fast "
            "network. Lower tensor_parallel or pipeline_parallel, or choose another `machine` in a recipe of your own."
        )
    return [nodes]


def check_nodes(recipe: Recipe) -> None:
    usable = usable_nodes(recipe)
    if recipe.nodes in usable:
        return
    fewer = [nodes for nodes in usable if nodes < recipe.nodes]
    more = [nodes for nodes in usable if nodes > recipe.nodes]
    nearest = fewer[-1:] + more[:1]
    layout = ", ".join(f"{key}={recipe.settings[key]}" for key in COUNTS if recipe.settings.get(key, "1") != "1")
    with_layout = f" with {layout}" if layout else ""
    advice = f"The nearest that work: {' or '.join(map(str, nearest))}" if nearest else "No number works with them"
    if recipe.workload != "serve" or layout:
        advice += ". Or change those with --set"
    raise InputError(f"{recipe.name} can't use {recipe.nodes:,} nodes{with_layout}. {advice}.")


def _count(recipe: Recipe, key: str) -> int:
    text = recipe.settings.get(key, "1")
    if not (text.isascii() and text.isdigit() and 0 < int(text[:12]) < 10**9):
        raise InputError(f"{recipe.name}: {key} must be a whole number above zero, but is {text!r}.")
    return int(text)
