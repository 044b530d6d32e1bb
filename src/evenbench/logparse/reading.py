"""Tells a file's format from its content, and reads it in one pass."""

from __future__ import annotations

import hashlib
import io
import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

from evenbench.errors import InputError
from evenbench.logparse.consoles import CONSOLES
from evenbench.logparse.documents import begins_documents, documents_in
from evenbench.logparse.hugging_face import TrainerConsole
from evenbench.logparse.lines import BLOCK_BYTES, blocks, date_in
from evenbench.logparse.mlperf import MlPerf
from evenbench.logparse.scalar_files import log_of
from evenbench.logparse.scalars import Rows, Scalars, read_scalars
from evenbench.logparse.serving_reports import results_in
from evenbench.logparse.serving_results import ServingResult
from evenbench.logparse.settings import OPENING_BYTES, facts_in
from evenbench.logparse.steps import Log
from evenbench.logparse.tables import table_in
from evenbench.logparse.tensorboard import events_in, is_event_file
from evenbench.logparse.trainer_state import read_state
from evenbench.util import archives
from evenbench.util.progress import Progress

#: What is kept of the text before the first step, in which the job's settings stand.
HEAD_BYTES = 2**24
FORMATS = (
    "NeMo, Megatron-LM, MaxText, torchtitan, nanoGPT and its kin, Hugging Face and MLPerf logs, TensorBoard's "
    "events, CSV or JSON lines with a `step` and a time, and the JSON results of vLLM, SGLang, GuideLLM and AIPerf"
)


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


class JobReader:
    """Gathers what a job's files hold. A job may have written its steps in several forms, of which one is used."""

    def __init__(self, progress: Progress) -> None:
        self.results: list[ServingResult] = []
        self.digest = Digest()
        self._progress = progress
        self._size = 0
        self._console = Log()
        self._reader: Reader | None = None
        self._head: list[bytes] = []
        self._scalars: dict[str, list[Scalars]] = {"tensorboard": [], "csv": [], "jsonl": []}
        #: Why files of scalars are of no use, by their form.
        self._errors: dict[str, InputError] = {}
        #: The longest of the Trainer's states, since each checkpoint has one, and its file.
        self._state: tuple[dict[str, Any], str] | None = None

    def read(self, name: str, stream: io.BufferedReader) -> None:
        if is_event_file(stream.peek()):
            raw = self._counted(iter(lambda: stream.read(BLOCK_BYTES), b""), name)
            self._read_scalars(name, events_in(raw), raw)
            return
        rest = self._counted(blocks(stream), name)
        first = next(rest, b"")
        if begins_documents(first):
            self._read_documents(chain([first], rest), name)
            return
        table = table_in(first, rest, name)
        if table and not _reader_of(first):
            self._read_scalars(name, table, rest)
        else:
            self._read_console(first, rest, name)

    def log(self, name: str) -> Log:
        """Return the first form that has times: the console, events, tables, and last the Trainer's state."""
        if self._console.has_times:
            return self._console
        for kind, files in self._scalars.items():
            if files and kind not in self._errors:
                with _naming(name):
                    log = log_of(files, kind)
                if log.has_times or not (self._state or self._errors):
                    return log
        if self._state:
            state, file = self._state
            with _naming(file), _lacking_figures(file):
                return read_state(state)
        if self._errors and not self._console.framework and not self.results:
            raise next(iter(self._errors.values()))
        return self._console

    def _counted(self, parts: Iterator[bytes], name: str) -> Iterator[bytes]:
        for block in parts:
            self.digest.update(block)
            self._size += len(block)
            self._progress.status(f"Reading {Path(name).name}: {self._size / 1e6:,.0f} MB")
            yield block

    def _read_scalars(self, name: str, rows: Rows, unread: Iterator[bytes]) -> None:
        try:
            with _naming(name):
                if scalars := read_scalars(name, rows):
                    self._scalars[rows.kind].append(scalars)
        except InputError as error:
            self._errors.setdefault(rows.kind, error)
            deque(unread, maxlen=0)  # The hash is of whole files.

    def _read_console(self, first: bytes, rest: Iterator[bytes], name: str) -> None:
        log = self._console
        if self._reader and "stated_model" not in log.facts:  # One rank prints settings, and another steps.
            log.facts = facts_in(first[:OPENING_BYTES]) | log.facts
        for block in chain([first], rest):
            if self._reader:
                self._reader.read(block, log, name)
            elif found := _reader_of(block):
                self._reader, end = found
                log.framework = self._reader.framework
                log.facts = facts_in(b"".join([*self._head, block[:end]]))
                for text in (*self._head, block):
                    self._reader.read(text, log, name)
                self._head = []
            else:
                self._head.append(block)
                while sum(map(len, self._head)) > HEAD_BYTES and len(self._head) > 2:
                    del self._head[len(self._head) // 2]

    def _read_documents(self, parts: Iterator[bytes], name: str) -> None:
        with _lacking_figures(name):
            for item in documents_in(parts, name):
                results = results_in(item)
                if results is not None:
                    self.results += results
                elif len(item["log_history"]) >= (len(self._state[0]["log_history"]) if self._state else 0):
                    self._state = (item, name)


def read_job(paths: Sequence[Path], progress: Progress) -> ParsedJob:
    """Read the files of one job: its ranks', or its attempts'."""
    reader = JobReader(progress)
    for file in _in_order(paths):
        for name, stream in archives.members(file):
            with archives.reading(name):
                reader.read(name, stream)
    log = reader.log(str(paths[0]))
    if not reader.results and not log.framework:
        raise InputError(f"{paths[0]}: no step in a known format, with its time. evenbench reads {FORMATS}.")
    return ParsedJob(log, reader.results, reader.digest.hexdigest())


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Put a file's name before an error that lacks it."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(name):
            raise
        raise InputError(f"{name}: {error}.") from None


@contextmanager
def _lacking_figures(name: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{name} lacks a figure that its format has ({error}). Did its run finish?") from None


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


def _reader_of(block: bytes) -> tuple[Reader, int] | None:
    """Return the reader of the format that has a step in this block, and where that step ends."""
    readers: tuple[Reader, ...] = (*CONSOLES, TrainerConsole(), MlPerf())
    for reader in readers:
        end = reader.first_in(block)
        if end is not None:
            return reader, end
    return None


def _natural_sort_key(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
