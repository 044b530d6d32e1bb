"""Tells a file's format from its content, and reads it in one pass."""

from __future__ import annotations

import hashlib
import json
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from evenbench.errors import InputError
from evenbench.logparse.consoles import CONSOLES
from evenbench.logparse.hugging_face import TrainerConsole, read_state
from evenbench.logparse.lines import JSON, blocks, date_in
from evenbench.logparse.mlperf import MlPerf
from evenbench.logparse.serving_results import ServingResult, is_result, read_result
from evenbench.logparse.settings import facts_in
from evenbench.logparse.steps import Log
from evenbench.util import archives
from evenbench.util.progress import Progress
from evenbench.util.text import decode

#: What is kept of the text before the first step, in which the job's settings stand, and of a further file's.
HEAD_BYTES, OPENING_BYTES = 2**24, 2**18
MAX_DOCUMENT_BYTES = 2**27
NOT_BLANK = re.compile(r"\S")
FORMATS = "NeMo, Megatron-LM, MaxText, torchtitan, Hugging Face and MLPerf logs, and vLLM's and SGLang's result files"


class Reader(Protocol):
    @property
    def framework(self) -> str: ...

    def first_in(self, block: bytes) -> int | None:
        """Return where its first step ends, if the text is of this format."""

    def read(self, block: bytes, log: Log, file: str) -> None: ...


@dataclass
class ParsedJob:
    log: Log = field(default_factory=Log)
    results: list[ServingResult] = field(default_factory=list)
    sha256: str = ""


class Digest:
    """Hashes a block on another core while this one reads it."""

    def __init__(self) -> None:
        self._hash, self._busy = hashlib.sha256(), threading.Thread()
        self._busy.start()

    def update(self, block: bytes) -> None:
        self._busy.join()
        self._busy = threading.Thread(target=self._hash.update, args=[block])
        self._busy.start()

    def hexdigest(self) -> str:
        self._busy.join()
        return self._hash.hexdigest()


def read_job(paths: Sequence[Path], progress: Progress) -> ParsedJob:
    """Read the files of one job: its ranks', or its attempts'."""
    content, digest, size = ParsedJob(), Digest(), 0
    reader: Reader | None = None
    head: list[bytes] = []
    for file in _in_order(paths):
        for name, stream in archives.members(file):
            with archives.reading(name):
                parts = blocks(stream)
                first = next(parts, b"")
                if reader and "architecture" not in content.log.facts:  # One rank prints settings, and another steps.
                    content.log.facts = facts_in(first[:OPENING_BYTES]) | content.log.facts
                for block in _unless_documents(first, parts, content, digest, name):
                    digest.update(block)
                    progress.status(f"Reading {Path(name).name}: {(size := size + len(block)) / 1e6:,.0f} MB")
                    if reader:
                        reader.read(block, content.log, name)
                    elif reader := _begin(head, block, content.log, name):
                        head = []
                    else:
                        head.append(block)
                        while sum(map(len, head)) > HEAD_BYTES and head[2:]:
                            del head[len(head) // 2]
    if not content.results and not content.log.framework:
        raise InputError(f"{paths[0]}: no step in a known format. evenbench reads {FORMATS}.")
    content.sha256 = digest.hexdigest()
    return content


def _in_order(paths: Sequence[Path]) -> list[Path]:
    """By their first dates if all have one. Otherwise as given, and a folder's by name."""
    files = [file for path in paths for file in sorted(archives.files_in(path), key=_in_counting_order)]
    dates = {}
    for file in files if files[1:] else ():
        for name, stream in islice(archives.members(file), 1):
            with archives.reading(name):
                moments = map(date_in, stream.read(OPENING_BYTES).splitlines())
                dates[file] = next((moment for moment in moments if moment > 0), None)
    return sorted(files, key=lambda file: dates[file] or 0) if dates and all(map(dates.get, files)) else files


def _begin(head: list[bytes], block: bytes, log: Log, file: str) -> Reader | None:
    readers: tuple[Reader, ...] = (*CONSOLES, TrainerConsole(), MlPerf())
    for reader in readers:
        if (end := reader.first_in(block)) is not None:
            log.framework, log.facts = reader.framework, facts_in(b"".join([*head, block[:end]]))
            for text in (*head, block):
                reader.read(text, log, file)
            return reader
    return None


def _unless_documents(
    first: bytes, rest: Iterator[bytes], content: ParsedJob, digest: Digest, name: str
) -> Iterator[bytes]:
    """Read a file of JSON documents whole. Return any other file's blocks."""
    if not re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", first) or not re.search(rb'"(log_history|output_throughput)"', first):
        return chain([first], rest)
    data = bytearray(first)
    for block in rest:
        data += block
        if len(data) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{name} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for JSON. Leave its details out."
            )
    digest.update(bytes(data))
    text, position = decode(bytes(data), name).strip(), 0
    try:
        while position < len(text):
            document, end = JSON.raw_decode(text, position)
            position = following.start() if (following := NOT_BLANK.search(text, end)) else len(text)
            for one in document if isinstance(document, list) else [document]:
                content.results.append(read_result(one)) if is_result(one) else read_state(one, content.log)
    except json.JSONDecodeError as error:
        # A last line that is still being written is passed over.
        if not content.results or "\n" in text[position:] or data.endswith(b"}\n"):
            raise InputError(f"{name}, line {error.lineno}: not JSON ({error.msg}). Is it cut short?") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{name} lacks a figure that its format has ({error}). Did its run finish?") from None
    return iter(())


def _in_counting_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
