"""transformers' Llama or Mixtral, with the same first weights and batches in every layout."""

from __future__ import annotations

import zlib
from typing import Any

import torch
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from evenbench import trial

#: Above this many weights they are drawn on the device, since a CPU would take minutes.
MOST_DRAWN_ON_CPU = 2 * 10**9
SPREAD = 0.02


def build(shape: dict[str, Any], device: Any) -> Any:
    """Return the model, laid out. It is first made without storage, so that no device ever holds all of it."""
    params = trial.params
    config = {"vocab_size": shape["vocabulary"], "hidden_size": shape["width"], "intermediate_size": shape["ffn_width"]}
    config |= {"num_hidden_layers": shape["layers"], "num_attention_heads": shape["heads"], "use_cache": False}
    config |= {
        "num_key_value_heads": shape["kv_heads"],
        "head_dim": shape["head_width"] or shape["width"] // shape["heads"],
    }
    config |= {"max_position_embeddings": params["sequence_length"]}
    with torch.device("meta"):
        if shape["experts"]:
            experts = {"num_local_experts": shape["experts"], "num_experts_per_tok": shape["active_experts"]}
            model = transformers.MixtralForCausalLM(transformers.MixtralConfig(**config, **experts))
        else:
            model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config))
    if params["recompute"]:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if trial.job["options"].get("layout") == "fsdp":
        _shard(model, device)
    model.to_empty(device=device)
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to(device)
    _initialise(model, device)
    return model.train()


def whole(tensor: Any) -> Any:
    """Gather a sharded tensor. All ranks must call it together."""
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach()


def sample_of(model: Any, count: int) -> dict[str, Any]:
    """Return about `count` values of each tensor, evenly spread."""
    flat = ((name, whole(tensor).flatten()) for name, tensor in model.named_parameters())
    return {name: values[:: len(values) // count | 1].cpu().clone() for name, values in flat}


def batch_of(step: int, rank: int, ranks: int, vocabulary: int) -> Any:
    """Return a rank's share of a step's sequences.

    Each counts upwards by a stride of its own, so there is a loss to lower.
    """
    size = trial.params["batch_size"]
    length = trial.params["sequence_length"]
    generator = torch.Generator().manual_seed(zlib.crc32(f"{trial.seed}/{step}".encode()))
    starts = torch.randint(vocabulary, (size, 1), generator=generator)
    strides = torch.randint(1, 4, (size, 1), generator=generator)
    share = slice(rank * size // ranks, (rank + 1) * size // ranks)
    return (starts[share] + strides[share] * torch.arange(length)) % vocabulary


def _shard(model: Any, device: Any) -> None:
    ranks = torch.distributed.get_world_size()
    unit = trial.params["layers_per_unit"]
    group = trial.params["shard_devices"] or ranks
    sizes = {"replicate": ranks // group, "shard": group} if group < ranks else {"shard": ranks}
    mesh = init_device_mesh(device.type, tuple(sizes.values()), mesh_dim_names=tuple(sizes))
    dtype = torch.bfloat16 if trial.job["precision"] == "bf16" else None
    policy = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)
    layers = list(model.model.layers)
    for first in range(0, len(layers), unit):
        fully_shard(layers[first : first + unit], mesh=mesh, mp_policy=policy)
    fully_shard(model, mesh=mesh, mp_policy=policy)


def _initialise(model: Any, device: Any) -> None:
    place = device if sum(tensor.numel() for tensor in model.parameters()) > MOST_DRAWN_ON_CPU else "cpu"
    for name, tensor in model.named_parameters():
        generator = torch.Generator(place).manual_seed(zlib.crc32(f"{trial.seed}/{name}".encode()))
        values = torch.ones(tensor.shape, device=place)
        if tensor.ndim > 1:
            values.normal_(0, SPREAD, generator=generator)
        values = values.to(device)
        if isinstance(tensor, DTensor):
            values = distribute_tensor(values, tensor.device_mesh, tensor.placements, src_data_rank=None)
        tensor.detach().copy_(values)
