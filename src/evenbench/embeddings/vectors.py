"""Reads vectors in word2vec's text or binary format, GloVe's or fastText's, telling which from the content."""

from __future__ import annotations

import io
import re
import statistics
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evenbench.errors import InputError
from evenbench.util import archives
from evenbench.util.text import as_text
from evenbench.util.units import count_of

MAX_DIMENSIONS = 100_000
MAX_LINE = 4 * 2**20
#: A word with more is two lines run together.
MOST_SPACES = 10
BATCH_VALUES = 2**18
BATCH_CHARACTERS = 2**21
HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(\d{1,12})[ \t]+(\d{1,12})[ \t\r]*\n")
NOT_TEXT = re.compile("[\0-\x08\x0e-\x1f\ufffd]")
#: Bytes that are not UTF-8 are kept as escapes, so that two damaged words stay two.
DAMAGED = re.compile(r"\\x[89a-f][0-9a-f]")
FORMATS = "Give word2vec's text or binary format, GloVe's, or a fastText .vec"
Matrix = NDArray[np.float32]
Batch = tuple[list[str], Matrix]


@dataclass
class Vectors:
    words: list[str]
    #: A row for each word, of length 1 or else all zero.
    units: Matrix
    format: str
    #: Different words in the whole file, those past the limit too.
    total: int
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def spellings(self) -> dict[str, list[int]]:
        """The rows of each word in upper case."""
        rows: dict[str, list[int]] = {}
        for row, word in enumerate(self.words):
            rows.setdefault(word.upper(), []).append(row)
        return rows


def read_vectors(path: Path, limit: int | None = None) -> Vectors:
    """Read the vectors of the first `limit` words, and check the whole file."""
    files = archives.members(path)
    first = None if path.is_dir() else next(files, None)
    if first is None:
        raise InputError(f"{path} is not a file of vectors. {FORMATS}.")
    name, stream = first
    reader = _Reader(name, stream)
    with archives.reading(name, lambda: f", after vector {reader.count:,}"):
        vectors = reader.collect(limit)
    if next(files, None):
        raise InputError(f"{path} holds several files. Unpack it, and name one.")
    return vectors


class _Reader:
    def __init__(self, name: str, stream: io.BufferedReader) -> None:
        self.name = name
        self.stream = stream
        self.format = "text"
        self.promised: int | None = None
        self.count = 0
        self.overlong = 0
        self.ends_in_a_number = False

    def collect(self, limit: int | None) -> Vectors:
        seen: dict[str, None] = {}
        blocks = []
        for words, values in self._batches():
            before = len(seen)
            fresh = []
            for row, word in enumerate(words):
                if word not in seen:
                    seen[word] = None
                    fresh.append(row)
            kept = fresh if limit is None else fresh[: max(0, limit - before)]
            if kept:
                blocks.append(_unit(values[kept]))
            self.count += len(words)
        if not blocks:
            raise InputError(f"{self.name}, line 1: it holds no vectors, so its vocabulary is empty. Check its source.")
        if self.promised and self.count < self.promised:
            raise self._cut_short(f"after vector {self.count:,}")
        units = np.concatenate(blocks)
        counts = {
            "repeats a word, whose first vector is kept": self.count - len(seen),
            "has a word that is not valid UTF-8": sum(bool(DAMAGED.search(word)) for word in seen if "\\" in word),
            "is zero, and is never the nearest": int((~units.any(axis=1)).sum()),
            "has extra numbers, taken as part of its word": self.overlong,
            "ends the file with no newline, and may be cut short": int(self.ends_in_a_number),
            "is past the number in the header, and counts all the same": self.count - (self.promised or self.count),
        }
        notes = [f"{count:,} of {count_of(self.count, 'vector')}: {what}." for what, count in counts.items() if count]
        return Vectors(list(islice(seen, limit)), units, self.format, len(seen), notes)

    def _batches(self) -> Iterator[Batch]:
        head = self.stream.peek()
        if head.startswith((b"\xba\x16\x4f\x2f", b"\x80")):
            raise InputError(f"{self.name} is a whole fastText or pickled model. Export its vectors. {FORMATS}.")
        header = HEADER.match(head)
        if header and _is_binary(head[header.end() :], int(header[2])):
            self.format = "binary"
            self.promised = int(header[1])
            self.stream.read(header.end())
            return self._binary(self._checked(int(header[2])))
        return self._text()

    def _binary(self, size: int) -> Iterator[Batch]:
        data = b""
        while chunk := self.stream.read(4 * BATCH_VALUES):
            data += chunk
            start = 0
            words = []
            rows = []
            # A vector that begins past this is not whole yet.
            last_start = len(data) - 4 * size
            while True:
                space = data.find(b" ", start)
                if not 0 <= space < last_start:
                    break
                # Some writers put a newline after each vector, and some don't.
                words.append(data[start:space].lstrip(b"\n").decode(errors="backslashreplace"))
                if "\n" in words[-1] or "\0" in words[-1]:
                    raise InputError(
                        f"{self.name}, vector {self.count + len(words):,}: no word stands here. The header's "
                        "dimensions are wrong, or a word holds a space, which only the text format allows."
                    )
                start = space + 1 + 4 * size
                rows.append(data[space + 1 : start])
            data = data[start:]
            if len(data) > MAX_LINE:
                break
            values = np.frombuffer(b"".join(rows), "<f4").reshape(-1, size)
            self._check_finite(words, values, "vector", list(range(self.count + 1, self.count + len(words) + 1)))
            yield words, values
        if data.strip():
            raise self._cut_short(f"in vector {self.count + 1:,}")

    def _text(self) -> Iterator[Batch]:
        lines = self._lines()
        first = list(islice(lines, 50))
        sizes = [_trailing_numbers(line) for _, line in first]
        header = re.fullmatch(r"(\d{1,12}) +(\d{1,12})", first[0][1], re.ASCII) if first else None
        # Two whole numbers could also be a word with a vector of one value.
        if header and (sizes[1:2] != [1] or header[2] == "1"):
            self.promised = int(header[1])
            size = self._checked(int(header[2]))
            first = first[1:]
            if first and min(sizes[1:]) > size:
                raise InputError(f"{self.name}, line 1: it says {size} dimensions, but lines have more. Correct it.")
        elif first:
            size = self._checked(statistics.mode(sizes))
        batch = []
        characters = 0
        for numbered in chain(first, lines):
            batch.append(numbered)
            characters += len(numbered[1])
            if characters > BATCH_CHARACTERS:
                yield self._parsed(batch, size)
                batch = []
        characters = 0
        if batch:
            yield self._parsed(batch, size)

    def _lines(self) -> Iterator[tuple[int, str]]:
        # Kept, as dropping it would close the stream.
        self._open_text = text = as_text(self.stream, "backslashreplace")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
            if len(line) == MAX_LINE:
                raise InputError(f"{self.name}, line {number:,}: it is over the limit of 4 MiB. {FORMATS}.")
            self.ends_in_a_number = line[-1] not in (" ", "\n")
            # Only ASCII's spaces separate: a word may hold any other.
            if line := line.replace("\t", " ").rstrip(" \n"):
                yield number, line

    def _parsed(self, batch: list[tuple[int, str]], size: int) -> Batch:
        parts = [line.partition(" ") for _, line in batch]
        words = [part[0] for part in parts]
        values = np.empty((0, 0), np.float32)
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            values = np.loadtxt([part[2] for part in parts], np.float32, comments=None, ndmin=2)
        if values.shape != (len(batch), size):
            pairs = [self._parsed_line(number, line, size) for number, line in batch]
            words = [word for word, _ in pairs]
            values = np.stack([vector for _, vector in pairs])
        self._check_finite(words, values, "line", [number for number, _ in batch])
        return words, values

    def _parsed_line(self, number: int, line: str, size: int) -> tuple[str, Matrix]:
        """Parse one line, taking the vector from its end, since a word may hold spaces."""
        word, *fields = re.sub(" +", " ", line).rsplit(" ", size)
        with suppress(ValueError), np.errstate(over="ignore"):
            if len(fields) == size and word.count(" ") <= MOST_SPACES:
                if _trailing_numbers(word):
                    self.overlong += 1
                return word, np.array(fields, np.float32)
        raise InputError(
            f"{self.name}, line {number:,}: expected a word and {size} numbers, but it ends in "
            f"{_trailing_numbers(line)}. Is the file cut short or damaged?"
        )

    def _check_finite(self, words: list[str], values: Matrix, unit: str, numbers: list[int]) -> None:
        bad_rows = np.flatnonzero(~np.isfinite(values).all(axis=1))
        if len(bad_rows):
            row = bad_rows[0]
            raise InputError(
                f"{self.name}, {unit} {numbers[row]:,}: the vector of {words[row][:40]!r} holds NaN or infinity. "
                "Training diverged: try a lower learning rate."
            )

    def _checked(self, size: int) -> int:
        if not 0 < size <= MAX_DIMENSIONS:
            raise InputError(f"{self.name}, line 1: no vectors of 1 to {MAX_DIMENSIONS:,} dimensions here. {FORMATS}.")
        return size

    def _cut_short(self, place: str) -> InputError:
        promise = f"its header promises {self.promised or 0:,}"
        return InputError(f"{self.name} is cut short {place}, and {promise}. Save or copy it again.")


def _is_binary(body: bytes, size: int) -> bool:
    line = body[:MAX_LINE].partition(b"\n")[0].decode(errors="replace")
    values = body.partition(b" ")[2][: 4 * size + 64].decode(errors="replace")
    return _trailing_numbers(line.replace("\t", " ").rstrip(" \r")) < size and bool(NOT_TEXT.search(values))


def _trailing_numbers(line: str) -> int:
    count = 0
    with suppress(ValueError):
        for text in filter(None, reversed(line.split(" ")[1:])):
            float(text)
            count += 1
    return count


def _unit(values: Matrix) -> Matrix:
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values, dtype=np.float64))
    return np.asarray(values / np.where(lengths, lengths, 1)[:, None], np.float32)
