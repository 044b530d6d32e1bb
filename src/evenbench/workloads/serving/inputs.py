"""What a load's requests are made from."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from evenbench.errors import EvenbenchError, InputError
from evenbench.loadgen.conversations import Conversation
from evenbench.loadgen.prompts import Prompts, common_words
from evenbench.loadgen.tokenizer import Tokenizer
from evenbench.models import hub
from evenbench.util.progress import Progress
from evenbench.workloads.serving import prompt_files, traces

#: With fewer, prompts would begin alike too often.
FEWEST_WORDS = 32
#: Room for what a chat template puts around a later turn, with any call of a tool.
TURN_TOKENS = 64


@dataclass
class Inputs:
    params: dict[str, Any]
    tokenizer: str | None = None
    words: list[str] = field(default_factory=common_words)
    prompts: prompt_files.PreparedPrompts | None = None
    trace: traces.Trace | None = None
    warnings: list[str] = field(default_factory=list)

    def for_load(self, seed: str) -> Prompts:
        return Prompts(
            seed,
            self.words,
            self.params["input_tokens"],
            self.params["output_tokens"] or 0,
            self.params["prefix_tokens"],
            file=self.prompts.file if self.prompts else None,
            conversation=self.conversation,
            texts=self.params["texts"] or 0,
        )

    @property
    def conversation(self) -> Conversation:
        params = self.params
        pause_s = params["think_time"] or 0
        return Conversation(params["session_turns"], params["system_tokens"], params["tool_turns"], pause_s)

    @property
    def longest(self) -> int:
        """The number of the request with the longest prompt."""
        return self.prompts.longest if self.prompts else self.conversation.turns - 1

    @property
    def longest_exchange(self) -> int:
        """The most tokens of a prompt and its reply."""
        asked = self.prompts.longest_exchange if self.prompts else synthetic_tokens(self.params)
        traced = 0 if self.trace is None else int(self.trace.schedule[:, 1:].max(axis=0).sum())
        return traced + asked + TURN_TOKENS * (self.conversation.turns - 1)


def synthetic_tokens(params: dict[str, Any]) -> int:
    """Count the tokens of a whole synthetic conversation, with its last reply."""
    exchange = params["input_tokens"] + (params["output_tokens"] or 0)
    return int(params["system_tokens"] + params["session_turns"] * exchange)


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def inputs_of(params: dict[str, Any], progress: Progress) -> Inputs:
    inputs = Inputs(params)
    name = params["model"] if params["tokenizer"] == "auto" else params["tokenizer"]
    if is_gguf(name):
        inputs.warnings.append("With a GGUF file, prompts are counted in words. For exact lengths, give a `tokenizer`.")
    # A server's own name for its model, such as gpt-4o, is nothing to look up.
    elif name != "none" and (params["tokenizer"] != "auto" or "/" in name):
        try:
            inputs.tokenizer = str(hub.tokenizer_file(name, progress))
        except EvenbenchError as error:
            if params["tokenizer"] != "auto":
                raise InputError(f"{str(error).rstrip('.')}.") from None
            inputs.warnings.append(f"Without the model's tokenizer, prompts are counted in words. {error}")
    if inputs.tokenizer:
        inputs.words = _single_tokens(inputs.tokenizer, os.stat(inputs.tokenizer).st_mtime_ns)
    if params["trace"]:
        inputs.trace = traces.read(Path(params["trace"]))
    if params["prompts"]:
        lengths = params["input_tokens"], params["output_tokens"]
        path = Path(params["prompts"])
        inputs.prompts = prompt_files.prepared(path, inputs.tokenizer, *lengths, progress, params["session_turns"])
        inputs.warnings += inputs.prompts.warnings
        if inputs.trace and inputs.trace.schedule[:, 1].any():
            inputs.warnings.append("Prompts come from their file, not from the trace's input lengths and prefixes.")
    return inputs


@lru_cache(maxsize=8)
def _single_tokens(file: str, changed_ns: int) -> list[str]:
    """Return the common words that are one token each. `changed_ns` only keeps the cache fresh."""
    words = Tokenizer(file).single_tokens(common_words())
    if len(words) < FEWEST_WORDS:
        raise InputError(f"{file} has too few English words as whole tokens for exact lengths. Give a file of prompts.")
    return words
