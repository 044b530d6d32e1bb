"""Prompts from the user's file, made ready to send."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from evenbench.datasets import CACHE_NAMESPACE
from evenbench.errors import InputError
from evenbench.loadgen.prompts import common_words
from evenbench.loadgen.target import CompletionRequest
from evenbench.loadgen.tokenizer import Tokenizer
from evenbench.util import archives, cache
from evenbench.util.files import sha256_of, short_hash, slug, stamp_of
from evenbench.util.json_files import contents, records
from evenbench.util.progress import Progress
from evenbench.util.units import count_of
from evenbench.workloads.serving.prompt_records import Exchange, Turn, exchanges_of

MAX_PROMPTS = 20_000
MAX_PREPARED_BYTES = 2**27
DEFAULT_OUTPUT_TOKENS = 128
LONGEST_REPLY = 2048
#: Without a tokenizer.
BYTES_PER_TOKEN = 4
#: Raised when a file would be read otherwise, so that the cache is not used.
LAYOUT = 3


@dataclass(frozen=True)
class PreparedPrompts:
    file: str
    sha256: str
    #: The line of the longest prompt.
    longest: int
    longest_exchange: int
    warnings: list[str]


def check(path: Path) -> None:
    if not sum(map(len, _conversations(path, 1))):  # All of them, since a late record may be wrong.
        raise InputError(f'{path} holds no prompts. Write one a line, as in {{"prompt": "Hello"}}.')


def prepared(
    path: Path, tokenizer: str | None, most_input: int, output: int | None, progress: Progress, turns: int = 1
) -> PreparedPrompts:
    """Return the file's prompts as requests, one a line and `turns` for each conversation, perhaps from the cache."""
    files = archives.files_in(path)
    if tokenizer:
        files.append(Path(tokenizer))
    stamps = [stamp_of(file) for file in files]
    version = short_hash(str(path), stamps, most_input, output, turns, LAYOUT)
    entry = cache.Entry(CACHE_NAMESPACE, f"{slug(path.stem)}-{version}")

    def build(folder: Path) -> dict[str, Any]:
        progress.status(f"Reading {path.name}")
        facts = _write(path, tokenizer, most_input, output, turns, folder / "prompts.jsonl")
        return {"source": str(path), "prompts": facts}

    return PreparedPrompts(str(entry.path / "prompts.jsonl"), **entry.ensure(build, progress)["prompts"])


def _write(
    path: Path, tokenizer: str | None, most_input: int, output: int | None, turns: int, target: Path
) -> dict[str, Any]:
    count = Tokenizer(tokenizer).count if tokenizer else lambda text: 1 + len(text.encode()) // BYTES_PER_TOKEN
    lengths: list[tuple[int, int]] = []
    too_long = too_short = 0
    warnings = []
    with target.open("wb") as file:
        for exchanges in _conversations(path, turns):
            if len(lengths) >= MAX_PROMPTS or file.tell() > MAX_PREPARED_BYTES:
                warnings.append(f"Only the first {len(lengths):,} prompts of {path.name} are used.")
                break
            if len(exchanges) < turns:
                too_short += 1
                continue
            if turns > 1:
                exchanges = [_with_replies(exchange, output or DEFAULT_OUTPUT_TOKENS) for exchange in exchanges]
            sizes = [_prompt_tokens(exchange, count) for exchange in exchanges]
            if max(sizes) > most_input:
                too_long += 1
                continue
            for exchange, tokens in zip(exchanges, sizes, strict=True):
                request = _request(exchange, output, count)
                file.write(msgspec.json.encode(request) + b"\n")
                lengths.append((tokens, request.max_tokens))
    noun = "conversation" if turns > 1 else "prompt"
    if not lengths and too_short and not too_long and turns > 1:
        raise InputError(f"{path} holds no conversation of {turns} turns. Lower `session_turns`.")
    if not lengths:
        raise InputError(f"{path} holds no {noun} of at most {most_input:,} tokens. Raise `input_tokens`.")
    if too_long:
        warnings.append(f"{path.name}: {count_of(too_long, noun)} over {most_input:,} tokens left out.")
    if too_short:
        lack = f"of fewer than {turns} turns" if turns > 1 else "without a user's turn"
        warnings.append(f"{path.name}: {count_of(too_short, 'record')} {lack} left out.")
    # An estimate can be half of the true count.
    exchange_tokens = max(tokens * (1 if tokenizer else 2) + asked for tokens, asked in lengths)
    facts = {"sha256": sha256_of(target), "longest": lengths.index(max(lengths)), "longest_exchange": exchange_tokens}
    return facts | {"warnings": warnings}


def _text_of(exchange: Exchange) -> str:
    return "\n".join(turn["content"] for turn in exchange.turns)


def _prompt_tokens(exchange: Exchange, count: Callable[[str], int]) -> int:
    tool_parts = [exchange.tools, *(turn.get("tool_calls") for turn in exchange.turns)]
    return count(_text_of(exchange)) + sum(count(json.dumps(part)) for part in tool_parts if part)


def _request(exchange: Exchange, output: int | None, count: Callable[[str], int]) -> CompletionRequest:
    text = _text_of(exchange)
    reply = exchange.reply
    asked = output or (min(count(reply), LONGEST_REPLY) if isinstance(reply, str) and reply else reply)
    prompt = text if exchange.turns == [{"role": "user", "content": text}] else exchange.turns
    return CompletionRequest(prompt, int(asked or DEFAULT_OUTPUT_TOKENS), len(text.split()), exchange.tools)


def _with_replies(exchange: Exchange, tokens: int) -> Exchange:
    """Put a reply of common words between two questions in a row, as MT-Bench has only questions."""
    turns: list[Turn] = []
    for turn in exchange.turns:
        if turns and turns[-1]["role"] == turn["role"] == "user":
            words = random.Random(turns[-1]["content"]).choices(common_words(), k=tokens)
            turns.append({"role": "assistant", "content": " ".join(words)})
        turns.append(turn)
    return replace(exchange, turns=turns)


def _conversations(path: Path, turns: int) -> Iterator[list[Exchange]]:
    for name, data in contents(path):
        for place, record in records(name, data):
            try:
                yield exchanges_of(record, turns)
            except ValueError as error:
                raise InputError(f"{place}: {error}.") from None
