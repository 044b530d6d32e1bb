"""What a log says of its job before the first step."""

from __future__ import annotations

import math
import re
from typing import Any

from evenbench.flops.architectures import Architecture, built_in
from evenbench.flops.peaks import accelerator_in
from evenbench.logparse.lines import COLOUR

#: `key: value`, `key : value`, `"key": value` and `key ...... value`.
SETTING = re.compile(r'(?<![\w.-])([a-z][a-z0-9_]{2,40})(?:"?: | : | \.{2,80} )"?\[?([\w.-]{1,40})')
COUNT = re.compile(r"0*[1-9][0-9]{0,11}")
NUMBERS = {
    "batch_size": ("global_batch_size_to_train_on", "global_batch_size"),
    "sequence_length": ("seq_length", "encoder_seq_length", "max_target_length"),
}
SENTENCES = {
    "batch_size": r"global batch size:? +(\d+)|Total train batch size \(.*\) = ([\d,]+)",
    "sequence_length": r"sequence length (\d+), total steps|actual seqlen: +(\d+)",
    "devices": r"(?:using world size|Num_devices): (\d+)|Starting with (\d+) proc|Found (\d+) devices|rank-\d+/(\d+)",
}
#: Lines of several ranks run into each other, so only one that says it twice is believed.
PEERS = re.compile(r"is connected to (\d{1,9}) peer ranks\. Expected number of connected peer ranks is : \1\b")
MESH = re.compile(r"parallelism: pp=(\d{1,6}), dp_replicate=(\d{1,6}), dp_shard=(\d{1,6}), cp=(\d{1,6}), tp=(\d{1,6})")
DEVICE = re.compile(r"GPU \d+: NVIDIA .{1,40}|CUDA capacity: .{1,40}|device_kind.{1,30}")
MODEL = re.compile(r"Building (\w+ [\w.]+)|Config param model_name: ([\w.-]+)")
FLOAT8 = re.compile(r"Swapped to (Float8|MXFP8)|Float8 .*training active")
UNCOVERED = {"multi_latent_attention", "moe_shared_expert_intermediate_size", "hybrid_override_pattern"}
OFF = ("none", "null", "false")


def facts_in(head: bytes) -> dict[str, Any]:
    """Find the job's batch size, devices, precision and architecture in the start of its log.

    Of several values the last counts, since programs print their defaults first.
    """
    text = COLOUR.sub(b"", head).decode(errors="replace")
    listed = [(key, value.lower()) for key, value in SETTING.findall(text)]
    switches = {key: value for key, value in dict(listed).items() if value not in OFF}
    numbers = {key: int(value) for key, value in listed if COUNT.fullmatch(value)}
    facts: dict[str, Any] = {name: next(filter(None, map(numbers.get, keys)), None) for name, keys in NUMBERS.items()}
    for name, pattern in SENTENCES.items():
        for groups in re.findall(pattern, text)[-1:]:
            facts[name] = int("".join(groups).replace(",", "")[:12] or 0)
    if mesh := MESH.search(text):
        facts["devices"] = math.prod(map(int, mesh.groups()))
    facts.setdefault("devices", max((int(peers) + 1 for peers in PEERS.findall(text)), default=None))
    facts["accelerator"] = next(filter(None, map(accelerator_in, DEVICE.findall(text))), None)
    facts["precision"] = _precision(switches, text)
    named = (shape for groups in MODEL.findall(text) if (shape := built_in("".join(groups))))
    facts["architecture"] = _architecture(numbers, switches, text) or next(named, None)
    return {name: value for name, value in facts.items() if value}


def _precision(switches: dict[str, str], text: str) -> str | None:
    """Name the precision of the matrix products.

    An fp8 job still names bf16, for all that is not a matrix product.
    """
    if {"fp8", "fp8_e4m3"} & switches.keys() or "fp8" in switches.get("quantization", "") or FLOAT8.search(text):
        return "fp8"
    said = " ".join(switches.get(key, "") for key in ("precision", "mixed_precision", "dtype", "mixed_precision_param"))
    said += " ".join(re.findall(r"--training\.(?:dtype|mixed_precision_param)[= ](\w+)", text))
    if "bf16" in switches or "bf16" in said or "bfloat16" in said:
        return "bf16"
    return "fp16" if "fp16" in switches or "16" in said else None


def _architecture(numbers: dict[str, int], switches: dict[str, str], text: str) -> Architecture | None:
    """Read the model's shape by the names of Megatron's settings, which NeMo shares."""
    vocabulary = numbers.get("override_vocab_size") or numbers.get("vocab_size")
    vocabulary = vocabulary or next(map(int, re.findall(r"padded vocab \(size: (\d{1,9})\)", text)), None)
    if not vocabulary and "GPT2BPETokenizer" in text:
        vocabulary = 50257
    shape = [numbers.get(key, 0) for key in ("num_layers", "hidden_size", "num_attention_heads")]
    if not all(shape) or not vocabulary or UNCOVERED & switches.keys():
        return None
    layers, width, heads = shape
    experts = numbers.get("num_moe_experts") or numbers.get("num_experts", 0)
    has_experts = experts > 1
    expert_width = numbers.get("moe_ffn_hidden_size") if has_experts else None
    # Megatron-LM lists a number of groups even where it uses none.
    groups = None if re.search(r"group_query_attention \.+ False", text) else numbers.get("num_query_groups")
    return Architecture(
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=groups or numbers.get("num_key_value_heads", heads),
        ffn_width=expert_width or numbers.get("ffn_hidden_size", 4 * width),
        vocabulary=vocabulary,
        is_gated=bool({"swiglu", "gated_linear_unit"} & switches.keys()) or "glu" in switches.get("activation", ""),
        head_width=numbers.get("kv_channels", 0),
        experts=experts if has_experts else 0,
        active_experts=(numbers.get("moe_router_topk") or numbers.get("topk", 1)) if has_experts else 1,
    )
