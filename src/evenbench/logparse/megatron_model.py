"""Works out a model's blocks from Megatron's settings, whose names NeMo and Megatron-DeepSpeed mostly share."""

from __future__ import annotations

import re
from collections.abc import Callable

from evenbench.flops.blocks import Attention, Block, Experts, LatentAttention, Mamba2, Mlp, NotCountable, Stack
from evenbench.logparse.stated_settings import StatedSettings

GPT2_VOCABULARY = 50257
#: Megatron's Mamba layers have no settings for these.
MAMBA_EXPANSION = 2
MAMBA_KERNEL = 4
GATED = {"swiglu", "quick_geglu", "gated_linear_unit"}
UNPROVED = (
    "attention_chunk_size",
    "decoder_num_layers",
    "experimental_attention_variant",
    "head_wise_attn_gate",
    "heterogeneous_block_specs",
    "heterogeneous_layers_config_encoded_json",
    "heterogeneous_layers_config_path",
    "interleaved_attn_pattern",
    "linear_attention_type",
    "num_experts_switch",
    "retro_add_retriever",
    "vision_pretraining",
)
#: Models whose code, and no setting, gives them other layers.
OWN_LAYERS = re.compile(
    r"building (?:BERT|T5|a multimodal) model|_target_: \S{0,200}(?:Gemma[2-9]|Llama4|(?<!N)VL|Bert|T5)"
)


def megatron_stack(settings: StatedSettings) -> Stack | None:
    if not {"num_layers", "hidden_size", "num_attention_heads"} <= settings.numbers.keys():
        return None
    settings.refuse(*UNPROVED)
    settings.allow("mlp_type", "standard")
    settings.allow("attention_type", "multihead")
    settings.allow("moe_frequency", "1")
    if found := OWN_LAYERS.search(settings.text):
        raise NotCountable(f"no count has been proved for its kind of model ({found[0].split('.')[-1]})")
    blocks = _hybrid_blocks(settings) or _transformer_blocks(settings)
    return Stack(settings.size("hidden_size"), _vocabulary(settings), tuple(blocks))


def _vocabulary(settings: StatedSettings) -> int:
    if stated := settings.numbers.get("override_vocab_size") or settings.numbers.get("vocab_size"):
        return stated
    if found := re.search(r"padded vocab \(size: ([1-9]\d{0,8})\)", settings.text):
        return int(found[1])
    return GPT2_VOCABULARY if "GPT2BPETokenizer" in settings.text else settings.size("vocab_size")


def _transformer_blocks(settings: StatedSettings) -> list[Block]:
    layers = settings.layers("num_layers")
    windows = _windows(settings, layers)
    attentions = {window: _attention(settings, window) for window in set(windows)}
    mlp = _mlp(settings)
    with_experts = _layers_with_experts(settings, layers)
    experts = _experts(settings) if any(with_experts) else mlp
    blocks: list[Block] = []
    for window, has_experts in zip(windows, with_experts, strict=True):
        blocks += [attentions[window], experts if has_experts else mlp]
    return blocks


def _hybrid_blocks(settings: StatedSettings) -> list[Block]:
    """Read a pattern with a letter for each block, in which `|` parts the stages of a pipeline."""
    value = settings.value("hybrid_layer_pattern") or settings.value("hybrid_override_pattern")
    if not value:
        settings.refuse("is_hybrid_model", "hybrid_attention_ratio", "hybrid_mlp_ratio")
        if "mamba" in settings.value("spec"):
            raise NotCountable("it does not state `hybrid_layer_pattern`")
        return []
    settings.refuse("window_size")
    pattern = value.split()[0].strip("\"',}").replace("|", "")
    makers: dict[str, Callable[[StatedSettings], Block]] = {"M": _mamba, "*": _attention, "-": _mlp, "E": _experts}
    if len(pattern) != settings.layers("num_layers") or not makers.keys() >= set(pattern):
        raise NotCountable("its pattern of layers is not one of M, *, - or E for each")
    blocks = {letter: makers[letter](settings) for letter in set(pattern)}
    return [blocks[letter] for letter in pattern]


def _windows(settings: StatedSettings, layers: int) -> list[int]:
    """Return how many keys a token sees in each layer, or 0 for all."""
    sides = settings.integers("window_size")
    if sides is None:
        return [0] * layers
    if isinstance(sides, int) or len(sides) != 2:
        raise NotCountable("its `window_size` is no pair of numbers")
    window = 0 if min(sides) < 0 else sum(sides) + 1
    skipping = settings.integers("window_attn_skip_freq")
    if skipping is None:
        return [window] * layers
    if isinstance(skipping, int):
        return [window if (index + 1) % max(skipping, 1) else 0 for index in range(layers)]
    return [window if is_on else 0 for is_on in _flags(skipping, layers, "window_attn_skip_freq")]


def _layers_with_experts(settings: StatedSettings, layers: int) -> list[bool]:
    if _expert_count(settings) < 2:
        return [False] * layers
    if interval := settings.numbers.get("expert_interval"):  # Megatron-DeepSpeed counts from 1, and Megatron from 0.
        return [(index + 1) % interval == 0 for index in range(layers)]
    frequency = settings.integers("moe_layer_freq") or 1
    if isinstance(frequency, int):
        return [index % frequency == 0 for index in range(layers)]
    return _flags(frequency, layers, "moe_layer_freq")


def _flags(listed: list[int], layers: int, key: str) -> list[bool]:
    if len(listed) != layers:
        raise NotCountable(f"its `{key}` lists {len(listed)} layers, and it has {layers}")
    return [bool(number) for number in listed]


def _attention(settings: StatedSettings, window: int = 0) -> Block:
    numbers = settings.numbers
    heads = settings.size("num_attention_heads")
    if "multi_latent_attention" in settings.switches:
        settings.refuse("window_size", "attention_output_gate")
        return LatentAttention(
            heads=heads,
            query_rank=settings.size("q_lora_rank") if settings.value("q_lora_rank") else 0,
            kv_rank=settings.size("kv_lora_rank"),
            plain_width=settings.size("qk_head_dim"),
            rotary_width=settings.size("qk_pos_emb_head_dim"),
            value_width=settings.size("v_head_dim"),
        )
    # Megatron-LM lists a number of groups even where it uses none.
    groups = None if re.search(r"group_query_attention \.+ False", settings.text) else numbers.get("num_query_groups")
    return Attention(
        heads=heads,
        kv_heads=groups or numbers.get("num_key_value_heads", heads),
        head_width=numbers.get("kv_channels") or settings.size("hidden_size") // heads,
        window=window,
        has_output_gate="attention_output_gate" in settings.switches,
    )


def _mamba(settings: StatedSettings) -> Mamba2:
    head_width = settings.size("mamba_head_dim")
    return Mamba2(
        heads=settings.numbers.get("mamba_num_heads") or MAMBA_EXPANSION * settings.size("hidden_size") // head_width,
        head_width=head_width,
        groups=settings.size("mamba_num_groups"),
        state_width=settings.size("mamba_state_dim"),
        kernel=MAMBA_KERNEL,
    )


def _mlp(settings: StatedSettings) -> Mlp:
    is_gated = bool(GATED & settings.switches.keys()) or "glu" in settings.switches.get("activation", "")
    if is_gated:  # Its default width then depends on the program.
        return Mlp(settings.size("ffn_hidden_size"))
    return Mlp(settings.numbers.get("ffn_hidden_size", 4 * settings.size("hidden_size")), is_gated=False)


def _expert_count(settings: StatedSettings) -> int:
    count = settings.integers("num_moe_experts") or settings.integers("num_experts") or 0
    if isinstance(count, int):
        return count
    if len(set(count)) > 1:
        raise NotCountable("its layers differ in `num_experts`, for which no count has been proved")
    return count[0]


def _experts(settings: StatedSettings) -> Experts:
    numbers = settings.numbers
    mlp = _mlp(settings)
    shared_width = numbers.get("moe_shared_expert_intermediate_size", 0)
    return Experts(
        count=_expert_count(settings),
        active=numbers.get("moe_router_topk") or numbers.get("topk") or settings.size("moe_router_topk"),
        expert=Mlp(numbers.get("moe_ffn_hidden_size", mlp.inner_width), mlp.is_gated),
        shared_width=shared_width,
        has_shared_gate=bool(shared_width) and "moe_shared_expert_gate" in settings.switches,
        latent_width=numbers.get("moe_latent_size", 0),
    )
