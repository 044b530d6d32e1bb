"""The shape of the Llama or Mixtral that is trained. A model that would be built as something else is refused."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from evenbench.errors import InputError
from evenbench.flops.architectures import BUILT_IN, Architecture, look_up
from evenbench.flops.blocks import NotCountable
from evenbench.flops.config_blocks import stack_of
from evenbench.flops.configs import Config

#: A Mistral is a Llama with a window.
MODEL_TYPES = ("llama", "mistral", "mixtral")
BUILT_IN_FAMILIES = ("llama", "mixtral")
#: What the runner builds, whatever a config says.
FIXED = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "tie_word_embeddings": False,
    "attention_dropout": 0,
    "router_jitter_noise": 0,
}


def shape_to_build(params: dict[str, Any], folder: Path = Path()) -> Architecture:
    found = look_up(params["model"], folder)
    try:
        if isinstance(found, dict):
            return _of_config(found, params["sequence_length"])
        if not any(name.startswith(BUILT_IN_FAMILIES) for name, shape in BUILT_IN.items() if shape is found):
            raise NotCountable("it is another design")
    except NotCountable as error:
        raise InputError(
            f"{params['model']} can't be built as a Llama or a Mixtral: {error}. Give one that can, or train it with a "
            "`command`."
        ) from None
    return found


def _of_config(content: dict[str, Any], length: int) -> Architecture:
    if content.get("model_type") not in MODEL_TYPES:
        raise NotCountable(f"its `model_type` is none of {', '.join(MODEL_TYPES)}")
    for key, value in FIXED.items():
        if content.get(key) not in (None, value):
            raise NotCountable(f"its `{key}` is not {str(value).lower()}")
    config = Config(content)
    stack = stack_of(config)
    has_experts = config.has("num_experts")
    shape = Architecture(
        layers=config.size("num_hidden_layers"),
        width=stack.width,
        heads=config.size("num_attention_heads"),
        kv_heads=config.number("num_key_value_heads") or config.size("num_attention_heads"),
        ffn_width=config.size("moe_intermediate_size" if has_experts else "intermediate_size"),
        vocabulary=stack.vocabulary,
        head_width=config.number("head_dim"),
        experts=config.number("num_experts"),
        active_experts=config.number("num_experts_per_tok") or 1,
    )
    if 0 < config.number("sliding_window") < length:
        raise NotCountable(f"its `sliding_window` of {config.number('sliding_window')} is less than a sequence")
    return shape
