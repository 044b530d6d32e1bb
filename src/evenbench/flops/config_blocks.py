"""Works out a model's blocks from its config. A rule applies to the model types that have its settings."""

from __future__ import annotations

from typing import Any

from evenbench.flops.blocks import (
    Attention,
    Block,
    Experts,
    GatedDeltaNet,
    LatentAttention,
    Mamba2,
    Mlp,
    Projection,
    Stack,
)
from evenbench.flops.configs import Config

FULL = "full_attention"
#: transformers calls state-space layers so too.
LINEAR = "linear_attention"
OLDER_NAMES = {"attention": FULL, "mamba": LINEAR, "*": FULL, "M": LINEAR, "-": "mlp", "E": "moe"}


def stack_of(config: Config) -> Stack:
    blocks: list[Block] = []
    for index, kind in enumerate(_layer_kinds(config)):
        blocks.append(_first_block(config, kind))
        if not config.type.has_one_block_a_layer:
            blocks.append(_experts(config) if _has_experts(config, index) else _mlp(config))
    if any(name.endswith(("ForMaskedLM", "ForPreTraining")) for name in config.classes):
        blocks.append(Projection())
    width = config.size("hidden_size")
    if config.number("word_embed_proj_dim") not in (0, width):
        raise config.fault("word_embed_proj_dim", "differs from its width, for which no count has been proved")
    return Stack(width, config.size("vocab_size"), tuple(blocks))


def _layer_kinds(config: Config) -> list[str]:
    if config.has("hybrid_override_pattern"):
        kinds = config.items("layer_types") or config.items("hybrid_override_pattern")
        if not kinds:
            raise config.fault("hybrid_override_pattern", "is missing")
    else:
        layers = range(config.size("num_hidden_layers"))
        kinds = _per_layer(config, "layer_types") or [_usual_kind(config, index) for index in layers]
    return [OLDER_NAMES.get(kind, kind) for kind in kinds]


def _per_layer(config: Config, key: str) -> list[Any] | None:
    items = config.items(key)
    if items and len(items) != config.size("num_hidden_layers"):
        raise config.fault(key, f"lists {len(items)} layers, and it has {config.size('num_hidden_layers')}")
    return items


def _usual_kind(config: Config, index: int) -> str:
    """Name the kind of a layer, for a config that does not list them."""
    local = config.type.local_layers
    if local != LINEAR and not _window(config):
        return FULL
    if has_rope := _per_layer(config, "no_rope_layers"):  # Despite its name.
        return local if has_rope[index] else FULL
    if config.has("full_attention_interval"):
        return local if (index + 1) % config.size("full_attention_interval") else FULL
    if index in (config.items("attn_layer_indices") or []) or index < config.number("max_window_layers"):
        return FULL
    return local


def _window(config: Config) -> int:
    if config.has("use_sliding_window") and not config.switch("use_sliding_window"):
        return 0
    return config.number("sliding_window")


def _first_block(config: Config, kind: str) -> Block:
    if kind == FULL and config.has("num_attention_heads"):
        return _latent_attention(config) if config.has("kv_lora_rank") else _attention(config, window=0)
    if kind == config.type.local_layers:
        if kind == LINEAR:
            return _mamba(config) if config.has("mamba_d_state") else _delta_net(config)
        if _window(config):
            return _attention(config, _window(config))
    if config.has("hybrid_override_pattern") and kind in ("mlp", "moe"):
        return _experts(config) if kind == "moe" else _mlp(config)
    key = "hybrid_override_pattern" if config.is_given("hybrid_override_pattern") else "layer_types"
    raise config.fault(key, f"has {str(kind)[:40]!r}, for which no count has been proved with its other settings")


def _attention(config: Config, window: int) -> Attention:
    heads = config.size("num_attention_heads")
    kv_heads = config.number("num_key_value_heads") or heads
    if config.has("multi_query") and not config.switch("new_decoder_architecture"):
        kv_heads = 1 if config.switch("multi_query") else heads
    if heads % kv_heads:
        raise config.fault("num_key_value_heads", f"is {kv_heads}, which does not divide its {heads} heads")
    head_width = config.number("head_dim") or config.size("hidden_size") // heads
    if not head_width:
        raise config.fault("hidden_size", f"is too small for {heads} heads")
    return Attention(heads, kv_heads, head_width, window, config.type.has_attention_gate)


def _latent_attention(config: Config) -> LatentAttention:
    return LatentAttention(
        heads=config.size("num_attention_heads"),
        query_rank=config.number("q_lora_rank"),
        kv_rank=config.size("kv_lora_rank"),
        plain_width=config.size("qk_nope_head_dim"),
        rotary_width=config.size("qk_rope_head_dim"),
        value_width=config.size("v_head_dim"),
    )


def _delta_net(config: Config) -> GatedDeltaNet:
    return GatedDeltaNet(
        key_heads=config.size("linear_num_key_heads"),
        key_width=config.size("linear_key_head_dim"),
        value_heads=config.size("linear_num_value_heads"),
        value_width=config.size("linear_value_head_dim"),
        kernel=config.size("linear_conv_kernel_dim"),
    )


def _mamba(config: Config) -> Mamba2:
    heads = config.size("mamba_n_heads")
    inner = config.number("mamba_expand") * config.size("hidden_size")
    head_width = config.number("mamba_d_head") or inner // heads
    if not head_width or (config.has("mamba_expand") and heads * head_width != inner):
        raise config.fault("mamba_n_heads", "and their width don't fit its other sizes")
    return Mamba2(
        heads=heads,
        head_width=head_width,
        groups=config.size("mamba_n_groups"),
        state_width=config.size("mamba_d_state"),
        kernel=config.size("mamba_d_conv"),
    )


def _mlp(config: Config) -> Mlp:
    if config.type.defaults["intermediate_size"]:
        return Mlp(config.size("intermediate_size"), config.type.has_gated_mlp)
    return Mlp(config.number("intermediate_size") or 4 * config.size("hidden_size"), config.type.has_gated_mlp)


def _has_experts(config: Config, index: int) -> bool:
    if not config.has("num_experts"):
        return False
    if not config.has("intermediate_size"):  # The type has no dense layers.
        return True
    if not config.number("num_experts"):
        return False
    if kinds := _per_layer(config, "mlp_layer_types"):
        if kinds[index] not in ("dense", "sparse"):
            raise config.fault("mlp_layer_types", "may only have 'dense' and 'sparse'")
        return bool(kinds[index] == "sparse")
    listed = config.items("moe_layers")
    if listed is not None:
        return index in listed
    if index < config.number("first_k_dense_replace") or index in (config.items("mlp_only_layers") or []):
        return False
    return not config.has("decoder_sparse_step") or (index + 1) % config.size("decoder_sparse_step") == 0


def _experts(config: Config) -> Experts:
    count = config.size("num_experts")
    active = config.size("num_experts_per_tok")
    if active > count:
        raise config.fault("num_experts_per_tok", f"is {active}, and it has only {count} experts")
    inner = config.size("moe_intermediate_size")
    return Experts(
        count=count,
        active=active,
        expert=Mlp(inner, config.type.has_gated_mlp),
        shared_width=config.number("shared_expert_intermediate_size") + config.number("n_shared_experts") * inner,
        has_shared_gate=config.type.has_shared_expert_gate,
        latent_width=config.number("moe_latent_size"),
    )
