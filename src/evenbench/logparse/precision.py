"""The precision of a job's matrix products, from the start of its log."""

from __future__ import annotations

import re

OFF = ("none", "null", "false")
#: Settings whose value names a type.
TYPE_SETTINGS = ("precision", "mixed_precision", "dtype", "mixed_precision_param", "quantization")
#: How torchtitan and nanochat say that layers were quantized.
CONVERSION = re.compile(r"(?:Swapped to|Converted) [^\n]{1,100}|Float8 [^\n]{0,40}training active|FP8 training enabled")
#: The lowest first: a job in a low precision still names bf16, for all that is not a matrix product.
LOW_PRECISIONS = {
    "fp4": re.compile(r"(?:\b|_|nv|mx)fp4|float4"),
    "fp8": re.compile(r"(?:\b|_|mx)fp8|float8|transformer-engine"),
    "int8": re.compile(r"\bint8"),
}


def precision_in(settings: dict[str, str], text: str) -> str | None:
    """Name the precision of the matrix products, or None if the log leaves it open."""
    switches = {key for key, value in settings.items() if value not in OFF}
    said = [settings[key] for key in TYPE_SETTINGS if key in switches]
    said += re.findall(r"--training\.(?:dtype|mixed_precision_param)[= ](\w+)", text)
    said += switches & {"fp4", "fp8", "fp8_e4m3", "bf16", "fp16"}
    if "fp8_hybrid" in switches and "fp8" not in settings:  # Where both exist, it only chooses the format.
        said.append("fp8")
    types = " ".join(said)
    conversions = " ".join(CONVERSION.findall(text)).lower()
    for precision, pattern in LOW_PRECISIONS.items():
        if pattern.search(types) or pattern.search(conversions):
            return precision
    # It is quantized in some other way. torchtitan then states no MFU.
    if "quantization" in switches or "mfu: N/A" in text:
        return None
    if "bf16" in types or "bfloat16" in types:
        return "bf16"
    return "fp16" if "16" in types else None
