"""Estimates the memory that a job takes, from its config alone."""

from __future__ import annotations

from typing import Any

from evenbench.workloads import Footprint
from evenbench.workloads.foundation.models import LATENTS, Config, first_of, kind_of

#: The values that a layer keeps for each token, in widths of the model.
ACTIVATIONS = 20


def footprint(params: dict[str, Any], config: Config, is_training: bool, is_half: bool) -> Footprint:
    kind = kind_of(params["architecture"])
    shape = config.get("vision_config", config)
    layers = first_of(shape, "num_hidden_layers", "num_layers", "n_layer", "n_layers")
    heads = first_of(shape, "num_attention_heads", default=1)
    head_size = first_of(shape, "head_dim", "attention_head_dim")
    width = first_of(shape, "hidden_size", "n_embd", "dim", default=heads * head_size)
    inner = first_of(shape, "intermediate_size", "mlp_dim", "hidden_dim", default=4 * width)
    vocabulary = first_of(shape, "vocab_size")
    tokens = params.get("sequence_length") or 0
    attended = heads * head_size or width
    attention = 2 * width * attended * (1 + first_of(shape, "num_key_value_heads", default=heads) / heads)
    matrices = (3 if "rms_norm_eps" in shape else 2) * first_of(shape, "num_local_experts", "num_experts", default=1)
    tables = 2 if kind == "causal-lm" and not shape.get("tie_word_embeddings", shape["model_type"] != "mistral") else 1
    parameters = layers * (attention + matrices * width * inner) + tables * vocabulary * width
    scores = 0
    if kind == "stable-diffusion":  # Two streams, each with six modulations.
        parameters = 2 * (parameters + 6 * layers * width**2)
        side, prompt_tokens = LATENTS[params["size"]]
        tokens = (side // 2) ** 2 + prompt_tokens
    elif "patch_size" in shape:
        tokens = (first_of(shape, "image_size") // first_of(shape, "patch_size", default=16)) ** 2
        scores = 3 * heads * tokens**2 * (len(shape.get("global_attn_indexes", ())) if is_training else 1)
    activations = tokens * width * ACTIVATIONS * (layers if is_training else 1) + scores
    if kind == "causal-lm":  # Frozen weights, in the precision of the work.
        least = parameters * (2 if is_half else 4)
        activations += 4 * tokens * vocabulary
    else:  # With gradients and Adam's two moments.
        least = parameters * (16 if is_training else 4)
    return Footprint(int(least), int(least + params["batch_size"] * activations * (2 if is_half else 4)))
