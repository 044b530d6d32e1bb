"""Prompts from the user's file: JSON Lines, ShareGPT, or OpenAI's batch format."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from evenbench.datasets import CACHE_NAMESPACE
from evenbench.errors import InputError
from evenbench.loadgen.target import CompletionRequest
from evenbench.loadgen.tokenizer import Tokenizer
from evenbench.util import archives, cache
from evenbench.util.files import sha256_of, short_hash, slug
from evenbench.util.json_files import contents, first_of, records
from evenbench.util.progress import Progress
from evenbench.util.units import count_of
from evenbench.workloads.serving.settings import MAX_TOKENS

MAX_PROMPTS = 20_000
MAX_PREPARED_BYTES = 2**27
DEFAULT_OUTPUT_TOKENS = 128
LONGEST_REPLY = 2048
#: Without a tokenizer.
BYTES_PER_TOKEN = 4
ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant", "bing": "assistant"}
TEXT_KEYS = ("prompt", "question", "instruction", "text", "input")
LENGTH_KEYS = ("output_tokens", "max_tokens", "max_completion_tokens", "output_length")
Turns = list[dict[str, str]]


@dataclass(frozen=True)
class PreparedPrompts:
    file: str
    sha256: str
    #: The line of the longest prompt.
    longest: int
    longest_exchange: int
    warnings: list[str]


@dataclass(frozen=True)
class Exchange:
    turns: Turns
    #: The reply that the file holds, or the length that it asks for.
    reply: str | int | None


def check(path: Path) -> None:
    exchanges = list(_exchanges(path))  # All of them, since a late record may be wrong.
    if not any(exchange.turns for exchange in exchanges):
        raise InputError(f'{path} holds no prompts. Write one a line, as in {{"prompt": "Hello"}}.')


def prepared(
    path: Path, tokenizer: str | None, most_input: int, output: int | None, progress: Progress
) -> PreparedPrompts:
    """Return the file's prompts as requests, one a line, from the cache if they are there."""
    files = archives.files_in(path)
    if tokenizer:
        files.append(Path(tokenizer))
    stats = [file.stat() for file in files]
    stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    entry = cache.Entry(CACHE_NAMESPACE, f"{slug(path.stem)}-{short_hash(str(path), stamps, most_input, output)}")

    def build(folder: Path) -> dict[str, Any]:
        progress.status(f"Reading {path.name}")
        return {"source": str(path), "prompts": _write(path, tokenizer, most_input, output, folder / "prompts.jsonl")}

    return PreparedPrompts(str(entry.path / "prompts.jsonl"), **entry.ensure(build, progress)["prompts"])


def _write(path: Path, tokenizer: str | None, most_input: int, output: int | None, target: Path) -> dict[str, Any]:
    count = Tokenizer(tokenizer).count if tokenizer else lambda text: 1 + len(text.encode()) // BYTES_PER_TOKEN
    lengths: list[tuple[int, int]] = []
    too_long = empty = 0
    warnings = []
    with target.open("wb") as file:
        for exchange in _exchanges(path):
            if len(lengths) == MAX_PROMPTS or file.tell() > MAX_PREPARED_BYTES:
                warnings.append(f"Only the first {len(lengths):,} prompts of {path.name} are used.")
                break
            turns = exchange.turns
            if not turns:
                empty += 1
                continue
            text = "\n".join(turn["content"] for turn in turns)
            tokens = count(text)
            if tokens > most_input:
                too_long += 1
                continue
            reply = exchange.reply
            asked = output or (min(count(reply), LONGEST_REPLY) if isinstance(reply, str) else reply)
            prompt = text if len(turns) == 1 else turns
            request = CompletionRequest(prompt, asked or DEFAULT_OUTPUT_TOKENS, len(text.split()))
            file.write(msgspec.json.encode(request) + b"\n")
            lengths.append((tokens, request.max_tokens))
    if not lengths:
        raise InputError(f"{path} holds no prompt of at most {most_input:,} tokens. Raise `input_tokens`.")
    if too_long:
        warnings.append(f"{path.name}: {count_of(too_long, 'prompt')} over {most_input:,} tokens left out.")
    if empty:
        warnings.append(f"{path.name}: {count_of(empty, 'record')} without a user's turn left out.")
    # An estimate can be half of the true count.
    exchange_tokens = max(tokens * (1 if tokenizer else 2) + asked for tokens, asked in lengths)
    facts = {"sha256": sha256_of(target), "longest": lengths.index(max(lengths)), "longest_exchange": exchange_tokens}
    return facts | {"warnings": warnings}


def _exchanges(path: Path) -> Iterator[Exchange]:
    for name, data in contents(path):
        for place, record in records(name, data):
            try:
                yield _exchange(record)
            except ValueError as error:
                raise InputError(f"{place}: {error}.") from None


def _exchange(record: Any) -> Exchange:
    if isinstance(record, str):
        record = {"prompt": record}
    if not isinstance(record, dict):
        raise ValueError('a record must be an object, such as {"prompt": "Hello"}')
    if isinstance(record.get("body"), dict):  # OpenAI's batch format.
        record = record["body"]
    asked = first_of(record, *LENGTH_KEYS)
    if asked is not None and not (str(asked).removesuffix(".0").isdecimal() and 0 < float(str(asked)) <= MAX_TOKENS):
        raise ValueError(f"the output length {str(asked)[:40]!r} is not a whole number from 1 to {MAX_TOKENS:,}")
    asked = asked and int(float(asked))
    listed = first_of(record, "messages", "conversations", "conversation")
    if listed is None:
        text = first_of(record, *TEXT_KEYS)
        if not isinstance(text, str):
            raise ValueError("it has no text under `prompt`, and no `messages` or `conversations`")
        return Exchange([{"role": "user", "content": text}] if text.strip() else [], asked)
    if not isinstance(listed, list):
        raise ValueError("its conversation is not a list of turns")
    turns = list(map(_turn, listed))
    users = [index for index, turn in enumerate(turns) if turn["role"] == "user" and turn["content"].strip()]
    if not users:
        return Exchange([], None)
    # Of a ShareGPT conversation, the first exchange, as other load generators take it.
    end = users[-1] if "messages" in record else users[0]
    before = [turn for turn in turns[:end] if "messages" in record or turn["role"] == "system"]
    reply = turns[end + 1]["content"] if end + 1 < len(turns) else None
    return Exchange([*before, turns[end]], asked or reply)


def _turn(turn: Any) -> dict[str, str]:
    fields = turn if isinstance(turn, dict) else {}
    role = first_of(fields, "role", "from")
    text = first_of(fields, "content", "value")
    if isinstance(text, list) and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in text):
        text = "".join(part["text"] for part in text)
    if not isinstance(role, str) or not isinstance(text, str):
        raise ValueError("each turn needs a `role` and text as its `content`, or `from` and `value`")
    role = role.strip().lower()
    return {"role": ROLES.get(role, role), "content": text}
