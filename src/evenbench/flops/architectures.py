"""Decoder-only transformers by their shapes."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenbench.errors import InputError, suggest
from evenbench.util.files import typed_path
from evenbench.util.text import decode

MAX_CONFIG_BYTES = 2**20
UNGATED = ("gpt2", "gpt_neox", "gptj", "opt", "bloom", "falcon", "mpt", "phi", "starcoder2", "nemotron")
#: Keys of designs that the formula does not cover: latent attention, state spaces, an encoder, dense first layers.
UNCOVERED = ("kv_lora_rank", "state_size", "mamba_d_state", "is_encoder_decoder", "first_k_dense_replace")


@dataclass(frozen=True)
class Architecture:
    layers: int
    width: int
    heads: int
    kv_heads: int
    ffn_width: int
    vocabulary: int
    is_gated: bool = True
    head_width: int = 0
    #: 0 for a dense model.
    experts: int = 0
    active_experts: int = 1

    def flops_per_sample(self, length: int) -> float:
        """Count the FLOPs of one sequence's forward and backward pass.

        A multiply-add is 2. Attention counts in full, and recomputation not at all.
        """
        head = self.head_width or self.width // self.heads
        attention = 2 * self.width * head * (self.heads + self.kv_heads) + 2 * length * self.heads * head
        matrices = 3 if self.is_gated else 2
        feed_forward = matrices * self.active_experts * self.width * self.ffn_width
        layer = attention + feed_forward + self.width * self.experts
        return 6.0 * length * (self.layers * layer + self.width * self.vocabulary)


BUILT_IN = {
    "llama-tiny": Architecture(2, 64, 4, 2, 128, 256),
    "mixtral-tiny": Architecture(2, 64, 4, 2, 128, 256, experts=4, active_experts=2),
    "gpt3-175b": Architecture(96, 12288, 96, 96, 49152, 50257, is_gated=False),
    "llama-2-7b": Architecture(32, 4096, 32, 32, 11008, 32000),
    "llama-2-70b": Architecture(80, 8192, 64, 8, 28672, 32000),
    **dict.fromkeys(("llama-3-8b", "llama-3.1-8b"), Architecture(32, 4096, 32, 8, 14336, 128256)),
    **dict.fromkeys(("llama-3-70b", "llama-3.1-70b"), Architecture(80, 8192, 64, 8, 28672, 128256)),
    "llama-3.1-405b": Architecture(126, 16384, 128, 8, 53248, 128256),
    "mixtral-8x7b": Architecture(32, 4096, 32, 8, 14336, 32000, experts=8, active_experts=2),
    "qwen2.5-32b": Architecture(64, 5120, 40, 8, 27648, 152064),
    "qwen3-14b": Architecture(40, 5120, 40, 8, 17408, 151936),
}


def built_in(name: str) -> Architecture | None:
    def bare(text: str) -> str:
        return re.sub(r"[\W_]", "", text.lower())

    return next((shape for known, shape in BUILT_IN.items() if bare(known) == bare(name)), None)


def architecture_of(name: str, folder: Path = Path()) -> Architecture:
    """Return the architecture of a built-in name, or of a config.json or its folder."""
    path = folder / typed_path(name)
    path = path / "config.json" if path.is_dir() else path
    if not path.is_file():
        if found := built_in(name):
            return found
        raise InputError(f"unknown model {name!r}. {suggest(name, BUILT_IN)} Or give the path of a config.json.")
    with path.open("rb") as file:
        text = decode(file.read(MAX_CONFIG_BYTES), str(path))
    try:
        return _of_config(json.loads(text))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is no config.json of a model that can be counted: {error}.") from None


def _of_config(config: dict[str, Any]) -> Architecture:
    config = config.get("text_config") or config
    if key := next(filter(config.get, (*UNCOVERED, "shared_expert_intermediate_size", "n_shared_experts")), None):
        raise ValueError(f"the formula does not cover `{key}`. Give --flops-per-sample")

    def number(*keys: str, default: int | None = None) -> int:
        value = next((config[key] for key in keys if config.get(key)), default)
        if type(value) is not int or not 0 <= value < 10**8:
            raise ValueError(f"it has no whole number as `{keys[0]}`")
        return value

    width = number("hidden_size", "n_embd")
    heads = number("num_attention_heads", "n_head")
    experts = number("num_local_experts", "num_experts", default=0)
    return Architecture(
        layers=number("num_hidden_layers", "n_layer"),
        width=width,
        heads=heads,
        kv_heads=number("num_key_value_heads", default=heads),
        ffn_width=number("moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim", default=4 * width),
        vocabulary=number("vocab_size"),
        is_gated=config.get("model_type") not in UNGATED,
        head_width=number("head_dim", default=0),
        experts=experts,
        active_experts=number("num_experts_per_tok") if experts else 1,
    )
