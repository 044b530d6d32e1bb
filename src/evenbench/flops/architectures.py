"""The models that `--model` names: the built-in ones, and those of a config.json."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from evenbench.errors import InputError, suggest
from evenbench.flops.blocks import Attention, Block, Experts, Mlp, NotCountable, Stack
from evenbench.flops.config_blocks import stack_of
from evenbench.flops.configs import Config
from evenbench.util.files import typed_path
from evenbench.util.text import decode

MAX_CONFIG_BYTES = 2**20
Model = TypeVar("Model")


@dataclass(frozen=True)
class Architecture:
    """A transformer whose layers are all alike, and attend to the whole sequence."""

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

    def stack(self) -> Stack:
        attention = Attention(self.heads, self.kv_heads, self.head_width or self.width // self.heads)
        mlp = Mlp(self.ffn_width, self.is_gated)
        feed_forward: Block = Experts(self.experts, self.active_experts, mlp) if self.experts else mlp
        return Stack(self.width, self.vocabulary, (attention, feed_forward) * self.layers)

    def flops_per_sample(self, length: int) -> float:
        return self.stack().flops_per_sample(length)

    def parameters(self) -> int:
        """Count the weights of its matrices, with an embedding and an output of their own."""
        all_active = replace(self, active_experts=self.experts).stack()
        return sum(block.multiply_adds(self.width, 0) for block in all_active.blocks) + 2 * self.width * self.vocabulary


BUILT_IN = {
    "llama-tiny": Architecture(2, 64, 4, 2, 128, 256),
    "mixtral-tiny": Architecture(2, 64, 4, 2, 128, 256, experts=4, active_experts=2),
    "gpt2": Architecture(12, 768, 12, 12, 3072, 50257, is_gated=False),
    "gpt2-medium": Architecture(24, 1024, 16, 16, 4096, 50257, is_gated=False),
    "gpt2-large": Architecture(36, 1280, 20, 20, 5120, 50257, is_gated=False),
    "gpt2-xl": Architecture(48, 1600, 25, 25, 6400, 50257, is_gated=False),
    "gpt3-175b": Architecture(96, 12288, 96, 96, 49152, 50257, is_gated=False),
    "llama-2-7b": Architecture(32, 4096, 32, 32, 11008, 32000),
    "llama-2-70b": Architecture(80, 8192, 64, 8, 28672, 32000),
    **dict.fromkeys(("llama-3-8b", "llama-3.1-8b"), Architecture(32, 4096, 32, 8, 14336, 128256)),
    **dict.fromkeys(("llama-3-70b", "llama-3.1-70b"), Architecture(80, 8192, 64, 8, 28672, 128256)),
    "llama-3.1-405b": Architecture(126, 16384, 128, 8, 53248, 128256),
    "mixtral-8x7b": Architecture(32, 4096, 32, 8, 14336, 32000, experts=8, active_experts=2),
    "qwen2.5-32b": Architecture(64, 5120, 40, 8, 27648, 152064),
    "qwen3-14b": Architecture(40, 5120, 40, 8, 17408, 151936),
    "qwen3-30b-a3b": Architecture(48, 2048, 32, 4, 768, 151936, head_width=128, experts=128, active_experts=8),
    "qwen3-235b-a22b": Architecture(94, 4096, 64, 4, 1536, 151936, head_width=128, experts=128, active_experts=8),
    "nemotron-4-340b": Architecture(96, 18432, 96, 8, 73728, 256000, is_gated=False),
}
#: Models whose layers differ, as a config.json has them. A type's defaults are the sizes of its first model.
BUILT_IN_CONFIGS: dict[str, dict[str, Any]] = {
    "deepseek-v3": {"model_type": "deepseek_v3"},
    "gpt-oss-120b": {"model_type": "gpt_oss"},
    "kimi-k2": {
        "model_type": "kimi_k2",
        "vocab_size": 163840,
        "num_attention_heads": 64,
        "n_routed_experts": 384,
        "first_k_dense_replace": 1,
    },
}


def built_in(name: str) -> Architecture | None:
    return _by_name(BUILT_IN, name)


def is_built_in(name: str) -> bool:
    return bool(built_in(name) or _by_name(BUILT_IN_CONFIGS, name))


def _by_name(models: dict[str, Model], name: str) -> Model | None:
    def bare(text: str) -> str:
        return re.sub(r"[\W_]", "", text.lower())

    return next((model for known, model in models.items() if bare(known) == bare(name)), None)


def architecture_of(name: str, folder: Path = Path()) -> Stack:
    """Return the blocks of a built-in name, or of a config.json or its folder."""
    found = look_up(name, folder)
    if isinstance(found, Architecture):
        return found.stack()
    try:
        return stack_of(Config(found))
    except NotCountable as error:
        raise InputError(f"the FLOPs of {name} can't be counted: {error}. Give --flops-per-sample instead.") from None


def look_up(name: str, folder: Path = Path()) -> Architecture | dict[str, Any]:
    """Return the content of a config.json, which its folder may stand for, or else a built-in model."""
    path = folder / typed_path(name)
    path = path / "config.json" if path.is_dir() else path
    if not path.is_file():
        if found := built_in(name) or _by_name(BUILT_IN_CONFIGS, name):
            return found
        advice = suggest(name, [*BUILT_IN, *BUILT_IN_CONFIGS])
        raise InputError(f"unknown model {name!r}. {advice} Or give the path of a config.json.")
    with path.open("rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    advice = "Give the model's config.json."
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES >> 20} MiB for a config. {advice}")
    try:
        content = json.loads(decode(data, str(path)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). {advice}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no JSON object. {advice}")
    return content
