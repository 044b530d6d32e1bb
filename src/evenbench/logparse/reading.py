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

#: What is kept of the text before the first step, in which the job's settings stand.
HEAD_BYTES = 2**24
#: What is searched of each further file for settings and a date.
OPENING_BYTES = 2**18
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
        self._hash = hashlib.sha256()
        self._busy = threading.Thread()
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
    job = ParsedJob()
    digest = Digest()
    size = 0
    reader: Reader | None = None
    head: list[bytes] = []
    for file in _in_order(paths):
        for name, stream in archives.members(file):
            with archives.reading(name):
                parts = blocks(stream)
                first = next(parts, b"")
                if reader and "stated_model" not in job.log.facts:  # One rank prints settings, and another steps.
                    job.log.facts = facts_in(first[:OPENING_BYTES]) | job.log.facts
                for block in _unless_documents(first, parts, job, digest, name):
                    digest.update(block)
                    size += len(block)
                    progress.status(f"Reading {Path(name).name}: {size / 1e6:,.0f} MB")
                    if reader:
                        reader.read(block, job.log, name)
                    elif reader := _start_reader(head, block, job.log, name):
                        head = []
                    else:
                        head.append(block)
                        while sum(map(len, head)) > HEAD_BYTES and len(head) > 2:
                            del head[len(head) // 2]
    if not job.results and not job.log.framework:
        raise InputError(f"{paths[0]}: no step in a known format. evenbench reads {FORMATS}.")
    job.sha256 = digest.hexdigest()
    return job


def _in_order(paths: Sequence[Path]) -> list[Path]:
    """Sort a job's files by their first dates if all have one. Otherwise keep them as given, and a folder's by name."""
    files = [file for path in paths for file in sorted(archives.files_in(path), key=_natural_sort_key)]
    if len(files) < 2:
        return files
    dates = {}
    for file in files:
        for name, stream in islice(archives.members(file), 1):
            with archives.reading(name):
                moments = map(date_in, stream.read(OPENING_BYTES).splitlines())
                dates[file] = next((moment for moment in moments if moment > 0), None)
    if not all(map(dates.get, files)):
        return files
    return sorted(files, key=lambda file: dates[file] or 0)


def _start_reader(head: list[bytes], block: bytes, log: Log, file: str) -> Reader | None:
    """Return the reader of the format that has a step in this block, once it has read all text so far."""
    readers: tuple[Reader, ...] = (*CONSOLES, TrainerConsole(), MlPerf())
    for reader in readers:
        end = reader.first_in(block)
        if end is not None:
            log.framework = reader.framework
            log.facts = facts_in(b"".join([*head, block[:end]]))
            for text in (*head, block):
                reader.read(text, log, file)
            return reader
    return None


def _unless_documents(
    first: bytes, rest: Iterator[bytes], job: ParsedJob, digest: Digest, name: str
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
    text = decode(bytes(data), name).strip()
    position = 0
    try:
        while position < len(text):
            document, end = JSON.raw_decode(text, position)
            following = NOT_BLANK.search(text, end)
            position = following.start() if following else len(text)
            items = document if isinstance(document, list) else [document]
            for item in items:
                if is_result(item):
                    job.results.append(read_result(item))
                else:
                    read_state(item, job.log)
    except json.JSONDecodeError as error:
        # A last line that is still being written is passed over.
        if not job.results or "\n" in text[position:] or data.endswith(b"}\n"):
            raise InputError(f"{name}, line {error.lineno}: not JSON ({error.msg}). Is it cut short?") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{name} lacks a figure that its format has ({error}). Did its run finish?") from None
    return iter(())


def _natural_sort_key(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
