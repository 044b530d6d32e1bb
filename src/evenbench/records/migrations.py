"""What the first runs of a format did not store, filled in as it was when they were made."""

from __future__ import annotations

#: By workload, or else by family. A plug-in's settings all count as work.
NOT_WORK_IN_FORMAT_1 = {
    "nets": ["devices", "grade_every"],
    "foundation": ["grade_every", "remote_code"],
    "serving": ["lengths", "warmup", "stall", "processes"],
    "spark": ["loading", "repartition", "master", "memory", "conf"],
    "pretrain": [
        *("devices", "micro_batch_size", "shard_devices", "layers_per_unit", "recompute"),
        *("checkpoint_every", "checkpoint_mode", "checkpoint_to", "hang_timeout", "max_restarts"),
    ],
    "logged-training": ["steps", "accelerator", "devices", "precision", "peak_tflops"],
}
#: By workload: the settings that it gained later, with the values that earlier runs had in effect.
LATER_SETTINGS: dict[str, dict[str, object]] = {
    "llm-serve": {"session_turns": 1, "think_time": None, "system_tokens": 0, "tool_turns": 0, "texts": None},
}


def not_work_of(workload: str | None, family: str | None) -> list[str]:
    of_family = NOT_WORK_IN_FORMAT_1.get(family or "", [])
    return ["quality_margin", *NOT_WORK_IN_FORMAT_1.get(workload or "", of_family)]
