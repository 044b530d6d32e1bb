"""What a log says of its job before the first step."""

from __future__ import annotations

import math
import re
from typing import Any

from evenbench.flops.peaks import accelerator_in
from evenbench.logparse.lines import COLOUR
from evenbench.logparse.precision import OFF, precision_in
from evenbench.logparse.stated_model import model_in
from evenbench.logparse.stated_settings import StatedSettings

#: What is searched of a further file or attempt, for settings and a date.
OPENING_BYTES = 2**18
#: `key: value`, `key : value`, `"key": value` and `key ...... value`.
SETTING = re.compile(r'(?<![\w.-])([a-z][a-z0-9_]{2,40})(?:"?: | : | \.{2,80} )"?\[?([\w.-]{1,40})')
COUNT = re.compile(r"0*[1-9][0-9]{0,11}")
NUMBERS = {
    "batch_size": ("global_batch_size_to_train_on", "global_batch_size"),
    "sequence_length": ("seq_length", "encoder_seq_length", "max_target_length"),
}
SENTENCES = {
    "batch_size": r"global batch size:? +(\d+)|Total train batch size \(.*\) = ([\d,]+)",
    "sequence_length": (
        r"(?:sequence|maximum context) length (\d+), total steps|actual seqlen: +(\d+)"
        r"|Tokens / micro-batch / rank: \d+ x (\d+)"
    ),
    "tokens_per_step": (
        r"DP rank, (\d+) tokens per train step|tokens per iteration will be: ([\d,]+)|Total batch size ([\d,]+) =>"
    ),
    "devices": r"(?:using world size|Num_devices): (\d+)|Starting with (\d+) proc|Found (\d+) devices|rank-\d+/(\d+)",
}
#: Lines of several ranks run into each other, so only one that says it twice is believed.
PEERS = re.compile(r"is connected to (\d{1,9}) peer ranks\. Expected number of connected peer ranks is : \1\b")
MESH = re.compile(r"parallelism: pp=(\d{1,6}), dp_replicate=(\d{1,6}), dp_shard=(\d{1,6}), cp=(\d{1,6}), tp=(\d{1,6})")
DEVICE = re.compile(r"GPU \d+: NVIDIA .{1,40}|CUDA capacity: .{1,40}|device_kind.{1,30}")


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
    facts["precision"] = precision_in(dict(listed), text)
    facts["stated_model"] = model_in(StatedSettings(text, numbers, switches))
    return {name: value for name, value in facts.items() if value}
