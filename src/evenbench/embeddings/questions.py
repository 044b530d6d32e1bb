"""Reads analogy questions, and word pairs with people's scores. Words come back in upper case."""

from __future__ import annotations

import csv
import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evenbench.errors import InputError
from evenbench.util.json_files import contents
from evenbench.util.units import count_of

MAX_BYTES = 2**25
#: Of the words and the score: plain; after row numbers; with a part of speech between, as in SimLex-999.
COLUMNS = ((0, 1, 2), (1, 2, 3), (0, 1, 3))
#: For each line that fits. With more, the few fit by chance.
MOST_LEFT_OUT = 2
WORD = re.compile(r"[^ \t\n]+")


@dataclass
class Analogies:
    #: Each question is a, b, c and the answer to "a is to b as c is to what?".
    sections: dict[str, list[list[str]]]
    warnings: list[str] = field(default_factory=list)


@dataclass
class Pairs:
    pairs: list[tuple[str, str, float]]
    warnings: list[str] = field(default_factory=list)


def read_analogies(path: Path) -> Analogies:
    sections: dict[str, list[list[str]]] = {}
    section = "questions"
    bad = []
    for number, line in _lines(path):
        words = WORD.findall(line.upper())
        if line.startswith(":"):
            section = line.lstrip(": ").strip()
        elif len(words) == 4:
            sections.setdefault(section, []).append(words)
        else:
            bad.append(number)
    return Analogies(sections, _left_out(path, bad, sum(map(len, sections.values())), "four words"))


def read_pairs(path: Path) -> Pairs:
    lines = _lines(path)
    # The layout that makes sense of the most lines, since the other separators may stand inside words and numbers.
    layouts = [(separator, columns) for columns in COLUMNS for separator in "\t,; "]
    layout = max(layouts, key=lambda candidate: sum(_pair(line, *candidate) is not None for _, line in lines[:100]))
    parsed = [(number, _pair(line, *layout)) for number, line in lines]
    pairs = [pair for _, pair in parsed if pair]
    after_header = parsed[1:] if pairs else parsed  # The first line may be one.
    bad = [number for number, pair in after_header if not pair]
    return Pairs(pairs, _left_out(path, bad, len(pairs), "two words and a score"))


def _pair(line: str, separator: str, columns: tuple[int, int, int]) -> tuple[str, str, float] | None:
    fields = WORD.findall(line) if separator == " " else line.split(separator)
    with suppress(ValueError, IndexError, csv.Error):
        if '"' in line:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        first = fields[columns[0]].strip(" \t")
        second = fields[columns[1]].strip(" \t")
        text = fields[columns[2]].strip(" \t")
        score = float(unicodedata.normalize("NFKC", text).replace(",", "."))
        if first and second and math.isfinite(score) and (columns[0] == 0 or fields[0].strip().isdigit()):
            return first.upper(), second.upper(), score
    return None


def _lines(path: Path) -> list[tuple[int, str]]:
    lines: list[bytes] = []
    size = 0
    for _, data in contents(path, MAX_BYTES):
        size += len(data)
        if size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of 32 MiB. Is it the right file?")
        lines += data.splitlines()
    numbered = enumerate(map(bytes.decode, lines), 1)
    return [(number, line) for number, line in numbered if line.strip() and line.lstrip()[0] != "#"]


def _left_out(path: Path, bad: list[int], good: int, form: str) -> list[str]:
    """Return a warning about the lines that don't fit, or refuse the file if most don't."""
    if not good or len(bad) > MOST_LEFT_OUT * good:
        found = f"only {good:,} of {good + len(bad):,} lines have" if good else "no line has"
        raise InputError(f"{path}, line {min(bad, default=1)}: expected {form}, and {found} that. Check the file.")
    return [f"{path}: left out {count_of(len(bad), 'line')} without {form}, first line {bad[0]:,}."] if bad else []
