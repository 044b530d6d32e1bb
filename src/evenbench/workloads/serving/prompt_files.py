"""Prompts from the user's file, made ready to send."""

from __future__ import annotations

import json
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
from evenbench.util.json_files import contents, records
from evenbench.util.progress import Progress
from evenbench.util.units import count_of
from evenbench.workloads.serving.prompt_records import Exchange, exchange_of

MAX_PROMPTS = 20_000
MAX_PREPARED_BYTES = 2**27
DEFAULT_OUTPUT_TOKENS = 128
LONGEST_REPLY = 2048
#: Without a tokenizer.
BYTES_PER_TOKEN = 4
#: Raised when a file would be read otherwise, so that the cache is not used.
LAYOUT = 2


@dataclass(frozen=True)
class PreparedPrompts:
    file: str
    sha256: str
    #: The line of the longest prompt.
    longest: int
    longest_exchange: int
    warnings: list[str]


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
    version = short_hash(str(path), stamps, most_input, output, LAYOUT)
    entry = cache.Entry(CACHE_NAMESPACE, f"{slug(path.stem)}-{version}")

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
            tool_parts = [exchange.tools, *(turn.get("tool_calls") for turn in turns)]
            tokens = count(text) + sum(count(json.dumps(part)) for part in tool_parts if part)
            if tokens > most_input:
                too_long += 1
                continue
            reply = exchange.reply
            asked = output or (min(count(reply), LONGEST_REPLY) if isinstance(reply, str) else reply)
            prompt = text if turns == [{"role": "user", "content": text}] else turns
            request = CompletionRequest(prompt, asked or DEFAULT_OUTPUT_TOKENS, len(text.split()), exchange.tools)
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
                yield exchange_of(record)
            except ValueError as error:
                raise InputError(f"{place}: {error}.") from None
